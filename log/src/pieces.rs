//! A log's bytes in the smallest pieces that leave a [`Mirror`](crate::Mirror) whole: a record, or a
//! segment's end record together with the next one's header and snapshot.

use std::collections::VecDeque;

use bytes::Bytes;
use tp_proto::position::Position;
use tp_proto::record::{Anchor, Kind, Record, envelope_checksum};

use crate::commit::{Commit, CommitPoint, Step};
use crate::scanner::Scanner;
use crate::segment::{self, HEADER_BYTES, Header, SegmentName};
use crate::{Access, LogError, Storage};

#[derive(Clone, Debug)]
pub struct LogChunk {
    /// What comes before a snapshot.
    preface: Bytes,
    record: Bytes,
    /// Whether it begins a segment.
    pub opens: bool,
    /// Its last record, and the position after that.
    pub last: Anchor,
    pub next: Position,
}

impl LogChunk {
    /// A record at this place in its segment.
    pub fn new(record: &Record, segment: u64, offset: u32) -> Self {
        let last = Anchor { segment, offset, checksum: envelope_checksum(record.bytes()) };
        Self {
            preface: Bytes::new(),
            record: record.bytes().clone(),
            opens: false,
            last,
            next: record.envelope().next(),
        }
    }

    fn opening(end: Option<&Record>, header: &Header, snapshot: &Record) -> Self {
        let preface = [end.map_or(&[][..], |it| it.bytes()), &header.encode()].concat().into();
        Self { preface, opens: true, ..Self::new(snapshot, header.number, HEADER_BYTES as u32) }
    }

    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.preface, &self.record]
    }

    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.preface.len() + self.record.len()
    }
}

impl Commit {
    /// `before` is where the last commit led.
    pub fn pieces(&self, before: CommitPoint) -> impl Iterator<Item = LogChunk> {
        self.steps.iter().scan((before.anchor.segment, before.offset), |(segment, offset), step| {
            let piece = match step {
                Step::Append(record) => LogChunk::new(record, *segment, *offset),
                Step::Rotate { end, header, snapshot } => {
                    LogChunk::opening(Some(end), header, snapshot)
                }
            };
            (*segment, *offset) =
                (piece.last.segment, piece.last.offset + piece.record.len() as u32);
            Some(piece)
        })
    }
}

/// Reads a recovered log that is not being written.
pub struct ChunkReader<S: Storage> {
    storage: S,
    scanner: Option<Scanner<S::File>>,
    later: VecDeque<SegmentName>,
    bytes: u64,
}

impl<S: Storage> ChunkReader<S> {
    /// Stands after the record `after`, or at the log's start if that is zeros.
    pub fn open(storage: S, after: Anchor) -> Result<Self, LogError> {
        let mut later: VecDeque<_> = segment::list(&storage)?.into();
        later.retain(|it| it.number >= after.segment);
        let size = |name: &SegmentName| Scanner::open(&storage, *name, Access::Read)?.size();
        let (mut bytes, mut scanner) = (later.iter().map(size).sum::<Result<u64, _>>()?, None);
        if after != Anchor::default() {
            let unjoined = || LogError::DivergedFromJetStream(storage.path().into());
            let name =
                later.pop_front().filter(|it| it.number == after.segment).ok_or_else(unjoined)?;
            let scanner = scanner.insert(Scanner::open(&storage, name, Access::Read)?);
            let place = scanner.find(after)?.ok_or_else(unjoined)?;
            scanner.go_to(place);
            bytes -= u64::from(place.offset);
        }
        Ok(Self { storage, scanner, later, bytes })
    }

    /// The size of all that there was to read.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives `None` after the record `last`.
    pub fn read(&mut self, last: Anchor) -> Result<Option<LogChunk>, LogError> {
        let mut end = None;
        if let Some(scanner) = &mut self.scanner {
            let (place, segment) = (scanner.place(), scanner.header.number);
            if place.last == last {
                return Ok(None);
            }
            let record = scanner.peek().and_then(|it| scanner.take(it))?;
            if record.envelope().kind != Kind::End {
                return Ok(Some(LogChunk::new(&record, segment, place.offset)));
            }
            end = Some(record);
        }
        let name =
            self.later.pop_front().ok_or_else(|| LogError::NoLog(self.storage.path().into()))?;
        let scanner = self.scanner.insert(Scanner::open(&self.storage, name, Access::Read)?);
        let snapshot = scanner.peek().and_then(|it| scanner.take(it))?;
        Ok(Some(LogChunk::opening(end.as_ref(), &scanner.header, &snapshot)))
    }
}
