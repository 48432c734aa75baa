//! The receiving side of an edge. It tracks each version of the interest that this daemon has sent
//! over the edge, which versions the other end has applied, and the lanes that it has declared.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use tp_proto::bus::route::{InterestUpdate, RouteFragment};

use super::interest::Interest;
use crate::subject_set::SubjectSet;

/// Both ends forget every lane when there are this many.
pub(super) const MAX_LANES: usize = 256;

/// How many versions are kept. A fragment older than all of them is taken to follow the oldest.
const MAX_VERSIONS: usize = 4096;

#[derive(Default)]
pub(super) struct Ingress {
    requested: Rc<Interest>,
    /// The rounds in which that has changed, each with the other end's round that applied it.
    versions: VecDeque<(u64, Option<u64>)>,
    has_forgotten: bool,
    /// What the other end has been sent, if it is known to have it.
    sent: Option<(Rc<Interest>, u64)>,
    /// The last version that added an interest entry, and the last that the other end has applied.
    pub grown: u64,
    applied: u64,
    stood_at: Option<u64>,
    pub filters: usize,
    /// Whether the other end has ever applied any interest of this daemon's.
    pub was_served: bool,
    /// Each lane's subjects as declared, and as narrowed by this end's imports.
    lanes: BTreeMap<u64, [Rc<SubjectSet>; 2]>,
}

/// The entries by filter and first router, since the rest of an entry's trail may change.
fn distinct(interest: &Interest) -> BTreeSet<(&str, Option<&u64>)> {
    interest.entries.iter().map(|it| (&*it.filter, it.trail.first())).collect()
}

impl Ingress {
    fn version(&self) -> u64 {
        self.versions.back().map_or(0, |(version, _)| *version)
    }

    pub fn request(&mut self, interest: Interest, round: u64) {
        if !self.versions.is_empty() && interest == *self.requested {
            return;
        }
        let new = distinct(&interest);
        if !new.is_subset(&distinct(&self.requested)) {
            self.grown = round;
        }
        self.filters = new.iter().map(|(filter, _)| filter).collect::<BTreeSet<_>>().len();
        if self.versions.len() == MAX_VERSIONS {
            self.has_forgotten = self.versions.pop_front().is_some();
        }
        self.versions.push_back((round, None));
        self.requested = Rc::new(interest);
    }

    /// Whether the other end has a change to apply, and has applied none since this was last asked.
    pub fn is_overdue(&mut self) -> bool {
        let stands_at = (self.applied < self.version()).then_some(self.applied);
        std::mem::replace(&mut self.stood_at, stands_at) == stands_at && stands_at.is_some()
    }

    /// Makes the next update list the whole interest, and not only the changes.
    pub fn resend_all(&mut self) {
        self.sent = None;
    }

    pub fn poll_update(&mut self) -> Option<InterestUpdate> {
        let version = self.version();
        if version == 0 || self.sent.as_ref().is_some_and(|(_, it)| *it == version) {
            return None;
        }
        let sent = self.sent.replace((self.requested.clone(), version));
        Some(self.requested.difference(sent.as_ref().map(|(it, base)| (&**it, *base)), version))
    }

    pub fn handle_applied(&mut self, version: u64, round: u64) {
        if let Ok(index) = self.versions.binary_search_by_key(&version, |(it, _)| *it) {
            self.versions[index].1.get_or_insert(round);
            self.applied = self.applied.max(version);
            self.was_served |= self.grown > 0;
        }
    }

    pub fn handle_lane(&mut self, id: u64, filters: &[String], import: &Rc<SubjectSet>) {
        if self.lanes.len() >= MAX_LANES {
            self.forget_lanes();
        }
        let declared = SubjectSet::parse(filters);
        self.lanes.insert(id, [declared.clone(), import.intersect(&declared)]);
    }

    pub fn forget_lanes(&mut self) {
        self.lanes.clear();
    }

    pub fn set_import(&mut self, import: &Rc<SubjectSet>) {
        self.lanes.values_mut().for_each(|[declared, both]| *both = import.intersect(declared));
    }

    /// Translates a fragment's round into one of this daemon's, whose present round is `round`.
    /// Returns the subjects that its path allows, or `None` if its lane is unknown or no interest
    /// has been applied yet.
    pub fn admit(&self, fragment: &mut RouteFragment, round: u64) -> Option<Rc<SubjectSet>> {
        let [_, subjects] = self.lanes.get(&fragment.lane).filter(|_| self.applied > 0)?.clone();
        let is_followed =
            |(_, applied): &(u64, Option<u64>)| applied.is_some_and(|it| it <= fragment.round);
        let followed = self.versions.iter().rposition(is_followed);
        fragment.round = followed
            .or(self.has_forgotten.then_some(0))
            .map_or(0, |index| self.versions.get(index + 1).map_or(round, |(next, _)| next - 1));
        if fragment.round < self.grown {
            fragment.since = fragment.end;
        }
        Some(subjects)
    }
}
