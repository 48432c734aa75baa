//! Input past each limit, and peers that misbehave, against a node with little address space.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use tp_client::{Client, Fields, FieldsError};
use tp_proto::admin::AdminRequest;
use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::frame::{FrameKind, Header, Versions};
use tp_proto::position::{Bookmark, Cursor, Epoch, PublisherId, StreamId};
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::{self, Code, GroupSpec, Reply, Request, Start, Subscription};

use crate::harness::{Node, PATIENCE, Process, run, wait_until};
use crate::wire::{Wire, batch, frame};

const STREAM: &str = "trades";
const BYSTANDER: PublisherId = PublisherId(u64::MAX);

/// The address space of each of the node's processes beside its program, unless a test needs more
/// for real state.
const SPACE_MIB: u64 = 74;

/// The time limit on a refusal: the worker's longest wait, and as much again for a busy machine.
const QUICKLY: Duration = Duration::from_secs(20);

/// What the binary's code and data take, which is much of the space in a debug build.
fn program_bytes() -> u64 {
    let sizes = run(Command::new("size").arg(env!("CARGO_BIN_EXE_tpo"))).success();
    sizes.lines().nth(1).unwrap().split_whitespace().nth(3).unwrap().parse().unwrap()
}

/// A confined node, with a publisher and a subscriber that must notice nothing.
struct Scene {
    subscriber: Process,
    publisher: Wire,
    published: u64,
    endpoint: String,
    node: Node,
}

impl Scene {
    fn new(space_mib: u64, files: u64) -> Self {
        let space_kib = (space_mib << 10) + (program_bytes() >> 10);
        let script = format!("ulimit -v {space_kib} && ulimit -n {files} && exec \"$@\"");
        let mut command = Command::new("sh");
        command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_tpo")]);
        command.env_remove("RT_LOG_PATH").env_remove("RUST_LOG").env_remove("MALLOC_ARENA_MAX");
        // The supervisor's stacks would otherwise grow in number with the machine's cores.
        command.env("TOKIO_WORKER_THREADS", "2");
        let node = Node::launch("streams: [{name: trades, bufferBytes: 8MiB}]", command);
        let follow = ["sub", STREAM, "A", "--from", "earliest", "--format", "raw"];
        let mut scene = Self {
            subscriber: Process::spawn(&mut node.command(&follow), b""),
            publisher: Wire::publisher(&node, STREAM, BYSTANDER).0,
            published: 0,
            endpoint: node.stream(STREAM)["endpoint"].as_str().unwrap().to_owned(),
            node,
        };
        scene.carries_on();
        scene
    }

    /// Passes a message from one bystander to the other.
    #[track_caller]
    fn carries_on(&mut self) {
        self.published += 1;
        self.publisher.write(&batch(BYSTANDER, self.published, "fine"));
        assert!(matches!(self.publisher.reply(), Reply::Ack(it) if it.batch == self.published));
        let expected = "fine\n".repeat(self.published as usize);
        wait_until("the subscriber", || self.subscriber.stdout() == expected.as_bytes());
        assert_eq!(self.node.stream(STREAM)["restarts"], 0);
    }

    /// Connects, and sends `bytes`.
    fn raw(&self, bytes: &[u8]) -> Wire {
        let mut wire = Wire(TcpStream::connect(&self.endpoint).unwrap());
        wire.0.set_read_timeout(Some(PATIENCE)).unwrap();
        wire.0.set_nodelay(true).unwrap();
        wire.write(bytes);
        wire
    }

    /// Exchanges greetings, and sends `bytes`.
    fn greeted(&self, bytes: &[u8]) -> Wire {
        let mut wire = self.raw(&[&Versions::OURS.greeting(), bytes].concat());
        wire.0.read_exact(&mut [0; 8]).unwrap();
        wire
    }

    /// Says hello, sends `bytes`, and is welcomed.
    fn welcomed(&self, bytes: &[u8]) -> Wire {
        let mut wire = self.greeted(&[&hello(), bytes].concat());
        assert!(matches!(wire.reply(), Reply::Welcome(_)));
        wire
    }

