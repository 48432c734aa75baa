//! Queues the channels that are receiving large batches, so that they take turns with the memory.
//!
//! There is memory for only one of the largest batches. If several arrived at once, all but one
//! would be dropped half finished, again and again. So a channel whose batch does not fit behind
//! those that began earlier has its window closed until it does.
//!
//! A sender waits for all its receivers, so two receivers that put two senders in opposite orders
//! would deadlock them. Batches that begin together therefore take the order of their channels,
//! which is the same everywhere.

use std::time::Duration;

use tp_proto::bus::bus_batch;

/// What the batches that are under way may add up to.
const ROOM_BYTES: usize = bus_batch::MAX_BYTES + (1 << 20);

/// A batch that has not grown for this long loses its place, before those behind it get this daemon
/// isolated as slow.
const STALL_TIME: Duration = Duration::from_millis(500);

/// Once more than this has arrived, no receiver can be holding the batch up, since none has so
/// large a window.
const YOUNG_BYTES: usize = 4 << 20;

/// A large batch that has begun to arrive.
#[derive(Clone, Copy)]
pub(super) struct LargeBatch {
    /// The number of its first message.
    pub message: u64,
    pub bytes: usize,
    pub arrived_bytes: usize,
}

struct Entry<K> {
    key: K,
    batch: LargeBatch,
    /// When it last grew, or was made to wait.
    moved: Duration,
    /// Whether a new batch may go before it. Not once another has left, or it could wait for ever.
    may_be_passed: bool,
}

impl<K> Entry<K> {
    fn has_stalled(&self, now: Duration) -> bool {
        now - self.moved > STALL_TIME
    }
}

/// Each channel is in it at most once.
#[derive(Default)]
pub(super) struct LargeBatchQueue<K>(Vec<Entry<K>>);

impl<K: Copy + Ord> LargeBatchQueue<K> {
    /// Records a channel's unfinished large batch. One that has stalled is queued again as new.
    pub fn update(&mut self, key: K, batch: Option<LargeBatch>, has_moved: bool, now: Duration) {
        if let Some(index) = self.0.iter().position(|it| it.key == key) {
            let entry = &mut self.0[index];
            if let Some(batch) =
                batch.filter(|it| it.message == entry.batch.message && !entry.has_stalled(now))
            {
                entry.may_be_passed &= batch.arrived_bytes <= YOUNG_BYTES;
                entry.moved = if has_moved { now } else { entry.moved };
                return;
            }
            self.0.remove(index);
            self.0.iter_mut().for_each(|it| it.may_be_passed = false);
        }
        if let Some(batch) = batch {
            let passed =
                self.0.iter().rev().take_while(|it| it.may_be_passed && it.key > key).count();
            let entry = Entry { key, batch, moved: now, may_be_passed: true };
            self.0.insert(self.0.len() - passed, entry);
        }
    }

    pub fn must_wait(&self, key: K, now: Duration) -> bool {
        let mut ahead = 0;
        for entry in &self.0 {
            if entry.key == key {
                return ahead + entry.batch.bytes > ROOM_BYTES;
            }
            ahead += if entry.has_stalled(now) { 0 } else { entry.batch.bytes };
        }
        false
    }

    /// Whether a channel's batch is not on its way to being finished.
    pub fn is_idle(&self, key: K, now: Duration) -> bool {
        self.must_wait(key, now) || self.0.iter().any(|it| it.key == key && it.has_stalled(now))
    }
}
