//! The task that keeps one stream's worker running.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tp_discovery::Registry;
use tp_net::logging::Format;
use tp_proto::access::Security;
use tp_proto::control::{Assignment, Order, Report};
use tp_proto::status::Recovery;
use tracing::{debug, error, info, warn};

use crate::config::Network;
use crate::handle::{Command, Directive, StreamHandle};
use crate::restart::{Ending, RestartPolicy};
use crate::worker::Worker;
use crate::{State, StreamConfig, StreamStatus};

/// Few enough that the orders for a hung worker fit in its socket's buffer.
const MAX_UNANSWERED: usize = 64;

/// How long a worker may be silent. The grace is counted apart, so that a worker gets its chance
/// to speak after the whole machine has been paused.
const SILENCE_TIME: Duration = Duration::from_secs(8);
const GRACE_TIME: Duration = Duration::from_secs(2);

/// A recovering worker reports once a second.
const MAX_STALLED_REPORTS: u64 = 60;

/// What all of a node's keepers share. Only its security changes while the node runs.
pub struct Site {
    pub log_root: PathBuf,
    pub network: Network,
    pub registry: Registry,
    pub log_format: Format,
    pub log_group: Option<u32>,
    pub security: watch::Sender<Security>,
}

type Directed = (Directive, oneshot::Sender<Option<String>>);

/// Why a keeper is done with a worker.
enum Parting {
    Told(Directed),
    Crashed,
    Hung,
    Failed(String),
}

/// What a keeper does next.
enum Turn {
    Run,
    /// For this long, or else until it is told something.
    Wait(Option<Duration>),
    /// With what went wrong in stopping the worker for this, if anything did.
    Obey(Directed, Option<String>),
    Quit,
}

/// Starts a stream's workers, one after another, and keeps discovery up to date.
pub struct Keeper {
    site: Arc<Site>,
    /// Holds the last worker's port, so that the next one keeps it.
    assignment: Assignment,
    commands: mpsc::Receiver<Command>,
    status: watch::Sender<StreamStatus>,
    policy: RestartPolicy,
    /// Whether the operator has stopped the stream.
    is_held: bool,
}

impl Keeper {
    /// Registers the stream as `starting`.
    pub async fn new(stream: &StreamConfig, site: Arc<Site>) -> (Self, StreamHandle) {
        let assignment = assign(stream, SocketAddr::new(site.network.host, 0));
        let status = watch::Sender::new(StreamStatus {
            name: stream.name.clone(),
            log_path: site.log_root.join(&stream.name).display().to_string(),
            acknowledges: stream.settings.tp_pub_ack,
            ..StreamStatus::default()
        });
        let (handle, commands) = StreamHandle::new(status.subscribe());
        let policy = RestartPolicy::default();
        let keeper = Self { site, assignment, commands, status, policy, is_held: false };
        keeper.update(|_| ()).await;
        (keeper, handle)
    }

    /// Runs until told to quit.
    pub async fn run(mut self) {
        let mut turn = Turn::Run;
        loop {
            turn = match turn {
                Turn::Run => self.run_worker().await,
                Turn::Wait(delay) => self.wait(delay).await,
                Turn::Obey((directive, done), mishap) => {
                    let next = self.obey(directive).await;
                    let _ = done.send(mishap);
                    next
                }
                Turn::Quit => return,
            };
        }
    }

    async fn run_worker(&mut self) -> Turn {
        let (ending, reason) = match Worker::spawn(&self.site.log_root, self.site.log_format) {
            Err(error) => (Ending::Failed, format!("cannot start a worker process: {error}")),
            Ok(mut worker) => match self.attend(&mut worker).await {
                Parting::Told(directed) => {
                    let mishap = self.stop(worker, &directed.0).await;
                    return Turn::Obey(directed, mishap);
                }
                Parting::Crashed => (Ending::Crashed, worker.stop().await.description),
                Parting::Hung => {
                    worker.kill().await;
                    let silence = SILENCE_TIME + GRACE_TIME;
                    (Ending::Crashed, format!("the worker hung for {silence:?}, and was killed"))
                }
                Parting::Failed(reason) => {
                    self.update(|status| status.endpoint = None).await;
                    worker.stop().await;
                    (Ending::Failed, reason)
                }
            },
        };
        Turn::Wait(Some(self.handle_end(ending, reason).await))
    }

