//! Describes a stream's days, what has been archived of them, and ranges of header times.

use std::ops::Range;

use minicbor::{Decode, Encode};

use crate::calendar::Date;
use crate::position::{Bookmark, Cursor, Epoch, Position, StreamId};
use crate::table::Table;
use crate::time::Timestamp;

/// The header times from `from` up to, and not at, `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Between {
    #[n(0)]
    pub from: Timestamp,
    #[n(1)]
    pub until: Timestamp,
}

impl Between {
    #[inline]
    pub fn contains(self, time: Timestamp) -> bool {
        self.from <= time && time < self.until
    }

    /// Whether it has any of the times from `earliest` to `latest`.
    pub fn overlaps(self, earliest: Timestamp, latest: Timestamp) -> bool {
        self.from <= latest && earliest < self.until
    }
}

/// What lies between two rolls, as far as the log still has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct DaySpan {
    /// That of the roll which ends it. The open day has none.
    #[n(0)]
    pub date: Option<Date>,
    #[n(1)]
    pub start: Cursor,
    /// Just after that roll, or the end of what is synced.
    #[n(2)]
    pub end: Cursor,
    /// False if its first messages have been removed, or an earlier part of its date.
    #[n(3)]
    pub is_whole: bool,
}

impl DaySpan {
    pub fn positions(&self) -> Range<Position> {
        self.start.next..self.end.next
    }
}

/// A day that has messages, and that the archiver has reported as done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ArchivedDay {
    #[n(0)]
    pub date: Date,
    #[n(1)]
    pub first: Position,
    #[n(2)]
    pub next: Position,
    /// The range of its header times.
    #[n(3)]
    pub earliest: Timestamp,
    #[n(4)]
    pub latest: Timestamp,
}

/// What a log knows of its archive.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Archived {
    /// Every day that ends at or before this is archived.
    #[n(0)]
    pub end: Cursor,
    /// The newest of those days, oldest first.
    #[n(1)]
    pub days: Vec<ArchivedDay>,
}

/// All that a worker says of its days.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct DayList {
    /// Oldest first. The last is the open day.
    #[n(0)]
    pub days: Vec<DaySpan>,
    #[n(1)]
    pub history: History,
    /// The `logged` time of the newest message or roll that has been removed, if any has.
    #[n(2)]
    pub removed_until: Option<Timestamp>,
    /// The stream's `archive.path`.
    #[n(3)]
    pub archive: Option<String>,
    #[n(4)]
    pub archived: Option<Archived>,
}

impl DayList {
    /// The first position that the log has.
    pub fn oldest(&self) -> Position {
        self.days.first().map_or(Position::FIRST, |day| day.start.next)
    }

    pub fn is_archived(&self, day: &DaySpan) -> bool {
        day.date.is_some() && self.archived.as_ref().is_some_and(|it| day.end <= it.end)
    }

    /// The positions that were removed with no archived day to account for them, and that may have
    /// had header times from `from` on. A message is taken to be no later than what came after it.
    pub fn unarchived_losses(&self, from: Timestamp) -> Vec<Range<Position>> {
        let Some(removed) = self.removed_until.filter(|&it| from <= it) else { return Vec::new() };
        let (oldest, mut next, mut lost) = (self.oldest(), Position::FIRST, Vec::new());
        for day in self.archived_before(oldest) {
            lost.extend((from < day.earliest.min(removed)).then_some(next..day.first));
            next = day.next;
        }
        lost.push(next..oldest);
        lost.retain(|it| !it.is_empty());
        lost
    }

    /// The archived days that have messages before `position`.
    pub fn archived_before(&self, position: Position) -> impl Iterator<Item = &ArchivedDay> {
        self.archived.iter().flat_map(|it| &it.days).filter(move |day| day.first < position)
    }
}

/// Which run of a worker wrote each position. An epoch and a position identify a message, even among
/// logs that have been restored from each other's backups.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct History {
    #[n(0)]
    pub stream: StreamId,
    /// Each epoch that is remembered, with its first position, oldest first.
    #[n(1)]
    pub epochs: Vec<(Epoch, Position)>,
}

/// Consecutive positions that one epoch wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EpochSpan {
    pub epoch: Epoch,
    pub positions: Range<Position>,
}

impl History {
    pub fn bookmark(&self, cursor: Cursor) -> Bookmark {
        let epoch = self.epochs.last().map(|it| it.0).unwrap_or_default();
        Bookmark { stream: self.stream, epoch, cursor }
    }

    /// Splits positions by epoch. Those whose epoch is forgotten get the stream's id in its place.
    pub fn split(&self, positions: Range<Position>) -> impl Iterator<Item = EpochSpan> {
        let forgotten = (Epoch(self.stream.0), Position::FIRST);
        let ends = self.epochs.iter().map(|it| it.1).chain([Position::LAST]);
        let spans = [forgotten].into_iter().chain(self.epochs.iter().copied()).zip(ends);
        let clip = move |((epoch, first), next): ((Epoch, Position), Position)| EpochSpan {
            epoch,
            positions: first.max(positions.start)..next.min(positions.end),
        };
        spans.map(clip).filter(|it| !it.positions.is_empty())
    }

    /// The parts of a span of the log `stream` at which this log has had the same messages.
    pub fn shared(&self, stream: StreamId, span: &EpochSpan) -> Vec<Range<Position>> {
        let is_same = |own: &EpochSpan| {
            own.epoch == span.epoch || (own.epoch.0 == stream.0 && stream == self.stream)
        };
        self.split(span.positions.clone()).filter(is_same).map(|it| it.positions).collect()
    }
}

/// Checks that a table has no column that query tools would confuse with one of the archive's own.
pub fn check_archivable(table: &Table) -> Result<(), String> {
    const OWN: [&str; 6] = ["date", "_position", "_time", "_topic", "_origin", "_id"];
    let mut names = table.columns().iter().map(|column| column.name());
    let taken = names.find(|name| OWN.iter().any(|own| own.eq_ignore_ascii_case(name)));
    taken.map_or(Ok(()), |name| {
        Err(format!(
            "the column {name:?} of table {:?} has a name that the archive gives to one of its own; \
             rename it, which for a table that has rows means declaring a new one and trimming \
             the old one's days",
            table.name()
        ))
    })
}
