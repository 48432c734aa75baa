//! Holds the frames that a connection has yet to take, and writes them.

use tokio::io::{AsyncWriteExt, WriteHalf};
use tp_net::Transport;

/// Nothing more is asked of the stream for a connection that has this much waiting.
pub(super) const FULL_BYTES: usize = 256 << 10;

pub(super) struct Outbox {
    socket: WriteHalf<Transport>,
    /// Whole frames are appended to this.
    pub bytes: Vec<u8>,
    sent: usize,
    /// Whether a write has failed. What the peer sent before it went is still to be read.
    pub is_broken: bool,
}

impl Outbox {
    pub fn new(socket: WriteHalf<Transport>) -> Self {
        Self { socket, bytes: Vec::new(), sent: 0, is_broken: false }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    /// Writes everything. Cancelling loses nothing.
    pub async fn send(&mut self) {
        while self.sent < self.bytes.len() && !self.is_broken {
            match self.socket.write(&self.bytes[self.sent..]).await {
                Ok(count @ 1..) => self.sent += count,
                _ => self.is_broken = true,
            }
        }
        self.is_broken = self.is_broken || self.socket.flush().await.is_err();
        self.sent = 0;
        self.bytes.clear();
        self.bytes.shrink_to(4 * FULL_BYTES);
    }

    /// Writes everything, and ends the connection.
    pub async fn close(mut self) {
        self.send().await;
        let _ = self.socket.shutdown().await;
    }
}
