//! Forwards the batches that are sent to everyone: from the edge that they arrive on, through path
//! selection, to local subscribers and the other edges. It also floods loss reports.

use std::ops::Range;
use std::time::Duration;

use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{FragmentContent, MAX_HOPS, RouteFragment};
use tp_proto::bus::{DaemonId, Scope};

use super::ingress::Ingress;
use super::loss_reports::Verdict;
use super::path_selector::{PathEvent, PathSelector, StepContext};
use super::subject_filter::Trailer;
use super::{Action, Edge, Routes, new_fragment};
use crate::clients::Recipients;
use crate::subject_set::SubjectSet;

impl Routes {
    /// Offers the links a valid batch that a daemon of this network has sent to everyone.
    pub(crate) fn handle_sent(
        &mut self,
        source: DaemonId,
        number: u64,
        batch: &BusBatch,
        now: Duration,
    ) {
        if !self.links.is_empty() {
            let content = match batch.is_carrier() {
                true => FragmentContent::Empty,
                false => FragmentContent::BusBatch { bus_batch: batch.clone(), is_cut: false },
            };
            let end = number.saturating_add(batch.count().into());
            self.export(source, number..end, content, now);
        }
    }

    pub(super) fn export(
        &mut self,
        source: DaemonId,
        numbers: Range<u64>,
        content: FragmentContent,
        now: Duration,
    ) {
        let fragment =
            RouteFragment { round: self.round, ..new_fragment(source, numbers, content) };
        self.forward(Edge::Lan(source), &self.lan.all.clone(), fragment, now);
    }

    /// Whether the fragment's batch, if any, is valid and has the destination that it claims.
    pub(super) fn is_valid(&mut self, fragment: &RouteFragment) -> bool {
        let scope = fragment.to.map_or(Scope::Everywhere, Scope::Daemon);
        fragment.bus_batch().is_none_or(|it| self.subject_filter.validate_foreign(it) == Ok(scope))
    }

    pub(super) fn has_been_here(&self, source: DaemonId, trail: &[DaemonId]) -> bool {
        trail.iter().chain([&source]).any(|&id| id == self.id || self.lan.is_local(id))
    }

    /// Handles a valid fragment for everyone, or a loss report, that has arrived on an edge.
    pub(super) fn handle_fragment(
        &mut self,
        edge: Edge,
        mut fragment: RouteFragment,
        now: Duration,
    ) {
        let Some(ingress) = self.ingress(edge) else { return };
        if fragment.content == FragmentContent::Unknown {
            return self.handle_report(edge, fragment, now);
        }
        let Some(subjects) = ingress.admit(&mut fragment, self.round) else { return };
        let (source, round, content, mut out) =
            (fragment.source, fragment.round, fragment.content.clone(), Vec::new());
        self.direct.learn(source, edge);
        let cx = &mut StepContext { now, subject_filter: &mut self.subject_filter, out: &mut out };
        self.paths.push(edge, subjects, fragment, cx);
        let Some(paths) = self.paths.get(source) else { return };
        let due = paths.deadline();
        let is_cut = matches!(content, FragmentContent::BusBatch { is_cut: true, .. });
        if (!is_cut || paths.is_widest(edge)) && self.has_uneven_paths(source, &content) {
            self.deliver(source, content, round, Recipients::Participants);
        }
        self.set_due(due);
        self.pass_on(source, out, now);
    }

    /// Whether these are certified messages, whose paths allow different subjects. A certified
    /// listener would confirm whatever one path has left out. It drops repeats by itself, so it is
    /// instead given each copy that lacks nothing which another path allows.
    fn has_uneven_paths(&mut self, source: DaemonId, content: &FragmentContent) -> bool {
        let FragmentContent::BusBatch { bus_batch: batch, is_cut } = content else { return false };
        self.paths.get(source).is_some_and(PathSelector::is_mixed)
            && (*is_cut || batch.count() > 1)
            && self.subject_filter.trailer(batch) == Trailer::ControlMessage
    }

    fn deliver(
        &mut self,
        source: DaemonId,
        mut content: FragmentContent,
        round: u64,
        recipients: Recipients,
    ) {
        if self.is_stale() || round < self.history.grown {
            let is_wanted = |subject: &[u8]| self.history.is_wanted_since(subject, round);
            content = self.subject_filter.select_wanted(&content, is_wanted);
        }
        if let FragmentContent::BusBatch { bus_batch: batch, .. } = content {
            self.actions.push_back(Action::Deliver { source, batch, is_direct: false, recipients });
        }
    }

    pub(super) fn take_over(&mut self, now: Duration) {
        for source in self.paths.due(now) {
            let mut out = Vec::new();
            let subject_filter = &mut self.subject_filter;
            self.paths.advance(source, &mut StepContext { now, subject_filter, out: &mut out });
            self.pass_on(source, out, now);
        }
        self.set_due(self.paths.deadline());
    }

