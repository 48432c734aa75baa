//! Builds the small valid log that the fuzz targets mutate: two segments, with each kind of state.

use std::sync::LazyLock;
use std::time::Duration;

use tp_log::settings::StreamSettings;
use tp_log::{LogError, Now, Opened, Sequencer, commit_now};
use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::position::{Cursor, Epoch, PublisherId, StreamId};
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::GroupSpec;

use crate::{Files, Memory};

pub const STREAM: StreamId = StreamId(1);
pub const CHECKPOINT: &str = "checkpoint";

/// The first has no dedup group, the second counts per origin, and the third per topic.
pub const PUBLISHERS: [PublisherId; 3] = [PublisherId(1), PublisherId(2), PublisherId(3)];

/// As a crash leaves them, with records after the checkpoint.
pub static FILES: LazyLock<Files> = LazyLock::new(write);

pub fn at(seconds: u64) -> Now {
    let uptime = Duration::from_secs(seconds);
    Now { wall: Timestamp::default().plus(uptime), uptime }
}

pub fn open(memory: &Memory) -> Result<Opened<Memory>, LogError> {
    let dedup_expiry = Some(Duration::from_secs(3600));
    let settings = StreamSettings { segment_size: 4096, dedup_expiry, ..Default::default() };
    tp_log::open(memory.clone(), settings, (STREAM, Epoch(2)), at(0), &mut |_, _| {})
}

/// A publisher's batch of one message for each id.
pub fn batch(publisher: PublisherId, number: u64, ids: &[u64]) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for (&id, topic) in ids.iter().zip([&b"A.B"[..], b"A.B", b"C"].into_iter().cycle()) {
        let (time, encoding) = (Timestamp::default(), Encoding::TEXT);
        builder.push(&Entry { topic, origin: b"feed", id, time, encoding, payload: b"x" }).unwrap();
    }
    let (body, count) = builder.finish();
    let envelope = Envelope { count, publisher, number, ..Envelope::new(Kind::Batch, &body) };
    Record::new(envelope, &body).bytes().to_vec()
}

fn write() -> Files {
    let memory = Memory::default();
    let Opened { mut sequencer, mut writer, .. } = open(&memory).unwrap();
    let mut step = |number, ids: &[u64], then: fn(&mut Sequencer)| {
        for id in PUBLISHERS {
            let group = GroupSpec {
                name: format!("g{}", id.0),
                per_topic: id.0 == 3,
                reset_at_roll: id.0 == 2,
                ..GroupSpec::default()
            };
            sequencer.open_publisher(None, id, false, (id.0 > 1).then_some(group), at(1)).unwrap();
            sequencer.publish(None, id, batch(id, number, ids), at(1)).unwrap();
        }
        sequencer.renew_name("reader", Cursor::START, at(1)).unwrap();
        commit_now(&mut sequencer, &mut writer).unwrap();
        then(&mut sequencer);
        commit_now(&mut sequencer, &mut writer).unwrap();
    };
    step(1, &[2, 9, 20], |log| _ = log.roll(at(1)));
    step(2, &[5, 9, 30], |log| log.finish(at(1)));
    step(3, &[1, 6, 40], |log| _ = log.reset_group("g2".into(), None, at(1)).unwrap());
    memory.files()
}
