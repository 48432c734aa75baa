//! Queue groups, as a state machine with no sockets and no clock.
//!
//! | Step | Where |
//! |---|---|
//! | A daemon announces the members that are connected to it | `local_members` |
//! | Every daemon holds the matching messages that are published on it, and sends each to one member | `dispatcher`, `lease` |
//! | The member's daemon queues them, reports gaps, and says what has been taken | `member`, `window` |
//! | It also reports messages whose daemon did not know of the queue | `coverage` |
//!
//! A daemon's own members take part through the same [messages](tp_proto::bus::queue), unencoded.

mod coverage;
mod dispatcher;
mod lease;
mod local_members;
mod member;
mod window;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tp_proto::batch::{BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::queue::{MAX_QUEUE_FILTERS, QUEUE_PREFIX, QueueMessage};
use tp_proto::bus::wire::Loss;
use tp_proto::bus::{DaemonId, is_reserved, participant};
use tp_proto::subject::Filter;
use tp_proto::wire::{Code, Refusal};
use tp_runtime::server::unexpected_request;

use self::dispatcher::{Dispatcher, Limits};
use self::local_members::LocalMembers;
use self::member::Member;
use crate::clients::{Clients, QueueRole};

/// The most queue groups that a daemon knows, and the most members of each.
const MAX_QUEUES: usize = 256;
const MAX_MEMBERS: usize = 256;

/// This many of the longest filters fit in one control message.
const MAX_LOCAL_FILTERS: usize = 2048;

/// How often the timers are looked at, while there is any queue.
const TICK: Duration = Duration::from_millis(250);

/// How long a daemon that sends nothing is remembered.
const FORGET_TIME: Duration = Duration::from_secs(60);

/// A control message, with the messages that it delivers.
struct AddressedMessage {
    queue: String,
    to: Option<DaemonId>,
    message: QueueMessage,
    messages: Option<BusBatch>,
}

/// Messages of a queue that reached no member.
pub(crate) struct QueueLoss {
    pub queue: String,
    /// The daemon that they were published on.
    pub source: DaemonId,
    /// With `None`, it is not certain that any was lost.
    pub count: Option<u64>,
}

#[derive(Default)]
struct Output {
    messages: VecDeque<AddressedMessage>,
    losses: Vec<QueueLoss>,
}

/// The output, as the parts of one queue see it.
struct Outbox<'a> {
    daemon: DaemonId,
    queue: &'a str,
    output: &'a mut Output,
}

impl Outbox<'_> {
    fn send(&mut self, to: Option<DaemonId>, message: QueueMessage, messages: Option<BusBatch>) {
        self.output.messages.push_back(AddressedMessage {
            queue: self.queue.into(),
            to,
            message,
            messages,
        });
    }

    /// Losses are summed until they are taken, so that a flood makes one report a second.
    fn report_loss(&mut self, source: DaemonId, count: Option<u64>) {
        let losses = &mut self.output.losses;
        match losses.iter_mut().find(|it| it.queue == self.queue && it.source == source) {
            Some(loss) => loss.count = loss.count.zip(count).map(|(one, other)| one + other),
            None => losses.push(QueueLoss { queue: self.queue.into(), source, count }),
        }
    }
}

fn loss_from(daemon: DaemonId) -> Loss {
    Loss { sender: Some(format!("daemon {daemon}")), is_of_queue: true, ..Loss::default() }
}

#[derive(Default)]
pub(crate) struct Queues {
    id: DaemonId,
    local_members: BTreeMap<String, LocalMembers>,
    dispatchers: BTreeMap<String, Dispatcher>,
    /// How many members have joined here, and how many leases have been begun.
    joined: u64,
    leases: u64,
    /// The clients' count of filter changes when the members' filters were last read.
    changes: Option<u64>,
    /// When it was last advanced.
    now: Duration,
    next_tick: Duration,
    is_stopping: bool,
    /// Whether a dispatcher has made room in its queue since this was last reset.
    pub has_drained: bool,
    output: Output,
}

impl Queues {
    pub fn new(id: DaemonId) -> Self {
        Self { id, ..Self::default() }
    }

    fn is_idle(&self) -> bool {
        self.local_members.is_empty() && self.dispatchers.is_empty()
    }

