//! The state machine of a fault-tolerant group's member, which decides from the others' heartbeats
//! whether it should be active. It does no I/O.
//!
//! Every member sends heartbeats, so each can rank them all. With a goal of N active members:
//!
//! | It is | And | So it |
//! |---|---|---|
//! | joining | has listened for the activation interval | stands by |
//! | standing by | fewer than N others work or rank above it | becomes active |
//! | active | N rank above it | yields, and stands by once its program has stopped work |
//! | any of those | its daemon has echoed no heartbeat for the activation interval | joins afresh, since the others have given it up |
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

use super::member_table::{MemberTable, is_working, rank};
use crate::Error;
use crate::bus::state_machine::StateMachine;

/// What a [`Member`](super::Member) tells its program to do.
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

/// A member's settings.
#[derive(Clone, Copy, Debug)]
pub struct MemberSettings {
    /// The higher, the sooner it is active.
    pub weight: u32,
    /// How many are to be active.
    pub active_goal: u32,
    /// How often it sends a heartbeat. Each of the three intervals is longer than the one before.
    pub heartbeat: Duration,
    /// How long it may be silent before its standby prepares.
    pub preparation: Duration,
    /// How long it may be silent before it is replaced.
    pub activation: Duration,
}

/// The state of a [`Member`](super::Member).
pub struct Membership {
    participant: Participant,
    terms: MemberSettings,
    own: MemberMessage,
    table: MemberTable,
    highest_term: u64,
    /// When joining or yielding ends.
    until: Duration,
    /// It does not become active before this. `None` means that its rank has only just changed.
    activate_after: Option<Duration>,
    is_prepared: bool,
    /// What its program has been told, which follows the above as it asks for events.
    told_active: bool,
    told_prepared: bool,
    /// Whether it must be told to stop even if it is active again by then.
    was_interrupted: bool,
    disagreement: Option<Event>,
    now: Duration,
    /// When it sent the last heartbeat that the daemon has echoed, and when the next is due.
    last_echoed_beat: Duration,
    next_beat: Duration,
    is_connected: bool,
    disconnected: Duration,
    has_work: bool,
    failure: Option<Error>,
}

impl Membership {
    /// `id` must be random, and not 0.
    pub fn new(participant: Participant, terms: MemberSettings, label: &str, id: u64) -> Self {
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
            table: MemberTable::default(),
            highest_term: 0,
            until: Duration::MAX,
            activate_after: None,
            is_prepared: false,
            told_active: false,
            told_prepared: false,
            was_interrupted: false,
            disagreement: None,
            now: Duration::ZERO,
            last_echoed_beat: Duration::ZERO,
            next_beat: Duration::ZERO,
            is_connected: false,
            disconnected: Duration::ZERO,
            has_work: false,
            failure: None,
        }
    }

    /// Whether it is active, and others cannot have given it up yet.
    pub fn is_active(&self, now: Duration) -> bool {
        self.own.member_state == MemberState::Active && now < self.expires_at()
    }

    /// Changes its rank, from now on.
    pub fn set_weight(&mut self, weight: u32) {
        // A wait that has begun is not made longer, or constant changes would keep it idle.
        self.activate_after.take_if(|until| weight > self.own.weight && *until <= self.now);
        self.own.weight = weight;
        (self.next_beat, self.has_work) = (Duration::ZERO, true);
    }

    /// Returns the next event, or the error that ended the member. A call means that the program
    /// has dealt with the last event. Changes that came and went in the meantime are skipped.
    pub fn poll_event(&mut self) -> Option<Result<Event, Error>> {
        let is_active = self.own.member_state == MemberState::Active;
        if self.told_active && (!is_active || self.was_interrupted) {
            (self.told_active, self.told_prepared) = (false, false);
            return Some(Ok(Event::Deactivate));
        }
        self.was_interrupted = false;
        if self.own.member_state == MemberState::Yielding {
            self.set_state(MemberState::Standby);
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
        self.set_state(MemberState::Left);
    }

    fn set_state(&mut self, member_state: MemberState) {
        self.was_interrupted |= self.own.member_state == MemberState::Active;
        self.activate_after.take_if(|_| self.own.member_state == MemberState::Joining);
        (self.own.member_state, self.is_prepared) = (member_state, false);
        (self.next_beat, self.has_work) = (Duration::ZERO, true);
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
            self.set_state(MemberState::Standby);
        }
        let is_alone = self.table.members().next().is_none();
        let pause = if is_alone { Duration::ZERO } else { self.terms.heartbeat / 2 };
        let is_sure = self.now >= *self.activate_after.get_or_insert(self.now + pause);
        let ahead = self.table.members().filter(|it| is_working(it) || self.is_below(it)).count();
        match self.own.member_state {
            MemberState::Standby if is_sure && ahead < self.terms.active_goal as usize => {
                self.own.term = self.highest_term.saturating_add(1).min(u64::MAX - 1);
                self.set_state(MemberState::Active);
            }
            MemberState::Standby => {
                self.is_prepared = self.is_chosen(self.table.responsive(self.now))
            }
            MemberState::Active if !self.is_chosen(self.table.members()) => {
                self.until = self.now + self.terms.activation;
                self.set_state(MemberState::Yielding);
            }
            _ => {}
        }
    }

    /// When the others may have given it up, so that it must join again.
    fn expires_at(&self) -> Duration {
        let silence = self.last_echoed_beat + self.terms.activation;
        let is_cut_off = !self.is_connected && self.own.member_state == MemberState::Active;
        if is_cut_off { silence.min(self.disconnected + self.terms.heartbeat) } else { silence }
    }

    /// After a stall, or with no daemon, what it knows is out of date.
    fn check_silence(&mut self, now: Duration) {
        // It runs at least once a heartbeat. Any longer gap was its own stall, and not the others'
        // silence.
        self.table.extend_timers(now.saturating_sub(self.now + 2 * self.terms.heartbeat), now);
        self.now = now;
        if now >= self.expires_at() && !self.is_done() {
            self.set_state(MemberState::Joining);
            (self.last_echoed_beat, self.until) = (now, now + self.terms.activation);
        }
    }
}

