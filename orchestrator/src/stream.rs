//! The task that keeps one stream's worker running, and the handle that talks to it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tp_discovery::Registry;
use tp_proto::control::{Assignment, Order, Report};
use tracing::{debug, error, info, warn};

use crate::restart::{Ending, RestartPolicy};
use crate::worker::Worker;
use crate::{Config, State, StreamConfig, StreamStatus};

/// How long a status request waits for a worker's figures.
const FIGURES_TIME: Duration = Duration::from_secs(1);

/// Few enough that the orders for a hung worker fit in its socket's buffer.
const MAX_UNANSWERED: usize = 64;

const MAX_QUEUED_COMMANDS: usize = 64;

enum Command {
    /// Answered once the status has new figures, or dropped if it will not.
    Refresh(oneshot::Sender<()>),
    Stop,
}

/// The way to one stream's [`Keeper`].
#[derive(Clone)]
pub struct StreamHandle {
    commands: mpsc::Sender<Command>,
    status: watch::Receiver<StreamStatus>,
}

impl StreamHandle {
    pub fn is_named(&self, name: &str) -> bool {
        self.status.borrow().name == name
    }

    /// The stream's status, with current figures if its worker answers soon.
    pub async fn status(&self) -> StreamStatus {
        let (done, refreshed) = oneshot::channel();
        let _ = self.commands.try_send(Command::Refresh(done));
        let stale = !matches!(timeout(FIGURES_TIME, refreshed).await, Ok(Ok(())));
        StreamStatus { stale, ..self.status.borrow().clone() }
    }

    /// Asks the keeper to stop its worker and end.
    pub async fn stop(&self) {
        let _ = self.commands.send(Command::Stop).await;
    }
}

/// Why a keeper is done with a worker.
enum Parting {
    Told,
    Crashed,
    Failed(String),
}

/// Starts a stream's workers, one after another, and keeps discovery up to date.
pub struct Keeper {
    node: Arc<Config>,
    registry: Registry,
    /// Holds the last worker's port, so that the next one keeps it.
    assignment: Assignment,
    commands: mpsc::Receiver<Command>,
    status: watch::Sender<StreamStatus>,
    policy: RestartPolicy,
}

impl Keeper {
    /// Registers the stream as `starting`.
    pub async fn new(
        stream: &StreamConfig,
        node: Arc<Config>,
        registry: Registry,
    ) -> (Self, StreamHandle) {
        let assignment = Assignment {
            name: stream.name.clone(),
            listen: SocketAddr::new(node.network.host, stream.port.unwrap_or(0)),
            may_move: stream.port.is_none(),
            settings: stream.settings.clone(),
        };
        let status = watch::Sender::new(StreamStatus {
            name: stream.name.clone(),
            log_path: node.log_root.join(&stream.name).display().to_string(),
            acknowledges: stream.settings.tp_pub_ack,
            ..StreamStatus::default()
        });
        let (sender, commands) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let handle = StreamHandle { commands: sender, status: status.subscribe() };
        let policy = RestartPolicy::default();
        let keeper = Self { node, registry, assignment, commands, status, policy };
        keeper.update(|_| ()).await;
        (keeper, handle)
    }

    /// Runs until told to stop. Says whether the last worker, if there was one, stopped cleanly.
    pub async fn run(mut self) -> bool {
        loop {
            let (ending, reason) = match Worker::spawn(&self.node.log_root) {
                Err(error) => (Ending::Failed, format!("cannot start a worker process: {error}")),
                Ok(mut worker) => match self.attend(&mut worker).await {
                    Parting::Told => return self.stop(worker).await,
                    Parting::Crashed => (Ending::Crashed, worker.stop().await.description),
                    Parting::Failed(reason) => {
                        self.update(|status| status.endpoint = None).await;
                        worker.stop().await;
                        (Ending::Failed, reason)
                    }
                },
            };
            let delay = self.handle_end(ending, reason).await;
            if !self.wait(delay).await {
                self.update(|status| status.withdraw(State::Stopped)).await;
                return true;
            }
            self.status.send_modify(|status| status.restarts = status.restarts.saturating_add(1));
        }
    }

