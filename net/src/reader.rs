//! Reads length-prefixed frames from a connection, with a size limit and an optional idle timeout.
//!
//! Each body gets an allocation of its own, of just its size, so that keeping it pins nothing else.
//! That allocation grows with the bytes that really arrive, never with the length that a peer
//! claims. Every wait here can be cancelled without losing a byte.

use std::pin::Pin;
use std::time::Duration;

use minicbor::Decode;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};
use tokio::time::{Instant, Sleep, sleep_until};
use tp_proto::frame::{FrameKind, HEADER_BYTES, Header, RECORDS_WHOLE};
use tp_proto::wire;

use crate::NetError;

const READ_AHEAD_BYTES: usize = 4 << 10;

/// Once a peer has sent a frame of some size, up to this, that much is allocated for it at once.
const MAX_TRUSTED_BYTES: usize = 1 << 20;

/// Each reallocation may leave a hole in the heap, so a body grows in a few large steps.
const GROWTH_FACTOR: usize = 8;

/// A process that was suspended sees its timers fire before it sees the bytes that have arrived. So
/// an idle timeout is extended by this much, once.
const GRACE_TIME: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: FrameKind,
    pub body: Vec<u8>,
}

impl Frame {
    /// The request or reply in this frame.
    pub fn message<T: for<'a> Decode<'a, ()>>(&self) -> Result<T, NetError> {
        if self.kind != FrameKind::Message {
            return Err(NetError::Malformed(format!("{:?} frames do not belong here", self.kind)));
        }
        wire::decode(&self.body).map_err(|error| NetError::Malformed(error.to_string()))
    }

    /// The bytes of the records in a [`FrameKind::Records`] frame: none, if it was abandoned.
    pub fn into_records(mut self) -> bytes::Bytes {
        match self.body.pop() {
            Some(RECORDS_WHOLE) => self.body.into(),
            _ => bytes::Bytes::new(),
        }
    }
}

/// The reading half of a connection.
pub struct FrameReader {
    socket: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    header: [u8; HEADER_BYTES],
    header_filled: usize,
    body: Vec<u8>,
    trusted_bytes: usize,
    last_read: Instant,
    has_had_grace: bool,
    idle_timer: Option<Pin<Box<Sleep>>>,
}

impl FrameReader {
    pub fn new(socket: impl AsyncRead + Send + Unpin + 'static) -> Self {
        Self {
            socket: BufReader::with_capacity(READ_AHEAD_BYTES, Box::new(socket)),
            header: [0; HEADER_BYTES],
            header_filled: 0,
            body: Vec::new(),
            trusted_bytes: READ_AHEAD_BYTES,
            last_read: Instant::now(),
            has_had_grace: false,
            idle_timer: None,
        }
    }

    /// Reads the next frame, whose body may have up to `limit` bytes.
    pub async fn next(&mut self, limit: usize) -> Result<Frame, NetError> {
        loop {
            if let Some(frame) = self.advance(limit).await? {
                return Ok(frame);
            }
        }
    }

    /// As [`Self::next`], but fails once nothing at all has arrived for `idle`.
    pub async fn next_within(&mut self, limit: usize, idle: Duration) -> Result<Frame, NetError> {
        // The timer is kept from frame to frame, and moved on only when it fires.
        loop {
            let deadline = self.last_read + idle;
            let mut idle_timer = self.idle_timer.take().filter(|it| it.deadline() <= deadline);
            let timer = idle_timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
            let step = tokio::select! {
                biased;
                step = self.advance(limit) => step?,
                () = timer => match self.last_read + idle <= Instant::now() {
                    true if self.has_had_grace => return Err(NetError::Silent(idle)),
                    true => {
                        let last_read = (Instant::now() + GRACE_TIME).checked_sub(idle);
                        (self.last_read, self.has_had_grace) = (last_read.unwrap_or(self.last_read), true);
                        continue;
                    }
                    false => continue,
                },
            };
            self.idle_timer = idle_timer;
            if let Some(frame) = step {
                return Ok(frame);
            }
        }
    }

    /// Restarts the idle timeout, for a peer that had no reason to send anything before now.
    pub fn reset_idle_timer(&mut self) {
        (self.last_read, self.has_had_grace) = (Instant::now(), false);
    }

    /// Waits for the header of the next frame, or gives that of the frame being read.
    pub async fn header(&mut self) -> Result<Header, NetError> {
        while self.header_filled < HEADER_BYTES {
            let read = self.socket.read(&mut self.header[self.header_filled..]).await?;
            self.header_filled += self.record_read(read)?;
        }
        Header::decode(self.header).ok_or_else(|| NetError::Malformed("unknown kind".into()))
    }

    /// How much more memory the next [`Self::advance`] takes, in the frame that has this header.
    #[inline]
    pub fn growth(&self, header: Header) -> usize {
        let filled = self.body.len();
        if filled < self.body.capacity() {
            return 0;
        }
        (filled * (GROWTH_FACTOR - 1)).max(self.trusted_bytes).min(header.length - filled)
    }

    /// Whether the next [`Self::advance`] finishes the frame that has this header, with no wait.
    #[inline]
    pub fn holds_rest(&self, header: Header) -> bool {
        self.body.is_empty() && self.socket.buffer().len() >= header.length
    }

    /// How much of the body being read has arrived.
    pub fn received(&self) -> usize {
        self.body.len()
    }

    /// Reads once, and gives the frame if that completes it.
    pub async fn advance(&mut self, limit: usize) -> Result<Option<Frame>, NetError> {
        let header = self.header().await?;
        if header.length > limit {
            return Err(NetError::TooLong { length: header.length, limit });
        }
        let missing = header.length - self.body.len();
        if missing > 0 {
            self.body.reserve_exact(self.growth(header));
            let read = (&mut self.socket).take(missing as u64).read_buf(&mut self.body).await?;
            if self.record_read(read)? < missing {
                return Ok(None);
            }
        }
        self.header_filled = 0;
        self.trusted_bytes = self.trusted_bytes.max(header.length.min(MAX_TRUSTED_BYTES));
        Ok(Some(Frame { kind: header.kind, body: std::mem::take(&mut self.body) }))
    }

    /// Throws away everything until the other end closes.
    pub async fn discard_all(&mut self) {
        self.body = Vec::new();
        let _ = tokio::io::copy_buf(&mut self.socket, &mut tokio::io::sink()).await;
    }

    fn record_read(&mut self, read: usize) -> Result<usize, NetError> {
        self.reset_idle_timer();
        if read == 0 { Err(NetError::Closed) } else { Ok(read) }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_claimed_length_takes_no_memory() {
        let (mut peer, socket) = tokio::io::duplex(64);
        let mut reader = FrameReader::new(socket);
        peer.write_all(&Header { kind: FrameKind::Batch, length: 1 << 30 }.encode()).await.unwrap();
        peer.write_all(b"x").await.unwrap();
        assert_eq!(reader.advance(usize::MAX).await.unwrap(), None);
        assert!(reader.body.capacity() <= READ_AHEAD_BYTES);
        assert!(matches!(reader.next(1000).await, Err(NetError::TooLong { limit: 1000, .. })));
    }
}
