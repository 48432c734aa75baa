//! The state that all of a daemon's tasks share.

use std::cell::{Cell, RefCell, RefMut};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tp_net::Authenticator;
use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::stats::{BusStats, NetworkStats};
use tp_runtime::allocator;
use tp_runtime::server::MemoryBudget;

use crate::advisory::Advisory;
use crate::clients::FullQueues;
use crate::exchange::{Exchange, Rejection};
use crate::protocol::{Peer, Protocol};
use crate::rights::Granted;
use crate::sockets::Sockets;

/// For frames of an ordinary size that are half received, or wait for room on the network.
const INTAKE_BYTES: usize = 4 << 20;

/// How many ticks, which are seconds, lie between status advisories.
const STATUS_TICKS: u64 = 10;

/// How often one that waits for a subscriber looks whether that has turned out to be slow.
const RECHECK_TIME: Duration = Duration::from_millis(10);

const LONG_TIME: Duration = Duration::from_secs(3600);

pub(crate) struct Hub {
    pub id: DaemonId,
    pub authenticator: Authenticator,
    pub intake: MemoryBudget,
    /// Lets in one large frame at a time, so that none of those can hold up the ordinary ones.
    pub large_intake: MemoryBudget,
    /// Absent on a bus for one host.
    pub sockets: Option<Sockets>,
    pub is_stopping: watch::Sender<bool>,
    /// Wakes the network task, and publishers that wait for it.
    pub work: Notify,
    pub room: Notify,
    /// Wakes those that wait for subscribers, whenever one has taken something from its queue.
    pub drained: Notify,
    /// When the routes are next seen to, and what brings that forward.
    routes_due: Cell<Duration>,
    routes_stirred: Notify,
    pub started: Instant,
    /// Borrowed only between waits.
    state: RefCell<Exchange>,
    ticks: Cell<u64>,
    /// The messages taken in by the last tick, and between it and the one before.
    meter: Cell<(u64, u64)>,
}

/// The exchange, which wakes the tasks that it has given work once it is let go.
pub(crate) struct State<'a> {
    hub: &'a Hub,
    exchange: RefMut<'a, Exchange>,
}

impl Deref for State<'_> {
    type Target = Exchange;

    fn deref(&self) -> &Exchange {
        &self.exchange
    }
}

impl DerefMut for State<'_> {
    fn deref_mut(&mut self) -> &mut Exchange {
        &mut self.exchange
    }
}

impl Drop for State<'_> {
    fn drop(&mut self) {
        if std::mem::take(&mut self.exchange.has_work) {
            self.hub.work.notify_one();
        }
        if let Some(due) =
            self.exchange.routes_deadline().filter(|&it| it < self.hub.routes_due.get())
        {
            self.hub.routes_due.set(due);
            self.hub.routes_stirred.notify_one();
        }
    }
}

impl Hub {
    pub fn new(
        id: DaemonId,
        authenticator: Authenticator,
        network: Option<(Sockets, Protocol)>,
    ) -> Rc<Self> {
        let (sockets, protocol) = network.unzip();
        Rc::new(Self {
            id,
            authenticator,
            intake: MemoryBudget::new(INTAKE_BYTES),
            large_intake: MemoryBudget::new(0),
            sockets,
            is_stopping: watch::Sender::new(false),
            work: Notify::new(),
            room: Notify::new(),
            drained: Notify::new(),
            routes_due: Cell::default(),
            routes_stirred: Notify::new(),
            started: Instant::now(),
            state: Exchange::new(id, protocol).into(),
            ticks: Cell::new(0),
            meter: Cell::new((0, 0)),
        })
    }

    pub fn state(&self) -> State<'_> {
        State { hub: self, exchange: self.state.borrow_mut() }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits until there is room for a parcel: with the network's receivers, unless it stays on this
    /// host, and in the memory for subscribers' queues.
    pub async fn until_room(&self, bus_batch: &BusBatch) {
        self.until_room_for(bus_batch.bytes().len(), |state| state.has_room(bus_batch)).await;
    }

