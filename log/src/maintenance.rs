//! Writes checkpoints and deletes the segments that retention has dropped. No acknowledgement waits
//! for this work, so it can run on a background thread.
//!
//! The sequencer hands out a task only once all the records that it depends on are durable.

use crate::error::{Context, LogError, Result};
use crate::files::sync_directory;
use crate::reserve::MARGIN_BYTES;
use crate::storage::Storage;
use crate::{AUDIT_EVENT, checkpoint, segment};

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

    /// Merges in newer tasks, each of which replaces an older one of its kind.
    pub fn merge(&mut self, newer: Self) {
        self.checkpoint = newer.checkpoint.or(self.checkpoint.take());
        self.keep_from = newer.keep_from.or(self.keep_from);
    }

    /// After a [`LogError::Io`], it can be run again to do the rest. Any other error is fatal.
    pub fn run(&mut self, storage: &impl Storage) -> Result<()> {
        // Removal goes first, since it may make the room for the checkpoint.
        let removed = self.keep_from.map_or(Ok(()), |it| remove_segments_before(storage, it));
        match removed {
            Ok(()) => self.keep_from = None,
            Err(LogError::Io { .. }) => {}
            Err(_) => return removed,
        }
        if let Some(bytes) = &self.checkpoint {
            // A checkpoint only saves time, so a large one does not take the last of the disk.
            let size = bytes.len() as u64;
            if size < MARGIN_BYTES / 2
                || !storage.space().is_ok_and(|disk| disk.free_bytes < size + MARGIN_BYTES)
            {
                checkpoint::write(storage, checkpoint::FILE, bytes)?;
            }
            self.checkpoint = None;
        }
        removed
    }
}

/// Each removal is synced before the next, so a power cut cannot leave a hole among the segments.
pub(crate) fn remove_segments_before(storage: &impl Storage, number: u64) -> Result<()> {
    let (names, mut removed) = (segment::list(storage)?, 0);
    let outcome = names.iter().take_while(|name| name.number < number).try_for_each(|name| {
        storage.remove(&name.file()).context("remove", &name.path(storage))?;
        removed += 1;
        sync_directory(storage)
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
