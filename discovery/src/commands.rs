//! Sends requests of the admin service to every node that a resolver lists.

use std::time::Duration;

use futures_util::future::join_all;
use tonic::{Code, Response, Status};

use crate::grpc::admin::admin_client::AdminClient;
use crate::grpc::admin::{ResetStreamRequest, StreamState};
use crate::{NoAnswer, NodeAddress, NodeChannel, ResolveError, Resolver};

/// How long a node has to respond at all, and then to stop and start its workers.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(90);

pub type NodeAdmin = AdminClient<NodeChannel>;

/// What the nodes made of one request. At least one has responded.
pub struct Responses<'a, T> {
    pub responses: Vec<(&'a NodeAddress, Result<T, Status>)>,
    pub unreachable: Vec<NoAnswer>,
}

impl Resolver {
    pub async fn command_all<T, F>(
        &self,
        command: impl Fn(NodeAdmin) -> F,
    ) -> Result<Responses<'_, T>, ResolveError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (command, mut calls) = (&command, Vec::new());
        for node in self.nodes() {
            calls.push(async move {
                node.greet(PROBE_TIMEOUT).await?;
                let call = |channel| async {
                    Ok(command(NodeAdmin::new(channel)).await.map(Response::into_inner))
                };
                node.call(COMMAND_TIMEOUT, call).await.map(|response| (node, response))
            });
        }
        let (mut responses, mut unreachable) = (Vec::new(), Vec::new());
        for response in join_all(calls).await {
            match response {
                Ok(response) => responses.push(response),
                Err(failure) => unreachable.push(failure),
            }
        }
        if responses.is_empty() {
            return Err(ResolveError::unanswered(unreachable));
        }
        Ok(Responses { responses, unreachable })
    }

    /// Resets the stream on each node that has it. The inner error is a node's reason for refusing,
    /// or says why the stream still does not run. A node that does not respond is an error only if
    /// no other has the stream.
    pub async fn reset_stream(&self, stream: &str) -> Result<Result<(), String>, ResolveError> {
        // This refuses an unknown name, and one that means different streams on two nodes.
        self.resolve(stream).await?;
        let reset = |mut node: NodeAdmin| async move {
            node.reset_stream(ResetStreamRequest { name: stream.to_owned() }).await
        };
        let Responses { responses, unreachable } = self.command_all(reset).await?;
        let mut outcome = None;
        for (node, response) in responses {
            match response {
                Ok(StreamState { error: None, .. }) => outcome = Some(Ok(())),
                Ok(StreamState { error: Some(error), .. }) => return Ok(Err(error)),
                Err(status) if status.code() == Code::NotFound => {}
                Err(status) if status.code() == Code::PermissionDenied => {
                    let (address, reason) = (node.to_string(), status.message().to_owned());
                    let nodes = vec![NoAnswer { address, reason, is_refusal: true }];
                    return Err(ResolveError::Denied { nodes });
                }
                Err(status) => return Ok(Err(status.message().to_owned())),
            }
        }
        if unreachable.is_empty() {
            return Ok(outcome.unwrap_or_else(|| Err("the stream's node has gone".to_owned())));
        }
        outcome.ok_or(ResolveError::Unreachable { nodes: unreachable })
    }
}