    /// Opens a publisher, and sends `bytes`.
    fn publisher(&self, id: u64, group: Option<&str>, bytes: &[u8]) -> Wire {
        let mut wire = self.welcomed(&[&open(id, group), bytes].concat());
        assert!(matches!(wire.reply(), Reply::Opened(_)));
        wire
    }
}

#[track_caller]
fn refused(mut wire: Wire, code: Code, words: &str) {
    let began = Instant::now();
    let refusal = wire.refusal();
    assert!(refusal.code == code && refusal.reason.contains(words), "{refusal:?}");
    assert!(began.elapsed() < QUICKLY);
}

fn message(request: &Request) -> Vec<u8> {
    let mut body = Vec::new();
    wire::encode_into(request, &mut body);
    frame(FrameKind::Message, &body)
}

fn hello() -> Vec<u8> {
    message(&Request::Hello { stream: STREAM.into(), client: "test".into(), token: None })
}

fn open(id: u64, group: Option<&str>) -> Vec<u8> {
    let group =
        group.map(|name| GroupSpec { name: name.into(), per_topic: true, ..GroupSpec::default() });
    message(&Request::OpenPublisher {
        id: PublisherId(id),
        resume: false,
        group,
        watermarks: false,
    })
}

fn subscribe(filters: Vec<String>, name: Option<&str>) -> Vec<u8> {
    message(&Request::Subscribe(Subscription {
        id: 1,
        start: Start::Latest,
        filters,
        direct: false,
        name: name.map(Into::into),
        paused: false,
        on_bus: false,
        conflates: false,
        snapshot: None,
        between: None,
        disconnects: 0,
    }))
}

fn header(kind: FrameKind, length: usize) -> [u8; 5] {
    Header { kind, length }.encode()
}

/// A batch with a message on each of some numbered topics, which the bystander does not follow.
fn topics(id: u64, number: u64, topics: std::ops::Range<u64>, payload: &[u8]) -> Vec<u8> {
    let (mut builder, time, encoding) = (BatchBuilder::default(), Timestamp::now(), Encoding::RAW);
    for topic in topics.map(|topic| topic.to_string()) {
        let topic = topic.as_bytes();
        builder.push(&Entry { topic, origin: b"o", id: number, time, encoding, payload }).unwrap();
    }
    let ((body, count), publisher) = (builder.finish(), PublisherId(id));
    let envelope = Envelope { count, publisher, number, ..Envelope::new(Kind::Batch, &body) };
    frame(FrameKind::Batch, Record::new(envelope, &body).bytes())
}

/// Sends one byte a second until the worker hangs up, which must be before the last.
fn trickle(wire: &Wire, bytes: &[u8]) -> std::thread::JoinHandle<()> {
    let (mut socket, bytes) = (wire.0.try_clone().unwrap(), bytes.to_vec());
    std::thread::spawn(move || {
        let is_cut_off = bytes.chunks(1).any(|byte| {
            std::thread::sleep(Duration::from_secs(1));
            socket.write_all(byte).is_err()
        });
        assert!(is_cut_off, "the worker waited for every byte");
    })
}

#[test]
fn oversized_frames_messages_and_names_are_refused_by_name() {
    let mut scene = Scene::new(SPACE_MIB, 1024);
    let long = "x".repeat(256);
    let too_long = |length| header(FrameKind::Message, length);
    refused(scene.greeted(&too_long(4097)), Code::LIMIT, "hello of 4097 bytes is over the limit");
    refused(scene.welcomed(&too_long((1 << 20) + 1)), Code::LIMIT, "limit of 1048576");
    let huge = header(FrameKind::Batch, (17 << 20) + 1);
    refused(scene.publisher(1, None, &huge), Code::LIMIT, "maxMessageSize");
    let large = topics(2, 1, 0..1, &vec![0; (16 << 20) + 1]);
    refused(scene.publisher(2, None, &large), Code::LIMIT, "maxMessageSize");
    let client =
        message(&Request::Hello { stream: STREAM.into(), client: long.clone(), token: None });
    refused(scene.greeted(&client), Code::INVALID, "at most 255");
    refused(scene.welcomed(&open(3, Some(&long))), Code::INVALID, "at most 255");
    refused(scene.welcomed(&subscribe(vec![], Some(&long))), Code::INVALID, "at most 255");
    refused(scene.welcomed(&subscribe(vec![long], None)), Code::INVALID, "at most 255");
    scene.carries_on();
}

