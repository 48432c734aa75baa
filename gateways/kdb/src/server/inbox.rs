//! Reads a connection's frames. Memory follows the bytes that have come, not the length that a header
//! states.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, ReadHalf};
use tokio::time::{Instant, timeout_at};
use tp_net::Transport;
use tp_runtime::server::{MemoryBudget, Reservation};

use crate::codec::frame::Header;
use crate::codec::{CodecError, Value};

const FIRST_BYTES: usize = 4 << 10;

/// A connection may have this much without a share of the budget.
const FREE_BYTES: usize = 256 << 10;

/// How long a frame that holds a share of the budget may stand still.
const STALL_TIME: Duration = Duration::from_secs(10);

pub(super) struct Inbox {
    socket: ReadHalf<Transport>,
    bytes: Vec<u8>,
    /// Where the next frame begins.
    start: usize,
    /// The capacity that the next read is to have.
    wanted: usize,
    /// The body of the present frame, if that was compressed.
    expanded: Vec<u8>,
    budget: MemoryBudget,
    reservation: Reservation,
    reserved: usize,
    last_read: Instant,
}

impl Inbox {
    /// `bytes` are those that followed the greeting.
    pub fn new(socket: ReadHalf<Transport>, bytes: Vec<u8>, budget: MemoryBudget) -> Self {
        let (start, expanded, reservation, reserved) = Default::default();
        let (wanted, last_read) = (FIRST_BYTES, Instant::now());
        Self { socket, bytes, start, wanted, expanded, budget, reservation, reserved, last_read }
    }

    /// The header of the next frame, once all of that frame has come.
    #[inline]
    pub fn next(&self) -> Result<Option<Header>, CodecError> {
        let unread = self.unread();
        Ok(Header::read(unread)?.filter(|it| it.length <= unread.len()))
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// Takes that frame. Call [`Self::release`] once its value has been used.
    #[inline]
    pub async fn take(&mut self, header: Header) -> Result<Value<'_>, CodecError> {
        if let Some(expanded) = header.expanded {
            self.reserve(self.bytes.capacity() + expanded).await;
        }
        let frame = &mut self.bytes[self.start..];
        self.start += header.length;
        Ok(header.open(frame, &mut self.expanded)?.value())
    }

    /// Gives up the memory that a long frame needed.
    #[inline]
    pub fn release(&mut self) {
        self.expanded = Vec::new();
        if self.reserved > 0 && self.unread().len() <= FREE_BYTES {
            (self.bytes, self.start) = (self.unread().to_vec(), 0);
            (self.reservation, self.reserved) = Default::default();
        }
    }

    /// Reads more, and gives how much, which is 0 at the end. Cancelling loses nothing.
    pub async fn fill(&mut self) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.start));
        let (held, header) = (self.bytes.len(), Header::read(&self.bytes).ok().flatten());
        let needed = header.map_or(0, |it| it.length.min(2 * held));
        let capacity = self.wanted.max(needed).max(held + 1);
        if held == self.bytes.capacity() || self.wanted > self.bytes.capacity() {
            self.reserve(capacity).await;
            self.bytes.reserve_exact(capacity - held);
        }
        let read = self.socket.read_buf(&mut self.bytes);
        let count = match self.reserved {
            0 => read.await?,
            _ => timeout_at(self.last_read + STALL_TIME, read).await.map_err(|_| {
                io::Error::new(io::ErrorKind::TimedOut, "a long message has stood still for 10 s")
            })??,
        };
        if self.bytes.len() == self.bytes.capacity() {
            self.wanted = (2 * self.wanted).min(FREE_BYTES);
        }
        if self.reserved > 0 {
            self.last_read = Instant::now();
        }
        Ok(count)
    }

    async fn reserve(&mut self, bytes: usize) {
        let more = bytes.saturating_sub(FREE_BYTES + self.reserved);
        if more > 0 {
            self.budget.extend(&mut self.reservation, more).await;
            (self.reserved, self.last_read) = (self.reserved + more, Instant::now());
        }
    }
}
