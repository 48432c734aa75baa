//! Recorded connections. Each is played both ways: the released client to a present server, and the
//! released server to a present client.
//!
//! A line is a greeting or a frame. Its label is the connection's number, and `>` from the client or
//! `<` from the server. Heartbeats, pings and progress are left out, since they depend on timing.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::Value;
use tp_proto::bus::route::RouteFragment;
use tp_proto::frame::{GREETING_BYTES, HEADER_BYTES, MAGIC, Versions};
use tp_proto::position::Epoch;
use tp_proto::wire::{self, Reply, Welcome};

use super::*;
use crate::harness::{Outcome, PATIENCE, Process, wait_for};

const MESSAGE: u8 = 1;
const RECORDS: u8 = 3;

/// Replies, and then a request, by their variants' numbers.
const HEARTBEAT_AND_PROGRESS: [u8; 2] = [2, 7];
const PING: [u8; 1] = [4];

/// Its kind, and if it is a message, its variant.
fn shape(frame: &[u8]) -> (u8, Option<u8>) {
    (frame[4], (frame[4] == MESSAGE).then(|| frame[HEADER_BYTES + 1]))
}

fn read(socket: &mut TcpStream, bytes: usize) -> Vec<u8> {
    let mut buffer = vec![0; bytes];
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.read_exact(&mut buffer).unwrap();
    buffer
}

fn read_frame(socket: &mut TcpStream, passed_over: &[u8]) -> Vec<u8> {
    loop {
        let mut frame = read(socket, HEADER_BYTES);
        frame.extend(read(socket, u32::from_le_bytes(*frame.first_chunk().unwrap()) as usize));
        if shape(&frame).1.is_none_or(|it| !passed_over.contains(&it)) {
            return frame;
        }
    }
}

fn read_greeting(socket: &mut TcpStream) {
    let versions = Versions::from_greeting(read(socket, GREETING_BYTES).try_into().unwrap());
    assert_eq!(versions.oldest, 1);
}

fn records(frame: &[u8]) -> &[u8] {
    &frame[HEADER_BYTES..frame.len() - 1]
}

fn reply(frame: &[u8]) -> Reply {
    match wire::decode(&frame[HEADER_BYTES..]).unwrap() {
        Reply::Welcome(it) => {
            Reply::Welcome(Welcome { epoch: Epoch(0), resets_groups: false, ..it })
        }
        other => other,
    }
}

/// Says what the clients said, and requires the same answers. Records may be framed otherwise, and
/// a welcome has a new epoch.
fn play_clients(name: &str, endpoint: &Value) {
    let mut sockets = HashMap::new();
    for (label, bytes) in recording(name) {
        let connect =
            || (TcpStream::connect(endpoint.as_str().unwrap()).unwrap(), Vec::<u8>::new());
        let (socket, unmatched) = sockets.entry(label.as_bytes()[0]).or_insert_with(connect);
        if label.ends_with('>') {
            socket.write_all(&bytes).unwrap();
        } else if bytes.starts_with(&MAGIC) {
            read_greeting(socket);
        } else if bytes[4] == RECORDS {
            while unmatched.len() < records(&bytes).len() {
                unmatched.extend(records(&read_frame(socket, &HEARTBEAT_AND_PROGRESS)));
            }
            assert!(unmatched.drain(..records(&bytes).len()).eq(records(&bytes).iter().copied()));
        } else {
            let frame = read_frame(socket, &HEARTBEAT_AND_PROGRESS);
            assert_eq!(reply(&frame), reply(&bytes), "in {name}");
        }
    }
}

/// Runs a command against what the server said on one connection.
fn play_server(name: &str, connection: char, line: &str) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = tpo(&Vec::from_iter(line.split(' ')));
    let mut client = Process::spawn(command.arg(listener.local_addr().unwrap().to_string()), b"");
    listener.set_nonblocking(true).unwrap();
    let (mut socket, _) = wait_for("the client", || listener.accept().ok());
    for (label, bytes) in recording(name).into_iter().filter(|it| it.0.starts_with(connection)) {
        if label.ends_with('<') {
            socket.write_all(&bytes).unwrap();
        } else if bytes.starts_with(&MAGIC) {
            read_greeting(&mut socket);
        } else {
            assert_eq!(shape(&read_frame(&mut socket, &PING)), shape(&bytes), "in {name}");
        }
    }
    client.finish()
}

