//! Holding a program to its user's grant.

use tp_net::access::User;
use tp_proto::bus::is_reserved;
use tp_proto::subject::{Filter, Filters};
use tp_proto::wire::{Code, Refusal};

/// The subjects of one half of a grant.
pub struct Granted {
    /// Those for ordinary subjects, and those for reserved ones.
    sets: [Filters; 2],
    each: Vec<Filter>,
    /// The subjects of parties, which are granted by joining.
    joined: Vec<Filter>,
}

impl Granted {
    /// The configuration has checked the filters, and any fault would only grant less.
    pub fn new(filters: &[String]) -> Self {
        let set = |reserved| {
            let some = filters.iter().filter(|it| is_reserved(it.as_bytes()) == reserved);
            Filters::parse(some).unwrap_or_default()
        };
        Self {
            sets: [false, true].map(set),
            each: filters.iter().flat_map(|it| it.parse()).collect(),
            joined: Vec::new(),
        }
    }

    pub fn extend(&mut self, filters: &[String]) {
        self.joined.extend(filters.iter().flat_map(|it| it.parse()));
    }

    #[inline]
    pub fn covers(&self, subject: &[u8]) -> bool {
        let is_reserved = is_reserved(subject);
        self.sets[usize::from(is_reserved)].matches(subject)
            || (is_reserved && self.joined.iter().any(|it| it.matches(subject)))
    }

    /// Whether one granted filter matches every subject that this one does.
    pub fn contains(&self, filter: &Filter) -> bool {
        let is_within = |it: &Filter| it.intersect(filter).as_ref() == Some(filter);
        if filter.is_literal() { self.meets(filter) } else { self.each.iter().any(is_within) }
    }

    /// Whether any subject that the filter matches is granted.
    pub fn meets(&self, filter: &Filter) -> bool {
        let text = filter.as_str().as_bytes();
        if filter.is_literal() || self.sets[usize::from(is_reserved(text))].match_everything() {
            return self.covers(text);
        }
        let is_alike = |it: &&Filter| is_reserved(it.as_str().as_bytes()) == is_reserved(text);
        self.each.iter().filter(is_alike).any(|it| it.intersect(filter).is_some())
    }
}

pub(crate) fn deny(user: &User, what: impl std::fmt::Display) -> Refusal {
    Code::DENIED.because(format!(
        "user {:?} may not {what}; see its `bus` under `users` in the node's ems.yaml",
        user.name
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_subject_needs_a_grant_that_spells_it_out() {
        let granted = Granted::new(&["*.A".into(), "_LOCAL.B".into()]);
        assert!(granted.covers(b"X.A") && granted.covers(b"_LOCAL.B"));
        assert!(!granted.covers(b"_LOCAL.A") && !granted.covers(b"X.B"));
        let meets = |filter: &str| granted.meets(&filter.parse().unwrap());
        assert!(meets(">") && meets("X.*") && meets("_LOCAL.>"));
        assert!(!meets("*.B") && !meets("_RV.*") && !meets("X.B"));
        assert!(!Granted::new(&[">".into()]).meets(&"_RV.>".parse().unwrap()));
    }
}
