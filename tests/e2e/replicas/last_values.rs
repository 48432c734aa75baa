//! Topics and last values on a replicated stream.

use super::nats::Nats;
use super::*;
use crate::last_values::model;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn snapshots_and_conflation_follow_the_model_through_takeovers() {
    let nats = Nats::start(1, "");
    let mut nodes = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), model::KEYS)));
    model::run(&both(&nodes), || {
        let leader = running(&nodes, "s");
        destroy(&mut nodes[leader], "s");
        nodes[1 - leader].wait_for_state("s", "running");
        nodes[leader].start_again();
    })
    .await;
}

#[test]
#[ignore = "needs nats-server"]
fn a_standby_has_its_index_files_ready() {
    let nats = Nats::start(1, "");
    let nodes = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), "")));
    publish(&nodes[0], 1..=10);
    nodes[0].run(&["stream", "roll", "s"]).success();
    let index = |node: &Node| {
        fs::read(node.log_path("s").join("0000000001-00000000000000000001.index")).ok()
    };
    wait_until("the same index on both", || {
        index(&nodes[0]).is_some() && index(&nodes[0]) == index(&nodes[1])
    });
    assert_eq!(nodes[1].stream("s")["state"], "standby");
}
