//! Who wants what, and what to ask of each edge for them.
//!
//! A want travels against the messages by every path, and is narrowed by each link. It keeps the
//! routers that it has passed. It ends when it is back in its listener's network, or has passed too
//! many, so none goes round a loop for long once its listener has left.

use std::collections::{BTreeMap, BTreeSet};

use tp_proto::bus::route::{InterestEntry, InterestUpdate, MAX_HOPS};
use tp_proto::subject::Filter;

use super::subjects::Subjects;

/// Past either of these, a daemon asks an edge for all that it allows.
pub(super) const MAX_WANTS: usize = 65_536;
const MAX_WANTS_BYTES: usize = 6 << 20;

pub(super) const MAX_SIBLINGS: usize = 64;

/// All that one daemon asks of another.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Interest {
    pub wants: BTreeSet<InterestEntry>,
    pub siblings: Vec<u64>,
}

/// A filter, and the trail of its want.
pub(super) type Wish = (Filter, Vec<u64>);

impl Interest {
    /// What to ask of an edge that allows these subjects. Over a link, `router` joins each trail.
    pub fn gather<'a>(
        wishes: impl Iterator<Item = &'a Wish>,
        allowed: &Subjects,
        router: Option<u64>,
    ) -> BTreeSet<InterestEntry> {
        let want = |filter: &Filter, trail: &[u64]| InterestEntry {
            filter: filter.to_string(),
            trail: trail.iter().copied().chain(router).collect(),
        };
        let (mut shortest, mut bytes) = (BTreeMap::<_, &[u64]>::new(), 0);
        for (filter, trail) in wishes.filter(|(_, trail)| trail.len() < MAX_HOPS) {
            for part in allowed.narrow(filter) {
                let size = part.as_str().len() + 9 * trail.len() + 16;
                let best = shortest.entry((part, trail.first())).or_insert_with(|| {
                    bytes += size;
                    trail
                });
                *best = std::cmp::min_by_key(*best, trail.as_slice(), |it| (it.len(), *it));
            }
            if shortest.len() > MAX_WANTS || bytes > MAX_WANTS_BYTES {
                return allowed.filters().iter().map(|it| want(it, &[])).collect();
            }
        }
        shortest.iter().map(|((filter, _), trail)| want(filter, trail)).collect()
    }

    /// The word that leads here from an earlier version, or from nothing.
    pub fn difference(&self, earlier: Option<(&Self, u64)>, version: u64) -> InterestUpdate {
        let none = BTreeSet::new();
        let before = earlier.map_or(&none, |(it, _)| &it.wants);
        InterestUpdate {
            base: earlier.map(|(_, base)| base),
            version,
            added: self.wants.difference(before).cloned().collect(),
            removed: before.difference(&self.wants).cloned().collect(),
            siblings: self.siblings.clone(),
        }
    }
}

/// What one daemon has asked of this one.
#[derive(Default)]
pub(super) struct Heard {
    pub wishes: BTreeSet<Wish>,
    pub siblings: Vec<u64>,
    pub version: u64,
}

impl Heard {
    /// Gives false if the word does not follow from the last one, or is past the limits.
    pub fn handle(&mut self, word: InterestUpdate) -> bool {
        let wish = |InterestEntry { filter, trail }| {
            Some((filter.parse().ok()?, Some(trail).filter(|it| it.len() <= MAX_HOPS)?))
        };
        let kept = word.base.map_or(0, |_| self.wishes.len().saturating_sub(word.removed.len()));
        if word.base.is_some_and(|base| base != self.version)
            || kept + word.added.len() > MAX_WANTS
            || word.siblings.len() > MAX_SIBLINGS
        {
            return false;
        }
        if word.base.is_none() {
            self.wishes.clear();
        }
        word.removed.into_iter().filter_map(wish).for_each(|it| _ = self.wishes.remove(&it));
        let room = MAX_WANTS.saturating_sub(self.wishes.len());
        self.wishes.extend(word.added.into_iter().filter_map(wish).take(room));
        (self.version, self.siblings) = (word.version, word.siblings);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_network_is_asked_for_by_its_shortest_trail_within_what_the_link_allows() {
        let wishes =
            [(">", vec![1, 5, 6]), ("FX.>", vec![1, 7]), ("*.EUR", vec![]), ("A", vec![2])];
        let wishes = wishes.map(|(filter, trail)| (filter.parse().unwrap(), trail));
        let wants = Interest::gather(wishes.iter(), &Subjects::parse(&["FX.>".into()]), Some(9));
        let wants: Vec<_> = wants.iter().map(|it| (&*it.filter, &it.trail[..])).collect();
        assert_eq!(wants, [("FX.>", &[1, 7, 9][..]), ("FX.EUR", &[9])]);
    }

    #[test]
    fn too_many_wants_become_all_that_the_link_allows() {
        let wishes: Vec<Wish> =
            (0..=MAX_WANTS).map(|it| (format!("A.{it}").parse().unwrap(), vec![])).collect();
        let wants = Interest::gather(wishes.iter(), &Subjects::parse(&["A.>".into()]), None);
        assert_eq!(Vec::from_iter(wants), [InterestEntry { filter: "A.>".into(), trail: vec![] }]);
    }
}
