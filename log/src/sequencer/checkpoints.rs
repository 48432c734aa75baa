//! Decides when the sequencer takes a checkpoint, and encodes it.
//!
//! A checkpoint is the whole state, so those of a large state are spaced by how much is logged.
//! They then add at most half to the bytes that are written, and recovery still reads no more than
//! one segment.

use super::Sequencer;
use crate::Now;
use crate::checkpoint::{self, Checkpoint};

/// A state up to this size is checkpointed whenever `checkpointFreq` has passed.
const SMALL_STATE_BYTES: u64 = 64 << 10;

/// A larger one waits until the log has grown by this many times its size.
const LOG_BYTES_PER_STATE_BYTE: u64 = 2;

impl Sequencer {
    /// The most that a snapshot or a checkpoint would take.
    pub(super) fn state_bytes(&self) -> u64 {
        self.other_state_bytes + self.state.groups.max_bytes()
    }

    pub(super) fn is_checkpoint_worthwhile(&self) -> bool {
        let size = self.state_bytes();
        let grown = self.segments.tail.offset - self.checkpointed_offset;
        self.checkpointed.0 < self.ticket
            && (size <= SMALL_STATE_BYTES || u64::from(grown) >= LOG_BYTES_PER_STATE_BYTE * size)
    }

    pub(super) fn take_checkpoint(&mut self, now: Now) {
        let (stream, anchor) = (self.stream(), self.segments.tail.last);
        let checkpoint = Checkpoint { stream, anchor, state: &self.state };
        self.checkpoint = Some((self.ticket, checkpoint::seal(&checkpoint)));
        self.checkpointed = (self.ticket, now.uptime);
        self.checkpointed_offset = self.segments.tail.offset;
    }
}
