//! Offers new records to the live subscribers, a round at a time, and wakes only those that have
//! something to get.
//!
//! A round takes all that has become visible since the last, and the [`matcher`] runs each of its
//! batches through one trie of the waiting subscribers' filters. The next round begins once every
//! subscriber that this one woke has had a turn. So under load rounds grow, and each send carries
//! more. A round never waits for a socket: a subscriber that could not take its share reads on in
//! the [`ring`] by itself, and waits here again once it has caught up.

pub(crate) mod matcher;
pub(crate) mod ring;
pub(crate) mod selection;

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;
use tp_proto::position::Cursor;
use tp_proto::time::Timestamp;
use tp_runtime::server::Reservation;

use self::matcher::{Matcher, MemberId, Shares};
use self::ring::Ring;
use crate::subscriber::session::SubscriberSession;

/// How many subscribers are woken in one pass of the event loop, so that publishers get turns too.
const WAKES_PER_PASS: usize = 16;

/// A round's records cannot be purged, so it takes only a share of the ring, or one record.
const ROUNDS_IN_RING: u64 = 4;

pub(crate) struct FanOut {
    matcher: Matcher<Arc<SubscriberSession>>,
    /// The end of what subscribers may see.
    visible: Cursor,
    /// The end of the newest round, and the time of its last record.
    matched: Cursor,
    logged: Option<Timestamp>,
    /// The end of the newest round in which every subscriber has had its turn.
    finished: Cursor,
    /// What was visible before the last commit, or at the last tick.
    offered: Cursor,
    to_wake: VecDeque<Arc<SubscriberSession>>,
    /// The memory of synced batches that no round has taken yet. While this holds the intake
    /// budget publishers wait, so they cannot outrun the worker's own fan-out.
    held: VecDeque<(Cursor, Reservation)>,
    /// Signalled when [`Self::advance`] has work.
    pub has_round: Arc<Notify>,
    /// Signalled whenever more becomes visible, for a subscriber that has nothing to report.
    pub has_moved: Arc<Notify>,
    round_bytes: u64,
}

impl FanOut {
    pub fn new(end: Cursor, ring_bytes: u64) -> Self {
        Self {
            matcher: Matcher::default(),
            visible: end,
            matched: end,
            logged: None,
            finished: end,
            offered: end,
            to_wake: VecDeque::new(),
            held: VecDeque::new(),
            has_round: Arc::default(),
            has_moved: Arc::default(),
            round_bytes: ring_bytes / ROUNDS_IN_RING,
        }
    }

    pub fn visible(&self) -> Cursor {
        self.visible
    }

    pub fn matched(&self) -> Cursor {
        self.matched
    }

    pub fn finished(&self) -> Cursor {
        self.finished
    }

    pub fn offered(&self) -> Cursor {
        self.offered
    }

    pub fn has_more_to_wake(&self) -> bool {
        !self.to_wake.is_empty()
    }

    pub fn members(&self) -> usize {
        self.matcher.members()
    }

    pub fn join(&mut self, session: Arc<SubscriberSession>, filters: &[String]) -> MemberId {
        self.matcher.add(session, filters)
    }

    pub fn leave(&mut self, id: MemberId) {
        self.matcher.remove(id);
    }

    /// Has later rounds move a subscriber's cursor, until one has something for it. The cursor must
    /// have reached [`Self::matched`].
    pub fn wait(&mut self, id: MemberId) {
        self.matcher.set_waiting(id, true).state_mut().is_waiting = true;
    }

    /// Ends a wait. If rounds had nothing for the subscriber, it returns the time of their end.
    pub fn stop_waiting(&mut self, id: MemberId) -> Option<Timestamp> {
        let mut state = self.matcher.set_waiting(id, false).state_mut();
        let has_moved = state.stop_waiting_at(self.matched);
        self.logged.filter(|_| has_moved)
    }

    /// What the present round has for a subscriber, if it was waiting when that began.
    pub fn shares(&self, id: MemberId) -> Option<Shares<'_>> {
        self.matcher.shares(id)
    }

    /// Makes the ring's records visible up to `end`.
    pub fn show(&mut self, end: Cursor, ring: &Ring) {
        self.offered = self.visible;
        if end <= self.visible {
            return;
        }
        self.visible = end;
        if self.finished == self.matched && self.begin_round(ring) {
            self.has_round.notify_one();
        }
        self.has_moved.notify_waiters();
    }

    pub fn hold_until_matched(&mut self, end: Cursor, memory: Reservation) {
        if end > self.matched {
            self.held.push_back((end, memory));
        }
    }

    /// Goes on, once those that it last woke have had a turn. Returns whether to call it again.
    pub fn advance(&mut self, ring: &Ring) -> bool {
        if self.to_wake.is_empty() {
            self.finish_round();
            return self.begin_round(ring);
        }
        self.wake_some();
        true
    }

    pub fn tick(&mut self) {
        if self.offered == self.visible && self.finished == self.visible {
            self.matcher.release_memory();
        }
        self.offered = self.visible;
    }

    /// Returns whether a round has begun that has woken anyone.
    fn begin_round(&mut self, ring: &Ring) -> bool {
        while self.matched < self.visible {
            let from = self.matched;
            self.matched = self.visible;
            let (mut reached, mut bytes) = (from, 0);
            for (end, record) in ring.between(from, self.visible) {
                let is_full = bytes > self.round_bytes;
                bytes += record.bytes().len() as u64;
                if is_full || !self.matcher.push(record) {
                    self.matched = reached;
                    break;
                }
                (reached, self.logged) = (*end, Some(record.envelope().logged));
            }
            while self.held.pop_front_if(|(end, _)| *end <= self.matched).is_some() {}
            self.matcher.take_recipients(|session| {
                session.state_mut().stop_waiting_at(from);
                self.to_wake.push_back(session.clone());
            });
            if self.has_more_to_wake() {
                self.wake_some();
                return true;
            }
            self.finish_round();
        }
        false
    }

    fn finish_round(&mut self) {
        self.finished = self.matched;
        self.matcher.clear();
    }

    fn wake_some(&mut self) {
        let count = self.to_wake.len().min(WAKES_PER_PASS);
        self.to_wake.drain(..count).for_each(|session| session.has_records.notify_one());
    }
}
