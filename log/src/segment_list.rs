//! In-memory bookkeeping of an open log's segments: the closed ones, and the write offset in the
//! newest. The sequencer and the mirror both use it. It does no I/O.

use std::collections::VecDeque;

use tp_proto::position::{Cursor, Position};
use tp_proto::record::{Anchor, Envelope, Kind, Record, envelope_checksum};
use tp_proto::stats::Positions;

use crate::commit::{CommitPoint, Ticket};
use crate::segment::{HEADER_BYTES, Header};
use crate::state::{self, State};

/// The header of a segment that has a successor, and the segment's size in bytes.
pub(crate) type ClosedSegment = (Header, u64);

pub(crate) struct SegmentList {
    pub closed: VecDeque<ClosedSegment>,
    pub tail: Tail,
}

impl SegmentList {
    /// Every segment's header, oldest first.
    pub fn headers(&self) -> impl DoubleEndedIterator<Item = Header> {
        self.closed.iter().map(|&(header, _)| header).chain([self.tail.header])
    }

    #[inline]
    pub fn oldest(&self) -> Header {
        self.closed.front().map_or(self.tail.header, |&(header, _)| header)
    }

    pub fn log_bytes(&self) -> u64 {
        self.closed.iter().map(|&(_, bytes)| bytes).sum::<u64>() + u64::from(self.tail.offset)
    }

    /// `next` follows the newest message, and `durable_next` follows the newest synced one.
    pub fn positions(&self, next: Position, durable_next: Position) -> Positions {
        let (min, durable) = (self.oldest().start.next.get(), durable_next.before());
        Positions { min, current: next.before(), next: next.get(), durable }
    }

    /// Closes the open segment, which must have its end record, and continues in `next`.
    pub fn rotate(&mut self, next: Tail) {
        self.closed.push_back((self.tail.header, self.tail.offset.into()));
        self.tail = next;
    }

    /// Drops the oldest closed segments while `may_drop` agrees, given a segment's size and its
    /// successor's header. If any was dropped, returns the number of the oldest that remains.
    pub fn drop_oldest_while(
        &mut self,
        mut may_drop: impl FnMut(u64, Header) -> bool,
    ) -> Option<u64> {
        let successors = self.closed.iter().zip(self.headers().skip(1));
        let count = successors.take_while(|&(&(_, bytes), next)| may_drop(bytes, next)).count();
        self.closed.drain(..count);
        (count > 0).then(|| self.oldest().number)
    }
}

/// The append position in the segment that is being written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tail {
    pub header: Header,
    place_key: u32,
    /// Where its snapshot ends.
    pub records_start: u32,
    pub offset: u32,
    pub last: Anchor,
    /// How much of it is known to be synced.
    pub synced: u32,
}

impl Tail {
    /// Begins a segment with a snapshot of `state`.
    pub fn begin(header: Header, state: &State) -> (Self, Record) {
        let (body, position, logged) = (state::encode(state), header.start.next, state.logged);
        let envelope = Envelope { position, logged, ..Envelope::new(Kind::Snapshot, &body) };
        let mut tail = Self::resume(header, 0, HEADER_BYTES as u32, header.anchor());
        let snapshot = tail.append(envelope, |envelope| Record::new(envelope, &body));
        (Self { records_start: tail.offset, ..tail }, snapshot)
    }

    /// Continues a segment that has only its snapshot, which is synced.
    pub fn after_snapshot(header: Header, snapshot: &Record) -> Self {
        let mut tail = Self::resume(header, 0, HEADER_BYTES as u32, header.anchor());
        tail.advance(snapshot);
        Self::resume(header, tail.offset, tail.offset, tail.last)
    }

    /// Continues a segment that is synced up to `offset`.
    pub fn resume(header: Header, records_start: u32, offset: u32, last: Anchor) -> Self {
        Self { header, place_key: header.place_key(), records_start, offset, last, synced: offset }
    }

    /// Links an envelope to the end of the segment, makes its record, and advances past that.
    pub fn append(&mut self, envelope: Envelope, make: impl FnOnce(Envelope) -> Record) -> Record {
        let record = make(Envelope {
            previous: self.last.checksum,
            place: self.place_key ^ self.offset,
            synced: self.synced,
            ..envelope
        });
        self.advance(&record);
        record
    }

    /// Advances past a record that is already linked to the end.
    #[inline]
    pub fn advance(&mut self, record: &Record) {
        let checksum = envelope_checksum(record.bytes());
        self.last = Anchor { segment: self.header.number, offset: self.offset, checksum };
        self.offset += record.bytes().len() as u32;
    }

    pub fn commit_point(&self, ticket: Ticket, head: Cursor) -> CommitPoint {
        CommitPoint { ticket, head, anchor: self.last, offset: self.offset }
    }

    /// Where a record of this segment belongs.
    pub fn offset_of(&self, record: &Record) -> u32 {
        record.envelope().place ^ self.place_key
    }

    /// Whether a record of this size should go into a new segment. A segment takes at least one,
    /// and at least as many bytes as its snapshot, so that snapshots never fill most of the log.
    pub fn is_full(&self, record_bytes: usize, segment_size: u64) -> bool {
        let limit = segment_size.max(2 * u64::from(self.records_start));
        self.offset > self.records_start && u64::from(self.offset) + record_bytes as u64 > limit
    }
}
