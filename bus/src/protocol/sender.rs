//! The sending end of one channel. It sends data and heartbeats, welcomes receivers that join, and
//! answers their NAKs with retransmits.

use std::net::SocketAddrV4;
use std::ops::Range;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::{Body, Head, Heartbeat, Join, MAX_OWED, Resume, Status, Welcome};

use super::flow_control::{FlowControl, LAG_BUDGET, ReceiverState};
use super::fragmentation::split;
use super::retransmit_handler::{RecentRetransmits, RetransmitBudget, Target};
use super::send_buffer::SendBuffer;
use super::{Output, Peer, Settings, span};

/// The pause before the first heartbeat after data. It then doubles, up to a tenth of the
/// reliability interval or a second.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The same pauses while a status is needed: when receivers' windows are full, they are slow to
/// confirm, or they have yet to hear of a stop.
const FIRST_URGENT_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_URGENT_PAUSE: Duration = Duration::from_millis(25);

/// Receivers confirm within a tenth of a second, so after this a status has been lost.
const OVERDUE: Duration = Duration::from_millis(250);

pub(super) struct Sender {
    pub head: Head,
    pub destination: SocketAddrV4,
    settings: Settings,
    pub buffer: SendBuffer,
    pub flow_control: FlowControl,
    recent: RecentRetransmits,
    /// When data, and when a heartbeat, was last sent.
    sent: Duration,
    last_heartbeat: Option<Duration>,
    /// Once the daemon stops, those that have yet to confirm what it sent to them alone.
    pub owed_at_stop: Option<Vec<DaemonId>>,
}

impl Sender {
    pub fn new(head: Head, destination: SocketAddrV4, settings: Settings, now: Duration) -> Self {
        Self {
            head,
            destination,
            settings,
            buffer: SendBuffer::new(head, settings.datagram_bytes),
            flow_control: FlowControl::default(),
            recent: RecentRetransmits::default(),
            sent: now,
            last_heartbeat: None,
            owed_at_stop: None,
        }
    }

    /// The first datagram that must wait. No more is in flight than the send buffer can keep.
    fn limit(&self) -> u64 {
        let keepable = (self.settings.reliability_bytes / 4 / self.buffer.datagram_bytes) as u64;
        self.flow_control.bounds().map_or(u64::MAX, |(limit, next)| limit.min(next + keepable))
    }

    /// The largest datagram that this daemon's interface and every receiver's can carry. So hosts
    /// can raise their MTUs one at a time. A receiver that has not said is sent nothing larger than
    /// this daemon began with.
    pub fn agreed_size(&self, own_bytes: usize) -> usize {
        let size = |it: &ReceiverState| it.datagram_bytes.unwrap_or(self.settings.datagram_bytes);
        self.flow_control.receivers.values().map(size).fold(own_bytes, usize::min)
    }

