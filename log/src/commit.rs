//! What passes between the sequencer and the writer, and how a record gets its place in a segment.

use tp_proto::position::Cursor;
use tp_proto::record::{Anchor, Envelope, Kind, Record, envelope_checksum};

use crate::segment::{HEADER_BYTES, Header};
use crate::state::{self, State};

/// Counts the records since the log was opened. A record is durable once [`CommitPoint::ticket`] has
/// reached its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);

/// The log as it stands just after one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitPoint {
    pub ticket: Ticket,
    pub head: Cursor,
    /// That record.
    pub anchor: Anchor,
    /// The offset at which it ends.
    pub(crate) offset: u32,
}

/// Work for the [`Writer`](crate::Writer).
#[derive(Debug)]
pub struct Commit {
    pub(crate) steps: Vec<Step>,
    /// Where the steps lead.
    pub(crate) point: CommitPoint,
    pub(crate) reserve_bytes: u64,
}

impl Commit {
    pub fn point(&self) -> CommitPoint {
        self.point
    }

    /// The size of what it appends, unless it also begins a segment.
    pub fn appended_bytes(&self) -> Option<usize> {
        let size = |step: &Step| match step {
            Step::Append(record) => Some(record.bytes().len()),
            Step::Rotate { .. } => None,
        };
        self.steps.iter().map(size).sum()
    }

    /// The records that it appends.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.steps.iter().filter_map(|step| match step {
            Step::Append(record) => Some(record),
            Step::Rotate { .. } => None,
        })
    }
}

#[derive(Debug)]
pub(crate) enum Step {
    Append(Record),
    /// Closes the segment with `end`, and begins the next.
    Rotate {
        end: Record,
        header: Header,
        snapshot: Record,
    },
}

/// The end of a segment that is being written.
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
        let last = Anchor { segment: header.number, offset: 0, checksum: header.checksum() };
        let mut tail = Self::resume(header, 0, HEADER_BYTES as u32, last);
        let body = state::encode(state);
        let envelope = Envelope {
            position: header.start.next,
            logged: state.logged,
            ..Envelope::new(Kind::Snapshot, &body)
        };
        let snapshot = tail.place(envelope, |envelope| Record::new(envelope, &body));
        tail.records_start = tail.offset;
        (tail, snapshot)
    }

    /// Goes on with a segment that is synced up to `offset`.
    pub fn resume(header: Header, records_start: u32, offset: u32, last: Anchor) -> Self {
        Self { header, place_key: header.place_key(), records_start, offset, last, synced: offset }
    }

    /// Ties an envelope to the end of the segment, and moves on past the record made from it.
    pub fn place(&mut self, envelope: Envelope, make: impl FnOnce(Envelope) -> Record) -> Record {
        let record = make(Envelope {
            previous: self.last.checksum,
            place: self.place_key ^ self.offset,
            synced: self.synced,
            ..envelope
        });
        self.pass(&record);
        record
    }

    /// Moves on past a record that belongs at the end.
    #[inline]
    pub fn pass(&mut self, record: &Record) {
        let checksum = envelope_checksum(record.bytes());
        self.last = Anchor { segment: self.header.number, offset: self.offset, checksum };
        self.offset += record.bytes().len() as u32;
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
