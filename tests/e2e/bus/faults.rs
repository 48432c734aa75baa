//! A daemon that dies, and programs that do not speak its protocol.

use std::io::{ErrorKind as IoErrorKind, Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;
use tp_client::ErrorKind;
use tp_client::bus::{Event, LossCause};
use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::bus::HELLO_NAME;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::participant::{Participant, Role};
use tp_proto::bus::wire::BusRequest;
use tp_proto::frame::{FrameKind, Header, Versions};
use tp_proto::time::Timestamp;
use tp_proto::wire::{self, Request};

use super::programs::{local_bus, next_event, next_message, stats_when, subjects_before};
use crate::harness::{PATIENCE, is_alive, signal, wait_until};
use crate::wire::frame;

#[tokio::test(flavor = "multi_thread")]
async fn after_a_daemon_is_killed_its_programs_are_told_and_go_on_with_the_next() {
    let (node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut subscriber = bus.subscribe(["KEPT", "REMOVED", "END"]).await.unwrap();
    subscriber.add_filters(["ADDED"]).await.unwrap();
    subscriber.remove_filters(["REMOVED"]).await.unwrap();

    for _ in 0..2 {
        // The daemon has taken this and not said so, so the publisher cannot know its fate.
        bus.publish("KEPT", "").await.unwrap();
        next_message(&mut subscriber).await;
        let pid = node.bus_pid();
        signal(pid, Signal::SIGKILL);
        wait_until("the daemon to die", || !is_alive(pid));

        let Event::Loss(loss) = next_event(&mut subscriber).await else { panic!("not told") };
        assert_eq!((loss.cause, loss.count), (LossCause::Reconnected, None));
        assert_eq!(bus.flush().await.unwrap_err().kind(), ErrorKind::Disconnected);
        for subject in ["KEPT", "REMOVED", "ADDED", "END"] {
            bus.publish(subject, "").await.unwrap();
        }
        bus.flush().await.unwrap();
        assert_eq!(subjects_before(&mut subscriber, "END").await, ["KEPT", "ADDED"]);

        let answering = async {
            bus.reply(&next_message(&mut subscriber).await, "here").await.unwrap();
        };
        let (reply, ()) = tokio::join!(bus.request("KEPT", "", PATIENCE), answering);
        assert_eq!(reply.unwrap().text(), Some("here"));
    }
}

fn hello(stream: &str) -> Vec<u8> {
    let (stream, mut body) = (stream.into(), Vec::new());
    wire::encode_into(&Request::Hello { stream, client: "test".into(), token: None }, &mut body);
    [&Versions::OURS.greeting()[..], &frame(FrameKind::Message, &body)].concat()
}

/// The frame of a bus batch that claims `count` messages, and holds one on each subject.
fn bus_batch(count: u16, subjects: &[&str]) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    let (time, encoding) = (Timestamp::now(), Encoding::TEXT);
    for topic in subjects.iter().map(|subject| subject.as_bytes()) {
        builder
            .push(&Entry { topic, origin: b"test", id: 1, time, encoding, payload: b"" })
            .unwrap();
    }
    frame(FrameKind::Batch, BusBatch::new(count, None, &builder.finish().0).bytes())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_on_the_daemons_port_is_hung_up_on_and_disturbs_nobody() {
    let (node, builder) = local_bus();
    let (bus, status) = (builder.connect().await.unwrap(), node.wait_for_bus("running"));
    let mut subscriber = bus.subscribe([">", "_LOCAL.>", "_RV.FORGED"]).await.unwrap();
    let send = |bytes: &[u8]| {
        let mut socket = TcpStream::connect(status["endpoint"].as_str().unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        // The daemon may hang up before it has read everything.
        let _ = socket.write_all(bytes);
        socket
    };
    let welcomed = |bytes: &[u8]| [&hello(HELLO_NAME), bytes].concat();
    let mut noise = vec![0; 100_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);

    for bytes in [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        noise.clone(),
        [&Versions::OURS.greeting()[..], &noise].concat(),
        [&Versions::OURS.greeting()[..], &bus_batch(1, &["NO.HELLO"])].concat(),
        hello("trades"),
        welcomed(&frame(FrameKind::Message, &noise[..100])),
        welcomed(&frame(FrameKind::Batch, &noise)),
        welcomed(&frame(FrameKind::Batch, &[])),
        welcomed(&Header { kind: FrameKind::Batch, length: u32::MAX as usize }.encode()),
        welcomed(&bus_batch(2, &["MISCOUNTED"])),
        welcomed(&bus_batch(1, &["_RV.FORGED"])),
        welcomed(&bus_batch(2, &["MIXED", "_LOCAL.MIXED"])),
    ] {
        if let Err(error) = send(&bytes).read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), IoErrorKind::ConnectionReset);
        }
    }

    let sound = welcomed(&bus_batch(1, &["END"]));
    let _unfinished = [send(&[]), send(&sound[..sound.len() - 1])];
    let _finished = send(&sound);
    assert_eq!(subjects_before(&mut subscriber, "END").await, [""; 0]);
    assert_eq!(node.bus_pid(), status["pid"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn programs_that_stop_halfway_through_large_messages_hold_up_no_others() {
    let (node, builder) = local_bus();
    let status = node.wait_for_bus("running");
    let head = Header { kind: FrameKind::Batch, length: 12 << 20 }.encode();
    let stalled = [3 << 20, 100_000].map(|sent| {
        let mut socket = TcpStream::connect(status["endpoint"].as_str().unwrap()).unwrap();
        socket.write_all(&[hello(HELLO_NAME), head.to_vec(), vec![0; sent]].concat()).unwrap();
        socket
    });
    let bus = builder.connect().await.unwrap();
    let mut subscriber = bus.subscribe(["A"]).await.unwrap();
    bus.publish("A", &vec![0; 500_000]).await.unwrap();
    next_message(&mut subscriber).await;
    // Had that waited for either, the daemon would have given up on it by now.
    stats_when(&node, "all four", |it| it.totals.delivered == 1 && it.clients.len() == 4);
    drop(stalled);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_participant_speaks_on_its_subject() {
    let (node, _) = local_bus();
    let endpoint = node.wait_for_bus("running")["endpoint"].take();
    let participant = Participant::new(Role::Member, "ours").unwrap();
    let mut join = Vec::new();
    wire::encode_into(&Request::Bus(BusRequest::Join { participant, last_will: None }), &mut join);
    for subject in ["_FT.theirs", "_CM.SENDER.ours"] {
        let mut socket = TcpStream::connect(endpoint.as_str().unwrap()).unwrap();
        let (own, other) = (bus_batch(1, &["_FT.ours"]), bus_batch(1, &[subject]));
        let bytes = [hello(HELLO_NAME), frame(FrameKind::Message, &join), own, other].concat();
        socket.write_all(&bytes).unwrap();
        wait_until("the refusal", || node.stderr().contains(&format!("publish to {subject:?}")));
    }
    stats_when(&node, "its own two", |it| it.totals.published == 2);
}
