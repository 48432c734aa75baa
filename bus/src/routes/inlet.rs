//! The receiving side of an edge: what has been asked of it, and what it has declared.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use tp_proto::bus::route::{InterestEntry, InterestUpdate, RouteFragment};

use super::interest::Interest;
use super::subjects::Subjects;

/// Both ends forget every lane when there are this many.
pub(super) const MAX_LANES: usize = 256;

/// A piece from before so many versions is taken to follow the oldest of them.
const MAX_VERSIONS: usize = 4096;

#[derive(Default)]
pub(super) struct Inlet {
    asked: Rc<Interest>,
    /// The rounds in which that has changed, each with the other end's round that applied it.
    versions: VecDeque<(u64, Option<u64>)>,
    has_forgotten: bool,
    /// What the other end has been sent, if it is known to have it.
    told: Option<(Rc<Interest>, u64)>,
    /// The last version that added a want, and the last that the other end has applied.
    pub grown: u64,
    applied: u64,
    stood_at: Option<u64>,
    pub filters: usize,
    /// Whether it has ever been owed anything.
    pub was_served: bool,
    /// As declared, and as narrowed by this end.
    lanes: BTreeMap<u64, [Rc<Subjects>; 2]>,
}

/// The same want may come to have another trail.
fn purposes(interest: &Interest) -> BTreeSet<(&str, Option<&u64>)> {
    interest
        .wants
        .iter()
        .map(|InterestEntry { filter, trail }| (&**filter, trail.first()))
        .collect()
}

impl Inlet {
    fn version(&self) -> u64 {
        self.versions.back().map_or(0, |(version, _)| *version)
    }

    pub fn ask(&mut self, interest: Interest, round: u64) {
        if !self.versions.is_empty() && interest == *self.asked {
            return;
        }
        let new = purposes(&interest);
        if !new.is_subset(&purposes(&self.asked)) {
            self.grown = round;
        }
        self.filters = new.iter().map(|(filter, _)| filter).collect::<BTreeSet<_>>().len();
        if self.versions.len() == MAX_VERSIONS {
            self.has_forgotten = self.versions.pop_front().is_some();
        }
        self.versions.push_back((round, None));
        self.asked = Rc::new(interest);
    }

    /// Whether the other end has a change to apply, and has applied none since this was last asked.
    pub fn is_overdue(&mut self) -> bool {
        let stands_at = (self.applied < self.version()).then_some(self.applied);
        std::mem::replace(&mut self.stood_at, stands_at) == stands_at && stands_at.is_some()
    }

    /// Has the next word spell out all that is wanted.
    pub fn tell_again(&mut self) {
        self.told = None;
    }

    pub fn poll_wants(&mut self) -> Option<InterestUpdate> {
        let version = self.version();
        if version == 0 || self.told.as_ref().is_some_and(|(_, it)| *it == version) {
            return None;
        }
        let told = self.told.replace((self.asked.clone(), version));
        Some(self.asked.difference(told.as_ref().map(|(it, base)| (&**it, *base)), version))
    }

    pub fn handle_applied(&mut self, version: u64, round: u64) {
        if let Ok(index) = self.versions.binary_search_by_key(&version, |(it, _)| *it) {
            self.versions[index].1.get_or_insert(round);
            self.applied = self.applied.max(version);
            self.was_served |= self.grown > 0;
        }
    }

    pub fn handle_lane(&mut self, id: u64, filters: &[String], import: &Rc<Subjects>) {
        if self.lanes.len() >= MAX_LANES {
            self.forget_lanes();
        }
        let declared = Subjects::parse(filters);
        self.lanes.insert(id, [declared.clone(), import.intersect(&declared)]);
    }

    pub fn forget_lanes(&mut self) {
        self.lanes.clear();
    }

    pub fn set_import(&mut self, import: &Rc<Subjects>) {
        self.lanes.values_mut().for_each(|[declared, both]| *both = import.intersect(declared));
    }

    /// Restates a piece's round as one of this daemon's, whose present one is `round`. Gives the
    /// subjects of its path, unless it comes too soon to be understood.
    pub fn admit(&self, piece: &mut RouteFragment, round: u64) -> Option<Rc<Subjects>> {
        let [_, subjects] = self.lanes.get(&piece.lane).filter(|_| self.applied > 0)?.clone();
        let is_followed =
            |(_, applied): &(u64, Option<u64>)| applied.is_some_and(|it| it <= piece.round);
        let followed = self.versions.iter().rposition(is_followed);
        piece.round = followed
            .or(self.has_forgotten.then_some(0))
            .map_or(0, |index| self.versions.get(index + 1).map_or(round, |(next, _)| next - 1));
        if piece.round < self.grown {
            piece.since = piece.end;
        }
        Some(subjects)
    }
}
