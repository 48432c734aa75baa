//! Removes duplicates among the reports of a loss of unknown size.
//!
//! A report comes by every path, and subscribers are told when the first copy arrives. That copy
//! may have overtaken fragments on a slower path. What is missing comes after those fragments, so
//! they are told again when that path's copy arrives.

use std::collections::VecDeque;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::RouteFragment;

use super::Edge;
use crate::lru_map::LruMap;

const MAX_REPORTS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    New,
    /// It was reported ahead of fragments that have since come by this edge.
    Premature,
    Repeat,
}

#[derive(Default)]
pub(super) struct LossReports {
    /// The latest reports, by source and `end`, with `reported` as of when each was last passed on.
    known: VecDeque<((DaemonId, u64), u64)>,
    reported: u64,
    /// `reported` as of when a fragment that had passed a router was last taken from an edge.
    taken: LruMap<(Edge, DaemonId), u64>,
}

impl LossReports {
    pub fn handle_taken(&mut self, edge: Edge, fragment: &RouteFragment) {
        for &router in &fragment.trail {
            *self.taken.entry((edge, router), || 0) = self.reported;
        }
    }

    /// A report concerns only what has passed the first router of its trail. If other fragments
    /// counted, every router of a mesh would pass on every copy.
    pub fn classify(&mut self, edge: Edge, report: &RouteFragment) -> Verdict {
        let key = (report.source, report.end);
        let Some((_, reported_at)) = self.known.iter_mut().find(|(it, _)| *it == key) else {
            self.reported += 1;
            self.known.truncate(MAX_REPORTS - 1);
            self.known.push_front((key, self.reported));
            return Verdict::New;
        };
        let taken = report.trail.first().and_then(|&router| self.taken.get(&(edge, router)));
        if taken.is_none_or(|taken| taken < reported_at) {
            return Verdict::Repeat;
        }
        self.reported += 1;
        *reported_at = self.reported;
        Verdict::Premature
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::bus::route::FragmentContent;

    use super::*;

    fn from(router: u64) -> RouteFragment {
        let report = crate::routes::new_fragment(DaemonId(9), 0..1, FragmentContent::Unknown);
        RouteFragment { trail: vec![DaemonId(router)], ..report }
    }

    #[test]
    fn a_copy_is_told_only_if_its_edge_has_since_brought_something_from_where_it_began() {
        let (mut reports, [fast, slow]) =
            (LossReports::default(), [1, 2].map(|it| Edge::Link(DaemonId(it))));
        reports.handle_taken(slow, &from(7));
        assert_eq!(reports.classify(fast, &from(7)), Verdict::New);
        reports.handle_taken(fast, &from(7));
        reports.handle_taken(slow, &from(8));
        assert_eq!(reports.classify(slow, &from(7)), Verdict::Repeat);
        reports.handle_taken(slow, &from(7));
        assert_eq!(reports.classify(slow, &from(7)), Verdict::Premature);
        assert_eq!(reports.classify(slow, &from(7)), Verdict::Repeat);
    }
}
