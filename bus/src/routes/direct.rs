//! The way of what is sent to one daemon: replies, and what parties say to each other.
//!
//! It needs no wants, so a reply cannot outrun the interest in its inbox. It goes back by every edge
//! on which anything of that daemon's has arrived. All of those carry the same, so the first copy is
//! taken, and the rest are dropped by their number.

use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{FragmentContent, MAX_HOPS, RouteFragment};

use super::link::is_reply;
use super::recent::Recent;
use super::{Action, Edge, Routes};
use crate::clients::Hearers;

const MAX_WAYS: usize = 64;

/// The lane of replies. Parties repair their own losses, so theirs is numbered apart.
const REPLIES: u64 = 0;

#[derive(Default)]
pub(super) struct Direct {
    /// The edges on which each daemon has been heard.
    ways: Recent<DaemonId, Vec<Edge>>,
    /// The end of the last piece that passed, by source, destination and lane.
    passed: Recent<(DaemonId, DaemonId, u64), u64>,
    /// How many this daemon has sent in all, so that a number never comes twice.
    sent: u64,
}

impl Direct {
    pub fn learn(&mut self, source: DaemonId, edge: Edge) {
        let ways = self.ways.entry(source, Vec::new);
        if !ways.contains(&edge) {
            ways.truncate(MAX_WAYS - 1);
            ways.insert(0, edge);
        }
    }
}

impl Routes {
    /// Takes a valid parcel for a daemon of another network. Gives false if there is no way there.
    pub(crate) fn send_direct(&mut self, to: DaemonId, bus_batch: BusBatch, now: Duration) -> bool {
        if self.direct.ways.get(&to).is_none() || self.lan.is_near(to) {
            return false;
        }
        let (source, lane) = (self.id, u64::from(bus_batch.addressee().is_some()));
        self.direct.sent += 1;
        let (end, content) =
            (self.direct.sent, FragmentContent::BusBatch { bus_batch, is_cut: false });
        let from = std::mem::replace(self.direct.passed.entry((source, to, lane), || 0), end);
        let piece = RouteFragment {
            source,
            to: Some(to),
            lane,
            from,
            end,
            since: 0,
            round: 0,
            trail: Vec::new(),
            content,
        };
        self.relay(None, to, piece, now)
    }

    pub(super) fn handle_direct(&mut self, edge: Edge, piece: RouteFragment, now: Duration) {
        let (&RouteFragment { source, lane, from, end, .. }, Some(to)) = (&piece, piece.to) else {
            return;
        };
        if !self.lan.is_near(source) {
            self.direct.learn(source, edge);
        }
        let is_widest =
            self.merge.get(source).is_none_or(|it| !it.is_mixed() || it.is_widest(edge));
        let passed = self.direct.passed.entry((source, to, lane), || 0);
        // Another path may bring what this one has not allowed, or has lost.
        let is_final = match piece.content {
            FragmentContent::BusBatch { is_cut, .. } => !is_cut || (to == self.id && is_widest),
            FragmentContent::Lost => to == self.id && lane == REPLIES,
            FragmentContent::Empty | FragmentContent::Unknown => return,
        };
        if end <= *passed {
            return;
        }
        let has_gap = from > *passed || piece.content == FragmentContent::Lost;
        if is_final {
            *passed = end;
        }
        if to != self.id {
            self.relay(Some(edge), to, piece, now);
        } else if is_final {
            if has_gap && lane == REPLIES {
                self.actions.push_back(Action::Lose { source, count: None, is_direct: true });
            }
            if let FragmentContent::BusBatch { bus_batch, .. } = piece.content {
                self.actions.push_back(Action::Deliver {
                    bus_batch,
                    is_direct: true,
                    hearers: Hearers::All,
                });
            }
        }
    }

    /// Gives whether it went anywhere.
    fn relay(
        &mut self,
        came_by: Option<Edge>,
        to: DaemonId,
        mut piece: RouteFragment,
        now: Duration,
    ) -> bool {
        if piece.trail.len() >= MAX_HOPS {
            return false;
        }
        piece.trail.push(self.id);
        let ways = self.direct.ways.get(&to).filter(|_| !self.lan.is_near(to));
        let ways = ways.map_or(&[][..], Vec::as_slice);
        // A spare router is not heard from while another brings the same, so all of them get it.
        let next: Vec<_> = match came_by {
            Some(Edge::Lan(_)) => Vec::new(),
            _ if self.lan.is_near(to) => vec![to],
            _ if ways.iter().any(|it| matches!(it, Edge::Lan(_))) => self.lan.routers().collect(),
            _ => Vec::new(),
        };
        let mut is_sent = !next.is_empty();
        self.actions
            .extend(next.into_iter().map(|it| Action::Send(Some(it), piece.carrier(Some(it)))));
        for (&peer, link) in &mut self.links {
            if ways.contains(&Edge::Link(peer)) && !link.has_seen(&piece) {
                let content = match is_reply(&piece) {
                    true => piece.content.clone(),
                    false => self.sieve.allow(&piece.content, &link.terms.export),
                };
                if content != FragmentContent::Empty {
                    link.push(RouteFragment { content, ..piece.clone() }, None, now);
                    is_sent = true;
                }
            }
        }
        self.shed();
        is_sent
    }
}
