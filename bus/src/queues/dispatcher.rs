//! Gives each message that is published on this daemon to one member of a queue group.
//!
//! The messages wait in an ordinary subscriber queue, which bounds them, until a member has room.
//! No other daemon dispatches them, and none is sent twice, so no partition can give one to two
//! members.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tp_proto::batch::{BatchBuilder, BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::queue::{Delivery, MAX_QUEUE_FILTERS, MemberEntry, Progress, QueueMessage};
use tp_proto::bus::stats::ClientStats;
use tp_proto::bus::{BUS_NAME, DaemonId, Inbox, is_reserved};
use tp_proto::subject::Filter;

use super::lease::Lease;
use super::window::MAX_WINDOW;
use super::{MAX_MEMBERS, Outbox};
use crate::authorization::Permissions;
use crate::clients::{Client, Clients, QueueRole};
use crate::subject_set::{MAX_FILTERS, SubjectSet};

/// Leaves room for members that have just left, and for those that join on several hosts at once.
const MAX_LEASES: usize = 4 * MAX_MEMBERS;

/// A member's daemon, and its number there.
type Key = (DaemonId, u64);

/// What limits the members that messages may go to now.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub has_network_room: bool,
    /// A stopping daemon sends all that waits, whatever room the members have.
    pub is_stopping: bool,
}

/// The batch that is being dispatched.
struct Current {
    batch: BusBatch,
    rest: VecDeque<Slot>,
    /// The most that a member gets at once, so that a burst is spread over all of them.
    portion: u64,
}

pub(super) struct Dispatcher {
    /// The subscriber in whose queue the messages wait.
    pub client: u32,
    leases: BTreeMap<Key, Lease>,
    covered: Rc<SubjectSet>,
    current: Option<Current>,
    turns: u64,
    /// What has reached no member and is not yet reported, and whether more may not have.
    lost: u64,
    may_have_lost: bool,
    builder: BatchBuilder,
}

impl Dispatcher {
    pub fn new(queue: &str, clients: &mut Clients) -> Self {
        let (name, address) = (format!("queue:{queue}"), BUS_NAME.to_owned());
        let stats = ClientStats { name, address, ..ClientStats::default() };
        let granted = Permissions::new(&[">".into()]);
        let mut client = Client::new(stats, granted, Inbox::default(), Rc::default());
        client.queue_role = Some(QueueRole::Dispatcher);
        let (leases, covered, builder) = Default::default();
        let client = clients.join(client);
        Self {
            client,
            leases,
            covered,
            current: None,
            turns: 0,
            lost: 0,
            may_have_lost: false,
            builder,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.leases.is_empty()
    }

    /// How many members the queue has on the other daemons.
    pub fn members_beyond(&self, own: DaemonId) -> usize {
        self.leases.iter().filter(|((daemon, _), it)| *daemon != own && it.left.is_none()).count()
    }

    /// `leases` counts those that this daemon has ever begun.
    pub fn handle_members(
        &mut self,
        from: DaemonId,
        members: &[MemberEntry],
        leases: &mut u64,
        now: Duration,
    ) {
        let members = &members[..members.len().min(MAX_MEMBERS)];
        for ((_, member), lease) in self.leases.range_mut((from, 0)..=(from, u64::MAX)) {
            if !members.iter().any(|it| it.member == *member) {
                lease.left.get_or_insert(now);
            }
        }
        for MemberEntry { member, filters } in members {
            let key = (from, *member);
            if self.leases.len() < MAX_LEASES && !self.leases.contains_key(&key) {
                *leases += 1;
                self.leases.insert(key, Lease::new(*leases, now));
            }
            if let Some(lease) = self.leases.get_mut(&key) {
                let filters = &filters[..filters.len().min(MAX_QUEUE_FILTERS)];
                (lease.filters, lease.heard) = (SubjectSet::parse(filters), now);
            }
        }
    }

    pub fn handle_progress(&mut self, from: DaemonId, progress: Progress, now: Duration) {
        self.leases
            .entry((from, progress.member))
            .and_modify(|it| it.handle_progress(progress, now));
    }

    /// The filters of the members that have not left. Members with the same set count once.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        let present = self.leases.values().filter(|it| it.left.is_none());
        let sets = BTreeMap::from_iter(present.map(|it| (it.filters.id, &it.filters)));
        sets.into_values().flat_map(|it| &it.filters)
    }

    /// Subscribes to what the members want. Tells everyone if that has changed, or if asked.
    pub fn cover(&mut self, is_asked: bool, clients: &mut Clients, out: &mut Outbox<'_>) {
        let filters = self.filters().filter(|it| !is_reserved(it.as_str().as_bytes()));
        let filters = BTreeSet::from_iter(filters);
        // Members that join on several hosts at once can pass the queue's limit together.
        let mut is_over_limit = filters.len() > MAX_FILTERS;
        let filters = filters.into_iter().take(MAX_FILTERS).cloned().collect();
        let mut wanted = SubjectSet::minimal(filters, false).filters.clone();
        let mut is_change = false;
        if wanted != self.covered.filters {
            clients.unsubscribe_all(self.client);
            if clients.subscribe(self.client, wanted.clone()).is_err() {
                (wanted, is_over_limit) = (Vec::new(), true);
            }
            is_change = wanted != self.covered.filters;
            self.covered = SubjectSet::new(wanted).into();
        }
        self.may_have_lost |= is_over_limit;
        if is_change || is_asked {
            out.send(
                None,
                QueueMessage::Coverage { filters: self.covered.texts(), is_change },
                None,
            );
        }
    }

