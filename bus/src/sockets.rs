//! The daemon's UDP sockets, which send and receive many datagrams in each system call.
//!
//! Each multicast group has a socket that is bound to the group's own address, which keeps groups
//! that share a port apart. One more socket, on the interface's address, sends everything and
//! receives unicast.
//!
//! A retransmit is the same datagram again, even if the MTU has been lowered since it was built.
//! The kernel then sends it in IP fragments.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::task::{Context as TaskContext, Poll};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::libc::{EINVAL, EMSGSIZE};
use nix::sys::socket::{getsockopt, sockopt};
use quinn_udp::{BATCH_SIZE, RecvMeta, UdpSocketState};
use rustix::net::sockopt::{Ipv4PathMtuDiscovery, set_ip_mtu_discover};
use socket2::{Domain, SockFilter, Socket, Type};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout};
use tp_proto::bus::datagram::FULL_BYTES;
use tp_proto::bus::stats::NetworkStats;
use tp_runtime::config::bus::{BusNetwork, BusSettings};

use crate::interface::Interface;
use crate::protocol::Transmit;

/// What each socket's buffers are asked to be. The kernel's limits may allow less.
const BUFFER_BYTES: usize = 8 << 20;

/// The kernel may hand over many datagrams as one, of up to this size.
const SLOT_BYTES: usize = 1 << 16;
pub(crate) const RECEIVE_BYTES: usize = BATCH_SIZE * SLOT_BYTES;

const IP_AND_UDP_HEAD_BYTES: usize = 28;

/// What one send can hold. Encryption can take a run of datagrams past it.
const MAX_SEND_BYTES: usize = u16::MAX as usize - IP_AND_UDP_HEAD_BYTES;

/// How long a send waits for the interface, before its datagrams are left to be retransmitted.
const SEND_TIME: Duration = Duration::from_millis(100);

/// How long sends to everyone must have been failing for the bus to count as degraded.
const FAILING_TIME: Duration = Duration::from_secs(1);

struct AsyncSocket {
    socket: UdpSocket,
    state: RefCell<UdpSocketState>,
}

pub(crate) struct Sockets {
    own: AsyncSocket,
    groups: Vec<AsyncSocket>,
    /// The group by whose route the interface was chosen, if the routing table chose it.
    routed_group: Option<Ipv4Addr>,
    interface: Interface,
    pub address: SocketAddrV4,
    pub everyone: SocketAddrV4,
    datagram_bytes: Cell<usize>,
    pub buffer_bytes: usize,
    send_errors: Cell<u64>,
    /// Since when, and why, sends to everyone have failed.
    failing: RefCell<Option<(Instant, io::Error)>>,
}

/// What `network` means on this host.
struct ResolvedNetwork {
    interface: Interface,
    listens_to: Vec<Ipv4Addr>,
    everyone: SocketAddrV4,
    datagram_bytes: usize,
}

impl ResolvedNetwork {
    fn new(network: &BusNetwork, service: u16) -> Result<Self> {
        let interface = Interface::find(network)?;
        let listens_to = if network.groups.is_empty() {
            vec![interface.broadcast()?]
        } else {
            network.groups.clone()
        };
        let everyone = SocketAddrV4::new(network.send.unwrap_or(listens_to[0]), service);
        let datagram_bytes = largest_datagram(&interface, everyone)
            .with_context(|| cannot_send(&interface, everyone))?;
        Ok(Self { interface, listens_to, everyone, datagram_bytes })
    }
}

/// Fails as a daemon would, if this host has no interface that these settings can use. It sends no
/// datagram, and leaves the bus's port alone, since a running daemon may have that.
pub fn check_network(settings: &BusSettings) -> Result<()> {
    settings.network.iter().try_for_each(|it| ResolvedNetwork::new(it, settings.service).map(drop))
}

