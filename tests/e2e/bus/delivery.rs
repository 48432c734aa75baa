//! What arrives of a message, and what a subscriber that falls behind gets instead.

use tp_client::bus::{Event, LossCause};
use tp_client::{Client, Encoding, ErrorKind, Fields, Header, Payload, Timestamp, Value};
use tp_proto::bus::MAX_MESSAGE_BYTES;

use super::programs::{local_bus, next_event, next_message, stats_when};
use crate::harness::Node;

#[tokio::test(flavor = "multi_thread")]
async fn headers_and_every_encoding_arrive_as_they_were_published() {
    let (_node, builder) = local_bus();
    let bus = builder.origin("feed").connect().await.unwrap();
    let mut subscriber = bus.subscribe([">"]).await.unwrap();
    let (start, time) = (Timestamp::now(), Timestamp::from_nanos(1_000_000_001));
    let fields = Fields::new().with("price", 212.5).with("size", 100).with("at", time);
    bus.publish("TEXT", "naïve").await.unwrap();
    bus.publish("RAW", b"\0\xff\n").await.unwrap();
    let header = Header::new().origin("desk").id(u64::MAX - 9).time(time);
    bus.publish("OTHER", Payload::encoded(Encoding(200), b"")).await.unwrap();
    bus.publish_with("FIELDS", &fields, header).await.unwrap();

    let text = next_message(&mut subscriber).await;
    assert_eq!((text.subject(), text.origin(), text.id()), ("TEXT", "feed", 1));
    assert_eq!((text.encoding(), text.text()), (Encoding::TEXT, Some("naïve")));
    assert!((start..=Timestamp::now()).contains(&text.time()));
    assert_eq!(text.reply_subject(), None);

    let raw = next_message(&mut subscriber).await;
    assert_eq!((raw.id(), raw.encoding(), raw.payload()), (2, Encoding::RAW, &b"\0\xff\n"[..]));
    assert!(raw.text().is_none() && raw.fields().is_err());

    let other = next_message(&mut subscriber).await;
    assert_eq!((other.encoding(), other.payload()), (Encoding(200), &[][..]));

    let typed = next_message(&mut subscriber).await;
    assert_eq!((typed.origin(), typed.id(), typed.time()), ("desk", u64::MAX - 9, time));
    assert_eq!(typed.fields().unwrap(), fields);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_message_reaches_every_subscriber_and_a_larger_one_fails_alone() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let subscribers = [bus.subscribe([">"]).await.unwrap(), bus.subscribe(["A"]).await.unwrap()];
    let mut payload = vec![0; MAX_MESSAGE_BYTES + 1];
    fastrand::fill(&mut payload);

    bus.publish("A", "before").await.unwrap();
    assert_eq!(bus.publish("A", &payload).await.unwrap_err().kind(), ErrorKind::TooLarge);
    bus.publish("A", &payload[1..]).await.unwrap();
    bus.publish("A", "after").await.unwrap();
    bus.flush().await.unwrap();
    for mut subscriber in subscribers {
        assert_eq!(next_message(&mut subscriber).await.text(), Some("before"));
        assert!(next_message(&mut subscriber).await.payload() == &payload[1..]);
        assert_eq!(next_message(&mut subscriber).await.text(), Some("after"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_subscriber_loses_its_oldest_is_told_how_many_and_holds_nobody_back() {
    const ROUNDS: u64 = 100;
    const EACH: u64 = 100;
    let (node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let labelled = Client::new(&node.address()).unwrap().label("sleeper");
    let mut stopped = labelled.bus().subscribe(["A"]).await.unwrap();
    let mut lively = bus.subscribe(["A"]).await.unwrap();
    let mut advisories = bus.subscribe(["_RV.ERROR.>"]).await.unwrap();

    // This is several times what the daemon and the sockets hold.
    let payload = vec![7; 10_000];
    for round in 0..ROUNDS {
        for _ in 0..EACH {
            bus.publish("A", &payload).await.unwrap();
        }
        for id in 1..=EACH {
            assert_eq!(next_message(&mut lively).await.id(), round * EACH + id);
        }
    }
    let advisory = next_message(&mut advisories).await;
    assert_eq!(advisory.subject(), "_RV.ERROR.SYSTEM.CLIENT.SLOWCONSUMER");
    let fields = advisory.fields().unwrap();
    assert_eq!(fields.get("client").and_then(Value::as_str), Some("sleeper"));
    assert!(fields.get("dropped").and_then(Value::as_u64) > Some(0), "{fields:?}");

    let (mut next, mut lost, mut since_loss) = (1, 0, 0);
    while next <= ROUNDS * EACH {
        match next_event(&mut stopped).await {
            Event::Message(message) => {
                assert_eq!(message.id(), next);
                (next, since_loss) = (next + 1, since_loss + 1);
            }
            Event::Loss(loss) => {
                assert_eq!(loss.cause, LossCause::SlowConsumer);
                let count = loss.count.unwrap();
                (next, lost, since_loss) = (next + count, lost + count, 0);
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(lost > 0 && since_loss > 1000, "{lost} were lost, and the last {since_loss} kept");
    stats_when(&node, "the count", |it| it.totals.dropped == lost && it.queued_bytes == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_no_bus_says_so() {
    let node = Node::start("streams: [{name: trades}]");
    let error = Client::new(&node.address()).unwrap().bus().connect().await.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::NoBus, "{error}");
}
