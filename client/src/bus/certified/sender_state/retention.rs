//! Stores listeners' confirmations in a certified sender's ledger, and removes the messages that no
//! listener needs any more.
//!
//! That is done in rounds, one at a time. A round stores the confirmations and raises the floor,
//! and the segments below the floor are removed only once the round is synced. So after any crash,
//! a message that is gone and unconfirmed is one that expired.

use std::collections::VecDeque;
use std::time::Duration;

use tp_log::Ticket;

use super::SenderState;
use crate::bus::certified::Notice;
use crate::bus::certified::ledger::position;
use crate::bus::certified::liveness::AWAY_TIME;

/// How long a message is kept for a listener that sees it and registers, unless room is short.
const GRACE_TIME: Duration = Duration::from_secs(2);

/// How often a round begins, at most.
const ROUND_TIME: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Retention {
    /// No listener can register from before this number.
    pub floor: u64,
    /// The ledger has recorded that no listener needs anything before this number.
    pub confirmed_end: u64,
    /// The round that is being synced, its `confirmed_end`, and whether room was short.
    round: Option<(Ticket, u64, bool)>,
    next_round: Duration,
    grace: Grace,
    /// Whether a message has found no room since the last round.
    has_pressure: bool,
    next_warning: Duration,
}

#[derive(Default)]
struct Grace {
    /// The first number that is still within its `GRACE_TIME`.
    first: u64,
    /// When the grace period ends for the numbers before each of these.
    ends: VecDeque<(Duration, u64)>,
}

impl Grace {
    /// Starts the grace period of the new numbers before `end`, and returns the first number that
    /// is still in one.
    fn advance(&mut self, end: u64, is_cut_short: bool, now: Duration) -> u64 {
        if end > self.ends.back().map_or(self.first, |&(_, end)| end) {
            self.ends.push_back((now + GRACE_TIME, end));
        }
        while let Some((_, end)) = self.ends.pop_front_if(|(due, _)| is_cut_short || *due <= now) {
            self.first = end;
        }
        self.first
    }
}

impl Retention {
    pub fn new(oldest: u64, now: Duration) -> Self {
        let grace = Grace { first: oldest, ends: VecDeque::new() };
        Self { floor: oldest, grace, next_round: now, next_warning: now, ..Self::default() }
    }

    /// A listener has registered from this number.
    pub fn handle_registered(&mut self, number: u64) {
        self.confirmed_end = self.confirmed_end.min(number);
        self.round.iter_mut().for_each(|(_, end, _)| *end = number.min(*end));
    }
}

impl SenderState {
    /// An empty ledger takes a message of any size.
    pub(super) fn is_at_limit(&self, has_deadline: bool) -> bool {
        let log = &self.ledger.log;
        let is_large = log.log_bytes() >= self.ledger.limit_bytes && log.oldest() < log.head();
        is_large || (has_deadline && self.deadlines.is_full())
    }

    /// Records that a message has found no room.
    pub(super) fn note_pressure(&mut self) {
        self.has_work |= !std::mem::replace(&mut self.retention.has_pressure, true);
    }

    /// The listener for which publishing waits, if the ledger is at its limit.
    pub fn blocking_listener(&self) -> Option<&str> {
        let (next, name) =
            self.registrations.slowest(&self.deadlines).filter(|_| self.is_at_limit(true))?;
        (next < self.ledger.end()).then_some(name)
    }

    /// The first number that any listener still needs.
    fn first_unconfirmed(&self) -> u64 {
        let end = self.ledger.end();
        self.registrations.slowest(&self.deadlines).map_or(end, |(next, _)| next.min(end))
    }

    /// While a round is being synced, it is the disk that is waited for.
    pub(super) fn trim_due(&self) -> Option<Duration> {
        let it = &self.retention;
        if it.round.is_some() || self.ledger.is_busy {
            return None;
        }
        let graced = it.grace.ends.back().map_or(it.grace.first, |&(_, end)| end);
        let has_news = it.has_pressure
            || it.confirmed_end != self.first_unconfirmed()
            || graced < self.ledger.end()
            || !self.registrations.is_stored();
        let grace = it.grace.ends.front().map(|&(due, _)| due.max(it.next_round));
        has_news.then_some(it.next_round).or(grace)
    }

    pub(super) fn trim(&mut self) {
        self.end_round();
        let it = &self.retention;
        if it.round.is_none() && (self.now.uptime >= it.next_round || self.is_closing) {
            self.begin_round();
            // It may have had nothing to sync.
            self.end_round();
        }
    }

    fn begin_round(&mut self) {
        let (now, first_unconfirmed, end) = (self.now, self.first_unconfirmed(), self.ledger.end());
        let (it, log) = (&mut self.retention, &mut self.ledger.log);
        let has_pressure = std::mem::take(&mut it.has_pressure);
        let graced = it.grace.advance(end, has_pressure || self.is_closing, now.uptime);
        it.floor = it.floor.max(first_unconfirmed.min(graced));
        self.registrations.store(log, now);
        (it.round, it.next_round) =
            (Some((log.ticket(), first_unconfirmed, has_pressure)), now.uptime + ROUND_TIME);
        let confirmed = self.registrations.listeners.values().map(|it| it.next).min();
        self.deadlines.forget_before(confirmed.map_or(it.floor, |next| next.min(it.floor)));
        if has_pressure {
            self.warn_of_slowest();
        }
    }

    fn end_round(&mut self) {
        let it = &mut self.retention;
        let synced = it.round.take_if(|(ticket, ..)| self.ledger.has_synced(*ticket));
        let Some((_, confirmed_end, is_short)) = synced else { return };
        it.confirmed_end = confirmed_end;
        self.ledger.log.release(position(it.floor), is_short, self.now);
    }

    fn warn_of_slowest(&mut self) {
        if self.now.uptime >= self.retention.next_warning
            && let Some(listener) = self.blocking_listener().map(str::to_owned)
        {
            self.retention.next_warning = self.now.uptime + AWAY_TIME;
            self.notices.push(Notice::HeldUp { listener });
        }
    }
}