impl Sockets {
    pub fn open(network: &BusNetwork, settings: &BusSettings) -> Result<Self> {
        let service = settings.service;
        let ResolvedNetwork { interface, listens_to, everyone, datagram_bytes } =
            ResolvedNetwork::new(network, service)?;
        let cannot_send = || cannot_send(&interface, everyone);
        // Another daemon on this host may have the port. Peers answer to whichever this one uses.
        let own = open_sender(&interface, service)
            .or_else(|_| open_sender(&interface, 0))
            .with_context(cannot_send)?;
        own.set_multicast_ttl_v4(settings.ttl.into()).with_context(cannot_send)?;
        let address = own.local_addr()?.as_socket_ipv4().with_context(cannot_send)?;
        let open_receiver =
            |&group| open_receiver(&interface, SocketAddrV4::new(group, service), address);
        let groups = listens_to.iter().map(open_receiver).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            address,
            buffer_bytes: own.recv_buffer_size()?,
            own: AsyncSocket::new(own)?,
            groups,
            routed_group: network.routed_group(),
            interface,
            everyone,
            datagram_bytes: Cell::new(datagram_bytes),
            send_errors: Cell::new(0),
            failing: RefCell::new(None),
        })
    }

    /// The largest datagram that the interface carried at the last look.
    pub fn datagram_bytes(&self) -> usize {
        self.datagram_bytes.get()
    }

    /// Looks at the interface's MTU again.
    pub fn check_mtu(&self) {
        let Ok(bytes) = largest_datagram(&self.interface, self.everyone) else { return };
        if self.datagram_bytes.replace(bytes) != bytes {
            let name = &self.interface.name;
            tracing::info!(
                "the MTU of {name} has changed, and now allows datagrams of {bytes} bytes"
            );
            // Some kernels refuse a run that is over the MTU as they would if they could send no
            // runs at all, and the old state has then stopped using them.
            if let Ok(state) = configure(&self.own.socket) {
                self.own.state.replace(state);
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = &AsyncSocket> {
        [&self.own].into_iter().chain(&self.groups)
    }

    pub fn poll_readable(&self, cx: &mut TaskContext<'_>) -> Poll<()> {
        let is_ready = self.all().any(|it| it.socket.poll_recv_ready(cx).is_ready());
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Reads each socket once, into `buffer`, which has [`RECEIVE_BYTES`].
    pub fn receive(&self, buffer: &mut [u8], mut take: impl FnMut(SocketAddrV4, &mut [u8])) {
        for AsyncSocket { socket, state } in self.all() {
            let _ = socket.try_io(Interest::READABLE, || {
                let mut slots = buffer.chunks_mut(SLOT_BYTES);
                let mut slots =
                    [(); BATCH_SIZE].map(|()| IoSliceMut::new(slots.next().unwrap_or_default()));
                let mut found = [RecvMeta::default(); BATCH_SIZE];
                let count = state.borrow().recv(socket.into(), &mut slots, &mut found)?;
                for (slot, it) in slots.iter_mut().zip(&found[..count]) {
                    if let (SocketAddr::V4(from), Some(bytes)) = (it.addr, slot.get_mut(..it.len)) {
                        let empty = bytes.is_empty().then_some(&mut [][..]);
                        let datagrams = bytes.chunks_mut(it.stride.max(1));
                        datagrams.chain(empty).for_each(|datagram| take(from, datagram));
                    }
                }
                Ok(())
            });
        }
    }

    /// A datagram that cannot be sent is counted, and is retransmitted like any other lost one.
    pub async fn send(&self, Transmit { to, bytes, datagram_bytes }: Transmit) {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            // The kernel fragments only a datagram that is sent by itself.
            let fits = || datagram_bytes <= self.datagram_bytes();
            let count = if fits() { self.own.state.borrow().max_gso_segments().max(1) } else { 1 };
            let count = count.min(MAX_SEND_BYTES / datagram_bytes).max(1);
            let (run, later) = rest.split_at(rest.len().min(count * datagram_bytes));
            let sent = self.send_run(to, run, datagram_bytes).await;
            let code = sent.as_ref().err().and_then(io::Error::raw_os_error);
            if count > 1 && matches!(code, Some(EMSGSIZE | EINVAL)) {
                self.check_mtu();
                if !fits() {
                    continue;
                }
            }
            rest = later;
            self.send_errors.update(|count| count + u64::from(sent.is_err()));
            if to == self.everyone {
                let since = self.failing.take().map(|(since, _)| since);
                self.failing
                    .replace(sent.err().map(|error| (since.unwrap_or_else(Instant::now), error)));
            }
        }
    }

    async fn send_run(&self, to: SocketAddrV4, contents: &[u8], full: usize) -> io::Result<()> {
        let transmit = quinn_udp::Transmit {
            destination: to.into(),
            ecn: None,
            contents,
            segment_size: (contents.len() > full).then_some(full),
            src_ip: None,
        };
        let AsyncSocket { socket, state } = &self.own;
        let send = || state.borrow().try_send(socket.into(), &transmit);
        match socket.try_io(Interest::WRITABLE, send) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                timeout(SEND_TIME, socket.async_io(Interest::WRITABLE, send)).await?
            }
            other => other,
        }
    }

    /// Why nothing can be sent, if that is so.
    pub fn degraded(&self) -> Option<String> {
        let failing = self.failing.borrow();
        let (_, error) = failing.as_ref().filter(|(since, _)| since.elapsed() >= FAILING_TIME)?;
        Some(format!(
            "cannot send to {} from interface {}: {error}; check the link and the firewall",
            self.everyone, self.interface.name
        ))
    }

    /// Whether these sockets are of no more use, and new ones would be.
    pub fn are_outdated(&self) -> bool {
        self.degraded().is_some() && self.interface.has_successor(self.routed_group)
    }

    /// Adds the sockets' own stats to the protocol's.
    pub fn describe(&self, mut stats: NetworkStats) -> NetworkStats {
        stats.counts.send_errors = self.send_errors.get();
        NetworkStats {
            interface: self.interface.name.clone(),
            address: self.address.to_string(),
            sends_to: self.everyone.to_string(),
            receive_buffer_bytes: self.buffer_bytes as u64,
            ..stats
        }
    }
}

