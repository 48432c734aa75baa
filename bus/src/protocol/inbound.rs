//! The table of all channels that a daemon receives. It dispatches datagrams and timers to them,
//! and bounds their number and their memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tp_proto::batch::BatchDecoder;
use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::{Body, Head};

use super::large_batches::LargeBatchQueue;
use super::receiver::StepContext;
use super::source::Source;
use super::timers::Timers;
use super::{Channel, Departure, Output, Peer, Settings, Throttle};

/// Sources that have gone are remembered until their place is needed, in case they come back.
pub const MAX_SOURCES: usize = 4096;

/// The memory for early datagrams and unfinished batches. It has room for the largest of those.
pub const HELD_BYTES: usize = 24 << 20;

/// A channel is busy if it brought data in this period or the last.
const BUSY_PERIOD: Duration = Duration::from_millis(50);

/// A daemon, and the number of one of its channels.
type Key = (DaemonId, u32);

pub(super) struct Inbound {
    id: DaemonId,
    pub settings: Settings,
    pub throttle: Throttle,
    sources: BTreeMap<Key, Source>,
    timers: Timers<Key>,
    pub held_bytes: usize,
    large_batches: LargeBatchQueue<Key>,
    /// When the last source to be forgotten was last heard. Asking for anything sent before that
    /// could deliver it twice.
    horizon: Option<Duration>,
    /// The present period, the channels that are busy in it, and how many were in the last.
    busy: (u128, BTreeSet<Key>, usize),
    random: fastrand::Rng,
    decoder: BatchDecoder,
}

impl Inbound {
    pub fn new(id: DaemonId, settings: Settings, seed: u64) -> Self {
        Self {
            id,
            settings,
            throttle: Throttle::Only(BTreeSet::new()),
            sources: BTreeMap::new(),
            timers: Timers::default(),
            held_bytes: 0,
            large_batches: LargeBatchQueue::default(),
            horizon: None,
            busy: Default::default(),
            random: fastrand::Rng::with_seed(seed),
            decoder: BatchDecoder::default(),
        }
    }

    /// The channel on which a daemon sends to everyone, if it has been joined.
    pub fn daemon(&self, id: DaemonId) -> Option<&Source> {
        self.sources.get(&(id, 0)).filter(|source| source.receiver.is_some())
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.values()
    }

    /// Handles a sender's datagram. Returns false if it cannot be from that sender.
    pub fn handle(
        &mut self,
        peer: Peer,
        channel: u32,
        body: &Body<'_>,
        now: Duration,
        out: &mut Output,
    ) -> bool {
        let key = (peer.id, channel);
        // An address that has not answered has no claim on the id that it used.
        let is_unproven = |it: &Source| it.receiver.is_none() && it.channel.peer != peer;
        let is_new = self.sources.get(&key).is_none_or(is_unproven);
        if is_new && matches!(body, Body::Data(_) | Body::Heartbeat(_)) {
            self.add(peer, channel, now, out);
        }
        let Some(source) = self.sources.get(&key).filter(|it| it.channel.peer == peer) else {
            return false;
        };
        match body {
            Body::Welcome(welcome) if welcome.nonce != source.nonce => return false,
            Body::Resume(resume) if resume.nonce != source.nonce => return false,
            Body::Welcome(_) if source.receiver.is_some() => {}
            Body::Welcome(welcome) => {
                self.replace_others(peer, source.first_heard, now, out);
                let (may_have_forgotten, settings) = (self.horizon.is_some(), self.settings);
                self.with_source(key, now, out, |it, cx| {
                    it.handle_welcome(welcome, may_have_forgotten, settings.buffer_bytes, cx)
                });
            }
            _ => {
                if matches!(body, Body::Data(_)) && source.receiver.is_some() {
                    self.count_busy(key, now);
                }
                self.with_source(key, now, out, |source, cx| source.handle(body, cx));
                self.keep_within_memory(now, out);
            }
        }
        true
    }

