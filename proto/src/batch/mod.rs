//! Defines the batch format: messages packed end to end, each encoded as a delta from the last.
//!
//! The same bytes go from the publisher to the file, the ring and unfiltered subscribers. The count
//! and the checksum are in the [envelope](crate::record). Numbers are LEB128, and signed ones are
//! zigzag coded first. A message is:
//!
//! | Field | Present | Meaning |
//! |---|---|---|
//! | head | always | `topic << 4 \| flags`. Topic 0 is a new one, and `n` is the batch's `n`th |
//! | topic | topic 0 | a length byte, then the subject |
//! | skip | flag 1 | positions passed over; only where a worker has filtered the batch |
//! | origin | flag 2 | a length byte, then the name; always on the first message |
//! | id | flag 4 | signed distance from the previous id plus one, which starts as 1 |
//! | encoding | flag 8 | one byte, which starts as raw |
//! | time | always | signed nanoseconds from the previous time, which starts as 0 |
//! | payload | always | a length, then the bytes |
//!
//! So a message usually costs four to six bytes beyond its payload, a topic is spelled once in a
//! batch, and filters are run once for each topic and not for each message.

mod build;
mod decode;
mod encode;
mod select;

pub use build::BatchBuilder;
pub use decode::{BatchDecoder, Slot, Span, validate, validate_each};
pub use encode::append;
pub use select::{Repacker, Selector, SparseBatch};

use crate::subject::SubjectError;
use crate::time::Timestamp;

/// The most messages in one batch.
pub const MAX_MESSAGES: u16 = u16::MAX;

/// The size at which a publisher closes a batch.
pub const TARGET_BYTES: usize = 256 << 10;

/// The most that one message takes beyond its payload.
pub const MAX_OVERHEAD_BYTES: usize = 560;

/// The largest batch that a stream with this `maxMessageSize` accepts.
pub const fn max_bytes(max_message_size: u64) -> usize {
    max_message_size as usize + (1 << 20)
}

const SKIP: u64 = 1;
const ORIGIN: u64 = 2;
const ID: u64 = 4;
const ENCODING: u64 = 8;
const FLAG_BITS: u32 = 4;

/// How far ahead of the current offset a batch is prefetched.
const PREFETCH_BYTES: usize = 768;

/// Prefetches the 128 bytes at `offset`, which need not lie within `bytes`. Each message's offset
/// depends on the one before, so without this a scan waits for every cache miss.
#[inline(always)]
fn prefetch<T>(bytes: &[T], offset: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in [0, 64] {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        #[expect(unsafe_code)]
        // SAFETY: every x86-64 processor has this hint, which reads nothing and never faults.
        unsafe {
            _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_byte_add(offset + line).cast());
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (bytes, offset);
}

/// How to read a payload. Servers carry tags that they do not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding(pub u8);

impl Encoding {
    /// Any bytes.
    pub const RAW: Self = Self(0);
    /// UTF-8.
    pub const TEXT: Self = Self(1);
    /// Typed fields, as a CBOR map.
    pub const FIELDS: Self = Self(2);
    /// A row, on a topic that a table owns. Subscribers see it as [`Self::FIELDS`].
    #[doc(hidden)]
    pub const ROW: Self = Self(3);
    /// A Rendezvous envelope, between bus daemons. Native subscribers see it as [`Self::FIELDS`].
    #[doc(hidden)]
    pub const RENDEZVOUS: Self = Self(4);
}

/// One message, as it goes into a batch or comes out of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub topic: &'a [u8],
    pub origin: &'a [u8],
    pub id: u64,
    pub time: Timestamp,
    pub encoding: Encoding,
    pub payload: &'a [u8],
}

/// Why a batch cannot be built or accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error(transparent)]
    Subject(#[from] SubjectError),
    #[error(
        "a message of {size} bytes is over the stream's limit of {limit}; \
         split it, or raise maxMessageSize in ems.yaml"
    )]
    TooLarge { size: u64, limit: u64 },
    #[error("a batch holds at most {MAX_MESSAGES} messages")]
    Full,
    #[error("malformed batch: {0}")]
    Malformed(&'static str),
}

#[cfg(test)]
mod tests;