impl AsyncSocket {
    fn new(socket: Socket) -> io::Result<Self> {
        let state = configure(&socket)?.into();
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, state })
    }
}

fn configure(socket: &impl AsFd) -> io::Result<UdpSocketState> {
    let state = UdpSocketState::new(socket.into())?;
    // `UdpSocketState` forbids IP fragmentation. This allows it, and still ignores ICMP reports of
    // the path MTU.
    set_ip_mtu_discover(socket, Ipv4PathMtuDiscovery::OMIT)?;
    Ok(state)
}

fn cannot_send(interface: &Interface, to: SocketAddrV4) -> String {
    format!("cannot send to {to} from interface {}", interface.name)
}

/// Asks the kernel for the MTU. This sends nothing.
fn largest_datagram(interface: &Interface, to: SocketAddrV4) -> io::Result<usize> {
    let probe = open_sender(interface, 0)?;
    probe.connect(&to.into())?;
    let mtu = getsockopt(&probe, sockopt::IpMtu)? as usize;
    Ok(mtu.saturating_sub(IP_AND_UDP_HEAD_BYTES).clamp(*FULL_BYTES.start(), *FULL_BYTES.end()))
}

fn socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_recv_buffer_size(BUFFER_BYTES)?;
    // Otherwise it would get every group on its port that any program here has joined.
    socket.set_multicast_all_v4(false)?;
    Ok(socket)
}

/// A socket for one group, or for broadcasts.
fn open_receiver(
    interface: &Interface,
    address: SocketAddrV4,
    own: SocketAddrV4,
) -> Result<AsyncSocket> {
    let (socket, group, port) = (socket()?, *address.ip(), address.port());
    socket.set_reuse_address(true)?;
    socket.attach_filter(&all_but_from(own))?;
    socket.bind(&address.into()).map_err(|error| {
        anyhow!("cannot use UDP port {port} on {group}: {error}; stop the program that has it, or set another bus.service")
    })?;
    if group.is_multicast() {
        socket.join_multicast_v4(&group, &interface.address).with_context(|| {
            format!("cannot join the group {group} on interface {}", interface.name)
        })?;
    }
    Ok(AsyncSocket::new(socket)?)
}

/// A daemon's datagrams come back to its host, for any other daemon there. This has the kernel drop
/// them from its own sockets, where they would crowd out those of other senders.
fn all_but_from(own: SocketAddrV4) -> [SockFilter; 6] {
    use nix::libc::{BPF_ABS, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, SKF_NET_OFF};
    let load = |size: u32, offset| SockFilter::new((BPF_LD | size | BPF_ABS) as u16, 0, 0, offset);
    let unless_skip = |value, steps| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, steps, value);
    let keep = |bytes| SockFilter::new(BPF_RET as u16, 0, 0, bytes);
    // Offsets count from the UDP header, which begins with the source port.
    let source_address = (SKF_NET_OFF + 12).cast_unsigned();
    [
        load(BPF_H, 0),
        unless_skip(own.port().into(), 3),
        load(BPF_W, source_address),
        unless_skip(own.ip().to_bits(), 1),
        keep(0),
        keep(u32::MAX),
    ]
}

fn open_sender(interface: &Interface, port: u16) -> io::Result<Socket> {
    let (socket, address): (_, Ipv4Addr) = (socket()?, interface.address);
    socket.set_send_buffer_size(BUFFER_BYTES)?;
    socket.set_broadcast(true)?;
    socket.set_multicast_if_v4(&address)?;
    socket.bind(&SocketAddrV4::new(address, port).into())?;
    Ok(socket)
}
