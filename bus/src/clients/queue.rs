//! One subscriber's queue of batches and loss reports. A batch that is in several queues is stored,
//! and counted towards the memory limit, only once.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::wire::Loss;

use super::drain_rate::DrainRate;

/// The memory that a batch, and an entry in a queue, take beyond the batch's bytes.
const BATCH_OVERHEAD_BYTES: usize = 160;
const ENTRY_BYTES: usize = 2 * size_of::<Entry>();

/// How much goes into one frame.
const FRAME_BYTES: usize = 512 << 10;
const FRAME_BATCHES: usize = 250;

/// A subscriber that takes nothing for this long has stalled.
const STALL_TIME: Duration = Duration::from_millis(250);

/// A subscriber that has less than this waiting, or just one batch, is keeping up.
const BEHIND_BYTES: usize = 1 << 20;

/// A queue that takes this much memory is full, and publishers wait if its subscriber is brisk.
const FULL_BYTES: u64 = 8 << 20;

/// The memory of all queues.
#[derive(Clone, Default)]
pub(crate) struct MemoryMeter(Rc<Cell<usize>>);

/// Counts on the meter until it is dropped.
struct Charge(MemoryMeter, usize);

impl MemoryMeter {
    pub fn bytes(&self) -> usize {
        self.0.get()
    }

    fn charge(&self, bytes: usize) -> Charge {
        self.0.update(|total| total + bytes);
        Charge(self.clone(), bytes)
    }

    pub fn bus_batch(&self, batch: BusBatch) -> Item {
        let _charge = self.charge(batch.bytes().len() + BATCH_OVERHEAD_BYTES);
        Item(Rc::new(Charged { content: Content::BusBatch(batch), _charge }))
    }

    pub fn loss(&self, loss: Loss) -> Item {
        let _charge = self.charge(BATCH_OVERHEAD_BYTES);
        Item(Rc::new(Charged { content: Content::Loss(loss), _charge }))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.0.update(|total| total - self.1);
    }
}

#[derive(Clone)]
pub(crate) struct Item(Rc<Charged>);

struct Charged {
    content: Content,
    _charge: Charge,
}

enum Content {
    BusBatch(BusBatch),
    Loss(Loss),
}

struct Entry {
    /// Rises with time, across all queues.
    age: u64,
    item: Item,
    _charge: Charge,
}

/// What a subscriber is to be sent next.
#[derive(Debug, PartialEq, Eq)]
pub enum NextFrame {
    Loss(Loss),
    /// They stay in the queue until [`Queue::confirm`].
    BusBatches(Vec<Bytes>),
}

/// Which queue loses messages first when memory is short. The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DropPriority {
    /// Holds the age of its oldest entry.
    KeepingUp(Reverse<u64>),
    /// These two hold the bytes queued. A brisk subscriber is behind too, but is waited for.
    Brisk(usize),
    Behind(usize),
    Stalled(Reverse<u64>),
}

#[derive(Default)]
pub struct Queue {
    entries: VecDeque<Entry>,
    waiting_bytes: usize,
    /// The batches of the frame that is being written.
    sending: Vec<Entry>,
    /// How many of their messages will reach the subscriber even if the frame is dropped.
    committed: u64,
    /// When its subscriber last took anything, or had nothing to take.
    progressed: Duration,
    /// What to report before any entry: the losses on the network, and this queue's drops.
    lost: Option<Loss>,
    unreported: u64,
    /// The memory of all the entries that have ever come, and of those that have gone.
    pub(super) pushed_bytes: u64,
    released_bytes: u64,
    /// The messages in `entries` and `sending`.
    messages: u64,
    /// How many of those delivered its program has taken, if the program reports that.
    consumed: Option<u64>,
    pub(super) rate: DrainRate,
    pub delivered: u64,
    pub dropped: u64,
}

impl Entry {
    fn bus_batch(&self) -> Option<&BusBatch> {
        if let Content::BusBatch(batch) = &self.item.0.content { Some(batch) } else { None }
    }

    fn bytes(&self) -> usize {
        self.bus_batch().map_or(0, |batch| batch.bytes().len())
    }

    fn memory(&self) -> u64 {
        (self.bytes() + BATCH_OVERHEAD_BYTES + ENTRY_BYTES) as u64
    }

    fn count(&self) -> u64 {
        self.bus_batch().map_or(0, |batch| batch.count().into())
    }
}

impl Queue {
    pub(crate) fn with_time_limit(limit: Duration) -> Self {
        Self { rate: DrainRate::new(limit), ..Self::default() }
    }

