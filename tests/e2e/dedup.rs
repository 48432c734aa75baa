//! Dedup groups, by `tpo pub --dedup`, `tpo dedup` and the library.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tp_client::{Client, ErrorKind, Header};

use crate::harness::{Node, Outcome, wait_until};
use crate::publish::{ONE_STREAM, replay};

#[track_caller]
fn tpo(node: &Node, line: &str) -> Outcome {
    node.run(&line.split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn says(node: &Node, line: &str, part: &str) {
    let outcome = tpo(node, line);
    assert!(outcome.status.success() && outcome.stderr.contains(part), "{}", outcome.stderr);
}

#[track_caller]
fn groups(node: &Node) -> Vec<Value> {
    let listed: Value = serde_json::from_str(&tpo(node, "dedup ls s --json").success()).unwrap();
    listed["groups"].as_array().unwrap().clone()
}

/// One group of stream `s`, as `tpo dedup ls` gives it.
#[track_caller]
pub fn group(node: &Node, name: &str) -> Value {
    groups(node).into_iter().find(|group| group["name"] == name).expect("no such group")
}

/// The origin, topic and id of every watermark in stream `s`.
#[track_caller]
fn watermarks(node: &Node) -> Value {
    let groups = groups(node);
    let all = groups.iter().flat_map(|group| group["watermarks"].as_array().unwrap());
    all.map(|it| json!([it["origin"], it["topic"], it["id"]])).collect()
}

#[test]
fn a_second_run_adds_only_what_is_new_or_was_skipped() {
    let node = Node::start(ONE_STREAM);
    says(&node, "pub s A --dedup g a b", "2 new, 0 duplicates\n");
    says(&node, "pub s A --dedup g --first-id 5 e", "1 new, 0 duplicates\n");
    node.kill_worker("s");
    says(&node, "pub s A --dedup g a b c d e f", "3 new, 3 duplicates; 2 late");
    assert_eq!(replay(&node, &[]), b"a\nb\ne\nc\nd\nf\n");
    assert_eq!(watermarks(&node), json!([["g", null, 6]]));
}

#[test]
fn a_per_topic_group_has_a_watermark_for_each_topic() {
    let node = Node::start(ONE_STREAM);
    says(&node, "pub s A --dedup g --per-topic a1 a2", "2 new");
    says(&node, "pub s B --dedup g --per-topic b1", "1 new");
    node.kill_worker("s");
    says(&node, "pub s B --dedup g --per-topic b1 b2 b3", "2 new, 1 duplicates");
    assert_eq!(watermarks(&node), json!([["g", "A", 2], ["g", "B", 3]]));
    tpo(&node, "pub s A --dedup g x").failure(1, &["topic"]);
    tpo(&node, "pub s A --per-topic x").failure(2, &["--dedup"]);
}

#[test]
fn a_reset_clears_one_origin_or_all_and_outlasts_the_worker() {
    let node = Node::start(ONE_STREAM);
    for origin in ["mon", "tue", "wed"] {
        says(&node, &format!("pub s A --dedup g --origin {origin} x"), "1 new");
    }
    says(&node, "dedup reset s g --origin mon", "cleared 1 watermark ");
    node.kill_worker("s");
    let listed = tpo(&node, "dedup ls s g").success();
    assert!(listed.contains("tue") && !listed.contains("mon"), "{listed}");
    says(&node, "pub s A --dedup g --origin mon x", "1 new");
    says(&node, "pub s A --dedup g --origin tue x", "0 new");
    says(&node, "dedup reset s g", "cleared 3 watermarks");
    says(&node, "pub s A --dedup g --origin tue x", "1 new");
    tpo(&node, "dedup ls s nameless").failure(1, &["nameless"]);
    tpo(&node, "dedup reset s nameless").failure(1, &["nameless"]);
}

#[test]
fn an_unused_watermark_expires() {
    let node = Node::start("streams: [{name: s, dedupExpiry: 1s}]");
    says(&node, "pub s A --dedup g x", "1 new");
    wait_until("the watermark to expire", || watermarks(&node) == json!([]));
    says(&node, "pub s A --dedup g x", "1 new");
}

#[test]
fn ids_do_not_wrap_around() {
    let node = Node::start(ONE_STREAM);
    let line = format!("pub s A --dedup g --first-id {} last over", u64::MAX);
    tpo(&node, &line).failure(1, &["--first-id", "before it: 1"]);
    assert_eq!(replay(&node, &[]), b"last\n");
}

#[test]
fn a_benchmark_leaves_no_watermarks() {
    let node = Node::start(ONE_STREAM);
    tpo(&node, "bench s --dedup --publishers 2 --messages 2000").success();
    wait_until("the figures", || node.stream("s")["positions"]["current"] == 2000);
    assert_eq!(watermarks(&node), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publisher_learns_the_watermark_and_refuses_an_id_that_is_missing_or_does_not_rise() {
    let node = Node::start(ONE_STREAM);
    says(&node, "pub s A --dedup g a b", "2 new");
    let client = Client::new(&node.address()).unwrap();
    let publisher = client.publisher("s").dedup("g").connect().await.unwrap();
    let learnt = publisher.watermarks().unwrap();
    assert_eq!(Vec::from_iter(learnt.iter().map(|it| (&*it.origin, it.id))), [("g", 2)]);

    let publish = |text, id| publisher.try_publish_with("A", text, Header::new().id(id));
    publish("b", 2).unwrap();
    publish("c", 3).unwrap();
    let refusals = [
        (publish("again", 1), "id 1 does not rise above id 3"),
        (publisher.try_publish("A", "unnumbered"), "needs an id"),
    ];
    for (refused, cause) in refusals {
        let error = refused.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
    publish("d", 4).unwrap();
    let totals = publisher.close().await.unwrap();
    assert_eq!((totals.stored, totals.duplicates, totals.acknowledged_id), (2, 1, Some(4)));
    assert_eq!(replay(&node, &[]), b"a\nb\nc\nd\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_admin_goes_on_with_the_next_worker() {
    let node = Node::start(ONE_STREAM);
    says(&node, "pub s A --dedup g a", "1 new");
    let mut admin = Client::new(&node.address()).unwrap().admin("s");
    let before = admin.watermarks("g").await.unwrap();
    node.kill_worker("s");
    assert_eq!(admin.watermarks("g").await.unwrap()[0].id, before[0].id);
    assert_eq!(admin.remove_name("nobody").await.unwrap_err().kind(), ErrorKind::NotFound);
    let (first, second) = (admin.roll().await.unwrap(), admin.roll().await.unwrap());
    assert_eq!((second.number - first.number, second.next.get()), (1, 2));
}

/// Publishes the ticks of one day, with these ids, in the group `g`.
fn publish_day(node: &Node, day: &str, ids: std::ops::RangeInclusive<u64>, flags: &str) -> Outcome {
    let line = format!("pub s A --dedup g --first-id {} {flags}", ids.start());
    let ticks: String = ids.map(|id| format!("{day} {id}\n")).collect();
    node.run_with_input(&Vec::from_iter(line.split_whitespace()), ticks.as_bytes())
}

#[test]
fn a_feed_that_numbers_afresh_is_refused_even_after_restarts_and_retention() {
    let mut node = Node::start("streams: [{name: s, retention: {age: 200ms}}]");
    publish_day(&node, "monday", 1..=1000, "").success();
    let is_refused = |node: &Node| {
        for ids in [1..=1, 1..=2000, 321..=400, 1000..=1000] {
            let cures = ["differs", "new origin", "--reset-at-roll", "--trust-ids", "first 0 were"];
            publish_day(node, "tuesday", ids, "").failure(1, &cures);
        }
        // After a restart, no id from 300 to 320 has a fingerprint.
        publish_day(node, "tuesday", 300..=400, "").failure(1, &["differs"]);
        assert_eq!(node.stream("s")["positions"]["current"], 1000);
        assert!(publish_day(node, "monday", 1..=1000, "").stderr.contains("1000 duplicates"));
    };
    is_refused(&node);
    node.kill_worker("s");
    is_refused(&node);
    wait_until("retention", || node.stream("s")["positions"]["min"] == 1001);
    node.stop(Signal::SIGTERM);
    fs::remove_file(node.log_path("s").join("checkpoint")).unwrap();
    node.start_again();
    is_refused(&node);

    let trusting = publish_day(&node, "tuesday", 1..=1001, "--trust-ids");
    assert!(trusting.stderr.contains("1 new, 1000 duplicates"), "{}", trusting.stderr);
    let renamed = publish_day(&node, "tuesday", 1..=10, "--origin tuesday");
    assert!(renamed.stderr.contains("10 new"), "{}", renamed.stderr);
}

#[test]
fn a_reused_id_is_noticed_behind_a_preamble_and_on_one_topic_of_many() {
    let node = Node::start(ONE_STREAM);
    let preamble = "h ".repeat(20);
    says(&node, &format!("pub s A --dedup g {preamble}1 2 3 4 5 6 7 8"), "28 new");
    tpo(&node, &format!("pub s A --dedup g {preamble}a b c d e f g h")).failure(1, &["id 21 "]);
    says(&node, "pub s A --dedup t --per-topic x", "1 new");
    says(&node, "pub s B --dedup t --per-topic y", "1 new");
    tpo(&node, "pub s B --dedup t --per-topic x").failure(1, &["on B"]);
}

#[test]
fn a_twin_that_differs_on_the_odd_id_goes_on_and_is_counted() {
    let node = Node::start(ONE_STREAM);
    let ticks = Vec::from_iter((1..=100).map(|id| id.to_string())).join(" ");
    says(&node, &format!("pub s A --dedup g {ticks}"), "100 new");
    let garbled = ticks.replace(" 77 ", " 7? ");
    says(&node, &format!("pub s A --dedup g {garbled} 101"), "1 new, 100 duplicates");
    assert_eq!(group(&node, "g")["disagreements"], 1);
    assert!(node.stderr().contains("twins disagree: id 77 "), "{}", node.stderr());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_can_start_afresh_at_each_roll_under_one_publisher() {
    let node = Node::start(ONE_STREAM);
    says(&node, "pub s B --dedup lasting x", "1 new");
    let builder = Client::new(&node.address()).unwrap().publisher("s").dedup("g");
    let publisher = builder.reset_at_roll(true).connect().await.unwrap();
    for day in ["monday", "tuesday"] {
        publisher.publish_with("A", day, Header::new().id(1)).await.unwrap();
        publisher.flush().await.unwrap();
        says(&node, &format!("pub s A --dedup g --reset-at-roll {day}"), "1 duplicates");
        tpo(&node, "pub s A --dedup g x").failure(1, &["is reset at each roll"]);
        tpo(&node, "stream roll s").success();
        node.kill_worker("s");
    }
    assert_eq!(watermarks(&node), json!([["lasting", null, 1]]));

    // With no roll between, numbering afresh is still a mistake.
    for day in ["wednesday", "thursday"] {
        publisher.try_publish_with("A", day, Header::new().id(1)).unwrap();
    }
    assert_eq!(publisher.flush().await.unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(replay(&node, &["A"]), b"monday\ntuesday\nwednesday\n");
}

/// Gives the stream `s` this many watermarks.
pub async fn publish_sources(node: &Node, count: u64) {
    let builder = Client::new(&node.address()).unwrap().publisher("s").dedup("options");
    let publisher = builder.per_topic(true).connect().await.unwrap();
    for series in 0..count {
        let topic = format!("OPTION.{series:020}");
        publisher.publish_with(&topic, "1.25", Header::new().id(1)).await.unwrap();
    }
    publisher.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_state_is_not_written_again_for_a_few_ticks_and_its_reserve_is_one_snapshot() {
    let mut node = Node::start("streams: [{name: s, checkpointFreq: 10ms}]");
    publish_sources(&node, 50_000).await;
    node.restart(Signal::SIGTERM);
    let path = node.log_path("s");
    let size = |name| fs::metadata(path.join(name)).unwrap().len();
    let checkpoint = || fs::read(path.join("checkpoint")).unwrap();
    let before = checkpoint();
    let is_shown = || !node.stream("s")["ackLatency"]["p50Micros"].is_null();
    wait_until("a second of ticks", || tpo(&node, "pub s A tick").status.success() && is_shown());
    wait_until("a quiet second", || !is_shown());
    assert!(checkpoint() == before);
    assert!((size("checkpoint")..2 * size("checkpoint")).contains(&size("reserve")));

    let enough = format!("{}\n", "x".repeat(1 << 20)).repeat(10);
    node.run_with_input(&["pub", "s", "A"], enough.as_bytes()).success();
    wait_until("a checkpoint", || checkpoint() != before);
    tpo(&node, "dedup reset s options").success();
    wait_until("the reserve to shrink", || size("reserve") == 256 << 10);
}
