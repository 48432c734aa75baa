//! What the bus's tests do as its programs, through the library and through the commands.

use std::process::Command;

use serde_json::Value;
use tokio::time::timeout;
use tp_client::Client;
use tp_client::bus::{BusBuilder, Event, Message, Subscriber};
use tp_proto::bus::stats::{BusStats, NetworkStats};

use crate::harness::{Node, PATIENCE, Process, is_alive, wait_for, wait_until};

/// A node with a bus for this host only, and the way to it.
pub fn local_bus() -> (Node, BusBuilder) {
    let node = Node::start("bus: {listen: 0}");
    let builder = Client::new(&node.address()).unwrap().bus().timeout(PATIENCE);
    (node, builder)
}

pub async fn next_event(subscriber: &mut Subscriber) -> Event {
    timeout(PATIENCE, subscriber.next()).await.expect("nothing came").unwrap()
}

pub async fn next_message(subscriber: &mut Subscriber) -> Message {
    match next_event(subscriber).await {
        Event::Message(message) => message,
        other => panic!("{other:?}"),
    }
}

/// The subjects of the messages that come before one on `end`.
pub async fn subjects_before(subscriber: &mut Subscriber, end: &str) -> Vec<String> {
    let mut subjects = Vec::new();
    loop {
        match next_message(subscriber).await.subject() {
            subject if subject == end => return subjects,
            subject => subjects.push(subject.to_owned()),
        }
    }
}

/// Waits until the daemon's figures, which it reports now and then, meet a condition.
#[track_caller]
pub fn stats_when(node: &Node, what: &str, is_met: impl Fn(&BusStats) -> bool) -> BusStats {
    wait_for(what, || serde_json::from_value(node.status()["bus"].take()).ok().filter(&is_met))
}

#[track_caller]
pub fn network_when(
    node: &Node,
    what: &str,
    is_met: impl Fn(&NetworkStats) -> bool,
) -> NetworkStats {
    stats_when(node, what, |it| it.network.as_ref().is_some_and(&is_met)).network.unwrap()
}

/// Starts `tpo bus ARGS`, and waits until its filters are in effect.
#[track_caller]
pub fn listening(node: &Node, args: &[&str]) -> Process {
    subscribed(node.command(&["bus"]).args(args))
}

/// Starts any command that subscribes, and waits until it has.
#[track_caller]
pub fn subscribed(command: &mut Command) -> Process {
    let process = Process::spawn(command, b"");
    wait_until("the subscription", || {
        let is_alive = is_alive(process.pid());
        let has_subscribed = process.stderr().contains("subscribed to");
        assert!(is_alive || has_subscribed, "{}", process.stderr());
        has_subscribed
    });
    process
}

/// Prints the payloads of so many messages, and ends.
#[track_caller]
pub fn take(node: &Node, filter: &str, count: usize) -> Process {
    listening(node, &["sub", filter, "--format", "raw", "--count", &count.to_string()])
}

/// Publishes each line.
#[track_caller]
pub fn publish(node: &Node, subject: &str, lines: &str) {
    node.run_with_input(&["bus", "pub", subject], lines.as_bytes()).success();
}

/// Lines of 100 bytes that all differ.
pub fn numbered(count: usize) -> String {
    (0..count).map(|number| format!("{number:0100}\n")).collect()
}

/// Collects a node's advisories.
pub struct Advisories(Process);

impl Advisories {
    #[track_caller]
    pub fn of(node: &Node) -> Self {
        Self(listening(node, &["sub", "_RV.>", "--format", "json"]))
    }

    /// The fields of each so far on `_RV.SUBJECT`.
    pub fn on(&self, subject: &str) -> Vec<Value> {
        let (printed, subject) = (self.0.stdout(), format!("_RV.{subject}"));
        let all = serde_json::Deserializer::from_slice(&printed).into_iter::<Value>();
        let matching = all.map_while(Result::ok).filter(|it| it["subject"] == subject);
        matching.map(|mut it| it["payload"].take()).collect()
    }

    /// Waits for the one with this index among those on `_RV.SUBJECT`.
    #[track_caller]
    pub fn nth(&self, subject: &str, index: usize) -> Value {
        wait_for(subject, || self.on(subject).into_iter().nth(index))
    }
}