#[test]
fn a_released_client_asks_subscribes_and_publishes() {
    let node = released_node();
    for name in ["groups.hex", "names.hex", "subscribe.hex", "publish.hex"] {
        play_clients(name, &node.stream("s")["endpoint"]);
    }
    assert_eq!(
        node.run(&["sub", "s", "--last", "1", "--count", "1", "--format", "raw"]).success(),
        "new\n"
    );
}

#[test]
fn a_released_worker_answers_serves_and_acknowledges() {
    let groups = play_server("groups.hex", '1', "dedup ls s --json --worker");
    assert_prints(&groups.success(), "v1/groups.json");
    let names = play_server("names.hex", '1', "cursor ls s --json --worker");
    assert_prints(&names.success(), "v1/names.json");
    let replay = "sub s --from earliest --until-end --format json --worker";
    let replay = play_server("subscribe.hex", '1', replay);
    assert_prints(str::from_utf8(&replay.stdout).unwrap(), "v1/stream.jsonl");
    let line = "pub s A new --dedup feed --first-id 9 --worker";
    play_server("publish.hex", '1', line).failure(0, &["1 new, 0 duplicates"]);
}

#[test]
fn released_programs_and_a_released_daemon_pass_a_message() {
    play_clients("bus.hex", &Node::start("bus: {listen: 0}").wait_for_bus("running")["endpoint"]);
    let heard = play_server("bus.hex", '1', "bus sub FX.> --count 1 --format raw --daemon");
    assert_eq!(heard.success(), "1.0842\n");
    play_server("bus.hex", '2', "bus pub FX.EURUSD 1.0842 --daemon").success();
}

#[test]
fn a_released_router_gets_what_it_wants_and_its_pieces_are_read() {
    let has_quote = |frame: &[u8]| {
        let mut pieces = Vec::from(&records(frame)[8..]).into();
        let mut pieces = std::iter::from_fn(|| RouteFragment::split_from(&mut pieces).ok());
        pieces.any(|it| it.bus_batch().is_some_and(|it| it.batch().ends_with(b"1.0842")))
    };
    let recorded = recording("route.hex");
    assert!(recorded.iter().any(|(_, it)| it[4] == RECORDS && has_quote(it)));

    let node = Node::start("bus: {listen: 0, routes: {listen: 0}}");
    let endpoint =
        wait_for("the port", || node.status()["bus"]["routeEndpoint"].as_str().map(String::from));
    let mut socket = TcpStream::connect(endpoint).unwrap();
    // All that the caller said before any piece came: its greetings, its session and its wants.
    let opening = recorded.iter().take_while(|(_, it)| it[4] != RECORDS);
    opening.filter(|it| it.0.ends_with('>')).for_each(|it| socket.write_all(&it.1).unwrap());
    read_greeting(&mut socket);
    wait_for("the quote", || {
        node.run(&["bus", "pub", "FX.EURUSD", "1.0842"]).success();
        Some(read_frame(&mut socket, &[])).filter(|it| it[4] == RECORDS && has_quote(it))
    });
}

#[test]
#[ignore = "needs grpcurl"]
fn the_released_descriptors_fit_every_call() {
    let node = Node::start("streams: [{name: s}]\nbus: {listen: 0}");
    let call = |method: &str, request: &str| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-plaintext", "-d", request, "-protoset"]).arg(fixture("v1/grpc.protoset"));
        run(grpcurl.arg(node.address()).arg(format!("tpo.{method}")))
            .success()
            .parse::<Value>()
            .unwrap()
    };
    let (named, status) = (r#"{"name":"s"}"#, node.status());
    let entry = call("discovery.v1.Discovery/Resolve", named);
    for key in ["name", "state", "endpoint", "logPath", "streamId", "pid", "acknowledges"] {
        assert_eq!(entry[key], status["streams"][0][key], "{key}");
    }
    assert_eq!(call("discovery.v1.Discovery/ListStreams", "{}")["streams"][0], entry);
    assert_eq!(
        call("discovery.v1.Discovery/ResolveBus", "{}")["endpoint"],
        status["bus"]["endpoint"]
    );
    assert!(call("admin.v1.Admin/Status", named)["json"].as_str().unwrap().contains("positions"));
    assert!(call("admin.v1.Admin/Reload", "{}")["needsRestart"].is_null());
    for (verb, state) in [("Stop", "stopped"), ("Start", "running"), ("Restart", "running")] {
        assert_eq!(call(&format!("admin.v1.Admin/{verb}Stream"), named)["state"], state);
    }
}
