//! The sending side of an edge: which messages it takes, and how their pieces join up.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{FragmentContent, RouteFragment, RouteMessage};
use tp_proto::subject::Filter;

use super::inlet::MAX_LANES;
use super::recent::Recent;
use super::sieve::Sieve;
use super::subjects::Subjects;
use crate::matcher::Matcher;

/// One source's pieces in one lane.
struct Chain {
    /// The end of the last that was sent, and of the last that was offered.
    sent: u64,
    offered: u64,
    since: u64,
    growths: u64,
}

pub(super) struct Outlet {
    export: Rc<Subjects>,
    wanted: BTreeSet<Filter>,
    matcher: Matcher,
    /// How often a filter has been added.
    growths: u64,
    chains: Recent<(DaemonId, u64), Chain>,
    /// What is left of each path's subjects beyond this edge.
    lanes: BTreeMap<u64, Rc<Subjects>>,
}

impl Outlet {
    pub fn new(export: Rc<Subjects>) -> Self {
        let (wanted, matcher, chains, lanes) = Default::default();
        Self { export, wanted, matcher, growths: 0, chains, lanes }
    }

    pub fn set_export(&mut self, export: Rc<Subjects>) {
        self.export = export;
        self.lanes.clear();
    }

    pub fn set_wanted(&mut self, wanted: BTreeSet<Filter>) {
        self.wanted.difference(&wanted).for_each(|it| self.matcher.remove(it.as_str(), 0));
        for filter in wanted.difference(&self.wanted) {
            self.matcher.insert(filter.as_str(), 0);
            self.growths += 1;
        }
        self.wanted = wanted;
    }

    pub fn filters(&self) -> usize {
        self.wanted.len()
    }

    /// Gives what is to be sent of a piece for everyone, whose path allows `subjects`, with the
    /// subjects of its lane.
    pub fn offer(
        &mut self,
        piece: &RouteFragment,
        subjects: &Subjects,
        sieve: &mut Sieve,
    ) -> Option<(RouteFragment, Rc<Subjects>)> {
        let (&RouteFragment { source, from, end, .. }, growths) = (piece, self.growths);
        let new = || Chain { sent: from, offered: from, since: from, growths };
        let chain = self.chains.entry((source, subjects.id), new);
        if end <= chain.offered {
            return None;
        }
        let is_broken = from > chain.offered;
        if is_broken || chain.growths != growths {
            chain.since = chain.since.max(from);
        }
        (chain.since, chain.offered, chain.growths) = (chain.since.max(piece.since), end, growths);
        if self.wanted.is_empty() {
            return None;
        }
        if is_broken {
            chain.sent = from;
        }
        let allowed = sieve.allow(&piece.content, &self.export);
        let content = sieve.want(&allowed, |subject| {
            let mut is_wanted = false;
            self.matcher.visit(subject, &mut |_| is_wanted = true);
            is_wanted
        });
        if content == FragmentContent::Empty {
            return None;
        }
        if self.lanes.len() >= MAX_LANES {
            self.lanes.clear();
        }
        let lane = self.lanes.entry(subjects.id).or_insert_with(|| self.export.intersect(subjects));
        let (from, since) = (std::mem::replace(&mut chain.sent, end), chain.since);
        let piece = RouteFragment { lane: subjects.id, from, since, content, ..piece.clone() };
        Some((piece, lane.clone()))
    }
}

/// The lanes that the other end of an edge has been told of.
#[derive(Default)]
pub(super) struct Declared(BTreeMap<u64, u64>);

impl Declared {
    /// The word that must go before a piece of this lane, if any.
    pub fn declare(&mut self, id: u64, subjects: &Subjects) -> Option<RouteMessage> {
        if self.has(id, subjects) {
            return None;
        }
        if self.0.len() >= MAX_LANES {
            self.0.clear();
        }
        self.0.insert(id, subjects.id);
        Some(RouteMessage::Lane { id, filters: subjects.texts() })
    }

    pub fn has(&self, id: u64, subjects: &Subjects) -> bool {
        self.0.get(&id) == Some(&subjects.id)
    }
}