    /// Sends a run of datagrams if it may, and whatever else is due.
    pub fn advance(&mut self, now: Duration, budget: &mut RetransmitBudget, out: &mut Output) {
        let before = self.buffer.end.sequence;
        if let Some(run) = self.buffer.packetize(self.limit(), now) {
            out.send_run(self.destination, self.buffer.datagram_bytes, run);
            out.counts.sent += self.buffer.end.sequence - before;
            budget.earn(self.buffer.end.sequence - before, self.buffer.has_backlog(), now);
            self.sent = now;
        }
        while self.buffer.oldest_sent().is_some_and(|sent| now - sent >= self.settings.reliability)
        {
            self.buffer.forget_oldest();
        }
        if self.next_heartbeat().is_some_and(|due| due <= now) {
            // A channel to one daemon goes idle, so silence there says nothing.
            if self.head.to.is_none() {
                self.flow_control.forget_silent(self.settings.reliability.max(3 * LAG_BUDGET), now);
            }
            self.flow_control.review(&self.buffer, now, out);
            let owed = self.owed_at_stop.as_ref().filter(|it| it.len() <= MAX_OWED);
            let owed = owed.filter(|_| !self.buffer.has_backlog());
            let heartbeat = Heartbeat {
                oldest: self.buffer.oldest(),
                next: self.buffer.end.sequence,
                is_urgent: self.urgent_from().is_some_and(|time| time <= now),
                is_last: owed.is_some(),
                owed: owed.cloned().unwrap_or_default(),
            };
            out.send(self.destination, self.head, &Body::Heartbeat(heartbeat));
            self.last_heartbeat = Some(now);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        if self.buffer.has_backlog() && self.buffer.end.sequence < self.limit() {
            return Some(Duration::ZERO);
        }
        let expiry = self.buffer.oldest_sent().map(|sent| sent + self.settings.reliability);
        [self.next_heartbeat(), expiry].into_iter().flatten().min()
    }

    /// From when a status is needed, if one is.
    fn urgent_from(&self) -> Option<Duration> {
        let is_blocked = self.buffer.has_backlog() && self.buffer.end.sequence >= self.limit();
        if is_blocked || self.owed_at_stop.is_some() {
            return Some(Duration::ZERO);
        }
        Some(self.buffer.sent(self.flow_control.bounds()?.1)? + OVERDUE)
    }

    /// Whether some receiver has yet to confirm something.
    pub fn has_unconfirmed(&self) -> bool {
        let is_behind =
            |it: &ReceiverState| self.buffer.has_backlog() || it.next < self.buffer.end.sequence;
        self.flow_control.receivers.values().any(is_behind)
    }

    /// A channel to one daemon goes idle once that has confirmed everything.
    fn next_heartbeat(&self) -> Option<Duration> {
        if self.head.to.is_some() && self.flow_control.bounds().is_some() && !self.has_unconfirmed()
        {
            return None;
        }
        let Some(last_heartbeat) = self.last_heartbeat else { return Some(self.sent) };
        let after = |first, longest: Duration| match last_heartbeat.checked_sub(self.sent) {
            Some(quiet) => last_heartbeat + quiet.clamp(first, longest),
            // Data that never pauses needs heartbeats only for the reviews that come with them.
            None => (self.sent + first).min(last_heartbeat + OVERDUE / 2),
        };
        let calm = after(FIRST_PAUSE, (self.settings.reliability / 10).min(LONGEST_PAUSE));
        let urgent = after(FIRST_URGENT_PAUSE, LONGEST_URGENT_PAUSE);
        Some(self.urgent_from().map_or(calm, |time| time.max(urgent).min(calm)))
    }

    /// Whether every receiver that is still heard has had everything, and knows that it has. One
    /// that had nothing to say before the stop is given a while from then.
    pub fn is_finished(&self, stopped: Duration, now: Duration) -> bool {
        let is_early = now - stopped < LAG_BUDGET;
        let receivers = self.flow_control.receivers.values();
        let mut heard = receivers
            .filter(|it| now - it.heard < 2 * LAG_BUDGET || (is_early && it.isolated.is_none()));
        let is_group = self.head.to.is_none();
        !self.buffer.has_backlog()
            && heard
                .all(|it| if is_group { it.is_done } else { it.next >= self.buffer.end.sequence })
    }

    /// What a receiver should allow for, until it has seen how large the datagrams are.
    fn largest_size(&self) -> usize {
        self.settings.datagram_bytes.max(self.buffer.datagram_bytes)
    }

    /// Welcomes a joiner. No state is kept for it, since its address is not yet proven.
    pub fn handle_join(
        &self,
        peer: Peer,
        join: Join,
        is_successor: bool,
        cookie: u64,
        now: Duration,
        out: &mut Output,
    ) {
        let began = now.saturating_sub(Duration::from_micros(join.listened_micros));
        // What a successor has heard may be a repeat of something that its predecessor delivered.
        let first = if is_successor { u64::MAX } else { join.first };
        let (place, has_lost) = self.buffer.place_for(began, first);
        let has_lost = has_lost || (is_successor && join.first < place.sequence);
        let welcome = Welcome {
            nonce: join.nonce,
            cookie,
            place,
            reliability_micros: self.settings.reliability.as_micros() as u64,
            datagram_bytes: self.largest_size() as u16,
            has_lost,
        };
        self.send_to(peer, &Body::Welcome(welcome), out);
    }

    fn send_to(&self, peer: Peer, body: &Body<'_>, out: &mut Output) {
        out.send(peer.address, Head { to: Some(peer.id), ..self.head }, body);
    }

    pub fn handle_status(
        &mut self,
        peer: Peer,
        status: &Status,
        now: Duration,
        budget: &mut RetransmitBudget,
        out: &mut Output,
    ) {
        let Some(receiver) = self.flow_control.handle_status(peer, status, now) else { return };
        let is_isolated = receiver.isolated.is_some();
        if status.is_damaged || status.next < self.buffer.oldest() {
            receiver.restart_probation(now);
            // From far behind, the receiver would only chase the oldest end of the buffer.
            let near = self.buffer.end.sequence.saturating_sub(span(self.largest_size()) / 2);
            let place = self.buffer.place_from(near.max(status.next + 1));
            let resume = Resume { nonce: status.nonce, serial: status.serial, place };
            return self.send_to(peer, &Body::Resume(resume), out);
        }
        out.counts.naks_received += u64::from(!status.gaps.is_empty());
        let end = self.buffer.end.sequence;
        let wanted = status.gaps.iter().flat_map(Range::clone).take_while(|&it| it < end);
        let mut runs: Vec<(Target, Range<u64>)> = Vec::new();
        for sequence in wanted {
            let Some(target) = self.recent.target(sequence, peer.id, now) else { continue };
            let target = if is_isolated { Target::Requester } else { target };
            if !budget.spend(is_isolated, now) {
                out.counts.repairs_refused += 1;
                break;
            }
            if !is_isolated {
                self.recent.record(sequence, peer.id, target);
            }
            receiver.repairs += 1;
            match runs.last_mut() {
                Some((same, run)) if *same == target && run.end == sequence => run.end += 1,
                _ => runs.push((target, sequence..sequence + 1)),
            }
        }
        for (target, mut run) in runs {
            let to = if target == Target::Requester { peer.address } else { self.destination };
            while let Some((bytes, datagram_bytes)) = self.buffer.get(run.clone()) {
                let count = bytes.len().div_ceil(datagram_bytes) as u64;
                match status.datagram_bytes.map(usize::from) {
                    Some(size) if size < datagram_bytes.min(bytes.len()) => {
                        let parts = bytes.chunks(datagram_bytes).flat_map(|it| split(it, size));
                        parts.for_each(|it| self.send_to(peer, &Body::Fragment(it), out));
                    }
                    _ => out.send_run(to, datagram_bytes, bytes),
                }
                out.counts.repairs += count;
                run.start += count;
            }
        }
    }
}
