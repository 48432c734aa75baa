//! Sends a subscriber the records that the worker reads from disk for it. It reads ahead for a fast
//! subscriber. For a slow one it drops the unsent records, and reads them again when the socket has
//! room.

use std::time::Duration;

use tokio::time::timeout;
use tp_log::LogError;
use tp_net::{FrameWriter, NetError};
use tp_proto::position::Cursor;

use super::backpressure::write_promptly;
use super::session::SubscriberSession;
use crate::fan_out::selection::Selection;
use crate::replay::{CHUNK_BYTES, Replay, ReplayFrame, ReplayMemory};

/// How long records are kept for a subscriber that takes none. Reading them again costs far less.
const HOLD_TIME: Duration = Duration::from_millis(50);

/// How long a stalled replay keeps its segment open. Finding its offset again takes a search.
const OPEN_TIME: Duration = Duration::from_secs(5);

/// How much is read at a time for a subscriber that was slow, so that little is read in vain.
const SLOW_CHUNK_BYTES: usize = CHUNK_BYTES / 8;

pub(super) struct ServedReplay {
    replay: Replay,
    until: Cursor,
    ahead: Option<ReplayFrame>,
    /// It doubles with each chunk that the subscriber takes promptly.
    chunk_bytes: usize,
}

impl ServedReplay {
    pub fn new(replay: Replay, until: Cursor) -> Self {
        Self { replay, until, ahead: None, chunk_bytes: CHUNK_BYTES }
    }

    pub fn has_read_ahead(&self) -> bool {
        self.ahead.is_some()
    }

    pub async fn read(&mut self, from: Cursor) -> Result<ReplayFrame, LogError> {
        match self.ahead.take() {
            Some(read) => Ok(read),
            None => self.replay.read(from, self.until, self.chunk_bytes).await,
        }
    }

    /// Sends one frame, and gives how far it reaches. It returns `None` if the frame had to be
    /// abandoned, as when retention has removed its segment. The next read then says why.
    pub async fn send(
        &mut self,
        ReplayFrame { mut selection, chunk, memory }: ReplayFrame,
        writer: &mut FrameWriter,
        session: &SubscriberSession,
    ) -> Result<Option<Selection>, NetError> {
        if chunk.bytes == 0 {
            return Ok(Some(selection));
        }
        writer.begin_records(chunk.bytes);
        writer.continue_records(std::mem::take(&mut selection.records));
        let is_keeping_up = self.chunk_bytes == CHUNK_BYTES && writer.records_missing() == 0;
        let reading = async {
            match is_keeping_up && selection.cursor < self.until {
                true => self.replay.read_ahead(selection.cursor, self.until).await,
                false => None,
            }
        };
        let (ahead, was_prompt) = tokio::join!(reading, write(writer, session, memory));
        let mut was_prompt = was_prompt?;
        (self.ahead, self.chunk_bytes) = (ahead, CHUNK_BYTES.min(2 * self.chunk_bytes));
        loop {
            if !was_prompt {
                self.wait_for_room(writer).await?;
            }
            let owed @ 1.. = writer.records_missing() else { return Ok(Some(selection)) };
            match self.replay.read_again(&chunk, chunk.bytes - owed).await {
                Ok((slice, memory)) => {
                    writer.continue_records([slice]);
                    was_prompt = write(writer, session, memory).await?;
                }
                Err(error) => {
                    tracing::debug!(subscriber = session.name(), "cannot finish a frame: {error}");
                    writer.abandon_records();
                    self.replay.close_file();
                    return Ok(None);
                }
            }
        }
    }

    /// Waits for a slow subscriber, with no records in memory.
    async fn wait_for_room(&mut self, writer: &mut FrameWriter) -> Result<(), NetError> {
        (self.ahead, self.chunk_bytes) = (None, SLOW_CHUNK_BYTES);
        if let Ok(flushed) = timeout(OPEN_TIME, writer.flush()).await {
            return flushed;
        }
        self.replay.close_file();
        writer.flush().await
    }
}

/// Returns whether the subscriber took all that was queued. If not, the rest has been recalled.
async fn write(
    writer: &mut FrameWriter,
    session: &SubscriberSession,
    mut memory: ReplayMemory,
) -> Result<bool, NetError> {
    let was_prompt = write_promptly(writer, session, HOLD_TIME, || memory.hold()).await?;
    if !was_prompt {
        writer.recall_records();
    }
    Ok(was_prompt)
}
