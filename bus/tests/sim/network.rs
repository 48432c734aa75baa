//! A network of hosts on a virtual clock. It knows nothing of what its datagrams hold.
//!
//! A host runs its [`Node`] as a daemon's network task does: it reads some datagrams, does what is
//! due, and sends. That takes time, during which more datagrams fill its sockets' buffers. So a
//! sender can overrun a receiver here, as on a real network.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

const PORT: u16 = 7310;
pub const EVERYONE: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 1, 1, 1), PORT);
const FIRST_HOST: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();

/// How many datagrams a host reads from each socket in one turn.
const BATCH: usize = 32;

/// What the kernel charges a buffer for a datagram beyond its bytes.
const OVERHEAD_BYTES: usize = 800;

/// A node that asks for so many turns running, and does nothing in them, would spin a processor.
const MOST_IDLE_TURNS: u32 = 100;

pub fn address(host: usize) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::from_bits(FIRST_HOST + host as u32), PORT)
}

/// A state machine on a host. Its times are the network's.
pub trait Node {
    fn receive(&mut self, datagram: &Datagram, now: Duration);
    /// Does what is due, and gives each datagram that it sends.
    fn advance(&mut self, now: Duration, send: &mut dyn FnMut(SocketAddrV4, Bytes));
    fn deadline(&self) -> Option<Duration>;
}

#[derive(Clone)]
pub struct Datagram {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    pub sent: Duration,
    pub bytes: Bytes,
}

/// What happens to the datagrams on their way to one host.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The shares that are lost, that come twice, and that come up to `lateness` late.
    pub loss: f64,
    pub repeats: f64,
    pub stragglers: f64,
    pub lateness: Duration,
    pub delay: Duration,
    /// How long the host takes over each that it reads, and each that it sends.
    pub read_time: Duration,
    pub send_time: Duration,
    pub buffer_bytes: usize,
}

impl Default for Link {
    fn default() -> Self {
        Self {
            loss: 0.0,
            repeats: 0.0,
            stragglers: 0.0,
            lateness: Duration::from_millis(3),
            delay: Duration::from_micros(100),
            read_time: Duration::from_micros(2),
            send_time: Duration::from_micros(12),
            buffer_bytes: 4 << 20,
        }
    }
}

#[derive(Default)]
struct Socket {
    buffer: VecDeque<Datagram>,
    buffered_bytes: usize,
}

struct Host<N> {
    node: Option<N>,
    link: Link,
    /// One for what is sent to it alone, and one for what is sent to everyone.
    sockets: [Socket; 2],
    busy_until: Duration,
    turn: Option<Duration>,
    idle_turns: u32,
}

/// Counts of datagrams.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub sent: u64,
    pub lost: u64,
    pub repeated: u64,
    pub late: u64,
    /// They met a full buffer.
    pub overflowed: u64,
}

/// Given a datagram and the host that it is bound for, says whether it is dropped.
type Filter = Box<dyn FnMut(&Datagram, usize) -> bool>;

pub struct Network<N> {
    pub now: Duration,
    pub traffic: Traffic,
    /// The pairs of hosts between which nothing passes, from the first to the second.
    pub cuts: BTreeSet<(usize, usize)>,
    pub filter: Option<Filter>,
    hosts: Vec<Host<N>>,
    turns: BTreeSet<(Duration, usize)>,
    /// By time of arrival, and then in the order sent.
    in_flight: BTreeMap<(Duration, u64), (usize, Datagram)>,
    copies: u64,
    random: Rng,
}

impl<N: Node> Network<N> {
    pub fn new(hosts: usize, seed: u64) -> Self {
        let host = |_| Host {
            node: None,
            link: Link::default(),
            sockets: Default::default(),
            busy_until: Duration::ZERO,
            turn: None,
            idle_turns: 0,
        };
        Self {
            now: Duration::ZERO,
            traffic: Traffic::default(),
            cuts: BTreeSet::new(),
            filter: None,
            hosts: (0..hosts).map(host).collect(),
            turns: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            copies: 0,
            random: Rng::with_seed(seed),
        }
    }

    pub fn hosts(&self) -> std::ops::Range<usize> {
        0..self.hosts.len()
    }

    pub fn node(&self, host: usize) -> Option<&N> {
        self.hosts[host].node.as_ref()
    }

    /// The node is given a turn afterwards, in case it has been given work.
    pub fn node_mut(&mut self, host: usize) -> Option<&mut N> {
        self.wake(host, self.now);
        self.hosts[host].node.as_mut()
    }

    /// Starts or ends a host's process, and returns the one that was there.
    pub fn replace(&mut self, host: usize, node: Option<N>) -> Option<N> {
        let it = &mut self.hosts[host];
        (it.sockets, it.busy_until) = (Default::default(), self.now);
        let old = std::mem::replace(&mut it.node, node);
        self.wake(host, self.now);
        old
    }

