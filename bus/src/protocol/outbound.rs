//! The table of all channels that a daemon sends on. It dispatches joins, statuses and timers to
//! them, and bounds the memory that they keep for retransmits.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::datagram::{Head, Join, Status};

use super::retransmit_handler::RetransmitBudget;
use super::sender::Sender;
use super::timers::Timers;
use super::{Output, Peer, Settings};

/// How many datagrams go to one daemon before it has said how much room it has.
const FIRST_LIMIT: u64 = 32;

/// Whom a channel is for. `None` is everyone.
type Key = Option<DaemonId>;

pub(super) struct Outbound {
    id: DaemonId,
    settings: Settings,
    /// The largest datagram that the interface carries now.
    pub datagram_bytes: usize,
    secret: u64,
    /// There is one for everyone, and at most one for each daemon that is known as a source.
    senders: BTreeMap<Key, Sender>,
    last_channel: u32,
    /// The first daemon that joined from each host. Any other may serve programs that it served.
    first_joiners: BTreeMap<Ipv4Addr, DaemonId>,
    timers: Timers<Key>,
    budget: RetransmitBudget,
    pub kept_bytes: usize,
    pub backlog_bytes: usize,
    /// When `reliabilityBytes` last ended a datagram's time early, and how old that was.
    cut_short: Option<(Duration, Duration)>,
}

impl Outbound {
    pub fn new(id: DaemonId, settings: Settings, secret: u64) -> Self {
        let head = Head { from: id, to: None, channel: 0 };
        let everyone = Sender::new(head, settings.everyone, settings, Duration::ZERO);
        let mut timers = Timers::default();
        timers.set(None, everyone.deadline());
        Self {
            id,
            settings,
            datagram_bytes: settings.datagram_bytes,
            secret,
            senders: BTreeMap::from([(None, everyone)]),
            last_channel: 0,
            first_joiners: BTreeMap::new(),
            timers,
            budget: RetransmitBudget::default(),
            kept_bytes: 0,
            backlog_bytes: 0,
            cut_short: None,
        }
    }

    pub fn everyone(&self) -> Option<&Sender> {
        self.senders.get(&None)
    }

    pub fn publish(&mut self, to: Option<Peer>, batch: BusBatch, now: Duration) {
        let key = to.map(|peer| peer.id);
        if let Some(peer) = to.filter(|_| !self.senders.contains_key(&key)) {
            self.last_channel = self.last_channel.checked_add(1).unwrap_or(1);
            let head = Head { from: self.id, to: key, channel: self.last_channel };
            let mut sender = Sender::new(head, peer.address, self.settings, now);
            if let Some(receiver) = sender.flow_control.admit(peer, FIRST_LIMIT, now) {
                let known = self.everyone().and_then(|it| it.flow_control.receivers.get(&peer.id));
                receiver.datagram_bytes = known.and_then(|it| it.datagram_bytes);
            }
            self.senders.insert(key, sender);
        }
        self.with_sender(key, |sender, _| sender.buffer.push(batch));
    }

    /// Returns false if there is no such channel for this daemon.
    pub fn handle_join(
        &mut self,
        peer: Peer,
        channel: u32,
        join: Join,
        now: Duration,
        out: &mut Output,
    ) -> bool {
        if self.first_joiners.len() == super::MAX_SOURCES {
            self.first_joiners.pop_last();
        }
        let first_joiner = *self.first_joiners.entry(*peer.address.ip()).or_insert(peer.id);
        let is_successor = channel == 0 && first_joiner != peer.id;
        let sender = self.find(peer, channel).and_then(|key| self.senders.get(&key));
        sender
            .map(|sender| sender.handle_join(peer, join, is_successor, self.cookie(peer), now, out))
            .is_some()
    }

    /// Returns false if it is not from a daemon that was welcomed at that address.
    pub fn handle_status(
        &mut self,
        peer: Peer,
        channel: u32,
        status: &Status,
        now: Duration,
        out: &mut Output,
    ) -> bool {
        let key = self.find(peer, channel).filter(|_| status.cookie == self.cookie(peer));
        let Some(key) = key else { return false };
        self.with_sender(key, |it, budget| it.handle_status(peer, status, now, budget, out));
        true
    }

