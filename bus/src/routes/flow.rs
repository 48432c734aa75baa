//! The way of what is sent to everyone: from an edge, through its source's paths, to this daemon's
//! programs and the other edges.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{FragmentContent, MAX_HOPS, RouteFragment};
use tp_proto::bus::{DaemonId, Scope};

use super::doubts::Verdict;
use super::inlet::Inlet;
use super::paths::{Paths, Turn, Yield};
use super::sieve::Trailer;
use super::subjects::Subjects;
use super::{Action, Edge, Routes};
use crate::clients::Hearers;

impl Routes {
    /// Takes a valid parcel that this daemon, or another of its network, has sent to everyone.
    pub(crate) fn handle_sent(
        &mut self,
        source: DaemonId,
        number: u64,
        bus_batch: &BusBatch,
        now: Duration,
    ) {
        if !self.links.is_empty() {
            let content = match bus_batch.is_carrier() {
                true => FragmentContent::Empty,
                false => FragmentContent::BusBatch { bus_batch: bus_batch.clone(), is_cut: false },
            };
            self.export(
                source,
                number..number.saturating_add(bus_batch.count().into()),
                content,
                now,
            );
        }
    }

    pub(super) fn export(
        &mut self,
        source: DaemonId,
        stretch: Range<u64>,
        content: FragmentContent,
        now: Duration,
    ) {
        let (Range { start: from, end }, all) = (stretch, self.lan.all.clone());
        let piece = RouteFragment {
            source,
            to: None,
            lane: 0,
            from,
            end,
            since: 0,
            round: self.round,
            trail: Vec::new(),
            content,
        };
        self.forward(Edge::Lan(source), &all, piece, now);
    }

    /// Whether any parcel in it is sound, and bound for where it says.
    pub(super) fn is_valid(&mut self, piece: &RouteFragment) -> bool {
        let scope = piece.to.map_or(Scope::Everywhere, Scope::Daemon);
        piece
            .bus_batch()
            .is_none_or(|bus_batch| self.sieve.validate_foreign(bus_batch) == Ok(scope))
    }

    pub(super) fn has_been_here(&self, source: DaemonId, trail: &[DaemonId]) -> bool {
        trail.iter().chain([&source]).any(|&id| id == self.id || self.lan.is_near(id))
    }

    /// Takes a piece that an inlet has let in.
    pub(super) fn handle_piece(
        &mut self,
        edge: Edge,
        subjects: Rc<Subjects>,
        piece: RouteFragment,
        now: Duration,
    ) {
        let (source, round, content, mut out) =
            (piece.source, piece.round, piece.content.clone(), Vec::new());
        self.direct.learn(source, edge);
        self.merge.push(
            edge,
            subjects,
            piece,
            &mut Turn { now, sieve: &mut self.sieve, out: &mut out },
        );
        let Some((due, paths)) = self.merge.get(source).map(|it| (it.deadline(), it)) else {
            return;
        };
        let is_cut = matches!(content, FragmentContent::BusBatch { is_cut: true, .. });
        if (!is_cut || paths.is_widest(edge)) && self.is_divisible(source, &content) {
            self.deliver(content, round, Hearers::Participants);
        }
        self.set_due(due);
        self.pass_on(source, out, now);
    }

    /// Whether these are certified messages, whose paths allow different subjects. A certified
    /// listener would confirm whatever one path has left out. It drops repeats by itself, so it is
    /// instead given each copy that lacks nothing which another path allows.
    fn is_divisible(&mut self, source: DaemonId, content: &FragmentContent) -> bool {
        let FragmentContent::BusBatch { bus_batch, is_cut } = content else { return false };
        self.merge.get(source).is_some_and(Paths::is_mixed)
            && (*is_cut || bus_batch.count() > 1)
            && self.sieve.trailer(bus_batch) == Trailer::Note
    }

    fn deliver(&mut self, mut content: FragmentContent, round: u64, hearers: Hearers) {
        if self.is_stale() || round < self.gate.grown {
            content = self.sieve.want(&content, |subject| self.gate.has_stood(subject, round));
        }
        if let FragmentContent::BusBatch { bus_batch, .. } = content {
            self.actions.push_back(Action::Deliver { bus_batch, is_direct: false, hearers });
        }
    }

    pub(super) fn take_over(&mut self, now: Duration) {
        for source in self.merge.due(now) {
            let mut out = Vec::new();
            self.merge.advance(source, &mut Turn { now, sieve: &mut self.sieve, out: &mut out });
            self.pass_on(source, out, now);
        }
        self.set_due(self.merge.deadline());
    }

