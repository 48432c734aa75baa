//! The node's main loop. It binds the discovery and HTTP ports, starts the supervisor and the
//! servers, and then handles signals and reload requests until it is told to stop.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tp_net::{Authenticator, TlsError};
use tp_runtime::logging::Format;
use tp_runtime::raise_open_file_limit;
use tp_runtime::server::bind;
use tracing::{info, warn};

use crate::acceptor::Capacity;
use crate::cross_origin::HostNames;
use crate::forwarding::BridgeCredentials;
use crate::supervisor::Supervisor;
use crate::{Config, admin, grpc, http, systemd};

/// A supervisor that was just killed holds its ports until the kernel has torn it down.
const BIND_TIME: Duration = Duration::from_millis(500);
const BIND_PAUSE: Duration = Duration::from_millis(10);

const MAX_WAITING_RELOADS: usize = 8;

/// Why a node could not start, or did not end well.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(
        "cannot serve discovery on {0}: the port is already in use; if a tpo node has it, `tpo \
         status --discovery {0}` shows that node; stop it, or set another discovery.listen in \
         ems.yaml"
    )]
    PortInUse(SocketAddr),
    #[error("cannot listen on {1}: {2}; check host and {0}.listen in ems.yaml")]
    Listen(&'static str, SocketAddr, io::Error),
    #[error("cannot use the certificate: {0}")]
    Tls(#[from] TlsError),
    #[error("cannot get random bytes for the bus daemon's token: {0}")]
    Token(io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error("the discovery server ended: {0}")]
    Server(String),
    #[error(
        "{0} of the workers and gateways did not stop cleanly; the logs are recovered at the next start"
    )]
    UncleanStop(usize),
    #[error("the bus {0}; other nodes may lack its last messages")]
    UncleanBusStop(String),
}

/// A node that has its ports and has started nothing yet.
pub struct Node {
    config: Config,
    discovery: (TcpListener, SocketAddr),
    http: (TcpListener, SocketAddr),
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

// The public methods return boxed futures, because an `async fn` is compiled in the crate that
// awaits it. This way the node's code is compiled here, at this crate's optimisation level.
impl Node {
    /// Installs the signal handlers, and binds the discovery and HTTP ports.
    pub fn bind(config: Config) -> LocalBoxFuture<'static, Result<Self, NodeError>> {
        Box::pin(Self::bind_ports(config))
    }

    /// Runs the streams and the bus until SIGTERM or SIGINT, then stops them and waits for that.
    /// SIGHUP reads `file` again.
    pub fn run(
        self,
        file: Option<PathBuf>,
        log_format: Format,
    ) -> LocalBoxFuture<'static, Result<(), NodeError>> {
        Box::pin(self.serve(file, log_format))
    }

    async fn bind_ports(config: Config) -> Result<Self, NodeError> {
        let handle = |kind| signal(kind).map_err(NodeError::Signals);
        let terminate = handle(SignalKind::terminate())?;
        let (interrupt, hangup) = (handle(SignalKind::interrupt())?, handle(SignalKind::hangup())?);
        let network = &config.network;
        let discovery = listen(network.discovery).await.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => NodeError::PortInUse(network.discovery),
            _ => NodeError::Listen("discovery", network.discovery, error),
        })?;
        let http = match listen(network.http).await {
            // A second node on one host should not fail over a port that nobody asked for.
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && network.http_is_default => {
                warn!("{} is in use, so HTTP takes a free port; set http.listen", network.http);
                listen(SocketAddr::new(network.http.ip(), 0)).await
            }
            other => other,
        };
        let http = http.map_err(|error| NodeError::Listen("http", network.http, error))?;
        Ok(Self { config, discovery, http, terminate, interrupt, hangup })
    }

    async fn serve(mut self, file: Option<PathBuf>, log_format: Format) -> Result<(), NodeError> {
        let open_files = raise_open_file_limit();
        let credentials = BridgeCredentials::generate(self.discovery.1, &self.config)
            .map_err(NodeError::Token)?;
        let auth = Authenticator::new(&credentials.security(&self.config))?;
        let names = HostNames::new(self.config.network.advertise.clone());
        let scheme = if auth.has_tls() { "https" } else { "http" };
        info!("the status page is at {scheme}://{}/", self.http.1);
        info!("discovery is listening on {}", self.discovery.1);
        // Every stream is registered before the first request, so none is ever called unknown.
        let mut supervisor =
            Supervisor::start(self.config, credentials, auth.clone(), file, log_format).await;
        let (monitors, registry) =
            (supervisor.monitors.clone(), supervisor.context.registry.clone());
        let (ask_reload, mut reloads) = mpsc::channel(MAX_WAITING_RELOADS);
        let admin = admin::server(registry.clone(), auth.clone(), monitors.clone(), ask_reload);
        let routes =
            tp_discovery::server::routes(registry.clone(), auth.clone()).add_service(admin);
        let capacity = move || Capacity::new(open_files, registry.stream_count());
        let http_capacity = capacity.clone();
        // These go on while the workers drain, and end when the set is dropped.
        let mut services = JoinSet::new();
        let router =
            http::router(monitors.clone(), supervisor.context.clone(), auth.clone(), names.clone());
        let limit = move || capacity().discovery;
        services.spawn(grpc::serve(self.discovery.0, limit, routes, auth.clone(), names));
        let http = http::serve(self.http.0, move || http_capacity().http, router, auth);
        services.spawn(async { format!("{:?}", http.await) });
        services.spawn(async { match systemd::report_status(monitors).await {} });
        let outcome = loop {
            let reply = tokio::select! {
                _ = self.terminate.recv() => break Ok(()),
                _ = self.interrupt.recv() => break Ok(()),
                ended = services.join_next() => break Err(NodeError::Server(format!("{ended:?}"))),
                _ = self.hangup.recv() => None,
                reply = reloads.recv() => reply,
            };
            systemd::reloading();
            // A reload can wait long for a worker, and a stop must not wait behind it.
            let result = tokio::select! {
                _ = self.terminate.recv() => break Ok(()),
                _ = self.interrupt.recv() => break Ok(()),
                result = supervisor.reload() => result,
            };
            systemd::reloaded();
            if let Some(reply) = reply {
                let _ = reply.send(result);
            }
        };
        drop(reloads);
        info!("stopping");
        systemd::stopping();
        match supervisor.stop().await {
            (0, None) => outcome.inspect(|()| info!("stopped")),
            (0, Some(problem)) => outcome.and(Err(NodeError::UncleanBusStop(problem))),
            (unclean, _) => outcome.and(Err(NodeError::UncleanStop(unclean))),
        }
    }
}

async fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let deadline = Instant::now() + BIND_TIME;
    loop {
        match bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                sleep(BIND_PAUSE).await;
            }
            bound => return bound.and_then(|it| it.local_addr().map(|address| (it, address))),
        }
    }
}
