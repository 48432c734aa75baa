//! The programs that are connected, their filters, and putting each parcel into the right queues.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;
use tp_proto::batch::{BatchBuilder, BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::participant::Participant;
use tp_proto::bus::republished::is_trailer;
use tp_proto::bus::stats::{BusTotals, ClientStats};
use tp_proto::bus::wire::Loss;
use tp_proto::bus::{Inbox, is_reserved};
use tp_proto::subject::Filter;
use tp_proto::wire::{Code, Refusal};

use crate::matcher::Matcher;
use crate::queue::{Blame, Item, Meter, Queue};
use crate::rights::Granted;

/// What all queues may hold. Past it, slow ones that have stalled or are behind lose their oldest, a
/// step at a time. The others lose nothing below the second, which holds two of the largest parcels.
const QUEUED_BYTES: usize = 20 << 20;
const MOST_QUEUED_BYTES: usize = 34 << 20;
const SHED_BYTES: usize = 512 << 10;

/// A publisher that waits asks again far sooner than this, unless the daemon itself has stalled.
const OWN_STALL_TIME: Duration = Duration::from_millis(200);

/// How many different parts of one parcel are kept for other subscribers that want the same.
const SHARED_PARTS: usize = 8;

/// The most elements in all filters together.
const MAX_ELEMENTS: usize = 1_000_000;

/// One program's connection.
pub struct Client {
    /// Its counts of what the queue has done are filled in only on request.
    pub stats: ClientStats,
    pub queue: Queue,
    /// Tells its task that the queue has changed.
    wake: Rc<Notify>,
    granted: Granted,
    inbox: Inbox,
    filters: HashSet<Filter>,
    /// How many of those can match a message from another daemon.
    open_filters: usize,
    pub has_asked: bool,
    /// A capture is not given what a stream has republished.
    pub is_capture: bool,
    is_participant: bool,
    /// The drops that an advisory has told of.
    advised: u64,
    /// The subjects that it wants of the parcel being routed, by number.
    wanted: Vec<u16>,
}

impl Client {
    pub fn new(stats: ClientStats, granted: Granted, inbox: Inbox, wake: Rc<Notify>) -> Self {
        Self {
            stats,
            queue: Queue::default(),
            wake,
            granted,
            inbox,
            filters: HashSet::default(),
            open_filters: 0,
            has_asked: false,
            is_capture: false,
            is_participant: false,
            advised: 0,
            wanted: Vec::new(),
        }
    }

    pub fn granted(&self) -> &Granted {
        &self.granted
    }

    /// A filter of which only a part is granted.
    pub fn too_wide(&self) -> Option<Filter> {
        self.filters.iter().filter(|it| !self.granted.contains(it)).min().cloned()
    }
}

/// Which programs a parcel is for, as far as their filters match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hearers {
    All,
    Participants,
    AllButParticipants,
}

/// The queues that one publisher has filled, by seat, and where each ended then. The publisher waits
/// only for what is ahead of its own parcel, so that several publishers take turns.
#[derive(Default)]
pub(crate) struct FullQueues(HashMap<u32, u64>);

impl FullQueues {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

/// The limit on connections bounds its tables.
#[derive(Default)]
pub struct Clients {
    clients: Vec<Option<Client>>,
    matcher: Matcher,
    elements: usize,
    /// Rises whenever a filter comes or goes.
    pub changes: u64,
    meter: Meter,
    age: u64,
    /// The queues that have been filled since this was last taken.
    filled: FullQueues,
    /// When a publisher was last told to wait.
    last_wait: Option<Duration>,
    /// The largest parcel since this was last reset.
    pub largest_bytes: usize,
    pub totals: BusTotals,
    builder: BatchBuilder,
}

impl Clients {
    pub fn join(&mut self, client: Client) -> u32 {
        let seat = self.clients.iter().position(Option::is_none).unwrap_or_else(|| {
            self.clients.push(None);
            self.clients.len() - 1
        });
        self.matcher.insert(&client.inbox.filter(), seat as u32);
        self.clients[seat] = Some(client);
        seat as u32
    }

    /// Takes away all of a client's filters.
    pub fn deafen(&mut self, seat: u32) {
        let filters = self.client(seat).map(|it| it.filters.iter().cloned().collect());
        self.unlisten(seat, filters.unwrap_or_default());
    }

    pub fn leave(&mut self, seat: u32) {
        self.deafen(seat);
        if let Some(client) = self.clients.get_mut(seat as usize).and_then(Option::take) {
            self.matcher.remove(&client.inbox.filter(), seat);
        }
    }

    pub fn client(&mut self, seat: u32) -> Option<&mut Client> {
        self.clients.get_mut(seat as usize)?.as_mut()
    }