    /// Makes a member of a client that has no filters yet.
    pub fn join(&mut self, queue: &str, id: u32, clients: &mut Clients) -> Result<(), Refusal> {
        let elsewhere = self.dispatchers.get(queue).map_or(0, |it| it.members_beyond(self.id));
        let here = self.local_members.get(queue).map(|it| it.members.len());
        let is_full = match here {
            _ if here.unwrap_or(0) + elsewhere >= MAX_MEMBERS => true,
            Some(_) => false,
            None if self.dispatchers.contains_key(queue) => self.local_members.len() >= MAX_QUEUES,
            None => self.local_members.len().max(self.dispatchers.len()) >= MAX_QUEUES,
        };
        if is_full {
            return Err(Code::LIMIT.because(format!(
                "a bus may have {MAX_QUEUES} queue groups, of {MAX_MEMBERS} members each; end some"
            )));
        }
        let client = clients.client(id).filter(|it| it.is_unused());
        let client = client.ok_or_else(unexpected_request)?;
        (client.queue_role, client.stats.queue) = (Some(QueueRole::Member), Some(queue.into()));
        self.joined += 1;
        self.local_members
            .entry(queue.into())
            .or_default()
            .members
            .push(Member::new(self.joined, id));
        Ok(())
    }

    /// Checks that a client may add these filters, as far as any queue group of its own goes.
    pub fn check_filters(
        &self,
        id: u32,
        filters: &[Filter],
        clients: &mut Clients,
    ) -> Result<(), Refusal> {
        let Some(client) = clients.client(id) else { return Ok(()) };
        let Some(queue) = &client.stats.queue else { return Ok(()) };
        if let Some(filter) = filters.iter().find(|it| is_reserved(it.as_str().as_bytes())) {
            return Err(Code::INVALID.because(format!(
                "a queue group cannot share {filter}, which is reserved; subscribe to it without one"
            )));
        }
        let parts = filters.iter().flat_map(|it| client.granted.narrow(it));
        let new = Vec::from_iter(parts.take(MAX_QUEUE_FILTERS + 1));
        let known = self.dispatchers.get(queue).into_iter().flat_map(Dispatcher::filters);
        let all = BTreeSet::from_iter(known.chain(&new));
        let here = self.local_members.get(queue).map_or(0, LocalMembers::filter_count);
        if all.len() > MAX_QUEUE_FILTERS || here + new.len() > MAX_LOCAL_FILTERS {
            return Err(Code::LIMIT.because(format!(
                "a queue group may have {MAX_QUEUE_FILTERS} different filters, and its members on \
                 one node {MAX_LOCAL_FILTERS} between them; use wildcards"
            )));
        }
        Ok(())
    }

    /// Call it before the client leaves the table.
    pub fn leave(&mut self, id: u32, clients: &mut Clients, now: Duration) {
        for (queue, local) in &mut self.local_members {
            if let Some(index) = local.members.iter().position(|it| it.client == id) {
                let out = &mut Outbox { daemon: self.id, queue, output: &mut self.output };
                local.advance(clients, out, now);
                local.members.remove(index);
                local.announce_now(false);
                self.changes = None;
            }
        }
    }

    /// Takes this daemon's members out, and sends all that waits to the others.
    pub fn stop(&mut self, clients: &mut Clients, now: Duration) {
        let members = self.local_members.values().flat_map(|it| &it.members);
        for id in Vec::from_iter(members.map(|it| it.client)) {
            self.leave(id, clients, now);
        }
        self.is_stopping = true;
    }

    /// A daemon has appeared, which does not know the members here.
    pub fn handle_arrival(&mut self) {
        self.local_members.values_mut().for_each(|it| it.announce_now(true));
    }

    /// Messages that a daemon sent to everyone are lost.
    pub fn handle_loss(&mut self, from: DaemonId) {
        self.local_members.values_mut().for_each(|it| it.coverage.handle_loss(from));
    }

    /// Takes a valid batch from another daemon, which `decoder` has just decoded. Returns true if it
    /// is a control message, which programs must not get.
    pub fn handle_batch(
        &mut self,
        from: DaemonId,
        batch: &BusBatch,
        decoder: &mut BatchDecoder,
        clients: &mut Clients,
        now: Duration,
    ) -> bool {
        let subjects = || decoder.topics(batch.batch());
        if subjects().last().is_some_and(|it| it.starts_with(QUEUE_PREFIX.as_bytes())) {
            Self::unpack(batch, decoder)
                .into_iter()
                .for_each(|it| self.handle(from, it, clients, now));
            return true;
        }
        for local in self.local_members.values_mut().filter(|_| batch.addressee().is_none()) {
            if local.coverage.handle_subjects(from, subjects(), now) {
                local.announce_now(true);
            }
        }
        false
    }

