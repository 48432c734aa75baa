//! The subjects that a link, or a path of links, allows.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use tp_net::access::{ANY, BusGrant};
use tp_proto::bus::is_reserved;
use tp_proto::bus::participant::{Participant, Role};
use tp_proto::bus::republished::trailer_subject;
use tp_proto::subject::{Filter, Filters};
use tp_runtime::config::forwarding::LinkFilters;

/// More than any one link has. A path's set is never spelled out in more.
const MAX_FILTERS: usize = 2048;

/// A set of subjects. Two that are spelled alike, apart from order and repeats, have the same id.
#[derive(Debug)]
pub(crate) struct Subjects {
    pub id: u64,
    filters: Vec<Filter>,
    /// Those for ordinary subjects, and those for reserved ones.
    sets: [Filters; 2],
    /// Whether it was given more filters than it holds.
    is_cut: bool,
}

/// What may cross one link.
#[derive(Clone, Debug)]
pub struct Terms {
    pub(super) import: Rc<Subjects>,
    pub(super) export: Rc<Subjects>,
}

impl Terms {
    /// A neighbour that has signed in is held to its user's grant too.
    pub fn new(link_filters: &LinkFilters, grant: Option<&BusGrant>) -> Self {
        let side = |filters: &[String], granted: fn(&BusGrant) -> &[String]| {
            let own = Subjects::link_filters(filters, &link_filters.names, &link_filters.groups);
            let granted =
                grant.map(|it| Subjects::link_filters(granted(it), &it.names, &it.groups));
            let Some(granted) = granted else { return own };
            let mut parts = own.parts_in(&granted);
            if parts.len() > MAX_FILTERS || granted.is_cut {
                tracing::error!(
                    "a link's filters and its user's grant take over {MAX_FILTERS} filters to \
                     spell, so only a part of them may cross; use wider ones"
                );
                // Without its mark, what a stream has republished could be captured again.
                parts.truncate(MAX_FILTERS - 1);
                parts.extend(trailer_subject(">").parse());
            }
            Subjects::new(parts, false)
        };
        Self {
            import: side(&link_filters.import, |it| &it.publish),
            export: side(&link_filters.export, |it| &it.subscribe),
        }
    }
}

impl Subjects {
    /// Leaves out any text that is no filter.
    pub fn parse(texts: &[String]) -> Rc<Self> {
        let filters = texts.iter().take(MAX_FILTERS).flat_map(|it| it.parse()).collect();
        Self::new(filters, texts.len() > MAX_FILTERS)
    }

    /// All that can cross any link.
    pub fn all() -> Rc<Self> {
        let any = [ANY.to_owned()];
        Self::link_filters(&[">".to_owned()], &any, &any)
    }

    fn link_filters(filters: &[String], names: &[String], groups: &[String]) -> Rc<Self> {
        let mut texts: Vec<_> =
            filters.iter().filter(|it| !is_reserved(it.as_bytes())).cloned().collect();
        if !texts.is_empty() {
            texts.push(trailer_subject(">"));
        }
        for (role, names) in
            [(Role::Sender, names), (Role::Listener, names), (Role::Member, groups)]
        {
            let participant = |name: &String| Participant {
                role,
                name: if name == ANY { ">".to_owned() } else { name.clone() },
            };
            texts.extend(names.iter().map(|name| participant(name).subject()));
        }
        Self::parse(&texts)
    }

    fn new(mut all: Vec<Filter>, is_cut: bool) -> Rc<Self> {
        all.sort_unstable();
        all.dedup();
        let wide: Vec<_> = all.iter().filter(|it| !it.is_literal()).collect();
        let is_needed = |it: &&Filter| !wide.iter().any(|other| other != it && within(it, other));
        let filters: Vec<_> = all.iter().filter(is_needed).cloned().collect();
        let set = |reserved| {
            let some = filters.iter().map(Filter::as_str);
            Filters::parse(some.filter(|it| is_reserved(it.as_bytes()) == reserved))
        };
        let (sets, mut hasher) =
            ([false, true].map(|it| set(it).unwrap_or_default()), DefaultHasher::new());
        filters.hash(&mut hasher);
        Rc::new(Self { id: hasher.finish(), filters, sets, is_cut })
    }

