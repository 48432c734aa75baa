//! The state that all of a daemon's tasks share: the exchange, the sockets, the memory budgets and
//! the wake-up signals. Publishers wait here when there is backpressure.

use std::cell::{Cell, RefCell, RefMut};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tp_net::{Authenticator, LocalServer};
use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::stats::BusStats;
use tp_runtime::allocator;
use tp_runtime::config::bus::BusKey;
use tp_runtime::server::MemoryBudget;

use crate::advisory::Advisory;
use crate::authorization::Permissions;
use crate::clients::FullQueues;
use crate::encryption::Encryption;
use crate::exchange::{Exchange, Rejection};
use crate::protocol::{Peer, Protocol};
use crate::routes::Routes;
use crate::sockets::Sockets;

/// The memory for frames of ordinary size that are half received, or wait for room on the network.
const FRAME_BUDGET_BYTES: usize = 4 << 20;

/// A small frame needs no shared memory budget, so it waits for no other program. A large frame
/// waits only for other large ones.
pub(crate) const SMALL_FRAME_BYTES: usize = 4 << 10;
const LARGE_FRAME_BYTES: usize = 1 << 20;

/// How many connections may have shared memory, of which each takes a megabyte.
const MAX_LOCAL_CONNECTIONS: usize = 64;

/// How many ticks, which are seconds, lie between status advisories.
const STATUS_TICKS: u64 = 10;

/// How often a waiting publisher checks whether the subscriber has turned out to be slow.
const RECHECK_TIME: Duration = Duration::from_millis(10);

const LONG_TIME: Duration = Duration::from_secs(3600);

pub(crate) struct DaemonContext {
    pub id: DaemonId,
    pub authenticator: Authenticator,
    pub local: LocalServer,
    pub frame_budget: MemoryBudget,
    /// Lets in one large frame at a time, so that none of those can hold up the ordinary ones.
    large_frame_budget: MemoryBudget,
    /// Absent on a bus for one host.
    pub sockets: Option<Sockets>,
    pub encryption: Option<RefCell<Encryption>>,
    pub is_stopping: watch::Sender<bool>,
    /// `work` wakes the network task, and `room` wakes the publishers that wait for it.
    pub work: Notify,
    pub room: Notify,
    /// Wakes waiting publishers whenever a subscriber has taken something from its queue.
    pub drained: Notify,
    /// When the exchange's timer next fires. `timers_wake` signals that this has moved earlier.
    timers_due: Cell<Duration>,
    timers_wake: Notify,
    pub started: Instant,
    /// Never borrowed across an `await`.
    exchange: RefCell<Exchange>,
    ticks: Cell<u64>,
    /// The total of messages at the last tick, and how many came in the second before it.
    throughput: Cell<(u64, u64)>,
}

/// A borrow of the exchange. Dropping it wakes the tasks that have been given work meanwhile.
pub(crate) struct ExchangeGuard<'a> {
    context: &'a DaemonContext,
    exchange: RefMut<'a, Exchange>,
}

impl Deref for ExchangeGuard<'_> {
    type Target = Exchange;

    fn deref(&self) -> &Exchange {
        &self.exchange
    }
}

impl DerefMut for ExchangeGuard<'_> {
    fn deref_mut(&mut self) -> &mut Exchange {
        &mut self.exchange
    }
}

impl Drop for ExchangeGuard<'_> {
    fn drop(&mut self) {
        let Self { context, exchange } = self;
        if std::mem::take(&mut exchange.has_work) {
            context.work.notify_one();
        }
        if std::mem::take(&mut exchange.queues.has_drained) {
            context.drained.notify_waiters();
        }
        if let Some(due) = exchange.timers_deadline().filter(|&it| it < context.timers_due.get()) {
            context.timers_due.set(due);
            context.timers_wake.notify_one();
        }
    }
}

impl DaemonContext {
    pub fn new(
        id: DaemonId,
        authenticator: Authenticator,
        network: Option<(Sockets, Protocol)>,
        spin: Duration,
    ) -> Rc<Self> {
        let (sockets, protocol) = network.unzip();
        Rc::new(Self {
            id,
            authenticator,
            local: LocalServer::new(MAX_LOCAL_CONNECTIONS, spin),
            frame_budget: MemoryBudget::new(FRAME_BUDGET_BYTES),
            large_frame_budget: MemoryBudget::new(0),
            encryption: sockets.as_ref().map(|it| Encryption::new(it.address, it.everyone).into()),
            sockets,
            is_stopping: watch::Sender::new(false),
            work: Notify::new(),
            room: Notify::new(),
            drained: Notify::new(),
            timers_due: Cell::default(),
            timers_wake: Notify::new(),
            started: Instant::now(),
            exchange: Exchange::new(id, protocol).into(),
            ticks: Cell::new(0),
            throughput: Cell::new((0, 0)),
        })
    }

    pub fn set_keys(&self, keys: Vec<BusKey>) {
        if let Some((encryption, sockets)) = self.encryption.as_ref().zip(self.sockets.as_ref()) {
            encryption.borrow_mut().set_keys(keys);
            let room = encryption.borrow().room(sockets.datagram_bytes());
            self.exchange().protocol.iter_mut().for_each(|it| it.set_datagram_bytes(room));
        }
    }

