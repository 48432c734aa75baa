//! Finds a stream's worker or a bus daemon for a client, by querying all the listed nodes at once.
//! It can also wait for a worker that is restarting.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Code, Status};
use tp_net::Credentials;

use crate::grpc::discovery::discovery_client::DiscoveryClient;
use crate::grpc::discovery::{ListStreamsRequest, ResolveBusRequest, ResolveRequest, WatchRequest};
use crate::resolution::{NodeReply, decide};
use crate::{BusEntry, NodeAddress, NodeChannel, ResolveError, Resolved};

/// How long a node has to answer.
const TIMEOUT: Duration = Duration::from_secs(2);

/// How long to wait for a conflicting response, once one node has said that it has the stream.
const CONFLICT_WAIT: Duration = Duration::from_millis(250);

/// Keeps a node that answers but cannot be watched from being asked in a tight loop.
const REWATCH_PAUSE: Duration = Duration::from_millis(20);

const MAX_NODES: usize = 64;

/// Finds streams on a list of nodes. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Resolver {
    nodes: Arc<[NodeAddress]>,
}

impl Resolver {
    /// Takes `HOST:PORT` addresses separated by commas. This does no I/O.
    pub fn new(addresses: &str) -> Result<Self, ResolveError> {
        let bad = |reason| ResolveError::bad_address(addresses, reason);
        let mut texts = Vec::new();
        for text in addresses.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            if !texts.contains(&text) {
                texts.push(text);
            }
            if texts.len() > MAX_NODES {
                return Err(bad("it lists more than 64 nodes"));
            }
        }
        if texts.is_empty() {
            return Err(bad("it is empty"));
        }
        Ok(Self { nodes: texts.into_iter().map(NodeAddress::parse).collect::<Result<_, _>>()? })
    }

    /// Sets whom it trusts, and how it signs in, at every node.
    #[must_use]
    pub fn with_credentials(self, credentials: Credentials) -> Self {
        let nodes = self.nodes.iter().cloned();
        Self { nodes: nodes.map(|node| node.with_credentials(credentials.clone())).collect() }
    }

    /// The nodes, in the order given. There is at least one.
    pub fn nodes(&self) -> &[NodeAddress] {
        &self.nodes
    }

    /// Says where the stream is now. Its worker may be away.
    pub fn resolve<'a>(&'a self, stream: &'a str) -> BoxFuture<'a, Result<Resolved, ResolveError>> {
        self.wait_for_endpoint(stream, Duration::ZERO)
    }

    /// As [`resolve`](Self::resolve), but if the worker is away, returns the moment that it is
    /// back, or with the latest state once `at_most` has passed.
    pub fn wait_for_endpoint<'a>(
        &'a self,
        stream: &'a str,
        at_most: Duration,
    ) -> BoxFuture<'a, Result<Resolved, ResolveError>> {
        Box::pin(async move {
            let began = Instant::now();
            loop {
                let (resolved, owners) = self.query_all(stream).await?;
                let left = at_most.saturating_sub(began.elapsed());
                if resolved.endpoint.is_some() || left.is_zero() {
                    return Ok(resolved);
                }
                let latest = watch::Sender::new(resolved);
                let mut watches = JoinSet::new();
                for node in &owners {
                    watches.spawn(follow(node.clone(), stream.to_owned(), latest.clone()));
                }
                let timed_out = timeout(left, watches.join_next()).await.is_err();
                let resolved = latest.borrow().clone();
                // With several owners, the next round checks the new worker's id against the rest.
                if timed_out || (resolved.endpoint.is_some() && owners.len() == 1) {
                    return Ok(resolved);
                }
                if resolved.endpoint.is_none() {
                    sleep(REWATCH_PAUSE).await;
                }
            }
        })
    }

    /// Returns the bus of the first listed node that answers and has one. Its daemon may be away.
    pub fn resolve_bus(&self) -> BoxFuture<'_, Result<BusEntry, ResolveError>> {
        Box::pin(async move {
            let mut replies = FuturesOrdered::new();
            for node in self.nodes.iter() {
                replies.push_back(async move { (node, node.call(TIMEOUT, query_bus).await) });
            }
            let (mut nodes, mut silent) = (Vec::new(), Vec::new());
            while let Some((node, reply)) = replies.next().await {
                match reply {
                    Ok(Some(entry)) => return Ok(entry),
                    Ok(None) => nodes.push(node.to_string()),
                    Err(failure) => silent.push(failure),
                }
            }
            if nodes.is_empty() || silent.iter().any(|node| node.is_refusal) {
                return Err(ResolveError::unanswered(silent));
            }
            Err(ResolveError::NoBus { nodes, unreachable: silent })
        })
    }

    /// Returns where the stream is, and every node that lists it.
    async fn query_all(&self, stream: &str) -> Result<(Resolved, Vec<NodeAddress>), ResolveError> {
        let mut queries = JoinSet::new();
        for (index, node) in self.nodes.iter().cloned().enumerate() {
            let stream = stream.to_owned();
            queries.spawn(async move {
                let call = |channel| query(channel, node.to_string(), stream);
                (index, node.call(TIMEOUT, call).await.unwrap_or_else(NodeReply::Failed))
            });
        }
        let (mut replies, mut owners) = (Vec::new(), Vec::new());
        let mut conflict_deadline = None;
        loop {
            let next = match conflict_deadline {
                Some(deadline) => timeout_at(deadline, queries.join_next()).await.unwrap_or(None),
                None => queries.join_next().await,
            };
            let Some(Ok((index, reply))) = next else { break };
            if matches!(reply, NodeReply::HasStream { .. }) {
                owners.push(self.nodes[index].clone());
                conflict_deadline.get_or_insert(Instant::now() + CONFLICT_WAIT);
            }
            replies.push((index, reply));
        }
        replies.sort_by_key(|(index, _)| *index);
        Ok((decide(stream, replies.into_iter().map(|(_, reply)| reply).collect())?, owners))
    }
}

async fn query(channel: NodeChannel, address: String, name: String) -> Result<NodeReply, Status> {
    let mut client = DiscoveryClient::new(channel);
    match client.resolve(ResolveRequest { name }).await {
        Ok(entry) => Ok(NodeReply::HasStream { address, entry: entry.into_inner() }),
        Err(status) if status.code() == Code::NotFound => {
            let streams = client.list_streams(ListStreamsRequest {}).await?.into_inner().streams;
            Ok(NodeReply::OtherStreams(streams.into_iter().map(|entry| entry.name).collect()))
        }
        Err(status) => Err(status),
    }
}

async fn query_bus(channel: NodeChannel) -> Result<Option<BusEntry>, Status> {
    match DiscoveryClient::new(channel).resolve_bus(ResolveBusRequest {}).await {
        Ok(entry) => Ok(Some(entry.into_inner())),
        Err(status) if status.code() == Code::NotFound => Ok(None),
        Err(status) => Err(status),
    }
}

/// Copies the stream's states into `latest`, until one has an endpoint or the node goes away.
async fn follow(node: NodeAddress, name: String, latest: watch::Sender<Resolved>) {
    let open = |channel| async { DiscoveryClient::new(channel).watch(WatchRequest { name }).await };
    let Ok(reply) = node.call(TIMEOUT, open).await else { return };
    let mut entries = reply.into_inner();
    while let Ok(Some(entry)) = entries.message().await {
        let is_back = entry.endpoint.is_some();
        latest.send_replace(entry.into());
        if is_back {
            return;
        }
    }
}
