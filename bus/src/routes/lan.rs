//! The edge that is a daemon's own network.
//!
//! Routers send beacons. Each daemon, router or not, sends its wants to each of them alone. Pieces,
//! and the words that must stay in order with them, go to everyone.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{CarrierPayload, FragmentContent, RouteFragment, RouteMessage};
use tp_proto::wire::HEARTBEAT;

use super::inlet::Inlet;
use super::interest::{Heard, Interest, MAX_SIBLINGS, Wish};
use super::outlet::{Declared, Outlet};
use super::recent::Recent;
use super::sieve::Sieve;
use super::subjects::Subjects;
use super::{Action, Edge, Routes};
use crate::protocol::{Channel, Event, Parting};

pub(super) struct Lan {
    pub all: Rc<Subjects>,
    /// Each daemon that has ever been heard, with the number of its next message.
    near: Recent<DaemonId, Option<u64>>,
    routers: BTreeMap<DaemonId, Inlet>,
    /// With whether each is owed word of what has been applied. The protocol bounds them.
    askers: BTreeMap<DaemonId, (Heard, bool)>,
    outlet: Outlet,
    declared: Declared,
    beacon_due: Duration,
}

impl Default for Lan {
    fn default() -> Self {
        let (all, (near, routers, askers, declared, beacon_due)) =
            (Subjects::all(), Default::default());
        Self { outlet: Outlet::new(all.clone()), all, near, routers, askers, declared, beacon_due }
    }
}

impl Lan {
    /// Nothing of such a daemon's is taken from a route, since the network itself brings it.
    pub fn is_near(&self, id: DaemonId) -> bool {
        self.near.get(&id).is_some()
    }

    pub fn has_edges(&self) -> bool {
        !self.routers.is_empty() || !self.askers.is_empty()
    }

    pub fn is_wanting(&self) -> bool {
        self.outlet.filters() > 0
    }

    pub fn routers(&self) -> impl Iterator<Item = DaemonId> {
        self.routers.keys().copied()
    }

    pub fn inlet(&self, router: DaemonId) -> Option<&Inlet> {
        self.routers.get(&router)
    }

    /// What the other daemons have asked of this one.
    pub fn wishes(&self) -> impl Iterator<Item = &Wish> {
        self.askers.values().flat_map(|(heard, _)| &heard.wishes)
    }

    /// Serves those wishes from now on, and asks each router for these.
    pub fn apply<'a>(
        &mut self,
        wishes: impl Iterator<Item = &'a Wish> + Clone,
        round: u64,
        actions: &mut VecDeque<Action>,
    ) {
        self.outlet.set_wanted(self.wishes().map(|(filter, _)| filter.clone()).collect());
        for (id, (heard, is_owed)) in &mut self.askers {
            let applied = RouteMessage::Applied { daemon: id.0, version: heard.version, round };
            actions.extend(std::mem::take(is_owed).then(|| say(None, &applied)));
        }
        for (&id, inlet) in &mut self.routers {
            let wants = Interest::gather(wishes.clone(), &self.all, None);
            inlet.ask(Interest { wants, siblings: Vec::new() }, round);
            actions.extend(
                inlet.poll_wants().map(|it| say(Some(id), &RouteMessage::InterestUpdate(it))),
            );
        }
    }

    /// Sends what the network wants of a piece that has come over a link.
    pub fn offer(
        &mut self,
        piece: &RouteFragment,
        subjects: &Subjects,
        sieve: &mut Sieve,
        actions: &mut VecDeque<Action>,
    ) {
        if let Some((piece, lane)) = self.outlet.offer(piece, subjects, sieve) {
            actions.extend(self.declared.declare(piece.lane, &lane).map(|it| say(None, &it)));
            actions.push_back(Action::Send(None, piece.carrier(None)));
        }
    }
}

fn say(to: Option<DaemonId>, word: &RouteMessage) -> Action {
    Action::Send(to, word.carrier(to))
}