    fn pass_on(&mut self, source: DaemonId, events: Vec<PathEvent>, now: Duration) {
        for it in events {
            match it {
                PathEvent::Deliver(content, round) => {
                    let recipients = match self.has_uneven_paths(source, &content) {
                        true => Recipients::AllButParticipants,
                        false => Recipients::All,
                    };
                    self.deliver(source, content, round, recipients);
                }
                PathEvent::Lose(count) => self.lose(source, Some(count)),
                // Subscribers get nothing until that path has applied their interest too.
                PathEvent::OlderRound(round) if round < self.history.grown => {
                    self.lose(source, None)
                }
                PathEvent::OlderRound(_) => {}
                PathEvent::UnknownLoss(edge, next) => {
                    self.report_loss(edge, source, next.trail, now)
                }
                PathEvent::Lag { edge, next, spare, round } => {
                    // A router on this network is not asked for what its other daemons want.
                    let has_grown = |it| self.ingress(it).is_none_or(|it| round < it.grown);
                    if has_grown(edge) || has_grown(spare) {
                        self.report_loss(edge, source, next.trail, now);
                    }
                }
                PathEvent::Forward(edge, subjects, fragment) => {
                    self.loss_reports.handle_taken(edge, &fragment);
                    self.forward(edge, &subjects, fragment, now);
                }
            }
        }
    }

    fn ingress(&self, edge: Edge) -> Option<&Ingress> {
        match edge {
            Edge::Link(peer) => self.links.get(&peer).map(|it| &it.ingress),
            Edge::Lan(router) => self.lan.ingress(router),
        }
    }

    fn forward(
        &mut self,
        edge: Edge,
        subjects: &SubjectSet,
        mut fragment: RouteFragment,
        now: Duration,
    ) {
        if self.links.is_empty() || fragment.trail.len() >= MAX_HOPS {
            return;
        }
        fragment.trail.push(self.id);
        for link in self.links.values_mut().filter(|it| !it.has_seen(&fragment)) {
            let offered = link.egress.offer(&fragment, subjects, &mut self.subject_filter);
            if let Some((fragment, lane)) = offered {
                link.push(fragment, Some(lane), now);
            }
        }
        self.shed();
        if let Edge::Link(_) = edge {
            self.lan.offer(&fragment, subjects, &mut self.subject_filter, &mut self.actions);
        }
    }

    /// Records that an edge has closed. With `is_loss`, some of its messages may be missing.
    pub(super) fn close_edge(&mut self, edge: Edge, peer: DaemonId, is_loss: bool, now: Duration) {
        self.paths.close(edge);
        self.is_dirty = true;
        self.set_due(Some(now));
        if is_loss {
            self.report_edge_loss(edge, peer, now);
        }
    }

    /// Reports that the edge itself may have lost messages, now and behind what is held from it.
    pub(super) fn report_edge_loss(&mut self, edge: Edge, peer: DaemonId, now: Duration) {
        self.paths.handle_report(edge, &[]);
        self.report_loss(edge, peer, Vec::new(), now);
    }

    /// Tells this daemon's programs, and all beyond it, that messages may have been lost.
    fn report_loss(&mut self, edge: Edge, source: DaemonId, trail: Vec<DaemonId>, now: Duration) {
        self.lose(source, None);
        self.originate_report(edge, source, trail, now);
    }

    /// Tells only the daemons beyond this one that messages may have been lost.
    pub(super) fn originate_report(
        &mut self,
        edge: Edge,
        source: DaemonId,
        trail: Vec<DaemonId>,
        now: Duration,
    ) {
        self.loss_reports_made += 1;
        let end = self.id.0.wrapping_add(self.loss_reports_made);
        let report = new_fragment(source, 0..end, FragmentContent::Unknown);
        self.flood(edge, RouteFragment { trail, ..report }, now);
    }

    fn handle_report(&mut self, edge: Edge, fragment: RouteFragment, now: Duration) {
        let source = fragment.source;
        self.paths.handle_report(edge, &fragment.trail);
        match self.loss_reports.classify(edge, &fragment) {
            Verdict::New => {
                self.lose(source, None);
                self.flood(edge, fragment, now);
            }
            // It goes on as a new report, so that the daemons beyond do not take it for a repeat.
            Verdict::Premature => self.report_loss(edge, source, fragment.trail, now),
            Verdict::Repeat => {}
        }
    }

    fn flood(&mut self, edge: Edge, mut fragment: RouteFragment, now: Duration) {
        fragment.trail.truncate(MAX_HOPS - 1);
        fragment.trail.push(self.id);
        for link in self.links.values_mut() {
            if link.egress.filters() > 0 && !link.has_seen(&fragment) {
                link.push(fragment.clone(), None, now);
            }
        }
        self.shed();
        if matches!(edge, Edge::Link(_)) && self.lan.has_interest() {
            self.actions.push_back(Action::Send(None, fragment.carrier(None)));
        }
    }
}
