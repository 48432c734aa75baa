//! The archive of a replicated stream.

use super::nats::Nats;
use super::*;
use crate::history::{numbers, wait_for_archive};

#[test]
#[ignore = "needs nats-server"]
fn each_day_is_archived_once_through_takeovers_in_one_folder_or_in_one_for_each_node() {
    for names in [["shared", "shared"], ["first", "second"]] {
        let (nats, root) = (Nats::start(1, ""), tempfile::tempdir().unwrap());
        let mut nodes = names.map(|name| {
            let keys = format!("archive: {{path: {:?}}}", root.path().join(name));
            Node::start(&yaml(&nats.addresses(), &keys))
        });
        for day in 0..3 {
            let leader = running(&nodes, "s");
            publish(&nodes[leader], day * 1000 + 1..=(day + 1) * 1000);
            nodes[leader].run(&["stream", "roll", "s"]).success();
            // Only a shared folder can show what a node did just before it died.
            if names[0] != names[1] || day == 0 {
                wait_for_archive(&nodes[leader]);
            }
            destroy(&mut nodes[leader], "s");
            nodes[1 - leader].wait_for_state("s", "running");
            nodes[leader].start_again();
        }
        wait_for_archive(&nodes[running(&nodes, "s")]);
        let folders = fs::read_dir(&root).unwrap().flatten();
        let mut all = Vec::from_iter(folders.flat_map(|it| numbers(&it.path())));
        all.sort_unstable();
        assert!(all.into_iter().eq(1..=3000), "{names:?}");
    }
}
