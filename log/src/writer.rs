//! Writes the sequencer's commits to segment files. Write and fsync are separate calls, so that one
//! thread can write the next batches while another syncs the last.
//!
//! A new segment is made in three steps, so that recovery can tell a segment that was never made
//! from one that has gone missing:
//!
//! 1. The segment is written and synced under a temporary name.
//! 2. The old segment gets its end record, and is synced. From here, the new one counts as made.
//! 3. The temporary file is renamed.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;

use tp_proto::position::Position;
use tp_proto::record::Record;

use crate::commit::{Commit, CommitPoint, Step};
use crate::error::{Context, LogError, Result};
use crate::files::{sync_directory, write_temp};
use crate::open_segment::OpenSegment;
use crate::reserve::Reserve;
use crate::segment::{self, HEADER_BYTES, Header};
use crate::segment_list::Tail;
use crate::storage::{File, Storage};

pub struct Written<F> {
    /// How far the log is now written, if that has moved.
    pub unsynced: Option<Unsynced<F>>,
    /// Why the rest could not be written. It is kept, and the next write tries it again.
    pub blocked: Option<LogError>,
}

/// A commit point that is written but not synced. Syncing it covers all earlier ones.
pub struct Unsynced<F> {
    segment: Arc<OpenSegment<F>>,
    point: CommitPoint,
}

impl<F: File> Unsynced<F> {
    pub fn point(&self) -> CommitPoint {
        self.point
    }

    /// Fsyncs the segment, and returns the point, which is now durable. An error is fatal.
    pub fn sync(self) -> Result<CommitPoint> {
        self.segment.sync(Some(self.point)).map(|()| self.point)
    }
}

enum Work {
    Step(Step),
    Point(CommitPoint),
}

/// The I/O side of an open log.
pub struct Writer<S: Storage> {
    storage: S,
    segment: Arc<OpenSegment<S::File>>,
    offset: u64,
    /// The next segment's file, while a rotation is in progress.
    temp_file: Option<S::File>,
    /// Whether that rotation has written the end record.
    has_end: bool,
    queue: VecDeque<Work>,
    reserve: Reserve,
    reserve_bytes: u64,
}

impl<S: Storage> Writer<S> {
    pub(crate) fn resume(storage: S, file: S::File, tail: &Tail, next: Position) -> Result<Self> {
        let (mut last, length) = (Vec::new(), (tail.offset - tail.last.offset) as usize);
        let read = file.read_at(tail.last.offset.into(), length, &mut last);
        read.context("read", &tail.header.name().path(&storage))?;
        let segment = OpenSegment::new(&storage, file, tail.header, (&last, tail.offset), next);
        Ok(Self {
            storage,
            segment,
            offset: tail.offset.into(),
            temp_file: None,
            has_end: false,
            queue: VecDeque::new(),
            reserve: Reserve::default(),
            reserve_bytes: 0,
        })
    }

    pub fn storage(&self) -> &S {
        &self.storage
    }

    /// Queues a commit. Commits must come in the order in which the sequencer gave them.
    pub fn push(&mut self, commit: Commit) {
        self.queue.extend(commit.steps.into_iter().map(Work::Step));
        self.queue.push_back(Work::Point(commit.point));
        self.reserve_bytes = commit.reserve_bytes;
    }

    /// Checks that the open segment is still the file at its path. An error is fatal.
    pub fn check(&self) -> Result<()> {
        self.segment.check(self.offset)
    }

    /// Writes what is queued. An error is fatal; one that can be retried is in
    /// [`Written::blocked`].
    pub fn write(&mut self) -> Result<Written<S::File>> {
        self.check()?;
        let mut reached = None;
        let mut result = self.write_queue(&mut reached);
        if let Err(LogError::Io { cause, .. }) = &result
            && matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            && self.reserve.release(&self.storage)
        {
            result = self.write_queue(&mut reached);
        } else if result.is_ok() {
            self.reserve.hold(&self.storage, self.reserve_bytes);
        }
        let blocked = match result {
            Err(error @ LogError::Io { .. }) => Some(error),
            other => other.map(|()| None)?,
        };
        let unsynced = reached.map(|point| Unsynced { segment: self.segment.clone(), point });
        Ok(Written { unsynced, blocked })
    }

    fn write_queue(&mut self, reached: &mut Option<CommitPoint>) -> Result<()> {
        loop {
            self.write_run(reached)?;
            let Some(Work::Step(Step::Rotate { end, header, snapshot })) = self.queue.front()
            else {
                return Ok(());
            };
            self.rotate(&end.clone(), *header, &snapshot.clone())?;
            self.queue.pop_front();
        }
    }

    /// Writes everything up to the next rotation, in one call.
    fn write_run(&mut self, reached: &mut Option<CommitPoint>) -> Result<()> {
        let (mut parts, mut point, mut taken) = (Vec::new(), *reached, 0);
        for work in &self.queue {
            match work {
                Work::Step(Step::Append(record)) => parts.push(IoSlice::new(record.bytes())),
                Work::Step(Step::Rotate { .. }) => break,
                Work::Point(next) => point = Some(*next),
            }
            taken += 1;
        }
        self.offset = self.segment.append(self.offset, &mut parts)?;
        self.queue.drain(..taken);
        *reached = point;
        Ok(())
    }

    /// Can be called again after an I/O error in any of its steps.
    fn rotate(&mut self, end: &Record, header: Header, snapshot: &Record) -> Result<()> {
        let name = header.name();
        if self.temp_file.is_none() {
            let parts = [&header.encode()[..], snapshot.bytes()];
            self.temp_file = Some(write_temp(&self.storage, &name.temp_file(), &parts)?);
            sync_directory(&self.storage)?;
        }
        // Writing it again would put back the very bytes whose absence shows a truncation.
        if !self.has_end {
            self.offset = self.segment.append(self.offset, &mut [IoSlice::new(end.bytes())])?;
            self.has_end = true;
        }
        self.segment.sync(None)?;
        segment::install(&self.storage, name)?;
        // No later sync looks at the old segment, though it may acknowledge what that holds.
        self.check()?;
        if let Some(file) = self.temp_file.take() {
            (self.offset, self.has_end) = ((HEADER_BYTES + snapshot.bytes().len()) as u64, false);
            let synced = (&snapshot.bytes()[..], self.offset as u32);
            self.segment = OpenSegment::new(&self.storage, file, header, synced, header.start.next);
        }
        Ok(())
    }
}
