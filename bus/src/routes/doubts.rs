//! Deciding whether a report of an unknown loss, a *doubt*, is news.
//!
//! A doubt comes by every path, and is told when the first copy does. That copy may have overtaken
//! pieces on a slower path. What is missing comes after those, so that path's copy is told too.

use std::collections::VecDeque;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::RouteFragment;

use super::Edge;
use super::recent::Recent;

const MAX_DOUBTS: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    New,
    /// It was told ahead of pieces that have since come by this edge.
    Premature,
    Repeat,
}

#[derive(Default)]
pub(super) struct Doubts {
    /// The latest doubts, by source and `end`, each with the count of tellings as of its last.
    known: VecDeque<((DaemonId, u64), u64)>,
    tellings: u64,
    /// That count when a piece that had passed a router was last taken from an edge.
    taken: Recent<(Edge, DaemonId), u64>,
}

impl Doubts {
    pub fn handle_taken(&mut self, edge: Edge, piece: &RouteFragment) {
        for &router in &piece.trail {
            *self.taken.entry((edge, router), || 0) = self.tellings;
        }
    }

    /// A doubt concerns only what has passed the first router of its trail. To heed other pieces
    /// would have every router of a mesh tell every copy.
    pub fn judge(&mut self, edge: Edge, doubt: &RouteFragment) -> Verdict {
        let key = (doubt.source, doubt.end);
        let Some((_, told)) = self.known.iter_mut().find(|(it, _)| *it == key) else {
            self.tellings += 1;
            self.known.truncate(MAX_DOUBTS - 1);
            self.known.push_front((key, self.tellings));
            return Verdict::New;
        };
        let taken = doubt.trail.first().and_then(|&router| self.taken.get(&(edge, router)));
        if taken.is_none_or(|taken| taken < told) {
            return Verdict::Repeat;
        }
        self.tellings += 1;
        *told = self.tellings;
        Verdict::Premature
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::bus::route::FragmentContent;

    use super::*;

    fn from(router: u64) -> RouteFragment {
        let (source, trail, content) =
            (DaemonId(9), vec![DaemonId(router)], FragmentContent::Unknown);
        RouteFragment {
            source,
            to: None,
            lane: 0,
            from: 0,
            end: 1,
            since: 0,
            round: 0,
            trail,
            content,
        }
    }

    #[test]
    fn a_copy_is_told_only_if_its_edge_has_since_brought_something_from_where_it_began() {
        let (mut doubts, [fast, slow]) =
            (Doubts::default(), [1, 2].map(|it| Edge::Link(DaemonId(it))));
        doubts.handle_taken(slow, &from(7));
        assert_eq!(doubts.judge(fast, &from(7)), Verdict::New);
        doubts.handle_taken(fast, &from(7));
        doubts.handle_taken(slow, &from(8));
        assert_eq!(doubts.judge(slow, &from(7)), Verdict::Repeat);
        doubts.handle_taken(slow, &from(7));
        assert_eq!(doubts.judge(slow, &from(7)), Verdict::Premature);
        assert_eq!(doubts.judge(slow, &from(7)), Verdict::Repeat);
    }
}
