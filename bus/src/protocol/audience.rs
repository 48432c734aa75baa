//! A channel's receivers, and which of them the sender waits for.
//!
//! A receiver that is merely slow sets the pace. One that is dead, far behind or losing a great
//! deal would set a pace of nearly nothing, so it is isolated: it still gets every datagram that is
//! sent and some repairs, and is waited for again once it has kept up for a while.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::Status;

use super::window::Window;
use super::{Event, Output, Peer};

/// How long a receiver may leave a datagram unconfirmed.
pub(super) const LAG_BUDGET: Duration = Duration::from_secs(1);

/// A receiver may miss one datagram in this many, over each period in which enough were sent to
/// tell. It is isolated after two periods running.
const REPAIR_BUDGET: u64 = 3;
const PERIOD: Duration = Duration::from_millis(500);
const LEAST_SAMPLE: u64 = 200;
const STRIKES: u8 = 2;

/// How long an isolated receiver must stay within both budgets.
const PROBATION: Duration = Duration::from_secs(5);

const MAX_RECEIVERS: usize = 1024;

/// Why a receiver is no longer waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Lag,
    Repairs,
}

impl Fault {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lag => "it is silent, or over a second behind",
            Self::Repairs => "it loses over a third of the datagrams",
        }
    }
}

pub(super) struct Receiver {
    pub address: SocketAddrV4,
    serial: u64,
    pub next: u64,
    limit: u64,
    /// The largest datagram that its interface carries, if it has said.
    pub datagram_bytes: Option<usize>,
    pub heard: Duration,
    /// Since when it has had no room for what waits to be sent.
    full_since: Option<Duration>,
    pub is_done: bool,
    pub repairs: u64,
    /// The fault, and when it was last seen.
    pub isolated: Option<(Fault, Duration)>,
    /// Where the gaps that it has named end, and how many datagrams they held in this period.
    asked_until: u64,
    asked: u64,
    strikes: u8,
}

impl Receiver {
    /// For one that is skipped ahead, after which it looks as if it had kept up.
    pub fn restart_probation(&mut self, now: Duration) {
        self.isolated = self.isolated.map(|(fault, _)| (fault, now));
    }
}

#[derive(Default)]
pub(super) struct Audience {
    pub receivers: BTreeMap<DaemonId, Receiver>,
    /// When this period began, and the channel's next datagram then.
    period: (Duration, u64),
    /// When the daemon last came out of a stall, during which no receiver could have caught up.
    pub woke: Duration,
}

impl Audience {
    /// Waits for a receiver from now on. There is no room for it only when all are being heard.
    pub fn admit(&mut self, peer: Peer, limit: u64, now: Duration) -> Option<&mut Receiver> {
        if self.receivers.len() == MAX_RECEIVERS && !self.receivers.contains_key(&peer.id) {
            let (&id, quietest) = self.receivers.iter().min_by_key(|(_, it)| it.heard)?;
            (now - quietest.heard > PROBATION).then(|| self.receivers.remove(&id))?;
        }
        Some(self.receivers.entry(peer.id).or_insert(Receiver {
            address: peer.address,
            serial: 0,
            next: 0,
            limit,
            datagram_bytes: None,
            heard: now,
            full_since: None,
            is_done: false,
            repairs: 0,
            isolated: None,
            asked_until: 0,
            asked: 0,
            strikes: 0,
        }))
    }

    /// Gives the receiver, unless it has lately sent a later status. Only lately, or else one
    /// forged serial would shut it out for good.
    pub fn hear(&mut self, peer: Peer, status: &Status, now: Duration) -> Option<&mut Receiver> {
        let it = self.admit(peer, 0, now)?;
        let is_stale = status.serial <= it.serial && now - it.heard < LAG_BUDGET;
        if is_stale || it.address != peer.address {
            return None;
        }
        (it.serial, it.next, it.limit) = (status.serial, status.next, status.limit);
        (it.heard, it.is_done) = (now, status.is_done);
        it.datagram_bytes = status.datagram_bytes.map(usize::from);
        for gap in &status.gaps {
            it.asked += gap.end.saturating_sub(gap.start.max(it.asked_until));
            it.asked_until = it.asked_until.max(gap.end);
        }
        Some(it)
    }

    /// The first datagram that some receiver has no room for, and the first that some lacks.
    pub fn bounds(&self) -> Option<(u64, u64)> {
        let waited_for = self.receivers.values().filter(|it| it.isolated.is_none());
        waited_for.map(|it| (it.limit, it.next)).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))
    }

    pub fn forget_silent(&mut self, patience: Duration, now: Duration) {
        self.receivers.retain(|_, it| now - it.heard.max(self.woke) < patience);
    }

    /// Isolates and readmits receivers.
    pub fn review(&mut self, window: &Window, now: Duration, out: &mut Output) {
        self.count_strikes(window.end.sequence, now);
        // If all lose as much, the fault is the sender's own link, and going faster cannot help.
        let is_any_sound =
            self.receivers.values().any(|it| it.isolated.is_none() && it.strikes == 0);
        for (&id, it) in &mut self.receivers {
            let peer = Peer { id, address: it.address };
            let has_no_room = window.has_backlog() && it.limit <= window.end.sequence;
            // Being given a little room now and then is a pace, however slow.
            let last_sent = window.sent(window.end.sequence.wrapping_sub(1));
            it.full_since = has_no_room
                .then(|| it.full_since.unwrap_or(now).max(last_sent.unwrap_or_default()));
            let is_late = [window.sent(it.next), it.full_since]
                .into_iter()
                .flatten()
                .any(|since| now - since > LAG_BUDGET);
            let is_excused = it.isolated.is_none() && now - self.woke <= LAG_BUDGET;
            // A window that turns over within the budget makes any lag look short.
            let is_left_behind = it.isolated.is_some() && it.next < window.oldest();
            let fault = if it.strikes >= STRIKES && is_any_sound {
                Some(Fault::Repairs)
            } else {
                ((is_late && !is_excused) || is_left_behind).then_some(Fault::Lag)
            };
            match (fault, &mut it.isolated) {
                (Some(_), Some((_, seen))) => *seen = now,
                (Some(fault), None) => {
                    it.isolated = Some((fault, now));
                    out.events.push_back(Event::Isolated(peer, fault));
                }
                (None, Some((_, seen))) if now - *seen >= PROBATION => {
                    it.isolated = None;
                    out.events.push_back(Event::Readmitted(peer));
                }
                (None, _) => {}
            }
        }
    }

    fn count_strikes(&mut self, next: u64, now: Duration) {
        let (lasted, sent) = (now - self.period.0, next - self.period.1);
        if lasted < PERIOD || (sent < LEAST_SAMPLE && lasted < PROBATION) {
            return;
        }
        self.period = (now, next);
        for it in self.receivers.values_mut() {
            let is_over =
                std::mem::take(&mut it.asked) * REPAIR_BUDGET > sent && sent >= LEAST_SAMPLE;
            it.strikes = if is_over { it.strikes.saturating_add(1) } else { 0 };
        }
    }
}