    fn find(&self, peer: Peer, channel: u32) -> Option<Key> {
        let key = (channel != 0).then_some(peer.id);
        self.senders.get(&key).filter(|sender| sender.head.channel == channel).map(|_| key)
    }

    fn cookie(&self, peer: Peer) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.secret, peer.id, peer.address).hash(&mut hasher);
        hasher.finish()
    }

    /// Waits no longer for a daemon that is known to have ended.
    pub fn remove_receiver(&mut self, id: DaemonId) {
        for key in [None, Some(id)] {
            self.with_sender(key, |sender, _| _ = sender.flow_control.receivers.remove(&id));
        }
    }

    /// Restarts the timer of a daemon's channel, which was idle while that daemon was gone.
    pub fn wake(&mut self, id: DaemonId) {
        self.with_sender(Some(id), |_, _| ());
    }

    /// Keeps a stall of this daemon from counting as lag of its receivers.
    pub fn excuse_stall(&mut self, now: Duration) {
        self.senders.values_mut().for_each(|sender| sender.flow_control.stall_ended = now);
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    /// `is_here` says whether a daemon is still heard, or `None` if it has been forgotten.
    pub fn advance(
        &mut self,
        now: Duration,
        is_here: impl Fn(DaemonId) -> Option<bool>,
        out: &mut Output,
    ) {
        let own_bytes = self.datagram_bytes;
        for key in self.timers.take_due(now) {
            self.with_sender(key, |sender, budget| {
                sender.buffer.datagram_bytes = sender.agreed_size(own_bytes);
                sender.advance(now, budget, out);
            });
            let is_empty = |it: &Sender| it.buffer.kept_bytes + it.buffer.backlog_bytes == 0;
            if self.senders.get(&key).is_some_and(is_empty)
                && key.is_some_and(|id| is_here(id) != Some(true))
            {
                self.timers.cancel(key);
            }
        }
        while self.kept_bytes > self.settings.reliability_bytes {
            let sent = |(&key, it): (&Key, &Sender)| Some((it.buffer.oldest_sent()?, key));
            let Some((sent, key)) = self.senders.iter().filter_map(sent).min() else { break };
            self.with_sender(key, |sender, _| sender.buffer.forget_oldest());
            self.cut_short = Some((now, now - sent));
        }
        if self.senders.len() > super::MAX_SOURCES {
            let forgotten = |key: &Key, _: &mut Sender| key.is_some_and(|id| is_here(id).is_none());
            for (key, sender) in self.senders.extract_if(.., forgotten) {
                self.kept_bytes -= sender.buffer.kept_bytes;
                self.backlog_bytes -= sender.buffer.backlog_bytes;
                self.timers.cancel(key);
            }
        }
    }

    /// Calls `action` on one sender, and keeps its timer and the counts of memory in step.
    fn with_sender(&mut self, key: Key, action: impl FnOnce(&mut Sender, &mut RetransmitBudget)) {
        let Some(sender) = self.senders.get_mut(&key) else { return };
        let (kept, backlog) = (sender.buffer.kept_bytes, sender.buffer.backlog_bytes);
        action(sender, &mut self.budget);
        self.kept_bytes = self.kept_bytes + sender.buffer.kept_bytes - kept;
        self.backlog_bytes = self.backlog_bytes + sender.buffer.backlog_bytes - backlog;
        self.timers.set(key, sender.deadline());
    }

    /// Sets what the last heartbeats say, which changes as replies are confirmed.
    pub fn announce_stop(&mut self) {
        let owed = self.senders.iter().filter(|(_, it)| it.has_unconfirmed());
        let owed = owed.filter_map(|(key, _)| *key).collect();
        self.with_sender(None, |sender, _| sender.owed_at_stop = Some(owed));
    }

    pub fn is_finished(&self, stopped: Duration, now: Duration) -> bool {
        self.senders.values().all(|sender| sender.is_finished(stopped, now))
    }

    /// How long datagrams are being kept.
    pub fn reliability(&self, now: Duration) -> Duration {
        let reliability = self.settings.reliability;
        self.cut_short.map_or(reliability, |(when, age)| (age + (now - when)).min(reliability))
    }
}
