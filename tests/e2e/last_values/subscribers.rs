//! Snapshots and conflation through the Rust client, with publishers at work and slow readers.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use tp_client::{Client, ErrorKind, Event, Position, Start, Timestamp};
use tp_proto::wire::Reply;

use super::{next, until_caught_up};
use crate::harness::{Node, wait_until};
use crate::wire::Wire;

/// The message at each position is on the topic `T.` and the position's remainder.
async fn publish(
    client: &Client,
    positions: std::ops::RangeInclusive<u64>,
    topics: u64,
    size: usize,
) {
    let (publisher, payload) = (client.publisher("s").connect().await.unwrap(), vec![b'x'; size]);
    for position in positions {
        publisher.publish(&format!("T.{}", position % topics), &payload[..]).await.unwrap();
    }
    publisher.close().await.unwrap();
}

fn positions(messages: Vec<(String, u64)>) -> Vec<u64> {
    messages.into_iter().map(|it| it.1).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_meets_a_busy_feed_with_no_gap_and_no_repeat() {
    const TOPICS: u64 = 5000;
    let node = Node::start("streams: [{name: s, segmentSize: 1MiB, bufferSize: 20000}]");
    let client = Client::new(&node.address()).unwrap();
    publish(&client, 1..=TOPICS, TOPICS, 100).await;
    let feeder = client.clone();
    let feed =
        tokio::spawn(async move { publish(&feeder, TOPICS + 1..=600_000, TOPICS, 100).await });
    loop {
        let mut subscriber = client.subscriber("s").start(Start::Snapshot).connect().await.unwrap();
        let snapshot = positions(until_caught_up(&mut subscriber).await);
        let mut expected = subscriber.bookmark().next().get();
        assert_eq!(snapshot, Vec::from_iter(expected - TOPICS..expected));
        let end = (expected + 3000).min(600_001);
        while expected < end {
            if let Some(Event::Message(message)) = next(&mut subscriber).await {
                assert_eq!(message.position().get(), expected);
                expected += 1;
            }
        }
        if expected == 600_001 {
            return feed.await.unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_conflating_subscriber_gets_only_the_newest_values_and_the_rolls() {
    let node = Node::start("streams: [{name: s, bufferSize: 100}]");
    let client = Client::new(&node.address()).unwrap();
    let mut subscriber = client.subscriber("s").conflate(true).connect().await.unwrap();
    publish(&client, 1..=50_000, 10, 10).await;
    client.admin("s").roll().await.unwrap();
    publish(&client, 50_001..=50_003, 10, 10).await;
    let listed = &node.stream("s")["subscribers"][0];
    assert_eq!((&listed["source"], &listed["disconnects"]), (&"conflated".into(), &0.into()));

    assert_eq!(until_caught_up(&mut subscriber).await, []);
    let mut seen = Vec::new();
    while seen.last() != Some(&50_003) {
        match next(&mut subscriber).await.unwrap() {
            Event::Message(message) => seen.push(message.position().get()),
            Event::Roll(_) => seen.push(0),
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(seen, Vec::from_iter((49_994..=50_000).chain([0]).chain(50_001..=50_003)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_filters_brings_the_last_values_of_only_the_added_topics() {
    let node = Node::start("streams: [{name: s}]");
    let client = Client::new(&node.address()).unwrap();
    publish(&client, 1..=20, 5, 1).await;
    for conflates in [false, true] {
        let builder = client.subscriber("s").filter("T.3").conflate(conflates);
        let mut subscriber = builder.start(Start::Snapshot).connect().await.unwrap();
        assert_eq!(positions(until_caught_up(&mut subscriber).await), [18]);
        assert_eq!(subscriber.set_filters(["T.1", "T.3", "T.4"]).unwrap().get(), 21);
        assert_eq!(positions(until_caught_up(&mut subscriber).await), [16, 19]);
        assert_eq!(subscriber.bookmark().next().get(), 21);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_is_cut_off_ends_with_every_last_value_or_fails_if_it_was_of_one_moment() {
    const TOPICS: u64 = 30_000;
    let node = Node::start("streams: [{name: s}]");
    let client = Client::new(&node.address()).unwrap();
    // More than the sockets and the client's queue hold.
    publish(&client, 1..=TOPICS, TOPICS, 2000).await;
    let builder = client.subscriber("s").start(Start::Snapshot).until_end(true);
    let mut once = builder.clone().connect().await.unwrap();
    let mut subscriber = builder.until_end(false).connect().await.unwrap();
    assert!(matches!(next(&mut once).await, Some(Event::Message(_))));
    // This comes first, since a subscriber may reconnect at once.
    publish(&client, TOPICS + 1..=2 * TOPICS - 10, TOPICS, 1).await;
    node.kill_worker("s");
    let error = loop {
        match once.next().await {
            Ok(event) => assert!(matches!(event, Some(Event::Message(_))), "{event:?}"),
            Err(error) => break error,
        }
    };
    assert!(error.kind() == ErrorKind::Lost && error.to_string().contains("again"), "{error}");
    let messages = until_caught_up(&mut subscriber).await;
    assert!(messages.is_sorted_by(|a, b| a.1 < b.1));
    let mut last = Vec::from_iter(BTreeMap::from_iter(messages).into_values());
    last.sort_unstable();
    assert_eq!(last, Vec::from_iter(TOPICS - 9..=2 * TOPICS - 10));
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_that_change_and_change_back_miss_no_value_from_in_between() {
    let node = Node::start("streams: [{name: s}]");
    let client = Client::new(&node.address()).unwrap();
    publish(&client, 1..=2, 2, 1).await;
    let builder = client.subscriber("s").filter("T.1").start(Start::Snapshot);
    let mut subscriber = builder.connect().await.unwrap();
    assert_eq!(positions(until_caught_up(&mut subscriber).await), [1]);
    subscriber.set_filters(["T.0"]).unwrap();
    assert!(matches!(next(&mut subscriber).await, Some(Event::Message(_))));
    subscriber.set_filters(["T.1"]).unwrap();
    assert_eq!(positions(until_caught_up(&mut subscriber).await), [1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_batch_that_passes_the_limit_on_topics_stops_only_the_index() {
    let node = Node::start("streams: [{name: s, maxTopics: 10}]");
    let (client, pid) = (Client::new(&node.address()).unwrap(), node.worker_pid("s"));
    publish(&client, 1..=5000, 1000, 1).await;
    let error = client.admin("s").topics([">"]).await.unwrap_err();
    assert!(error.to_string().contains("raise maxTopics"), "{error}");
    assert_eq!(node.worker_pid("s"), pid);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_snapshots_of_large_values_hold_up_no_other_and_are_whole_in_the_end() {
    let node = Node::start("streams: [{name: s}]");
    let client = Client::new(&node.address()).unwrap();
    publish(&client, 1..=6, 4, 6 << 20).await;
    let stalled = Vec::from_iter((0..8).map(|id| {
        let mut wire = Wire::welcomed(&node, "s");
        assert!(matches!(wire.subscribe(id, Start::Snapshot, ">"), Reply::Subscribed(_)));
        wire
    }));
    let builder = client.subscriber("s").start(Start::Snapshot);
    let (mut slow, mut quick) =
        (builder.clone().connect().await.unwrap(), builder.connect().await.unwrap());
    assert_eq!(positions(until_caught_up(&mut quick).await), [3, 4, 5, 6]);
    publish(&client, 7..=10, 4, 1).await;
    assert_eq!(positions(until_caught_up(&mut slow).await), [3, 4, 5, 6]);
    drop(stalled);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_reset_a_new_snapshot_comes() {
    let mut node = Node::start("streams: [{name: s}]");
    let client = Client::new(&node.address()).unwrap();
    publish(&client, 1..=9, 3, 1).await;
    node.stop(Signal::SIGTERM);
    let segment = node.log_path("s").join("0000000001-00000000000000000001.log");
    let backup = std::fs::read(&segment).unwrap();
    node.start_again();
    publish(&client, 10..=10, 3, 1).await;
    let mut subscriber = client.subscriber("s").start(Start::Snapshot).connect().await.unwrap();
    assert_eq!(positions(until_caught_up(&mut subscriber).await), [8, 9, 10]);
    node.stop(Signal::SIGTERM);
    std::fs::remove_file(node.log_path("s").join("checkpoint")).unwrap();
    std::fs::write(&segment, backup).unwrap();
    node.start_again();
    assert!(matches!(next(&mut subscriber).await, Some(Event::Reset(_))));
    assert_eq!(positions(until_caught_up(&mut subscriber).await), [7, 8, 9]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_is_never_cut_short_by_an_end_that_has_passed() {
    let node = Node::start("streams: [{name: s}]");
    let (client, before) = (Client::new(&node.address()).unwrap(), Timestamp::now());
    publish(&client, 1..=9, 3, 1).await;
    let builder = client.subscriber("s").start(Start::Snapshot);
    let error = builder.clone().until(Position::new(8).unwrap()).connect().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Invalid && error.to_string().contains("has passed"),
        "{error}"
    );
    let mut subscriber = builder.clone().until_time(before).connect().await.unwrap();
    assert_eq!(subscriber.next().await.unwrap_err().kind(), ErrorKind::Invalid);
    let mut subscriber = builder.until(Position::new(9).unwrap()).connect().await.unwrap();
    assert_eq!(positions(until_caught_up(&mut subscriber).await), [7, 8, 9]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conflating_subscriber_hears_of_a_gap_only_if_retention_has_taken_a_last_value() {
    let node = Node::start("streams: [{name: s, segmentSize: 4KiB, retention: {size: 16KiB}}]");
    let client = Client::new(&node.address()).unwrap();
    let oldest = || node.stream("s")["positions"]["min"].as_u64().unwrap();
    let mut subscriber = client.subscriber("s").conflate(true).connect().await.unwrap();
    // The index is then known to have seen the whole log, and not only what retention has left.
    let fill = async |range: std::ops::RangeInclusive<u64>, topics| {
        for position in range.clone() {
            publish(&client, position..=position, topics, 3000).await;
            client.admin("s").topics([">"]).await.unwrap();
        }
        wait_until("retention", || oldest() > range.start() + 2);
    };
    fill(1..=12, 2).await;
    assert_eq!(until_caught_up(&mut subscriber).await, []);
    for expected in [11, 12] {
        let event = next(&mut subscriber).await;
        assert!(
            matches!(&event, Some(Event::Message(it)) if it.position().get() == expected),
            "{event:?}"
        );
    }
    fill(13..=24, 100).await;
    let mut event = next(&mut subscriber).await;
    // One set may have been sent before the program stopped reading.
    while let Some(Event::Message(message)) = &event {
        assert_eq!(message.position().get(), 13);
        event = next(&mut subscriber).await;
    }
    assert!(matches!(event, Some(Event::Gap(_))), "{event:?}");
}
