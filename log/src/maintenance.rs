//! Disk work that no acknowledgement waits for, so that it can have a thread of its own.
//!
//! The sequencer hands a chore out only once all that it depends on is durable.

use crate::AUDIT_EVENT;

use crate::checkpoint;
use crate::error::{Context, LogError};
use crate::reserve::MARGIN_BYTES;
use crate::segment;
use crate::storage::Storage;

/// What there is to do.
#[derive(Debug, Default)]
pub struct Maintenance {
    pub(crate) checkpoint: Option<Vec<u8>>,
    /// The number of the oldest segment to keep.
    pub(crate) keep_from: Option<u64>,
}

impl Maintenance {
    pub fn is_empty(&self) -> bool {
        self.checkpoint.is_none() && self.keep_from.is_none()
    }

    /// Adds newer chores, which take the place of older ones of their kind.
    pub fn absorb(&mut self, newer: Self) {
        self.checkpoint = newer.checkpoint.or(self.checkpoint.take());
        self.keep_from = newer.keep_from.or(self.keep_from);
    }

    /// After an [`LogError::Io`], what is left can be run again. Any other error is the log's end.
    pub fn run(&mut self, storage: &impl Storage) -> Result<(), LogError> {
        // Removal goes first, since it may make the room for the checkpoint.
        let removed = self.keep_from.map_or(Ok(()), |number| remove_before(storage, number));
        match removed {
            Ok(()) => self.keep_from = None,
            Err(LogError::Io { .. }) => {}
            Err(_) => return removed,
        }
        if let Some(bytes) = &self.checkpoint {
            if has_room(storage, bytes.len() as u64) {
                checkpoint::write(storage, checkpoint::FILE, bytes)?;
            }
            self.checkpoint = None;
        }
        removed
    }
}

/// A checkpoint only saves time, so a large one does not take the last of the disk.
fn has_room(storage: &impl Storage, bytes: u64) -> bool {
    bytes < MARGIN_BYTES / 2
        || !storage.space().is_ok_and(|disk| disk.free_bytes < bytes + MARGIN_BYTES)
}

/// Each removal is synced before the next, so a power cut cannot leave a hole among the segments.
fn remove_before(storage: &impl Storage, number: u64) -> Result<(), LogError> {
    let (names, mut removed) = (segment::list(storage)?, 0);
    let outcome = names.iter().take_while(|name| name.number < number).try_for_each(|name| {
        storage.remove(&name.file()).context("remove", &name.path(storage))?;
        removed += 1;
        storage.sync().sync_context(storage.path())
    });
    if let Some(last) = names[..removed].last() {
        let (first, path) = (names[0], storage.path().display());
        let what = match removed {
            1 => format!("segment {}", first.number),
            _ => format!("segments {} to {}", first.number, last.number),
        };
        let held = match names.get(removed) {
            Some(kept) if kept.first == first.first => "no messages".into(),
            Some(kept) => format!("positions {} to {}", first.first, kept.first.before()),
            None => format!("the positions from {} on", first.first),
        };
        tracing::info!(name: AUDIT_EVENT, "retention removed {what} of {path}, with {held}");
    }
    outcome
}