impl Routes {
    /// Takes what the protocol has to tell.
    pub(crate) fn handle_event(&mut self, event: &Event, now: Duration) {
        match *event {
            Event::BusBatch(channel, number, ref bus_batch) => {
                let source = channel.peer.id;
                if !channel.is_direct {
                    let end = number.saturating_add(bus_batch.count().into());
                    *self.lan.near.entry(source, || None) = Some(end);
                    self.handle_sent(source, number, bus_batch, now);
                }
                match bus_batch.cargo().and_then(CarrierPayload::decode) {
                    Some(CarrierPayload::RouteMessage(word)) => {
                        self.handle_lan_word(source, word, now)
                    }
                    Some(CarrierPayload::RouteFragment(piece)) => {
                        self.handle_lan_piece(source, piece, now)
                    }
                    None => {}
                }
            }
            Event::Loss(channel, count) if !channel.is_direct => {
                self.handle_loss(channel, count, now)
            }
            Event::Arrived(peer) => {
                self.lan.near.entry(peer.id, || None);
                if !self.links.is_empty() {
                    self.is_stirred = true;
                    self.actions.push_back(say(None, &RouteMessage::Beacon(Some(peer.id.0))));
                }
            }
            Event::Left(peer, parting) => {
                self.is_stirred |= self.lan.askers.remove(&peer.id).is_some();
                if let Some(inlet) = self.lan.routers.remove(&peer.id) {
                    // The protocol has reported any other parting as a loss.
                    let is_loss = inlet.was_served && parting == Parting::Stopped;
                    self.close_edge(Edge::Lan(peer.id), peer.id, is_loss, now);
                }
            }
            _ => {}
        }
    }

    /// The part of another daemon's parcel that no route has brought, before the two had met.
    pub(crate) fn unheard(
        &mut self,
        source: DaemonId,
        number: u64,
        bus_batch: &BusBatch,
    ) -> Option<BusBatch> {
        let Some(paths) = self.merge.get(source) else { return Some(bus_batch.clone()) };
        let end = number.saturating_add(bus_batch.count().into());
        self.sieve.part(bus_batch, |subject| !paths.has_passed(subject, end))
    }

    fn handle_loss(&mut self, channel: Channel, count: Option<u64>, now: Duration) {
        let source = channel.peer.id;
        let next = self.lan.near.entry(source, || None);
        let stretch = next.zip(count).map(|(from, count)| from..from.saturating_add(count));
        *next = stretch.as_ref().map(|it| it.end).or(*next);
        let inlet = self.lan.routers.get_mut(&source);
        // A router's channel holds the pieces of others, and words that are needed again.
        let is_router = inlet.map(Inlet::tell_again).is_some();
        self.is_stirred |= is_router;
        if stretch.is_none() || is_router {
            self.merge.handle_doubt(Edge::Lan(source), &[]);
            self.spread_doubt(Edge::Lan(source), source, Vec::new(), now);
        }
        if let Some(stretch) = stretch {
            self.export(source, stretch, FragmentContent::Lost, now);
        }
    }

    fn handle_lan_word(&mut self, from: DaemonId, word: RouteMessage, now: Duration) {
        match word {
            RouteMessage::Beacon(asked)
                if self.lan.inlet(from).is_some() || self.lan.routers.len() < MAX_SIBLINGS =>
            {
                self.is_stirred |= self.lan.inlet(from).is_none();
                let (inlet, is_asked) =
                    (self.lan.routers.entry(from).or_default(), asked == Some(self.id.0));
                if is_asked || (asked.is_none() && inlet.is_overdue()) {
                    inlet.tell_again();
                    self.is_stirred = true;
                }
                // The router had given this daemon up, and its wants too.
                if is_asked && inlet.was_served {
                    self.doubt_edge(Edge::Lan(from), from, now);
                }
            }
            RouteMessage::InterestUpdate(wants) if self.lan.is_near(from) => {
                if wants.base.is_none() {
                    self.lan.declared = Declared::default();
                }
                let (heard, is_owed) = self.lan.askers.entry(from).or_default();
                *is_owed |= heard.handle(wants);
                self.is_stirred = true;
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

    fn handle_lan_piece(&mut self, from: DaemonId, mut piece: RouteFragment, now: Duration) {
        let edge = Edge::Lan(from);
        if !self.is_valid(&piece) {
            return;
        }
        if piece.to.is_some() {
            return self.handle_direct(edge, piece, now);
        }
        let earlier = piece.trail.split_last().map_or(&[][..], |(_, earlier)| earlier);
        if self.has_been_here(piece.source, earlier) {
            return;
        }
        let Some(inlet) = self.lan.routers.get(&from) else { return };
        if piece.content == FragmentContent::Unknown {
            self.handle_doubt(edge, piece, now);
        } else if let Some(subjects) = inlet.admit(&mut piece, self.round) {
            self.handle_piece(edge, subjects, piece, now);
        }
    }

    pub(super) fn beacon(&mut self, now: Duration) {
        if self.links.is_empty() {
            return;
        }
        if now >= self.lan.beacon_due {
            self.lan.beacon_due = now + HEARTBEAT;
            self.actions.push_back(say(None, &RouteMessage::Beacon(None)));
        }
        self.set_due(Some(self.lan.beacon_due));
    }
}
