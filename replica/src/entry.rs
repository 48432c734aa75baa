//! Encodes and decodes an entry, the JetStream message that carries part of the log.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | CRC-32C of all the rest, little-endian |
//! | 1 | format version |
//! | 1 | the length of the header |
//! | that many | the [`EntryHeader`], in CBOR |
//! | the rest | bytes of the log |
//!
//! A *unit* is a run of whole records from one segment, which is applied only once all of it has
//! arrived. It is one entry, unless it is too large for that.

use bytes::Bytes;
use minicbor::{Decode, Encode};
use tp_proto::position::{Epoch, StreamId};
use tp_proto::record::{Anchor, checksum};
use tp_proto::wire;

use crate::error::ReplicationError::Fatal;
use crate::error::Result;

const VERSION: u8 = 1;

/// Names one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Link {
    #[n(0)]
    pub sequence: u64,
    #[n(1)]
    pub checksum: u32,
}

/// The end of a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct LogEnd {
    /// Its last record. A log with none has zeros.
    #[n(0)]
    pub last: Anchor,
    /// How many positions it has used.
    #[n(1)]
    pub positions: u64,
}

/// The end of a unit that is known to be on the chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Committed {
    #[n(0)]
    pub sequence: u64,
    #[n(1)]
    pub log_end: LogEnd,
}

/// One worker's period as leader. Its claim announces this, and each entry repeats it for readers
/// that start later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Term {
    #[n(0)]
    pub stream: StreamId,
    #[n(1)]
    pub epoch: Epoch,
    /// The end of its log when it claimed. It may have to upload that much, and meanwhile a node
    /// with a shorter log must not take over.
    #[n(2)]
    pub upload_end: Anchor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct EntryHeader {
    /// The sequence that it was written for. Anywhere else it is void.
    #[n(0)]
    pub sequence: u64,
    #[n(1)]
    pub previous: Link,
    #[n(2)]
    pub term: Term,
    /// Only a claim may have another epoch than its predecessor. It is an empty unit.
    #[n(3)]
    pub is_claim: bool,
    /// Whether it begins its unit, and whether it ends it.
    #[n(4)]
    pub is_first: bool,
    #[n(5)]
    pub is_last: bool,
    /// Whether its unit begins a segment, and so holds a snapshot.
    #[n(6)]
    pub starts_segment: bool,
    /// The end of the log after its unit.
    #[n(7)]
    pub log_end: LogEnd,
    /// The latest commit that its writer knew of. This is valid even in an entry that is off the
    /// chain, so any entry gives a reader a safe starting point.
    #[n(8)]
    pub committed: Committed,
    /// The oldest segment that retention has kept.
    #[n(9)]
    pub keep_from: u64,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub header: EntryHeader,
    pub checksum: u32,
    /// All of it, as it is stored.
    pub bytes: Bytes,
    body_start: usize,
}

impl Entry {
    pub fn new(header: EntryHeader, body: &[&[u8]]) -> Self {
        let mut bytes = Vec::with_capacity(262 + body.iter().map(|it| it.len()).sum::<usize>());
        bytes.extend([0, 0, 0, 0, VERSION, 0]);
        wire::encode_into(&header, &mut bytes);
        let body_start = bytes.len();
        bytes[5] = (body_start - 6) as u8;
        body.iter().for_each(|part| bytes.extend_from_slice(part));
        let checksum = checksum(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        Self { header, checksum, bytes: bytes.into(), body_start }
    }

    /// Returns `None` for anything but an entry that was written for `sequence`.
    pub fn decode(sequence: u64, bytes: Bytes) -> Result<Option<Self>> {
        let Some((sum, rest @ [version, length, ..])) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let (sum, body_start) = (u32::from_le_bytes(*sum), 6 + usize::from(*length));
        if sum != checksum(rest) {
            return Ok(None);
        }
        if *version > VERSION {
            return Err(Fatal(format!(
                "its entries in JetStream have format version {version}, and this tpo knows only \
                 {VERSION}; upgrade this node"
            )));
        }
        let header = bytes.get(6..body_start).and_then(|it| wire::decode::<EntryHeader>(it).ok());
        let header = header.filter(|it| it.sequence == sequence);
        Ok(header.map(|header| Self { header, checksum: sum, bytes, body_start }))
    }

    pub fn link(&self) -> Link {
        Link { sequence: self.header.sequence, checksum: self.checksum }
    }

    pub fn body(&self) -> Bytes {
        self.bytes.slice(self.body_start..)
    }
}
