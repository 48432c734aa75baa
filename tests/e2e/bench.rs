//! `tpo bench`. These check what it reports and refuses, never how fast it is.

use serde_json::Value;

use crate::harness::Node;

#[test]
fn every_kind_of_run_stores_its_messages_and_reports_its_stats() {
    let node = Node::start("streams: [{name: b}]");
    let loads = ["--publishers 3 --subscribers 2", "--subscribers 0 --size 0", "--rate 20000"];
    for load in loads {
        let args = format!("bench b --json --messages 2000 {load}");
        let output = node.run(&args.split(' ').collect::<Vec<_>>()).success();
        let report: Value = serde_json::from_str(&output).unwrap();
        assert!(report["messagesPerSecond"].as_f64().unwrap() > 0.0, "{report}");
        let latencies = ["p50", "p99", "p999"].map(|it| report["latencyMicros"][it].as_f64());
        assert!(latencies[0] > Some(0.0) && latencies.is_sorted(), "{report}");
    }
    let stored = node.run(&["sub", "b", "--from", "earliest", "--until-end"]).success();
    assert_eq!(stored.lines().count(), 2000 * loads.len());
}

#[test]
fn a_stream_with_other_data_at_either_end_is_refused_unless_forced() {
    let node = Node::start("streams: [{name: before}, {name: after}]");
    node.run(&["pub", "before", "A", "precious"]).success();
    node.run(&["bench", "before", "--messages", "30000", "--force"]).success();
    node.run(&["bench", "after", "--messages", "30000"]).success();
    node.run(&["pub", "after", "A", "precious"]).success();
    for stream in ["before", "after"] {
        node.run(&["bench", stream]).failure(1, &["holds other data", "--force"]);
    }
}
