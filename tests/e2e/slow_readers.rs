//! Subscribers that stop reading in the middle of a frame, beside one that does not.
//!
//! A worker has memory for only a few of their frames. If all of them are in mid-frame at once, and
//! every frame still ends whole, then none was waiting for memory that another held.

use std::io::Read;

use nix::sys::signal::Signal;
use tp_proto::batch::BatchDecoder;
use tp_proto::frame::{FrameKind, Header, RECORDS_WHOLE};
use tp_proto::record::Record;
use tp_proto::wire::{Reply, Start};

use crate::faults::FEED;
use crate::harness::{Node, wait_until};
use crate::wire::{Wire, batch_of};

const READERS: u64 = 20;
const MIB: usize = 1 << 20;

/// Text in which any stretch that is misplaced shows.
fn text(seed: u64, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let pattern: String = (0..997).map(|_| random.alphanumeric()).collect();
    pattern.repeat(bytes.div_ceil(pattern.len()))[..bytes].to_owned()
}

/// Publishes batches of these topics and sizes, and gives the messages.
fn fill(node: &Node, batches: u64, shape: &[(&'static str, usize)]) -> Vec<(&'static str, String)> {
    let (mut wire, mut all) = (Wire::publisher(node, "s", FEED).0, Vec::new());
    for number in 1..=batches {
        let seeded = shape.iter().zip(all.len() as u64..);
        let batch =
            Vec::from_iter(seeded.map(|(&(topic, bytes), seed)| (topic, text(seed, bytes))));
        wire.write(&batch_of(batch.iter().map(|(topic, text)| (topic, text)), FEED, number));
        assert!(matches!(wire.reply(), Reply::Ack(_)));
        all.extend(batch);
    }
    all
}

fn next_records_header(wire: &mut Wire) -> Header {
    loop {
        let mut header = [0; 5];
        wire.0.read_exact(&mut header).unwrap();
        match Header::decode(header).unwrap() {
            header if header.kind == FrameKind::Records => return header,
            header => wire.0.read_exact(&mut vec![0; header.length]).unwrap(),
        }
    }
}

/// Reads the frame that has this header and those after it, until they have brought all `wanted`.
fn read_rest(mut wire: Wire, header: Header, wanted: &[&str]) {
    let (mut header, mut wanted) = (Some(header), wanted.iter());
    while wanted.len() > 0 {
        let mut body =
            vec![0; header.take().unwrap_or_else(|| next_records_header(&mut wire)).length];
        wire.0.read_exact(&mut body).unwrap();
        assert_eq!(body.pop(), Some(RECORDS_WHOLE), "a frame was abandoned");
        let mut records = body.into();
        while let Ok(record) = Record::split_from(&mut records) {
            let mut decoder = BatchDecoder::default();
            while let Some(slot) = decoder.next(record.body()).unwrap() {
                assert!(slot.payload.of(record.body()) == wanted.next().unwrap().as_bytes());
            }
        }
        assert!(records.is_empty(), "a record is damaged");
    }
}

fn peak_bytes(pid: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() << 10
}

fn stall_and_resume(node: &Node, messages: &[(&str, String)], filter: &str) {
    let wanted = messages.iter().filter(|(topic, _)| [">", *topic].contains(&filter));
    let wanted = Vec::from_iter(wanted.map(|(_, text)| text.as_str()));
    let subscribe = |id| Wire::subscriber(node, "s", id, Start::Earliest, filter);
    let mut stalled = Vec::from_iter((1..=READERS).map(subscribe));
    let headers = Vec::from_iter(stalled.iter_mut().map(next_records_header));
    let positions = || {
        let stream = node.stream("s");
        Vec::from_iter(
            stream["subscribers"].as_array().unwrap().iter().map(|it| it["position"].clone()),
        )
    };
    wait_until("their sockets to fill", || positions() == positions());

    let replay = ["sub", "s", filter, "--no-direct", "--from", "earliest", "--until-end"];
    let healthy = node.run(&[&replay[..], &["--format", "raw"]].concat()).success();
    assert!(healthy.lines().eq(wanted.iter().copied()));
    stalled.into_iter().zip(headers).for_each(|(wire, header)| read_rest(wire, header, &wanted));
}

/// A new worker has an empty ring, so it serves everything from the files.
fn check_replays(batches: u64, shape: &[(&'static str, usize)], filter: &str) {
    let mut node = Node::start("streams: [{name: s}]");
    let messages = fill(&node, batches, shape);
    node.restart(Signal::SIGTERM);
    stall_and_resume(&node, &messages, filter);
    assert!(peak_bytes(node.worker_pid("s")) < (48 + 32) * MIB);
}

#[test]
fn stalled_replays_of_the_largest_messages_hold_up_no_other() {
    check_replays(2, &[("A", 16 * MIB)], ">");
}

#[test]
fn stalled_replays_of_large_batches_that_are_partly_wanted_hold_up_no_other() {
    check_replays(2, &[("A", 9), ("B", 9), ("A", 6 * MIB), ("B", MIB), ("A", 9)], "A");
}

#[test]
fn stalled_replays_of_small_messages_hold_up_no_other() {
    check_replays(200, &[("A", 20_000), ("B", 100), ("A", 30_000)], "A");
}

#[test]
fn stalled_subscribers_with_copies_from_the_ring_hold_up_no_other() {
    let node = Node::start("streams: [{name: s}]");
    let shape = [[("A", 50_000), ("B", 9)]; 10].concat();
    let messages = fill(&node, 1, &[&shape[..], &[("A", 8 * MIB)], &shape].concat());
    stall_and_resume(&node, &messages, "A");
}
