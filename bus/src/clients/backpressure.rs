//! Bounds the memory of all subscriber queues. Publishers wait for a subscriber that drains its
//! queue briskly, and a slow subscriber loses its oldest messages instead.

use std::collections::BinaryHeap;
use std::time::Duration;

use foldhash::HashMap;

use super::queue::{DropPriority, Item};
use super::{Client, Clients};

/// What all queues may hold. Above `QUEUED_BYTES`, slow subscribers that have stalled or are behind
/// lose their oldest messages, `SHED_BYTES` at a time. The others lose nothing below
/// `MOST_QUEUED_BYTES`, which holds two of the largest batches.
const QUEUED_BYTES: usize = 20 << 20;
const MOST_QUEUED_BYTES: usize = 34 << 20;
const SHED_BYTES: usize = 512 << 10;

/// A waiting publisher checks again far sooner than this, unless the daemon itself has stalled.
const OWN_STALL_TIME: Duration = Duration::from_millis(200);

/// The queues that one publisher has filled, by client id, and where each ended then. The publisher
/// waits only for what is ahead of its own batch, so that several publishers take turns.
pub(crate) type FullQueues = HashMap<u32, u64>;

impl Clients {
    pub(super) fn push(&mut self, id: u32, item: Item, now: Duration) {
        if let Some(Some(client)) = self.clients.get_mut(id as usize) {
            self.age += 1;
            client.queue.push(item, self.age, &self.meter, now);
            client.wake.notify_one();
            if client.queue.is_full() && client.queue.is_draining(false, now) {
                self.filled.insert(id, client.queue.pushed_bytes);
            }
        }
        if self.meter.bytes() > MOST_QUEUED_BYTES {
            self.shed(now);
        }
    }

    /// The queues of brisk subscribers that batches have filled since the last call.
    pub(crate) fn take_filled(&mut self) -> FullQueues {
        std::mem::take(&mut self.filled)
    }

    /// Whether the publisher that filled these queues must still wait. Removes the queues that it
    /// need not wait for.
    pub(crate) fn must_wait_for(&mut self, queues: &mut FullQueues, now: Duration) -> bool {
        self.excuse_own_stall(now);
        queues.retain(|&id, &mut end| {
            self.client(id)
                .is_some_and(|it| it.queue.is_full_at(end) && it.queue.is_draining(false, now))
        });
        self.record_wait(!queues.is_empty(), now)
    }

    /// Whether a batch of this size must wait, because the queues of brisk subscribers take all the
    /// memory between them. Slow subscribers give up theirs first.
    pub(crate) fn must_wait_for_memory(&mut self, bytes: usize, now: Duration) -> bool {
        let limit = QUEUED_BYTES.min((MOST_QUEUED_BYTES - SHED_BYTES).saturating_sub(bytes));
        if self.meter.bytes() <= limit {
            return false;
        }
        self.excuse_own_stall(now);
        self.shed_to(limit, now);
        let is_short = self.meter.bytes() > limit;
        let queues = self.clients.iter_mut().flatten().map(|it| &mut it.queue);
        let draining = queues.filter_map(|it| it.is_draining(is_short, now).then_some(())).count();
        self.record_wait(is_short && draining > 0, now)
    }

    fn record_wait(&mut self, must_wait: bool, now: Duration) -> bool {
        if must_wait {
            self.last_wait = Some(now);
        }
        must_wait
    }

    /// Restarts the subscribers' time limits if the daemon has stalled, and so sent them nothing.
    pub(super) fn excuse_own_stall(&mut self, now: Duration) {
        if self.last_wait.take_if(|last| now > *last + OWN_STALL_TIME).is_some() {
            self.clients.iter_mut().flatten().for_each(|it| it.queue.rate.excuse(now));
        }
    }

    pub(super) fn shed(&mut self, now: Duration) {
        self.shed_to(QUEUED_BYTES, now);
    }