    fn unpack(batch: &BusBatch, decoder: &mut BatchDecoder) -> Option<AddressedMessage> {
        let (bytes, mut ends) = (batch.batch(), (0, None));
        decoder.restart();
        while let Ok(Some(slot)) = decoder.next(bytes) {
            ends = (ends.1.map_or(0, |it: Slot| it.payload.end()), Some(slot));
        }
        let (length, control) = (ends.0, ends.1?.entry(bytes));
        let queue = str::from_utf8(control.topic).ok()?.strip_prefix(QUEUE_PREFIX)?;
        participant::check_name(queue).ok()?;
        let (count, reply) = (batch.count() - 1, batch.reply().filter(|it| it.daemon.0 != 0));
        let messages = (count > 0).then(|| BusBatch::new(count, reply, &bytes[..length]));
        let message = QueueMessage::parse(control.payload)?;
        Some(AddressedMessage { queue: queue.into(), to: None, message, messages })
    }

    fn handle(
        &mut self,
        from: DaemonId,
        addressed: AddressedMessage,
        clients: &mut Clients,
        now: Duration,
    ) {
        let AddressedMessage { queue, message, messages, .. } = addressed;
        let out = &mut Outbox { daemon: self.id, queue: &queue, output: &mut self.output };
        match (message, self.local_members.get_mut(&queue)) {
            (QueueMessage::Members { members, asks }, _) => {
                let is_new = !members.is_empty() && !self.dispatchers.contains_key(&queue);
                if is_new && (self.dispatchers.len() < MAX_QUEUES || from == self.id) {
                    self.dispatchers.insert(queue.clone(), Dispatcher::new(&queue, clients));
                }
                if let Some(dispatcher) = self.dispatchers.get_mut(&queue) {
                    dispatcher.handle_members(from, &members, &mut self.leases, now);
                    dispatcher.cover(asks && from != self.id, clients, out);
                }
            }
            (QueueMessage::Progress(progress), _) => {
                if let Some(dispatcher) = self.dispatchers.get_mut(&queue) {
                    dispatcher.handle_progress(from, progress, now);
                }
            }
            (QueueMessage::Coverage { filters, is_change }, Some(local)) => {
                if local.coverage.handle_statement(from, &filters, is_change, now) {
                    local.report_possible_loss(from, clients, out, now);
                }
            }
            (QueueMessage::Delivery(delivery), Some(local)) => {
                if let Some(member) =
                    local.members.iter_mut().find(|it| it.number == delivery.member)
                {
                    member.handle_delivery(from, delivery, messages, clients, now);
                }
            }
            (_, None) => {}
        }
    }

    /// When [`Self::advance`] is next needed, if nothing else happens.
    pub fn deadline(&self) -> Option<Duration> {
        (!self.is_idle()).then_some(self.next_tick)
    }

    /// Does all that is possible now. Returns the batches for one other daemon, or for all.
    pub fn advance(
        &mut self,
        clients: &mut Clients,
        has_network_room: bool,
        now: Duration,
    ) -> Vec<(Option<DaemonId>, BusBatch)> {
        let mut batches = Vec::new();
        if now > std::mem::replace(&mut self.now, now) + 4 * TICK {
            self.dispatchers.values_mut().for_each(|it| it.excuse_stall(now));
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
        }
        let limits = Limits { has_network_room, is_stopping: self.is_stopping };
        loop {
            self.advance_members(clients, now);
            if self.output.messages.is_empty() {
                self.advance_dispatchers(limits, clients, now);
            }
            if self.output.messages.is_empty() {
                return batches;
            }
            while let Some(addressed) = self.output.messages.pop_front() {
                let AddressedMessage { queue, to, message, messages } = &addressed;
                if *to != Some(self.id) {
                    batches.push((*to, message.pack(queue, *to, messages.as_ref())));
                }
                if to.is_none_or(|to| to == self.id) {
                    self.handle(self.id, addressed, clients, now);
                }
            }
        }
    }

    fn advance_members(&mut self, clients: &mut Clients, now: Duration) {
        let has_changed = self.changes.replace(clients.changes) != Some(clients.changes);
        self.local_members.retain(|queue, local| {
            if has_changed {
                local.refresh(clients);
            }
            let out = &mut Outbox { daemon: self.id, queue, output: &mut self.output };
            local.advance(clients, out, now);
            !local.members.is_empty()
        });
    }

    fn advance_dispatchers(&mut self, limits: Limits, clients: &mut Clients, now: Duration) {
        self.dispatchers.retain(|queue, dispatcher| {
            let out = &mut Outbox { daemon: self.id, queue, output: &mut self.output };
            self.has_drained |= dispatcher.advance(limits, clients, out, now);
            if dispatcher.is_finished() {
                clients.leave(dispatcher.client);
            }
            !dispatcher.is_finished()
        });
    }

    pub fn take_losses(&mut self) -> Vec<QueueLoss> {
        std::mem::take(&mut self.output.losses)
    }
}