    fn pass_on(&mut self, source: DaemonId, yields: Vec<Yield>, now: Duration) {
        for it in yields {
            match it {
                Yield::Deliver(content, round) => {
                    let is_given = self.is_divisible(source, &content);
                    self.deliver(
                        content,
                        round,
                        if is_given { Hearers::AllButParticipants } else { Hearers::All },
                    );
                }
                Yield::Lose(count) => {
                    self.actions.push_back(Action::Lose {
                        source,
                        count: Some(count),
                        is_direct: false,
                    });
                }
                // A listener that had begun gets nothing until that path follows its want too.
                Yield::Relapse(round) => {
                    let lose = Action::Lose { source, count: None, is_direct: false };
                    self.actions.extend((round < self.gate.grown).then_some(lose));
                }
                Yield::Doubt(edge, next) => self.doubt(edge, source, next.trail, now),
                Yield::Lag { edge, next, spare, round } => {
                    // A router on this network is not asked for what its other daemons want.
                    let has_grown = |it| self.inlet(it).is_none_or(|it| round < it.grown);
                    if has_grown(edge) || has_grown(spare) {
                        self.doubt(edge, source, next.trail, now);
                    }
                }
                Yield::Forward(edge, subjects, piece) => {
                    self.doubts.handle_taken(edge, &piece);
                    self.forward(edge, &subjects, piece, now);
                }
            }
        }
    }

    fn inlet(&self, edge: Edge) -> Option<&Inlet> {
        match edge {
            Edge::Link(peer) => self.links.get(&peer).map(|it| &it.inlet),
            Edge::Lan(router) => self.lan.inlet(router),
        }
    }

    fn forward(
        &mut self,
        edge: Edge,
        subjects: &Subjects,
        mut piece: RouteFragment,
        now: Duration,
    ) {
        if self.links.is_empty() || piece.trail.len() >= MAX_HOPS {
            return;
        }
        piece.trail.push(self.id);
        for link in self.links.values_mut().filter(|it| !it.has_seen(&piece)) {
            if let Some((piece, lane)) = link.outlet.offer(&piece, subjects, &mut self.sieve) {
                link.push(piece, Some(lane), now);
            }
        }
        self.shed();
        if let Edge::Link(_) = edge {
            self.lan.offer(&piece, subjects, &mut self.sieve, &mut self.actions);
        }
    }

    /// Takes note that nothing more will come by an edge, and perhaps not all that was owed has.
    pub(super) fn close_edge(&mut self, edge: Edge, peer: DaemonId, is_loss: bool, now: Duration) {
        self.merge.close(edge);
        self.is_stirred = true;
        self.set_due(Some(now));
        if is_loss {
            self.doubt_edge(edge, peer, now);
        }
    }

    /// Reports that the edge itself may have lost messages, now and behind what is held from it.
    pub(super) fn doubt_edge(&mut self, edge: Edge, peer: DaemonId, now: Duration) {
        self.merge.handle_doubt(edge, &[]);
        self.doubt(edge, peer, Vec::new(), now);
    }

    /// Tells this daemon's programs, and all beyond it, that messages may have been lost.
    fn doubt(&mut self, edge: Edge, source: DaemonId, trail: Vec<DaemonId>, now: Duration) {
        self.actions.push_back(Action::Lose { source, count: None, is_direct: false });
        self.spread_doubt(edge, source, trail, now);
    }

    /// Tells only those beyond it.
    pub(super) fn spread_doubt(
        &mut self,
        edge: Edge,
        source: DaemonId,
        trail: Vec<DaemonId>,
        now: Duration,
    ) {
        self.doubts_made += 1;
        let (end, content) = (self.id.0.wrapping_add(self.doubts_made), FragmentContent::Unknown);
        self.spread(
            edge,
            RouteFragment {
                source,
                to: None,
                lane: 0,
                from: 0,
                end,
                since: 0,
                round: 0,
                trail,
                content,
            },
            now,
        );
    }

    pub(super) fn handle_doubt(&mut self, edge: Edge, piece: RouteFragment, now: Duration) {
        let source = piece.source;
        self.merge.handle_doubt(edge, &piece.trail);
        match self.doubts.judge(edge, &piece) {
            Verdict::New => {
                self.actions.push_back(Action::Lose { source, count: None, is_direct: false });
                self.spread(edge, piece, now);
            }
            // As a doubt of its own, which those beyond will not take for a repeat.
            Verdict::Premature => self.doubt(edge, source, piece.trail, now),
            Verdict::Repeat => {}
        }
    }

    fn spread(&mut self, edge: Edge, mut piece: RouteFragment, now: Duration) {
        piece.trail.truncate(MAX_HOPS - 1);
        piece.trail.push(self.id);
        for link in self.links.values_mut() {
            if link.outlet.filters() > 0 && !link.has_seen(&piece) {
                link.push(piece.clone(), None, now);
            }
        }
        self.shed();
        if matches!(edge, Edge::Link(_)) && self.lan.is_wanting() {
            self.actions.push_back(Action::Send(None, piece.carrier(None)));
        }
    }
}
