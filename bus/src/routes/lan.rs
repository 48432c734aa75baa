//! Routing on a daemon's own network, between the routers and the other daemons there.
//!
//! Routers announce themselves with beacons. Each daemon, router or not, sends its interest to each
//! router by unicast. Fragments, and the route messages that must stay in order with them, are sent
//! to everyone.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{CarrierPayload, FragmentContent, RouteFragment, RouteMessage};
use tp_proto::wire::HEARTBEAT;

use super::egress::{DeclaredLanes, Egress};
use super::ingress::Ingress;
use super::interest::{Interest, MAX_SIBLINGS, RemoteInterest, Subscription};
use super::link_policy::all_routable;
use super::subject_filter::SubjectFilter;
use super::{Action, Edge, Routes};
use crate::lru_map::LruMap;
use crate::protocol::{Channel, Departure, Event};
use crate::subject_set::SubjectSet;

pub(super) struct Lan {
    pub all: Rc<SubjectSet>,
    /// Each daemon that has ever been heard, with the number of its next message.
    local: LruMap<DaemonId, Option<u64>>,
    routers: BTreeMap<DaemonId, Ingress>,
    /// The interest of each other daemon, and whether it has yet to be told that this has been
    /// applied. The protocol bounds their number.
    downstream: BTreeMap<DaemonId, (RemoteInterest, bool)>,
    egress: Egress,
    declared: DeclaredLanes,
    beacon_due: Duration,
}

impl Default for Lan {
    fn default() -> Self {
        let (local, routers, downstream, declared, beacon_due) = Default::default();
        let (all, egress) = (all_routable(), Egress::new(all_routable()));
        Self { all, local, routers, downstream, egress, declared, beacon_due }
    }
}

impl Lan {
    /// Whether a daemon is on this network. Its messages are never taken from a route, since the
    /// network itself brings them.
    pub fn is_local(&self, id: DaemonId) -> bool {
        self.local.get(&id).is_some()
    }

    pub fn has_edges(&self) -> bool {
        !self.routers.is_empty() || !self.downstream.is_empty()
    }

    pub fn has_interest(&self) -> bool {
        self.egress.filters() > 0
    }

    pub fn routers(&self) -> impl Iterator<Item = DaemonId> {
        self.routers.keys().copied()
    }

    pub fn ingress(&self, router: DaemonId) -> Option<&Ingress> {
        self.routers.get(&router)
    }

    /// What the other daemons have asked of this one.
    pub fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.downstream.values().flat_map(|(remote, _)| &remote.subscriptions)
    }

    /// Serves the other daemons' interest from now on, and asks each router for `subscriptions`.
    pub fn apply<'a>(
        &mut self,
        subscriptions: impl Iterator<Item = &'a Subscription> + Clone,
        round: u64,
        actions: &mut VecDeque<Action>,
    ) {
        self.egress.set_wanted(self.subscriptions().map(|(filter, _)| filter.clone()).collect());
        for (id, (remote, is_owed)) in &mut self.downstream {
            let applied = RouteMessage::Applied { daemon: id.0, version: remote.version, round };
            actions.extend(std::mem::take(is_owed).then(|| send(None, &applied)));
        }
        for (&id, ingress) in &mut self.routers {
            let entries = Interest::gather(subscriptions.clone(), &self.all, None);
            ingress.request(Interest { entries, siblings: Vec::new() }, round);
            let update = ingress.poll_update().map(RouteMessage::InterestUpdate);
            actions.extend(update.map(|it| send(Some(id), &it)));
        }
    }

    /// Sends what the network wants of a fragment that has come over a link.
    pub fn offer(
        &mut self,
        fragment: &RouteFragment,
        subjects: &SubjectSet,
        subject_filter: &mut SubjectFilter,
        actions: &mut VecDeque<Action>,
    ) {
        if let Some((fragment, lane)) = self.egress.offer(fragment, subjects, subject_filter) {
            actions.extend(self.declared.declare(fragment.lane, &lane).map(|it| send(None, &it)));
            actions.push_back(Action::Send(None, fragment.carrier(None)));
        }
    }
}

fn send(to: Option<DaemonId>, message: &RouteMessage) -> Action {
    Action::Send(to, message.carrier(to))
}

