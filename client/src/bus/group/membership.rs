//! A member of a group, as a state machine.
//!
//! Every member beats, so each can rank them all. With a goal of N:
//!
//! | It is | And | So it |
//! |---|---|---|
//! | joining | has listened for the activation interval | stands by |
//! | standing by | fewer than N others work or rank above it | becomes active |
//! | active | N rank above it | yields, and stands by once its program has stopped work |
//! | any of those | its daemon has taken no beat for the activation interval | joins afresh, since the others have given it up |
//! | active | has had no connection for a heartbeat | joins afresh, since its daemon may have said that it died |
//!
//! A better member waits for a worse one to stop, so a handover has no overlap. And one that has
//! just entered the ranking, or raised its weight, waits half a heartbeat to hear from any other
//! that became active before it knew of that.

use std::time::Duration;

use tp_log::Now;
use tp_proto::bus::bus_batch::{Addressing, BusBatch};
use tp_proto::bus::control_message::{MemberMessage, MemberState};
use tp_proto::bus::participant::Participant;
use tp_proto::wire;

use super::view::{View, is_working, rank};
use crate::Error;
use crate::bus::machine::Machine;

/// What a member's program is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Get ready, as it may soon be active. One comes before each `Activate`, perhaps just before.
    Prepare,
    /// Start work.
    Activate,
    /// Stop work. The member that takes over waits until the next event is asked for, or for the
    /// activation interval.
    Deactivate,
    /// This member has another `active_goal`, so the group may have too many active or too few.
    #[non_exhaustive]
    Disagreement {
        /// Its label.
        member: String,
        /// Its goal.
        active_goal: u32,
    },
}

/// What a member joins with.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The higher, the sooner it is active.
    pub weight: u32,
    /// How many are to be active.
    pub active_goal: u32,
    /// The three intervals, each longer than the one before.
    pub heartbeat: Duration,
    /// The second.
    pub preparation: Duration,
    /// The third.
    pub activation: Duration,
}

/// The state of a [`Member`](super::Member).
pub struct Membership {
    participant: Participant,
    terms: Terms,
    own: MemberMessage,
    view: View,
    highest_term: u64,
    /// When joining or yielding ends.
    until: Duration,
    /// It does not become active before this. With none, its rank has only just changed.
    hesitates_until: Option<Duration>,
    is_prepared: bool,
    /// What its program has been told, which follows the above as it asks for events.
    told_active: bool,
    told_prepared: bool,
    /// Whether it must be told to stop even if it is active again by then.
    was_interrupted: bool,
    disagreement: Option<Event>,
    now: Duration,
    /// When it sent the last beat that has come back, and when the next is due.
    beaten: Duration,
    next_beat: Duration,
    is_connected: bool,
    disconnected: Duration,
    is_stirred: bool,
    failure: Option<Error>,
}

impl Membership {
    /// `id` must be random, and not 0.
    pub fn new(participant: Participant, terms: Terms, label: &str, id: u64) -> Self {
        let millis = |interval: Duration| u32::try_from(interval.as_millis()).unwrap_or(u32::MAX);
        let own = MemberMessage {
            id,
            label: label.to_owned(),
            member_state: MemberState::Joining,
            weight: terms.weight,
            term: 0,
            sent_micros: 0,
            active_goal: terms.active_goal,
            preparation_millis: millis(terms.preparation),
            activation_millis: millis(terms.activation),
        };
        Self {
            participant,
            terms,
            own,
            view: View::default(),
            highest_term: 0,
            until: Duration::MAX,
            hesitates_until: None,
            is_prepared: false,
            told_active: false,
            told_prepared: false,
            was_interrupted: false,
            disagreement: None,
            now: Duration::ZERO,
            beaten: Duration::ZERO,
            next_beat: Duration::ZERO,
            is_connected: false,
            disconnected: Duration::ZERO,
            is_stirred: false,
            failure: None,
        }
    }

    /// Whether it is active, and others cannot have given it up yet.
    pub fn is_active(&self, now: Duration) -> bool {
        self.own.member_state == MemberState::Active && now < self.lapses()
    }

    /// Changes its rank, from now on.
    pub fn set_weight(&mut self, weight: u32) {
        // A wait that has begun is not made longer, or constant changes would keep it idle.
        self.hesitates_until.take_if(|until| weight > self.own.weight && *until <= self.now);
        self.own.weight = weight;
        (self.next_beat, self.is_stirred) = (Duration::ZERO, true);
    }

    /// The next event, or else why there will be none. Asking says that the last has been dealt
    /// with. Changes that came and went in the meantime are passed over.
    pub fn poll_event(&mut self) -> Option<Result<Event, Error>> {
        let is_active = self.own.member_state == MemberState::Active;
        if self.told_active && (!is_active || self.was_interrupted) {
            (self.told_active, self.told_prepared) = (false, false);
            return Some(Ok(Event::Deactivate));
        }
        self.was_interrupted = false;
        if self.own.member_state == MemberState::Yielding {
            self.stand(MemberState::Standby);
        }
        let is_prepared = is_active || self.is_prepared;
        if is_prepared && !std::mem::replace(&mut self.told_prepared, true) {
            return Some(Ok(Event::Prepare));
        }
        self.told_prepared = is_prepared;
        if is_active && !std::mem::replace(&mut self.told_active, true) {
            return Some(Ok(Event::Activate));
        }
        self.disagreement.take().map(Ok).or_else(|| self.failure.clone().map(Err))
    }