    /// The members could not be heard while this daemon itself was not running.
    pub fn excuse_stall(&mut self, now: Duration) {
        self.leases.values_mut().for_each(|it| it.heard = now);
    }

    /// Returns whether it has taken anything out of its queue.
    pub fn advance(
        &mut self,
        limits: Limits,
        clients: &mut Clients,
        out: &mut Outbox<'_>,
        now: Duration,
    ) -> bool {
        let has_ended = |it: &Lease| it.has_ended(now) || (limits.is_stopping && it.left.is_some());
        if self.leases.values().any(has_ended) {
            self.may_have_lost |= self.leases.values().any(|it| has_ended(it) && it.load() > 0);
            self.leases.retain(|_, it| !has_ended(it));
            self.cover(false, clients, out);
        }
        let mut has_drained = false;
        while self.load_batch(clients, &mut has_drained, now) && self.dispatch(limits, out, now) {}
        self.report_losses(out, now);
        for (&(daemon, member), lease) in self.leases.iter_mut().filter(|it| it.1.needs_probe(now))
        {
            out.send(Some(daemon), QueueMessage::Delivery(lease.deliver(member, 0, 0, now)), None);
        }
        has_drained
    }

    /// Returns false if no message is waiting.
    fn load_batch(&mut self, clients: &mut Clients, has_drained: &mut bool, now: Duration) -> bool {
        let Some(Client { queue, .. }) = clients.client(self.client) else { return false };
        let mut dropped =
            std::iter::from_fn(|| queue.next_loss()).flat_map(|it| it.count).sum::<u64>();
        match self.current.take_if(|it| it.rest.is_empty() || !queue.is_in_flight()) {
            Some(done) if queue.is_in_flight() => {
                queue.handle_progress(done.batch.bytes().len(), now);
                queue.handle_written(now);
                queue.handle_consumed(queue.delivered, now);
                *has_drained = true;
            }
            // The queue has dropped it, and counted the part that had been dispatched too.
            Some(cut) => {
                let dispatched = u64::from(cut.batch.count()) - cut.rest.len() as u64;
                dropped = dropped.saturating_sub(dispatched);
            }
            None => {}
        }
        self.lost += dropped;
        if self.current.is_none()
            && let Some(batch) = queue.next_batch(now)
        {
            let mut decoder = BatchDecoder::default();
            let mut rest = VecDeque::with_capacity(batch.count().into());
            rest.extend(std::iter::from_fn(|| decoder.next(batch.batch()).ok()?));
            let portion = queue.lag().unwrap_or(1).div_ceil(self.leases.len().max(1) as u64);
            self.current = Some(Current { batch, rest, portion });
        }
        self.current.is_some()
    }

    /// Sends the next few messages to one member. Returns false if none that wants them has room.
    fn dispatch(&mut self, limits: Limits, out: &mut Outbox<'_>, now: Duration) -> bool {
        let Some(Current { batch, rest, portion }) = &mut self.current else { return false };
        let (bytes, own) = (batch.batch(), out.daemon);
        let Some(subject) = rest.front().map(|it| it.topic.of(bytes)) else { return true };
        let room = |(daemon, _): &Key, lease: &Lease| match limits {
            Limits { is_stopping: true, .. } => MAX_WINDOW,
            Limits { has_network_room: false, .. } if *daemon != own => 0,
            _ => lease.room(),
        };
        let wants = |it: &Lease| it.left.is_none() && it.filters.covers(subject);
        if !self.leases.values().any(wants) {
            self.lost += 1;
            return rest.pop_front().is_some();
        }
        let ready = self.leases.iter_mut().filter(|(key, it)| room(key, it) > 0 && wants(it));
        let Some((key, lease)) = ready.min_by_key(|(_, it)| (it.load(), it.turn)) else {
            return false;
        };
        let (most, mut matched) = (room(key, lease).min(*portion), None);
        while let Some(slot) = rest.front()
            && u64::from(self.builder.count()) < most
            && self.builder.has_room(slot.payload.of(bytes).len())
            && (matched == Some(slot.topic_number) || lease.filters.covers(slot.topic.of(bytes)))
        {
            // This cannot be refused, since the whole batch has been validated.
            let _ = self.builder.push(&slot.entry(bytes));
            matched = rest.pop_front().map(|it| it.topic_number);
        }
        let (part, count) = self.builder.finish();
        let delivery = lease.deliver(key.1, count.into(), part.len(), now);
        let messages = BusBatch::new(count, batch.reply(), &part);
        out.send(Some(key.0), QueueMessage::Delivery(delivery), Some(messages));
        self.builder.reuse(part);
        self.turns += 1;
        lease.turn = self.turns;
        true
    }

    /// Tells this daemon's advisories, and the member that is likeliest to read it soon.
    fn report_losses(&mut self, out: &mut Outbox<'_>, now: Duration) {
        let (lost, may_have_lost) = (self.lost, self.may_have_lost);
        if lost == 0 && !may_have_lost {
            return;
        }
        (self.lost, self.may_have_lost) = (0, false);
        out.report_loss(out.daemon, Some(lost).filter(|_| !may_have_lost));
        let present = self.leases.iter_mut().filter(|(_, it)| it.left.is_none());
        if let Some((&(daemon, member), lease)) = present.min_by_key(|(_, it)| it.load()) {
            let delivery = Delivery { may_have_lost, ..lease.deliver(member, lost, 0, now) };
            out.send(Some(daemon), QueueMessage::Delivery(delivery), None);
        }
    }
}
