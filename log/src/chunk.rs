//! Splits a log into the chunks that replication sends. A chunk is the smallest unit that leaves a
//! [`Mirror`](crate::Mirror) valid: one record, or a segment's end record together with the next
//! segment's header and snapshot.

use std::collections::VecDeque;

use bytes::Bytes;
use tp_proto::position::Position;
use tp_proto::record::{Anchor, Kind, Record, envelope_checksum};

use crate::commit::{Commit, CommitPoint, Step};
use crate::error::{LogError, Result};
use crate::scanner::Scanner;
use crate::segment::{self, HEADER_BYTES, Header, SegmentName};
use crate::{Access, Storage};

#[derive(Clone, Debug)]
pub struct LogChunk {
    /// The end record and segment header, if `record` is a segment's opening snapshot.
    prefix: Bytes,
    record: Bytes,
    pub starts_segment: bool,
    /// Its last record, and the position after that.
    pub last: Anchor,
    pub next: Position,
}

impl LogChunk {
    /// The chunk for a record at this offset of this segment.
    pub fn new(record: &Record, segment: u64, offset: u32) -> Self {
        let last = Anchor { segment, offset, checksum: envelope_checksum(record.bytes()) };
        let (next, record) = (record.envelope().next(), record.bytes().clone());
        Self { prefix: Bytes::new(), record, starts_segment: false, last, next }
    }

    fn opening(end: Option<&Record>, header: &Header, snapshot: &Record) -> Self {
        let prefix = [end.map_or(&[][..], |it| it.bytes()), &header.encode()].concat().into();
        let chunk = Self::new(snapshot, header.number, HEADER_BYTES as u32);
        Self { prefix, starts_segment: true, ..chunk }
    }

    #[inline]
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.prefix, &self.record]
    }

    #[expect(clippy::len_without_is_empty)]
    #[inline]
    pub fn len(&self) -> usize {
        self.prefix.len() + self.record.len()
    }
}

impl Commit {
    /// Splits the commit into chunks. `before` is the previous commit's point.
    pub fn chunks(&self, before: CommitPoint) -> impl Iterator<Item = LogChunk> {
        self.steps.iter().scan((before.anchor.segment, before.offset), |(segment, offset), step| {
            let chunk = match step {
                Step::Append(record) => LogChunk::new(record, *segment, *offset),
                Step::Rotate { end, header, snapshot } => {
                    LogChunk::opening(Some(end), header, snapshot)
                }
            };
            (*segment, *offset) =
                (chunk.last.segment, chunk.last.offset + chunk.record.len() as u32);
            Some(chunk)
        })
    }
}

/// Reads the chunks of a recovered log that is not being written.
pub struct ChunkReader<S: Storage> {
    storage: S,
    scanner: Option<Scanner<S::File>>,
    later: VecDeque<SegmentName>,
    bytes: u64,
}

impl<S: Storage> ChunkReader<S> {
    /// Starts after the record `after`, or at the start of the log if that is the default anchor.
    pub fn open(storage: S, after: Anchor) -> Result<Self> {
        let mut later: VecDeque<_> = segment::list(&storage)?.into();
        later.retain(|it| it.number >= after.segment);
        let size = |name: &SegmentName| Scanner::open(&storage, *name, Access::Read)?.size();
        let (mut bytes, mut scanner) = (later.iter().map(size).sum::<Result<u64, _>>()?, None);
        if after != Anchor::default() {
            let unjoined = || LogError::DivergedFromJetStream(storage.path().into());
            let name =
                later.pop_front().filter(|it| it.number == after.segment).ok_or_else(unjoined)?;
            let scanner = scanner.insert(Scanner::open(&storage, name, Access::Read)?);
            let boundary = scanner.find(after)?.ok_or_else(unjoined)?;
            scanner.go_to(boundary);
            bytes -= u64::from(boundary.offset);
        }
        Ok(Self { storage, scanner, later, bytes })
    }

    /// The number of bytes that were left to read when it was opened.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns the next chunk, or `None` once the record `last` has been read.
    pub fn read(&mut self, last: Anchor) -> Result<Option<LogChunk>> {
        let mut end = None;
        if let Some(scanner) = &mut self.scanner {
            let (boundary, segment) = (scanner.boundary(), scanner.header.number);
            if boundary.last == last {
                return Ok(None);
            }
            let record = scanner.next_record()?;
            if record.envelope().kind != Kind::End {
                return Ok(Some(LogChunk::new(&record, segment, boundary.offset)));
            }
            end = Some(record);
        }
        let name =
            self.later.pop_front().ok_or_else(|| LogError::NoLog(self.storage.path().into()))?;
        let scanner = self.scanner.insert(Scanner::open(&self.storage, name, Access::Read)?);
        let snapshot = scanner.next_record()?;
        Ok(Some(LogChunk::opening(end.as_ref(), &scanner.header, &snapshot)))
    }
}
