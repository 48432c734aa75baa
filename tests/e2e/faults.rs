//! Lost acknowledgements, restored backups, churn, and subscribers that stall or hear nothing.

use std::fs;
use std::net::Shutdown;
use std::ops::RangeInclusive;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::Value;
use tp_client::{Client, Event, Publisher, Start, Subscriber};
use tp_proto::position::PublisherId;
use tp_proto::wire::{Reply, Request, Subscription};

use crate::harness::{Node, PATIENCE, signal, wait_for, wait_until};
use crate::publish::{ONE_STREAM, follow, replay};
use crate::wire::{Wire, batch};

pub const FEED: PublisherId = PublisherId(7);

/// The next event that is not `CaughtUp`.
pub async fn next_event(subscriber: &mut Subscriber) -> Event {
    loop {
        match tokio::time::timeout(PATIENCE, subscriber.next()).await.unwrap().unwrap().unwrap() {
            Event::CaughtUp => {}
            event => return event,
        }
    }
}

async fn next_text(subscriber: &mut Subscriber) -> String {
    match next_event(subscriber).await {
        Event::Message(message) => message.text().unwrap().to_owned(),
        other => panic!("{other:?}"),
    }
}

/// A payload of 1,000 bytes that holds its number.
pub fn padded(number: u64) -> String {
    format!("{number:<10}").repeat(100)
}

pub async fn publish_padded(publisher: &Publisher, numbers: RangeInclusive<u64>) {
    for number in numbers {
        publisher.publish("A", padded(number).as_str()).await.unwrap();
    }
    publisher.flush().await.unwrap();
}

/// Waits until stream `s` lists a subscriber with this name for which `condition` holds.
#[track_caller]
pub fn listed(node: &Node, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("the figures of {name}"), || {
        let stream = node.stream("s");
        stream["subscribers"]
            .as_array()?
            .iter()
            .find(|s| s["name"] == name && condition(s))
            .cloned()
    })
}

