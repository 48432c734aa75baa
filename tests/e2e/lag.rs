//! A subscriber's lag is what its program has yet to take, and is unknown when that cannot be told.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;
use tp_client::Client;
use tp_proto::wire::Start;

use crate::faults::{listed, next_event};
use crate::harness::{Node, signal, wait_until};
use crate::metrics::{scrape, value, wait_for_value};
use crate::publish::{ONE_STREAM, follow};
use crate::wire::Wire;

/// Few enough to fit in a socket's buffer, so that the worker has sent them all.
const MESSAGES: u64 = 11_000;

fn publish(node: &Node, topic: &str) {
    let lines = "123456789\n".repeat(MESSAGES as usize);
    node.run_with_input(&["pub", "s", topic], lines.as_bytes()).success();
}

#[track_caller]
fn wait_for_lag(node: &Node, name: &str, lag: u64) -> Value {
    listed(node, name, |it| it["lag"] == lag && it["lagKnown"] == true)
}

fn series(metric: &str, subscriber: &str) -> String {
    format!(r#"tpo_subscriber_lag_{metric}{{stream="s",subscriber="{subscriber}"}}"#)
}

#[test]
fn a_stopped_subscriber_is_behind_by_what_it_has_been_sent_unless_none_of_it_matches() {
    let node = Node::start(ONE_STREAM);
    let stopped = [follow(&node, &["--name", "all"]), follow(&node, &["B", "--name", "narrow"])];
    stopped.iter().for_each(|it| signal(it.pid(), Signal::SIGSTOP));
    publish(&node, "A");
    assert_eq!(wait_for_lag(&node, "narrow", 0)["position"], MESSAGES);
    assert_eq!(wait_for_lag(&node, "all", MESSAGES)["position"], 0);
    let text = wait_for_value(&node, &series("messages", "all"), MESSAGES as f64);
    assert_eq!(value(&text, &series("unknown", "all")), Some(0.0));

    signal(stopped[0].pid(), Signal::SIGCONT);
    wait_for_lag(&node, "all", 0);
}

#[test]
fn what_a_blocked_command_has_yet_to_print_is_lag() {
    let node = Node::start(ONE_STREAM);
    let count = MESSAGES.to_string();
    let mut command = node.command(&["sub", "s", "--format", "raw", "--count", &count]);
    // It ends by itself once these pipes are closed.
    let mut blocked = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(blocked.stderr.take().unwrap()).lines();
    assert!(notes.any(|line| line.unwrap().contains("caught up")));
    publish(&node, "A");

    // One that was started later has reported all as taken, so this one has had time to as well.
    let _later = follow(&node, &["--name", "later", "--from", "earliest"]);
    wait_for_lag(&node, "later", 0);
    let stats = listed(&node, &format!("tpo[{}]", blocked.id()), |_| true);
    let lines_in_pipe = (64 << 10) / 10;
    assert!(stats["lag"].as_u64().unwrap() >= MESSAGES - lines_in_pipe - 1, "{stats}");

    let mut printed = String::new();
    blocked.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    assert!(blocked.wait().unwrap().success() && printed.lines().count() as u64 == MESSAGES);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_is_behind_by_the_messages_that_it_has_not_asked_for() {
    let mut node = Node::start(ONE_STREAM);
    publish(&node, "A");
    node.restart(Signal::SIGTERM);
    let client = Client::new(&node.address()).unwrap();
    for (label, direct) in [("direct", true), ("served", false)] {
        let builder = client.clone().label(label).subscriber("s").direct(direct);
        let mut subscriber = builder.start(Start::Earliest).connect().await.unwrap();
        for _ in 0..7 {
            next_event(&mut subscriber).await;
        }
        listed(&node, label, |it| it["source"] == "live");
        wait_for_lag(&node, label, MESSAGES - 7);
    }

    let builder = client.label("narrow").subscriber("s").filter("B");
    let mut narrow = builder.connect().await.unwrap();
    node.run(&["pub", "s", "B", "x"]).success();
    wait_for_lag(&node, "narrow", 1);
    next_event(&mut narrow).await;
    publish(&node, "A");
    wait_for_lag(&node, "narrow", 0);
}

#[test]
fn the_lag_of_a_client_that_does_not_report_is_unknown() {
    let node = Node::start(ONE_STREAM);
    let _silent = Wire::subscriber(&node, "s", 1, Start::Latest, ">");
    publish(&node, "A");
    assert_eq!(listed(&node, "test", |it| it["position"] == MESSAGES)["lagKnown"], false);
    assert!(node.run(&["status"]).success().contains(" unknown "));
    wait_for_value(&node, &series("unknown", "test"), 1.0);
    wait_until("no lag of 0", || {
        let (text, worst) = (scrape(&node), r#"tpo_stream_max_lag_messages{stream="s"}"#);
        value(&text, &series("messages", "test")).or(value(&text, worst)).is_none()
    });
}

#[test]
fn the_subscribers_of_a_stream_that_is_down_stay_listed_with_their_lag_unknown() {
    let node = Node::start(ONE_STREAM);
    let stopped = [follow(&node, &[]), follow(&node, &["--name", "rdb"])];
    stopped.iter().for_each(|it| signal(it.pid(), Signal::SIGSTOP));
    publish(&node, "A");
    let names = [format!("tpo[{}]", stopped[0].pid()), "rdb".to_owned()];

    node.run(&["stream", "stop", "s"]).success();
    assert_eq!(node.stream("s")["subscribers"].as_array().unwrap().len(), 2);
    for name in &names {
        let stats = listed(&node, name, |_| true);
        assert!(stats["lagKnown"] == false && stats["lag"] == MESSAGES, "{stats}");
        assert_ne!(stats["source"], "live");
    }
    assert!(node.run(&["status"]).success().contains("unknown (was 11000)"));
    wait_for_value(&node, &series("unknown", "rdb"), 1.0);

    node.run(&["stream", "start", "s"]).success();
    stopped.iter().for_each(|it| signal(it.pid(), Signal::SIGCONT));
    names.iter().for_each(|name| drop(wait_for_lag(&node, name, 0)));
}
