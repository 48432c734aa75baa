//! Listens on a TCP port, accepts connections, and enforces the limit on their number.
//!
//! Only a client that has finished its handshake counts towards the limit. Until then a connection
//! can be evicted to make room, so peers that never finish cannot keep real clients out. One that
//! has sent nothing costs only its socket, so thousands can wait, and they are evicted first.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use atomic_refcell::AtomicRefCell;
use futures_util::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinSet, yield_now};
use tokio::time::{Instant, sleep, sleep_until};
use tp_net::await_first_byte;
use tp_proto::wire::{Code, Refusal};

use crate::raise_open_file_limit;

/// The most clients at once, unless the limit on open files allows fewer.
const MAX_CONNECTIONS: usize = 4096;

/// How many more may be connected, to do a handshake or to be told that the server is full.
const SPARE_CONNECTIONS: usize = 32;

/// The most unfinished handshakes at once, since one with TLS holds tens of kilobytes.
const MAX_HANDSHAKES: usize = 256;

/// How long a handshake is safe from eviction. It takes two round trips.
const GRACE_TIME: Duration = Duration::from_millis(500);

/// The same for a peer that has sent nothing. A client's first bytes follow its connecting at once.
const SILENT_GRACE_TIME: Duration = Duration::from_millis(100);

/// How many connections the kernel holds until they are accepted.
const BACKLOG: u32 = 4096;

/// Connections that can be evicted, oldest first.
type Evictable = AtomicRefCell<BTreeMap<u64, (Instant, AbortHandle)>>;

struct Slots {
    /// What is served, for messages.
    what: &'static str,
    limit: usize,
    admitted: AtomicRefCell<usize>,
    /// The connections that have sent nothing.
    silent: Evictable,
    /// The connections that have sent something, and have yet to be admitted.
    handshaking: Evictable,
}

/// One connection's place under the limit, which is released on drop.
pub struct ConnectionSlot {
    slots: Arc<Slots>,
    number: u64,
    is_admitted: bool,
}

impl ConnectionSlot {
    /// Checks that the server is below its limit. A refusal has this `code`.
    pub fn check(&self, code: Code) -> Result<(), Refusal> {
        let Slots { what, limit, .. } = *self.slots;
        let remedy = if limit < MAX_CONNECTIONS { ", or raise its `ulimit -n`" } else { "" };
        if *self.slots.admitted.borrow() < limit {
            return Ok(());
        }
        Err(code.because(format!(
            "the {what} is at its limit of {limit} connections; close some clients{remedy}"
        )))
    }

    /// Counts this client towards the limit. If the server has since filled, it must retry.
    pub fn admit(&mut self) -> Result<(), Refusal> {
        self.check(Code::TRY_AGAIN)?;
        self.slots.handshaking.borrow_mut().remove(&self.number);
        *self.slots.admitted.borrow_mut() += 1;
        self.is_admitted = true;
        Ok(())
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.slots.handshaking.borrow_mut().remove(&self.number);
        *self.slots.admitted.borrow_mut() -= usize::from(self.is_admitted);
    }
}

/// Closes the oldest of these connections, once its grace time has passed.
async fn evict_oldest(candidates: &Evictable, grace: Duration) {
    loop {
        let oldest = candidates.borrow().first_key_value().map(|(_, (since, _))| *since);
        match oldest {
            Some(since) if since.elapsed() >= grace => break,
            Some(since) => sleep_until(since + grace).await,
            None => sleep(grace).await,
        }
    }
    candidates.borrow_mut().pop_first().inspect(|(_, (_, task))| task.abort());
}

/// Accepts connections for ever. `spawn` starts a task in `connections` to serve each.
pub async fn accept(
    listener: TcpListener,
    what: &'static str,
    connections: &mut JoinSet<()>,
    spawn: impl Fn(&mut JoinSet<()>, TcpStream, SocketAddr, ConnectionSlot) -> AbortHandle,
) {
    run(listener, (what, connection_limit(2), &[]), connections, spawn).await;
}

/// As [`accept`], for a process's second listener, whose protocol has the server speak first with
/// these few bytes. It leaves descriptors for the first.
pub async fn accept_with_greeting(
    listener: TcpListener,
    what: &'static str,
    greeting: &'static [u8],
    connections: &mut JoinSet<()>,
    spawn: impl Fn(&mut JoinSet<()>, TcpStream, SocketAddr, ConnectionSlot) -> AbortHandle,
) {
    run(listener, (what, connection_limit(4), greeting), connections, spawn).await;
}

