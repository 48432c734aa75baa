//! Defines what the sequencer hands to the writer, a [`Commit`] of records to append, and the
//! [`CommitPoint`] with which the writer reports how far the log is written or synced.

use tp_proto::position::Cursor;
use tp_proto::record::{Anchor, Record};

use crate::segment::Header;

/// A record's sequence number since the log was opened. The record is durable once the synced
/// [`CommitPoint::ticket`] has reached it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);

/// The log as it stands just after one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommitPoint {
    pub ticket: Ticket,
    pub head: Cursor,
    pub anchor: Anchor,
    /// The offset at which the `anchor` record ends.
    pub(crate) offset: u32,
}

/// Work for the [`Writer`](crate::Writer).
#[derive(Debug)]
pub struct Commit {
    pub(crate) steps: Vec<Step>,
    /// The end of the log after these steps.
    pub(crate) point: CommitPoint,
    pub(crate) reserve_bytes: u64,
}

impl Commit {
    pub fn point(&self) -> CommitPoint {
        self.point
    }

    /// The size of what it appends, unless it also begins a segment.
    pub fn appended_bytes(&self) -> Option<usize> {
        let rotates = self.steps.iter().any(|step| matches!(step, Step::Rotate { .. }));
        (!rotates).then(|| self.records().map(|it| it.bytes().len()).sum())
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
