//! The table of connected programs, with each one's subscription filters and queue. `fan_out` puts
//! each batch into the right queues, `translation` converts it for programs of the other kind, and
//! `backpressure` handles queues that fill.

mod backpressure;
mod drain_rate;
mod fan_out;
mod queue;
mod translation;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashSet;
use tokio::sync::Notify;
use tp_proto::batch::BatchBuilder;
use tp_proto::bus::participant::Participant;
use tp_proto::bus::queue::QUEUE_PREFIX;
use tp_proto::bus::republished::is_trailer;
use tp_proto::bus::stats::{BusTotals, ClientStats};
use tp_proto::bus::{Inbox, is_control};
use tp_proto::subject::{Filter, SubjectTrie};
use tp_proto::wire::{Code, Refusal};
use tp_rendezvous::convert::ConvertError;

pub(crate) use self::backpressure::FullQueues;
pub(crate) use self::drain_rate::CAPTURE_LIMIT;
pub use self::fan_out::Recipients;
use self::queue::MemoryMeter;
pub use self::queue::{NextFrame, Queue};
use crate::authorization::Permissions;
use crate::rendezvous::Inboxes;

/// The most elements in all filters together.
const MAX_ELEMENTS: usize = 1_000_000;

/// How many of a client's filters its stats show.
const LISTED_FILTERS: usize = 8;

const STALL_SECONDS: u8 = 3;

/// What daemons say of queue groups, which every daemon must hear, even over a route.
static QUEUE_CONTROL: LazyLock<Option<Filter>> =
    LazyLock::new(|| format!("{QUEUE_PREFIX}>").parse().ok());

/// A client's part in a queue group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum QueueRole {
    /// It gets only what a dispatcher gives it.
    Member,
    /// It is no program, and gets only what is published on this daemon.
    Dispatcher,
}

/// One program's connection.
#[derive(Default)]
pub struct Client {
    /// The queue's counts in it are filled in only by [`Clients::stats`].
    pub stats: ClientStats,
    pub queue: Queue,
    /// Tells its task that the queue has changed.
    wake: Rc<Notify>,
    pub(crate) granted: Permissions,
    inbox: Inbox,
    filters: HashSet<Filter>,
    /// How many of the filters can match a message from another daemon.
    remote_filters: usize,
    pub has_sent_request: bool,
    /// Whether its program has asked for the subject of its inbox, to listen to that.
    pub(crate) has_open_inbox: bool,
    pub(crate) queue_role: Option<QueueRole>,
    /// A capture is not given what a stream has republished.
    pub is_capture: bool,
    /// A Rendezvous program has this, and is given only envelopes.
    pub(crate) rendezvous: Option<Box<Inboxes>>,
    is_participant: bool,
    /// How many dropped messages have been reported in an advisory.
    reported_drops: u64,
    /// What it had taken a second ago, if it was behind, and for how many seconds that has stood.
    progress: (Option<u64>, u8),
    /// The topic numbers that it matches in the batch being routed.
    wanted: Vec<u16>,
}

impl Client {
    pub fn new(stats: ClientStats, granted: Permissions, inbox: Inbox, wake: Rc<Notify>) -> Self {
        Self { stats, wake, granted, inbox, ..Self::default() }
    }

    /// Whether it has yet to subscribe, send a request, open an inbox or join anything.
    pub(crate) fn is_unused(&self) -> bool {
        let is_used = self.is_participant || self.has_open_inbox || self.has_sent_request;
        !is_used && self.filters.is_empty() && self.queue_role.is_none()
    }

    /// The parts of its filters that are granted, in order.
    pub(crate) fn granted_filters(&self) -> Vec<String> {
        let parts = self.filters.iter().flat_map(|it| self.granted.narrow(it));
        Vec::from_iter(BTreeSet::from_iter(parts.map(|it| it.to_string())))
    }

    /// One of its filters that is only partly granted, if there is any.
    pub fn too_wide(&self) -> Option<Filter> {
        self.filters.iter().filter(|it| !self.granted.contains(it)).min().cloned()
    }
}

/// All connected programs, by client id. The limit on connections bounds these tables.
#[derive(Default)]
pub struct Clients {
    clients: Vec<Option<Client>>,
    trie: SubjectTrie,
    elements: usize,
    /// Rises whenever a filter comes or goes.
    pub changes: u64,
    meter: MemoryMeter,
    age: u64,
    /// The queues that have been filled since this was last taken.
    filled: FullQueues,
    /// When a publisher was last told to wait.
    last_wait: Option<Duration>,
    /// The largest batch since this was last reset.
    pub largest_bytes: usize,
    pub totals: BusTotals,
    /// The subject of the last message that could not be converted, and why, until it is logged.
    pub(crate) unconverted: Option<(String, ConvertError)>,
    builder: BatchBuilder,
}

