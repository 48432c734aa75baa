//! A running node: its ports, and the signals and requests that drive its supervisor.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tp_net::logging::Format;
use tracing::{info, warn};

use crate::supervisor::Supervisor;
use crate::{Config, admin, http, systemd};

/// A supervisor that was just killed holds its ports until the kernel has torn it down.
const BIND_TIME: Duration = Duration::from_millis(500);
const BIND_PAUSE: Duration = Duration::from_millis(10);

/// Frees the watches of clients that vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

const MAX_CALLS_PER_CONNECTION: u32 = 256;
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
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error("the discovery server ended: {0}")]
    Server(String),
    #[error("{0} of the workers did not stop cleanly; their logs are recovered at the next start")]
    UncleanStop(usize),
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

impl Node {
    pub async fn bind(config: Config) -> Result<Self, NodeError> {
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

    /// Runs the streams until SIGTERM or SIGINT, then stops them and waits for that. SIGHUP reads
    /// `file` again.
    pub async fn run(mut self, file: Option<PathBuf>, log_format: Format) -> Result<(), NodeError> {
        info!("the status page is at http://{}/", self.http.1);
        info!("discovery is listening on {}", self.discovery.1);
        // Every stream is registered before the first request, so none is ever called unknown.
        let mut supervisor = Supervisor::start(self.config, file, log_format).await;
        let (streams, registry) = (supervisor.streams(), supervisor.registry());
        let (ask_reload, mut reloads) = mpsc::channel(MAX_WAITING_RELOADS);
        let admin = admin::server(registry.clone(), streams.clone(), ask_reload);
        let grpc = Server::builder()
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .add_routes(tp_discovery::routes(registry).add_service(admin))
            .serve_with_incoming(TcpIncoming::from(self.discovery.0).with_nodelay(Some(true)));
        // These go on while the workers drain, and end when the set is dropped.
        let mut services = JoinSet::new();
        let router = http::router(streams.clone());
        services.spawn(async { format!("{:?}", grpc.await) });
        services.spawn(async { format!("{:?}", http::serve(self.http.0, router).await) });
        services.spawn(async { match systemd::attend(streams).await {} });
        let outcome = loop {
            let asker = tokio::select! {
                _ = self.terminate.recv() => break Ok(()),
                _ = self.interrupt.recv() => break Ok(()),
                ended = services.join_next() => break Err(NodeError::Server(format!("{ended:?}"))),
                _ = self.hangup.recv() => None,
                asker = reloads.recv() => asker,
            };
            systemd::reloading();
            // A reload can wait long for a worker, and a stop must not wait behind it.
            let result = tokio::select! {
                _ = self.terminate.recv() => break Ok(()),
                _ = self.interrupt.recv() => break Ok(()),
                result = supervisor.reload() => result,
            };
            systemd::reloaded();
            let _ = asker.map(|asker| asker.send(result));
        };
        drop(reloads);
        info!("stopping");
        systemd::stopping();
        match supervisor.stop().await {
            0 => outcome.inspect(|()| info!("stopped")),
            unclean => outcome.and(Err(NodeError::UncleanStop(unclean))),
        }
    }
}

async fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let deadline = Instant::now() + BIND_TIME;
    loop {
        match TcpListener::bind(address).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                sleep(BIND_PAUSE).await;
            }
            bound => return bound.and_then(|it| it.local_addr().map(|address| (it, address))),
        }
    }
}
