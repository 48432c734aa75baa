//! JetStream at its storage limit.

use super::nats::Nats;
use super::*;
use crate::metrics::get;

const LIMIT: &str = "max_file_store: 8MB";
const RETENTION: &str = "retention: {size: 2MiB}";

/// About 12 MB.
const MESSAGES: u64 = 110_000;

fn metric(node: &Node, name: &str) -> u64 {
    let text = get(&node.http_address(), "/metrics").unwrap().1;
    let series = format!("{name}{{stream=\"s\"}} ");
    text.lines().find_map(|it| it.strip_prefix(&series)?.parse().ok()).expect(name)
}

#[test]
#[ignore = "needs nats-server"]
fn publishers_stop_short_of_a_clusters_limit_so_that_it_keeps_its_quorum() {
    let nats = Nats::start_with(3, LIMIT, "");
    let monitors = Vec::from_iter(nats.monitors().iter().map(|it| format!("http://{it}")));
    let yaml = yaml(&nats.addresses(), "").replace("replicas: 1", "replicas: 3");
    let node = Node::start(&yaml.replace("lease: 2s", &format!("monitors: {monitors:?}")));
    let _waiting = start_publishing(&node, 1..=MESSAGES);
    wait_for_reason(&node, &["storage is full", "max_file_store of NATS server n"]);
    assert_eq!(metric(&node, "tpo_replica_storage_limit_bytes"), 8 << 20);
    assert!((6 << 20..8 << 20).contains(&metric(&node, "tpo_replica_storage_used_bytes")));
    // The reserve has room for a takeover, so history is still served.
    let before = node.stream("s")["pid"].as_u64().unwrap();
    signal(before as u32, Signal::SIGKILL);
    wait_until("a new worker", || node.stream("s")["pid"].as_u64().is_some_and(|it| it != before));
    assert!(stored(&node).starts_with(&lines(1..=50_000)));
}

#[test]
#[ignore = "needs nats-server"]
fn retention_frees_a_known_limit_though_all_is_in_the_open_segment() {
    let nats = Nats::start(
        1,
        "accounts {A {jetstream {max_file: 8MB}, users: [{user: a, password: a}]}}\nno_auth_user: a",
    );
    // The burst fills it sooner than its first segment is closed.
    let node = Node::start(&yaml(&nats.addresses(), "retention: {age: 10s}"));
    let mut waiting = start_publishing(&node, 1..=MESSAGES);
    wait_for_reason(&node, &["storage is full", "the account's limit"]);
    waiting.finish().success();
    assert_eq!(node.wait_for_state("s", "running")["positions"]["durable"], MESSAGES);
}

#[test]
#[ignore = "needs nats-server"]
fn a_worker_that_cannot_write_its_lease_in_a_full_jetstream_still_trims_it() {
    // With no monitors the limit is unknown. Retention finds closed segments, or only the open one.
    for segments in ["segmentSize: 512KiB", "segmentSize: 64MiB"] {
        let nats = Nats::start_with(1, LIMIT, "");
        let node = Node::start(&yaml(&nats.addresses(), segments));
        let waiting = start_publishing(&node, 1..=MESSAGES);
        wait_for_reason(&node, &["storage is full", "max_file_store", "10023"]);
        drop(waiting);
        let before = node.stream("s");
        signal(before["pid"].as_u64().unwrap() as u32, Signal::SIGKILL);
        wait_until("a new worker", || node.stream("s")["restarts"] == 1);
        wait_for_reason(&node, &["storage is full"]);

        let yaml = yaml(&nats.addresses(), &format!("{segments}, {RETENTION}"));
        reload(&node, &yaml);
        publish(&node, 0..=0);
        // Retention is still at work, and could overtake a replay of the whole log.
        let newest = node.run(&["sub", "s", "--last", "1", "--until-end", "--format", "raw"]);
        assert_eq!(newest.success(), lines(0..=0));
        let last = node.stream("s")["positions"]["durable"].as_u64();
        assert!(last > before["positions"]["durable"].as_u64());
        let standby = Node::spawn(&yaml);
        wait_until("the copy", || standby.stream("s")["positions"]["current"].as_u64() == last);
    }
}
