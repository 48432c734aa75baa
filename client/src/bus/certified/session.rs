//! What a certified listener knows about one sender's ledger: how far it has received and
//! confirmed, and when to ask for a retransmission.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tp_proto::bus::Inbox;
use tp_proto::bus::control_message::Stamp;

use super::liveness::AWAY_TIME;

/// How long to wait for an answer after the sender last sent anything useful. It doubles at each
/// retry.
const FIRST_RETRY_TIME: Duration = Duration::from_millis(250);
const LONGEST_RETRY_TIME: Duration = Duration::from_secs(1);

/// How often confirmations are reported, at most.
const REPORT_TIME: Duration = Duration::from_millis(2);

/// One batch from the sender, which accounts for the numbers up to `end`.
pub(super) struct ReceivedBatch {
    pub end: u64,
    /// Its matching messages and its control message, or `None` if they have expired.
    pub batch: Option<Bytes>,
    /// The epochs that stored its last number, and the one before its first, as far as it said.
    pub epoch: Option<u64>,
    pub before: Option<u64>,
}

impl ReceivedBatch {
    /// Whether it is of another history than the message that has `stamp`.
    pub fn contradicts(&self, first: u64, stamp: Option<Stamp>) -> bool {
        let Some(Stamp { number, epoch }) = stamp else { return false };
        let stated = match (first..self.end).contains(&number) {
            // Numbers that expire together may be of several epochs.
            true => self.epoch.filter(|_| self.batch.is_some()),
            false => self.before.filter(|_| first.checked_sub(1) == Some(number)),
        };
        stated.is_some_and(|it| it != epoch)
    }

    pub fn bytes(&self) -> usize {
        256 + self.batch.as_ref().map_or(0, Bytes::len)
    }
}

/// How far the application has read and confirmed.
#[derive(Clone, Copy, Default)]
pub(super) struct Delivered {
    /// It has been given every event before this number, and has come back for more.
    pub taken: u64,
    /// The number after the last message that it was given.
    pub given: u64,
    /// The number after the last that it has confirmed.
    pub acknowledged: u64,
}

impl Delivered {
    /// Numbers that brought no message need no confirming, once the messages before them are
    /// confirmed.
    pub fn confirmed(self) -> u64 {
        if self.acknowledged >= self.given {
            self.acknowledged.max(self.taken)
        } else {
            self.acknowledged
        }
    }
}

#[derive(Default)]
pub(super) struct Session {
    /// Where the sender was last heard from, while that works.
    pub inbox: Option<Inbox>,
    pub heard_at: Duration,
    pub is_registered: bool,
    /// Whether the sender has said that it holds messages for this listener.
    pub is_invited: bool,
    /// The first number of a matching bus batch that it saw while it was not registered, and when.
    pub seen: Option<(u64, Duration)>,
    /// Whether its last request included `seen`, and whether the application has been told of a
    /// loss.
    pub has_offered: bool,
    pub has_warned: bool,
    /// The first number that it has not accepted, or 0 if it does not know where to start.
    pub next: u64,
    /// The last number that it has accepted and whose epoch it was told, with that epoch.
    pub stamp: Option<Stamp>,
    /// The number after the last that it has heard of.
    pub end: u64,
    /// Batches that cannot be accepted yet, by first number.
    pub pending: BTreeMap<u64, ReceivedBatch>,
    pub progress: Delivered,
    /// The confirmation that the log has been given, and that it has synced.
    pub stored: u64,
    pub synced: u64,
    pub reported: u64,
    next_report: Duration,
    pub serial: u64,
    /// When the outstanding request times out, and how long it was given.
    asked: Option<(Duration, Duration)>,
    /// The first number that that request asked for.
    asked_from: Option<u64>,
}

impl Session {
    /// `confirmed` is what the listener's ledger says, or 0. Serials must not be an earlier run's.
    pub fn new(confirmed: u64, stamp: Option<Stamp>, serial: u64, now: Duration) -> Self {
        Self {
            heard_at: now,
            next: confirmed,
            stamp,
            progress: Delivered { taken: confirmed, given: 0, acknowledged: confirmed },
            stored: confirmed,
            synced: confirmed,
            next_report: now,
            serial,
            ..Self::default()
        }
    }

    /// Whether it has anything to do with the sender.
    pub fn is_engaged(&self) -> bool {
        self.is_registered || self.is_invited || self.seen.is_some()
    }

    /// Part of an answer has come, so the rest is worth waiting for.
    pub fn handle_progress(&mut self, now: Duration) {
        self.asked.iter_mut().for_each(|(until, wait)| *until = now + *wait);
    }

    /// An answer that brought no progress is treated as none, or the listener would ask again at
    /// once, for ever.
    pub fn handle_answer(&mut self, start: Option<u64>) {
        if start.is_none_or(|start| self.asked_from != Some(self.next.max(start))) {
            self.end_request();
        }
    }

    /// The request has been answered, or has been lost for certain.
    pub fn end_request(&mut self) {
        self.asked = None;
    }

    fn has_request(&self, has_room: bool, now: Duration) -> bool {
        let is_lacking =
            if self.is_registered { has_room && self.next < self.end } else { self.is_engaged() };
        // A sender that is away says when it is back.
        is_lacking && now < self.heard_at + AWAY_TIME
    }

    pub fn deadline(&self, has_room: bool, now: Duration) -> Option<Duration> {
        let request = self.has_request(has_room, now).then(|| self.asked.map_or(now, |it| it.0));
        let report =
            (self.is_registered && self.reported < self.synced).then_some(self.next_report);
        request.into_iter().chain(report).min()
    }

    /// If a status is due, returns whether it asks for a retransmission, and from which number.
    pub fn poll_status(
        &mut self,
        has_room: bool,
        is_last: bool,
        now: Duration,
    ) -> Option<(bool, Option<u64>)> {
        let is_asking = !is_last
            && self.has_request(has_room, now)
            && self.asked.is_none_or(|(until, _)| until <= now);
        let has_news = self.is_registered && self.reported < self.synced;
        if !(is_asking || (has_news && (is_last || now >= self.next_report))) {
            return None;
        }
        let from = Some(self.next).filter(|_| self.is_registered);
        if is_asking {
            (self.has_offered, self.asked_from) = (self.seen.is_some(), from);
            // The sender may have another inbox by now, so a repeat goes to everybody.
            self.inbox = self.inbox.filter(|_| self.asked.is_none());
            let wait =
                self.asked.map_or(FIRST_RETRY_TIME, |(_, it)| LONGEST_RETRY_TIME.min(it * 2));
            (self.asked, self.serial) = (Some((now + wait, wait)), self.serial.wrapping_add(1));
        }
        (self.reported, self.next_report) = (self.synced, now + REPORT_TIME);
        Some((is_asking, from))
    }
}