    pub fn exchange(&self) -> ExchangeGuard<'_> {
        ExchangeGuard { context: self, exchange: self.exchange.borrow_mut() }
    }

    /// Calls `action` on the routes, with the present time.
    pub fn with_routes<T>(&self, action: impl FnOnce(&mut Routes, Duration) -> T) -> T {
        let now = self.now();
        self.exchange().with_routes(now, |routes| action(routes, now))
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits until there is room for a batch: with the network's receivers, unless it stays on this
    /// host, and in the memory for subscribers' queues.
    pub async fn until_room(&self, batch: &BusBatch) {
        self.until_room_for(batch.bytes().len(), |exchange| exchange.has_room(batch)).await;
    }

    /// As [`Self::until_room`], for any data of this size.
    pub async fn until_room_for(&self, bytes: usize, has_network_room: impl Fn(&Exchange) -> bool) {
        loop {
            if !has_network_room(&self.exchange()) {
                self.room.notified().await;
            } else if self.exchange().clients.must_wait_for_memory(bytes, self.now()) {
                self.until_progress().await;
            } else {
                return;
            }
        }
    }

    /// Waits until each of these queues has room again, or its subscriber has proved slow.
    pub async fn until_drained(&self, queues: &mut FullQueues) {
        while !queues.is_empty() && self.exchange().clients.must_wait_for(queues, self.now()) {
            self.until_progress().await;
        }
    }

    /// Waits until a subscriber has taken something, or for a moment.
    pub async fn until_progress(&self) {
        let _ = timeout(RECHECK_TIME, self.drained.notified()).await;
    }

    /// Publishes a program's batch, all of it or none. Returns the queues that it has filled, which
    /// its next batch must wait for.
    pub fn publish(&self, batch: BusBatch, granted: &Permissions) -> Result<FullQueues, Rejection> {
        let (published, filled) = self.fill(|exchange, now| exchange.publish(batch, granted, now));
        published.map(|_| filled)
    }

    /// Runs something that routes batches, and also returns the queues that it has filled.
    pub fn fill<T>(&self, action: impl FnOnce(&mut Exchange, Duration) -> T) -> (T, FullQueues) {
        let exchange = &mut *self.exchange();
        exchange.clients.take_filled();
        (action(exchange, self.now()), exchange.clients.take_filled())
    }

    /// The shared budget for a frame that is not small.
    pub fn frame_budget_for(&self, bytes: usize) -> &MemoryBudget {
        if bytes < LARGE_FRAME_BYTES { &self.frame_budget } else { &self.large_frame_budget }
    }

    /// Runs the timers of the routes and the queue groups, and never returns.
    pub async fn run_timers(self: Rc<Self>) {
        loop {
            self.exchange().advance_timers(self.now());
            let due = self.exchange().timers_deadline().unwrap_or(self.now() + LONG_TIME);
            self.timers_due.set(due);
            let _ = timeout_at(self.started + due, self.timers_wake.notified()).await;
        }
    }

    /// Updates the stats and publishes the periodic advisories. Call it every second.
    pub fn tick(&self) {
        let exchange = &mut *self.exchange();
        self.sockets.iter().for_each(Sockets::check_mtu);
        if std::mem::take(&mut exchange.clients.largest_bytes) >= allocator::MAPPED_BYTES {
            allocator::release_free_pages();
        }
        let totals = exchange.clients.totals;
        let taken = totals.published + totals.received;
        self.throughput.update(|(before, _)| (taken, taken - before));
        self.ticks.update(|it| it + 1);
        exchange.clients.check_progress();
        exchange.advise_queue_losses(self.now());
        if let Some((subject, error)) = exchange.clients.unconverted.take() {
            tracing::warn!(
                subject,
                "lost a message between Rendezvous and native programs: {error}"
            );
        }
        if exchange.directory.has_arrival || self.ticks.get().is_multiple_of(STATUS_TICKS) {
            exchange.announce_sessions(self.now());
        }
        let slow = exchange.clients.take_slow().into_iter();
        let mut advisories: Vec<_> =
            slow.map(|(name, dropped)| Advisory::slow_consumer(name, dropped)).collect();
        if self.ticks.get().is_multiple_of(STATUS_TICKS) {
            let loopback = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);
            let address = self.sockets.as_ref().map_or(loopback, |it| it.address);
            advisories.push(Advisory::status(Peer { id: self.id, address }, Some(totals)));
            let peers = exchange.protocol.iter().flat_map(Protocol::peers);
            advisories.extend(peers.map(|peer| Advisory::status(peer, None)));
        }
        advisories.iter().for_each(|advisory| exchange.advise(advisory, self.now()));
    }

    pub fn stats(&self) -> BusStats {
        let exchange = self.exchange();
        let network = self.sockets.as_ref().zip(exchange.protocol.as_ref());
        let network = network.map(|(sockets, it)| sockets.describe(it.stats(self.now())));
        let network = network.zip(self.encryption.as_ref());
        BusStats {
            messages_per_second: self.throughput.get().1,
            totals: exchange.clients.totals,
            queued_bytes: exchange.clients.queued_bytes(),
            clients: exchange.clients.stats(),
            network: network.map(|(stats, it)| it.borrow().describe(stats, self.now())),
            ..BusStats::default()
        }
    }
}
