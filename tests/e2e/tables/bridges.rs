//! Rows that are captured from the bus, and republished on it.

use tp_client::{Decimal, Fields, Timestamp, Value, bus};

use super::*;
use crate::bus::capture::capture_when;
use crate::harness::wait_until;

fn start(keys: &str) -> Node {
    Node::start(&format!("bus: {{listen: 0}}\n{}", yaml(TRADE, keys)))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_captured_misfit_is_a_reported_loss_and_costs_no_other_row() {
    let node = start("capture: [trade.>]");
    let bus = client(&node).bus().connect().await.unwrap();
    for size in [Value::Int(1), "two".into(), 3.into()] {
        bus.publish("trade.F", &Fields::new().with("size", size)).await.unwrap();
    }
    bus.flush().await.unwrap();
    let stats = capture_when(&node, |it| it.messages == 2 && it.losses > 0);
    assert_eq!((stats.lost_messages, stats.error), (1, None));
    wait_until("the reason", || node.stderr().contains(r#"column "size": "two" does not fit"#));
    let row = |size| format!(r#"{{"time":null,"sym":"F","price":null,"size":{size}}}"#);
    assert_eq!(payloads(&node, "s"), [row(1), row(3)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_republished_row_has_its_names_on_the_bus_and_is_a_row_to_a_stream_subscriber() {
    let node = start("republish: true");
    let client = client(&node);
    let mut listener = client.bus().subscribe(["trade.*"]).await.unwrap();
    let mut follower = client.subscriber("s").via_bus(client.bus()).connect().await.unwrap();
    let publisher = client.publisher("s").connect().await.unwrap();
    let (trade, price) = (publisher.table("trade").unwrap(), Decimal::new(5, 1).unwrap());
    let is_on_bus = || {
        node.stream("s")["subscribers"].as_array().unwrap().iter().any(|it| it["source"] == "bus")
    };
    let (mut next, mut rounds_on_bus) = (0, 0);
    while rounds_on_bus < 3 {
        assert!(next < 10_000_000, "the subscriber never moved to the bus");
        // As fields, a batch of these is several on the bus.
        let sizes = next..next + 20_000;
        for size in sizes.clone() {
            let cells = [Timestamp::from_nanos(size).into(), "F".into(), price.into(), size.into()];
            publisher.publish_row(&trade, &cells).await.unwrap();
        }
        for size in sizes {
            let message = next_message(&mut follower).await;
            assert_eq!(message.row().unwrap().get(3), size.into());
        }
        (next, rounds_on_bus) = (next + 20_000, rounds_on_bus + u8::from(is_on_bus()));
    }
    let bus::Event::Message(first) = listener.next().await.unwrap() else { panic!("a loss") };
    let size = first.time().as_nanos();
    let fields = Fields::new()
        .with("time", first.time())
        .with("sym", "F")
        .with("price", price)
        .with("size", size);
    assert_eq!(first.fields(), Ok(fields));
}
