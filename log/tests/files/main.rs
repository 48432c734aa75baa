//! Tests the log on a real file system. This file has the helpers that the other modules share.

mod churn;
mod clock;
mod days;
mod recovery;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tp_log::settings::StreamSettings;
use tp_log::{Accepted, Directory, LogError, Now, Opened, Reader};
use tp_proto::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use tp_proto::position::{Cursor, Epoch, PublisherId, StreamId, random_id};
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::Refusal;

const FEED: PublisherId = PublisherId(7);

fn at(seconds: u64) -> Now {
    let uptime = Duration::from_secs(seconds);
    Now { wall: Timestamp::default().plus(uptime), uptime }
}

fn small_segments() -> StreamSettings {
    StreamSettings { segment_size: 4096, ..StreamSettings::default() }
}

/// A batch of one message for each id, whose payload is the id too.
fn batch(publisher: PublisherId, number: u64, ids: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for id in ids {
        let (time, encoding) = (Timestamp::default(), Encoding::RAW);
        let payload = &id.to_le_bytes();
        builder.push(&Entry { topic: b"A", origin: b"feed", id, time, encoding, payload }).unwrap();
    }
    let (body, count) = builder.finish();
    let envelope = Envelope { count, publisher, number, ..Envelope::new(Kind::Batch, &body) };
    Record::new(envelope, &body).bytes().to_vec()
}

/// Dropping one is a crash that loses nothing written.
struct Log {
    path: PathBuf,
    opened: Opened<Directory>,
}

impl Log {
    fn try_open(path: &Path, settings: StreamSettings) -> Result<Self, LogError> {
        let ids = (StreamId(random_id().unwrap()), Epoch(random_id().unwrap()));
        let opened = tp_log::open(Directory::new(path), settings, ids, at(0), &mut |_, _| {})?;
        Ok(Self { path: path.into(), opened })
    }

    fn open(path: &Path) -> Self {
        Self::try_open(path, small_segments()).unwrap()
    }

    fn commit(&mut self) {
        let Opened { sequencer, writer, .. } = &mut self.opened;
        tp_log::commit_now(sequencer, writer).unwrap();
    }

    fn publish(&mut self, record: Vec<u8>) -> Result<Accepted, Refusal> {
        let accepted = self.opened.sequencer.publish(None, FEED, record, at(0));
        self.commit();
        accepted
    }

    /// Commits `batches` more batches of three messages, whose ids are their positions.
    fn write(&mut self, batches: u64) {
        for _ in 0..batches {
            let tally =
                self.opened.sequencer.open_publisher(None, FEED, false, None, at(0)).unwrap().tally;
            self.publish(batch(FEED, tally.batch + 1, tally.stored + 1..=tally.stored + 3))
                .unwrap();
        }
    }

    fn stop(mut self) {
        self.opened.sequencer.finish(at(0));
        self.commit();
    }

    /// The ids of the messages from `from` on.
    fn try_read(&self, mut from: Cursor) -> Result<Vec<u64>, LogError> {
        let sequencer = &self.opened.sequencer;
        let mut reader = Reader::new(Directory::new(&self.path), sequencer.stream());
        reader.check_anchor(sequencer.durable().anchor)?;
        let mut ids = Vec::new();
        while from < sequencer.durable().head {
            for record in reader.read(from, sequencer.durable().head, 500)? {
                let mut decoder = BatchDecoder::default();
                while let Some(slot) = decoder.next(record.body()).unwrap() {
                    if record.envelope().position.plus(slot.offset.into()) >= from.next {
                        ids.push(slot.id);
                    }
                }
                from = record.envelope().end().unwrap();
            }
        }
        Ok(ids)
    }

    fn read(&self) -> Vec<u64> {
        self.try_read(self.opened.sequencer.oldest()).unwrap()
    }
}

fn segments(path: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let mut segments: Vec<_> = files.filter(|it| it.extension() == Some("log".as_ref())).collect();
    segments.sort();
    segments
}

fn upto(last: u64) -> Vec<u64> {
    (1..=last).collect()
}
