//! What a stream does as time passes and its log grows: retention, and the scheduled roll.

use std::fs;

use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use nix::sys::signal::Signal;
use tp_client::{Client, Event, Start};
use tp_proto::wire::Reply;

use crate::faults::{FEED, listed, next_event, padded, publish_padded};
use crate::harness::{Node, Process, wait_until};
use crate::publish::{follow, replay};
use crate::wire::{Wire, batch};

fn oldest(node: &Node) -> u64 {
    node.wait_for_state("s", "running")["positions"]["min"].as_u64().unwrap()
}

fn segment_bytes(node: &Node) -> u64 {
    let files = fs::read_dir(node.log_path("s")).unwrap().flatten();
    let segments = files.filter(|file| file.path().extension() == Some("log".as_ref()));
    segments.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

/// Publishes in small batches, since a segment never splits one.
async fn fill(node: &Node, messages: u64) {
    let publisher = Client::new(&node.address()).unwrap().publisher("s").connect().await.unwrap();
    for first in (1..=messages).step_by(10) {
        publish_padded(&publisher, first..=first + 9).await;
    }
    publisher.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn size_removes_the_oldest_messages_read_or_not_and_a_subscriber_fails_on_the_gap() {
    let retention = "{size: 128KiB, age: 1d, keepUnread: true}";
    let mut node = Node::start(&format!("streams: [{{name: s, retention: {retention}}}]"));
    let named = ["sub", "s", "--name", "rdb", "--until-end", "--format", "raw"];
    node.run(&named).success();
    fill(&node, 400).await;
    wait_until("retention", || segment_bytes(&node) <= 128 << 10);
    // The ring would still serve what the disk has lost.
    node.restart(Signal::SIGTERM);
    wait_until("retention", || segment_bytes(&node) <= 128 << 10);

    let oldest = oldest(&node);
    assert!((270..350).contains(&oldest), "the oldest position is {oldest}");
    let kept: String = (oldest..=400).map(|number| padded(number) + "\n").collect();
    assert!(replay(&node, &[]) == kept.as_bytes());
    for args in [&["sub", "s", "--from", "1", "--until-end", "--format", "raw"], &named] {
        let outcome = node.run(args);
        assert!(outcome.stdout == kept.as_bytes(), "{}", outcome.stderr);
        outcome.failure(1, &["gap: ", &(oldest - 1).to_string()]);
    }
}

#[test]
fn age_spares_what_a_named_subscriber_has_not_read_only_with_keep_unread() {
    let node = Node::start(
        "streams:
  - {name: s, retention: {age: 500ms, keepUnread: true}}
  - {name: control, retention: {age: 2s}}",
    );
    let read = |name| node.run(&["sub", name, "--name", "rdb", "--until-end", "--format", "raw"]);
    for stream in ["s", "control"] {
        read(stream).success();
        node.run(&["pub", stream, "A", "one", "two"]).success();
    }
    wait_until("the longer age to pass", || node.stream("control")["positions"]["min"] == 3);
    assert_eq!(oldest(&node), 1);
    assert_eq!(read("s").success(), "one\ntwo\n");
    wait_until("what was read to go", || oldest(&node) == 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_publisher_is_still_deduplicated_after_retention_took_its_last_message() {
    let mut node = Node::start("streams: [{name: s, retention: {size: 64KiB}}]");
    let in_group = ["pub", "s", "A", "one", "two", "--dedup", "feed", "--first-id", "1"];
    node.run(&in_group).success();
    let (mut quiet, _) = Wire::publisher(&node, "s", FEED);
    quiet.write(&batch(FEED, 1, "quiet"));
    assert!(matches!(quiet.reply(), Reply::Ack(_)));
    fill(&node, 200).await;
    wait_until("retention", || oldest(&node) > 3);
    drop(quiet);
    node.kill_worker("s");
    node.wait_for_state("s", "running");
    node.stop(Signal::SIGTERM).success();
    fs::remove_file(node.log_path("s").join("checkpoint")).unwrap();
    node.start_again();

    node.run(&in_group).success();
    let (mut quiet, tally) = Wire::publisher(&node, "s", FEED);
    assert_eq!(tally.batch, 1);
    quiet.write(&[batch(FEED, 1, "quiet"), batch(FEED, 2, "back")].concat());
    while !matches!(quiet.reply(), Reply::Ack(tally) if tally.batch == 2) {}
    let added = node.run(&["sub", "s", "--from", "204", "--until-end", "--format", "raw"]);
    assert_eq!(added.success(), "back\n");
}

#[test]
fn positions_go_on_after_retention_empties_the_log_and_the_worker_is_killed() {
    let node = Node::start("streams: [{name: s, retention: {age: 200ms}}]");
    node.run(&["pub", "s", "A", "one", "two", "three"]).success();
    wait_until("an empty log", || oldest(&node) == 4);
    node.kill_worker("s");

    let positions = &node.wait_for_state("s", "running")["positions"];
    assert_eq!([&positions["min"], &positions["current"], &positions["next"]], [4, 3, 4]);
    assert_eq!(replay(&node, &[]), b"");
    let mut subscriber = follow(&node, &["--count", "1"]);
    node.run(&["pub", "s", "A", "four"]).success();
    assert!(subscriber.finish().success().starts_with("4 "));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_whose_segment_is_removed_gets_an_exact_gap_and_keeps_a_true_lag() {
    // Far more than a subscriber's queue and the sockets can hold.
    const STORED: u64 = 30_000;
    const LAST: u64 = 75_000;
    let node = Node::start("streams: [{name: s, bufferBytes: 1MiB, retention: {size: 32MiB}}]");
    let client = Client::new(&node.address()).unwrap();
    let publisher = client.publisher("s").connect().await.unwrap();
    publish_padded(&publisher, 1..=STORED).await;
    let mut readers = Vec::new();
    for (label, direct) in [("direct", true), ("served", false)] {
        let builder = client.clone().label(label).subscriber("s").direct(direct);
        let mut reader = builder.start(Start::Earliest).connect().await.unwrap();
        assert!(matches!(next_event(&mut reader).await, Event::Message(it) if it.id() == 1));
        readers.push((label, reader));
    }
    publish_padded(&publisher, STORED + 1..=LAST).await;
    wait_until("retention", || oldest(&node) > STORED && segment_bytes(&node) <= 32 << 20);

    for (label, mut reader) in readers {
        let stats = listed(&node, label, |it| it["source"] == "disk");
        let (position, lag) = (stats["position"].as_u64(), stats["lag"].as_u64());
        assert_eq!(position.unwrap() + lag.unwrap(), LAST, "{stats}");
        let (mut next, mut missed) = (2, 0);
        while next <= LAST {
            match next_event(&mut reader).await {
                Event::Message(message) => {
                    assert_eq!((message.position().get(), message.id()), (next, next));
                    next += 1;
                }
                Event::Gap(gap) => {
                    assert_eq!(gap.first.get(), next);
                    assert!(gap.last.get() < oldest(&node), "{gap}");
                    missed += gap.last.get() + 1 - next;
                    next = gap.last.get() + 1;
                }
                other => panic!("{other:?}"),
            }
        }
        assert!(missed > 0, "{label} saw no gap");
        listed(&node, label, |it| it["source"] == "live" && it["lag"] == 0);
    }
}

/// A node with one message and a live subscriber, if those were ready before its roll was due.
fn ready_for_roll(lead_seconds: i64) -> Option<(Node, Process, ZonedDateTime)> {
    // Its offset is not a whole hour, and its clocks never change.
    const ZONE: &str = "Asia/Kathmandu";
    let due = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    let due = (due + SignedDuration::from_secs(lead_seconds)).in_tz(ZONE).unwrap();
    let roll = format!("{{at: {}, zone: {ZONE}}}", due.time());
    let node = Node::start(&format!("streams: [{{name: s, roll: {roll}}}]"));
    let subscriber = follow(&node, &[]);
    node.run(&["pub", "s", "A", "yesterday"]).success();
    (Timestamp::now() < due.timestamp()).then_some((node, subscriber, due))
}

#[test]
fn the_day_rolls_once_at_its_time_in_its_zone() {
    let (mut node, live, due) = [3, 15, 60].into_iter().find_map(ready_for_roll).unwrap();
    let rolls = |stderr: &str| stderr.lines().filter(|line| line.starts_with("roll")).count();
    wait_until("the roll", || rolls(&live.stderr()) == 1);
    assert!(Timestamp::now() >= due.timestamp());
    assert!(live.stderr().contains(&due.date().to_string()), "{}", live.stderr());

    node.restart(Signal::SIGTERM);
    node.run(&["pub", "s", "A", "today"]).success();
    let read = |from| node.run(&["sub", "s", "--from", from, "--until-end", "--format", "raw"]);
    assert_eq!(read("roll").success(), "today\n");
    let whole = read("earliest");
    assert_eq!(rolls(&whole.stderr), 1, "{}", whole.stderr);
    assert_eq!(whole.success(), "yesterday\ntoday\n");
}

#[test]
fn a_roll_that_retention_has_removed_still_reaches_a_subscriber_that_was_up_to_date() {
    let node = Node::start("streams: [{name: s, retention: {age: 1s}}]");
    let named = ["sub", "s", "--name", "rdb", "--until-end", "--format", "raw"];
    // It is there first, since the message is kept for only a second.
    let mut early = follow(&node, &["--name", "rdb", "--count", "1", "--format", "raw"]);
    node.run(&["pub", "s", "A", "yesterday"]).success();
    assert_eq!(early.finish().success(), "yesterday\n");
    node.run(&["stream", "roll", "s"]).success();
    let roll_segment = node.log_path("s").join("0000000002-00000000000000000002.log");
    wait_until("the roll's removal", || !roll_segment.exists());
    node.kill_worker("s");
    let mut subscriber = Process::spawn(&mut node.command(&named), b"");
    let outcome = subscriber.finish();
    assert!(outcome.stderr.contains("roll: number 1"), "{}", outcome.stderr);
    outcome.success();
}
