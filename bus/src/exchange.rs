//! The ways that a parcel takes through a daemon, with no sockets and no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::{BusBatch, BusBatchError};
use tp_proto::bus::wire::Loss;
use tp_proto::bus::{DaemonId, Scope};

use crate::advisory::Advisory;
use crate::clients::{Clients, FullQueues, Hearers};
use crate::protocol::{Event, Protocol, Throttle};
use crate::rights::Granted;
use crate::routes::{Action, Breach, Routes};

/// Joins a daemon's programs to each other, to the network, and to the routes beyond it.
pub struct Exchange {
    pub clients: Clients,
    /// Absent on a bus for one host.
    pub protocol: Option<Protocol>,
    routes: Routes,
    id: DaemonId,
    /// How many messages it has sent to everyone. The protocol numbers them alike.
    sent: u64,
    /// Whether the protocol has been given anything since this was last reset.
    pub has_work: bool,
    advisories: u64,
    /// The queues that each other daemon has filled, for as long as it must wait for them.
    filled_by: BTreeMap<DaemonId, FullQueues>,
}

/// Why a program's parcel was not published.
#[derive(Debug)]
pub enum Rejection {
    Invalid(BusBatchError),
    /// This subject is not granted.
    Denied(String),
}

impl Exchange {
    pub fn new(id: DaemonId, protocol: Option<Protocol>) -> Self {
        let (clients, routes) = (Clients::default(), Routes::new(id));
        let filled_by = BTreeMap::new();
        Self { clients, protocol, routes, id, sent: 0, has_work: false, advisories: 0, filled_by }
    }

    /// Whether a parcel may be published now. One that stays on this host always may.
    pub fn has_room(&self, bus_batch: &BusBatch) -> bool {
        let stays = || {
            let first = BatchDecoder::default().next(bus_batch.batch()).ok().flatten();
            let scope = first.and_then(|it| Scope::of(it.topic.of(bus_batch.batch())).ok());
            let scope = bus_batch.addressee().map(|it| Scope::Daemon(it.daemon)).or(scope);
            scope == Some(Scope::Local) || scope == Some(Scope::Daemon(self.id))
        };
        self.protocol.as_ref().is_none_or(Protocol::has_room) || stays()
    }

    /// Takes a program's parcel, all of it or none.
    pub fn publish(
        &mut self,
        bus_batch: BusBatch,
        granted: &Granted,
        now: Duration,
    ) -> Result<(), Rejection> {
        let scope = self.routes.sieve.validate(&bus_batch).map_err(Rejection::Invalid)?;
        let to = if let Scope::Daemon(id) = scope { Some(id) } else { None };
        let is_reply = to.is_some() && bus_batch.addressee().is_none();
        let mut subjects = self.routes.sieve.open(&bus_batch).topics(bus_batch.batch());
        if let Some(subject) = subjects.find(|it| !is_reply && !granted.covers(it)) {
            return Err(Rejection::Denied(String::from_utf8_lossy(subject).into_owned()));
        }
        drop(subjects);
        let count = u64::from(bus_batch.count());
        self.clients.totals.published += count;
        if to.is_none_or(|to| to == self.id) {
            self.route(&bus_batch, to.is_some(), Hearers::All, now);
        }
        if scope != Scope::Local
            && to != Some(self.id)
            && !self.send(to, &bus_batch, now)
            && to.is_some_and(|to| !self.routes.send_direct(to, bus_batch, now))
        {
            self.clients.totals.undeliverable += count;
        }
        self.act(now);
        Ok(())
    }

    /// Gives whether the protocol has taken it.
    fn send(&mut self, to: Option<DaemonId>, bus_batch: &BusBatch, now: Duration) -> bool {
        if to.is_none() {
            self.routes.handle_sent(self.id, self.sent, bus_batch, now);
            self.sent += u64::from(bus_batch.count());
        }
        let is_taken =
            self.protocol.as_mut().is_some_and(|it| it.publish(to, bus_batch.clone(), now));
        self.has_work |= is_taken;
        is_taken
    }

