//! The core of a daemon, which moves each batch between local programs, the multicast protocol and
//! the routes. It has no sockets and no clock, so the simulations run it too.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::{BusBatch, BusBatchError};
use tp_proto::bus::rendezvous::is_announcement;
use tp_proto::bus::wire::Loss;
use tp_proto::bus::{DaemonId, Scope};
use tp_proto::wire::Refusal;

use crate::advisory::Advisory;
use crate::authorization::Permissions;
use crate::clients::{Clients, FullQueues, Recipients};
use crate::protocol::{Event, Protocol, Throttle};
use crate::queues::Queues;
use crate::rendezvous::Directory;
use crate::routes::{Action, LinkError, Routes};

/// Joins a daemon's programs to each other, to the network, and to the routes beyond it.
pub struct Exchange {
    pub clients: Clients,
    /// Absent on a bus for one host.
    pub protocol: Option<Protocol>,
    routes: Routes,
    pub(crate) queues: Queues,
    pub(crate) directory: Directory,
    id: DaemonId,
    /// How many messages it has sent to everyone. The protocol numbers them alike.
    sent: u64,
    /// Whether the protocol has been given anything since this was last reset.
    pub has_work: bool,
    advisories: u64,
    /// The queues that each other daemon has filled, for as long as it must wait for them.
    filled_by: BTreeMap<DaemonId, FullQueues>,
}

/// Why a program's batch was not published.
#[derive(Debug)]
pub enum Rejection {
    Invalid(BusBatchError),
    /// This subject is not granted.
    Denied(String),
}

impl Exchange {
    pub fn new(id: DaemonId, protocol: Option<Protocol>) -> Self {
        let (clients, routes) = (Clients::default(), Routes::new(id));
        let (queues, filled_by) = (Queues::new(id), BTreeMap::new());
        Self {
            clients,
            protocol,
            routes,
            queues,
            directory: Directory::default(),
            id,
            sent: 0,
            has_work: false,
            advisories: 0,
            filled_by,
        }
    }

    /// Whether a batch may be published now. One that stays on this host always may.
    pub fn has_room(&self, batch: &BusBatch) -> bool {
        let stays = || {
            let first = BatchDecoder::default().next(batch.batch()).ok().flatten();
            let scope = first.and_then(|it| Scope::of(it.topic.of(batch.batch())).ok());
            let scope = batch.addressee().map(|it| Scope::Daemon(it.daemon)).or(scope);
            scope == Some(Scope::Local) || scope == Some(Scope::Daemon(self.id))
        };
        self.has_network_room() || stays()
    }

    pub(crate) fn has_network_room(&self) -> bool {
        self.protocol.as_ref().is_none_or(Protocol::has_room)
    }

    /// Publishes a program's batch, all of it or none. Returns false if it is certain that nothing
    /// which could reply will get it.
    pub fn publish(
        &mut self,
        batch: BusBatch,
        granted: &Permissions,
        now: Duration,
    ) -> Result<bool, Rejection> {
        let scope = self.routes.subject_filter.validate(&batch).map_err(Rejection::Invalid)?;
        let is_reply =
            matches!(scope, Scope::Daemon(_) | Scope::Session) && batch.addressee().is_none();
        let decoder = self.routes.subject_filter.decode(&batch);
        // Other daemons would take it for a Rendezvous session's, and send it that session's replies.
        if decoder.has_rendezvous() && batch.reply().is_some() {
            return Err(Rejection::Invalid(BusBatchError::Encoding));
        }
        // A router's user may be granted announcements, but only daemons make them.
        let is_denied = |it: &&[u8]| !is_reply && (!granted.covers(it) || is_announcement(it));
        if let Some(subject) = decoder.topics(batch.batch()).find(is_denied) {
            return Err(Rejection::Denied(String::from_utf8_lossy(subject).into_owned()));
        }
        Ok(self.dispatch(batch, scope, now))
    }

    /// Publishes a batch whose subjects have been checked against its sender's grant already.
    pub(crate) fn publish_granted(&mut self, batch: BusBatch, now: Duration) -> bool {
        let scope = self.routes.subject_filter.validate(&batch);
        scope.is_ok_and(|scope| self.dispatch(batch, scope, now))
    }

    /// Tells the other daemons where this one's Rendezvous sessions are.
    pub(crate) fn announce_sessions(&mut self, now: Duration) {
        if self.protocol.as_ref().is_some_and(Protocol::has_room) {
            self.directory.announcements().iter().for_each(|it| _ = self.send(None, it, now));
            self.settle(now);
        }
    }

