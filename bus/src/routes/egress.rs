//! The sending side of an edge. It selects the messages that the other end is interested in, and
//! numbers each fragment to begin where the last one ended, so that a gap shows.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{FragmentContent, RouteFragment, RouteMessage};
use tp_proto::bus::visit_matches;
use tp_proto::subject::{Filter, SubjectTrie};

use super::ingress::MAX_LANES;
use super::subject_filter::SubjectFilter;
use crate::lru_map::LruMap;
use crate::subject_set::SubjectSet;

/// One source's fragments in one lane.
struct Chain {
    /// The end of the last that was sent, and of the last that was offered.
    sent: u64,
    offered: u64,
    since: u64,
    growths: u64,
}

#[derive(Default)]
pub(super) struct Egress {
    export: Rc<SubjectSet>,
    wanted: BTreeSet<Filter>,
    trie: SubjectTrie,
    /// How often a filter has been added.
    growths: u64,
    chains: LruMap<(DaemonId, u64), Chain>,
    /// What is left of each path's subjects beyond this edge.
    lanes: BTreeMap<u64, Rc<SubjectSet>>,
}

impl Egress {
    pub fn new(export: Rc<SubjectSet>) -> Self {
        Self { export, ..Self::default() }
    }

    pub fn set_export(&mut self, export: Rc<SubjectSet>) {
        self.export = export;
        self.lanes.clear();
    }

    pub fn set_wanted(&mut self, wanted: BTreeSet<Filter>) {
        self.wanted.difference(&wanted).for_each(|it| self.trie.remove(it.as_str(), 0));
        for filter in wanted.difference(&self.wanted) {
            self.trie.insert(filter.as_str(), 0);
            self.growths += 1;
        }
        self.wanted = wanted;
    }

    pub fn filters(&self) -> usize {
        self.wanted.len()
    }

    /// Returns the part of a fragment to send over this edge, and the subjects of its lane. The
    /// fragment is for everyone, and its path so far allows `subjects`.
    pub fn offer(
        &mut self,
        fragment: &RouteFragment,
        subjects: &SubjectSet,
        subject_filter: &mut SubjectFilter,
    ) -> Option<(RouteFragment, Rc<SubjectSet>)> {
        let (&RouteFragment { source, from, end, .. }, growths) = (fragment, self.growths);
        let new = || Chain { sent: from, offered: from, since: from, growths };
        let chain = self.chains.entry((source, subjects.id), new);
        if end <= chain.offered {
            return None;
        }
        let is_broken = from > chain.offered;
        if is_broken || chain.growths != growths {
            chain.since = chain.since.max(from);
        }
        (chain.since, chain.offered, chain.growths) =
            (chain.since.max(fragment.since), end, growths);
        if self.wanted.is_empty() {
            return None;
        }
        if is_broken {
            chain.sent = from;
        }
        let allowed = subject_filter.select_allowed(fragment, &self.export);
        let content = subject_filter.select_wanted(&allowed, |subject| {
            let mut is_wanted = false;
            visit_matches(&mut self.trie, subject, &mut |_| is_wanted = true);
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
        let fragment =
            RouteFragment { lane: subjects.id, from, since, content, ..fragment.clone() };
        Some((fragment, lane.clone()))
    }
}

/// The lanes that the other end of an edge has been told of.
#[derive(Default)]
pub(super) struct DeclaredLanes(BTreeMap<u64, u64>);

impl DeclaredLanes {
    /// The route message that must go before a fragment of this lane, if any.
    pub fn declare(&mut self, id: u64, subjects: &SubjectSet) -> Option<RouteMessage> {
        if self.has(id, subjects) {
            return None;
        }
        if self.0.len() >= MAX_LANES {
            self.0.clear();
        }
        self.0.insert(id, subjects.id);
        Some(RouteMessage::Lane { id, filters: subjects.texts() })
    }

    pub fn has(&self, id: u64, subjects: &SubjectSet) -> bool {
        self.0.get(&id) == Some(&subjects.id)
    }
}
