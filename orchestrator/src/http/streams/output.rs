//! Passes an answer to its connection in chunks, at a rate that all answers share.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};
use tp_client::ErrorKind;

use super::query::QueryError;

const CHUNK_BYTES: usize = 16 << 10;

/// What all answers together may take. This also bounds the work that they cause the workers.
const BYTES_PER_SECOND: u32 = 24 << 20;
const BURST_TIME: Duration = Duration::from_millis(20);

/// A reader that takes nothing for this long is dropped.
const STALL_TIME: Duration = Duration::from_secs(60);

/// How many readers of events are sent last values at once, and how many lists of topics are held.
const TURNS: usize = 4;
const TOPIC_LISTS: usize = 2;

#[derive(Debug)]
pub struct Failure(pub StatusCode, pub String);

impl Failure {
    pub fn unavailable(reason: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, reason.to_string())
    }
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::UnknownRoute => {
                let reason = "a stream's routes are topics, last, events, tables and days";
                Self(StatusCode::NOT_FOUND, reason.into())
            }
            QueryError::Invalid(reason) => Self(StatusCode::BAD_REQUEST, reason),
        }
    }
}

impl From<tp_client::Error> for Failure {
    fn from(error: tp_client::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid | ErrorKind::TooLarge => StatusCode::BAD_REQUEST,
            ErrorKind::Denied => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(code, error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

/// What the answers compete for.
pub struct SharedLimits {
    /// When all that has been sent so far has been paid for.
    paid_until: Mutex<Instant>,
    pub turns: Semaphore,
    pub topic_lists: Semaphore,
}

impl Default for SharedLimits {
    fn default() -> Self {
        let [turns, topic_lists] = [TURNS, TOPIC_LISTS].map(Semaphore::new);
        Self { paid_until: Instant::now().into(), turns, topic_lists }
    }
}

type Chunk = Result<Bytes, Failure>;

pub struct Output {
    /// What has been written, and not yet sent.
    pub buffer: Vec<u8>,
    pub limits: Arc<SharedLimits>,
    chunks: mpsc::Sender<Chunk>,
}

impl Output {
    pub fn new(limits: Arc<SharedLimits>) -> (Self, mpsc::Receiver<Chunk>) {
        let (chunks, receiver) = mpsc::channel(1);
        (Self { buffer: Vec::new(), limits, chunks }, receiver)
    }

    /// Resolves once the connection has gone.
    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let chunks = self.chunks.clone();
        async move { chunks.closed().await }
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= CHUNK_BYTES
    }

    /// Waits until the connection can take a chunk. Cancelling the wait loses nothing.
    pub async fn wait_for_room(&self) -> Result<(), Failure> {
        let room = timeout(STALL_TIME, self.chunks.reserve()).await.ok().and_then(Result::ok);
        room.map(drop).ok_or_else(|| Failure::unavailable("the reader has stalled"))
    }

    pub async fn send_if_full(&mut self) -> Result<(), Failure> {
        if self.is_full() { self.send().await } else { Ok(()) }
    }

    pub async fn send(&mut self) -> Result<(), Failure> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        self.wait_for_room().await?;
        let chunk = Bytes::from(std::mem::take(&mut self.buffer));
        let cost = Duration::from_secs(chunk.len() as u64) / BYTES_PER_SECOND;
        let _ = self.chunks.try_send(Ok(chunk));
        let due = {
            let mut paid_until = self.limits.paid_until.lock().await;
            *paid_until = Instant::now().max(*paid_until) + cost;
            *paid_until
        };
        if due > Instant::now() + BURST_TIME {
            sleep_until(due).await;
        }
        Ok(())
    }

    /// Sends the rest, or else the failure. The connection ends well only once this is dropped.
    pub async fn finish(mut self, written: Result<(), Failure>) {
        if let Err(failure) = async {
            written?;
            self.send().await
        }
        .await
        {
            let chunks = self.chunks;
            // This outlasts the connection, so that a reader never takes the answer for a whole one.
            tokio::spawn(async move { chunks.send(Err(failure)).await });
        }
    }
}
