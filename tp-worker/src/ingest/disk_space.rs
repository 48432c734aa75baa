//! Checks that the disk has free space for a batch before the batch is accepted.
//!
//! A batch that has been sequenced must be written before anything after it, even the snapshot that
//! would let retention free the disk. So publishers wait here, before sequencing, and a margin is
//! kept for everything else.

use std::time::{Duration, Instant};

use tp_proto::stats::DiskStats;

/// Free space is measured again once the spare space divided by this is used, and at every tick.
const RECHECK_DIVISOR: u64 = 64;

/// How long the disk counts as full after a refusal. Ticks and waiting publishers retry sooner.
const SHORTAGE_TIME: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(crate) struct DiskSpace {
    /// How much may be admitted before free space is measured again.
    credit_bytes: u64,
    refused: Option<Instant>,
}

impl DiskSpace {
    /// Whether `bytes` fit, with `held_back` left over. They do if space cannot be measured.
    pub fn admit(
        &mut self,
        bytes: u64,
        held_back: u64,
        look: impl FnOnce() -> Option<DiskStats>,
    ) -> bool {
        if bytes > 0
            && let Some(left) = self.credit_bytes.checked_sub(bytes)
        {
            self.credit_bytes = left;
            return true;
        }
        let free = look().filter(|disk| disk.size_bytes > 0).map_or(u64::MAX, |it| it.free_bytes);
        let spare = free.checked_sub(held_back + bytes);
        self.credit_bytes = spare.unwrap_or(0) / RECHECK_DIVISOR;
        if spare.is_none() {
            self.refused = Some(Instant::now());
        }
        spare.is_some()
    }

    pub fn is_short(&self) -> bool {
        self.refused.is_some_and(|when| when.elapsed() < SHORTAGE_TIME)
    }
}
