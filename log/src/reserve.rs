//! Reserves disk space in a placeholder file, which the writer deletes when the disk is full.
//!
//! Freeing space needs space. A segment can be removed only once the next has its snapshot, and a
//! worker can start only once its epoch is logged. So the reserve has room for one snapshot and
//! some small records.

use crate::storage::{Access, File, Storage};

const FILE: &str = "reserve";

/// For the records that are neither batches nor snapshots.
const BASE_BYTES: u64 = 256 << 10;

/// The reserve grows in steps of this size.
const STEP_BYTES: u64 = 64 << 10;

/// How much of the disk batches leave free, so that other records seldom need the reserve.
pub const MARGIN_BYTES: u64 = 2 * BASE_BYTES;

/// How much to hold back for a log whose snapshot takes at most this much.
pub(crate) fn size_for(state_bytes: u64) -> u64 {
    BASE_BYTES + state_bytes / STEP_BYTES * STEP_BYTES
}

/// How much of a reserve of `bytes` has yet to be taken from the disk's free space.
pub fn unreserved_bytes(storage: &impl Storage, bytes: u64) -> u64 {
    let held = storage.open(FILE, Access::Read).and_then(|file| file.size());
    bytes.saturating_sub(held.unwrap_or(0))
}

#[derive(Default)]
pub(crate) struct Reserve {
    held_bytes: u64,
}

impl Reserve {
    /// Returns whether that freed anything.
    pub fn release(&mut self, storage: &impl Storage) -> bool {
        self.held_bytes = 0;
        storage.remove(FILE).is_ok()
    }

    /// Resizes the reserve to `bytes`, if that leaves some room. The next call retries a failure.
    pub fn hold<S: Storage>(&mut self, storage: &S, bytes: u64) {
        if bytes == self.held_bytes {
            return;
        }
        let missing = unreserved_bytes(storage, bytes);
        let Ok(disk) = storage.space() else { return };
        if missing > 0 && disk.free_bytes < missing + BASE_BYTES {
            return;
        }
        let file =
            storage.open(FILE, Access::Write).or_else(|_| storage.open(FILE, Access::Create));
        let resize = |file: S::File| {
            if file.size()? > bytes {
                file.truncate(bytes)?;
            }
            file.allocate(bytes)
        };
        if file.and_then(resize).is_ok() {
            self.held_bytes = bytes;
        }
    }
}
