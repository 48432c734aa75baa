//! Subscribing, by `tpo sub` and by the library: filters, starts, formats and falling behind.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tp_client::{Client, Event, Fields, Header, Message, Start, Subscriber, Timestamp};

use crate::harness::{Node, PATIENCE, signal, wait_for, wait_until};
use crate::publish::{ONE_STREAM, follow, replay};

async fn next_event(subscriber: &mut Subscriber) -> Event {
    loop {
        match tokio::time::timeout(PATIENCE, subscriber.next()).await.unwrap().unwrap().unwrap() {
            Event::CaughtUp => {}
            event => return event,
        }
    }
}

async fn next_message(subscriber: &mut Subscriber) -> Message {
    match next_event(subscriber).await {
        Event::Message(message) => message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_and_starts_pick_the_same_messages_from_every_source() {
    let mut node = Node::start(ONE_STREAM);
    let mut live = follow(&node, &["A.*", "B.>", "--format", "raw", "--count", "3"]);
    let publisher = Client::new(&node.address()).unwrap().publisher("s").connect().await.unwrap();
    for topic in ["A", "A.x", "A.x.y", "B", "B.x.y", "C.x", "A.z", "C"] {
        publisher.publish(topic, topic).await.unwrap();
    }
    publisher.close().await.unwrap();
    assert_eq!(live.finish().success(), "A.x\nB.x.y\nA.z\n");

    // The ring serves the first round, and a new worker's ring is empty.
    for _ in 0..2 {
        for source in [&[][..], &["--no-direct"]] {
            assert_eq!(replay(&node, &[&["A.*", "B.>"], source].concat()), b"A.x\nB.x.y\nA.z\n");
            assert_eq!(replay(&node, &[&["nothing"], source].concat()), b"");
            let from_six = ["sub", "s", "--from", "6", "--count", "2", "--format", "raw"];
            assert_eq!(node.run(&[&from_six, source].concat()).success(), "C.x\nA.z\n");
        }
        node.restart(Signal::SIGTERM);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn headers_and_every_encoding_reach_the_library_and_each_format() {
    let node = Node::start(ONE_STREAM);
    let client = Client::new(&node.address()).unwrap();
    let time = Timestamp::from_nanos(1);
    let fields = (Fields::new().with("z", 1.5).with("a", u64::MAX).with("at", time))
        .with("more", Fields::new().with("bytes", vec![255_u8]).with("none", None::<bool>));
    let publisher = client.publisher("s").origin("feed").connect().await.unwrap();
    let header = Header::new().time(time);
    publisher.publish_with("A.B", "é\x1b[2J\n\u{9b}", header).await.unwrap();
    publisher.publish_with("A.B", b"\x00\xff", header).await.unwrap();
    publisher.publish_with("A.C", &fields, header.origin("other").id(70)).await.unwrap();
    publisher.close().await.unwrap();

    let mut subscriber = client.subscriber("s").start(Start::Earliest).connect().await.unwrap();
    assert_eq!(next_message(&mut subscriber).await.text(), Some("é\x1b[2J\n\u{9b}"));
    assert_eq!(next_message(&mut subscriber).await.payload(), b"\x00\xff");
    let rest = client.subscriber("s").start(Start::Bookmark(subscriber.bookmark()));
    let message = next_message(&mut rest.connect().await.unwrap()).await;
    assert_eq!((message.origin(), message.id(), message.time()), ("other", 70, time));
    assert_eq!(message.fields(), Ok(fields));

    let print = |format| {
        node.run(&["sub", "s", "--from", "earliest", "--until-end", "--format", format]).success()
    };
    let object = format!(
        r#"{{"z":1.5,"a":{},"at":"{time}","more":{{"bytes":"/w==","none":null}}}}"#,
        u64::MAX
    );
    let text = format!(
        "1 {time} A.B é\\u{{1b}}[2J\\n\\u{{9b}}\n2 {time} A.B \\x00\\xff\n3 {time} A.C {object}\n"
    );
    assert_eq!(print("text"), text);
    let lines: Vec<Value> = print("json").lines().map(|it| it.parse().unwrap()).collect();
    let second = json!({
        "position": 2, "topic": "A.B", "origin": "feed", "id": 2, "payloadBase64": "AP8=",
        "time": "1970-01-01T00:00:00.000000001Z", "logged": lines[1]["logged"].as_str().unwrap(),
    });
    assert_eq!(lines[0]["payload"], "é\x1b[2J\n\u{9b}");
    assert_eq!(lines[1], second);
    assert_eq!(lines[2]["payload"], object.parse::<Value>().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_that_the_ring_overtakes_gets_everything_once_and_in_order() {
    // Far more than a subscriber's queue and the sockets can hold.
    const MESSAGES: u64 = 60_000;
    let node = Node::start("streams: [{name: s, bufferBytes: 1MiB, segmentSize: 8MiB}]");
    let client = Client::new(&node.address()).unwrap();
    let mut subscribers = Vec::new();
    for (label, direct) in [("slow-direct", true), ("slow-served", false)] {
        let builder = client.clone().label(label).subscriber("s").direct(direct);
        let mut subscriber = builder.connect().await.unwrap();
        assert!(matches!(subscriber.next().await, Ok(Some(Event::CaughtUp))));
        subscribers.push((label, subscriber));
    }
    let publisher = client.publisher("s").connect().await.unwrap();
    for id in 1..=MESSAGES {
        publisher.publish("A", &[id as u8; 1000]).await.unwrap();
    }
    publisher.flush().await.unwrap();

    for (label, subscriber) in &mut subscribers {
        for id in 1..=MESSAGES {
            let message = next_message(subscriber).await;
            assert_eq!((message.position().get(), message.id()), (id, id));
            assert!(message.payload() == [id as u8; 1000]);
        }
        assert!(matches!(subscriber.next().await, Ok(Some(Event::CaughtUp))));
        assert!(node.stderr().contains(*label), "the worker did not log that it was overtaken");
    }
    publisher.publish("A", "live again").await.unwrap();
    for (_, subscriber) in &mut subscribers {
        assert_eq!(next_message(subscriber).await.text(), Some("live again"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_is_no_reset_but_a_wiped_directory_is() {
    let mut node = Node::start(ONE_STREAM);
    let client = Client::new(&node.address()).unwrap();
    let mut command = follow(&node, &["--format", "raw", "--count", "3"]);
    let mut subscriber = client.subscriber("s").connect().await.unwrap();
    let publisher = client.publisher("s").connect().await.unwrap();
    publisher.publish("A", "one").await.unwrap();
    assert_eq!(next_message(&mut subscriber).await.text(), Some("one"));
    node.kill_worker("s");
    publisher.publish("A", "two").await.unwrap();
    assert_eq!(next_message(&mut subscriber).await.text(), Some("two"));
    publisher.flush().await.unwrap();
    wait_until("both lines", || command.stdout() == b"one\ntwo\n");

    node.stop(Signal::SIGTERM);
    std::fs::remove_dir_all(node.log_root()).unwrap();
    publisher.publish("A", "three").await.unwrap();
    node.start_again();
    assert_eq!(publisher.flush().await.unwrap_err().kind(), tp_client::ErrorKind::LogReplaced);
    assert_eq!(publisher.close().await.unwrap().acknowledged, 3);
    assert!(matches!(next_event(&mut subscriber).await, Event::Reset(it) if it.next.get() == 1));
    let message = next_message(&mut subscriber).await;
    assert_eq!((message.position().get(), message.text()), (1, Some("three")));
    command.finish().failure(1, &["reset: ", "may have been missed"]);
    assert_eq!(command.stdout(), b"one\ntwo\nthree\n");
}

#[test]
fn an_interrupt_or_a_closed_pipe_ends_an_idle_subscriber_quietly() {
    let node = Node::start(ONE_STREAM);
    node.run(&["pub", "s", "A", "one"]).success();
    let mut interrupted = follow(&node, &["--from", "1", "--format", "raw"]);
    signal(interrupted.pid(), Signal::SIGINT);
    assert_eq!(interrupted.finish().success(), "one\n");
    let mut unfinished = follow(&node, &["--from", "1", "--count", "2"]);
    signal(unfinished.pid(), Signal::SIGTERM);
    unfinished.finish().failure(1, &["not complete"]);

    let mut command = node.command(&["sub", "s", "--from", "1", "--format", "raw"]);
    let mut piped = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let first = BufReader::new(piped.stdout.take().unwrap()).lines().next();
    assert!(wait_for("the exit", || piped.try_wait().unwrap()).success());
    assert_eq!(first.unwrap().unwrap(), "one");
}

#[tokio::test(flavor = "multi_thread")]
async fn many_live_subscribers_each_get_just_their_own_topics() {
    const MESSAGES: u64 = 60_000;
    let node = Node::start(ONE_STREAM);
    let client = Client::new(&node.address()).unwrap();
    let topic = |number: u64| format!("T.{}.{}", number % 3, number * number % 41);
    let mut filters: Vec<_> = (0..12).map(|number| vec![topic(number)]).collect();
    filters.push(vec![topic(1), topic(2), "ABSENT".into()]);
    filters.extend(["T.1.*", "T.>", ">"].map(|it| vec![it.to_owned()]));
    let mut readers = tokio::task::JoinSet::new();
    for filters in filters {
        let mut subscriber = client.subscriber("s").filters(&filters).connect().await.unwrap();
        assert!(matches!(subscriber.next().await, Ok(Some(Event::CaughtUp))));
        let filters = tp_proto::subject::Filters::parse(&filters).unwrap();
        readers.spawn(async move {
            for number in (1..=MESSAGES).filter(|&it| filters.matches(topic(it).as_bytes())) {
                let message = next_message(&mut subscriber).await;
                assert_eq!((message.position().get(), message.id()), (number, number));
                assert_eq!(message.topic(), topic(number));
                assert_eq!(message.payload(), number.to_le_bytes());
            }
        });
    }
    let publisher = client.publisher("s").connect().await.unwrap();
    for number in 1..=MESSAGES {
        publisher.publish(&topic(number), &number.to_le_bytes()).await.unwrap();
    }
    publisher.close().await.unwrap();
    readers.join_all().await;
}

#[tokio::test]
async fn lent_messages_keep_to_the_filters_the_end_and_the_bookmark() {
    let node = Node::start(ONE_STREAM);
    let client = Client::new(&node.address()).unwrap();
    let publisher = client.publisher("s").connect().await.unwrap();
    // On one thread, these all go in one batch.
    (1..=9).for_each(|number| publisher.try_publish(["É", "ODD"][number % 2], "").unwrap());
    publisher.close().await.unwrap();
    let last = tp_client::Position::new(7).unwrap();
    let builder = client.subscriber("s").start(Start::Earliest).filter("É").until(last);
    let mut subscriber = builder.connect().await.unwrap();
    assert!(subscriber.next_in_batch().is_none());
    let kept = next_message(&mut subscriber).await;
    let lent = subscriber.next_in_batch().unwrap();
    assert_eq!((kept.position().get(), lent.position().get(), lent.topic()), (2, 4, "É"));
    assert_eq!(subscriber.pause().get(), 5);
    assert!(subscriber.next_in_batch().is_none());
    subscriber.resume();
    assert_eq!(next_message(&mut subscriber).await.position().get(), 6);
    assert!(subscriber.next_in_batch().is_none());
    assert!(subscriber.next().await.unwrap().is_none());
    assert_eq!(subscriber.bookmark().next().get(), 8);
}
