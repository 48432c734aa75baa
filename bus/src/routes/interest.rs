//! Interest, the filters that one daemon asks of another, and the updates that carry it.
//!
//! Interest travels towards the senders by every path, and is narrowed by each link. Each entry has
//! a *trail* of the routers that it has passed. It ends when it is back in its subscriber's network
//! or has passed too many, so no entry goes round a loop for long once its subscriber has left.

use std::collections::{BTreeMap, BTreeSet};

use tp_proto::bus::route::{InterestEntry, InterestUpdate, MAX_HOPS};
use tp_proto::subject::Filter;

use crate::subject_set::SubjectSet;

/// Past either of these, a daemon asks an edge for all that it allows.
pub(super) const MAX_INTEREST: usize = 65_536;
const MAX_INTEREST_BYTES: usize = 6 << 20;

pub(super) const MAX_SIBLINGS: usize = 64;

/// All that one daemon asks of another.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Interest {
    pub entries: BTreeSet<InterestEntry>,
    pub siblings: Vec<u64>,
}

/// An interest entry with its filter parsed: the filter, and its trail.
pub(super) type Subscription = (Filter, Vec<u64>);

impl Interest {
    /// What to ask of an edge that allows these subjects. Over a link, `router` joins each trail.
    pub fn gather<'a>(
        subscriptions: impl Iterator<Item = &'a Subscription>,
        allowed: &SubjectSet,
        router: Option<u64>,
    ) -> BTreeSet<InterestEntry> {
        let entry = |filter: &Filter, trail: &[u64]| InterestEntry {
            filter: filter.to_string(),
            trail: trail.iter().copied().chain(router).collect(),
        };
        let (mut shortest, mut bytes) = (BTreeMap::<_, &[u64]>::new(), 0);
        for (filter, trail) in subscriptions.filter(|(_, trail)| trail.len() < MAX_HOPS) {
            for part in allowed.narrow(filter) {
                let size = part.as_str().len() + 9 * trail.len() + 16;
                let best = shortest.entry((part, trail.first())).or_insert_with(|| {
                    bytes += size;
                    trail
                });
                *best = std::cmp::min_by_key(*best, trail.as_slice(), |it| (it.len(), *it));
            }
            if shortest.len() > MAX_INTEREST || bytes > MAX_INTEREST_BYTES {
                return allowed.filters.iter().map(|it| entry(it, &[])).collect();
            }
        }
        shortest.iter().map(|((filter, _), trail)| entry(filter, trail)).collect()
    }

    /// The update that leads to this interest from an earlier version, or from nothing.
    pub fn difference(&self, earlier: Option<(&Self, u64)>, version: u64) -> InterestUpdate {
        let none = BTreeSet::new();
        let before = earlier.map_or(&none, |(it, _)| &it.entries);
        InterestUpdate {
            base: earlier.map(|(_, base)| base),
            version,
            added: self.entries.difference(before).cloned().collect(),
            removed: before.difference(&self.entries).cloned().collect(),
            siblings: self.siblings.clone(),
        }
    }
}

/// What one daemon has asked of this one.
#[derive(Default)]
pub(super) struct RemoteInterest {
    pub subscriptions: BTreeSet<Subscription>,
    pub siblings: Vec<u64>,
    pub version: u64,
}

impl RemoteInterest {
    /// Applies an update, or returns false if it is out of sequence or over the limits.
    pub fn handle(&mut self, update: InterestUpdate) -> bool {
        let parse = |InterestEntry { filter, trail }| {
            Some((filter.parse().ok()?, Some(trail).filter(|it| it.len() <= MAX_HOPS)?))
        };
        let kept = update
            .base
            .map_or(0, |_| self.subscriptions.len().saturating_sub(update.removed.len()));
        if update.base.is_some_and(|base| base != self.version)
            || kept + update.added.len() > MAX_INTEREST
            || update.siblings.len() > MAX_SIBLINGS
        {
            return false;
        }
        if update.base.is_none() {
            self.subscriptions.clear();
        }
        for removed in update.removed.into_iter().filter_map(parse) {
            self.subscriptions.remove(&removed);
        }
        let room = MAX_INTEREST.saturating_sub(self.subscriptions.len());
        self.subscriptions.extend(update.added.into_iter().filter_map(parse).take(room));
        (self.version, self.siblings) = (update.version, update.siblings);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_network_is_asked_for_by_its_shortest_trail_within_what_the_link_allows() {
        let wanted =
            [(">", vec![1, 5, 6]), ("FX.>", vec![1, 7]), ("*.EUR", vec![]), ("A", vec![2])];
        let wanted = wanted.map(|(filter, trail)| (filter.parse().unwrap(), trail));
        let entries =
            Interest::gather(wanted.iter(), &SubjectSet::parse(&["FX.>".into()]), Some(9));
        let entries: Vec<_> = entries.iter().map(|it| (&*it.filter, &it.trail[..])).collect();
        assert_eq!(entries, [("FX.>", &[1, 7, 9][..]), ("FX.EUR", &[9])]);
    }

    #[test]
    fn too_many_wants_become_all_that_the_link_allows() {
        let wanted: Vec<Subscription> =
            (0..=MAX_INTEREST).map(|it| (format!("A.{it}").parse().unwrap(), vec![])).collect();
        let entries = Interest::gather(wanted.iter(), &SubjectSet::parse(&["A.>".into()]), None);
        let all = InterestEntry { filter: "A.>".into(), trail: vec![] };
        assert_eq!(Vec::from_iter(entries), [all]);
    }
}