    pub(crate) fn push(&mut self, item: Item, age: u64, meter: &MemoryMeter, now: Duration) {
        if self.is_empty() && self.unreported == 0 {
            self.progressed = now;
            self.rate.restart(now);
        }
        let entry = Entry { age, item, _charge: meter.charge(ENTRY_BYTES) };
        self.waiting_bytes += entry.bytes();
        self.pushed_bytes += entry.memory();
        self.messages += entry.count();
        self.entries.push_back(entry);
    }

    fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.sending.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.is_full_at(self.pushed_bytes)
    }

    /// Whether it is full, ignoring what came after `pushed_bytes` was `end`.
    pub(crate) fn is_full_at(&self, end: u64) -> bool {
        end.min(self.pushed_bytes) >= self.released_bytes + FULL_BYTES
    }

    /// Whether it has a backlog that its subscriber is draining briskly. `is_memory_short` says
    /// that publishers wait for any such queue, however short.
    pub(crate) fn is_draining(&mut self, is_memory_short: bool, now: Duration) -> bool {
        if self.is_empty() {
            return false;
        }
        self.rate.review(is_memory_short || self.is_full(), now);
        self.rate.is_brisk(now)
    }

    /// How many messages its program has yet to take, including those that are on their way to it.
    /// That is unknown once anything has gone to a program that does not report its progress.
    pub(crate) fn lag(&self) -> Option<u64> {
        let consumed = self.consumed.or((self.delivered == 0).then_some(0))?;
        Some(self.messages + self.delivered - consumed)
    }

    /// How many messages its program has taken, or else its socket, if any are waiting for it.
    pub(crate) fn taken_while_behind(&self) -> Option<u64> {
        (self.lag().unwrap_or(self.messages) > 0).then(|| self.consumed.unwrap_or(self.delivered))
    }

    pub fn bytes(&self) -> usize {
        self.waiting_bytes + self.sending.iter().map(Entry::bytes).sum::<usize>()
    }

    /// Returns `None` if the queue is empty.
    pub(crate) fn drop_priority(&mut self, now: Duration) -> Option<DropPriority> {
        let oldest = Reverse(self.sending.first().or(self.entries.front())?.age);
        let has_stalled = now.saturating_sub(self.progressed) >= STALL_TIME;
        let is_behind = self.entries.len() > 1 && self.waiting_bytes >= BEHIND_BYTES;
        Some(match self.is_draining(false, now) {
            true if is_behind => DropPriority::Brisk(self.waiting_bytes),
            false if has_stalled => DropPriority::Stalled(oldest),
            false if is_behind => DropPriority::Behind(self.waiting_bytes),
            _ => DropPriority::KeepingUp(oldest),
        })
    }

    /// Drops the oldest batches, and returns how many messages they held. A subscriber that is only
    /// behind keeps the frame that is being written, or it might never finish one.
    pub(crate) fn shed(&mut self, priority: DropPriority) -> u64 {
        let keeps_frame = matches!(priority, DropPriority::Brisk(_) | DropPriority::Behind(_));
        let count = match self.is_in_flight() && !keeps_frame {
            true => {
                let committed = self.committed;
                self.delivered += committed;
                self.finish_frame() - committed
            }
            false => self.discard_oldest(),
        };
        (self.unreported, self.dropped) = (self.unreported + count, self.dropped + count);
        count
    }

    /// False once the frame from [`Self::next`] has been dropped, and must be abandoned.
    pub fn is_in_flight(&self) -> bool {
        !self.sending.is_empty()
    }

    /// Records that this many more bytes have gone to the subscriber.
    pub fn handle_progress(&mut self, bytes: usize, now: Duration) {
        self.progressed = now;
        self.rate.record(bytes, 0, now);
    }

    /// Records that this many more of the frame's messages can no longer be abandoned.
    pub(crate) fn handle_committed(&mut self, count: u64) {
        self.committed += count;
    }

    /// Records the subscriber's report of how many messages it has consumed in all. Its socket
    /// holds so many small messages that writes alone would show its progress too seldom.
    pub fn handle_consumed(&mut self, total: u64, now: Duration) {
        let before = self.consumed.unwrap_or(0);
        let total = total.clamp(before, self.delivered);
        self.consumed = Some(total);
        self.rate.record(0, total - before, now);
    }

    /// As [`Self::confirm`], and counts the messages as progress if the subscriber reports none.
    pub(crate) fn handle_written(&mut self, now: Duration) -> u64 {
        self.rate.handle_frame(self.sending.iter().map(Entry::bytes).sum(), now);
        let count = self.confirm();
        if self.consumed.is_none() {
            self.rate.record(0, count, now);
        }
        count
    }

    /// Takes the loss report that comes before all waiting batches, if there is one.
    pub fn next_loss(&mut self) -> Option<Loss> {
        if self.lost.is_none() && self.entries.front().is_some_and(|it| it.bus_batch().is_none()) {
            self.discard_oldest();
        }
        self.lost.take().or_else(|| {
            let count = Some(std::mem::take(&mut self.unreported)).filter(|&it| it > 0)?;
            Some(Loss { is_slow: true, count: Some(count), ..Loss::default() })
        })
    }

    pub fn next(&mut self, now: Duration) -> Option<NextFrame> {
        self.progressed = now;
        if let Some(loss) = self.next_loss() {
            return Some(NextFrame::Loss(loss));
        }
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while bytes < FRAME_BYTES
            && batches.len() < FRAME_BATCHES
            && let Some(batch) = self.entries.front().and_then(Entry::bus_batch)
        {
            bytes += batch.bytes().len();
            batches.push(batch.bytes().clone());
            let entry = self.pop();
            self.sending.extend(entry);
        }
        (!batches.is_empty()).then_some(NextFrame::BusBatches(batches))
    }

    /// As [`Self::next`], for a frame of one batch.
    pub(crate) fn next_batch(&mut self, now: Duration) -> Option<BusBatch> {
        self.progressed = now;
        let batch = self.entries.front()?.bus_batch()?.clone();
        let entry = self.pop();
        self.sending.extend(entry);
        Some(batch)
    }

    /// Releases the frame that has been sent, and returns how many messages it held.
    pub fn confirm(&mut self) -> u64 {
        let count = self.finish_frame();
        self.delivered += count;
        count
    }

    fn finish_frame(&mut self) -> u64 {
        let count = self.sending.iter().map(Entry::count).sum();
        self.released_bytes += self.sending.drain(..).map(|entry| entry.memory()).sum::<u64>();
        (self.messages, self.committed) = (self.messages - count, 0);
        count
    }

    /// Returns how many messages the entry held.
    fn discard_oldest(&mut self) -> u64 {
        let Some(entry) = self.pop() else { return 0 };
        self.released_bytes += entry.memory();
        self.messages -= entry.count();
        entry.count()
    }

    /// Removes the oldest waiting entry. If that is a loss, it is kept to be reported.
    fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        if self.entries.capacity() > 4 * self.entries.len().max(16) {
            self.entries.shrink_to(2 * self.entries.len());
        }
        self.waiting_bytes -= entry.bytes();
        if let Content::Loss(loss) = &entry.item.0.content {
            self.lost = Some(self.lost.take().map_or_else(|| loss.clone(), |it| merge(it, loss)));
        }
        Some(entry)
    }
}

