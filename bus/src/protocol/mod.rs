//! Reliable multicast over UDP, based on NAKs, as a state machine with no sockets and no clock.
//!
//! `publish` and `handle_datagram` take input. [`Protocol::advance`] does what is due by
//! [`Protocol::deadline`]. The `poll_*` methods return output, and must be drained after each of
//! those calls. Time is measured from the daemon's start.
//!
//! A daemon sends on one [channel](tp_proto::bus::datagram) to everyone, and on one to each daemon
//! that it replies to. All channels work alike:
//!
//! | Step | Sender | Receiver |
//! |---|---|---|
//! | Joining | says where to begin (`sender`) | joins on first hearing it (`source`) |
//! | Sending | splits batches into datagrams (`send_buffer`) | reassembles them (`batch_assembler`) |
//! | Flow control | stays within each window (`flow_control`) | reports progress and window (`receiver`) |
//! | Repair | retransmits within a budget (`retransmit_handler`) | sends NAKs (`loss_detector`) |
//! | Loss | says where to resume, and so how many messages are gone | reports them, in order |

mod batch_assembler;
mod flow_control;
mod fragmentation;
mod inbound;
mod large_batches;
mod loss_detector;
mod outbound;
mod receiver;
mod retransmit_handler;
mod send_buffer;
mod sender;
mod source;
mod stats;
mod timers;

use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;
use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::datagram::{self, Body, Head};
use tp_proto::bus::stats::NetworkCounts;

pub use self::flow_control::IsolationReason;
use self::inbound::Inbound;
pub use self::inbound::{HELD_BYTES, MAX_SOURCES};
use self::outbound::Outbound;
pub use self::retransmit_handler::{REPAIR_BURST, REPAIRS_PER_SECOND};
use self::source::Source;

/// How much may wait for the receivers' windows before publishers wait too.
const BACKLOG_BYTES: usize = 1 << 20;

/// How long a stopping daemon goes on retransmitting. The minimum lets a receiver that has only
/// just heard of it join.
const LEAST_LINGER: Duration = Duration::from_millis(100);
const MOST_LINGER: Duration = Duration::from_secs(5);

/// A daemon that is called this long after its deadline was not running meanwhile.
const STALL_TIME: Duration = Duration::from_millis(250);

/// How many datagrams beyond a gap a receiver holds.
fn span(datagram_bytes: usize) -> u64 {
    ((6 << 20) / datagram_bytes) as u64
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The group or the broadcast address.
    pub everyone: SocketAddrV4,
    /// The most that a datagram holds, until [`Protocol::set_datagram_bytes`] says otherwise.
    pub datagram_bytes: usize,
    /// The size of a socket's receive buffer.
    pub buffer_bytes: usize,
    pub reliability: Duration,
    pub reliability_bytes: usize,
}

/// Another daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub id: DaemonId,
    pub address: SocketAddrV4,
}

/// The channel that a batch or a loss arrived on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel {
    pub peer: Peer,
    /// Whether it is for this daemon alone.
    pub is_direct: bool,
}

/// Why a daemon is considered gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Stopped,
    /// It has not been heard for its reliability interval.
    Silent,
    /// Another has started at its address.
    Replaced,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The channel's next batch, which has been validated, and the number of its first message.
    BusBatch(Channel, u64, BusBatch),
    /// This many of the channel's messages are missing at this point. With `None`, an unknown
    /// number may be.
    Loss(Channel, Option<u64>),
    Arrived(Peer),
    Left(Peer, Departure),
    /// A receiver is no longer waited for.
    Isolated(Peer, IsolationReason),
    Readmitted(Peer),
}

/// The daemons whose messages the subscribers here have no room for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Throttle {
    Only(BTreeSet<DaemonId>),
    All,
}

impl Throttle {
    fn covers(&self, id: DaemonId) -> bool {
        match self {
            Self::Only(ids) => ids.contains(&id),
            Self::All => true,
        }
    }
}

/// Datagrams for one address, end to end.
#[derive(Clone, Debug)]
pub struct Transmit {
    pub to: SocketAddrV4,
    pub bytes: Bytes,
    /// The size of each datagram but the last, which may be shorter.
    pub datagram_bytes: usize,
}

#[derive(Default)]
struct Output {
    transmits: VecDeque<Transmit>,
    events: VecDeque<Event>,
    counts: NetworkCounts,
}

impl Output {
    fn send(&mut self, to: SocketAddrV4, head: Head, body: &Body<'_>) {
        let mut bytes = Vec::with_capacity(128);
        head.encode(body, &mut bytes);
        self.send_run(to, bytes.len(), bytes.into());
    }

    fn send_run(&mut self, to: SocketAddrV4, datagram_bytes: usize, bytes: Bytes) {
        self.transmits.push_back(Transmit { to, bytes, datagram_bytes });
    }

    fn lose(&mut self, channel: Channel, count: Option<u64>) {
        self.counts.losses += 1;
        self.counts.lost_messages = self.counts.lost_messages.saturating_add(count.unwrap_or(0));
        self.events.push_back(Event::Loss(channel, count));
    }
}

/// One daemon's end of the network.
pub struct Protocol {
    id: DaemonId,
    inbound: Inbound,
    outbound: Outbound,
    out: Output,
    /// The latest time that it has been given.
    now: Duration,
    /// When it began to stop.
    stopping: Option<Duration>,
    /// When it last answered a join.
    welcomed: Duration,
}

impl Protocol {
    /// The id, which is not 0, and both seeds must be random.
    pub fn new(id: DaemonId, settings: Settings, seeds: [u64; 2]) -> Self {
        Self {
            id,
            inbound: Inbound::new(id, settings, seeds[0]),
            outbound: Outbound::new(id, settings, seeds[1]),
            out: Output::default(),
            now: Duration::ZERO,
            stopping: None,
            welcomed: Duration::ZERO,
        }
    }

