//! Reassembles a channel's batches from its datagrams, which must be given in order.

use bytes::{Buf, Bytes};
use tp_proto::bus::bus_batch::{self, BusBatch, BusBatchError};
use tp_proto::bus::datagram::Data;

use super::large_batches::LargeBatch;

const NUMBER_BYTES: usize = size_of::<u64>();
const HEAD_BYTES: usize = NUMBER_BYTES + bus_batch::HEAD_BYTES;

/// A batch's buffer starts at this size, and then grows in proportion to what has arrived.
const FIRST_BYTES: usize = 32 << 10;
const GROWTH_FACTOR: usize = 9;

/// A batch of this size goes through the [queue of large batches](super::large_batches).
const LARGE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(super) struct BatchAssembler {
    /// The number of the next message to deliver.
    pub message: u64,
    /// The part of a batch that has arrived, behind its number.
    partial: Vec<u8>,
    /// The datagram in which that began.
    began: u64,
    /// While this is false, bytes are skipped until a batch begins.
    is_synchronized: bool,
    /// The datagram to read again after a rewind, whose first batches have been delivered already.
    repeated: Option<u64>,
    /// The next batch, if it is known to be large. That is still known after a rewind.
    pub large: Option<LargeBatch>,
    /// While its batch waits its turn, the buffer takes little more memory than has arrived.
    pub is_waiting: bool,
}

impl BatchAssembler {
    /// Begins with the batch that has this number, wherever that begins.
    pub fn new(message: u64) -> Self {
        Self { message, ..Self::default() }
    }

    pub fn held_bytes(&self) -> usize {
        self.partial.capacity()
    }

    pub fn has_partial_batch(&self) -> bool {
        !self.partial.is_empty()
    }

    pub fn set_waiting(&mut self, is_waiting: bool) {
        if is_waiting && !self.is_waiting {
            self.partial.shrink_to_fit();
        }
        self.is_waiting = is_waiting;
    }

    /// Drops the unfinished batch, if there is one, and returns the datagram to go back to.
    pub fn rewind(&mut self) -> Option<u64> {
        let began = (!self.partial.is_empty()).then_some(self.began)?;
        (self.partial, self.is_synchronized, self.repeated) = (Vec::new(), false, Some(began));
        Some(began)
    }

    /// Calls `emit` with each batch that the next datagram finishes, and its number. An error means
    /// that this datagram, or an earlier one, is not what the sender sent.
    pub fn push(
        &mut self,
        data: Data<'_>,
        mut emit: impl FnMut(u64, BusBatch) -> Result<(), BusBatchError>,
    ) -> Result<(), BusBatchError> {
        let mut bytes = data.bytes;
        if !self.is_synchronized {
            let Some(start) = data.start else { return Ok(()) };
            (bytes, self.is_synchronized) = (&bytes[start.into()..], true);
        }
        // Otherwise one forged head would swallow all that follows, up to the size it claims.
        if !self.partial.is_empty() {
            self.fill(&mut bytes)?;
        }
        if data.start.map_or(data.bytes.len(), usize::from) != data.bytes.len() - bytes.len() {
            return Err(BusBatchError::Head);
        }
        while !bytes.is_empty() || !self.partial.is_empty() {
            if self.partial.is_empty() {
                self.began = data.sequence;
            }
            if !self.fill(&mut bytes)? {
                break;
            }
            let mut whole = Bytes::from(std::mem::take(&mut self.partial));
            let (number, batch) = (whole.get_u64_le(), BusBatch::split_from(&mut whole)?);
            if number == self.message {
                let count = batch.count();
                emit(number, batch)?;
                (self.message, self.large) = (self.message + u64::from(count), None);
            } else if number > self.message || self.repeated != Some(data.sequence) {
                return Err(BusBatchError::Head);
            }
        }
        Ok(())
    }

    /// Takes the bytes that belong to the present batch, and returns whether that is now whole.
    fn fill(&mut self, bytes: &mut &[u8]) -> Result<bool, BusBatchError> {
        if self.partial.len() < HEAD_BYTES {
            self.take(bytes, HEAD_BYTES);
        }
        let head = self.partial.get(NUMBER_BYTES..).and_then(<[u8]>::first_chunk);
        let Some(&head) = head else { return Ok(false) };
        let size = NUMBER_BYTES + BusBatch::size(head)?;
        self.take(bytes, size);
        if size >= LARGE_BYTES {
            let arrived_bytes = self.partial.len();
            self.large = Some(LargeBatch { message: self.message, bytes: size, arrived_bytes });
        }
        Ok(self.partial.len() == size)
    }

    fn take(&mut self, bytes: &mut &[u8], until: usize) {
        let filled = self.partial.len();
        let (taken, rest) = bytes.split_at(bytes.len().min(until - filled));
        if filled + taken.len() > self.partial.capacity() {
            let room = if self.is_waiting { filled + filled / 2 } else { filled * GROWTH_FACTOR };
            self.partial.reserve_exact(room.max(FIRST_BYTES).min(until) - filled);
        }
        self.partial.extend_from_slice(taken);
        *bytes = rest;
    }
}