    fn dispatch(&mut self, batch: BusBatch, scope: Scope, now: Duration) -> bool {
        if scope == Scope::Session {
            let (batches, unknown) = self.directory.resolve(&batch);
            self.clients.totals.published += unknown;
            self.clients.totals.undeliverable += unknown;
            return batches.into_iter().fold(false, |any, it| self.publish_granted(it, now) | any);
        }
        let to = if let Scope::Daemon(id) = scope { Some(id) } else { None };
        let count = program_messages(&batch, self.routes.subject_filter.decode(&batch));
        self.clients.totals.published += count;
        let mut may_be_answered = match to {
            None => self.route(&batch, false, Recipients::AllAndDispatchers, now),
            Some(to) => to == self.id && self.route(&batch, true, Recipients::All, now),
        };
        if scope != Scope::Local && to != Some(self.id) {
            let has_left = self.forward(to, batch, now);
            self.clients.totals.undeliverable += if to.is_some() && !has_left { count } else { 0 };
            may_be_answered |= has_left;
        }
        self.settle(now);
        may_be_answered
    }

    /// Sends a batch by the network or the routes. Returns false if it cannot reach another daemon.
    fn forward(&mut self, to: Option<DaemonId>, batch: BusBatch, now: Duration) -> bool {
        self.send(to, &batch, now)
            || match to {
                Some(to) => self.routes.send_direct(to, batch, now),
                None => self.routes.has_links(),
            }
    }

    /// Makes a client that has no filters yet a member of a queue group.
    pub fn join_queue(&mut self, queue: &str, client: u32) -> Result<(), Refusal> {
        self.queues.join(queue, client, &mut self.clients)
    }

    /// Removes a client, and tells its queue group if it has one.
    pub fn leave(&mut self, client: u32, now: Duration) {
        self.queues.leave(client, &mut self.clients, now);
        self.clients.leave(client);
        self.settle(now);
    }

    /// Hands all that waits for queue groups to their members on other hosts.
    pub fn stop_queues(&mut self, now: Duration) {
        self.queues.stop(&mut self.clients, now);
        self.settle(now);
        self.advise_queue_losses(now);
    }

    /// Call it every second.
    pub fn advise_queue_losses(&mut self, now: Duration) {
        for loss in self.queues.take_losses() {
            self.clients.totals.queue_losses += 1;
            self.advise(&Advisory::queue_loss(loss), now);
        }
    }

    /// Does all that the routes and the queue groups have been given to do. Call it after a client
    /// has changed its filters or taken messages.
    pub fn settle(&mut self, now: Duration) {
        self.apply_route_actions(now);
        while self.queues.deadline().is_some() {
            let has_room = self.has_network_room();
            let batches = self.queues.advance(&mut self.clients, has_room, now);
            if batches.is_empty() {
                return;
            }
            // What cannot be sent is missed by its member's daemon, or outlives the member's lease.
            batches.into_iter().for_each(|(to, batch)| _ = self.forward(to, batch, now));
            self.apply_route_actions(now);
        }
    }

    /// Hands a valid batch from another daemon to the queue groups or to the programs.
    fn receive(
        &mut self,
        source: DaemonId,
        batch: &BusBatch,
        is_direct: bool,
        recipients: Recipients,
        now: Duration,
    ) {
        let decoder = self.routes.subject_filter.decode(batch);
        if decoder.has_rendezvous() {
            self.directory.learn(batch, self.id);
        }
        let count = program_messages(batch, decoder);
        let is_first_copy = recipients != Recipients::Participants;
        let is_control = is_first_copy
            && self.queues.handle_batch(source, batch, decoder, &mut self.clients, now);
        if is_first_copy {
            self.clients.totals.received += count.saturating_sub(is_control.into());
        }
        if !is_control {
            self.route(batch, is_direct, recipients, now);
        }
    }

    /// Tells the programs that messages from another daemon are missing.
    fn lose(&mut self, source: DaemonId, loss: Loss, is_direct: bool, now: Duration) {
        if !is_direct {
            self.queues.handle_loss(source);
        }
        self.clients.lose(loss, is_direct, now);
    }

    /// Sends a batch on the network. Returns whether the protocol accepted it.
    fn send(&mut self, to: Option<DaemonId>, batch: &BusBatch, now: Duration) -> bool {
        if to.is_none() {
            self.routes.handle_sent(self.id, self.sent, batch, now);
            self.sent += u64::from(batch.count());
        }
        let is_taken = self.protocol.as_mut().is_some_and(|it| it.publish(to, batch.clone(), now));
        self.has_work |= is_taken;
        is_taken
    }

