//! Whether the disk has room for another batch.
//!
//! A batch that has been given its place must be written before anything behind it, even the
//! snapshot that would let retention free the disk. So publishers wait here, before that, and a
//! margin is left for everything else.

use std::time::{Duration, Instant};

use tp_proto::stats::DiskStats;

/// The disk is asked again once this part of its room has been used, and at every tick.
const SHARE_BETWEEN_LOOKS: u64 = 64;

/// How long a refusal counts. Ticks and waiting publishers ask again sooner than this.
const SHORTAGE_TIME: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(crate) struct Room {
    /// What may be taken without another look.
    credit_bytes: u64,
    refused: Option<Instant>,
}

impl Room {
    /// Whether `bytes` fit, with `held_back` left over. A disk that cannot say is taken to have room.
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
        self.credit_bytes = spare.unwrap_or(0) / SHARE_BETWEEN_LOOKS;
        if spare.is_none() {
            self.refused = Some(Instant::now());
        }
        spare.is_some()
    }

    pub fn is_short(&self) -> bool {
        self.refused.is_some_and(|when| when.elapsed() < SHORTAGE_TIME)
    }
}
