//! Reads the log files for subscribers that cannot read them directly, which is a *served* replay.
//!
//! Reading, checking and filtering happen on the replay thread, so the network thread only sends.
//!
//! No replay waits for memory that another replay's slow subscriber holds. The reading budget is
//! released at the first write. What the socket does not take then moves to a second budget, or is
//! dropped and [read again](Chunk). A large record is whole only on the replay thread, to be
//! checked.

mod chunk;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tp_log::{Directory, LogError, Reader, Storage};
use tp_proto::batch::Selector;
use tp_proto::position::{Cursor, Position, StreamId};
use tp_proto::record::Kind;
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;
use tp_runtime::server::{MemoryBudget, Reservation};

use self::chunk::Chunk;
use crate::budget::{REPLAY_BYTES, REPLAY_HELD_BYTES};
use crate::fan_out::selection::{RecordSelector, Selection};

/// The most that is read at a time, unless one record is larger.
pub(crate) const CHUNK_BYTES: usize = 768 << 10;

/// What all of a stream's replays share.
#[derive(Clone)]
pub(crate) struct Replays {
    directory: Directory,
    stream: StreamId,
    reading: MemoryBudget,
    held: MemoryBudget,
}

/// The memory that some records of a replay take. Keep it for as long as them.
pub(crate) struct ReplayMemory {
    _memory: Reservation,
    /// The budget that it must move to before waiting for a subscriber.
    hold_budget: Option<MemoryBudget>,
}

impl ReplayMemory {
    /// Tries to move to that budget, and returns whether the records may be kept during a wait.
    pub fn hold(&mut self) -> bool {
        if let Some(held) = self.hold_budget.as_ref().and_then(|it| it.try_reserve(CHUNK_BYTES)) {
            *self = Self { _memory: held, hold_budget: None };
        }
        self.hold_budget.is_none()
    }
}

/// The next frame of a replay.
pub(crate) struct ReplayFrame {
    /// For a large record, this holds only the first slice.
    pub selection: Selection,
    pub chunk: Arc<Chunk>,
    pub memory: ReplayMemory,
}

/// One subscriber's replay.
pub(crate) struct Replay {
    replays: Replays,
    filters: Arc<Filters>,
    /// `None` while it is on the replay thread.
    reader: Option<Reader<Directory>>,
}

impl Replays {
    pub fn new(directory: Directory, stream: StreamId) -> Self {
        let (reading, held) =
            (MemoryBudget::new(REPLAY_BYTES), MemoryBudget::new(REPLAY_HELD_BYTES));
        Self { directory, stream, reading, held }
    }

    pub fn begin(&self, filters: Arc<Filters>) -> Replay {
        Replay { replays: self.clone(), filters, reader: None }
    }

    async fn reserve(&self) -> ReplayMemory {
        let hold_budget = Some(self.held.clone());
        ReplayMemory { _memory: self.reading.reserve(CHUNK_BYTES).await, hold_budget }
    }
}

impl Replay {
    /// Reads about `bytes` from `from` on.
    pub async fn read(
        &mut self,
        from: Cursor,
        until: Cursor,
        bytes: usize,
    ) -> Result<ReplayFrame, LogError> {
        let memory = self.replays.reserve().await;
        self.read_chunk(from..until, bytes, memory).await
    }

    /// As [`Self::read`], while the previous chunk is being sent. It does not wait for memory, and
    /// ignores an error, which `read` will meet again.
    pub async fn read_ahead(&mut self, from: Cursor, until: Cursor) -> Option<ReplayFrame> {
        let held = self.replays.held.try_reserve(CHUNK_BYTES)?;
        let memory = ReplayMemory { _memory: held, hold_budget: None };
        self.read_chunk(from..until, CHUNK_BYTES, memory).await.ok()
    }