    /// Says that it has gone, so that another takes over at once.
    pub fn leave(&mut self) {
        self.stand(MemberState::Left);
    }

    fn stand(&mut self, member_state: MemberState) {
        self.was_interrupted |= self.own.member_state == MemberState::Active;
        self.hesitates_until.take_if(|_| self.own.member_state == MemberState::Joining);
        (self.own.member_state, self.is_prepared) = (member_state, false);
        (self.next_beat, self.is_stirred) = (Duration::ZERO, true);
    }

    /// Whether it is among the best, counting these others.
    fn is_chosen<'a>(&self, others: impl Iterator<Item = &'a MemberMessage>) -> bool {
        others.filter(|it| self.is_below(it)).count() < self.terms.active_goal as usize
    }

    fn is_below(&self, other: &MemberMessage) -> bool {
        other.member_state != MemberState::Joining && rank(other) < rank(&self.own)
    }

    fn decide(&mut self) {
        if matches!(self.own.member_state, MemberState::Joining | MemberState::Yielding)
            && self.now >= self.until
        {
            self.stand(MemberState::Standby);
        }
        let is_alone = self.view.members().next().is_none();
        let pause = if is_alone { Duration::ZERO } else { self.terms.heartbeat / 2 };
        let is_sure = self.now >= *self.hesitates_until.get_or_insert(self.now + pause);
        let ahead = self.view.members().filter(|it| is_working(it) || self.is_below(it)).count();
        match self.own.member_state {
            MemberState::Standby if is_sure && ahead < self.terms.active_goal as usize => {
                self.own.term = self.highest_term.saturating_add(1).min(u64::MAX - 1);
                self.stand(MemberState::Active);
            }
            MemberState::Standby => self.is_prepared = self.is_chosen(self.view.lively(self.now)),
            MemberState::Active if !self.is_chosen(self.view.members()) => {
                self.until = self.now + self.terms.activation;
                self.stand(MemberState::Yielding);
            }
            _ => {}
        }
    }

    /// When it can no longer count on its standing.
    fn lapses(&self) -> Duration {
        let silence = self.beaten + self.terms.activation;
        let is_cut_off = !self.is_connected && self.own.member_state == MemberState::Active;
        if is_cut_off { silence.min(self.disconnected + self.terms.heartbeat) } else { silence }
    }

    /// After a stall, or with no daemon, what it knows is out of date.
    fn check_silence(&mut self, now: Duration) {
        // It has a turn at each heartbeat while it runs, and hears nobody while it does not.
        self.view.excuse(now.saturating_sub(self.now + 2 * self.terms.heartbeat), now);
        self.now = now;
        if now >= self.lapses() && !self.is_done() {
            self.stand(MemberState::Joining);
            (self.beaten, self.until) = (now, now + self.terms.activation);
        }
    }
}

impl Machine for Membership {
    fn participant(&self) -> &Participant {
        &self.participant
    }

    fn last_words(&self) -> Option<Vec<u8>> {
        let mut note = Vec::new();
        wire::encode_into(
            &MemberMessage { member_state: MemberState::Left, ..self.own.clone() },
            &mut note,
        );
        Some(note)
    }

    fn handle_connected(&mut self, _: &[String], now: Now) {
        self.check_silence(now.uptime);
        if self.own.member_state == MemberState::Joining {
            (self.beaten, self.until) = (now.uptime, now.uptime + self.terms.activation);
        }
        (self.is_connected, self.next_beat) = (true, now.uptime);
        self.view.forgive(now.uptime);
    }

    fn handle_disconnected(&mut self, now: Now) {
        (self.is_connected, self.disconnected) = (false, now.uptime);
    }

    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now) {
        let Some((note, is_new)) = self.view.handle_bus_batch(&bus_batch, self.own.id, now.uptime)
        else {
            return;
        };
        if note.id == self.own.id {
            self.check_silence(now.uptime);
            self.beaten = self.beaten.max(Duration::from_micros(note.sent_micros).min(now.uptime));
        }
        self.highest_term = self.highest_term.max(note.term);
        if is_new {
            self.next_beat = self.next_beat.min(now.uptime);
        }
        if is_new && note.active_goal != self.terms.active_goal {
            let member = note.label.chars().filter(|c| !c.is_control()).collect();
            self.disagreement = Some(Event::Disagreement { member, active_goal: note.active_goal });
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.leave();
    }

    fn advance(&mut self, now: Now) {
        self.check_silence(now.uptime);
        if self.is_connected {
            self.view.expire(self.now);
            self.decide();
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let is_waiting =
            matches!(self.own.member_state, MemberState::Joining | MemberState::Yielding);
        let dues = [
            Some(self.next_beat),
            is_waiting.then_some(self.until),
            self.hesitates_until,
            self.view.deadline(self.now),
        ];
        // A beat that is overdue waits for room on the connection, and not for the clock.
        let dues = dues.into_iter().flatten().filter(|&due| self.is_connected && due > self.now);
        dues.chain([self.lapses()]).min()
    }

    fn poll_bus_batch(&mut self) -> Option<BusBatch> {
        if self.now < self.next_beat {
            return None;
        }
        self.next_beat = self.now + self.terms.heartbeat;
        self.own.sent_micros = self.now.as_micros() as u64;
        Some(self.participant.enclose(Addressing::Plain, &[], 0, &self.own))
    }

    fn take_stirred(&mut self) -> bool {
        std::mem::take(&mut self.is_stirred)
    }

    fn is_done(&self) -> bool {
        self.own.member_state == MemberState::Left
    }
}
