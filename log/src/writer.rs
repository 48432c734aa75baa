//! Carrying out commits. One flush covers all that was pushed before it, with one sync.
//!
//! A new segment is made in three steps, so that recovery can tell a segment that was never made
//! from one that has gone missing:
//!
//! 1. The segment is written and synced as a draft.
//! 2. The old segment gets its end record, and is synced. From here, the new one counts as made.
//! 3. The draft is renamed.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::path::PathBuf;

use tp_proto::record::Record;

use crate::checkpoint;
use crate::commit::{Commit, Point, Step, Tail, Ticket};
use crate::error::{Context, LogError};
use crate::segment::{self, HEADER_BYTES, Header};
use crate::storage::{File, Storage};

/// What a flush achieved.
#[derive(Debug, Default)]
pub struct Flushed {
    /// How far the log is now durable, if that has moved.
    pub durable: Option<Point>,
    /// Why the rest could not be written. It is kept, and the next flush tries it again.
    pub blocked: Option<LogError>,
}

enum Work {
    Step(Step),
    Reach(Point),
}

/// The doing half of an open log.
pub struct Writer<S: Storage> {
    storage: S,
    file: S::File,
    path: PathBuf,
    offset: u64,
    unsynced: bool,
    /// The next segment, between the steps that make it.
    draft: Option<S::File>,
    queue: VecDeque<Work>,
    checkpoint: Option<(Ticket, Vec<u8>)>,
    durable: Ticket,
}

impl<S: Storage> Writer<S> {
    pub(crate) fn resume(storage: S, file: S::File, tail: &Tail) -> Self {
        Self {
            path: tail.header.name().path(&storage),
            storage,
            file,
            offset: tail.offset.into(),
            unsynced: false,
            draft: None,
            queue: VecDeque::new(),
            checkpoint: None,
            durable: Ticket::default(),
        }
    }

    /// Queues a commit. Commits must come in the order in which the sequencer gave them.
    pub fn push(&mut self, commit: Commit) {
        self.queue.extend(commit.steps.into_iter().map(Work::Step));
        self.queue.push_back(Work::Reach(commit.point));
        if let Some(bytes) = commit.checkpoint {
            self.checkpoint = Some((commit.point.ticket, bytes));
        }
    }

    /// Writes and syncs what is queued. After an error, the writer must not be used again.
    pub fn flush(&mut self) -> Result<Flushed, LogError> {
        let mut flushed = Flushed::default();
        match self.write_queue(&mut flushed.durable) {
            Err(error @ LogError::Io { .. }) => flushed.blocked = Some(error),
            other => other?,
        }
        if let Some(point) = flushed.durable {
            self.sync()?;
            self.durable = point.ticket;
        }
        Ok(flushed)
    }

    /// Writes the newest checkpoint, once what it describes is durable. This is apart from
    /// [`Self::flush`] so that acknowledgements need not wait for it.
    ///
    /// An [`LogError::Io`] costs only that checkpoint. Any other error is the writer's end.
    pub fn checkpoint(&mut self) -> Result<(), LogError> {
        match self.checkpoint.take_if(|(ticket, _)| *ticket <= self.durable) {
            Some((_, bytes)) => checkpoint::write(&self.storage, &bytes),
            None => Ok(()),
        }
    }

    fn write_queue(&mut self, reached: &mut Option<Point>) -> Result<(), LogError> {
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
    fn write_run(&mut self, reached: &mut Option<Point>) -> Result<(), LogError> {
        let (mut parts, mut point, mut taken) = (Vec::new(), *reached, 0);
        for work in &self.queue {
            match work {
                Work::Step(Step::Append(record)) => parts.push(IoSlice::new(record.bytes())),
                Work::Step(Step::Rotate { .. }) => break,
                Work::Reach(next) => point = Some(*next),
            }
            taken += 1;
        }
        if !parts.is_empty() {
            let bytes: usize = parts.iter().map(|part| part.len()).sum();
            self.unsynced = true;
            self.file.write_at(self.offset, &mut parts).context("write", &self.path)?;
            self.offset += bytes as u64;
        }
        self.queue.drain(..taken);
        *reached = point;
        Ok(())
    }

    /// Can be called again after an I/O error in any of its steps.
    fn rotate(&mut self, end: &Record, header: Header, snapshot: &Record) -> Result<(), LogError> {
        let name = header.name();
        if self.draft.is_none() {
            let parts = [&header.encode()[..], snapshot.bytes()];
            self.draft = Some(segment::write_draft(&self.storage, &name.draft(), &parts)?);
            self.storage.sync().sync_context(self.storage.path())?;
        }
        self.unsynced = true;
        let mut parts = [IoSlice::new(end.bytes())];
        self.file.write_at(self.offset, &mut parts).context("write", &self.path)?;
        self.sync()?;
        segment::install(&self.storage, name)?;
        if let Some(file) = self.draft.take() {
            (self.file, self.path) = (file, name.path(&self.storage));
            self.offset = (HEADER_BYTES + snapshot.bytes().len()) as u64;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), LogError> {
        if std::mem::take(&mut self.unsynced) {
            self.file.sync().sync_context(&self.path)?;
        }
        Ok(())
    }
}