    pub fn link(&mut self, host: usize) -> &mut Link {
        &mut self.hosts[host].link
    }

    /// Gives a host no turn for a while, as a stopped process gets none.
    pub fn pause(&mut self, host: usize, time: Duration) {
        let it = &mut self.hosts[host];
        it.busy_until = it.busy_until.max(self.now + time);
    }

    /// Cuts these hosts off from the others, both ways.
    pub fn partition(&mut self, side: &[usize]) {
        for other in self.hosts().filter(|it| !side.contains(it)) {
            self.cuts.extend(side.iter().flat_map(|&host| [(host, other), (other, host)]));
        }
    }

    /// Runs up to the end of the next turn, and gives whose that was. With no turn before `end`, it
    /// moves the clock there.
    pub fn step(&mut self, end: Duration) -> Option<usize> {
        loop {
            let turn = self.turns.first().copied().filter(|&(time, _)| time <= end);
            let until = turn.map_or(end, |(time, _)| time);
            if let Some(arrival) = self.in_flight.first_entry().filter(|it| it.key().0 <= until) {
                let ((time, _), (host, datagram)) = arrival.remove_entry();
                self.now = time;
                self.arrive(host, datagram);
                continue;
            }
            self.now = until;
            let (_, host) = turn?;
            self.turns.pop_first();
            self.hosts[host].turn = None;
            if self.hosts[host].busy_until <= self.now {
                self.take_turn(host);
                return Some(host);
            }
            self.wake(host, self.now);
        }
    }

    fn wake(&mut self, host: usize, time: Duration) {
        let it = &mut self.hosts[host];
        let time = time.max(it.busy_until).max(self.now);
        if it.turn.is_none_or(|turn| time < turn) {
            it.turn.replace(time).map(|turn| self.turns.remove(&(turn, host)));
            self.turns.insert((time, host));
        }
    }

    fn arrive(&mut self, host: usize, datagram: Datagram) {
        let (it, bytes) = (&mut self.hosts[host], datagram.bytes.len() + OVERHEAD_BYTES);
        let socket = &mut it.sockets[usize::from(datagram.to == EVERYONE)];
        if socket.buffered_bytes + bytes > it.link.buffer_bytes {
            self.traffic.overflowed += 1;
        } else if it.node.is_some() {
            socket.buffered_bytes += bytes;
            socket.buffer.push_back(datagram);
            self.wake(host, self.now);
        }
    }

    fn take_turn(&mut self, host: usize) {
        let (it, now) = (&mut self.hosts[host], self.now);
        let Some(node) = &mut it.node else { return };
        let (mut read, mut sent) = (0, Vec::new());
        for Socket { buffer, buffered_bytes } in &mut it.sockets {
            for datagram in buffer.drain(..buffer.len().min(BATCH)) {
                *buffered_bytes -= datagram.bytes.len() + OVERHEAD_BYTES;
                node.receive(&datagram, now);
                read += 1;
            }
        }
        node.advance(now, &mut |to, bytes| sent.push((to, bytes)));
        let has_read_all = it.sockets.iter().all(|it| it.buffer.is_empty());
        let next = if has_read_all { node.deadline() } else { Some(now) };
        let is_idle = read + sent.len() == 0 && next.is_some_and(|time| time <= now);
        it.idle_turns = if is_idle { it.idle_turns + 1 } else { 0 };
        assert!(it.idle_turns < MOST_IDLE_TURNS, "host {host} spins at {now:?}");

        let (mut time, send_time) = (now + it.link.read_time * read as u32, it.link.send_time);
        for (to, bytes) in sent {
            time += send_time;
            self.send(host, &Datagram { from: address(host), to, sent: now, bytes }, time);
        }
        self.hosts[host].busy_until = time;
        next.into_iter().for_each(|time| self.wake(host, time));
    }

    /// What is sent to everyone also comes back to its sender, as the kernel has it.
    fn send(&mut self, from: usize, datagram: &Datagram, time: Duration) {
        self.traffic.sent += 1;
        let named = datagram.to.ip().to_bits().wrapping_sub(FIRST_HOST) as usize;
        for host in self.hosts().filter(|&host| datagram.to == EVERYONE || host == named) {
            let link = self.hosts[host].link;
            let is_filtered = self.filter.as_mut().is_some_and(|filter| filter(datagram, host));
            if is_filtered || self.cuts.contains(&(from, host)) || self.random.f64() < link.loss {
                self.traffic.lost += 1;
                continue;
            }
            let is_repeated = self.random.f64() < link.repeats;
            self.traffic.repeated += u64::from(is_repeated);
            for _ in 0..=u8::from(is_repeated) {
                let mut arrival = time + link.delay;
                if self.random.f64() < link.stragglers {
                    self.traffic.late += 1;
                    arrival += link.lateness.mul_f64(self.random.f64().powi(3));
                }
                self.copies += 1;
                self.in_flight.insert((arrival, self.copies), (host, datagram.clone()));
            }
        }
    }
}