    /// Adds all of the filters, or none.
    pub fn listen(&mut self, seat: u32, filters: Vec<Filter>) -> Result<(), Refusal> {
        let Some(Some(client)) = self.clients.get_mut(seat as usize) else { return Ok(()) };
        let new = filters.iter().filter(|filter| !client.filters.contains(*filter));
        if self.elements + new.map(elements).sum::<usize>() > MAX_ELEMENTS {
            return Err(Code::LIMIT.because(format!(
                "the filters of all of the bus's subscribers may have {MAX_ELEMENTS} elements in \
                 all; use wildcards, or end some subscribers"
            )));
        }
        for filter in filters {
            if !client.filters.contains(&filter) {
                self.matcher.insert(filter.as_str(), seat);
                self.elements += elements(&filter);
                self.changes += 1;
                client.open_filters += usize::from(is_open(&filter));
                client.filters.insert(filter);
            }
        }
        Ok(())
    }

    pub fn unlisten(&mut self, seat: u32, filters: Vec<Filter>) {
        let Some(Some(client)) = self.clients.get_mut(seat as usize) else { return };
        for filter in filters {
            if client.filters.remove(&filter) {
                self.matcher.remove(filter.as_str(), seat);
                self.elements -= elements(&filter);
                self.changes += 1;
                client.open_filters -= usize::from(is_open(&filter));
            }
        }
    }

    /// Every program's filters.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.clients.iter().flatten().flat_map(|it| &it.filters)
    }

    /// Lets a party hear its kind from now on, and drops what was queued without their notes.
    pub fn admit(&mut self, seat: u32, participant: &Participant) -> Result<(), Refusal> {
        let filters = participant.filters();
        self.listen(seat, filters.iter().flat_map(|it| it.parse()).collect())?;
        if let Some(client) = self.client(seat) {
            client.granted.extend(&filters);
            (client.queue, client.is_participant) = (Queue::default(), true);
            client.wake.notify_one();
        }
        Ok(())
    }

    /// Queues a valid parcel, or the wanted part of it, for each subscriber. `decoder` has just
    /// walked it. Replies need no grant, and one who listens to a mark wants all that is before it.
    pub fn route(
        &mut self,
        bus_batch: &BusBatch,
        decoder: &mut BatchDecoder,
        is_direct: bool,
        hearers: Hearers,
        now: Duration,
    ) {
        self.excuse_own_stall(now);
        self.largest_bytes = self.largest_bytes.max(bus_batch.bytes().len());
        let addressee = bus_batch.addressee().map(|it| it.secret);
        let is_reply = is_direct && addressee.is_none();
        let is_marked = decoder.topics(bus_batch.batch()).last().is_some_and(is_trailer);
        let (mut seats, mut subjects) = (Vec::new(), 0);
        for (subject, number) in decoder.topics(bus_batch.batch()).zip(0..u16::MAX) {
            subjects += 1;
            self.matcher.visit(subject, &mut |seat| {
                if let Some(Some(client)) = self.clients.get_mut(seat as usize)
                    && client.wanted.last() != Some(&number)
                    && (hearers == Hearers::All
                        || client.is_participant == (hearers == Hearers::Participants))
                    && !(is_marked && client.is_capture)
                    && addressee.is_none_or(|it| it == client.inbox.secret)
                    && (is_reply || client.granted.covers(subject))
                {
                    seats.extend(client.wanted.is_empty().then_some(seat));
                    client.wanted.push(number);
                }
            });
        }
        let (mut whole, mut index, mut parts) = (None, None, HashMap::<_, Item>::default());
        for seat in seats {
            let Some(client) = self.client(seat) else { continue };
            let mut wanted = std::mem::take(&mut client.wanted);
            if is_marked && wanted.last().is_some_and(|&it| usize::from(it) + 1 == subjects) {
                let all = decoder.topics(bus_batch.batch()).zip(0..u16::MAX);
                wanted = all.filter(|it| client.granted.covers(it.0)).map(|it| it.1).collect();
            }
            let item = if wanted.len() == subjects {
                whole.get_or_insert_with(|| self.meter.bus_batch(bus_batch.clone())).clone()
            } else if let Some(part) = parts.get(&wanted) {
                part.clone()
            } else {
                let index = index.get_or_insert_with(|| Index::new(bus_batch, decoder, subjects));
                let part = self.meter.bus_batch(index.part(bus_batch, &wanted, &mut self.builder));
                if parts.len() < SHARED_PARTS {
                    parts.insert(wanted.clone(), part.clone());
                }
                part
            };
            wanted.clear();
            wanted.shrink_to(64);
            self.client(seat)
                .into_iter()
                .for_each(|client| client.wanted = std::mem::take(&mut wanted));
            self.push(seat, item, now);
        }
        self.shed(now);
    }