#[tokio::test(flavor = "multi_thread")]
async fn too_many_filters_and_too_deep_fields_are_refused_by_name() {
    let mut scene = Scene::new(SPACE_MIB, 1024);
    let filters = |count, width| (0..count).map(|n: u32| format!("{n:0width$}")).collect();
    refused(scene.welcomed(&subscribe(filters(16_385, 8), None)), Code::LIMIT, "16384 filters");
    let empty = subscribe(vec![String::new(); 1_000_000], None);
    refused(scene.welcomed(&empty), Code::INVALID, "it is empty");

    let client = Client::new(&scene.node.address()).unwrap();
    let connect = |filters: Vec<String>| client.subscriber(STREAM).filters(filters).connect();
    connect(filters(16_384, 61)).await.unwrap();
    for (filters, words) in [(filters(16_385, 8), "16384"), (filters(16_384, 62), "1044480")] {
        let error = connect(filters).await.err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }

    let nested = |depth| (1..depth).fold(Fields::new(), |inner, _| Fields::new().with("f", inner));
    let publisher = client.publisher(STREAM).connect().await.unwrap();
    publisher.publish("B", &nested(32)).await.unwrap();
    let error = publisher.publish("B", &nested(33)).await.unwrap_err().to_string();
    assert!(error.contains("more than 32 deep"), "{error}");
    assert_eq!(Fields::decode(&b"\xa1\x61f".repeat(1 << 20)), Err(FieldsError::TooDeep));
    publisher.close().await.unwrap();
    scene.carries_on();
}

#[test]
fn a_connection_past_the_limit_is_refused_until_another_ends() {
    let mut scene = Scene::new(SPACE_MIB, 104);
    let mut others: Vec<_> = (2..20).map(|id| scene.publisher(id, None, b"")).collect();
    refused(scene.greeted(&hello()), Code::BUSY, "limit of 20 connections");
    scene.node.run(&["pub", STREAM, "B", "x"]).failure(1, &["20 connections", "ulimit -n"]);
    scene.carries_on();
    others.pop();
    wait_until("a place", || scene.node.run(&["pub", STREAM, "B", "x"]).status.success());
}

#[test]
fn unfinished_handshakes_do_not_keep_a_real_client_out() {
    let mut scene = Scene::new(SPACE_MIB, 104);
    let greeting = Versions::OURS.greeting();
    let openings = [vec![], greeting.to_vec(), [&greeting[..], &hello()].concat()];
    let _idlers: Vec<_> = openings.iter().cycle().take(120).map(|it| scene.raw(it)).collect();
    scene.node.run(&["pub", STREAM, "B", "x"]).success();
    scene.carries_on();
}

#[test]
fn a_group_past_the_limit_is_refused() {
    const AT_ONCE: u64 = 128;
    // The log also remembers who each of these publishers was, and a checkpoint copies that.
    let mut scene = Scene::new(SPACE_MIB + 8, 1024);
    let greeting = [&Versions::OURS.greeting()[..], &hello()].concat();
    let start = |id: u64| {
        let opening = open(id, Some(&id.to_string()));
        scene.raw(&[&greeting[..], &opening, &topics(id, 1, 0..1, b"")].concat())
    };
    for first in (0..16_384).step_by(AT_ONCE as usize) {
        for mut wire in (first..first + AT_ONCE).map(start).collect::<Vec<_>>() {
            wire.0.read_exact(&mut [0; 8]).unwrap();
            let replies = [wire.reply(), wire.reply(), wire.reply()];
            assert!(matches!(replies[2], Reply::Ack(_)), "{replies:?}");
        }
    }
    refused(scene.welcomed(&open(20_000, Some("more"))), Code::LIMIT, "16384 dedup groups");
    let mut known = scene.publisher(20_001, Some("7"), &topics(20_001, 1, 1..2, b""));
    assert!(matches!(known.reply(), Reply::Ack(tally) if tally.stored == 1));
    scene.carries_on();
}

