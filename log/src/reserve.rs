//! A file that only holds space, to be given up when the disk is full.
//!
//! Freeing space takes some: a segment can be removed only once the next has its snapshot, and a
//! worker can start only once its epoch is logged.

use crate::storage::{Access, File, Storage};

const FILE: &str = "reserve";

/// For the records that are not batches.
const BASE_BYTES: u64 = 256 << 10;

/// How much to hold back for a log whose state has this size.
pub(crate) fn size_for(state_bytes: usize) -> u64 {
    BASE_BYTES + (2 * state_bytes as u64) / BASE_BYTES * 2 * BASE_BYTES
}

#[derive(Default)]
pub(crate) struct Reserve {
    held_bytes: u64,
}

impl Reserve {
    /// Gives whether that freed anything.
    pub fn release(&mut self, storage: &impl Storage) -> bool {
        self.held_bytes = 0;
        storage.remove(FILE).is_ok()
    }

    /// Holds `bytes`, if as much again is left free. Failing only means trying again next time.
    pub fn hold(&mut self, storage: &impl Storage, bytes: u64) {
        if self.held_bytes >= bytes || !storage.space().is_ok_and(|it| it.free_bytes >= 2 * bytes) {
            return;
        }
        let file =
            storage.open(FILE, Access::Write).or_else(|_| storage.open(FILE, Access::Create));
        if file.and_then(|file| file.allocate(bytes)).is_ok() {
            self.held_bytes = bytes;
        }
    }
}
