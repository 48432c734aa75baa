//! Many live subscribers with different filters, on a stream that moves far beyond its ring.

use tokio::task::JoinSet;
use tp_client::{Client, Event, Position, Subscriber};
use tp_proto::subject::Filters;

use crate::harness::Node;

const MESSAGES: u64 = 60_000;

/// A leading underscore is special only on the bus.
fn topic(position: u64) -> String {
    format!(
        "{}.{}.{}",
        if position.is_multiple_of(7) { "_X" } else { "T" },
        position % 3,
        position % 50
    )
}

async fn live(client: &Client, filters: &[String]) -> Subscriber {
    let builder = client.subscriber("s").filters(filters).until(Position::new(MESSAGES).unwrap());
    let mut subscriber = builder.connect().await.unwrap();
    assert!(matches!(subscriber.next().await, Ok(Some(Event::CaughtUp))));
    subscriber
}

async fn publish(client: &Client) {
    let publisher = client.publisher("s").connect().await.unwrap();
    for position in 1..=MESSAGES {
        publisher.publish(&topic(position), position.to_string().as_str()).await.unwrap();
        if position.is_multiple_of(5000) || position % 5000 < 3 {
            publisher.flush().await.unwrap();
        }
    }
    publisher.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_many_subscribers_gets_just_its_own_messages_and_stays_live() {
    let node = Node::start("streams: [{name: s, bufferSize: 1000}]");
    let (client, mut subscribers) = (Client::new(&node.address()).unwrap(), JoinSet::new());
    let each = (0..50).flat_map(|it| [format!("T.1.{it}"), format!("*.*.{it} T.2.{it}")]);
    for filters in each.chain(["T.>", "*.>", "_X.0.*", "NOTHING", "NOTHING.>"].map(String::from)) {
        let filters: Vec<_> = filters.split(' ').map(String::from).collect();
        let mut subscriber = live(&client, &filters).await;
        subscribers.spawn(async move {
            let parsed = Filters::parse(&filters).unwrap();
            let mut wanted = (1..=MESSAGES).filter(|&it| parsed.matches(topic(it).as_bytes()));
            while let Some(event) = subscriber.next().await.unwrap() {
                let Event::Message(message) = event else { panic!("{filters:?}: {event:?}") };
                let position = wanted.next().unwrap();
                assert_eq!(
                    (message.position().get(), message.topic()),
                    (position, &*topic(position))
                );
                assert_eq!(message.payload(), position.to_string().as_bytes());
            }
            assert_eq!(wanted.next(), None, "{filters:?}");
        });
    }
    publish(&client).await;
    subscribers.join_all().await;
    assert_eq!(node.stream("s")["disconnects"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_that_is_never_woken_is_not_overtaken_and_has_no_lag() {
    let node = Node::start("streams: [{name: s, bufferSize: 1000}]");
    let client = Client::new(&node.address()).unwrap();
    let mut quiet = client.subscriber("s").filter("QUIET").connect().await.unwrap();
    assert!(matches!(quiet.next().await, Ok(Some(Event::CaughtUp))));
    publish(&client).await;
    let stream = node.stream("s");
    let subscriber = &stream["subscribers"][0];
    assert_eq!(
        (&subscriber["lag"], &subscriber["source"]),
        (&0.into(), &"live".into()),
        "{stream}"
    );
    node.run(&["pub", "s", "QUIET", "at last"]).success();
    let Ok(Some(Event::Message(message))) = quiet.next().await else { panic!("no message") };
    assert_eq!(message.position().get(), MESSAGES + 1);
    assert_eq!(node.stream("s")["disconnects"], 0);
}
