//! The client's side: asks every node at once where a stream or a bus is.

use std::sync::Arc;
use std::time::Duration;

use crate::grpc::discovery::discovery_client::DiscoveryClient;
use crate::grpc::discovery::{ListStreamsRequest, ResolveBusRequest, ResolveRequest, WatchRequest};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::{Code, Status};
use tp_net::Credentials;

use crate::answers::{Answer, decide};
use crate::{BusEntry, NodeAddress, NodeChannel, ResolveError, Resolved};

/// How long a node has to answer.
const ANSWER_TIME: Duration = Duration::from_secs(2);

/// How long the other nodes have to make a rival claim, once one has claimed the stream.
const RIVAL_TIME: Duration = Duration::from_millis(250);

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
        let bad = |reason| ResolveError::BadAddress { address: addresses.to_owned(), reason };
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
    pub async fn resolve(&self, stream: &str) -> Result<Resolved, ResolveError> {
        self.ask_all(stream).await.map(|(resolved, _)| resolved)
    }

    /// As [`resolve`](Self::resolve), but if the worker is away, returns the moment that it is
    /// back, or with the latest state once `at_most` has passed.
    pub async fn wait_for_endpoint(
        &self,
        stream: &str,
        at_most: Duration,
    ) -> Result<Resolved, ResolveError> {
        let began = Instant::now();
        loop {
            let (resolved, owners) = self.ask_all(stream).await?;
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
            // With several owners, the next round checks the new worker's id against the others'.
            if timed_out || (resolved.endpoint.is_some() && owners.len() == 1) {
                return Ok(resolved);
            }
            if resolved.endpoint.is_none() {
                sleep(REWATCH_PAUSE).await;
            }
        }
    }

    /// Gives the bus of the first listed node that answers and has one. Its daemon may be away.
    pub async fn resolve_bus(&self) -> Result<BusEntry, ResolveError> {
        let mut answers = FuturesOrdered::new();
        for node in self.nodes.iter() {
            answers.push_back(async move { (node, node.call(ANSWER_TIME, ask_for_bus).await) });
        }
        let (mut nodes, mut silent) = (Vec::new(), Vec::new());
        while let Some((node, answer)) = answers.next().await {
            match answer {
                Ok(Some(entry)) => return Ok(entry),
                Ok(None) => nodes.push(node.to_string()),
                Err(silence) => silent.push(silence),
            }
        }
        if nodes.is_empty() || silent.iter().any(|node| node.is_refusal) {
            return Err(ResolveError::unanswered(silent));
        }
        Err(ResolveError::NoBus { nodes, unreachable: silent })
    }

    /// Gives the verdict, and every node that lists the stream.
    async fn ask_all(&self, stream: &str) -> Result<(Resolved, Vec<NodeAddress>), ResolveError> {
        let mut asks = JoinSet::new();
        for (index, node) in self.nodes.iter().cloned().enumerate() {
            let stream = stream.to_owned();
            asks.spawn(async move {
                let call = |channel| ask(channel, node.to_string(), stream);
                (index, node.call(ANSWER_TIME, call).await.unwrap_or_else(Answer::Silent))
            });
        }
        let (mut answers, mut owners) = (Vec::new(), Vec::new());
        let mut rivals_until = None;
        loop {
            let next = match rivals_until {
                Some(deadline) => timeout_at(deadline, asks.join_next()).await.unwrap_or(None),
                None => asks.join_next().await,
            };
            let Some(Ok((index, answer))) = next else { break };
            if matches!(answer, Answer::Runs { .. }) {
                owners.push(self.nodes[index].clone());
                rivals_until.get_or_insert(Instant::now() + RIVAL_TIME);
            }
            answers.push((index, answer));
        }
        answers.sort_by_key(|(index, _)| *index);
        Ok((decide(stream, answers.into_iter().map(|(_, answer)| answer).collect())?, owners))
    }
}

async fn ask(channel: NodeChannel, address: String, name: String) -> Result<Answer, Status> {
    let mut client = DiscoveryClient::new(channel);
    match client.resolve(ResolveRequest { name }).await {
        Ok(entry) => Ok(Answer::Runs { address, entry: entry.into_inner() }),
        Err(status) if status.code() == Code::NotFound => {
            let streams = client.list_streams(ListStreamsRequest {}).await?.into_inner().streams;
            Ok(Answer::Lacks(streams.into_iter().map(|entry| entry.name).collect()))
        }
        Err(status) => Err(status),
    }
}

async fn ask_for_bus(channel: NodeChannel) -> Result<Option<BusEntry>, Status> {
    match DiscoveryClient::new(channel).resolve_bus(ResolveBusRequest {}).await {
        Ok(entry) => Ok(Some(entry.into_inner())),
        Err(status) if status.code() == Code::NotFound => Ok(None),
        Err(status) => Err(status),
    }
}

/// Copies the stream's states into `latest`, until one has an endpoint or the node goes away.
async fn follow(node: NodeAddress, name: String, latest: watch::Sender<Resolved>) {
    let open = |channel| async { DiscoveryClient::new(channel).watch(WatchRequest { name }).await };
    let Ok(response) = node.call(ANSWER_TIME, open).await else { return };
    let mut entries = response.into_inner();
    while let Ok(Some(entry)) = entries.message().await {
        let is_back = entry.endpoint.is_some();
        latest.send_replace(entry.into());
        if is_back {
            return;
        }
    }
}