    /// Passes on what the protocol has to tell.
    pub fn take_events(&mut self, now: Duration) {
        while let Some(event) = self.protocol.as_mut().and_then(Protocol::poll_event) {
            self.clients.take_filled();
            match event {
                Event::BusBatch(channel, number, ref bus_batch) if !bus_batch.is_carrier() => {
                    self.clients.totals.received += u64::from(bus_batch.count());
                    let new = match channel.is_direct {
                        true => Some(bus_batch.clone()),
                        false => self.routes.unheard(channel.peer.id, number, bus_batch),
                    };
                    new.inspect(|it| self.route(it, channel.is_direct, Hearers::All, now));
                }
                Event::Loss(channel, count) => {
                    let sender = Some(channel.peer.address.to_string());
                    let loss = Loss { is_slow: false, sender, count };
                    self.clients.lose(loss, channel.is_direct, now);
                }
                _ => {}
            }
            Advisory::of(&event).inspect(|advisory| self.advise(advisory, now));
            self.steer(now, |routes| routes.handle_event(&event, now));
            let filled = self.clients.take_filled();
            if let Event::BusBatch(channel, ..) = event
                && !filled.is_empty()
            {
                self.filled_by.entry(channel.peer.id).or_default().extend(filled);
            }
        }
    }

    /// Holds back the other daemons that must wait for subscribers here, and lets the rest go on.
    /// Gives whether any must wait.
    pub(crate) fn throttle_senders(&mut self, now: Duration) -> bool {
        let Self { clients, protocol: Some(protocol), filled_by, .. } = self else { return false };
        filled_by.retain(|_, queues| clients.must_wait_for(queues, now));
        let is_memory_short = clients.must_wait_for_memory(0, now);
        let throttle = match is_memory_short {
            true => Throttle::All,
            false => Throttle::Only(filled_by.keys().copied().collect()),
        };
        protocol.set_throttle(throttle, now);
        is_memory_short || !filled_by.is_empty()
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    /// Runs something on the routes, and does what follows from it.
    pub fn steer<T>(&mut self, now: Duration, action: impl FnOnce(&mut Routes) -> T) -> T {
        self.routes.watch(&self.clients);
        let result = action(&mut self.routes);
        self.act(now);
        result
    }

    /// Takes a frame of pieces from a link. It should wait until the protocol has room.
    pub fn handle_pieces(
        &mut self,
        peer: DaemonId,
        frame: Bytes,
        now: Duration,
    ) -> Result<(), Breach> {
        for piece in self.routes.open_frame(peer, frame, now)? {
            self.steer(now, |routes| routes.handle_link_piece(peer, piece, now));
        }
        Ok(())
    }

    /// When [`Self::advance_routes`] is next needed. Any other call may bring that forward.
    pub fn routes_deadline(&mut self) -> Option<Duration> {
        self.routes.watch(&self.clients);
        self.routes.deadline()
    }

    pub fn advance_routes(&mut self, now: Duration) {
        self.routes.watch(&self.clients);
        self.routes.advance(&self.clients, now);
        self.act(now);
    }

    fn act(&mut self, now: Duration) {
        while let Some(action) = self.routes.actions.pop_front() {
            match action {
                Action::Deliver { bus_batch, is_direct, hearers } => {
                    if hearers != Hearers::Participants {
                        self.clients.totals.received += u64::from(bus_batch.count());
                    }
                    self.route(&bus_batch, is_direct, hearers, now);
                }
                Action::Lose { source, count, is_direct } => {
                    let sender = Some(format!("daemon {source}"));
                    self.clients.lose(Loss { is_slow: false, sender, count }, is_direct, now);
                    self.advise(&Advisory::route_loss(source, count), now);
                }
                Action::Send(to, carrier) => _ = self.send(to, &carrier, now),
            }
        }
        self.routes.sieve.close();
    }

    pub(crate) fn advise(&mut self, advisory: &Advisory, now: Duration) {
        self.advisories += 1;
        let bus_batch = advisory.bus_batch(self.id, self.advisories);
        bus_batch.inspect(|bus_batch| self.route(bus_batch, false, Hearers::All, now));
    }

    /// Routes a parcel that is known to be valid.
    fn route(&mut self, bus_batch: &BusBatch, is_direct: bool, hearers: Hearers, now: Duration) {
        self.clients.route(bus_batch, self.routes.sieve.open(bus_batch), is_direct, hearers, now);
    }
}