    /// A sender that is no longer throttled is told its window at once.
    pub fn set_throttle(&mut self, throttle: Throttle, now: Duration, out: &mut Output) {
        let before = std::mem::replace(&mut self.throttle, throttle);
        let is_freed = |key: &&Key| before.covers(key.0) && !self.throttle.covers(key.0);
        for key in Vec::from_iter(self.sources.keys().filter(is_freed).copied()) {
            self.with_source(key, now, out, |it, cx| {
                it.receiver.iter_mut().for_each(|it| it.schedule_status(cx))
            });
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    pub fn advance(&mut self, now: Duration, out: &mut Output) {
        let horizon = self.horizon;
        for key in self.timers.take_due(now) {
            self.with_source(key, now, out, |source, cx| source.advance(horizon, cx));
        }
    }

    /// Calls `action` on one source, and keeps its timer and the count of memory in step.
    fn with_source(
        &mut self,
        key: Key,
        now: Duration,
        out: &mut Output,
        action: impl FnOnce(&mut Source, &mut StepContext<'_>),
    ) {
        let Some(source) = self.sources.get_mut(&key) else { return };
        let busy = self.busy.1.len().max(self.busy.2).max(1) as u64;
        let before = source.held_bytes();
        let is_waiting = self.large_batches.must_wait(key, now);
        let next = source.receiver.as_mut().map(|receiver| {
            receiver.assembler.set_waiting(is_waiting);
            receiver.is_throttled = self.throttle.covers(key.0);
            receiver.losses.next
        });
        let Self { random, decoder, settings: Settings { datagram_bytes, .. }, .. } = self;
        let datagram_bytes = *datagram_bytes;
        action(source, &mut StepContext { now, busy, datagram_bytes, random, decoder, out });
        if let Some(receiver) = &source.receiver {
            let large = receiver.assembler.large.filter(|_| source.gone.is_none());
            let has_moved = is_waiting || Some(receiver.losses.next) > next;
            self.large_batches.update(key, large, has_moved, now);
        }
        self.held_bytes = self.held_bytes + source.held_bytes() - before;
        self.timers.set(key, source.deadline());
    }

    fn count_busy(&mut self, key: Key, now: Duration) {
        let period = now.as_millis() / BUSY_PERIOD.as_millis();
        if period != self.busy.0 {
            let last = if period == self.busy.0 + 1 { self.busy.1.len() } else { 0 };
            self.busy = (period, BTreeSet::new(), last);
        }
        self.busy.1.insert(key);
    }

    /// Adds a source. If the table is full, it evicts one that never answered, or else the one that
    /// went longest ago.
    fn add(&mut self, peer: Peer, number: u32, now: Duration, out: &mut Output) {
        if self.sources.len() == MAX_SOURCES && !self.sources.contains_key(&(peer.id, number)) {
            let spare =
                self.sources.iter().filter(|(_, it)| it.receiver.is_none() || it.gone.is_some());
            let Some((&key, _)) = spare.min_by_key(|(_, it)| (it.receiver.is_some(), it.heard))
            else {
                return;
            };
            self.timers.cancel(key);
            match self.sources.remove(&key) {
                Some(forgotten) if forgotten.receiver.is_some() => {
                    self.horizon = self.horizon.max(Some(forgotten.heard));
                    self.held_bytes -= forgotten.held_bytes();
                }
                unanswered => {
                    out.counts.rejected += u64::from(unanswered.is_some_and(|it| it.gone.is_none()))
                }
            }
        }
        let head = Head { from: self.id, to: Some(peer.id), channel: number };
        let (random, decoder) = (&mut self.random, &mut self.decoder);
        let datagram_bytes = self.settings.datagram_bytes;
        let cx = &mut StepContext { now, busy: 1, datagram_bytes, random, decoder, out };
        let channel = Channel { peer, is_direct: number != 0 };
        let source = Source::new(channel, head, self.settings.reliability, cx);
        self.sources.insert((peer.id, number), source);
    }

    /// One address has one daemon, so there is no use in waiting for an earlier one's retransmits.
    /// A welcome can be late, so the earlier is the one that was heard first.
    fn replace_others(
        &mut self,
        peer: Peer,
        first_heard: Duration,
        now: Duration,
        out: &mut Output,
    ) {
        let is_other = |it: &Source| it.channel.peer.address == peer.address && it.id() != peer.id;
        let is_earlier =
            |it: &Source| is_other(it) && it.gone.is_none() && it.first_heard <= first_heard;
        let earlier: Vec<_> =
            self.sources.iter().filter(|(_, it)| is_earlier(it)).map(|(&key, _)| key).collect();
        for key in earlier {
            self.with_source(key, now, out, |source, cx| source.depart(Departure::Replaced, cx));
        }
    }

    /// Frees memory until the bound is met. What is freed is asked for again. Batches that wait or
    /// have stalled go first, and then early datagrams. The largest of the other batches is spared,
    /// so that some batch always finishes.
    fn keep_within_memory(&mut self, now: Duration, out: &mut Output) {
        while self.held_bytes > HELD_BYTES {
            let held =
                |(&key, it): (&Key, &Source)| Some((key, it.receiver.as_ref()?.held_bytes()));
            let holders = self.sources.iter().filter_map(held);
            let ranked =
                holders.filter(|(_, held)| *held != (0, 0)).map(|(key, (early, partial))| {
                    (self.large_batches.is_idle(key, now), early, Reverse(partial), key)
                });
            let Some((_, early, _, key)) = ranked.max() else { return };
            self.with_source(key, now, out, |source, _| {
                source.receiver.iter_mut().for_each(|it| it.shed(early == 0))
            });
        }
    }
}