    /// Tells those whom a loss on the network may concern.
    pub fn lose(&mut self, loss: Loss, is_of_replies: bool, now: Duration) {
        let item = self.meter.loss(loss);
        for seat in 0..self.clients.len() as u32 {
            if self.client(seat).is_some_and(|it| {
                if is_of_replies { it.has_asked && !it.is_participant } else { it.open_filters > 0 }
            }) {
                self.push(seat, item.clone(), now);
            }
        }
        self.shed(now);
    }

    fn push(&mut self, seat: u32, item: Item, now: Duration) {
        if let Some(Some(client)) = self.clients.get_mut(seat as usize) {
            self.age += 1;
            client.queue.push(item, self.age, &self.meter, now);
            client.wake.notify_one();
            if client.queue.is_full() && client.queue.is_draining(false, now) {
                self.filled.0.insert(seat, client.queue.end());
            }
        }
        if self.meter.bytes() > MOST_QUEUED_BYTES {
            self.shed(now);
        }
    }

    /// The queues of brisk subscribers that parcels have filled since the last call.
    pub(crate) fn take_filled(&mut self) -> FullQueues {
        std::mem::take(&mut self.filled)
    }

    /// Whether whoever filled these queues must still wait. Those that it need not wait for are
    /// taken out.
    pub(crate) fn must_wait_for(&mut self, queues: &mut FullQueues, now: Duration) -> bool {
        self.excuse_own_stall(now);
        queues.0.retain(|&seat, &mut end| {
            self.client(seat)
                .is_some_and(|it| it.queue.is_full_at(end) && it.queue.is_draining(false, now))
        });
        self.note_wait(!queues.is_empty(), now)
    }

    /// Whether a parcel of this size must wait, because the queues of brisk subscribers take all
    /// the memory between them. Slow subscribers give up theirs first.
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
        self.note_wait(is_short && draining > 0, now)
    }

    fn note_wait(&mut self, must_wait: bool, now: Duration) -> bool {
        if must_wait {
            self.last_wait = Some(now);
        }
        must_wait
    }

    /// No subscriber could take anything while the daemon was not running.
    fn excuse_own_stall(&mut self, now: Duration) {
        if self.last_wait.take_if(|last| now > *last + OWN_STALL_TIME).is_some() {
            self.clients.iter_mut().flatten().for_each(|it| it.queue.excuse_stall(now));
        }
    }

    fn shed(&mut self, now: Duration) {
        self.shed_to(QUEUED_BYTES, now);
    }

    /// `slow_limit` is the total past which slow subscribers lose their oldest.
    fn shed_to(&mut self, slow_limit: usize, now: Duration) {
        if self.meter.bytes() <= slow_limit {
            return;
        }
        let blame =
            |(seat, it): (usize, &mut Option<Client>)| Some((it.as_mut()?.queue.blame(now)?, seat));
        let mut worst: BinaryHeap<_> =
            self.clients.iter_mut().enumerate().filter_map(blame).collect();
        while let Some((blame, seat)) = worst.pop()
            && let Some(client) = &mut self.clients[seat]
        {
            let is_blameless = matches!(blame, Blame::KeepingUp(_) | Blame::Brisk(_));
            let limit = if is_blameless { MOST_QUEUED_BYTES } else { slow_limit };
            if self.meter.bytes() <= limit - SHED_BYTES {
                break;
            }
            self.totals.dropped += client.queue.shed(blame);
            client.wake.notify_one();
            worst.extend(client.queue.blame(now).map(|blame| (blame, seat)));
        }
    }

    /// The name of each client that has lost messages since the last call, and how many.
    pub fn take_slow(&mut self) -> Vec<(String, u64)> {
        let slow = self.clients.iter_mut().flatten().filter(|it| it.queue.dropped > it.advised);
        let take = |it: &mut Client| {
            it.queue.dropped - std::mem::replace(&mut it.advised, it.queue.dropped)
        };
        slow.map(|client| (client.stats.name.clone(), take(client))).collect()
    }

    pub fn queued_bytes(&self) -> u64 {
        self.meter.bytes() as u64
    }

    pub fn stats(&self) -> Vec<ClientStats> {
        let describe = |it: &Client| ClientStats {
            filters: it.filters.len() as u64,
            delivered: it.queue.delivered,
            dropped: it.queue.dropped,
            queued_bytes: it.queue.bytes() as u64,
            lag: it.queue.lag(),
            ..it.stats.clone()
        };
        let mut stats: Vec<_> = self.clients.iter().flatten().map(describe).collect();
        stats.sort_by_cached_key(|it| (Reverse((it.queued_bytes, it.lag)), it.name.clone()));
        stats
    }
}

