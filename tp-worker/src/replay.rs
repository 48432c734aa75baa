//! Replays that the worker serves, for subscribers that cannot read the files themselves.
//!
//! Reading, checking and filtering happen on the replay thread, so the network thread only sends.

use std::sync::Arc;

use tp_log::{Directory, LogError, Reader};
use tp_proto::position::{Cursor, StreamId};
use tp_proto::subject::Filters;

use crate::budget::{Budget, Claim, REPLAY_BYTES};
use crate::pick::{Picked, Picker};

/// How much is read at a time.
const CHUNK_BYTES: usize = 512 << 10;

/// What all of a stream's replays share.
#[derive(Clone)]
pub(crate) struct Replays {
    directory: Directory,
    stream: StreamId,
    memory: Budget,
}

/// One subscriber's replay.
pub(crate) struct Replay {
    replays: Replays,
    filters: Arc<Filters>,
    /// Away while it is on the replay thread.
    reader: Option<Reader<Directory>>,
}

impl Replays {
    pub fn new(directory: Directory, stream: StreamId) -> Self {
        Self { directory, stream, memory: Budget::new(REPLAY_BYTES) }
    }

    pub fn begin(&self, filters: Arc<Filters>) -> Replay {
        Replay { replays: self.clone(), filters, reader: None }
    }

    fn reader(&self) -> Reader<Directory> {
        Reader::new(self.directory.clone(), self.stream)
    }
}

impl Replay {
    /// Reads on from `from`. The claim stands for the memory, so keep it as long as the records.
    pub async fn read(&mut self, from: Cursor, until: Cursor) -> Result<(Picked, Claim), LogError> {
        let mut allowed = CHUNK_BYTES;
        loop {
            let mut claim = self.replays.memory.claim(allowed).await;
            let picked = self.read_chunk(from, until).await?;
            if picked.bytes() <= allowed {
                claim.shrink(picked.bytes());
                return Ok((picked, claim));
            }
            // Waiting for more while holding this would put no bound on either. A large record
            // waits for the overdraft, and so leaves the budget to other replays.
            allowed = usize::MAX;
        }
    }

    async fn read_chunk(&mut self, from: Cursor, until: Cursor) -> Result<Picked, LogError> {
        let mut reader = self.reader.take().unwrap_or_else(|| self.replays.reader());
        let filters = self.filters.clone();
        let (reader, picked) = on_replay_thread(move || {
            let picked = (reader.read(from, until, CHUNK_BYTES))
                .map(|records| Picker::default().pick(from, &records, &filters, usize::MAX));
            (reader, picked)
        })
        .await;
        self.reader = Some(reader);
        picked
    }
}

async fn on_replay_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        // A panic aborts the process, so this is the runtime shutting down.
        Err(_) => std::future::pending().await,
    }
}
