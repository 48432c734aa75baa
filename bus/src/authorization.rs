//! Checks the subjects that a program publishes or subscribes to against its user's grant.

use tp_net::access::User;
use tp_proto::bus::is_reserved;
use tp_proto::subject::Filter;
use tp_proto::wire::{Code, Refusal};

use crate::subject_set::SubjectSet;

/// The subjects that a user may publish to, or those that it may subscribe to.
#[derive(Default)]
pub struct Permissions {
    subjects: SubjectSet,
    /// The reserved subjects that a program is granted by joining as a participant.
    joined: Vec<Filter>,
}

impl Permissions {
    /// The configuration has validated the filters. Skipping a bad one would only grant less.
    pub fn new(filters: &[String]) -> Self {
        let subjects = SubjectSet::new(filters.iter().flat_map(|it| it.parse()).collect());
        Self { subjects, joined: Vec::new() }
    }

    pub fn extend(&mut self, filters: &[String]) {
        self.joined.extend(filters.iter().flat_map(|it| it.parse()));
    }

    #[inline]
    pub fn covers(&self, subject: &[u8]) -> bool {
        self.subjects.covers(subject)
            || (is_reserved(subject) && self.joined.iter().any(|it| it.matches(subject)))
    }

    /// Whether one granted filter matches every subject that this one does.
    pub fn contains(&self, filter: &Filter) -> bool {
        let is_within = |it: &Filter| it.intersect(filter).as_ref() == Some(filter);
        match filter.is_literal() {
            true => self.overlaps_filter(filter),
            false => self.subjects.filters.iter().any(is_within),
        }
    }

    /// The parts of a filter that are granted.
    pub fn narrow(&self, filter: &Filter) -> Vec<Filter> {
        self.subjects.narrow(filter)
    }

    /// Whether any subject that the filter matches is granted.
    pub fn overlaps_filter(&self, filter: &Filter) -> bool {
        match filter.is_literal() {
            true => self.covers(filter.as_str().as_bytes()),
            false => self.subjects.overlaps_filter(filter),
        }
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
        let granted = Permissions::new(&["*.A".into(), "_LOCAL.B".into()]);
        assert!(granted.covers(b"X.A") && granted.covers(b"_LOCAL.B"));
        assert!(!granted.covers(b"_LOCAL.A") && !granted.covers(b"X.B"));
        let overlaps = |filter: &str| granted.overlaps_filter(&filter.parse().unwrap());
        assert!(overlaps(">") && overlaps("X.*") && overlaps("_LOCAL.>"));
        assert!(!overlaps("*.B") && !overlaps("_RV.*") && !overlaps("X.B"));
        assert!(!Permissions::new(&[">".into()]).overlaps_filter(&"_RV.>".parse().unwrap()));
    }
}