    /// Returns more of a frame that has been begun, from its offset `at` on.
    pub async fn read_again(
        &self,
        chunk: &Arc<Chunk>,
        at: usize,
    ) -> io::Result<(Bytes, ReplayMemory)> {
        let memory = self.replays.reserve().await;
        let (chunk, directory, filters) =
            (chunk.clone(), self.replays.directory.clone(), self.filters.clone());
        Ok((on_replay_thread(move || chunk.read_again(&directory, &filters, at)).await?, memory))
    }

    /// Closes the segment during a stall, since an open file keeps its space even once deleted.
    pub fn close_file(&mut self) {
        self.reader = None;
    }

    /// Returns the cursor before the first record after `from` that was logged at `time` or later.
    pub async fn find_time(
        &mut self,
        from: Cursor,
        until: Cursor,
        time: Timestamp,
    ) -> Result<Cursor, LogError> {
        self.with_reader(move |reader, _| reader.find_time(from, until, time)).await
    }

    /// Counts up to `most` matching messages among `positions`, and gives the position of the next
    /// one, or else the end.
    pub async fn count(
        &mut self,
        positions: Range<Position>,
        most: u64,
    ) -> Result<(u64, Position), LogError> {
        let mut tally = Count { counted: 0, most, positions };
        while !tally.positions.is_empty() {
            tally = self.with_reader(move |reader, filters| tally.advance(reader, filters)).await?;
        }
        Ok((tally.counted, tally.positions.end))
    }

    async fn read_chunk(
        &mut self,
        Range { start: from, end: until }: Range<Cursor>,
        bytes: usize,
        memory: ReplayMemory,
    ) -> Result<ReplayFrame, LogError> {
        let directory = self.replays.directory.clone();
        self.with_reader(move |reader, filters| {
            let records = reader.read(from, until, bytes)?;
            let mut selection =
                RecordSelector::default().select(from, &records, filters, usize::MAX);
            let chunk = Chunk::new(reader, &records, &selection)
                .ok_or_else(|| LogError::OtherLog(directory.path().to_owned()))?;
            if chunk.source_bytes() > CHUNK_BYTES && chunk.bytes > 0 {
                let whole =
                    Selection { records: std::mem::take(&mut selection.records), ..selection };
                selection.records.push(chunk::slice(whole, 0));
            }
            Ok(ReplayFrame { selection, chunk: Arc::new(chunk), memory })
        })
        .await
    }

    async fn with_reader<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Reader<Directory>, &Filters) -> T + Send + 'static,
    ) -> T {
        let open = || Reader::new(self.replays.directory.clone(), self.replays.stream);
        let mut reader = self.reader.take().unwrap_or_else(open);
        let filters = self.filters.clone();
        let (value, reader) = on_replay_thread(move || (work(&mut reader, &filters), reader)).await;
        self.reader = Some(reader);
        value
    }
}

/// A count that is under way. It goes a chunk at a time, so that other replays get their turns.
struct Count {
    counted: u64,
    most: u64,
    /// Those still to look at.
    positions: Range<Position>,
}

impl Count {
    fn advance(
        mut self,
        reader: &mut Reader<Directory>,
        filters: &Filters,
    ) -> Result<Self, LogError> {
        let (from, until) = (Cursor::at(self.positions.start), Cursor::at(self.positions.end));
        let mut selector = Selector::default();
        // Rolls are of no interest, and so the read begins after any at this position.
        for record in reader.read(Cursor { roll: u64::MAX, ..from }, until, CHUNK_BYTES)? {
            let envelope = record.envelope();
            selector.restart();
            while envelope.kind == Kind::Batch
                && let Ok(Some(slot)) = selector.next(record.body(), filters)
            {
                let position = envelope.position.plus(slot.offset.into());
                match self.positions.contains(&position) {
                    true if self.counted == self.most => self.positions.end = position,
                    true => self.counted += 1,
                    false => {}
                }
            }
            self.positions.start = self.positions.start.max(envelope.next());
        }
        Ok(self)
    }
}

pub(crate) async fn on_replay_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        // A panic aborts the process, so this is the runtime shutting down.
        Err(_) => std::future::pending().await,
    }
}