    /// There is no worker at this point.
    async fn obey(&mut self, directive: Directive) -> Turn {
        let turn = match directive {
            Directive::Quit => Turn::Quit,
            Directive::Stop => {
                info!("stopped by the operator");
                self.is_held = true;
                Turn::Wait(None)
            }
            Directive::Configure(stream) => {
                if !self.assignment.may_move {
                    // The file may have given that port to another stream.
                    self.assignment.listen.set_port(0);
                }
                self.assignment = assign(&stream, self.assignment.listen);
                self.status.send_modify(|status| status.acknowledges = stream.settings.tp_pub_ack);
                Turn::Wait(None)
            }
            Directive::Resume if self.is_held => Turn::Wait(None),
            Directive::Start | Directive::Restart | Directive::Resume | Directive::Secure => {
                (self.is_held, self.policy) = (false, RestartPolicy::default());
                Turn::Run
            }
        };
        let is_stopped = self.is_held || matches!(turn, Turn::Quit);
        let state = if is_stopped { State::Stopped } else { State::Starting };
        self.update(|status| status.withdraw(state)).await;
        turn
    }

    async fn attend(&mut self, worker: &mut Worker) -> Parting {
        let (security, log_group) = (self.site.security.borrow().clone(), self.site.log_group);
        let assignment = Assignment { security, log_group, ..self.assignment.clone() };
        worker.order(&Order::Serve(Box::new(assignment))).await;
        self.update(|status| status.pid = worker.pid()).await;
        let mut unanswered = VecDeque::<oneshot::Sender<()>>::new();
        let mut stalled_reports = 0;
        let mut hang = std::pin::pin!(silence());
        loop {
            let report = tokio::select! {
                biased;
                report = worker.report() => report,
                () = &mut hang => return Parting::Hung,
                command = self.commands.recv() => {
                    match self.pass_on(command, worker, &mut unanswered).await {
                        Some(directed) => return Parting::Told(directed),
                        None => continue,
                    }
                }
            };
            hang.set(silence());
            match report {
                None => return Parting::Crashed,
                Some(Report::Failed { reason }) => return Parting::Failed(reason),
                Some(Report::Recovering(recovery)) => {
                    let has_moved = self.status.borrow().recovery != Some(recovery);
                    stalled_reports = if has_moved { 0 } else { stalled_reports + 1 };
                    self.handle_recovery(recovery, stalled_reports).await;
                }
                Some(Report::Ready { port, stream_id }) => self.handle_ready(port, stream_id).await,
                Some(Report::Heartbeat { degraded }) => self.handle_heartbeat(degraded).await,
                Some(Report::Figures(figures)) => {
                    self.status.send_modify(|status| status.figures = *figures);
                    let _ = unanswered.pop_front().map(|done| done.send(()));
                }
            }
        }
    }

    /// Takes a command while there is a worker. Gives back one that needs the worker gone.
    async fn pass_on(
        &self,
        command: Option<Command>,
        worker: &mut Worker,
        unanswered: &mut VecDeque<oneshot::Sender<()>>,
    ) -> Option<Directed> {
        match command {
            None => return Some(quit()),
            Some(Command::Direct(Directive::Start | Directive::Resume, _)) => {}
            Some(Command::Direct(Directive::Secure, _done)) => {
                let security = self.site.security.borrow().clone();
                worker.order(&Order::Secure(Box::new(security))).await;
            }
            Some(Command::Direct(directive, done)) => return Some((directive, done)),
            Some(Command::Refresh(done)) => {
                let is_serving = self.status.borrow().endpoint.is_some();
                if is_serving && unanswered.len() < MAX_UNANSWERED {
                    unanswered.push_back(done);
                    worker.order(&Order::Figures).await;
                }
            }
        }
        None
    }

