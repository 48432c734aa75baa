//! Fuzzes the frame reader, which must split bytes as a plain loop does, however they arrive. Any
//! request or reply that can be decoded must survive being encoded again.

#![no_main]

use std::fmt::Debug;

use minicbor::{Decode, Encode};
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};
use tp_fuzz::seal;
use tp_net::{Frame, FrameReader};
use tp_proto::frame::Header;
use tp_proto::record::Record;
use tp_proto::wire::{self, Reply, Request};

const LIMIT: usize = 1000;

thread_local!(static RUNTIME: Runtime = Builder::new_current_thread().build().unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&step, bytes)) = data.split_first() else { return };
    let frames = RUNTIME.with(|runtime| runtime.block_on(read(bytes, usize::from(step) + 1)));
    assert_eq!(frames, cut(bytes));
    check_body(bytes);
    for frame in frames {
        check_body(&frame.body);
        let mut records = frame.into_records();
        while Record::split_from(&mut records).is_ok() {}
    }
});

/// Reads frames from bytes that arrive `step` at a time.
async fn read(bytes: &[u8], step: usize) -> Vec<Frame> {
    let (mut peer, socket) = tokio::io::duplex(step);
    let send = async move { peer.write_all(bytes).await };
    let receive = async move {
        let (mut reader, mut frames) = (FrameReader::new(socket), Vec::new());
        while let Ok(frame) = reader.next(LIMIT).await {
            frames.push(frame);
        }
        frames
    };
    tokio::join!(send, receive).1
}

fn cut(mut bytes: &[u8]) -> Vec<Frame> {
    let next = || {
        let (header, rest) = bytes.split_first_chunk()?;
        let header = Header::decode(*header).filter(|header| header.length <= LIMIT)?;
        let body;
        (body, bytes) = rest.split_at_checked(header.length)?;
        Some(Frame { kind: header.kind, body: body.to_vec() })
    };
    std::iter::from_fn(next).collect()
}

fn check_body(body: &[u8]) {
    round_trip::<Request>(body);
    round_trip::<Reply>(body);
    let mut sealed = body.to_vec();
    seal::record(&mut sealed);
    if let Ok(record) = Record::split_from(&mut sealed.clone().into()) {
        assert_eq!(Record::new(*record.envelope(), record.body()).bytes(), &sealed);
    }
}

fn round_trip<T: for<'a> Decode<'a, ()> + Encode<()> + PartialEq + Debug>(body: &[u8]) {
    let Ok(message) = wire::decode::<T>(body) else { return };
    let mut again = Vec::new();
    wire::encode_into(&message, &mut again);
    assert_eq!(wire::decode::<T>(&again).unwrap(), message);
}
