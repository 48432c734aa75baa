//! Publishing, by `tpo pub` and by the library, through restarts and mistakes.

use std::io::{Write, pipe};
use std::time::Duration;

use nix::sys::signal::Signal;
use tp_client::{Client, ErrorKind};

use crate::harness::{Node, Port, Process, run, signal, tpo, wait_until};

pub const ONE_STREAM: &str = "streams: [{name: s}]";

/// Every payload in stream `s`, one a line.
#[track_caller]
pub fn replay(node: &Node, options: &[&str]) -> Vec<u8> {
    let args = ["sub", "s", "--from", "earliest", "--until-end", "--format", "raw"];
    let outcome = node.run(&[&args, options].concat());
    assert!(outcome.status.success(), "{}", outcome.stderr);
    outcome.stdout
}

/// Starts `tpo sub s OPTIONS`, and waits until it is live.
#[track_caller]
pub fn follow(node: &Node, options: &[&str]) -> Process {
    let subscriber = Process::spawn(&mut node.command(&[&["sub", "s"], options].concat()), b"");
    wait_until("the subscriber to catch up", || subscriber.stderr().contains("caught up"));
    subscriber
}

fn generated_lines(count: u32) -> Vec<u8> {
    let (mut random, mut lines) = (fastrand::Rng::with_seed(1), Vec::new());
    for number in 0..count {
        writeln!(lines, "{number},{}", random.u64(..) >> random.u32(..64)).unwrap();
    }
    lines
}

#[track_caller]
fn assert_same(what: &str, got: &[u8], wanted: &[u8]) {
    if got != wanted {
        let at = got.iter().zip(wanted).take_while(|(a, b)| a == b).count();
        panic!("{what} differs from byte {at}: {} bytes for {}", got.len(), wanted.len());
    }
}

#[test]
fn a_million_lines_come_back_byte_for_byte_through_kills() {
    let mut node = Node::start("streams: [{name: s, segmentSize: 4MiB, bufferBytes: 4MiB}]");
    let lines = generated_lines(1_000_000);
    let mut live = follow(&node, &["--format", "raw", "--count", "1000000"]);
    let (stdin, mut input) = pipe().unwrap();
    let mut command = node.command(&["pub", "s", "A.B", "--timeout", "120s"]);
    let mut publisher = Process::spawn_with(&mut command, stdin.into());
    drop(command);

    // A write returns while its last lines are still in flight, and the kill follows at once.
    for (round, part) in lines.chunks(lines.len() / 6 + 1).enumerate() {
        let worker = node.worker_pid("s");
        input.write_all(part).unwrap();
        if round == 3 {
            node.restart(Signal::SIGKILL);
        } else {
            signal(worker, Signal::SIGKILL);
            wait_until("the death to be noticed", || node.stream("s")["pid"] != worker);
        }
    }
    drop(input);

    let published = publisher.finish();
    assert!(published.stderr.contains("1000000 new, 0 duplicates"), "{}", published.stderr);
    published.success();
    assert_same("the live feed", live.finish().success().as_bytes(), &lines);
    node.restart(Signal::SIGKILL);
    assert_same("a direct replay", &replay(&node, &[]), &lines);
    assert_same("a served replay", &replay(&node, &["--no-direct"]), &lines);
}

#[test]
fn lines_are_read_as_people_save_them() {
    let node = Node::start(ONE_STREAM);
    node.run_with_input(&["pub", "s", "A"], b"\xef\xbb\xbfone\r\n\r\ncaf\xe9\r\nlast").success();
    node.run_with_input(&["pub", "s", "A"], b"").success();
    node.run(&["pub", "s", "A", "-1.5", "", "two words"]).success();
    assert_eq!(replay(&node, &[]), b"one\n\ncaf\xe9\nlast\n-1.5\n\ntwo words\n");
}

#[test]
fn utf16_with_a_mark_is_decoded_up_to_a_malformed_line() {
    let node = Node::start(ONE_STREAM);
    let input = b"\xff\xfe\x41\x01\r\0\n\0x\0\0\xd8\n\0";
    node.run_with_input(&["pub", "s", "A"], input).failure(1, &["line 2 is not valid UTF-16"]);
    assert_eq!(replay(&node, &[]), "Ł\n".as_bytes());
}

#[test]
fn a_line_is_delivered_while_the_input_stays_open_and_an_absent_worker_ends_the_wait() {
    let mut node = Node::start(ONE_STREAM);
    let subscriber = follow(&node, &["--format", "raw"]);
    let (stdin, mut input) = pipe().unwrap();
    let mut command = node.command(&["pub", "s", "A", "--timeout", "3s"]);
    let mut publisher = Process::spawn_with(&mut command, stdin.into());
    input.write_all(b"first\n").unwrap();
    wait_until("the line", || subscriber.stdout() == b"first\n");

    node.stop(Signal::SIGTERM);
    input.write_all(b"second\n").unwrap();
    publisher.finish().failure(1, &["has been away for 3s", "written", "were acknowledged"]);
}