async fn run(
    listener: TcpListener,
    (what, limit, greeting): (&'static str, usize, &'static [u8]),
    connections: &mut JoinSet<()>,
    spawn: impl Fn(&mut JoinSet<()>, TcpStream, SocketAddr, ConnectionSlot) -> AbortHandle,
) {
    let (admitted, silent, handshaking) = Default::default();
    let slots = Arc::new(Slots { what, limit, admitted, silent, handshaking });
    let mut acceptor =
        Acceptor { listener, greeting, slots, arrivals: JoinSet::new(), accepted: 0 };
    for number in 0.. {
        let (socket, address) = acceptor.next(connections).await;
        let slot = ConnectionSlot { slots: acceptor.slots.clone(), number, is_admitted: false };
        let task = spawn(connections, socket, address, slot);
        acceptor.slots.handshaking.borrow_mut().insert(number, (Instant::now(), task));
    }
}

struct Acceptor {
    listener: TcpListener,
    greeting: &'static [u8],
    slots: Arc<Slots>,
    /// Each waits for the first byte from its peer.
    arrivals: JoinSet<(Option<TcpStream>, SocketAddr)>,
    accepted: u64,
}

impl Acceptor {
    /// Waits for a peer that has begun to send. It is boxed so that it is compiled only once.
    fn next<'a>(
        &'a mut self,
        connections: &'a mut JoinSet<()>,
    ) -> BoxFuture<'a, (TcpStream, SocketAddr)> {
        Box::pin(async move {
            loop {
                let Slots { limit, silent, handshaking, .. } = &*self.slots;
                let is_crowded = handshaking.borrow().len() >= MAX_HANDSHAKES;
                let is_full = connections.len() + self.arrivals.len() >= limit + SPARE_CONNECTIONS;
                let has_silent = !silent.borrow().is_empty();
                tokio::select! {
                    biased;
                    Some(_) = connections.join_next() => {}
                    Some(arrived) = self.arrivals.join_next(), if !is_crowded => {
                        if let Ok((Some(socket), address)) = arrived {
                            return (socket, address);
                        }
                    }
                    () = evict_oldest(handshaking, GRACE_TIME), if is_crowded || (is_full && !has_silent) => {
                        connections.join_next().await;
                    }
                    () = evict_oldest(silent, SILENT_GRACE_TIME), if is_full && !is_crowded => {
                        yield_now().await;
                    }
                    // A handshake that finishes makes room too, and ends no task.
                    () = sleep(Duration::from_millis(5)), if is_crowded => {}
                    accepted = self.listener.accept(), if !is_full && !is_crowded => match accepted {
                        Ok((socket, address)) => self.add_arrival(socket, address),
                        Err(error) => {
                            tracing::warn!("cannot accept a connection: {error}");
                            sleep(Duration::from_millis(100)).await;
                        }
                    },
                }
            }
        })
    }

    fn add_arrival(&mut self, mut socket: TcpStream, address: SocketAddr) {
        self.accepted += 1;
        let (slots, number, greeting) = (self.slots.clone(), self.accepted, self.greeting);
        let task = self.arrivals.spawn(async move {
            // A socket that has failed shows that again when it is read.
            let _ = socket.write_all(greeting).await;
            let socket = await_first_byte(socket).await;
            slots.silent.borrow_mut().remove(&number);
            (socket, address)
        });
        self.slots.silent.borrow_mut().insert(number, (Instant::now(), task));
    }
}

/// A client may take two descriptors, for its socket and a replay. The log must never lack one.
fn connection_limit(descriptors_each: usize) -> usize {
    let spare = raise_open_file_limit().saturating_sub(32 + SPARE_CONNECTIONS);
    (spare / descriptors_each).clamp(1, MAX_CONNECTIONS)
}

/// Opens a port, with room in the kernel's queue for a burst of connections.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// As [`bind`], with errors for people. `remedy` says how to choose another port.
pub fn listen(address: SocketAddr, may_move: bool, remedy: &str) -> Result<TcpListener> {
    let listener = match bind(address) {
        Err(_) if may_move => bind(SocketAddr::new(address.ip(), 0)),
        other => other,
    };
    listener.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "cannot listen on {address}: the port is in use; \
             stop the program that has it, or {remedy}"
        ),
        _ => anyhow!("cannot listen on {address}: {error}; check the host and the port"),
    })
}
