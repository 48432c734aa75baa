//! All the channels that a daemon receives, within one bound on their number and their memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tp_proto::batch::BatchDecoder;
use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::{Body, Head};

use super::flow::Turn;
use super::line::Line;
use super::source::Source;
use super::timers::Timers;
use super::{Channel, Output, Parting, Peer, Settings, Throttle};

/// Those that have gone are remembered until their place is needed, in case they come back.
pub const MAX_SOURCES: usize = 4096;

/// The memory for early datagrams and unfinished parcels. It has room for the largest of those.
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
    line: Line<Key>,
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
            timers: Timers::new(),
            held_bytes: 0,
            line: Line::new(),
            horizon: None,
            busy: Default::default(),
            random: fastrand::Rng::with_seed(seed),
            decoder: BatchDecoder::default(),
        }
    }

    /// The channel on which a daemon sends to everyone, if it has been joined.
    pub fn daemon(&self, id: DaemonId) -> Option<&Source> {
        self.sources.get(&(id, 0)).filter(|source| source.flow.is_some())
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.values()
    }

    /// Takes what a sender says. Gives false if it cannot be that sender's.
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
        let is_new =
            self.sources.get(&key).is_none_or(|it| it.flow.is_none() && it.channel.peer != peer);
        if is_new && matches!(body, Body::Data(_) | Body::Heartbeat(_)) {
            self.add(peer, channel, now, out);
        }
        let Some(source) = self.sources.get(&key).filter(|it| it.channel.peer == peer) else {
            return false;
        };
        match body {
            Body::Welcome(welcome) if !source.is_ours(welcome.nonce) => return false,
            Body::Resume(resume) if !source.is_ours(resume.nonce) => return false,
            Body::Welcome(_) if source.flow.is_some() => {}
            Body::Welcome(welcome) => {
                self.replace_others(peer, source.first_heard, now, out);
                let (is_forgetful, settings) = (self.horizon.is_some(), self.settings);
                self.step(key, now, out, |it, turn| {
                    it.handle_welcome(welcome, is_forgetful, &settings, turn)
                });
            }
            _ => {
                if matches!(body, Body::Data(_)) && source.flow.is_some() {
                    self.count_busy(key, now);
                }
                self.step(key, now, out, |source, turn| source.handle(body, turn));
                self.keep_within_memory(now, out);
            }
        }
        true
    }

    /// A sender that is let go is told of its room at once.
    pub fn set_throttle(&mut self, throttle: Throttle, now: Duration, out: &mut Output) {
        let before = std::mem::replace(&mut self.throttle, throttle);
        let is_freed = |key: &&Key| before.covers(key.0) && !self.throttle.covers(key.0);
        for key in Vec::from_iter(self.sources.keys().filter(is_freed).copied()) {
            self.step(key, now, out, |it, turn| it.flow.iter_mut().for_each(|it| it.plan(turn)));
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    pub fn advance(&mut self, now: Duration, out: &mut Output) {
        let horizon = self.horizon;
        for key in self.timers.take_due(now) {
            self.step(key, now, out, |source, turn| source.advance(horizon, turn));
        }
    }

    /// Runs something on one source, and keeps its timer and the count of memory in step.
    fn step(
        &mut self,
        key: Key,
        now: Duration,
        out: &mut Output,
        action: impl FnOnce(&mut Source, &mut Turn<'_>),
    ) {
        let Some(source) = self.sources.get_mut(&key) else { return };
        let busy = self.busy.1.len().max(self.busy.2).max(1) as u64;
        let before = source.held_bytes();
        let is_waiting = self.line.must_wait(key, now);
        let next = source.flow.as_mut().map(|flow| {
            flow.set_waiting(is_waiting);
            flow.is_throttled = self.throttle.covers(key.0);
            flow.next()
        });
        let Self { random, decoder, settings: Settings { datagram_bytes, .. }, .. } = self;
        let datagram_bytes = *datagram_bytes;
        action(source, &mut Turn { now, busy, datagram_bytes, random, decoder, out });
        if let Some(flow) = &source.flow {
            let large = flow.large().filter(|_| source.gone.is_none());
            self.line.update(key, large, is_waiting || Some(flow.next()) > next, now);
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

    /// Makes room from one that never answered, or else from the one that went longest ago.
    fn add(&mut self, peer: Peer, number: u32, now: Duration, out: &mut Output) {
        if self.sources.len() == MAX_SOURCES && !self.sources.contains_key(&(peer.id, number)) {
            let spare =
                self.sources.iter().filter(|(_, it)| it.flow.is_none() || it.gone.is_some());
            let Some((&key, _)) = spare.min_by_key(|(_, it)| (it.flow.is_some(), it.heard)) else {
                return;
            };
            self.timers.cancel(key);
            match self.sources.remove(&key) {
                Some(forgotten) if forgotten.flow.is_some() => {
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
        let turn = &mut Turn { now, busy: 1, datagram_bytes, random, decoder, out };
        let source =
            Source::new(Channel { peer, is_direct: number != 0 }, head, &self.settings, turn);
        self.sources.insert((peer.id, number), source);
    }

    /// One address has one daemon, so there is no use in waiting for an earlier one's repairs.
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
            self.step(key, now, out, |source, turn| source.part(Parting::Replaced, turn));
        }
    }

    /// Whatever is let go is asked for again. First go the parcels that wait or have stalled, and
    /// then early datagrams. The largest of the other parcels is spared, so that some always finish.
    fn keep_within_memory(&mut self, now: Duration, out: &mut Output) {
        while self.held_bytes > HELD_BYTES {
            let holders = self
                .sources
                .iter()
                .filter_map(|(&key, it)| Some((key, it.flow.as_ref()?.held_bytes())));
            let ranked =
                holders.filter(|(_, held)| *held != (0, 0)).map(|(key, (early, partial))| {
                    (self.line.is_idle(key, now), early, Reverse(partial), key)
                });
            let Some((_, early, _, key)) = ranked.max() else { return };
            self.step(key, now, out, |source, _| {
                source.flow.iter_mut().for_each(|it| it.shed(early == 0))
            });
        }
    }
}