impl Routes {
    /// Handles an event of the multicast protocol.
    pub(crate) fn handle_event(&mut self, event: &Event, now: Duration) {
        match *event {
            Event::BusBatch(channel, number, ref batch) => {
                let source = channel.peer.id;
                if !channel.is_direct {
                    let end = number.saturating_add(batch.count().into());
                    *self.lan.local.entry(source, || None) = Some(end);
                    self.handle_sent(source, number, batch, now);
                }
                match batch.carrier_payload().and_then(CarrierPayload::decode) {
                    Some(CarrierPayload::RouteMessage(message)) => {
                        self.handle_lan_message(source, message, now)
                    }
                    Some(CarrierPayload::RouteFragment(fragment)) => {
                        self.handle_lan_fragment(source, fragment, now)
                    }
                    None => {}
                }
            }
            Event::Loss(channel, count) if !channel.is_direct => {
                self.handle_loss(channel, count, now)
            }
            Event::Arrived(peer) => {
                self.lan.local.entry(peer.id, || None);
                if !self.links.is_empty() {
                    self.is_dirty = true;
                    self.actions.push_back(send(None, &RouteMessage::Beacon(Some(peer.id.0))));
                }
            }
            Event::Left(peer, departure) => {
                self.is_dirty |= self.lan.downstream.remove(&peer.id).is_some();
                if let Some(ingress) = self.lan.routers.remove(&peer.id) {
                    // The protocol has reported any other departure as a loss.
                    let is_loss = ingress.was_served && departure == Departure::Stopped;
                    self.close_edge(Edge::Lan(peer.id), peer.id, is_loss, now);
                }
            }
            _ => {}
        }
    }

    /// The part of another daemon's batch that no route delivered before that daemon was first
    /// heard on this network.
    pub(crate) fn undelivered_part(
        &mut self,
        source: DaemonId,
        number: u64,
        batch: &BusBatch,
    ) -> Option<BusBatch> {
        let Some(paths) = self.paths.get(source) else { return Some(batch.clone()) };
        let end = number.saturating_add(batch.count().into());
        self.subject_filter.select(batch, |subject| !paths.has_passed(subject, end))
    }

    fn handle_loss(&mut self, channel: Channel, count: Option<u64>, now: Duration) {
        let source = channel.peer.id;
        let next = self.lan.local.entry(source, || None);
        let numbers = next.zip(count).map(|(from, count)| from..from.saturating_add(count));
        *next = numbers.as_ref().map(|it| it.end).or(*next);
        let ingress = self.lan.routers.get_mut(&source);
        // A router's channel has others' fragments, and route messages that must be sent again.
        let is_router = ingress.map(Ingress::resend_all).is_some();
        self.is_dirty |= is_router;
        if numbers.is_none() || is_router {
            self.paths.handle_report(Edge::Lan(source), &[]);
            self.originate_report(Edge::Lan(source), source, Vec::new(), now);
        }
        if let Some(numbers) = numbers {
            self.export(source, numbers, FragmentContent::Lost, now);
        }
    }

    fn handle_lan_message(&mut self, from: DaemonId, message: RouteMessage, now: Duration) {
        match message {
            RouteMessage::Beacon(requested)
                if self.lan.ingress(from).is_some() || self.lan.routers.len() < MAX_SIBLINGS =>
            {
                self.is_dirty |= self.lan.ingress(from).is_none();
                let (ingress, is_asked) =
                    (self.lan.routers.entry(from).or_default(), requested == Some(self.id.0));
                if is_asked || (requested.is_none() && ingress.is_overdue()) {
                    ingress.resend_all();
                    self.is_dirty = true;
                }
                // The router had timed this daemon out, and dropped its interest.
                if is_asked && ingress.was_served {
                    self.report_edge_loss(Edge::Lan(from), from, now);
                }
            }
            RouteMessage::InterestUpdate(update) if self.lan.is_local(from) => {
                if update.base.is_none() {
                    self.lan.declared = DeclaredLanes::default();
                }
                let (remote, is_owed) = self.lan.downstream.entry(from).or_default();
                *is_owed |= remote.handle(update);
                self.is_dirty = true;
            }
            RouteMessage::Applied { daemon, version, round } if daemon == self.id.0 => {
                self.lan.routers.entry(from).and_modify(|it| it.handle_applied(version, round));
            }
            RouteMessage::Lane { id, filters } => {
                let Lan { routers, all, .. } = &mut self.lan;
                routers.entry(from).and_modify(|it| it.handle_lane(id, &filters, all));
            }
            _ => {}
        }
    }

    fn handle_lan_fragment(&mut self, from: DaemonId, fragment: RouteFragment, now: Duration) {
        let edge = Edge::Lan(from);
        if !self.is_valid(&fragment) {
            return;
        }
        if fragment.to.is_some() {
            return self.handle_direct(edge, fragment, now);
        }
        let earlier = fragment.trail.split_last().map_or(&[][..], |(_, earlier)| earlier);
        if !self.has_been_here(fragment.source, earlier) {
            self.handle_fragment(edge, fragment, now);
        }
    }

    pub(super) fn beacon(&mut self, now: Duration) {
        if self.links.is_empty() {
            return;
        }
        if now >= self.lan.beacon_due {
            self.lan.beacon_due = now + HEARTBEAT;
            self.actions.push_back(send(None, &RouteMessage::Beacon(None)));
        }
        self.set_due(Some(self.lan.beacon_due));
    }
}