    /// Passes the protocol's events to the subscribers and the routes.
    pub fn take_events(&mut self, now: Duration) {
        while let Some(event) = self.protocol.as_mut().and_then(Protocol::poll_event) {
            self.clients.take_filled();
            match event {
                Event::BusBatch(channel, number, ref batch) if !batch.is_carrier() => {
                    let new = match channel.is_direct {
                        true => Some(batch.clone()),
                        false => self.routes.undelivered_part(channel.peer.id, number, batch),
                    };
                    let (source, is_direct) = (channel.peer.id, channel.is_direct);
                    new.inspect(|it| self.receive(source, it, is_direct, Recipients::All, now));
                }
                Event::Loss(channel, count) => {
                    let sender = Some(channel.peer.address.to_string());
                    let loss = Loss { sender, count, ..Loss::default() };
                    self.lose(channel.peer.id, loss, channel.is_direct, now);
                }
                Event::Arrived(_) => {
                    self.queues.handle_arrival();
                    self.directory.has_arrival = true;
                }
                _ => {}
            }
            Advisory::of(&event).inspect(|advisory| self.advise(advisory, now));
            self.with_routes(now, |routes| routes.handle_event(&event, now));
            let filled = self.clients.take_filled();
            if let Event::BusBatch(channel, ..) = event
                && !filled.is_empty()
            {
                self.filled_by.entry(channel.peer.id).or_default().extend(filled);
            }
        }
        // The network may have room again for what the queue groups hold.
        self.settle(now);
    }

    /// Applies backpressure to the daemons that have filled queues here, and releases the others.
    /// Returns whether any is still throttled.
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

    /// Calls `action` on the routes, and then carries out the actions that they have queued.
    pub fn with_routes<T>(&mut self, now: Duration, action: impl FnOnce(&mut Routes) -> T) -> T {
        self.routes.watch(&self.clients);
        let result = action(&mut self.routes);
        self.settle(now);
        result
    }

    /// Handles a frame of fragments from a link. First wait until the protocol has room.
    pub fn handle_fragments(
        &mut self,
        peer: DaemonId,
        frame: Bytes,
        now: Duration,
    ) -> Result<(), LinkError> {
        for fragment in self.routes.decode_frame(peer, frame, now)? {
            self.with_routes(now, |routes| routes.handle_link_fragment(peer, fragment, now));
        }
        Ok(())
    }

    /// When [`Self::advance_timers`] is next needed. Any other call may bring that forward.
    pub fn timers_deadline(&mut self) -> Option<Duration> {
        self.routes.watch(&self.clients);
        [self.routes.deadline(), self.queues.deadline()].into_iter().flatten().min()
    }

    pub fn advance_timers(&mut self, now: Duration) {
        self.routes.watch(&self.clients);
        self.routes.advance(&self.clients, now);
        self.settle(now);
    }

    fn apply_route_actions(&mut self, now: Duration) {
        while let Some(action) = self.routes.actions.pop_front() {
            match action {
                Action::Deliver { source, batch, is_direct, recipients } => {
                    self.receive(source, &batch, is_direct, recipients, now);
                }
                Action::Lose { source, count, is_direct } => {
                    let sender = Some(format!("daemon {source}"));
                    self.lose(source, Loss { sender, count, ..Loss::default() }, is_direct, now);
                    self.advise(&Advisory::route_loss(source, count), now);
                }
                Action::Send(to, carrier) => _ = self.send(to, &carrier, now),
            }
        }
        self.routes.subject_filter.release();
    }

    pub(crate) fn advise(&mut self, advisory: &Advisory, now: Duration) {
        self.advisories += 1;
        let batch = advisory.bus_batch(self.id, self.advisories);
        batch.inspect(|batch| _ = self.route(batch, false, Recipients::All, now));
    }

    /// Routes a batch that is known to be valid.
    fn route(
        &mut self,
        batch: &BusBatch,
        is_direct: bool,
        recipients: Recipients,
        now: Duration,
    ) -> bool {
        let decoder = self.routes.subject_filter.decode(batch);
        self.clients.route(batch, decoder, is_direct, recipients, now)
    }
}

/// How many messages a batch counts as, which `decoder` has just decoded. Announcements are none.
fn program_messages(batch: &BusBatch, decoder: &BatchDecoder) -> u64 {
    let is_announced = decoder.topics(batch.batch()).next().is_some_and(is_announcement);
    if is_announced { 0 } else { batch.count().into() }
}
