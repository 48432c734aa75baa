//! The sending end of one channel.

use std::net::SocketAddrV4;
use std::ops::Range;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::datagram::{Body, Head, Heartbeat, Join, MAX_OWED, Resume, Status, Welcome};

use super::audience::{Audience, LAG_BUDGET, Receiver};
use super::fragments;
use super::repairs::{Allowance, Reach, Recent};
use super::window::Window;
use super::{Output, Peer, Settings, span};

/// The pause before the first heartbeat after data. It then doubles, up to a tenth of the
/// reliability interval or a second.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The same while a status is wanted: receivers have no room, are slow to confirm, or have yet to
/// hear of a stop.
const FIRST_URGENT_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_URGENT_PAUSE: Duration = Duration::from_millis(25);

/// Receivers confirm within a tenth of a second, so after this a status has been lost.
const OVERDUE: Duration = Duration::from_millis(250);

pub(super) struct Sender {
    pub head: Head,
    pub destination: SocketAddrV4,
    settings: Settings,
    pub window: Window,
    pub audience: Audience,
    recent: Recent,
    /// When data, and when a heartbeat, was last sent.
    sent: Duration,
    beaten: Option<Duration>,
    /// Set when the daemon stops: those that have yet to confirm what it sent to them alone.
    pub farewell: Option<Vec<DaemonId>>,
}

impl Sender {
    pub fn new(head: Head, destination: SocketAddrV4, settings: Settings, now: Duration) -> Self {
        Self {
            head,
            destination,
            settings,
            window: Window::new(head, settings.datagram_bytes),
            audience: Audience::default(),
            recent: Recent::default(),
            sent: now,
            beaten: None,
            farewell: None,
        }
    }

    /// The first datagram that must wait. No more is in flight than the window can keep.
    fn limit(&self) -> u64 {
        let keepable = (self.settings.reliability_bytes / 4 / self.window.datagram_bytes) as u64;
        self.audience.bounds().map_or(u64::MAX, |(limit, next)| limit.min(next + keepable))
    }

    /// The largest datagram that this daemon's interface and every receiver's can carry. So hosts
    /// can raise their MTUs one at a time. A receiver that has not said is sent nothing larger than
    /// this daemon began with.
    pub fn agreed_size(&self, own_bytes: usize) -> usize {
        let size = |it: &Receiver| it.datagram_bytes.unwrap_or(self.settings.datagram_bytes);
        self.audience.receivers.values().map(size).fold(own_bytes, usize::min)
    }

    /// Sends a run of datagrams if it may, and whatever else is due.
    pub fn advance(&mut self, now: Duration, allowance: &mut Allowance, out: &mut Output) {
        let before = self.window.end.sequence;
        if let Some(run) = self.window.cut(self.limit(), now) {
            out.send_run(self.destination, self.window.datagram_bytes, run);
            out.counts.sent += self.window.end.sequence - before;
            allowance.earn(self.window.end.sequence - before, self.window.has_backlog(), now);
            self.sent = now;
        }
        while self.window.oldest_sent().is_some_and(|sent| now - sent >= self.settings.reliability)
        {
            self.window.forget_oldest();
        }
        if self.next_heartbeat().is_some_and(|due| due <= now) {
            // A channel to one daemon rests, so silence there says nothing.
            if self.head.to.is_none() {
                self.audience.forget_silent(self.settings.reliability.max(3 * LAG_BUDGET), now);
            }
            self.audience.review(&self.window, now, out);
            let farewell = self
                .farewell
                .as_ref()
                .filter(|owed| owed.len() <= MAX_OWED && !self.window.has_backlog());
            let heartbeat = Heartbeat {
                oldest: self.window.oldest(),
                next: self.window.end.sequence,
                is_urgent: self.urgent_from().is_some_and(|time| time <= now),
                is_last: farewell.is_some(),
                owed: farewell.cloned().unwrap_or_default(),
            };
            out.send(self.destination, self.head, &Body::Heartbeat(heartbeat));
            self.beaten = Some(now);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        if self.window.has_backlog() && self.window.end.sequence < self.limit() {
            return Some(Duration::ZERO);
        }
        let expiry = self.window.oldest_sent().map(|sent| sent + self.settings.reliability);
        [self.next_heartbeat(), expiry].into_iter().flatten().min()
    }

    /// From when a status is wanted, if it is.
    fn urgent_from(&self) -> Option<Duration> {
        let is_blocked = self.window.has_backlog() && self.window.end.sequence >= self.limit();
        if is_blocked || self.farewell.is_some() {
            return Some(Duration::ZERO);
        }
        Some(self.window.sent(self.audience.bounds()?.1)? + OVERDUE)
    }

    /// Whether some receiver has yet to confirm something.
    pub fn is_owing(&self) -> bool {
        let is_behind =
            |it: &Receiver| self.window.has_backlog() || it.next < self.window.end.sequence;
        self.audience.receivers.values().any(is_behind)
    }

    /// A channel to one daemon rests once that has confirmed everything.
    fn next_heartbeat(&self) -> Option<Duration> {
        if self.head.to.is_some() && self.audience.bounds().is_some() && !self.is_owing() {
            return None;
        }
        let Some(beaten) = self.beaten else { return Some(self.sent) };
        let after = |first, longest: Duration| match beaten.checked_sub(self.sent) {
            Some(quiet) => beaten + quiet.clamp(first, longest),
            // Data that never pauses needs heartbeats only for the reviews that come with them.
            None => (self.sent + first).min(beaten + OVERDUE / 2),
        };
        let calm = after(FIRST_PAUSE, (self.settings.reliability / 10).min(LONGEST_PAUSE));
        let urgent = self
            .urgent_from()
            .map(|time| time.max(after(FIRST_URGENT_PAUSE, LONGEST_URGENT_PAUSE)));
        Some(urgent.map_or(calm, |urgent| urgent.min(calm)))
    }

    /// Whether every receiver that is still heard has had everything, and knows that it has. One
    /// that had nothing to say before the stop is given a while from then.
    pub fn is_finished(&self, stopped: Duration, now: Duration) -> bool {
        let is_early = now - stopped < LAG_BUDGET;
        let receivers = self.audience.receivers.values();
        let mut heard = receivers
            .filter(|it| now - it.heard < 2 * LAG_BUDGET || (is_early && it.isolated.is_none()));
        let is_group = self.head.to.is_none();
        !self.window.has_backlog()
            && heard
                .all(|it| if is_group { it.is_done } else { it.next >= self.window.end.sequence })
    }

    /// What a receiver should allow for, until it has seen how large the datagrams are.
    fn largest_size(&self) -> usize {
        self.settings.datagram_bytes.max(self.window.datagram_bytes)
    }

    /// Keeps nothing of the joiner, whose address is not yet proven.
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
        let (place, has_lost) = self.window.place_for(began, first);
        let has_lost = has_lost || (is_successor && join.first < place.sequence);
        let welcome = Welcome {
            nonce: join.nonce,
            cookie,
            place,
            reliability_micros: self.settings.reliability.as_micros() as u64,
            datagram_bytes: self.largest_size() as u16,
            has_lost,
        };
        out.send(peer.address, Head { to: Some(peer.id), ..self.head }, &Body::Welcome(welcome));
    }