#[test]
fn a_watermark_past_the_limit_is_refused() {
    let mut scene = Scene::new(1482, 1024);
    let mut wire = scene.publisher(1, Some("g"), b"");
    let batches = (0..80).map(|n| n * 50_000..(n + 1) * 50_000);
    for (number, range) in (1..).zip(batches.chain(std::iter::once(0..10))) {
        wire.write(&topics(1, number, range, b""));
        assert!(matches!(wire.reply(), Reply::Ack(tally) if tally.duplicates == 0));
    }
    wire.write(&topics(1, 82, 4_000_000..4_000_001, b""));
    refused(wire, Code::LIMIT, "4000000 watermarks");
    scene.carries_on();
}

#[test]
fn a_name_past_the_limit_is_refused() {
    let mut scene = Scene::new(SPACE_MIB, 1024);
    let bookmark = Bookmark { stream: StreamId(0), epoch: Epoch(0), cursor: Cursor::START };
    let commit = |name: u32| {
        let name = name.to_string();
        message(&Request::Admin(AdminRequest::Commit { name, subscription: 0, bookmark }))
    };
    let fill =
        |n: u32| scene.welcomed(&(n * 100..(n + 1) * 100).flat_map(commit).collect::<Vec<_>>());
    for mut wire in (0..100).map(fill).collect::<Vec<_>>() {
        (0..100).for_each(|_| assert!(matches!(wire.reply(), Reply::Admin(_))));
    }
    let more = subscribe(vec![], Some("more"));
    refused(scene.welcomed(&more), Code::LIMIT, "10000 subscriber names");
    assert!(matches!(scene.welcomed(&subscribe(vec![], Some("7"))).reply(), Reply::Subscribed(_)));
    scene.carries_on();
}

#[test]
fn http_bad_checksums_and_huge_lengths_are_refused_and_take_no_memory() {
    let mut scene = Scene::new(SPACE_MIB, 1024);
    assert!(scene.raw(b"GET / HTTP/1.1\r\n\r\n").rest().starts_with(b"HTTP/1.0 400"));
    for at in [10, 70] {
        let mut flipped = batch(PublisherId(1), 1, "flipped");
        flipped[at] ^= 1;
        refused(scene.publisher(1, None, &flipped), Code::TRY_AGAIN, "checksum");
    }
    let claim = |id, length| {
        scene.publisher(id, None, &[&header(FrameKind::Batch, length)[..], b"x"].concat())
    };
    // These lengths are allowed, and come to 25 times the address space.
    let allowed: Vec<_> = (100..300).map(|id| claim(id, 16 << 20)).collect();
    let huge: Vec<_> = (300..400).map(|id| claim(id, u32::MAX as usize)).collect();
    scene.carries_on();
    huge.into_iter().for_each(|wire| refused(wire, Code::LIMIT, "maxMessageSize"));
    allowed.into_iter().for_each(|wire| refused(wire, Code::TRY_AGAIN, "too slow for 10s"));
    scene.carries_on();
}

#[test]
fn silence_and_one_byte_a_second_are_cut_off_with_a_reason() {
    let (mut scene, began) = (Scene::new(SPACE_MIB, 1024), Instant::now());
    let slow_batch = batch(PublisherId(1), 1, "slow");
    let strangers = [scene.raw(b""), scene.raw(b"")];
    let unopened = [scene.greeted(b""), scene.greeted(b""), scene.welcomed(b"")];
    let publisher = scene.publisher(1, None, &slow_batch[..10]);
    let senders = [
        trickle(&strangers[0], &[&Versions::OURS.greeting()[..], &hello()].concat()),
        trickle(&unopened[0], &hello()),
        trickle(&publisher, &slow_batch[10..]),
    ];
    scene.carries_on();
    for mut wire in strangers {
        let mut status = [0; 12];
        wire.0.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.0 400");
    }
    unopened.into_iter().for_each(|wire| refused(wire, Code::TRY_AGAIN, "too slow for 3s"));
    refused(publisher, Code::TRY_AGAIN, "too slow for 10s");
    assert!(began.elapsed() < QUICKLY);
    senders.into_iter().for_each(|sender| sender.join().unwrap());
    scene.carries_on();
}
