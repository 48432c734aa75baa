//! The listener for Rendezvous programs, which connect to this daemon as they would to `rvd`.
//!
//! A `connection` does the handshake and then joins the clients, as a native program does. Its
//! `session` turns the program's envelopes into batches and subscriptions, and its `writer` sends
//! what is queued for it. The `directory` finds a session's daemon, so that its inboxes can be reached
//! from any host. Conversion happens in the fan-out, in `clients::translation`.

mod connection;
mod directory;
mod inboxes;
mod session;
mod writer;

use std::cell::{Cell, RefCell};
use std::hash::RandomState;
use std::net::Ipv4Addr;
use std::rc::Rc;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tp_proto::bus::stats::RendezvousStats;
use tp_rendezvous::handshake::GREETING;
use tp_rendezvous::message::MAX_BYTES;
use tp_runtime::config::bus::RendezvousSettings;
use tp_runtime::server::{MemoryBudget, accept_with_greeting, listen};

pub(crate) use self::directory::Directory;
pub(crate) use self::inboxes::Inboxes;
use crate::context::DaemonContext;

/// What the connections of one listener share.
pub(crate) struct Listener {
    context: Rc<DaemonContext>,
    settings: RendezvousSettings,
    /// The address that begins the names of this daemon's sessions.
    host: Ipv4Addr,
    /// The last number that was given to a connection, to make its session's name of.
    last_session_number: Cell<u64>,
    /// Makes the secret of a session's native inbox from its name, so that it outlasts a reconnection.
    secrets: RandomState,
    /// For the ends of large messages that stalled programs have begun to receive.
    remainder_budget: MemoryBudget,
    /// Where a write gathers its envelopes. It holds nothing between writes.
    gathered: RefCell<Vec<u8>>,
    stats: RefCell<RendezvousStats>,
}

impl Listener {
    pub fn open(
        context: Rc<DaemonContext>,
        settings: RendezvousSettings,
    ) -> Result<(Rc<Self>, TcpListener)> {
        let socket = listen(settings.listen, false, "set another bus.rendezvous.listen")?;
        let (endpoint, service) = (socket.local_addr()?.to_string(), settings.service);
        tracing::info!("listening for Rendezvous programs on {endpoint}, for service {service}");
        let listener = Self {
            host: context.sockets.as_ref().map_or(Ipv4Addr::LOCALHOST, |it| *it.address.ip()),
            // Two daemons may share an address, so each starts from its random id.
            last_session_number: Cell::new(context.id.0),
            secrets: RandomState::new(),
            remainder_budget: MemoryBudget::new(MAX_BYTES),
            gathered: RefCell::default(),
            stats: RendezvousStats { endpoint, service, ..RendezvousStats::default() }.into(),
            context,
            settings,
        };
        Ok((listener.into(), socket))
    }

    /// Accepts connections for ever.
    pub async fn run(self: Rc<Self>, socket: TcpListener, connections: &mut JoinSet<()>) {
        let serve = |tasks: &mut JoinSet<()>, socket, address, slot| {
            tasks.spawn_local(connection::serve(self.clone(), socket, address, slot))
        };
        accept_with_greeting(socket, "Rendezvous listener", GREETING, connections, serve).await;
    }

    pub fn stats(&self) -> RendezvousStats {
        let sessions = self.context.exchange().directory.local_sessions();
        RendezvousStats { sessions, ..self.stats.borrow().clone() }
    }
}
