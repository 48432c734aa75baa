//! Listens on a TCP port, accepts connections, and enforces the limit on their number.
//!
//! Only a client that has finished its handshake counts towards the limit. Until then a connection
//! can be evicted to make room, so peers that never finish cannot keep real clients out. One that
//! has sent nothing costs only its socket, so thousands can wait, and they are evicted first.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::LocalBoxFuture;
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
type Evictable = RefCell<BTreeMap<u64, (Instant, AbortHandle)>>;

struct Acceptor {
    /// What is served, for messages.
    what: &'static str,
    limit: usize,
    admitted: Cell<usize>,
    /// The connections that have sent nothing.
    silent: Evictable,
    /// The connections that have sent something, and have yet to be admitted.
    handshaking: Evictable,
}

/// One connection's place under the limit, which is released on drop.
pub struct ConnectionSlot {
    acceptor: Rc<Acceptor>,
    number: u64,
    is_admitted: bool,
}

impl ConnectionSlot {
    /// Checks that the server is below its limit. A refusal has this `code`.
    pub fn check(&self, code: Code) -> Result<(), Refusal> {
        let Acceptor { what, limit, .. } = *self.acceptor;
        let remedy = if limit < MAX_CONNECTIONS { ", or raise its `ulimit -n`" } else { "" };
        if self.acceptor.admitted.get() < limit {
            return Ok(());
        }
        Err(code.because(format!(
            "the {what} is at its limit of {limit} connections; close some clients{remedy}"
        )))
    }

    /// Counts this client towards the limit. If the server has since filled, it must retry.
    pub fn admit(&mut self) -> Result<(), Refusal> {
        self.check(Code::TRY_AGAIN)?;
        self.acceptor.handshaking.borrow_mut().remove(&self.number);
        self.acceptor.admitted.update(|count| count + 1);
        self.is_admitted = true;
        Ok(())
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.acceptor.handshaking.borrow_mut().remove(&self.number);
        self.acceptor.admitted.update(|count| count - usize::from(self.is_admitted));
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

/// Serves each connection as a task in `connections`, for ever.
pub async fn accept<F: Future<Output = ()> + 'static>(
    listener: TcpListener,
    what: &'static str,
    connections: &mut JoinSet<()>,
    serve: impl Fn(TcpStream, SocketAddr, ConnectionSlot) -> F,
) {
    let serve: &Serve<'_> = &|socket, address, slot| Box::pin(serve(socket, address, slot));
    accept_loop(listener, what, connections, serve).await;
}

type Serve<'a> = dyn Fn(TcpStream, SocketAddr, ConnectionSlot) -> LocalBoxFuture<'static, ()> + 'a;

/// This is boxed and not generic, so that it is compiled once and not for each listener.
fn accept_loop<'a>(
    listener: TcpListener,
    what: &'static str,
    connections: &'a mut JoinSet<()>,
    serve: &'a Serve<'a>,
) -> LocalBoxFuture<'a, ()> {
    Box::pin(async move {
        let limit = connection_limit();
        let (silent, handshaking) = Default::default();
        let acceptor =
            Rc::new(Acceptor { what, limit, admitted: Cell::new(0), silent, handshaking });
        let mut arrivals = JoinSet::new();
        for number in 0.. {
            let is_crowded = acceptor.handshaking.borrow().len() >= MAX_HANDSHAKES;
            let is_full = connections.len() + arrivals.len() >= limit + SPARE_CONNECTIONS;
            let has_silent = !acceptor.silent.borrow().is_empty();
            tokio::select! {
                biased;
                Some(_) = connections.join_next() => {}
                Some(arrived) = arrivals.join_next(), if !is_crowded => {
                    if let Ok((Some(socket), address)) = arrived {
                        let slot = ConnectionSlot { acceptor: acceptor.clone(), number, is_admitted: false };
                        let task = connections.spawn_local(serve(socket, address, slot));
                        acceptor.handshaking.borrow_mut().insert(number, (Instant::now(), task));
                    }
                }
                () = evict_oldest(&acceptor.handshaking, GRACE_TIME), if is_crowded || (is_full && !has_silent) => {
                    connections.join_next().await;
                }
                () = evict_oldest(&acceptor.silent, SILENT_GRACE_TIME), if is_full && !is_crowded => {
                    yield_now().await;
                }
                // A handshake that finishes makes room too, and ends no task.
                () = sleep(Duration::from_millis(5)), if is_crowded => {}
                accepted = listener.accept(), if !is_full && !is_crowded => match accepted {
                    Ok((socket, address)) => {
                        let shared = acceptor.clone();
                        let task = arrivals.spawn_local(async move {
                            let socket = await_first_byte(socket).await;
                            shared.silent.borrow_mut().remove(&number);
                            (socket, address)
                        });
                        acceptor.silent.borrow_mut().insert(number, (Instant::now(), task));
                    }
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
            }
        }
    })
}

/// A client may take two descriptors, for its socket and a replay. The log must never lack one.
fn connection_limit() -> usize {
    let spare = raise_open_file_limit().saturating_sub(32 + SPARE_CONNECTIONS);
    (spare / 2).clamp(1, MAX_CONNECTIONS)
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