    /// The same for anything of this size.
    pub async fn until_room_for(&self, bytes: usize, has_network_room: impl Fn(&Exchange) -> bool) {
        loop {
            if !has_network_room(&self.state()) {
                self.room.notified().await;
            } else if self.state().clients.must_wait_for_memory(bytes, self.now()) {
                self.until_progress().await;
            } else {
                return;
            }
        }
    }

    /// Waits until each of these queues has room again, or its subscriber has proved slow.
    pub async fn until_drained(&self, queues: &mut FullQueues) {
        while !queues.is_empty() && self.state().clients.must_wait_for(queues, self.now()) {
            self.until_progress().await;
        }
    }

    /// Waits until a subscriber has taken something, or for a moment.
    pub async fn until_progress(&self) {
        let _ = timeout(RECHECK_TIME, self.drained.notified()).await;
    }

    /// Takes a program's parcel, all of it or none. Gives what its next one must wait for.
    pub fn publish(&self, bus_batch: BusBatch, granted: &Granted) -> Result<FullQueues, Rejection> {
        self.fill(|state, now| state.publish(bus_batch, granted, now))
    }

    /// Runs something that routes parcels, and gives the queues that it has filled.
    pub fn fill<E>(
        &self,
        action: impl FnOnce(&mut Exchange, Duration) -> Result<(), E>,
    ) -> Result<FullQueues, E> {
        let state = &mut *self.state();
        state.clients.take_filled();
        action(state, self.now())?;
        Ok(state.clients.take_filled())
    }

    /// Does what the routes have to do, for ever.
    pub async fn keep_routes(self: Rc<Self>) {
        loop {
            self.state().advance_routes(self.now());
            let due = self.state().routes_deadline().unwrap_or(self.now() + LONG_TIME);
            self.routes_due.set(due);
            let _ = timeout_at(self.started + due, self.routes_stirred.notified()).await;
        }
    }

    /// Passes on what the protocol has to tell.
    pub fn take_events(&self) {
        self.state().take_events(self.now());
    }

    /// Does what is due. Call it every second.
    pub fn tick(&self) {
        let state = &mut *self.state();
        self.sockets.iter().for_each(Sockets::check_mtu);
        if std::mem::take(&mut state.clients.largest_bytes) >= allocator::MAPPED_BYTES {
            allocator::release_free_pages();
        }
        let totals = state.clients.totals;
        let taken = totals.published + totals.received;
        self.meter.update(|(before, _)| (taken, taken - before));
        self.ticks.update(|it| it + 1);
        let slow = state.clients.take_slow().into_iter();
        let mut advisories: Vec<_> =
            slow.map(|(name, dropped)| Advisory::slow_consumer(name, dropped)).collect();
        if self.ticks.get().is_multiple_of(STATUS_TICKS) {
            let address = self
                .sockets
                .as_ref()
                .map_or(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0), |it| it.address);
            advisories.push(Advisory::status(Peer { id: self.id, address }, Some(totals)));
            let peers = state.protocol.iter().flat_map(Protocol::peers);
            advisories.extend(peers.map(|peer| Advisory::status(peer, None)));
        }
        advisories.iter().for_each(|advisory| state.advise(advisory, self.now()));
    }

    pub fn stats(&self) -> BusStats {
        let state = self.state();
        let network = |(sockets, protocol): (&Sockets, &Protocol)| -> NetworkStats {
            sockets.describe(protocol.stats(self.now()))
        };
        BusStats {
            messages_per_second: self.meter.get().1,
            totals: state.clients.totals,
            queued_bytes: state.clients.queued_bytes(),
            clients: state.clients.stats(),
            network: self.sockets.as_ref().zip(state.protocol.as_ref()).map(network),
            ..BusStats::default()
        }
    }
}
