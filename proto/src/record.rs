//! Defines the record, which is a 64-byte checksummed envelope and a body. It is the unit of the
//! log, the ring and the wire.
//!
//! A publisher sends a batch in an envelope of its own. The worker fills in the rest of that
//! envelope in place, so the batch is neither copied nor summed again. All numbers are
//! little-endian, and both checksums are CRC-32C.
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 4 | checksum of the envelope's other 60 bytes |
//! | 4 | 4 | `length` |
//! | 8 | 2 | `kind` |
//! | 10 | 2 | `count` |
//! | 12 | 2 | `duplicates` |
//! | 14 | 2 | `unverifiable` |
//! | 16 | 8 | `position` |
//! | 24 | 8 | `logged` |
//! | 32 | 8 | `publisher` |
//! | 40 | 8 | `number` |
//! | 48 | 4 | `body_checksum` |
//! | 52 | 4 | `previous` |
//! | 56 | 4 | `place` |
//! | 60 | 4 | `synced` |

use bytes::{Buf, BufMut, Bytes};
use minicbor::{Decode, Encode};

use crate::position::{Cursor, Position, PublisherId};
use crate::time::Timestamp;

pub const ENVELOPE_BYTES: usize = 64;

/// CRC-32C, the checksum of every format here.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// What a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Messages, in a [batch](crate::batch).
    Batch = 1,
    /// The stream's state, as the first record of a segment.
    Snapshot = 2,
    /// A change of the stream's state, such as a new epoch.
    Change = 3,
    /// Nothing but an envelope, written to record how much is synced.
    SyncMark = 4,
    /// The last record of a segment that has a successor.
    End = 5,
    /// The end of a day, as a [`Roll`] in CBOR.
    Roll = 6,
    /// Nothing but an envelope, which a repair puts in the place of lost messages.
    Hole = 7,
}

impl Kind {
    fn from_number(number: u16) -> Option<Self> {
        use Kind::*;
        let all = [Batch, Snapshot, Change, SyncMark, End, Roll, Hole];
        all.into_iter().find(|&kind| kind as u16 == number)
    }
}

/// What is known about a record without reading its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The size of the body.
    pub length: u32,
    pub kind: Kind,
    /// How many positions a batch covers.
    pub count: u16,
    /// How many of a batch's messages were dropped as duplicates.
    pub duplicates: u16,
    /// How many were dropped without proof that they were duplicates.
    pub unverifiable: u16,
    /// A batch's first position. For other records, that of the next message.
    pub position: Position,
    /// The worker's time, which never runs backwards.
    pub logged: Timestamp,
    pub publisher: PublisherId,
    /// A batch's number among its publisher's, or a roll's among its stream's, from 1. For a hole,
    /// how many positions it covers. For a ledger's batch, when its time limit passes.
    pub number: u64,
    pub body_checksum: u32,
    /// The checksum of the segment's previous envelope, so that a stale record cannot pass.
    pub previous: u32,
    /// Ties the record to its stream, segment and offset, so that a misplaced one cannot pass.
    pub place: u32,
    /// How many bytes of the segment were known to be synced when this was written.
    pub synced: u32,
}

/// Why some bytes are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a record is cut short")]
    Short,
    #[error("an envelope fails its checksum")]
    EnvelopeChecksum,
    #[error("a record's body fails its checksum")]
    BodyChecksum,
    #[error("an envelope has an unknown kind, no position, or a count that its kind cannot have")]
    Invalid,
}

impl Envelope {
    /// An envelope for `body`, which has no place in a log yet.
    pub fn new(kind: Kind, body: &[u8]) -> Self {
        Self {
            length: body.len() as u32,
            kind,
            count: 0,
            duplicates: 0,
            unverifiable: 0,
            position: Position::FIRST,
            logged: Timestamp::default(),
            publisher: PublisherId::default(),
            number: 0,
            body_checksum: checksum(body),
            previous: 0,
            place: 0,
            synced: 0,
        }
    }

    /// This envelope, for another body.
    #[must_use]
    pub fn around(self, body: &[u8]) -> Self {
        Self { length: body.len() as u32, body_checksum: checksum(body), ..self }
    }

    /// The size of the whole record.
    #[inline]
    pub fn record_bytes(&self) -> usize {
        ENVELOPE_BYTES + self.length as usize
    }

    /// Where a subscriber stands once it has passed this record, or `None` if the record is not
    /// for subscribers. A subscriber still needs the record exactly when this is beyond its cursor.
    #[inline]
    pub fn end(&self) -> Option<Cursor> {
        match self.kind {
            Kind::Batch if self.count > 0 => Some(Cursor::at(self.next())),
            Kind::Hole if self.number > 0 => Some(Cursor::at(self.next())),
            Kind::Roll => Some(Cursor { next: self.position, roll: self.number }),
            _ => None,
        }
    }

    /// The position of the first message after this record.
    #[inline]
    pub fn next(&self) -> Position {
        self.position.plus(if self.kind == Kind::Hole { self.number } else { self.count.into() })
    }