    pub fn handle_status(
        &mut self,
        peer: Peer,
        status: &Status,
        now: Duration,
        allowance: &mut Allowance,
        out: &mut Output,
    ) {
        let Some(receiver) = self.audience.hear(peer, status, now) else { return };
        let is_isolated = receiver.isolated.is_some();
        if status.is_damaged || status.next < self.window.oldest() {
            receiver.restart_probation(now);
            // From far behind, it would only chase the old end of the window.
            let near = self.window.end.sequence.saturating_sub(span(self.largest_size()) / 2);
            let place = self.window.place_from(near.max(status.next + 1));
            let resume = Resume { nonce: status.nonce, serial: status.serial, place };
            return out.send(
                peer.address,
                Head { to: Some(peer.id), ..self.head },
                &Body::Resume(resume),
            );
        }
        out.counts.naks_received += u64::from(!status.gaps.is_empty());
        let wanted = status
            .gaps
            .iter()
            .flat_map(Range::clone)
            .take_while(|&it| it < self.window.end.sequence);
        let mut runs: Vec<(Reach, Range<u64>)> = Vec::new();
        for sequence in wanted {
            let Some(reach) = self.recent.reach(sequence, peer.id, now) else { continue };
            let reach = if is_isolated { Reach::Asker } else { reach };
            if !allowance.spend(is_isolated, now) {
                out.counts.repairs_refused += 1;
                break;
            }
            if !is_isolated {
                self.recent.note(sequence, peer.id, reach);
            }
            receiver.repairs += 1;
            match runs.last_mut() {
                Some((same, run)) if *same == reach && run.end == sequence => run.end += 1,
                _ => runs.push((reach, sequence..sequence + 1)),
            }
        }
        for (reach, mut run) in runs {
            let to = if reach == Reach::Asker { peer.address } else { self.destination };
            while let Some((bytes, datagram_bytes)) = self.window.get(run.clone()) {
                let count = bytes.len().div_ceil(datagram_bytes) as u64;
                match status.datagram_bytes.map(usize::from) {
                    Some(size) if size < datagram_bytes.min(bytes.len()) => {
                        let head = Head { to: Some(peer.id), ..self.head };
                        for part in
                            bytes.chunks(datagram_bytes).flat_map(|it| fragments::split(it, size))
                        {
                            out.send(peer.address, head, &Body::Fragment(part));
                        }
                    }
                    _ => out.send_run(to, datagram_bytes, bytes),
                }
                out.counts.repairs += count;
                run.start += count;
            }
        }
    }
}