fn copy_directory(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[test]
fn a_resend_after_an_acknowledgement_was_lost_with_its_worker_is_stored_once() {
    let node = Node::start("streams: [{name: s, checkpointFreq: 1h}]");
    let batches = [batch(FEED, 1, "one"), batch(FEED, 2, "two"), batch(FEED, 3, "three")];
    let (mut deaf, _) = Wire::publisher(&node, "s", FEED);
    deaf.write(&batches[..2].concat());
    wait_until("both batches to be written", || node.stream("s")["positions"]["current"] == 2);
    node.kill_worker("s");

    let (mut again, tally) = Wire::publisher(&node, "s", FEED);
    assert_eq!((tally.batch, tally.stored), (2, 2));
    again.write(&batches.concat());
    while !matches!(again.reply(), Reply::Ack(tally) if (tally.batch, tally.stored) == (3, 3)) {}
    assert_eq!(replay(&node, &[]), b"one\ntwo\nthree\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_backup_resets_only_those_who_saw_past_it_even_once_the_log_has_regrown() {
    for regrowth in [&[][..], &["x", "y", "z"]] {
        let (mut node, backup) = (Node::start(ONE_STREAM), tempfile::tempdir().unwrap());
        let builder = Client::new(&node.address()).unwrap().subscriber("s");
        let mut subscriber = builder.clone().connect().await.unwrap();
        node.run(&["pub", "s", "A", "kept"]).success();
        assert_eq!(next_text(&mut subscriber).await, "kept");
        let within = subscriber.bookmark();
        // The worker goes on running, so both bookmarks are of one epoch.
        let worker = node.worker_pid("s");
        signal(worker, Signal::SIGSTOP);
        copy_directory(&node.log_path("s"), backup.path());
        signal(worker, Signal::SIGCONT);
        node.run(&["pub", "s", "A", "lost"]).success();
        assert_eq!(next_text(&mut subscriber).await, "lost");
        let beyond = subscriber.bookmark();
        drop(subscriber);

        node.stop(Signal::SIGTERM);
        fs::remove_dir_all(node.log_path("s")).unwrap();
        copy_directory(backup.path(), &node.log_path("s"));
        node.start_again();
        node.run(&[&["pub", "s", "A"], regrowth].concat()).success();
        let mut ahead = builder.clone().start(Start::Bookmark(beyond)).connect().await.unwrap();
        let mut level = builder.start(Start::Bookmark(within)).connect().await.unwrap();
        let event = next_event(&mut ahead).await;
        assert!(matches!(&event, Event::Reset(reset) if reset.next.get() == 2), "{event:?}");
        node.run(&["pub", "s", "A", "new"]).success();
        for text in regrowth.iter().chain(&["new"]) {
            assert_eq!(next_text(&mut ahead).await, *text);
            assert_eq!(next_text(&mut level).await, *text);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn short_lived_topics_and_publishers_leave_no_state_behind() {
    const PUBLISHERS: u64 = 250;
    const TOPICS_EACH: u64 = 400;
    let mut node = Node::start("streams: [{name: s, bufferSize: 1000}]");
    let client = Client::new(&node.address()).unwrap();
    let mut tasks = tokio::task::JoinSet::new();
    for index in 0..PUBLISHERS {
        let builder = client.publisher("s");
        tasks.spawn(async move {
            let publisher = builder.connect().await.unwrap();
            for topic in 0..TOPICS_EACH {
                publisher.publish(&format!("T.{index}.{topic}"), "x").await.unwrap();
            }
            publisher.close().await.unwrap();
        });
        if tasks.len() == 25 {
            tasks.join_next().await.unwrap().unwrap();
        }
    }
    tasks.join_all().await;

    let have_left = |all: &Value| all.as_array().unwrap().iter().all(|it| it["left"].is_string());
    wait_until("the publishers to go", || have_left(&node.stream("s")["publishers"]));
    let stream = node.stream("s");
    assert_eq!(stream["positions"]["durable"], PUBLISHERS * TOPICS_EACH);
    assert!(stream["ring"]["messages"].as_u64().unwrap() <= 1000, "{stream}");
    assert_eq!(replay(&node, &["T.*.7"]), b"x\n".repeat(PUBLISHERS as usize));
    node.stop(Signal::SIGTERM).success();
    let state_bytes = fs::metadata(node.log_path("s").join("checkpoint")).unwrap().len();
    assert!(state_bytes < 1024, "the checkpoint has {state_bytes} bytes");
}

/// Subscribes by this name, and never reads or says anything again.
fn mute_subscriber(node: &Node, id: u64, name: &str) -> Wire {
    let mut wire = Wire::welcomed(node, "s");
    wire.request(&Request::Subscribe(Subscription {
        id,
        start: Start::Latest,
        filters: vec![">".into()],
        direct: false,
        name: Some(name.into()),
        paused: false,
        on_bus: false,
        conflates: false,
        snapshot: None,
        between: None,
        disconnects: 0,
    }));
    assert!(matches!(wire.reply(), Reply::Subscribed(_)));
    wire
}

#[tokio::test(flavor = "multi_thread")]
async fn stopped_and_half_open_subscribers_neither_hold_up_a_healthy_one_nor_swell_the_ring() {
    // A round fits in the ring. All of them are far more than the ring and a socket can hold.
    const ROUND: u64 = 2000;
    const MESSAGES: u64 = 20 * ROUND;
    let node = Node::start("streams: [{name: s, bufferBytes: 4MiB}]");
    let client = Client::new(&node.address()).unwrap();
    let count = MESSAGES.to_string();
    let mut stopped = follow(&node, &["--name", "stopped", "--format", "raw", "--count", &count]);
    signal(stopped.pid(), Signal::SIGSTOP);
    let _vanished = mute_subscriber(&node, 1, "vanished");
    let half_closed = mute_subscriber(&node, 2, "half-closed");
    half_closed.0.shutdown(Shutdown::Write).unwrap();
    let mut healthy = client.clone().label("healthy").subscriber("s").connect().await.unwrap();

    let publisher = client.publisher("s").connect().await.unwrap();
    for first in (1..=MESSAGES).step_by(ROUND as usize) {
        publish_padded(&publisher, first..=first + ROUND - 1).await;
        for number in first..first + ROUND {
            assert!(next_text(&mut healthy).await == padded(number), "not message {number}");
        }
        let ring = &node.stream("s")["ring"];
        assert!(ring["bytes"].as_u64().unwrap() <= 4 << 20, "{ring}");
    }
    assert_eq!(listed(&node, "healthy", |it| it["source"] == "live")["disconnects"], 0);
    for name in ["stopped", "vanished"] {
        let stats = listed(&node, name, |it| it["disconnects"] == 1);
        assert!(stats["lag"].as_u64().unwrap() > ROUND, "{stats}");
    }
    assert_eq!(listed(&node, "half-closed", |it| it["source"] == "away")["lag"], MESSAGES);

    signal(stopped.pid(), Signal::SIGCONT);
    assert!(stopped.finish().success().lines().eq((1..=MESSAGES).map(padded)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_narrow_filter_is_not_slow_and_does_not_replay_what_it_skipped() {
    const ROUND: u64 = 200;
    const MESSAGES: u64 = 20 * ROUND;
    let node = Node::start("streams: [{name: s, bufferBytes: 1MiB, retention: {size: 1MiB}}]");
    let client = Client::new(&node.address()).unwrap();
    let builder = client.clone().label("narrow").subscriber("s").filter("RARE");
    let mut narrow = builder.connect().await.unwrap();
    assert!(matches!(narrow.next().await, Ok(Some(Event::CaughtUp))));
    let publisher = client.publisher("s").connect().await.unwrap();
    for first in (1..=MESSAGES).step_by(ROUND as usize) {
        publish_padded(&publisher, first..=first + ROUND - 1).await;
    }
    let stats = listed(&node, "narrow", |it| it["position"] == MESSAGES);
    assert!(stats["source"] == "live" && stats["disconnects"] == 0, "{stats}");
    wait_until("the bookmark to pass what was skipped", || {
        assert!(narrow.try_next().unwrap().is_none());
        narrow.bookmark().next().get() > MESSAGES
    });

    // With the skipped messages gone, any attempt to replay them shows as a gap.
    wait_until("retention", || node.stream("s")["positions"]["min"].as_u64() > Some(1));
    node.kill_worker("s");
    publisher.publish("RARE", "at last").await.unwrap();
    assert_eq!(next_text(&mut narrow).await, "at last");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_delivered_once_written_outlives_a_killed_worker() {
    const MESSAGES: u64 = 3000;
    let node = Node::start("streams: [{name: s, deliver: written, segmentSize: 256KiB}]");
    let client = Client::new(&node.address()).unwrap();
    let mut subscriber = client.subscriber("s").connect().await.unwrap();
    let publisher = client.publisher("s").connect().await.unwrap();
    for first in (1..=MESSAGES).step_by(1000) {
        let worker = node.worker_pid("s");
        for number in first..first + 1000 {
            publisher.publish("A", padded(number).as_str()).await.unwrap();
        }
        for number in first..first + 1000 {
            assert!(next_text(&mut subscriber).await == padded(number), "not message {number}");
            if number == first {
                signal(worker, Signal::SIGKILL);
            }
        }
        wait_until("the death to be noticed", || node.stream("s")["pid"] != worker);
    }
    assert_eq!(publisher.close().await.unwrap().acknowledged, MESSAGES);
    assert!(String::from_utf8(replay(&node, &[])).unwrap().lines().eq((1..=MESSAGES).map(padded)));
}