impl StateMachine for Membership {
    fn participant(&self) -> &Participant {
        &self.participant
    }

    fn last_will(&self) -> Option<Vec<u8>> {
        let left = MemberMessage { member_state: MemberState::Left, ..self.own.clone() };
        let mut bytes = Vec::new();
        wire::encode_into(&left, &mut bytes);
        Some(bytes)
    }

    fn handle_connected(&mut self, _: &[String], now: Now) {
        self.check_silence(now.uptime);
        if self.own.member_state == MemberState::Joining {
            (self.last_echoed_beat, self.until) = (now.uptime, now.uptime + self.terms.activation);
        }
        (self.is_connected, self.next_beat) = (true, now.uptime);
        self.table.restart_timers(now.uptime);
    }

    fn handle_disconnected(&mut self, now: Now) {
        (self.is_connected, self.disconnected) = (false, now.uptime);
    }

    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now) {
        let beat = self.table.handle_bus_batch(&bus_batch, self.own.id, now.uptime);
        let Some((message, is_new)) = beat else { return };
        if message.id == self.own.id {
            self.check_silence(now.uptime);
            let sent = Duration::from_micros(message.sent_micros).min(now.uptime);
            self.last_echoed_beat = self.last_echoed_beat.max(sent);
        }
        self.highest_term = self.highest_term.max(message.term);
        if is_new {
            self.next_beat = self.next_beat.min(now.uptime);
        }
        if is_new && message.active_goal != self.terms.active_goal {
            let member = message.label.chars().filter(|c| !c.is_control()).collect();
            self.disagreement =
                Some(Event::Disagreement { member, active_goal: message.active_goal });
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.leave();
    }

    fn advance(&mut self, now: Now) {
        self.check_silence(now.uptime);
        if self.is_connected {
            self.table.expire(self.now);
            self.decide();
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let is_waiting =
            matches!(self.own.member_state, MemberState::Joining | MemberState::Yielding);
        let (until, others) = (is_waiting.then_some(self.until), self.table.deadline(self.now));
        let dues = [Some(self.next_beat), until, self.activate_after, others];
        // A beat that is overdue waits for room on the connection, and not for the clock.
        let dues = dues.into_iter().flatten().filter(|&due| self.is_connected && due > self.now);
        dues.chain([self.expires_at()]).min()
    }

    fn poll_bus_batch(&mut self) -> Option<BusBatch> {
        if self.now < self.next_beat {
            return None;
        }
        self.next_beat = self.now + self.terms.heartbeat;
        self.own.sent_micros = self.now.as_micros() as u64;
        Some(self.participant.enclose(Addressing::Plain, &[], 0, &self.own))
    }

    fn take_has_work(&mut self) -> bool {
        std::mem::take(&mut self.has_work)
    }

    fn is_done(&self) -> bool {
        self.own.member_state == MemberState::Left
    }
}
