//! Routes the batches that are sent to one daemon: replies, and the messages that participants
//! address to each other.
//!
//! These need no interest, so a reply cannot outrun the subscription to its inbox. A batch goes
//! back by every edge on which anything from that daemon has arrived. The first copy is delivered,
//! and the rest are dropped by their number.

use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{FragmentContent, MAX_HOPS, RouteFragment};

use super::{Action, Edge, Routes, new_fragment};
use crate::clients::Recipients;
use crate::lru_map::LruMap;

const MAX_RETURN_EDGES: usize = 64;

/// The lane of replies. Participants repair their own losses, so their lane is numbered separately.
const REPLIES: u64 = 0;

#[derive(Default)]
pub(super) struct Direct {
    /// The edges on which each daemon has been heard.
    return_edges: LruMap<DaemonId, Vec<Edge>>,
    /// The end of the last fragment that passed, by source, destination and lane.
    passed: LruMap<(DaemonId, DaemonId, u64), u64>,
    /// How many this daemon has sent in all, so that a number never comes twice.
    sent: u64,
}

impl Direct {
    pub fn learn(&mut self, source: DaemonId, edge: Edge) {
        let edges = self.return_edges.entry(source, Vec::new);
        if !edges.contains(&edge) {
            edges.truncate(MAX_RETURN_EDGES - 1);
            edges.insert(0, edge);
        }
    }
}

impl Routes {
    /// Sends a valid batch to a daemon of another network. Returns false if there is no route.
    pub(crate) fn send_direct(&mut self, to: DaemonId, batch: BusBatch, now: Duration) -> bool {
        if self.direct.return_edges.get(&to).is_none() || self.lan.is_local(to) {
            return false;
        }
        let (source, lane) = (self.id, u64::from(batch.addressee().is_some()));
        self.direct.sent += 1;
        let (end, content) =
            (self.direct.sent, FragmentContent::BusBatch { bus_batch: batch, is_cut: false });
        let from = std::mem::replace(self.direct.passed.entry((source, to, lane), || 0), end);
        let fragment =
            RouteFragment { to: Some(to), lane, ..new_fragment(source, from..end, content) };
        self.relay(None, to, fragment, now)
    }

    pub(super) fn handle_direct(&mut self, edge: Edge, fragment: RouteFragment, now: Duration) {
        let RouteFragment { source, to: Some(to), lane, from, end, .. } = fragment else { return };
        if !self.lan.is_local(source) {
            self.direct.learn(source, edge);
        }
        let is_widest =
            self.paths.get(source).is_none_or(|it| !it.is_mixed() || it.is_widest(edge));
        let passed = self.direct.passed.entry((source, to, lane), || 0);
        // Another path may bring what this one has not allowed, or has lost.
        let is_final = match fragment.content {
            FragmentContent::BusBatch { is_cut, .. } => !is_cut || (to == self.id && is_widest),
            FragmentContent::Lost => to == self.id && lane == REPLIES,
            FragmentContent::Empty | FragmentContent::Unknown => return,
        };
        if end <= *passed {
            return;
        }
        let has_gap = from > *passed || fragment.content == FragmentContent::Lost;
        if is_final {
            *passed = end;
        }
        if to != self.id {
            self.relay(Some(edge), to, fragment, now);
        } else if is_final {
            if has_gap && lane == REPLIES {
                self.actions.push_back(Action::Lose { source, count: None, is_direct: true });
            }
            if let FragmentContent::BusBatch { bus_batch: batch, .. } = fragment.content {
                let recipients = Recipients::All;
                self.actions.push_back(Action::Deliver {
                    source,
                    batch,
                    is_direct: true,
                    recipients,
                });
            }
        }
    }

    /// Forwards a fragment towards `to`. Returns whether it was sent on any edge.
    fn relay(
        &mut self,
        came_by: Option<Edge>,
        to: DaemonId,
        mut fragment: RouteFragment,
        now: Duration,
    ) -> bool {
        if fragment.trail.len() >= MAX_HOPS {
            return false;
        }
        fragment.trail.push(self.id);
        let edges = self.direct.return_edges.get(&to).filter(|_| !self.lan.is_local(to));
        let edges = edges.map_or(&[][..], Vec::as_slice);
        // A spare router is not heard from while another brings the same, so all of them get it.
        let next: Vec<_> = match came_by {
            Some(Edge::Lan(_)) => Vec::new(),
            _ if self.lan.is_local(to) => vec![to],
            _ if edges.iter().any(|it| matches!(it, Edge::Lan(_))) => self.lan.routers().collect(),
            _ => Vec::new(),
        };
        let mut is_sent = !next.is_empty();
        self.actions
            .extend(next.into_iter().map(|it| Action::Send(Some(it), fragment.carrier(Some(it)))));
        for (&peer, link) in &mut self.links {
            if edges.contains(&Edge::Link(peer)) && !link.has_seen(&fragment) {
                let content = self.subject_filter.select_allowed(&fragment, &link.policy.export);
                if content != FragmentContent::Empty {
                    link.push(RouteFragment { content, ..fragment.clone() }, None, now);
                    is_sent = true;
                }
            }
        }
        self.shed();
        is_sent
    }
}