#[test]
fn mistakes_are_refused_with_advice_and_lose_nothing() {
    let node = Node::start("streams: [{name: s, maxMessageSize: 1KiB}]");
    node.run(&["pub", "t", "A", "x"]).failure(1, &["unknown stream \"t\"", "ems.yaml"]);
    node.run(&["pub", "s", "A..B", "x"]).failure(2, &["bad subject", "single dots"]);
    node.run(&["pub", "s", "A.*", "x"]).failure(2, &["belong in filters"]);
    node.run(&["pub", "s", "A", "x", "--origin", ""]).failure(2, &["bad origin"]);
    node.run(&["pub", "s", "A", "x", "--timeout", "5"]).failure(2, &["unit"]);
    node.run(&["sub", "t"]).failure(1, &["unknown stream"]);
    node.run(&["sub", "s", "A.>.B"]).failure(2, &["must be the last element"]);
    node.run(&["sub", "s", "--from", "0"]).failure(2, &["counts from 1"]);
    let input = format!("one\ntwo\n{}\nfour\n", "x".repeat(1025));
    let advice = ["line 3", "maxMessageSize", "not written", "stored before it: 2"];
    node.run_with_input(&["pub", "s", "A"], input.as_bytes()).failure(1, &advice);
    assert_eq!(replay(&node, &[]), b"one\ntwo\n");
}

#[test]
fn an_absent_node_or_worker_is_an_error_at_once() {
    let port = Port::reserve();
    for verb in [&["pub", "s", "A", "x"][..], &["sub", "s"], &["bench", "s"]] {
        run(tpo(verb).args(["--discovery", &port.address()])).failure(1, &["`tpo start`"]);
        run(tpo(verb).args(["--worker", &port.address()])).failure(1, &["`tp-worker`"]);
    }
}

#[test]
fn a_worker_can_be_reached_without_discovery() {
    let node = Node::start(ONE_STREAM);
    let endpoint = node.stream("s")["endpoint"].as_str().unwrap().to_owned();
    run(&mut tpo(&["pub", "s", "A", "x", "--worker", &endpoint])).success();
    run(&mut tpo(&["pub", "other", "A", "y", "--worker", &endpoint])).failure(1, &["other"]);
    assert_eq!(replay(&node, &["--worker", &endpoint]), b"x\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_message_leaves_the_publisher_working_and_a_large_one_passes_alone() {
    let node = Node::start("streams: [{name: s, maxMessageSize: 2MiB}]");
    let builder = Client::new(&node.address()).unwrap().publisher("s");
    let publisher = builder.buffer_bytes(1000).connect().await.unwrap();
    let largest = "x".repeat(2 << 20);
    publisher.publish("A", "before").await.unwrap();
    let error = publisher.publish("A", &format!("{largest}x")).await.unwrap_err();
    assert_eq!((error.kind(), error.not_written(), error.unknown()), (ErrorKind::TooLarge, 1, 0));
    assert_eq!(publisher.publish("A B", "x").await.unwrap_err().kind(), ErrorKind::Invalid);
    publisher.publish("A", &largest).await.unwrap();
    publisher.publish("A", "after").await.unwrap();
    assert_eq!(publisher.close().await.unwrap().position.unwrap().get(), 3);
    assert_eq!(publisher.publish("A", "late").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_same("the log", &replay(&node, &[]), format!("before\n{largest}\nafter\n").as_bytes());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lazy_publisher_buffers_up_to_its_limit_until_the_node_starts() {
    let mut node = Node::start(ONE_STREAM);
    node.stop(Signal::SIGTERM);
    let builder = Client::new(&node.address()).unwrap().publisher("s").buffer_bytes(10_000);
    let publisher = builder.connect_lazily().unwrap();
    let mut sent = String::new();
    let full = (0..10_000).find_map(|number| {
        let refused = publisher.try_publish("A", &number.to_string()).err();
        sent.extend(refused.is_none().then(|| format!("{number}\n")));
        refused
    });
    assert_eq!(full.unwrap().kind(), ErrorKind::Full);
    let waiting = publisher.publish("A", "cancelled");
    assert!(tokio::time::timeout(Duration::ZERO, waiting).await.is_err());

    node.start_again();
    publisher.publish("A", "last").await.unwrap();
    assert_eq!(publisher.close().await.unwrap().acknowledged, sent.lines().count() as u64 + 1);
    assert_same("the log", &replay(&node, &[]), (sent + "last\n").as_bytes());
}

#[tokio::test(flavor = "multi_thread")]
async fn without_acknowledgements_messages_arrive_and_a_break_is_an_error() {
    let mut node = Node::start("streams: [{name: s, tpPubAck: false}]");
    let mut subscriber = follow(&node, &["--format", "raw", "--count", "3"]);
    let outcome = node.run(&["pub", "s", "A", "one", "two"]);
    assert!(outcome.stderr.contains("2 messages sent, with no acknowledgements"));
    outcome.success();
    let publisher = Client::new(&node.address()).unwrap().publisher("s").connect().await.unwrap();
    publisher.publish("A", "three").await.unwrap();
    assert_eq!(publisher.flush().await.unwrap().acknowledged, 0);
    assert_eq!(subscriber.finish().success(), "one\ntwo\nthree\n");

    node.stop(Signal::SIGTERM);
    let broken = publisher.flush_to(2).await.unwrap_err();
    assert_eq!((broken.kind(), broken.unknown()), (ErrorKind::Disconnected, 1));
    assert_eq!(publisher.publish("A", "lost").await.unwrap_err().not_written(), 1);
    node.start_again();
    wait_until("the publisher to reconnect", || publisher.try_publish("A", "four").is_ok());
    publisher.close().await.unwrap();
    wait_until("the last message", || replay(&node, &[]) == b"one\ntwo\nthree\nfour\n");
}
