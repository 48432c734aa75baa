//! The sender's flow control, which tracks each receiver's window and decides whom to wait for.
//!
//! A receiver that is merely slow sets the pace. One that is dead, far behind or losing a great
//! deal would bring the sender almost to a stop, so it is isolated. It still gets every new
//! datagram and some retransmits, and is waited for again once it has kept up for a while.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::Status;

use super::send_buffer::SendBuffer;
use super::{Event, Output, Peer};

/// How long a receiver may leave a datagram unconfirmed.
pub(super) const LAG_BUDGET: Duration = Duration::from_secs(1);

/// A receiver may miss one datagram in this many, over each period in which enough were sent to
/// tell. It is isolated after two periods running.
const LOSS_BUDGET: u64 = 3;
const PERIOD: Duration = Duration::from_millis(500);
const LEAST_SAMPLE: u64 = 200;
const STRIKES: u8 = 2;

/// How long an isolated receiver must stay within both budgets.
const PROBATION: Duration = Duration::from_secs(5);

const MAX_RECEIVERS: usize = 1024;

/// Why a receiver is no longer waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationReason {
    Lag,
    Repairs,
}

impl IsolationReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lag => "it is silent, or over a second behind",
            Self::Repairs => "it loses over a third of the datagrams",
        }
    }
}

pub(super) struct ReceiverState {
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
    pub isolated: Option<(IsolationReason, Duration)>,
    /// Where the gaps in its NAKs end, and how many datagrams they held in this period.
    asked_until: u64,
    asked: u64,
    strikes: u8,
}

impl ReceiverState {
    /// Call this on skipping the receiver ahead, which makes it look as if it had kept up.
    pub fn restart_probation(&mut self, now: Duration) {
        self.isolated = self.isolated.map(|(reason, _)| (reason, now));
    }
}

#[derive(Default)]
pub(super) struct FlowControl {
    pub receivers: BTreeMap<DaemonId, ReceiverState>,
    /// When this period began, and the channel's next datagram then.
    period: (Duration, u64),
    /// When the daemon last came out of a stall, during which no receiver could have caught up.
    pub stall_ended: Duration,
}

impl FlowControl {
    /// Adds a receiver to wait for. Fails only if the table is full and none in it is silent.
    pub fn admit(&mut self, peer: Peer, limit: u64, now: Duration) -> Option<&mut ReceiverState> {
        if self.receivers.len() == MAX_RECEIVERS && !self.receivers.contains_key(&peer.id) {
            let (&id, quietest) = self.receivers.iter().min_by_key(|(_, it)| it.heard)?;
            (now - quietest.heard > PROBATION).then(|| self.receivers.remove(&id))?;
        }
        Some(self.receivers.entry(peer.id).or_insert(ReceiverState {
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

    /// Applies a status and returns its receiver, unless that has recently sent a later status. The
    /// check expires, or else one forged serial would shut the receiver out for good.
    pub fn handle_status(
        &mut self,
        peer: Peer,
        status: &Status,
        now: Duration,
    ) -> Option<&mut ReceiverState> {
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

    /// The first datagram beyond some receiver's window, and the first that some receiver lacks.
    pub fn bounds(&self) -> Option<(u64, u64)> {
        let waited_for = self.receivers.values().filter(|it| it.isolated.is_none());
        waited_for.map(|it| (it.limit, it.next)).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))
    }

    pub fn forget_silent(&mut self, silence_timeout: Duration, now: Duration) {
        self.receivers.retain(|_, it| now - it.heard.max(self.stall_ended) < silence_timeout);
    }

    /// Isolates and readmits receivers.
    pub fn review(&mut self, buffer: &SendBuffer, now: Duration, out: &mut Output) {
        self.count_strikes(buffer.end.sequence, now);
        // If all lose as much, the fault is the sender's own link, and going faster cannot help.
        let is_any_healthy =
            self.receivers.values().any(|it| it.isolated.is_none() && it.strikes == 0);
        for (&id, it) in &mut self.receivers {
            let peer = Peer { id, address: it.address };
            let has_no_room = buffer.has_backlog() && it.limit <= buffer.end.sequence;
            // A receiver that opens its window a little now and then is slow, but is not stuck.
            let last_sent = buffer.sent(buffer.end.sequence.wrapping_sub(1));
            it.full_since = has_no_room
                .then(|| it.full_since.unwrap_or(now).max(last_sent.unwrap_or_default()));
            let is_late = [buffer.sent(it.next), it.full_since]
                .into_iter()
                .flatten()
                .any(|since| now - since > LAG_BUDGET);
            let is_excused = it.isolated.is_none() && now - self.stall_ended <= LAG_BUDGET;
            // A send buffer that turns over within the budget makes any lag look short.
            let is_left_behind = it.isolated.is_some() && it.next < buffer.oldest();
            let reason = if it.strikes >= STRIKES && is_any_healthy {
                Some(IsolationReason::Repairs)
            } else {
                ((is_late && !is_excused) || is_left_behind).then_some(IsolationReason::Lag)
            };
            match (reason, &mut it.isolated) {
                (Some(_), Some((_, seen))) => *seen = now,
                (Some(reason), None) => {
                    it.isolated = Some((reason, now));
                    out.events.push_back(Event::Isolated(peer, reason));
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
                std::mem::take(&mut it.asked) * LOSS_BUDGET > sent && sent >= LEAST_SAMPLE;
            it.strikes = if is_over { it.strikes.saturating_add(1) } else { 0 };
        }
    }
}
