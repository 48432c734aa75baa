//! A set of subjects, written as filters, with intersection and containment. It describes what a
//! user is granted, and what a link or a path of links allows.
//!
//! A reserved subject is in the set only if a reserved filter matches it, so `>` does not cover it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use tp_proto::bus::{is_control, is_reserved};
use tp_proto::subject::{Filter, Filters};

/// The most filters in a path's set. It is more than any single link can have.
pub(crate) const MAX_FILTERS: usize = 2048;

/// Two minimal sets that have the same filters, apart from order and repeats, have the same id.
#[derive(Debug, Default)]
pub(crate) struct SubjectSet {
    pub id: u64,
    pub filters: Vec<Filter>,
    /// The filters for ordinary subjects, and those for reserved ones.
    sets: [Filters; 2],
    /// Whether it was given more filters than it holds.
    pub is_truncated: bool,
}

impl SubjectSet {
    /// Builds a minimal set, skipping any text that is not a valid filter.
    pub fn parse(texts: &[String]) -> Rc<Self> {
        let filters = texts.iter().take(MAX_FILTERS).flat_map(|it| it.parse()).collect();
        Self::minimal(filters, texts.len() > MAX_FILTERS)
    }

    /// Builds the set without the filters that others make redundant.
    pub fn minimal(mut all: Vec<Filter>, is_truncated: bool) -> Rc<Self> {
        all.sort_unstable();
        all.dedup();
        let wide: Vec<_> = all.iter().filter(|it| !it.is_literal()).collect();
        let is_needed = |it: &&Filter| !wide.iter().any(|other| other != it && within(it, other));
        Rc::new(Self { is_truncated, ..Self::new(all.iter().filter(is_needed).cloned().collect()) })
    }

    pub fn new(filters: Vec<Filter>) -> Self {
        let set = |reserved| {
            let some = filters.iter().map(Filter::as_str);
            Filters::parse(some.filter(|it| is_reserved(it.as_bytes()) == reserved))
        };
        let (sets, mut hasher) =
            ([false, true].map(|it| set(it).unwrap_or_default()), DefaultHasher::new());
        filters.hash(&mut hasher);
        Self { id: hasher.finish(), filters, sets, is_truncated: false }
    }

    pub fn texts(&self) -> Vec<String> {
        self.filters.iter().map(Filter::to_string).collect()
    }

    #[inline]
    pub fn covers(&self, subject: &[u8]) -> bool {
        self.sets[usize::from(is_reserved(subject))].matches(subject)
    }

    /// The parts of a filter that lie within the set.
    pub fn narrow(&self, filter: &Filter) -> Vec<Filter> {
        if self.filters.iter().any(|it| within(filter, it)) {
            return vec![filter.clone()];
        }
        let alike = self.filters.iter().filter(|it| are_same_kind(it, filter));
        alike.filter_map(|it| it.intersect(filter)).collect()
    }

    /// The subjects in both sets. Returns `self` if they would take too many filters to write.
    pub fn intersect(self: &Rc<Self>, other: &Self) -> Rc<Self> {
        let parts = self.parts_in(other);
        if parts.len() > MAX_FILTERS { self.clone() } else { Self::minimal(parts, false) }
    }

    /// The filters of the intersection, up to one more than [`MAX_FILTERS`].
    pub fn parts_in(&self, other: &Self) -> Vec<Filter> {
        other.filters.iter().flat_map(|it| self.narrow(it)).take(MAX_FILTERS + 1).collect()
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.id == other.id
            || other.filters.iter().all(|one| self.filters.iter().any(|it| within(one, it)))
    }

    /// Whether an ordinary subject lies in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let mut ordinary = other.filters.iter().filter(|it| !is_control(it.as_str().as_bytes()));
        ordinary.any(|it| self.overlaps_filter(it))
    }

    /// Whether the filter matches any subject in the set.
    pub fn overlaps_filter(&self, filter: &Filter) -> bool {
        self.filters.iter().any(|it| are_same_kind(it, filter) && it.intersect(filter).is_some())
    }
}

fn are_same_kind(one: &Filter, other: &Filter) -> bool {
    is_reserved(one.as_str().as_bytes()) == is_reserved(other.as_str().as_bytes())
}

/// Whether `wide` matches every subject that `narrow` does.
fn within(narrow: &Filter, wide: &Filter) -> bool {
    let (mut ours, mut theirs) = (narrow.as_str().split('.'), wide.as_str().split('.'));
    while are_same_kind(narrow, wide) {
        match (ours.next(), theirs.next()) {
            (None, None) | (Some(_), Some(">")) => return true,
            (Some(one), Some(other)) if one == other || (other == "*" && one != ">") => {}
            _ => break,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(list: &str) -> Vec<String> {
        list.split_whitespace().map(String::from).collect()
    }

    fn set(list: &str) -> Rc<SubjectSet> {
        SubjectSet::parse(&texts(list))
    }

    #[test]
    fn a_path_allows_what_each_of_its_links_does() {
        let both = set("FX.> A.* _FT.>").intersect(&set("*.EUR A.> _FT.x"));
        assert_eq!(both.texts(), texts("A.* FX.EUR _FT.x"));
        assert_eq!(both.id, set("_FT.x FX.EUR A.B A.* A.*").id);
        assert!(set(">").contains(&set("A.> *.B")) && !set(">").contains(&both));
        assert!(!set("A.*").contains(&set("A.>")));
        assert!(set("*.B").overlaps(&set("A.>")) && !set("A _FT.>").overlaps(&set("B _FT.>")));
    }
}