    pub fn filters(&self) -> &[Filter] {
        &self.filters
    }

    pub fn texts(&self) -> Vec<String> {
        self.filters.iter().map(Filter::to_string).collect()
    }

    #[inline]
    pub fn covers(&self, subject: &[u8]) -> bool {
        self.sets[usize::from(is_reserved(subject))].matches(subject)
    }

    /// The parts of a filter that lie within it.
    pub fn narrow(&self, filter: &Filter) -> Vec<Filter> {
        if self.filters.iter().any(|it| within(filter, it)) {
            return vec![filter.clone()];
        }
        let alike = self.filters.iter().filter(|it| are_alike(it, filter));
        alike.filter_map(|it| it.intersect(filter)).collect()
    }

    /// If that takes too many filters to spell, it gives `self`.
    pub fn intersect(self: &Rc<Self>, other: &Self) -> Rc<Self> {
        let parts = self.parts_in(other);
        if parts.len() > MAX_FILTERS { self.clone() } else { Self::new(parts, false) }
    }

    /// It stops once there are too many.
    fn parts_in(&self, other: &Self) -> Vec<Filter> {
        other.filters.iter().flat_map(|it| self.narrow(it)).take(MAX_FILTERS + 1).collect()
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.id == other.id
            || other.filters.iter().all(|one| self.filters.iter().any(|it| within(one, it)))
    }

    /// Whether an ordinary subject lies in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let mut ordinary = other.filters.iter().filter(|it| !is_reserved(it.as_str().as_bytes()));
        ordinary.any(|it| !self.narrow(it).is_empty())
    }
}

fn are_alike(one: &Filter, other: &Filter) -> bool {
    is_reserved(one.as_str().as_bytes()) == is_reserved(other.as_str().as_bytes())
}

/// Whether `wide` matches every subject that `narrow` does.
fn within(narrow: &Filter, wide: &Filter) -> bool {
    let (mut ours, mut theirs) = (narrow.as_str().split('.'), wide.as_str().split('.'));
    while are_alike(narrow, wide) {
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

    fn set(list: &str) -> Rc<Subjects> {
        Subjects::parse(&texts(list))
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

    #[test]
    fn terms_that_are_too_long_to_spell_allow_less_and_never_more() {
        let list = |spell: fn(u32) -> String| (0..50).map(spell).collect();
        let link_filters =
            LinkFilters { import: list(|it| format!("A{it}.>")), ..LinkFilters::default() };
        let grant = BusGrant { publish: list(|it| format!("*.X{it}")), ..BusGrant::default() };
        let import = Terms::new(&link_filters, Some(&grant)).import;
        assert!(import.covers(b"A0.X0") && !import.covers(b"A0.Y") && !import.covers(b"_FT.g"));
        assert!(import.covers(b"_STREAM.s"));
    }

    #[test]
    fn terms_hold_a_caller_to_its_grant_and_never_let_local_subjects_out() {
        let (import, export) = (texts("FX.>"), texts(">"));
        let grant = BusGrant {
            publish: texts("*.EUR _LOCAL.>"),
            subscribe: texts("A _RV.>"),
            names: texts("desk"),
            groups: Vec::new(),
        };
        let terms =
            Terms::new(&LinkFilters { import, export, ..LinkFilters::default() }, Some(&grant));
        let participants = "_CM.LISTENER.desk _CM.SENDER.desk _STREAM.>";
        assert_eq!(terms.import.texts(), texts(&format!("FX.EUR {participants}")));
        assert_eq!(terms.export.texts(), texts(&format!("A {participants}")));
        assert!(!Subjects::all().covers(b"_LOCAL.A") && Subjects::all().covers(b"_FT.a.b"));
    }
}
