//! Streams with declared tables.

mod arrow;
mod bridges;
mod commands;
mod declaring;
mod rows;

use tp_client::{Client, Event, Message, Start, Subscriber};

use crate::harness::Node;

const TRADE: &str = "time: timestamp, sym: symbol, price: 'decimal(18,4)', size: int32";

/// A stream `s` with a table `trade`, and these other keys.
fn yaml(columns: &str, keys: &str) -> String {
    format!("streams: [{{name: s, tables: {{trade: {{columns: {{{columns}}}}}}}, {keys}}}]")
}

fn client(node: &Node) -> Client {
    Client::new(&node.address()).unwrap()
}

#[track_caller]
fn reload(node: &Node, yaml: &str) {
    node.rewrite(yaml);
    node.run(&["reload"]).success();
}

/// The payload of each stored message, as `tpo sub` prints it.
#[track_caller]
pub fn payloads(node: &Node, stream: &str) -> Vec<String> {
    let lines = node.run(&["sub", stream, "--from", "earliest", "--until-end"]).success();
    lines.lines().map(|it| it.splitn(4, ' ').last().unwrap().to_owned()).collect()
}

async fn follow(node: &Node) -> Subscriber {
    client(node).subscriber("s").start(Start::Earliest).connect().await.unwrap()
}

async fn next_message(subscriber: &mut Subscriber) -> Message {
    loop {
        let event = tokio::time::timeout(crate::harness::PATIENCE, subscriber.next()).await;
        if let Some(Event::Message(message)) = event.unwrap().unwrap() {
            return message;
        }
    }
}