    pub fn encode(&self) -> [u8; ENVELOPE_BYTES] {
        let mut bytes = [0; ENVELOPE_BYTES];
        let mut out = &mut bytes[4..];
        out.put_u32_le(self.length);
        out.put_u16_le(self.kind as u16);
        out.put_u16_le(self.count);
        out.put_u16_le(self.duplicates);
        out.put_u16_le(self.unverifiable);
        out.put_u64_le(self.position.get());
        out.put_i64_le(self.logged.as_nanos());
        out.put_u64_le(self.publisher.0);
        out.put_u64_le(self.number);
        out.put_u32_le(self.body_checksum);
        out.put_u32_le(self.previous);
        out.put_u32_le(self.place);
        out.put_u32_le(self.synced);
        let sum = checksum(&bytes[4..]);
        bytes[..4].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    /// Reads and checks the envelope that `bytes` begin with.
    pub fn decode(bytes: &[u8]) -> Result<Self, RecordError> {
        let mut input = bytes.get(..ENVELOPE_BYTES).ok_or(RecordError::Short)?;
        if input.get_u32_le() != checksum(input) {
            return Err(RecordError::EnvelopeChecksum);
        }
        let envelope = Self {
            length: input.get_u32_le(),
            kind: Kind::from_number(input.get_u16_le()).ok_or(RecordError::Invalid)?,
            count: input.get_u16_le(),
            duplicates: input.get_u16_le(),
            unverifiable: input.get_u16_le(),
            position: Position::new(input.get_u64_le()).ok_or(RecordError::Invalid)?,
            logged: Timestamp::from_nanos(input.get_i64_le()),
            publisher: PublisherId(input.get_u64_le()),
            number: input.get_u64_le(),
            body_checksum: input.get_u32_le(),
            previous: input.get_u32_le(),
            place: input.get_u32_le(),
            synced: input.get_u32_le(),
        };
        let is_valid = envelope.count == 0 || envelope.kind == Kind::Batch;
        is_valid.then_some(envelope).ok_or(RecordError::Invalid)
    }

    /// Checks a body against this envelope.
    pub fn check(&self, body: &[u8]) -> Result<(), RecordError> {
        if body.len() != self.length as usize {
            Err(RecordError::Short)
        } else if checksum(body) != self.body_checksum {
            Err(RecordError::BodyChecksum)
        } else {
            Ok(())
        }
    }
}

/// The checksum that an encoded envelope begins with, which identifies its record.
pub fn envelope_checksum(bytes: &[u8]) -> u32 {
    bytes.first_chunk().copied().map_or(0, u32::from_le_bytes)
}

/// A whole record, whose bytes are shared by its clones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    envelope: Envelope,
    bytes: Bytes,
}

impl Record {
    /// Copies `body` in behind its envelope.
    pub fn new(envelope: Envelope, body: &[u8]) -> Self {
        Self { envelope, bytes: [&envelope.encode(), body].concat().into() }
    }

    /// Writes `envelope` over the one that `bytes` begin with.
    pub fn restamp(envelope: Envelope, mut bytes: Vec<u8>) -> Self {
        if let Some(old) = bytes.first_chunk_mut() {
            *old = envelope.encode();
        }
        Self { envelope, bytes: bytes.into() }
    }

    /// Checks the body of a record whose envelope has been read from `bytes` already.
    pub fn checked(envelope: Envelope, bytes: Bytes) -> Result<Self, RecordError> {
        envelope.check(bytes.get(ENVELOPE_BYTES..).ok_or(RecordError::Short)?)?;
        Ok(Self { envelope, bytes })
    }

    /// Takes the first record off `bytes`, and checks it.
    pub fn split_from(bytes: &mut Bytes) -> Result<Self, RecordError> {
        let envelope = Envelope::decode(bytes)?;
        Self::checked(envelope, bytes.split_to(envelope.record_bytes().min(bytes.len())))
    }

    #[inline]
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The envelope and the body, as stored and sent.
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        self.bytes.get(ENVELOPE_BYTES..).unwrap_or_default()
    }
}

/// The body of a [`Kind::Roll`] record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Roll {
    /// The day that it ends, as `2026-01-05` in the schedule's zone. A roll by hand has none,
    /// unless the stream keeps q's days.
    #[n(0)]
    pub date: Option<String>,
    /// For a roll by hand, the date on which it was made, which names its day.
    #[n(1)]
    pub made_on: Option<String>,
}

impl Roll {
    /// The date that names the day which it ends.
    pub fn day(&self) -> Option<crate::calendar::Date> {
        self.date.as_ref().or(self.made_on.as_ref())?.parse().ok()
    }
}

/// Identifies one record of one log. Records are chained by checksum, so files that hold it share
/// that log's history. The anchors of one log sort in the log's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Anchor {
    #[n(0)]
    pub segment: u64,
    #[n(1)]
    pub offset: u32,
    /// The checksum of its envelope.
    #[n(2)]
    pub checksum: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_crc32c_at_every_length_and_alignment() {
        let bitwise = |bytes: &[u8]| {
            let shift = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0x82f6_3b78);
            !bytes.iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift))
        };
        assert_eq!(checksum(b"123456789"), 0xe306_9283);
        let bytes: Vec<u8> = (0..70_000_u32).map(|it| (it.wrapping_mul(it) >> 5) as u8).collect();
        for length in (0..1100).chain([4096, 65_537]) {
            let part = &bytes[length % 67..][..length];
            assert_eq!(checksum(part), bitwise(part), "{length}");
        }
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_caught() {
        let envelope = Envelope { count: 2, number: 9, ..Envelope::new(Kind::Batch, b"body") };
        let record = Record::new(envelope, b"body");
        assert_eq!(Record::split_from(&mut record.bytes().clone()).as_ref(), Ok(&record));
        for bit in 0..record.bytes().len() * 8 {
            let mut bytes = record.bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Record::split_from(&mut bytes.into()).is_err());
            assert!(Record::split_from(&mut record.bytes().slice(..bit / 8)).is_err());
        }
    }
}