impl Clients {
    pub fn join(&mut self, client: Client) -> u32 {
        let id = self.clients.iter().position(Option::is_none).unwrap_or_else(|| {
            self.clients.push(None);
            self.clients.len() - 1
        });
        self.trie.insert(&client.inbox.filter(), id as u32);
        self.clients[id] = Some(client);
        id as u32
    }

    pub fn unsubscribe_all(&mut self, id: u32) {
        let filters = self.client(id).map(|it| it.filters.iter().cloned().collect());
        self.unsubscribe(id, filters.unwrap_or_default());
    }

    pub fn leave(&mut self, id: u32) {
        self.unsubscribe_all(id);
        if let Some(client) = self.clients.get_mut(id as usize).and_then(Option::take) {
            self.trie.remove(&client.inbox.filter(), id);
        }
    }

    pub fn client(&mut self, id: u32) -> Option<&mut Client> {
        self.clients.get_mut(id as usize)?.as_mut()
    }

    /// Adds all of the filters, or none.
    pub fn subscribe(&mut self, id: u32, filters: Vec<Filter>) -> Result<(), Refusal> {
        let Some(Some(client)) = self.clients.get_mut(id as usize) else { return Ok(()) };
        let new = filters.iter().filter(|filter| !client.filters.contains(*filter));
        if self.elements + new.map(elements).sum::<usize>() > MAX_ELEMENTS {
            return Err(Code::LIMIT.because(format!(
                "the filters of all of the bus's subscribers may have {MAX_ELEMENTS} elements in \
                 all; use wildcards, or end some subscribers"
            )));
        }
        for filter in filters {
            if !client.filters.contains(&filter) {
                self.trie.insert(filter.as_str(), id);
                self.elements += elements(&filter);
                self.changes += 1;
                client.remote_filters += usize::from(can_match_remote(&filter));
                client.filters.insert(filter);
            }
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, id: u32, filters: Vec<Filter>) {
        let Some(Some(client)) = self.clients.get_mut(id as usize) else { return };
        for filter in filters {
            if client.filters.remove(&filter) {
                self.trie.remove(filter.as_str(), id);
                self.elements -= elements(&filter);
                self.changes += 1;
                client.remote_filters -= usize::from(can_match_remote(&filter));
            }
        }
    }

    /// What this daemon wants from others.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        let programs = self.clients.iter().flatten();
        let programs = programs.filter(|it| it.queue_role != Some(QueueRole::Dispatcher));
        programs.flat_map(|it| &it.filters).chain(&*QUEUE_CONTROL)
    }

    /// Subscribes a participant to the control messages for its role. Drops what was queued before,
    /// since that came without them.
    pub fn admit(&mut self, id: u32, participant: &Participant) -> Result<(), Refusal> {
        let filters = participant.filters();
        self.subscribe(id, filters.iter().flat_map(|it| it.parse()).collect())?;
        if let Some(client) = self.client(id) {
            client.granted.extend(&filters);
            (client.queue, client.is_participant) = (Queue::default(), true);
            client.wake.notify_one();
        }
        Ok(())
    }

    /// Call it every second.
    pub fn check_progress(&mut self) {
        for Client { queue, progress, .. } in self.clients.iter_mut().flatten() {
            let taken = queue.taken_while_behind();
            let has_stood = taken.is_some() && taken == progress.0;
            *progress = (taken, if has_stood { progress.1.saturating_add(1) } else { 0 });
        }
    }

    /// The name of each client that has lost messages since the last call, and how many.
    pub fn take_slow(&mut self) -> Vec<(String, u64)> {
        let slow =
            self.clients.iter_mut().flatten().filter(|it| it.queue.dropped > it.reported_drops);
        let take = |it: &mut Client| {
            it.queue.dropped - std::mem::replace(&mut it.reported_drops, it.queue.dropped)
        };
        slow.map(|client| (client.stats.name.clone(), take(client))).collect()
    }

    pub fn queued_bytes(&self) -> u64 {
        self.meter.bytes() as u64
    }

    pub fn stats(&self) -> Vec<ClientStats> {
        let describe = |it: &Client| ClientStats {
            filters: it.filters.len() as u64,
            subjects: {
                let some = it.filters.iter().take(LISTED_FILTERS);
                let mut some = Vec::from_iter(some.map(|it| it.as_str().to_owned()));
                some.sort_unstable();
                some
            },
            stalled: it.progress.1 >= STALL_SECONDS,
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
fn can_match_remote(filter: &Filter) -> bool {
    !is_control(filter.as_str().as_bytes()) || is_trailer(filter.as_str().as_bytes())
}

fn elements(filter: &Filter) -> usize {
    filter.as_str().split('.').count()
}
