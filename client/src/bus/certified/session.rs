//! A listener's standing with one ledger of one sender.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tp_proto::bus::Inbox;
use tp_proto::bus::control_message::Stamp;

use super::twins::AWAY_TIME;

/// How long an answer is waited for after the sender was last of any use. It doubles each time.
const FIRST_PATIENCE: Duration = Duration::from_millis(250);
const MOST_PATIENCE: Duration = Duration::from_secs(1);

/// How often confirmations are reported, at most.
const REPORT_TIME: Duration = Duration::from_millis(2);

/// What one parcel said of the numbers up to `end`.
pub(super) struct Piece {
    pub end: u64,
    /// Those of its messages that matched, and its note. It has none if they have expired.
    pub batch: Option<Bytes>,
    /// The epochs that stored its last number, and the one before its first, as far as it said.
    pub epoch: Option<u64>,
    pub before: Option<u64>,
}

impl Piece {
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

/// How far the program has got.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// It has been given every event before this number, and has come back for more.
    pub taken: u64,
    /// The number after the last message that it was given.
    pub given: u64,
    /// The number after the last that it has confirmed.
    pub vouched: u64,
}

impl Progress {
    /// What is no message needs no confirming, once the messages before it have been confirmed.
    pub fn confirmed(self) -> u64 {
        if self.vouched >= self.given { self.vouched.max(self.taken) } else { self.vouched }
    }
}

pub(super) struct Session {
    /// Where the sender was last heard from, while that works.
    pub inbox: Option<Inbox>,
    pub heard: Duration,
    pub is_registered: bool,
    /// Whether the sender has said that this listener is owed something.
    pub is_invited: bool,
    /// The first number of a matching parcel that it saw while it was not registered, and when.
    pub seen: Option<(u64, Duration)>,
    /// Whether its last question said so, and whether its program has been told that it misses some.
    pub has_offered: bool,
    pub has_complained: bool,
    /// The first number that it has not accepted, or 0 if it has no place yet.
    pub next: u64,
    /// Of the last number that it has accepted, and whose epoch it was told.
    pub stamp: Option<Stamp>,
    /// The number after the last that it has heard of.
    pub end: u64,
    /// Pieces that cannot be accepted yet, by first number.
    pub early: BTreeMap<u64, Piece>,
    pub progress: Progress,
    /// The confirmation that the log has been given, and that it has synced.
    pub stored: u64,
    pub synced: u64,
    pub reported: u64,
    next_report: Duration,
    pub serial: u64,
    /// When the open question is given up, and how long it was given.
    asked: Option<(Duration, Duration)>,
    /// Where that question asked for messages from.
    asked_from: Option<u64>,
}

/// What a status is to ask.
pub(super) struct Turn {
    pub is_asking: bool,
    pub from: Option<u64>,
}

impl Session {
    /// `confirmed` is what the listener's ledger says, or 0. Serials must not be an earlier run's.
    pub fn new(confirmed: u64, stamp: Option<Stamp>, serial: u64, now: Duration) -> Self {
        Self {
            inbox: None,
            heard: now,
            is_registered: false,
            is_invited: false,
            seen: None,
            has_offered: false,
            has_complained: false,
            next: confirmed,
            stamp,
            end: 0,
            early: BTreeMap::new(),
            progress: Progress { taken: confirmed, given: 0, vouched: confirmed },
            stored: confirmed,
            synced: confirmed,
            reported: 0,
            next_report: now,
            serial,
            asked: None,
            asked_from: None,
        }
    }

    /// Whether it has anything to do with the sender.
    pub fn is_engaged(&self) -> bool {
        self.is_registered || self.is_invited || self.seen.is_some()
    }

    /// Part of an answer has come, so the rest is worth waiting for.
    pub fn handle_progress(&mut self, now: Duration) {
        self.asked.iter_mut().for_each(|(until, patience)| *until = now + *patience);
    }

    /// An answer that has got it no further is as good as none, or it would ask again at once, for
    /// ever.
    pub fn handle_answer(&mut self, start: Option<u64>) {
        if start.is_none_or(|start| self.asked_from != Some(self.next.max(start))) {
            self.end_question();
        }
    }

    /// The question has been answered, or has been lost for certain.
    pub fn end_question(&mut self) {
        self.asked = None;
    }

    fn has_question(&self, has_room: bool, now: Duration) -> bool {
        let is_lacking =
            if self.is_registered { has_room && self.next < self.end } else { self.is_engaged() };
        // A sender that is away says when it is back.
        is_lacking && now < self.heard + AWAY_TIME
    }

    pub fn deadline(&self, has_room: bool, now: Duration) -> Option<Duration> {
        let question = self.has_question(has_room, now).then(|| self.asked.map_or(now, |it| it.0));
        let report =
            (self.is_registered && self.reported < self.synced).then_some(self.next_report);
        question.into_iter().chain(report).min()
    }

    /// Gives what to ask, if a status is due.
    pub fn poll_turn(&mut self, has_room: bool, is_last: bool, now: Duration) -> Option<Turn> {
        let is_asking = !is_last
            && self.has_question(has_room, now)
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
            let patience = self.asked.map_or(FIRST_PATIENCE, |(_, it)| MOST_PATIENCE.min(it * 2));
            (self.asked, self.serial) =
                (Some((now + patience, patience)), self.serial.wrapping_add(1));
        }
        (self.reported, self.next_report) = (self.synced, now + REPORT_TIME);
        Some(Turn { is_asking, from })
    }
}
