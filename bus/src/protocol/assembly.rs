//! Putting a channel's parcels together from its datagrams, which must come in order.

use bytes::{Buf, Bytes};
use tp_proto::bus::bus_batch::{self, BusBatch, BusBatchError};
use tp_proto::bus::datagram::Data;

use super::line::Large;

const NUMBER_BYTES: usize = size_of::<u64>();
const HEAD_BYTES: usize = NUMBER_BYTES + bus_batch::HEAD_BYTES;

/// A parcel gets this much room at once, and from then on in proportion to what has arrived.
const FIRST_BYTES: usize = 32 << 10;
const GROWTH_FACTOR: usize = 9;

/// A parcel of this size takes its place in the [line](super::line).
const LARGE_BYTES: usize = 128 << 10;

pub(super) struct Assembly {
    /// The number of the next message to give out.
    pub message: u64,
    /// The part of a parcel that has arrived, behind its number.
    partial: Vec<u8>,
    /// The datagram in which that began.
    began: u64,
    /// If not, bytes are passed over until a parcel begins.
    is_in_step: bool,
    /// The datagram that is to be read again, whose first parcels have been given out already.
    repeated: Option<u64>,
    /// The next parcel, if it is known to be large. That is still known after a rewind.
    pub large: Option<Large>,
    /// While its parcel waits in line, it takes little more memory than has arrived.
    pub is_waiting: bool,
}

impl Assembly {
    /// Begins with the parcel that has this number, wherever that begins.
    pub fn new(message: u64) -> Self {
        Self {
            message,
            partial: Vec::new(),
            began: 0,
            is_in_step: false,
            repeated: None,
            large: None,
            is_waiting: false,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.partial.capacity()
    }

    pub fn is_within_bus_batch(&self) -> bool {
        !self.partial.is_empty()
    }

    pub fn set_waiting(&mut self, is_waiting: bool) {
        if is_waiting && !self.is_waiting {
            self.partial.shrink_to_fit();
        }
        self.is_waiting = is_waiting;
    }

    /// Lets go of the unfinished parcel, if there is one, and gives the datagram to go back to.
    pub fn rewind(&mut self) -> Option<u64> {
        let began = (!self.partial.is_empty()).then_some(self.began)?;
        *self = Self {
            repeated: Some(began),
            large: self.large,
            is_waiting: self.is_waiting,
            ..Self::new(self.message)
        };
        Some(began)
    }

    /// Gives each parcel that the next datagram finishes, with its number. An error means that the
    /// datagram is not what the sender sent, or that an earlier one was not.
    pub fn push(
        &mut self,
        data: Data<'_>,
        mut give: impl FnMut(u64, BusBatch) -> Result<(), BusBatchError>,
    ) -> Result<(), BusBatchError> {
        let mut bytes = data.bytes;
        if !self.is_in_step {
            let Some(start) = data.start else { return Ok(()) };
            (bytes, self.is_in_step) = (&bytes[start.into()..], true);
        }
        // Otherwise one forged head would swallow all that follows it, up to the size that it claims.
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
            let (number, bus_batch) = (whole.get_u64_le(), BusBatch::split_from(&mut whole)?);
            if number == self.message {
                let count = bus_batch.count();
                give(number, bus_batch)?;
                (self.message, self.large) = (self.message + u64::from(count), None);
            } else if number > self.message || self.repeated != Some(data.sequence) {
                return Err(BusBatchError::Head);
            }
        }
        Ok(())
    }

    /// Takes the bytes that belong to the present parcel, and gives whether that is now whole.
    fn fill(&mut self, bytes: &mut &[u8]) -> Result<bool, BusBatchError> {
        if self.partial.len() < HEAD_BYTES {
            self.take(bytes, HEAD_BYTES);
        }
        let head = self.partial.get(NUMBER_BYTES..).and_then(<[u8]>::first_chunk);
        let Some(&head) = head else { return Ok(false) };
        let size = NUMBER_BYTES + BusBatch::size(head)?;
        self.take(bytes, size);
        if size >= LARGE_BYTES {
            self.large = Some(Large {
                message: self.message,
                bytes: size,
                arrived_bytes: self.partial.len(),
            });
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
