//! The gRPC admin service on the discovery port. It gives the node's status, reloads its config,
//! and stops, starts, restarts and resets streams.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tonic::{Request, Response, Status};
use tp_discovery::grpc::admin::admin_server::{Admin, AdminServer};
use tp_discovery::grpc::admin::{
    BusState, ReloadRequest, ReloadResponse, ResetStreamRequest, RestartStreamRequest,
    StartStreamRequest, StatusRequest, StatusResponse, StopStreamRequest, StreamState,
};
use tp_discovery::server::{Caller, Registry};
use tp_log::Directory;
use tp_net::Authenticator;

use crate::child_kind::{ChildKind, StreamKind};
use crate::monitor_handle::{Action, MonitorHandle};
use crate::monitor_table::MonitorTable;
use crate::reload::Changes;
use crate::supervisor::ReloadError;

/// A request holds at most a stream's name.
const MAX_REQUEST_BYTES: usize = 4096;

/// How long an answer waits for a new worker. One that is still recovering is reported as that.
const SETTLE_TIME: Duration = Duration::from_secs(30);

/// Where a reload's outcome is to go.
pub type ReloadReply = oneshot::Sender<Result<Changes, ReloadError>>;

pub struct Service {
    registry: Registry,
    auth: Authenticator,
    monitors: MonitorTable,
    reloads: mpsc::Sender<ReloadReply>,
}

pub fn server(
    registry: Registry,
    auth: Authenticator,
    monitors: MonitorTable,
    reloads: mpsc::Sender<ReloadReply>,
) -> AdminServer<Service> {
    let service = Service { registry, auth, monitors, reloads };
    AdminServer::new(service).max_decoding_message_size(MAX_REQUEST_BYTES)
}

type RpcResult<T> = Result<Response<T>, Status>;

impl Service {
    fn admin<T>(&self, request: &Request<T>) -> Result<Caller, Status> {
        let caller = Caller::of(&self.auth, request)?;
        if !caller.user.admin {
            return Err(Status::permission_denied(format!(
                "user {:?} may not do that, which needs `admin`; see `users` in the node's ems.yaml",
                caller.user.name
            )));
        }
        Ok(caller)
    }

    async fn act(
        &self,
        caller: Caller,
        name: &str,
        what: Action<StreamKind>,
    ) -> RpcResult<StreamState> {
        let name = caller.find(&self.registry, name)?.name;
        let stream =
            self.monitors.stream(&name).ok_or_else(|| Status::aborted("a reload is under way"))?;
        let problem = stream.perform(what).await;
        let (state, error) = settle(stream).await;
        Ok(Response::new(StreamState { name, state, error: error.or(problem) }))
    }

    /// The bus's state, if a reload has touched it.
    async fn bus_after(&self, changes: &Changes) -> Option<BusState> {
        let problem = changes.bus_problem.clone();
        let Some(bus) = self.monitors.bus() else {
            return problem.map(|it| BusState { state: "removed".into(), error: Some(it) });
        };
        if changes.bus.is_none() && problem.is_none() {
            return None;
        }
        let (state, error) = settle(bus).await;
        Some(BusState { state, error: error.or(problem) })
    }
}

/// Gives its state, and the error behind a faulty one.
async fn settle<K: ChildKind>(handle: MonitorHandle<K>) -> (String, Option<String>) {
    let _ = timeout(SETTLE_TIME, handle.settled()).await;
    let status = handle.last_known();
    let process = K::process(&status);
    let error = process.last_error.clone().filter(|_| process.state.is_faulty());
    (process.state.as_str().to_owned(), error)
}

#[tonic::async_trait]
impl Admin for Service {
    async fn status(&self, request: Request<StatusRequest>) -> RpcResult<StatusResponse> {
        let name = Some(&*request.get_ref().name).filter(|name| !name.is_empty());
        let caller = Caller::of(&self.auth, &request)?;
        if let Some(name) = name {
            caller.find(&self.registry, name)?;
        }
        let status = self.monitors.status(name).await.seen_by(&caller.user);
        let json = serde_json::to_string(&status).map_err(|it| Status::internal(it.to_string()))?;
        Ok(Response::new(StatusResponse { json }))
    }

    async fn reload(&self, request: Request<ReloadRequest>) -> RpcResult<ReloadResponse> {
        self.admin(&request)?;
        let (reply, outcome) = oneshot::channel();
        let _ = self.reloads.send(reply).await;
        let changes = match outcome.await {
            Ok(Ok(changes)) => changes,
            Ok(Err(error)) => return Err(Status::failed_precondition(error.to_string())),
            Err(_) => return Err(Status::unavailable("the node is stopping")),
        };
        let started = changes.added.iter().chain(changes.changed.iter().map(|(name, _)| name));
        let started: Vec<_> = started
            .filter_map(|name| Some((name.clone(), self.monitors.stream(name)?)))
            .map(|(name, stream)| async {
                let (state, error) = settle(stream).await;
                StreamState { name, state, error }
            })
            .collect();
        let (mut streams, bus) = join(join_all(started), self.bus_after(&changes)).await;
        for (name, gateway) in
            changes.gateways.iter().filter_map(|it| Some((it, self.monitors.gateway(it)?)))
        {
            let (state, error) = settle(gateway).await;
            streams.push(StreamState { name: format!("the kdb+ gateway of {name}"), state, error });
        }
        streams.extend(changes.problems.iter().cloned().map(|(name, problem)| {
            let state = self.registry.get(&name).map_or("removed".into(), |entry| entry.state);
            StreamState { name, state, error: Some(problem) }
        }));
        Ok(Response::new(ReloadResponse {
            changes: changes.to_string().lines().map(str::to_owned).collect(),
            needs_restart: !changes.need_restart.is_empty(),
            streams,
            bus,
        }))
    }

    async fn stop_stream(&self, request: Request<StopStreamRequest>) -> RpcResult<StreamState> {
        self.act(self.admin(&request)?, &request.get_ref().name, Action::Stop).await
    }

    async fn start_stream(&self, request: Request<StartStreamRequest>) -> RpcResult<StreamState> {
        self.act(self.admin(&request)?, &request.get_ref().name, Action::Start).await
    }

    async fn restart_stream(
        &self,
        request: Request<RestartStreamRequest>,
    ) -> RpcResult<StreamState> {
        self.act(self.admin(&request)?, &request.get_ref().name, Action::Restart).await
    }

    async fn reset_stream(&self, request: Request<ResetStreamRequest>) -> RpcResult<StreamState> {
        let (caller, name) = (self.admin(&request)?, &request.get_ref().name);
        let path = caller.find(&self.registry, name)?.log_path;
        let directory = Directory::new(&path);
        let has_log = tokio::task::spawn_blocking(move || tp_log::has_log(&directory)).await;
        match has_log.map_err(|error| Status::internal(error.to_string()))? {
            Ok(false) => self.act(caller, name, Action::Reset).await,
            Ok(true) => Err(Status::failed_precondition(format!(
                "{path} still holds a log, and a reset never removes a file. To begin afresh all \
                 the same, run `tpo stream stop {name}`, move that directory away, and reset again"
            ))),
            Err(error) => Err(Status::failed_precondition(error.to_string())),
        }
    }
}
