//! A subscriber's control of what it gets: starts, ends, names, rolls, pauses and filter changes.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tp_client::{Client, ErrorKind, Event, Message, Start, Subscriber, Timestamp};

use crate::harness::{Node, PATIENCE, signal, wait_for, wait_until};
use crate::publish::{ONE_STREAM, follow};

/// Publishes each word, as the payload, to the topic that is its first letter.
async fn publish(node: &Node, words: &str) {
    let publisher = client(node).publisher("s").connect().await.unwrap();
    for word in words.split(' ') {
        publisher.publish(&word[..1], word).await.unwrap();
    }
    publisher.close().await.unwrap();
}

fn client(node: &Node) -> Client {
    Client::new(&node.address()).unwrap()
}

/// The payloads that `tpo sub s OPTIONS` prints.
#[track_caller]
fn sub(node: &Node, options: &str) -> String {
    let args: Vec<_> =
        ["sub", "s", "--format", "raw"].into_iter().chain(options.split(' ')).collect();
    node.run(&args).success().trim_end().replace('\n', " ")
}

async fn next_event(subscriber: &mut Subscriber) -> Event {
    tokio::time::timeout(PATIENCE, subscriber.next()).await.unwrap().unwrap().unwrap()
}

async fn next_message(subscriber: &mut Subscriber) -> Message {
    loop {
        match next_event(subscriber).await {
            Event::Message(message) => return message,
            other => assert!(matches!(other, Event::CaughtUp), "{other:?}"),
        }
    }
}

/// The next `count` messages and rolls.
async fn take(subscriber: &mut Subscriber, count: usize) -> String {
    let mut seen = Vec::new();
    while seen.len() < count {
        match next_event(subscriber).await {
            Event::Message(message) => seen.push(message.text().unwrap().to_owned()),
            Event::Roll(roll) => seen.push(format!("roll{}@{}", roll.number, roll.next)),
            other => assert!(matches!(other, Event::CaughtUp), "{other:?}"),
        }
    }
    seen.join(" ")
}

