//! Reads and writes the checkpoint file, which holds the log's state as of a record in the newest
//! segment so that recovery can start there. A missing or unreadable one only slows recovery.
//!
//! It is a CRC-32C of the rest, the format version as a little-endian 32-bit number, and then CBOR.
//! It is written only once the record that it follows is durable.

use minicbor::{Decode, Encode};
use tp_proto::position::{Position, StreamId};
use tp_proto::record::{Anchor, checksum};
use tp_proto::wire;

use crate::error::{Context, Result};
use crate::files::{TEMP_SUFFIX, write_temp};
use crate::state::State;
use crate::storage::{Access, File, Storage};

pub(crate) const FILE: &str = "checkpoint";

const FORMAT_VERSION: u32 = 1;

/// Larger than any state that the limits allow.
const MAX_BYTES: usize = 1 << 30;

#[derive(Debug, Encode, Decode)]
pub(crate) struct Checkpoint<T = State> {
    #[n(0)]
    pub stream: StreamId,
    /// The last record that has been applied to the state.
    #[n(1)]
    pub anchor: Anchor,
    #[n(2)]
    pub state: T,
}

impl Checkpoint {
    /// The offset up to which it proves its segment was synced, and the position at that point.
    pub fn synced_extent(&self) -> (u64, Option<Position>) {
        (u64::from(self.anchor.offset) + 1, Some(self.state.head.next))
    }
}

/// Encodes `value` as a file's contents, after a checksum and the format version.
pub(crate) fn seal(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = [[0; 4], FORMAT_VERSION.to_le_bytes()].concat();
    wire::encode_into(value, &mut bytes);
    let sum = checksum(&bytes[4..]);
    bytes[..4].copy_from_slice(&sum.to_le_bytes());
    bytes
}

/// Returns the directory's checkpoint, if it has an intact one.
pub(crate) fn read(storage: &impl Storage) -> Option<Checkpoint> {
    read_sealed(storage, FILE)
}

/// Decodes a file that [`seal`] encoded, if it exists and is intact.
pub(crate) fn read_sealed<T: for<'a> Decode<'a, ()>>(
    storage: &impl Storage,
    name: &str,
) -> Option<T> {
    let file = storage.open(name, Access::Read).ok()?;
    let size = usize::try_from(file.size().ok()?).ok().filter(|&size| size <= MAX_BYTES)?;
    let mut bytes = Vec::new();
    file.read_at(0, size, &mut bytes).ok()?;
    let (sum, rest) = bytes.split_first_chunk()?;
    let (version, body) = rest.split_first_chunk()?;
    let known = u32::from_le_bytes(*version) <= FORMAT_VERSION;
    (known && u32::from_le_bytes(*sum) == checksum(rest)).then(|| wire::decode(body).ok())?
}

/// Replaces a file atomically. The directory is not synced, since an old checkpoint is valid too.
pub(crate) fn write(storage: &impl Storage, name: &str, bytes: &[u8]) -> Result<()> {
    let temp_file = [name, TEMP_SUFFIX].concat();
    write_temp(storage, &temp_file, &[bytes])?;
    storage.rename(&temp_file, name).context("replace", &storage.path().join(name))
}