fn merge(one: Loss, other: &Loss) -> Loss {
    let count = one.count.zip(other.count).and_then(|(one, other)| one.checked_add(other));
    let sender = one.sender.filter(|it| other.sender.as_ref() == Some(it));
    let is_unconverted = one.is_unconverted && other.is_unconverted;
    Loss {
        count,
        sender,
        is_unconverted,
        is_of_replies: one.is_of_replies && other.is_of_replies,
        ..one
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::ZERO;

    fn loss(is_slow: bool, count: u64) -> Loss {
        Loss { is_slow, count: Some(count), ..Loss::default() }
    }

    #[test]
    fn what_is_dropped_is_told_first_and_a_loss_is_never_dropped() {
        let (meter, mut queue) = (MemoryMeter::default(), Queue::default());
        let batches = [2, 3, 4].map(|count| BusBatch::new(count, None, b"x"));
        let [first, second, third] = batches.clone().map(|it| meter.bus_batch(it));
        for item in [first, meter.loss(loss(false, 10)), second, meter.loss(loss(false, 20)), third]
        {
            queue.push(item, 0, &meter, NOW);
        }
        assert_eq!(queue.next(NOW), Some(NextFrame::BusBatches(vec![batches[0].bytes().clone()])));
        assert_eq!([(); 4].map(|()| queue.shed(DropPriority::Stalled(Reverse(0)))), [2, 0, 3, 0]);
        assert!(!queue.is_in_flight());
        assert_eq!(queue.next(NOW), Some(NextFrame::Loss(loss(false, 30))));
        assert_eq!(queue.next(NOW), Some(NextFrame::Loss(loss(true, 5))));
        assert_eq!(queue.next(NOW), Some(NextFrame::BusBatches(vec![batches[2].bytes().clone()])));
        assert_eq!(
            (queue.confirm(), queue.next(NOW), queue.bytes(), meter.bytes()),
            (4, None, 0, 0)
        );
    }
}