/// Waits until the status lists `name` with `value` under `key`, and gives its figures.
#[track_caller]
fn wait_for_figure(node: &Node, name: &str, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("{name} to have {key} {value}"), || {
        let stream = node.stream("s");
        let mut subscribers = stream["subscribers"].as_array()?.iter();
        subscribers.find(|it| it["name"] == name && it[key] == value).cloned()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn every_start_and_end_picks_the_same_messages_from_every_source() {
    let mut node = Node::start(ONE_STREAM);
    publish(&node, "a1 b2").await;
    assert_eq!(sub(&node, "--from roll --until-end"), "a1 b2");
    node.run(&["stream", "roll", "s"]).success();
    publish(&node, "a3 b4").await;
    let between = Timestamp::now();
    publish(&node, "a5 b6").await;

    // The ring serves the first round, and a new worker's ring is empty.
    for _ in 0..2 {
        for (options, wanted) in [
            ("--from roll --until-end", "a3 b4 a5 b6"),
            (&format!("--since {between} --until-end"), "a5 b6"),
            ("--since 1h --until 3", "a1 b2 a3"),
            (&format!("--from 2 --until {between}"), "b2 a3 b4"),
            ("--last 3 --until-end", "b4 a5 b6"),
            ("a --last 2 --until-end", "a3 a5"),
            ("b --last 100 --until 5", "b2 b4"),
            ("--last 0 --until-end", ""),
        ] {
            assert_eq!(sub(&node, options), wanted, "{options}");
            assert_eq!(sub(&node, &format!("{options} --no-direct")), wanted, "{options}, served");
        }
        node.restart(Signal::SIGTERM);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_end_in_the_future_is_waited_for_even_on_an_idle_stream() {
    let node = Node::start(ONE_STREAM);
    let mut waiting = follow(&node, &["a", "--until", "2", "--format", "raw"]);
    publish(&node, "a1 b2 a3").await;
    assert_eq!(waiting.finish().success(), "a1\n");
    let soon = Timestamp::now().plus(Duration::from_millis(500));
    assert_eq!(sub(&node, &format!("--from 2 --until {soon}")), "b2 a3");
    assert!(Timestamp::now() > soon);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_roll_comes_once_whatever_the_filters_live_and_in_every_replay() {
    let mut node = Node::start(ONE_STREAM);
    let only_a = client(&node).subscriber("s").filter("a");
    let mut live = only_a.clone().connect().await.unwrap();
    let printing = follow(&node, &["nothing"]);
    publish(&node, "a1 b2").await;
    for _ in 0..2 {
        client(&node).admin("s").roll().await.unwrap();
    }
    publish(&node, "a3").await;
    assert_eq!(take(&mut live, 2).await, "a1 roll1@3");
    let after_first = Start::Bookmark(live.bookmark());
    assert_eq!(take(&mut live, 2).await, "roll2@3 a3");
    wait_until("the roll to be reported", || printing.stderr().contains("roll: number 2"));

    node.restart(Signal::SIGTERM);
    for direct in [true, false] {
        for (start, wanted) in [
            (Start::Earliest, "a1 roll1@3 roll2@3 a3"),
            (after_first, "roll2@3 a3"),
            (Start::LastRoll, "a3"),
        ] {
            let mut replay = only_a.clone().direct(direct).start(start).connect().await.unwrap();
            assert_eq!(take(&mut replay, wanted.split(' ').count()).await, wanted);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_goes_on_where_it_left_off_and_shows_its_lag_while_away() {
    let mut node = Node::start(ONE_STREAM);
    publish(&node, "a1 a2 a3 a4 a5").await;
    assert_eq!(sub(&node, "--name rdb --count 2"), "a1 a2");
    node.restart(Signal::SIGKILL);
    assert_eq!(wait_for_figure(&node, "rdb", "source", "away")["lag"], 3);
    for (options, wanted) in [
        ("--name rdb --until-end", "a3 a4 a5"),
        ("--name rdb --until-end", ""),
        ("--name rdb --from 2 --count 1", "a2"),
        ("--name rdb --until 4", "a3 a4"),
    ] {
        assert_eq!(sub(&node, options), wanted, "{options}");
        wait_for_figure(&node, "rdb", "source", "away");
    }

    let mut running = follow(&node, &["--name", "rdb", "--format", "raw"]);
    node.run(&["sub", "s", "--name", "rdb"]).failure(1, &["rdb", "in use"]);
    wait_for_figure(&node, "rdb", "committed", 5);
    publish(&node, "a6").await;
    wait_until("the message", || running.stdout() == b"a5\na6\n");
    signal(running.pid(), Signal::SIGINT);
    running.finish().success();
    wait_for_figure(&node, "rdb", "committed", 6);
}

#[tokio::test(flavor = "multi_thread")]
async fn output_that_a_closed_pipe_dropped_is_not_committed() {
    let node = Node::start(ONE_STREAM);
    publish(&node, "a1 a2").await;
    assert_eq!(sub(&node, "--name rdb --count 1"), "a1");
    wait_for_figure(&node, "rdb", "source", "away");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = node.command(&["sub", "s", "--name", "rdb", "--until-end"]);
    assert!(command.stdout(writer).stderr(Stdio::null()).status().unwrap().success());
    assert_eq!(wait_for_figure(&node, "rdb", "source", "away")["committed"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_library_commits_its_place_or_an_earlier_one_across_a_restart() {
    let node = Node::start(ONE_STREAM);
    publish(&node, "a1 a2 a3").await;
    let named = client(&node).subscriber("s").name("rdb");
    let mut first = named.clone().connect().await.unwrap();
    assert_eq!(take(&mut first, 1).await, "a1");
    let earlier = first.bookmark();
    assert_eq!(take(&mut first, 2).await, "a2 a3");
    first.commit().await.unwrap();
    wait_for_figure(&node, "rdb", "committed", 3);
    first.pause();
    wait_for_figure(&node, "rdb", "source", "paused");
    assert_eq!(named.clone().connect().await.unwrap_err().kind(), ErrorKind::NameInUse);

    node.kill_worker("s");
    first.commit_at(earlier).await.unwrap();
    drop(first);
    wait_for_figure(&node, "rdb", "source", "away");
    assert_eq!(take(&mut named.connect().await.unwrap(), 2).await, "a2 a3");
    let unnamed = client(&node).subscriber("s").connect().await.unwrap();
    assert_eq!(unnamed.commit().await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test(flavor = "multi_thread")]
async fn pauses_and_filter_changes_take_effect_at_the_applications_place_even_with_no_worker() {
    let mut node = Node::start(ONE_STREAM);
    publish(&node, "a1 b2 a3 b4 a5 b6").await;
    let only_a = client(&node).subscriber("s").filter("a").start(Start::Earliest);
    let mut subscriber = only_a.connect().await.unwrap();
    assert_eq!(take(&mut subscriber, 1).await, "a1");
    assert_eq!(subscriber.set_filters(["b", ">.b"]).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(take(&mut subscriber, 1).await, "a3");

    node.stop(Signal::SIGTERM);
    assert_eq!(subscriber.pause().get(), 4);
    assert_eq!(subscriber.set_filters(["b"]).unwrap().get(), 4);
    node.start_again();
    publish(&node, "b7").await;
    assert!(subscriber.try_next().unwrap().is_none());
    assert_eq!(subscriber.resume().get(), 4);
    assert_eq!(take(&mut subscriber, 3).await, "b4 b6 b7");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_that_was_read_ahead_outlasts_a_pause() {
    let mut node = Node::start(ONE_STREAM);
    let mut subscriber = client(&node).label("desk").subscriber("s").connect().await.unwrap();
    publish(&node, "a1 a2").await;
    assert_eq!(take(&mut subscriber, 2).await, "a1 a2");
    node.stop(Signal::SIGTERM);
    std::fs::remove_dir_all(node.log_root()).unwrap();
    node.start_again();
    publish(&node, "b1").await;
    wait_for_figure(&node, "desk", "source", "live");
    subscriber.pause();
    wait_for_figure(&node, "desk", "source", "paused");
    subscriber.resume();
    assert!(matches!(next_event(&mut subscriber).await, Event::Reset(_)));
    assert_eq!(take(&mut subscriber, 1).await, "b1");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_from_disk_to_live_under_load_while_pausing_and_changing_filters() {
    const BACKLOG: u64 = 50_000;
    const TOTAL: u64 = 300_000;
    let node = Node::start("streams: [{name: s, bufferSize: 20000}]");
    let publisher = client(&node).publisher("s").buffer_bytes(64 << 10).connect().await.unwrap();
    let topic = |position: u64| ["even", "odd"][position as usize % 2];
    for position in 1..=BACKLOG {
        publisher.publish(topic(position), "").await.unwrap();
    }
    publisher.flush().await.unwrap();
    let load = tokio::spawn(async move {
        for position in BACKLOG + 1..=TOTAL {
            publisher.publish(topic(position), "").await.unwrap();
        }
        publisher.close().await.unwrap();
    });

    let read = |direct| {
        let builder = client(&node).subscriber("s").start(Start::Earliest).direct(direct);
        async move {
            let mut subscriber = builder.connect().await.unwrap();
            let (mut random, mut next, mut filter) = (fastrand::Rng::with_seed(16), 1, ">");
            // The last position that every filter can wait for.
            while next < TOTAL - 1 {
                let wanted = (next..).find(|&at| filter == ">" || filter == topic(at)).unwrap();
                assert_eq!(next_message(&mut subscriber).await.position().get(), wanted);
                next = wanted + 1;
                match random.u32(..12_000) {
                    0 => assert_eq!(
                        [subscriber.pause(), subscriber.resume()].map(|at| at.get()),
                        [next; 2]
                    ),
                    1 => {
                        filter = random.choice([">", "even", "odd"]).unwrap();
                        assert_eq!(subscriber.set_filters([filter]).unwrap().get(), next);
                    }
                    _ => {}
                }
            }
            subscriber.set_filters(["last"]).unwrap();
            while !matches!(next_event(&mut subscriber).await, Event::CaughtUp) {}
            subscriber
        }
    };
    let (direct, served) = tokio::join!(read(true), read(false));
    load.await.unwrap();
    let publisher = client(&node).publisher("s").connect().await.unwrap();
    publisher.publish("last", "").await.unwrap();
    publisher.close().await.unwrap();
    for mut subscriber in [direct, served] {
        assert_eq!(next_message(&mut subscriber).await.position().get(), TOTAL + 1);
    }
}

#[test]
fn a_start_or_end_that_cannot_be_met_names_its_cause() {
    let node = Node::start(ONE_STREAM);
    node.run(&["sub", "s", "--from", "9"]).failure(1, &["9", "beyond"]);
    for (options, cause) in [
        (&["--since", "2026-01-05T09:30:00"][..], "ambiguous: it has no offset or time zone"),
        (&["--since", "30"], "ambiguous: it has no unit"),
        (&["--until", "17:00"], "ambiguous: it has no date"),
        (&["--until", "2026-11-01T01:30[America/New_York]"], "a clock change repeats it"),
        (&["--from", "roll", "--last", "1"], "cannot be used with"),
        (&["--since", "1h", "--last", "1"], "cannot be used with"),
    ] {
        node.run(&[&["sub", "s"], options].concat()).failure(2, &[cause]);
    }
}

#[test]
fn a_stopped_stream_shows_where_its_log_ends() {
    let node = Node::start("streams: [{name: s}]");
    node.run(&["pub", "s", "A", "1", "2", "3"]).success();
    node.run(&["stream", "stop", "s"]).success();
    assert_eq!(node.stream("s")["positions"]["durable"], 3);
}

#[test]
fn options_spell_durations_as_the_file_does() {
    let node = Node::start("streams: [{name: s}]");
    node.run(&["pub", "s", "A", "x", "--timeout", "1d"]).success();
    node.run(&["pub", "s", "A", "x", "--timeout", "7"]).failure(2, &["7s"]);
}
