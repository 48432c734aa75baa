//! A running node: the discovery port, and a keeper for each stream.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tp_discovery::Registry;
use tracing::{Instrument, error_span, info, warn};

use crate::stream::{Keeper, StreamHandle};
use crate::{Config, admin};

/// A supervisor that was just killed holds its port until the kernel has torn it down.
const BIND_TIME: Duration = Duration::from_millis(500);
const BIND_PAUSE: Duration = Duration::from_millis(10);

/// Frees the watches of clients that vanished.
const KEEPALIVE: Duration = Duration::from_secs(30);

const MAX_CALLS_PER_CONNECTION: u32 = 256;

/// Why a node could not start, or did not end well.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error(
        "cannot serve discovery on {0}: the port is already in use; if a tpo node has it, `tpo \
         status --discovery {0}` shows that node; stop it, or set another discovery.listen in \
         ems.yaml"
    )]
    PortInUse(SocketAddr),
    #[error("cannot serve discovery on {0}: {1}; check host and discovery.listen in ems.yaml")]
    Listen(SocketAddr, io::Error),
    #[error("the discovery server ended: {0}")]
    Server(String),
    #[error("{0} of the workers did not stop cleanly; their logs are recovered at the next start")]
    UncleanStop(usize),
}

/// A node that has its discovery port and has started nothing yet.
pub struct Node {
    config: Arc<Config>,
    listener: TcpListener,
    address: SocketAddr,
}

impl Node {
    pub async fn bind(config: Config) -> Result<Self, NodeError> {
        let wanted = config.network.discovery;
        let deadline = Instant::now() + BIND_TIME;
        let listener = loop {
            match TcpListener::bind(wanted).await {
                Ok(listener) => break listener,
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    return Err(NodeError::Listen(wanted, error));
                }
                Err(_) if Instant::now() >= deadline => return Err(NodeError::PortInUse(wanted)),
                Err(_) => sleep(BIND_PAUSE).await,
            }
        };
        let address = listener.local_addr().map_err(|error| NodeError::Listen(wanted, error))?;
        Ok(Self { config: Arc::new(config), listener, address })
    }

    /// Runs the streams until `shutdown` completes, then stops them and waits for that.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), NodeError> {
        info!("discovery is listening on {}", self.address);
        let registry = Registry::default();
        // Every stream is registered before the first request, so none is ever called unknown.
        let (streams, keepers) = start_streams(&self.config, &registry).await;
        let routes = tp_discovery::routes(registry.clone())
            .add_service(admin::server(registry, streams.clone()));
        let server = Server::builder()
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE))
            .add_routes(routes)
            .serve_with_incoming(TcpIncoming::from(self.listener).with_nodelay(Some(true)));
        // The server goes on answering while the workers drain.
        let mut server = tokio::spawn(server);
        let outcome = tokio::select! {
            () = shutdown => Ok(()),
            ended = &mut server => Err(NodeError::Server(format!("{ended:?}"))),
        };
        let stopped = stop_streams(&streams, keepers).await;
        server.abort();
        outcome.and(stopped)
    }
}

async fn start_streams(
    config: &Arc<Config>,
    registry: &Registry,
) -> (Vec<StreamHandle>, JoinSet<bool>) {
    if config.streams.is_empty() {
        warn!("this node has no streams; list some under \"streams\" in ems.yaml");
    }
    let (mut handles, mut keepers) = (Vec::new(), JoinSet::new());
    for stream in &config.streams {
        let (keeper, handle) = Keeper::new(stream, config.clone(), registry.clone()).await;
        // At the error level, so that no filter takes the name off a line that it lets through.
        keepers.spawn(keeper.run().instrument(error_span!("stream", name = %stream.name)));
        handles.push(handle);
    }
    (handles, keepers)
}

async fn stop_streams(streams: &[StreamHandle], keepers: JoinSet<bool>) -> Result<(), NodeError> {
    info!("stopping");
    futures_util::future::join_all(streams.iter().map(StreamHandle::stop)).await;
    match keepers.join_all().await.into_iter().filter(|clean| !clean).count() {
        0 => {
            info!("stopped");
            Ok(())
        }
        unclean => Err(NodeError::UncleanStop(unclean)),
    }
}