    /// `slow_limit` is the total past which slow subscribers lose their oldest.
    fn shed_to(&mut self, slow_limit: usize, now: Duration) {
        if self.meter.bytes() <= slow_limit {
            return;
        }
        let priority = |(id, it): (usize, &mut Option<Client>)| {
            Some((it.as_mut()?.queue.drop_priority(now)?, id))
        };
        let mut worst: BinaryHeap<_> =
            self.clients.iter_mut().enumerate().filter_map(priority).collect();
        while let Some((priority, id)) = worst.pop()
            && let Some(client) = &mut self.clients[id]
        {
            let is_keeping_up =
                matches!(priority, DropPriority::KeepingUp(_) | DropPriority::Brisk(_));
            let limit = if is_keeping_up { MOST_QUEUED_BYTES } else { slow_limit };
            if self.meter.bytes() <= limit - SHED_BYTES {
                break;
            }
            self.totals.dropped += client.queue.shed(priority);
            client.wake.notify_one();
            worst.extend(client.queue.drop_priority(now).map(|priority| (priority, id)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use tp_proto::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
    use tp_proto::bus::{Inbox, bus_batch::BusBatch, stats::ClientStats};
    use tp_proto::time::Timestamp;

    use super::*;
    use crate::authorization::Permissions;
    use crate::clients::{Queue, Recipients};

    const MIB: usize = 1 << 20;

    fn subscriber(clients: &mut Clients, filter: &str) -> u32 {
        let inbox = Inbox { secret: clients.clients.len() as u64, ..Inbox::default() };
        let granted = Permissions::new(&[">".into()]);
        let id = clients.join(Client::new(ClientStats::default(), granted, inbox, Rc::default()));
        clients.subscribe(id, vec![filter.parse().unwrap()]).unwrap();
        id
    }

    fn route(clients: &mut Clients, subjects: &[&str], size: usize, millis: u64) {
        let (mut builder, mut decoder) = (BatchBuilder::default(), BatchDecoder::default());
        let (time, encoding, payload) = (Timestamp::default(), Encoding::RAW, &vec![0; size]);
        for topic in subjects.iter().map(|it| it.as_bytes()) {
            builder.push(&Entry { topic, origin: b"o", id: 1, time, encoding, payload }).unwrap();
        }
        let batch = BusBatch::new(subjects.len() as u16, None, &builder.finish().0);
        batch.validate(&mut decoder).unwrap();
        clients.route(&batch, &mut decoder, false, Recipients::All, Duration::from_millis(millis));
        assert!(clients.meter.bytes() <= MOST_QUEUED_BYTES);
    }

    fn queue(clients: &mut Clients, id: u32) -> &mut Queue {
        &mut clients.client(id).unwrap().queue
    }

    #[test]
    fn a_flooded_subscriber_costs_another_nothing_however_large_its_message() {
        let mut clients = Clients::default();
        let [stopped, other] = ["FLOOD", "LARGE"].map(|it| subscriber(&mut clients, it));
        route(&mut clients, &["LARGE"], 16 * MIB, 0);
        queue(&mut clients, other).next(Duration::ZERO);
        for millis in (0..1000).step_by(10) {
            route(&mut clients, &["FLOOD"], MIB, millis);
            queue(&mut clients, other).handle_progress(1, Duration::from_millis(millis));
        }
        route(&mut clients, &["LARGE"], 16 * MIB, 1000);
        assert_eq!(queue(&mut clients, stopped).dropped, 100);
        let other = queue(&mut clients, other);
        assert_eq!((other.dropped, other.confirm()), (0, 1));
    }

    #[test]
    fn one_that_is_behind_finishes_its_frame_and_one_that_has_stalled_does_not() {
        let mut clients = Clients::default();
        let id = subscriber(&mut clients, "A");
        route(&mut clients, &["A"], 12 * MIB, 0);
        queue(&mut clients, id).next(Duration::ZERO);
        (0..3).for_each(|_| route(&mut clients, &["A"], 12 * MIB, 1));
        assert!(queue(&mut clients, id).is_in_flight() && queue(&mut clients, id).dropped == 2);
        route(&mut clients, &["A"], 1, 1000);
        assert!(!queue(&mut clients, id).is_in_flight() && queue(&mut clients, id).dropped == 3);
    }

    #[test]
    fn publishers_wait_in_turn_for_a_full_queue_and_only_until_it_proves_slow() {
        let (mut clients, at) = (Clients::default(), Duration::from_millis);
        let [id, _] = ["A", "B"].map(|it| subscriber(&mut clients, it));
        (0..7).for_each(|_| route(&mut clients, &["A"], MIB, 0));
        let [mut first, mut second, unrelated] = ["A", "A", "B"].map(|subject| {
            route(&mut clients, &[subject], MIB, 0);
            clients.take_filled()
        });
        assert!(unrelated.is_empty() && clients.must_wait_for(&mut first, at(0)));
        queue(&mut clients, id).next(at(1));
        queue(&mut clients, id).confirm();
        assert!(!clients.must_wait_for(&mut first, at(1)));
        let released = (1..1000).find(|&it| !clients.must_wait_for(&mut second, at(it)));
        assert_eq!(released, Some(500));
    }

    #[test]
    fn a_stall_of_the_daemon_is_not_held_against_a_subscriber() {
        let mut clients = Clients::default();
        subscriber(&mut clients, "A");
        route(&mut clients, &["A"], 9 * MIB, 0);
        let mut filled = clients.take_filled();
        for seconds in [0, 3] {
            assert!(clients.must_wait_for(&mut filled, Duration::from_secs(seconds)));
        }
    }

    #[test]
    fn brisk_queues_that_fill_the_memory_between_them_are_waited_for_and_lose_nothing() {
        let (mut clients, subjects) = (Clients::default(), ["A", "B", "C", "D"]);
        for subject in subjects {
            assert!(!clients.must_wait_for_memory(MIB, Duration::ZERO));
            subscriber(&mut clients, subject);
            (0..6).for_each(|_| route(&mut clients, &[subject], MIB, 0));
        }
        assert!(clients.take_filled().is_empty() && clients.totals.dropped == 0);
        let is_free = |&it: &u64| !clients.must_wait_for_memory(MIB, Duration::from_millis(it));
        assert_eq!((0..1000).find(is_free), Some(500));
    }

    #[test]
    fn subscribers_that_want_the_same_part_share_it() {
        let mut clients = Clients::default();
        (0..500).for_each(|_| _ = subscriber(&mut clients, "A"));
        route(&mut clients, &["A", "B"], MIB / 8, 0);
        assert!(clients.meter.bytes() < MIB && clients.totals.dropped == 0);
    }
}