    async fn attend(&mut self, worker: &mut Worker) -> Parting {
        worker.order(&Order::Serve(Box::new(self.assignment.clone()))).await;
        self.update(|status| status.pid = worker.pid()).await;
        let mut unanswered = VecDeque::<oneshot::Sender<()>>::new();
        loop {
            tokio::select! {
                report = worker.report() => match report {
                    None => return Parting::Crashed,
                    Some(Report::Failed { reason }) => return Parting::Failed(reason),
                    Some(Report::Ready { port, stream_id }) => {
                        self.handle_ready(port, stream_id).await;
                    }
                    Some(Report::Heartbeat { degraded }) => self.handle_heartbeat(degraded).await,
                    Some(Report::Figures(figures)) => {
                        self.status.send_modify(|status| status.figures = *figures);
                        let _ = unanswered.pop_front().map(|done| done.send(()));
                    }
                },
                command = self.commands.recv() => match command {
                    None | Some(Command::Stop) => return Parting::Told,
                    Some(Command::Refresh(done)) => {
                        let is_serving = self.status.borrow().endpoint.is_some();
                        if is_serving && unanswered.len() < MAX_UNANSWERED {
                            unanswered.push_back(done);
                            worker.order(&Order::Figures).await;
                        }
                    }
                },
            }
        }
    }

    async fn handle_ready(&mut self, port: u16, stream_id: String) {
        self.policy.handle_ready(Instant::now());
        self.assignment.listen.set_port(port);
        let endpoint = self.node.network.endpoint(port);
        self.update(|status| {
            info!(pid = status.pid, "running on {endpoint}, with its log in {}", status.log_path);
            status.state = State::Running;
            status.endpoint = Some(endpoint);
            status.stream_id = Some(stream_id);
        })
        .await;
    }

    async fn handle_heartbeat(&self, degraded: Option<String>) {
        self.update(|status| match (status.state, degraded) {
            (State::Running | State::Degraded, Some(reason)) => {
                status.state = State::Degraded;
                status.last_error = Some(reason);
            }
            (State::Degraded, None) => status.state = State::Running,
            _ => {}
        })
        .await;
    }

    /// Gives the time until the next start.
    async fn handle_end(&mut self, ending: Ending, reason: String) -> Duration {
        let retry = self.policy.handle_end(ending, Instant::now());
        self.update(|status| {
            if retry.after.is_zero() {
                warn!("{reason}; starting another");
            } else if !retry.failed {
                warn!("{reason}; starting another in {:?}", retry.after);
            } else if status.state == State::Failed && status.last_error.as_ref() == Some(&reason) {
                debug!("failed again: {reason}");
            } else {
                error!("failed, and will be tried again: {reason}");
            }
            status.withdraw(if retry.failed { State::Failed } else { State::Restarting });
            status.pid = None;
            status.last_error = Some(reason);
        })
        .await;
        retry.after
    }

    /// Says whether the time passed with no order to stop.
    async fn wait(&mut self, delay: Duration) -> bool {
        let told = async { while let Some(Command::Refresh(_)) = self.commands.recv().await {} };
        timeout(delay, told).await.is_err()
    }

    async fn stop(&self, worker: Worker) -> bool {
        let was_serving = self.status.borrow().endpoint.is_some();
        self.update(|status| status.withdraw(State::Stopped)).await;
        let exit = worker.stop().await;
        self.update(|status| status.pid = None).await;
        if !exit.clean {
            error!("did not stop cleanly: {}", exit.description);
        }
        exit.clean || !was_serving
    }

    /// Changes the status, and discovery with it.
    async fn update(&self, change: impl FnOnce(&mut StreamStatus)) {
        self.status.send_modify(change);
        let (entry, healthy) = {
            let status = self.status.borrow();
            (status.entry(), status.state == State::Running)
        };
        self.registry.publish(entry, healthy).await;
    }
}
