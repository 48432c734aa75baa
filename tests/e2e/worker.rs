//! The worker's port, and the worker with no supervisor.

use std::process::Command;

use nix::sys::signal::Signal;
use tp_proto::frame::{FrameKind, Header, Versions};
use tp_proto::position::PublisherId;
use tp_proto::wire::{Code, Reply};

use crate::harness::{Node, Port, Process, run, signal, tpo, wait_until};
use crate::wire::{Wire, batch, frame};

const FEED: PublisherId = PublisherId(7);
const TRADES: &str = "streams: [{name: trades}]";

fn contents(node: &Node) -> String {
    node.run(&["sub", "trades", "--from", "earliest", "--until-end", "--format", "raw"]).success()
}

#[test]
fn strangers_are_told_what_the_port_is() {
    let node = Node::start(TRADES);
    for opening in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"x", b"\xf0TP", b""] {
        let mut wire = Wire::silent(&node, "trades");
        wire.write(opening);
        assert!(String::from_utf8(wire.rest()).unwrap().contains("Use `tpo pub`"));
    }
    assert_eq!(node.stream("trades")["restarts"], 0);
}

#[test]
fn a_client_of_another_version_learns_which_ones_the_worker_speaks() {
    let node = Node::start(TRADES);
    let mut wire = Wire::silent(&node, "trades");
    wire.write(&Versions { oldest: 98, newest: 99 }.greeting());
    assert_eq!(wire.rest(), Versions::OURS.greeting());
}

#[test]
fn bad_frames_are_refused_with_a_reason_and_what_came_before_is_kept() {
    let node = Node::start(TRADES);
    let mut flipped = batch(FEED, 99, "flipped");
    *flipped.last_mut().unwrap() ^= 1;
    let huge = Header { kind: FrameKind::Batch, length: u32::MAX as usize }.encode().to_vec();
    let cases = [
        (huge, "maxMessageSize"),
        (flipped, "checksum"),
        (vec![0xee; 100], "unknown kind"),
        (frame(FrameKind::Message, b"\xff\xff"), "malformed"),
        (batch(FEED, 99, "early"), "batch 99 came after"),
        (batch(PublisherId(8), 1, "foreign"), "this publisher"),
    ];
    for (number, (bad, reason)) in (1..).zip(&cases) {
        let (mut wire, _) = Wire::publisher(&node, "trades", FEED);
        wire.write(&[batch(FEED, number, "good"), bad.clone()].concat());
        assert!(matches!(wire.reply(), Reply::Ack(tally) if tally.batch == number));
        let refusal = wire.refusal();
        assert!(refusal.reason.contains(reason), "{refusal}");
    }
    assert_eq!(contents(&node), "good\n".repeat(cases.len()));
    assert_eq!(node.stream("trades")["restarts"], 0);
}

#[test]
fn a_reconnect_fences_bytes_still_in_flight_and_a_resend_is_not_stored_twice() {
    let node = Node::start(TRADES);
    let (mut old, _) = Wire::publisher(&node, "trades", FEED);
    let stale = batch(FEED, 2, "stale");
    old.write(&[&batch(FEED, 1, "one"), &stale[..20]].concat());
    assert!(matches!(old.reply(), Reply::Ack(_)));

    let (mut new, tally) = Wire::publisher(&node, "trades", FEED);
    assert_eq!(tally.batch, 1);
    old.write(&stale[20..]);
    assert_eq!(old.refusal().code, Code::TRY_AGAIN);
    new.write(&[batch(FEED, 1, "one"), batch(FEED, 2, "two")].concat());
    while !matches!(new.reply(), Reply::Ack(tally) if tally.batch == 2) {}
    assert_eq!(contents(&node), "one\ntwo\n");
}

#[test]
fn a_worker_serves_one_directory_alone_and_keeps_a_second_one_out() {
    let (dir, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let worker = |address: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tp-worker"));
        command.arg(dir.path().join("quotes")).args(["--listen", address]).env_remove("RUST_LOG");
        command
    };
    let address = port.address();
    let mut first = Process::spawn(&mut worker(&address), b"");
    wait_until("the worker", || first.stderr().contains("listening on"));
    run(&mut tpo(&["pub", "quotes", "A", "hello", "--worker", &address])).success();
    let mut read = tpo(&["sub", "quotes", "--from", "1", "--until-end", "--format", "raw"]);
    assert_eq!(run(read.args(["--worker", &address])).success(), "hello\n");

    run(&mut worker("127.0.0.1:0")).failure(1, &["in use by another writer"]);
    run(&mut worker("0.0.0.0:0")).failure(2, &["--insecure"]);
    signal(first.pid(), Signal::SIGTERM);
    first.finish().success();
}
