//! Publishing and reading rows from Rust, and what is refused.

use tp_client::{Cell, Decimal, Encoding, ErrorKind, Fields, Header, Payload, Timestamp, Value};
use tp_proto::frame::Versions;
use tp_proto::position::PublisherId;
use tp_proto::wire::{Code, Reply};

use super::*;
use crate::harness::wait_until;
use crate::security::site::{ROOT, Site};
use crate::wire::{Wire, batch_in};

#[tokio::test(flavor = "multi_thread")]
async fn cells_and_fields_make_the_same_row_and_a_misfit_costs_no_other() {
    let node = Node::start(&yaml(TRADE, ""));
    let publisher = client(&node).publisher("s").connect().await.unwrap();
    let (trade, time) = (publisher.table("trade").unwrap(), Timestamp::from_nanos(77));
    let price = Decimal::new(49815, 2).unwrap();
    publisher.publish_row(&trade, &[time.into(), "BRK.B".into(), price.into()]).await.unwrap();
    let fields = Fields::new().with("price", 498.15).with("time", time);
    let topic = tp_client::topic(trade.topic(), &Fields::new().with("sym", "BRK.B")).unwrap();
    let (as_text, unknown) = (fields.clone().with("price", "498.15"), fields.clone().with("px", 1));
    for (payload, fault) in [
        (Payload::from(&as_text), r#"table "trade", column "price": "498.15" does not fit"#),
        (
            (&unknown).into(),
            r#"table "trade", column "px": there is no such column for the value 1"#,
        ),
        ("498.15".into(), r#""498.15" is not fields"#),
        (Payload::encoded(Encoding(3), b"\x02\x05BRK.B"), "is not fields"),
    ] {
        let error = publisher.publish(&topic, payload).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(fault), "{error}");
    }
    let too_large = [Cell::Null, "F".into(), Cell::Null, i64::MAX.into()];
    assert_eq!(
        publisher.try_publish_row(&trade, &too_large).unwrap_err().kind(),
        ErrorKind::Invalid
    );
    publisher.publish_with(&topic, &fields, Header::new().time(Timestamp::now())).await.unwrap();
    publisher.publish("other", Payload::encoded(Encoding(3), b"own")).await.unwrap();
    assert_eq!(publisher.close().await.unwrap().stored, 3);
    assert_eq!(publisher.table("quote").unwrap_err().kind(), ErrorKind::NotFound);

    let mut subscriber = follow(&node).await;
    let whole = Fields::new()
        .with("time", time)
        .with("sym", "BRK.B")
        .with("price", price)
        .with("size", Value::Null);
    for _ in 0..2 {
        let message = next_message(&mut subscriber).await;
        assert_eq!((message.topic(), message.time()), ("trade.BRK%2EB", time));
        assert_eq!(message.row().unwrap().get(trade.index_of("price").unwrap()), price.into());
        assert_eq!((message.encoding(), message.fields()), (Encoding::FIELDS, Ok(whole.clone())));
        assert_eq!(Fields::decode(message.payload()), Ok(whole.clone()));
    }
    let other = next_message(&mut subscriber).await;
    assert!(other.row().is_none() && (other.encoding(), other.payload()) == (Encoding(3), b"own"));
}

#[test]
fn a_forged_row_is_refused_by_the_worker_and_reaches_no_reader() {
    let node = Node::start(&yaml(TRADE, ""));
    let (row, good) = (Encoding(3), &b"\x02\x01F"[..]);
    for (id, (encoding, forged, fault)) in (1..).zip([
        (row, &b"\x02\x01G"[..], "makes the topic trade.G"),
        (row, b"\x0a\x01F\xff\xff\xff\xff\x7f", "column \"size\""),
        (row, b"\x06\x01F\x80", "column \"price\""),
        (row, b"\x12\x01F", "more than the table's columns"),
        (row, b"\x02\x01\xff", "column \"sym\""),
        (Encoding::FIELDS, b"\xa0", "upgrade it"),
    ]) {
        let (mut wire, _) = Wire::publisher(&node, "s", PublisherId(id));
        wire.write(&batch_in(row, [("trade.F", good)], PublisherId(id), 1));
        wire.write(&batch_in(encoding, [("other", good), ("trade.F", forged)], PublisherId(id), 2));
        assert!(matches!(wire.reply(), Reply::Ack(tally) if tally.stored == 1));
        let refusal = wire.refusal();
        assert!(refusal.code == Code::INVALID && refusal.reason.contains(fault), "{refusal}");
    }
    assert_eq!(payloads(&node, "s"), [r#"{"time":null,"sym":"F","price":null,"size":null}"#; 6]);
}

#[test]
fn a_subscriber_of_the_first_release_is_refused_only_if_it_could_get_rows() {
    let node = Node::start(&yaml(TRADE, ""));
    for (filter, is_refused) in [(">", true), ("*.IBM", true), ("news.>", false)] {
        let mut wire =
            Wire::silent(&node, "s").say_hello_in(Versions { oldest: 1, newest: 1 }, "s", None);
        assert!(matches!(wire.reply(), Reply::Welcome(_)));
        match wire.subscribe(1, Start::Earliest, filter) {
            Reply::Refused(it) => assert!(is_refused && it.reason.contains("upgrade it"), "{it}"),
            other => assert!(!is_refused && matches!(other, Reply::Subscribed(_))),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn running_clients_go_on_while_a_table_and_then_a_column_are_added() {
    let node = Node::start("streams: [{name: s}]");
    let (publisher, mut subscriber) =
        (client(&node).publisher("s").connect().await.unwrap(), follow(&node).await);
    let trade = |size: Value| Fields::new().with("sym", "F").with("size", size);
    publisher.publish("trade.F", &trade("before".into())).await.unwrap();
    publisher.flush().await.unwrap();
    let while_stopped = async |columns, messages: &[Fields]| {
        node.run(&["stream", "stop", "s"]).success();
        reload(&node, &yaml(columns, ""));
        for fields in messages {
            publisher.publish("trade.F", fields).await.unwrap();
        }
        node.run(&["stream", "start", "s"]).success();
        publisher.flush().await
    };
    let buffered = [trade(1.into()), trade("misfit".into()), trade(2.into())];
    let error = while_stopped("sym: symbol, size: int32", &buffered).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Dropped && error.to_string().contains("\"misfit\""),
        "{error}"
    );
    let old = publisher.table("trade").unwrap();
    let buffered = [trade(3.into()), trade(4.into()).with("cond", "odd")];
    while_stopped("sym: symbol, size: int32, cond: text", &buffered).await.unwrap();
    reload(&node, &yaml("sym: symbol, size: int32, cond: text, more: bool", ""));
    publisher.publish_row(&old, &["F".into(), 5.into()]).await.unwrap();
    publisher.publish("trade.F", &trade(6.into()).with("more", true)).await.unwrap();
    let totals = publisher.close().await.unwrap();
    assert_eq!((totals.stored, totals.dropped), (7, 1));

    assert!(next_message(&mut subscriber).await.row().is_none());
    for size in 1..=6 {
        let message = next_message(&mut subscriber).await;
        let (row, cond) = (message.row().unwrap(), (size == 4).then_some("odd"));
        assert_eq!([row.get(1), row.get(2)], [size.into(), cond.into()]);
    }
    let replayed = payloads(&node, "s");
    assert_eq!(
        replayed[..2],
        [r#"{"sym":"F","size":"before"}"#, r#"{"sym":"F","size":1,"cond":null,"more":null}"#]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lazy_publishers_fields_become_rows() {
    let node = Node::start("streams: []");
    let publisher = client(&node).publisher("s").connect_lazily().unwrap();
    let time = Timestamp::from_nanos(5);
    publisher.publish("trade.F", &Fields::new().with("time", time)).await.unwrap();
    reload(&node, &yaml(TRADE, ""));
    publisher.close().await.unwrap();
    let message = next_message(&mut follow(&node).await).await;
    assert_eq!((message.time(), message.row().unwrap().get(1)), (time, "F".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn twins_agree_across_the_declaration_of_a_table_and_a_new_column() {
    let node = Node::start("streams: [{name: s}]");
    let connect = async || client(&node).publisher("s").dedup("g").connect().await.unwrap();
    let (ahead, behind) = (connect().await, connect().await);
    let send = async |twin: &tp_client::Publisher, ids: std::ops::RangeInclusive<u64>| {
        for id in ids {
            twin.publish_with("trade", &Fields::new().with("a", id), Header::new().id(id))
                .await
                .unwrap();
        }
        twin.flush().await.unwrap()
    };
    send(&ahead, 1..=1000).await;
    send(&behind, 1..=990).await;
    reload(&node, &yaml("a: int64", ""));
    send(&behind, 991..=1000).await;
    send(&ahead, 1001..=1100).await;
    reload(&node, &yaml("a: int64, b: int64", ""));
    let totals = send(&behind, 1001..=1101).await;
    assert_eq!((totals.stored, totals.duplicates), (1, 1100));
    wait_until("the status", || node.stream("s")["groups"][0]["disagreements"] == 0);
}

#[test]
fn a_user_learns_only_of_the_tables_that_its_grants_reach() {
    let tables = "{trade: {columns: {sym: symbol}}, secret: {columns: {a: bool}}}";
    let settings = format!("streams: [{{name: trades, tables: {tables}}}]");
    let users = [("desk", "subscribe: {trades: ['trade.IBM']}")];
    let site = Site::with_settings(&settings, &users, None, crate::harness::tpo(&[]));
    assert!(site.run(ROOT, "tables trades").success().contains("secret"));
    let shown = site.run("desk", "tables trades").success();
    assert!(shown.contains("trade.{sym}") && !shown.contains("secret"), "{shown}");
}
