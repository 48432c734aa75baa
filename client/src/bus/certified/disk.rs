//! Does the file I/O of a certified ledger. It runs the writes, fsyncs and reads that `ledger` asks
//! for, on the calling thread.

use std::collections::VecDeque;

use tp_log::{Commit, CommitPoint, LogError, Maintenance, Reader, Storage, Writer};
use tp_proto::position::{Cursor, StreamId};
use tp_proto::record::Record;

/// How much is read for one retransmit request.
const READ_BYTES: usize = 1 << 20;

/// How many listeners that are catching up keep their place in the files.
const MAX_READERS: usize = 8;

/// Work for a [`Disk`].
pub struct Job {
    pub(super) commit: Option<Commit>,
    pub(super) maintenance: Maintenance,
    pub(super) read: Option<Read>,
}

pub(super) struct Read {
    pub listener: String,
    pub from: Cursor,
    pub until: Cursor,
}

/// What became of a [`Job`].
pub struct Outcome {
    /// An error here is fatal to the ledger.
    pub(super) synced: Result<Option<CommitPoint>, LogError>,
    /// Why the rest could not be written. The next job tries it again.
    pub(super) blocked: Option<LogError>,
    pub(super) free_bytes: u64,
    pub(super) records: Option<Result<Vec<Record>, LogError>>,
}

/// A ledger's files.
pub struct Disk<S: Storage> {
    writer: Writer<S>,
    id: StreamId,
    maintenance: Maintenance,
    readers: VecDeque<(String, Reader<S>)>,
}

impl<S: Storage + Clone> Disk<S> {
    pub(super) fn new(writer: Writer<S>, id: StreamId) -> Self {
        Self { writer, id, maintenance: Maintenance::default(), readers: VecDeque::new() }
    }

    /// Does a job on this thread.
    pub fn run(&mut self, Job { commit, maintenance, read }: Job) -> Outcome {
        let records = read.map(|read| self.read(read));
        commit.into_iter().for_each(|commit| self.writer.push(commit));
        // A reader would keep the space of a segment that has been removed. The one just used is in
        // a segment that is still needed.
        if !maintenance.is_empty() {
            self.readers.truncate(records.is_some().into());
        }
        self.maintenance.merge(maintenance);
        let mut blocked = None;
        let synced = self.write(&mut blocked);
        if let Err(LogError::Lost(loss)) = &synced {
            loss.record(self.writer.storage());
        }
        Outcome { synced, blocked, free_bytes: self.free_bytes(), records }
    }

    pub(super) fn free_bytes(&self) -> u64 {
        self.writer.storage().space().map_or(u64::MAX, |disk| disk.free_bytes)
    }

    fn write(&mut self, blocked: &mut Option<LogError>) -> Result<Option<CommitPoint>, LogError> {
        match self.maintenance.run(self.writer.storage()) {
            Ok(()) | Err(LogError::Io { .. }) => {}
            Err(error) => return Err(error),
        }
        let written = self.writer.write()?;
        *blocked = written.blocked;
        written.unsynced.map(|it| it.sync()).transpose()
    }

    fn read(&mut self, Read { listener, from, until }: Read) -> Result<Vec<Record>, LogError> {
        let kept = self.readers.iter().position(|(name, _)| *name == listener);
        let mut reader = match kept.and_then(|index| self.readers.remove(index)) {
            Some((_, reader)) => reader,
            None => Reader::new(self.writer.storage().clone(), self.id),
        };
        let records = reader.read(from, until, READ_BYTES)?;
        self.readers.truncate(MAX_READERS - 1);
        self.readers.push_front((listener, reader));
        Ok(records)
    }
}
