//! The order in which channels get room for their large parcels.
//!
//! There is memory for only one of the largest. Were several to arrive at once, all but one would
//! be let go half finished, again and again. So a channel whose parcel does not fit behind those
//! that began earlier is given no more room until it does.
//!
//! A sender waits for all its receivers, so if two of those put two senders in opposite orders,
//! neither could go on. Parcels that begin together therefore take the order of their channels,
//! which is the same everywhere.

use std::time::Duration;

use tp_proto::bus::bus_batch;

/// What the parcels that are under way may add up to.
const ROOM_BYTES: usize = bus_batch::MAX_BYTES + (1 << 20);

/// A parcel that has stood this long loses its place, before those behind it are taken for slow.
const STALL_TIME: Duration = Duration::from_millis(500);

/// A parcel of which more has arrived is not being held up anywhere, as no receiver gives such room.
const YOUNG_BYTES: usize = 4 << 20;

/// A large parcel that has begun to arrive.
#[derive(Clone, Copy)]
pub(super) struct Large {
    /// The number of its first message.
    pub message: u64,
    pub bytes: usize,
    pub arrived_bytes: usize,
}

struct Entry<K> {
    key: K,
    bus_batch: Large,
    /// When it last grew, or was made to wait.
    moved: Duration,
    /// Whether a new parcel may go before it. Not once another has left, or it could wait for ever.
    may_be_passed: bool,
}

impl<K> Entry<K> {
    fn has_stalled(&self, now: Duration) -> bool {
        now - self.moved > STALL_TIME
    }
}

/// Each channel is in it at most once.
pub(super) struct Line<K>(Vec<Entry<K>>);

impl<K: Copy + Ord> Line<K> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Notes what a channel has under way. A parcel that stalled comes in as a new one.
    pub fn update(&mut self, key: K, bus_batch: Option<Large>, has_moved: bool, now: Duration) {
        if let Some(index) = self.0.iter().position(|it| it.key == key) {
            let entry = &mut self.0[index];
            if let Some(bus_batch) = bus_batch
                .filter(|it| it.message == entry.bus_batch.message && !entry.has_stalled(now))
            {
                entry.may_be_passed &= bus_batch.arrived_bytes <= YOUNG_BYTES;
                entry.moved = if has_moved { now } else { entry.moved };
                return;
            }
            self.0.remove(index);
            self.0.iter_mut().for_each(|it| it.may_be_passed = false);
        }
        if let Some(bus_batch) = bus_batch {
            let passed =
                self.0.iter().rev().take_while(|it| it.may_be_passed && it.key > key).count();
            self.0.insert(
                self.0.len() - passed,
                Entry { key, bus_batch, moved: now, may_be_passed: true },
            );
        }
    }

    pub fn must_wait(&self, key: K, now: Duration) -> bool {
        let mut ahead = 0;
        for entry in &self.0 {
            if entry.key == key {
                return ahead + entry.bus_batch.bytes > ROOM_BYTES;
            }
            ahead += if entry.has_stalled(now) { 0 } else { entry.bus_batch.bytes };
        }
        false
    }

    /// Whether a channel's parcel is not on its way to being finished.
    pub fn is_idle(&self, key: K, now: Duration) -> bool {
        self.must_wait(key, now) || self.0.iter().any(|it| it.key == key && it.has_stalled(now))
    }
}
