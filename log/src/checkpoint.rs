//! The checkpoint file: a snapshot from the middle of the newest segment, which saves recovery
//! from reading that segment up to there. One that is missing or unreadable costs only that time.
//!
//! It is a CRC-32C of the rest, the format version as a little-endian 32-bit number, and then CBOR.
//! It is written only once the record that it follows is durable.

use minicbor::{Decode, Encode};
use tp_proto::position::{Position, StreamId};
use tp_proto::record::{Anchor, checksum};
use tp_proto::wire;

use crate::error::{Context, LogError};
use crate::segment::{DRAFT_SUFFIX, FORMAT_VERSION, write_draft};
use crate::state::State;
use crate::storage::{Access, File, Storage};

pub(crate) const FILE: &str = "checkpoint";

/// Larger than any state that the limits allow.
const MAX_BYTES: usize = 1 << 30;

#[derive(Debug, Encode, Decode)]
pub(crate) struct Checkpoint<T = State> {
    #[n(0)]
    pub stream: StreamId,
    /// The last record that the state takes in.
    #[n(1)]
    pub anchor: Anchor,
    #[n(2)]
    pub state: T,
}

impl Checkpoint {
    /// How much of its segment it shows to have been synced, and the position that that reaches.
    pub fn vouches_for(&self) -> (u64, Option<Position>) {
        (u64::from(self.anchor.offset) + 1, Some(self.state.head.next))
    }
}

/// A file's bytes: the checksum, the version, and `value`.
pub(crate) fn seal(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = [[0; 4], FORMAT_VERSION.to_le_bytes()].concat();
    wire::encode_into(value, &mut bytes);
    let sum = checksum(&bytes[4..]);
    bytes[..4].copy_from_slice(&sum.to_le_bytes());
    bytes
}

/// Gives the directory's checkpoint, if it has a whole one.
pub(crate) fn read(storage: &impl Storage) -> Option<Checkpoint> {
    read_sealed(storage, FILE)
}

/// Gives the value in a file that [`seal`] made, if that is there and whole.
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

/// Replaces a file whole. The directory is not synced, since an old checkpoint would do too.
pub(crate) fn write(storage: &impl Storage, name: &str, bytes: &[u8]) -> Result<(), LogError> {
    let draft = [name, DRAFT_SUFFIX].concat();
    write_draft(storage, &draft, &[bytes])?;
    storage.rename(&draft, name).context("replace", &storage.path().join(name))
}