/// Whether it can match a message from another daemon.
fn is_open(filter: &Filter) -> bool {
    !is_reserved(filter.as_str().as_bytes()) || is_trailer(filter.as_str().as_bytes())
}

fn elements(filter: &Filter) -> usize {
    filter.as_str().split('.').count()
}

/// A parcel's messages by subject, so that a part costs only its own size.
struct Index {
    slots: Vec<Slot>,
    /// By subject, its last message, and by message, the one before it on its subject.
    last: Vec<Option<u16>>,
    earlier: Vec<Option<u16>>,
}

impl Index {
    fn new(bus_batch: &BusBatch, decoder: &mut BatchDecoder, subjects: usize) -> Self {
        decoder.restart();
        let slots: Vec<_> = std::iter::from_fn(|| decoder.next(bus_batch.batch()).ok()?).collect();
        let mut last = vec![None; subjects];
        let earlier =
            slots.iter().map(|it| last[usize::from(it.topic_number)].replace(it.offset)).collect();
        Self { slots, last, earlier }
    }

    fn part(&self, bus_batch: &BusBatch, subjects: &[u16], builder: &mut BatchBuilder) -> BusBatch {
        let chain = |&it: &u16| {
            std::iter::successors(self.last[usize::from(it)], |&it| self.earlier[usize::from(it)])
        };
        let mut offsets: Vec<_> = subjects.iter().flat_map(chain).collect();
        offsets.sort_unstable();
        for offset in offsets {
            // This cannot be refused, since the whole parcel has been validated.
            let _ = builder.push(&self.slots[usize::from(offset)].entry(bus_batch.batch()));
        }
        let (batch, count) = builder.finish();
        BusBatch::new(count, bus_batch.reply(), &batch)
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::batch::{Encoding, Entry};
    use tp_proto::time::Timestamp;

    use super::*;

    const MIB: usize = 1 << 20;

    fn subscriber(clients: &mut Clients, filter: &str) -> u32 {
        let inbox = Inbox { secret: clients.clients.len() as u64, ..Inbox::default() };
        let granted = Granted::new(&[">".into()]);
        let seat = clients.join(Client::new(ClientStats::default(), granted, inbox, Rc::default()));
        clients.listen(seat, vec![filter.parse().unwrap()]).unwrap();
        seat
    }

    fn route(clients: &mut Clients, subjects: &[&str], size: usize, millis: u64) {
        let (mut builder, mut decoder) = (BatchBuilder::default(), BatchDecoder::default());
        let (time, encoding, payload) = (Timestamp::default(), Encoding::RAW, &vec![0; size]);
        for topic in subjects.iter().map(|it| it.as_bytes()) {
            builder.push(&Entry { topic, origin: b"o", id: 1, time, encoding, payload }).unwrap();
        }
        let bus_batch = BusBatch::new(subjects.len() as u16, None, &builder.finish().0);
        bus_batch.validate(&mut decoder).unwrap();
        clients.route(&bus_batch, &mut decoder, false, Hearers::All, Duration::from_millis(millis));
        assert!(clients.meter.bytes() <= MOST_QUEUED_BYTES);
    }

    fn queue(clients: &mut Clients, seat: u32) -> &mut Queue {
        &mut clients.client(seat).unwrap().queue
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
        assert_eq!(
            (queue(&mut clients, other).dropped, queue(&mut clients, other).confirm()),
            (0, 1)
        );
    }

    #[test]
    fn one_that_is_behind_finishes_its_frame_and_one_that_has_stalled_does_not() {
        let mut clients = Clients::default();
        let seat = subscriber(&mut clients, "A");
        route(&mut clients, &["A"], 12 * MIB, 0);
        queue(&mut clients, seat).next(Duration::ZERO);
        (0..3).for_each(|_| route(&mut clients, &["A"], 12 * MIB, 1));
        assert!(queue(&mut clients, seat).is_in_flight() && queue(&mut clients, seat).dropped == 2);
        route(&mut clients, &["A"], 1, 1000);
        assert!(
            !queue(&mut clients, seat).is_in_flight() && queue(&mut clients, seat).dropped == 3
        );
    }

    #[test]
    fn publishers_wait_in_turn_for_a_full_queue_and_only_until_it_proves_slow() {
        let (mut clients, at) = (Clients::default(), Duration::from_millis);
        let [seat, _] = ["A", "B"].map(|it| subscriber(&mut clients, it));
        (0..7).for_each(|_| route(&mut clients, &["A"], MIB, 0));
        let [mut first, mut second, unrelated] = ["A", "A", "B"].map(|subject| {
            route(&mut clients, &[subject], MIB, 0);
            clients.take_filled()
        });
        assert!(unrelated.is_empty() && clients.must_wait_for(&mut first, at(0)));
        queue(&mut clients, seat).next(at(1));
        queue(&mut clients, seat).confirm();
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