    /// A recovery that stands still is not killed, as the next would meet the same disk.
    async fn handle_recovery(&self, recovery: Recovery, stalled_reports: u64) {
        let Recovery { done_bytes, total_bytes } = recovery;
        info!("recovering the log: {done_bytes} of {total_bytes} bytes read");
        self.update(|status| {
            status.recovery = Some(recovery);
            if stalled_reports >= MAX_STALLED_REPORTS {
                status.state = State::Degraded;
                status.last_error =
                    Some("recovery has stood still for a minute; check the disk".into());
            }
        })
        .await;
    }

    async fn handle_ready(&mut self, port: u16, stream_id: String) {
        self.policy.handle_ready(Instant::now());
        self.assignment.listen.set_port(port);
        let endpoint = self.site.network.endpoint(port);
        self.update(|status| {
            info!(pid = status.pid, "running on {endpoint}, with its log in {}", status.log_path);
            (status.state, status.recovery) = (State::Running, None);
            status.endpoint = Some(endpoint);
            status.stream_id = Some(stream_id);
        })
        .await;
    }

    async fn handle_heartbeat(&self, degraded: Option<String>) {
        if degraded.is_none() && self.status.borrow().state == State::Running {
            return;
        }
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

    async fn wait(&mut self, delay: Option<Duration>) -> Turn {
        let told = async {
            loop {
                match self.commands.recv().await {
                    Some(Command::Refresh(_) | Command::Direct(Directive::Secure, _)) => {}
                    Some(Command::Direct(directive, done)) => return (directive, done),
                    None => return quit(),
                }
            }
        };
        timeout(delay.unwrap_or(Duration::MAX), told)
            .await
            .map(|directed| Turn::Obey(directed, None))
            .unwrap_or_else(|_| {
                self.status
                    .send_modify(|status| status.restarts = status.restarts.saturating_add(1));
                Turn::Run
            })
    }

    /// Gives what went wrong, if it was serving and did not stop cleanly.
    async fn stop(&self, worker: Worker, why: &Directive) -> Option<String> {
        let was_serving = self.status.borrow().endpoint.is_some();
        let is_final = matches!(why, Directive::Stop | Directive::Quit);
        let state = if is_final { State::Stopped } else { State::Restarting };
        self.update(|status| status.withdraw(state)).await;
        let exit = worker.stop().await;
        self.update(|status| status.pid = None).await;
        let mishap = Some(format!("did not stop cleanly: {}", exit.description))
            .filter(|_| !exit.clean && was_serving)?;
        error!("{mishap}");
        self.update(|status| status.last_error = Some(mishap.clone())).await;
        Some(mishap)
    }

    /// Changes the status, and discovery with it.
    async fn update(&self, change: impl FnOnce(&mut StreamStatus)) {
        self.status.send_modify(change);
        let (entry, healthy) = {
            let status = self.status.borrow();
            (status.entry(), status.state == State::Running)
        };
        self.site.registry.publish(entry, healthy).await;
    }
}

/// The stream's own part of an assignment. With no port of its own, it asks for the one in `last`.
fn assign(stream: &StreamConfig, last: SocketAddr) -> Assignment {
    Assignment {
        name: stream.name.clone(),
        listen: SocketAddr::new(last.ip(), stream.port.unwrap_or(last.port())),
        may_move: stream.port.is_none(),
        settings: stream.settings.clone(),
        security: Security::default(),
        log_group: None,
    }
}

async fn silence() {
    sleep(SILENCE_TIME).await;
    sleep(GRACE_TIME).await;
}

/// What a keeper does when nobody is left to tell it anything.
fn quit() -> Directed {
    (Directive::Quit, oneshot::channel().0)
}
