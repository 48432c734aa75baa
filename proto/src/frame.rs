//! Defines the framing of a connection to a worker or a daemon: a greeting each way, then frames.
//!
//! A greeting is [`MAGIC`], then the oldest and the newest version that its sender speaks, as
//! little-endian 16-bit numbers. The client greets first. Both then use the newest version that
//! they share, or part if there is none.
//!
//! A frame is the length of its body as a little-endian 32-bit number, a [`FrameKind`] byte, and
//! the body.

use std::fmt;

/// How a greeting begins. No text protocol, and no TLS record, begins with its first byte.
pub const MAGIC: [u8; 4] = *b"\xf0TPO";

pub const GREETING_BYTES: usize = 8;

pub const HEADER_BYTES: usize = 5;

/// The last byte of a [`FrameKind::Records`] frame that is to be read.
pub const RECORDS_WHOLE: u8 = 1;

/// The protocol versions that one side speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Versions {
    pub oldest: u16,
    pub newest: u16,
}

impl Versions {
    /// What this build speaks.
    pub const OURS: Self = Self { oldest: 1, newest: 3 };

    /// What a worker that needs TLS answers to a greeting that came without it.
    pub const NEEDS_TLS: Self = Self { oldest: 0, newest: 0 };

    pub fn greeting(self) -> [u8; GREETING_BYTES] {
        let ([a, b, c, d], [e, f], [g, h]) =
            (MAGIC, self.oldest.to_le_bytes(), self.newest.to_le_bytes());
        [a, b, c, d, e, f, g, h]
    }

    /// The versions in a greeting whose magic has been checked.
    pub fn from_greeting([.., e, f, g, h]: [u8; GREETING_BYTES]) -> Self {
        Self { oldest: u16::from_le_bytes([e, f]), newest: u16::from_le_bytes([g, h]) }
    }

    /// The newest version that both speak.
    pub fn agree(self, other: Self) -> Option<u16> {
        Some(self.newest.min(other.newest)).filter(|&both| both >= self.oldest.max(other.oldest))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.oldest == self.newest {
            true => write!(f, "version {}", self.newest),
            false => write!(f, "versions {} to {}", self.oldest, self.newest),
        }
    }
}

/// What a frame's body is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// One [request or reply](crate::wire), in CBOR.
    Message = 1,
    /// One [record](crate::record) that holds a batch, from a publisher. On the bus, one bus batch.
    Batch = 2,
    /// Records for a subscriber, bus batches for a program or fragments for a route, then
    /// [`RECORDS_WHOLE`].
    ///
    /// A frame that ends in 0 was abandoned and is ignored. A server finishes a frame with zeros
    /// when it no longer has the rest, as when the ring has overtaken a stalled subscriber.
    Records = 3,
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: FrameKind,
    pub length: usize,
}

impl Header {
    #[inline]
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        let [a, b, c, d] = (self.length as u32).to_le_bytes();
        [a, b, c, d, self.kind as u8]
    }

    /// Returns `None` for an unknown kind.
    #[inline]
    pub fn decode([a, b, c, d, kind]: [u8; HEADER_BYTES]) -> Option<Self> {
        let all = [FrameKind::Message, FrameKind::Batch, FrameKind::Records];
        let kind = all.into_iter().find(|&known| known as u8 == kind)?;
        Some(Self { kind, length: u32::from_le_bytes([a, b, c, d]) as usize })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_shared_version_is_agreed() {
        let range =
            |oldest, newest| Versions::from_greeting(Versions { oldest, newest }.greeting());
        assert_eq!(range(1, 3).agree(range(2, 5)), Some(3));
        assert_eq!(range(2, 5).agree(range(1, 3)), Some(3));
        assert_eq!(range(1, 1).agree(range(2, 2)), None);
    }
}
