//! The members of a group that are being heard.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::control_message::{MemberMessage, MemberState};
use tp_proto::bus::participant::Role;
use tp_proto::wire;

use crate::bus::machine::Noted;

/// Further members are not heard.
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

/// The least is the best: by weight, then active before not, then whoever was active first.
pub(super) fn rank(note: &MemberMessage) -> impl Ord + use<> {
    let term = if note.member_state == MemberState::Active { note.term } else { u64::MAX };
    (Reverse(note.weight), term, note.id)
}

pub(super) fn is_working(note: &MemberMessage) -> bool {
    matches!(note.member_state, MemberState::Active | MemberState::Yielding)
}

struct Heard {
    note: MemberMessage,
    when: Duration,
}

impl Heard {
    fn after(&self, millis: u32) -> Duration {
        self.when + Duration::from_millis(millis.into()).min(LONGEST_INTERVAL)
    }
}

#[derive(Default)]
pub(super) struct View {
    members: BTreeMap<u64, Heard>,
    decoder: BatchDecoder,
}

impl View {
    /// Gives a member's note, and whether that member is new. `own` is never counted as one.
    pub fn handle_bus_batch(
        &mut self,
        bus_batch: &BusBatch,
        own: u64,
        now: Duration,
    ) -> Option<(MemberMessage, bool)> {
        let noted =
            Noted::find(bus_batch, &mut self.decoder).filter(|it| it.role == Role::Member)?;
        let note: MemberMessage = wire::decode(noted.note).ok()?;
        if note.id == own {
            return Some((note, false));
        }
        let is_new = self.members.remove(&note.id).is_none();
        let has_room = self.members.len() < MAX_MEMBERS && note.label.len() <= MAX_LABEL_BYTES;
        if note.member_state == MemberState::Left || !has_room {
            return None;
        }
        self.members.insert(note.id, Heard { note: note.clone(), when: now });
        Some((note, is_new))
    }

    /// Counts every silence from now, since none could be heard before.
    pub fn forgive(&mut self, now: Duration) {
        self.members.values_mut().for_each(|it| it.when = now);
    }

    /// Leaves this much out of every silence.
    pub fn excuse(&mut self, span: Duration, now: Duration) {
        self.members.values_mut().for_each(|it| it.when = now.min(it.when + span));
    }

    /// Gives up those that have been silent for their activation interval.
    pub fn expire(&mut self, now: Duration) {
        self.members.retain(|_, it| now < it.after(it.note.activation_millis));
    }

    /// When a silence next becomes too long for something.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        let limits = |it: &Heard| {
            [it.note.preparation_millis, it.note.activation_millis].map(|millis| it.after(millis))
        };
        self.members.values().flat_map(limits).filter(|&due| due > now).min()
    }

    pub fn members(&self) -> impl Iterator<Item = &MemberMessage> + Clone {
        self.members.values().map(|it| &it.note)
    }

    /// Leaves out those that have been silent for their preparation interval.
    pub fn lively(&self, now: Duration) -> impl Iterator<Item = &MemberMessage> + Clone {
        let lively =
            self.members.values().filter(move |it| now < it.after(it.note.preparation_millis));
        lively.map(|it| &it.note)
    }

    /// The best comes first.
    pub fn peers(&self) -> Vec<MemberInfo> {
        let mut notes: Vec<_> = self.members().collect();
        notes.sort_by_key(|it| rank(it));
        let peer = |it: &MemberMessage| MemberInfo {
            id: it.id,
            label: it.label.chars().filter(|c| !c.is_control()).collect(),
            weight: it.weight,
            is_active: is_working(it),
        };
        notes.into_iter().map(peer).collect()
    }
}