    /// Whether publishers may go on.
    pub fn has_room(&self) -> bool {
        self.outbound.backlog_bytes < BACKLOG_BYTES
    }

    /// Sets the datagram size after a change of MTU. What has been sent keeps its size.
    pub fn set_datagram_bytes(&mut self, bytes: usize) {
        (self.inbound.settings.datagram_bytes, self.outbound.datagram_bytes) = (bytes, bytes);
    }

    /// Shrinks these daemons' windows to almost nothing, and restores those of the others.
    pub fn set_throttle(&mut self, throttle: Throttle, now: Duration) {
        if throttle != self.inbound.throttle {
            let now = self.tick(now);
            self.inbound.set_throttle(throttle, now, &mut self.out);
        }
    }

    /// Queues a batch for everyone, or for one daemon. Returns false if that daemon has ended or
    /// was never heard of, or if this one is stopping.
    pub fn publish(&mut self, to: Option<DaemonId>, batch: BusBatch, now: Duration) -> bool {
        let now = self.tick(now);
        let peer = match to.map(|id| self.inbound.daemon(id)) {
            _ if self.stopping.is_some() => return false,
            Some(Some(source)) if !source.has_ended() => Some(source.channel.peer),
            Some(_) => return false,
            None => None,
        };
        self.outbound.publish(peer, batch, now);
        true
    }

    pub fn handle_datagram(&mut self, from: SocketAddrV4, bytes: &[u8], now: Duration) {
        // All that it sends to everyone comes back to it.
        if datagram::is_from(bytes, self.id) {
            return;
        }
        let now = self.tick(now);
        let is_accepted = match datagram::decode(bytes) {
            Ok((head, body)) if head.to.is_none_or(|to| to == self.id) => {
                self.handle(Peer { id: head.from, address: from }, head.channel, &body, now)
            }
            _ => false,
        };
        self.out.counts.received += u64::from(is_accepted);
        self.out.counts.rejected += u64::from(!is_accepted);
    }

    /// Returns false if the datagram cannot be from that daemon.
    fn handle(&mut self, peer: Peer, channel: u32, body: &Body<'_>, now: Duration) -> bool {
        let out = &mut self.out;
        match body {
            Body::Join(join) => {
                let is_welcome = self.outbound.handle_join(peer, channel, *join, now, out);
                self.welcomed = if is_welcome { now } else { self.welcomed };
                is_welcome
            }
            // A late status from a daemon that has ended would make the sender wait for it again.
            Body::Status(_) if self.inbound.daemon(peer.id).is_some_and(Source::has_ended) => true,
            Body::Status(status) => self.outbound.handle_status(peer, channel, status, now, out),
            _ if self.stopping.is_none() => self.inbound.handle(peer, channel, body, now, out),
            _ if self.inbound.daemon(peer.id).is_some_and(|it| it.channel.peer != peer) => false,
            // Otherwise two that stop together would each wait for the other's final status.
            Body::Heartbeat(heartbeat) if heartbeat.is_last => {
                self.outbound.remove_receiver(peer.id);
                true
            }
            _ => true,
        }
    }

    /// Returns the time, which never runs backwards, though a caller may have read it a while ago.
    fn tick(&mut self, now: Duration) -> Duration {
        if now > self.now + STALL_TIME && self.deadline().is_some_and(|due| now > due + STALL_TIME)
        {
            self.outbound.excuse_stall(now);
        }
        self.now = self.now.max(now);
        self.now
    }

    /// When [`Self::advance`] is next needed. That may be now.
    pub fn deadline(&self) -> Option<Duration> {
        let inbound = self.inbound.deadline().filter(|_| self.stopping.is_none());
        [inbound, self.outbound.deadline()].into_iter().flatten().min()
    }

    pub fn advance(&mut self, now: Duration) {
        let now = self.tick(now);
        match self.stopping {
            None => self.inbound.advance(now, &mut self.out),
            Some(_) => self.outbound.announce_stop(),
        }
        let is_here = |id| self.inbound.daemon(id).map(|it| it.gone.is_none());
        self.outbound.advance(now, is_here, &mut self.out);
    }

    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        self.out.transmits.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        let event = self.out.events.pop_front()?;
        match event {
            Event::Left(peer, Departure::Stopped | Departure::Replaced) => {
                self.outbound.remove_receiver(peer.id)
            }
            Event::Arrived(peer) => self.outbound.wake(peer.id),
            _ => {}
        }
        Some(event)
    }

    /// Stops accepting and receiving batches, and tells the other daemons that no more are coming.
    pub fn stop(&mut self, now: Duration) {
        let now = self.tick(now);
        self.stopping.get_or_insert(now);
        self.outbound.announce_stop();
    }

    /// Whether a stopping daemon has lingered long enough.
    pub fn is_finished(&self, now: Duration) -> bool {
        let now = now.max(self.now);
        self.stopping.is_some_and(|since| {
            let is_quiet = now - since.max(self.welcomed) >= LEAST_LINGER;
            (is_quiet && self.outbound.is_finished(since, now)) || now - since >= MOST_LINGER
        })
    }

    /// The memory that received datagrams take.
    pub fn held_bytes(&self) -> usize {
        self.inbound.held_bytes
    }

    /// The daemons that are being heard.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        let here = self.inbound.sources().filter(|it| it.gone.is_none() && it.receiver.is_some());
        here.filter(|it| !it.channel.is_direct).map(|it| it.channel.peer)
    }
}
