//! The table of a group's live members, built from their heartbeats, and the order in which they
//! rank.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::control_message::{MemberMessage, MemberState};
use tp_proto::bus::participant::Role;
use tp_proto::wire;

use crate::bus::state_machine::find_control;

/// Any further members are ignored.
const MAX_MEMBERS: usize = 1024;
const MAX_LABEL_BYTES: usize = 255;

pub(super) const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

/// A member, as a monitor sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Random, and new each time that it joins.
    pub id: u64,
    /// Its client's [label](crate::Client::label).
    pub label: String,
    /// The higher, the sooner it is active.
    pub weight: u32,
    /// Whether it is active, or has yet to stop work.
    pub is_active: bool,
}

/// A sort key with the best member first: by weight, then active before not, then whoever was
/// active first.
pub(super) fn rank(message: &MemberMessage) -> impl Ord + use<> {
    let term = if message.member_state == MemberState::Active { message.term } else { u64::MAX };
    (Reverse(message.weight), term, message.id)
}

pub(super) fn is_working(message: &MemberMessage) -> bool {
    matches!(message.member_state, MemberState::Active | MemberState::Yielding)
}

struct LastBeat {
    message: MemberMessage,
    received_at: Duration,
}

impl LastBeat {
    fn after(&self, millis: u32) -> Duration {
        self.received_at + Duration::from_millis(millis.into()).min(LONGEST_INTERVAL)
    }
}

#[derive(Default)]
pub(super) struct MemberTable {
    members: BTreeMap<u64, LastBeat>,
    decoder: BatchDecoder,
}

impl MemberTable {
    /// Returns a member's heartbeat, and whether that member is new. `own` is never added to the
    /// table.
    pub fn handle_bus_batch(
        &mut self,
        bus_batch: &BusBatch,
        own: u64,
        now: Duration,
    ) -> Option<(MemberMessage, bool)> {
        let control = find_control(bus_batch, &mut self.decoder);
        let (_, _, body) = control.filter(|(role, ..)| *role == Role::Member)?;
        let message: MemberMessage = wire::decode(body).ok()?;
        if message.id == own {
            return Some((message, false));
        }
        let is_new = self.members.remove(&message.id).is_none();
        let has_room = self.members.len() < MAX_MEMBERS && message.label.len() <= MAX_LABEL_BYTES;
        if message.member_state == MemberState::Left || !has_room {
            return None;
        }
        self.members.insert(message.id, LastBeat { message: message.clone(), received_at: now });
        Some((message, is_new))
    }

    /// Restarts every member's timeout, since no heartbeat could arrive before now.
    pub fn restart_timers(&mut self, now: Duration) {
        self.members.values_mut().for_each(|it| it.received_at = now);
    }

    /// Extends every member's timeout by `span`.
    pub fn extend_timers(&mut self, span: Duration, now: Duration) {
        self.members.values_mut().for_each(|it| it.received_at = now.min(it.received_at + span));
    }

    /// Removes those that have been silent for their activation interval.
    pub fn expire(&mut self, now: Duration) {
        self.members.retain(|_, it| now < it.after(it.message.activation_millis));
    }

    /// When some member's preparation or activation interval next runs out.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        let limits = |it: &LastBeat| {
            [it.message.preparation_millis, it.message.activation_millis]
                .map(|millis| it.after(millis))
        };
        self.members.values().flat_map(limits).filter(|&due| due > now).min()
    }

    pub fn members(&self) -> impl Iterator<Item = &MemberMessage> + Clone {
        self.members.values().map(|it| &it.message)
    }

    /// Leaves out those that have been silent for their preparation interval.
    pub fn responsive(&self, now: Duration) -> impl Iterator<Item = &MemberMessage> + Clone {
        let responsive =
            self.members.values().filter(move |it| now < it.after(it.message.preparation_millis));
        responsive.map(|it| &it.message)
    }

    /// The best comes first.
    pub fn peers(&self) -> Vec<MemberInfo> {
        let mut messages: Vec<_> = self.members().collect();
        messages.sort_by_key(|it| rank(it));
        let peer = |it: &MemberMessage| MemberInfo {
            id: it.id,
            label: it.label.chars().filter(|c| !c.is_control()).collect(),
            weight: it.weight,
            is_active: is_working(it),
        };
        messages.into_iter().map(peer).collect()
    }
}
