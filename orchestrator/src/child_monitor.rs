//! The task that keeps one child process running, a worker, a gateway, an archiver or the bus daemon. It
//! starts the child, watches its heartbeats, restarts it after a crash or a hang, carries out the
//! operator's actions, and reports each change of state to discovery.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tp_runtime::control::{ControlCommand, ControlReport};
use tracing::{debug, error, info, warn};

use crate::child::Child;
use crate::child_kind::ChildKind;
use crate::monitor_handle::{Action, MonitorHandle, Request};
use crate::node_context::NodeContext;
use crate::restart_policy::{ExitKind, RestartPolicy};
use crate::{ProcessStatus, State};

/// The most stats requests in flight. This many fit in the socket buffer of a hung child.
const MAX_UNANSWERED: usize = 64;

/// How long a child may be silent. The grace period has its own timer, so that a child still has
/// time to send a heartbeat after the whole machine has been paused.
const SILENCE_TIME: Duration = Duration::from_secs(8);
const GRACE_TIME: Duration = Duration::from_secs(2);

type PendingAction<K> = (Action<K>, oneshot::Sender<Option<String>>);

/// Why a monitor has stopped watching a child.
enum ExitReason<K: ChildKind> {
    Requested(PendingAction<K>),
    Crashed,
    Hung,
    LostLease(String),
    Failed(String),
}

/// What a monitor does next.
enum Step<K: ChildKind> {
    Run,
    /// Waits for an action, or until this delay has passed.
    Wait(Option<Duration>),
    /// Applies an action. The text says what went wrong, if the child did not stop cleanly for it.
    Apply(PendingAction<K>, Option<String>),
    Quit,
}

/// Starts children of one kind, one after another, and keeps discovery up to date.
pub struct ChildMonitor<K: ChildKind> {
    context: Arc<NodeContext>,
    kind: K,
    requests: mpsc::Receiver<Request<K>>,
    status: watch::Sender<K::Status>,
    policy: RestartPolicy,
    is_stopped_by_operator: bool,
    /// Whether the present child has said that it is ready.
    is_ready: bool,
}

impl<K: ChildKind> ChildMonitor<K> {
    /// Registers the child with discovery as `starting`.
    pub async fn new(config: &K::Config, context: Arc<NodeContext>) -> (Self, MonitorHandle<K>) {
        let (kind, status) = K::new(config, &context);
        let status = watch::Sender::new(status);
        let (handle, requests) = MonitorHandle::new(status.subscribe());
        let policy = RestartPolicy::default();
        let monitor = Self {
            context,
            kind,
            requests,
            status,
            policy,
            is_stopped_by_operator: false,
            is_ready: false,
        };
        monitor.update_discovery().await;
        (monitor, handle)
    }

    /// Runs until told to quit.
    pub async fn run(mut self) {
        let mut step = Step::Run;
        loop {
            step = match step {
                Step::Run => self.run_child().await,
                Step::Wait(delay) => self.wait(delay).await,
                Step::Apply((action, done), problem) => {
                    let next = self.apply(action).await;
                    let _ = done.send(problem);
                    next
                }
                Step::Quit => return,
            };
        }
    }

    async fn run_child(&mut self) -> Step<K> {
        let noun = K::PROGRAM.noun;
        self.is_ready = false;
        let spawned = Child::spawn(K::PROGRAM, &self.context.log_root, self.context.log_format);
        let (exit, reason) = match spawned {
            Err(error) => (ExitKind::Failed, format!("cannot start a process for {noun}: {error}")),
            Ok(mut child) => match self.watch_child(&mut child).await {
                ExitReason::Requested(pending) => {
                    let is_final = matches!(pending.0, Action::Stop | Action::Quit);
                    let problem = self.stop(child, is_final).await;
                    return Step::Apply(pending, problem);
                }
                ExitReason::Crashed => (ExitKind::Crashed, child.stop().await.description),
                ExitReason::Hung => {
                    child.kill().await;
                    let silence = SILENCE_TIME + GRACE_TIME;
                    (ExitKind::Crashed, format!("{noun} hung for {silence:?}, and was killed"))
                }
                ExitReason::LostLease(reason) => {
                    self.mark_down(|status| status.state = State::Standby).await;
                    child.stop().await;
                    (ExitKind::Crashed, format!("the worker has stood down: {reason}"))
                }
                ExitReason::Failed(reason) => {
                    self.update(|status| status.endpoint = None).await;
                    child.stop().await;
                    (ExitKind::Failed, reason)
                }
            },
        };
        Step::Wait(Some(self.handle_exit(exit, reason).await))
    }

    /// Applies an action while no child is running.
    async fn apply(&mut self, action: Action<K>) -> Step<K> {
        if matches!(action, Action::Reset) {
            warn!("reset by the operator, so it may begin an empty log");
            self.kind.reset();
        } else if matches!(action, Action::Start) {
            self.kind.accept_restore();
        }
        let step = match action {
            Action::Quit => Step::Quit,
            Action::Stop => {
                info!("stopped by the operator");
                self.is_stopped_by_operator = true;
                Step::Wait(None)
            }
            Action::Configure(config) => {
                self.status.send_modify(|status| self.kind.configure(&config, status));
                Step::Wait(None)
            }
            Action::Resume if self.is_stopped_by_operator => Step::Wait(None),
            Action::Start
            | Action::Restart
            | Action::Reset
            | Action::Resume
            | Action::UpdateSecurity
            | Action::UpdateForwarding => {
                (self.is_stopped_by_operator, self.policy) = (false, RestartPolicy::default());
                Step::Run
            }
        };
        let is_stopped = self.is_stopped_by_operator || matches!(step, Step::Quit);
        let state = if is_stopped { State::Stopped } else { State::Starting };
        self.mark_down(|status| status.state = state).await;
        step
    }

    async fn watch_child(&mut self, child: &mut Child) -> ExitReason<K> {
        let (mut serving, mut has_stood_by) = (self.context.serving.subscribe(), false);
        child.send(&self.kind.start_command(&self.context)).await;
        self.update(|status| status.pid = child.pid()).await;
        let mut unanswered = VecDeque::<oneshot::Sender<()>>::new();
        let mut hang = std::pin::pin!(silence());
        loop {
            let report = tokio::select! {
                biased;
                report = child.receive() => report,
                () = &mut hang => return ExitReason::Hung,
                Ok(()) = serving.changed() => {
                    self.update_forwarding(child).await;
                    continue;
                }
                request = self.requests.recv() => {
                    match self.handle_request(request, child, &mut unanswered).await {
                        Some(pending) => return ExitReason::Requested(pending),
                        None => continue,
                    }
                }
            };
            hang.set(silence());
            match report {
                None => return ExitReason::Crashed,
                Some(ControlReport::Failed { reason }) => return ExitReason::Failed(reason),
                Some(ControlReport::LostLease { reason }) => return ExitReason::LostLease(reason),
                Some(ControlReport::Ready { port, id }) => self.handle_ready(port, id).await,
                Some(ControlReport::Heartbeat { degraded }) => {
                    self.handle_heartbeat(degraded).await
                }
                Some(ControlReport::Durable(position)) => self.kind.handle_durable(position),
                Some(
                    report @ (ControlReport::Stats(_)
                    | ControlReport::BusStats(_)
                    | ControlReport::GatewayStats(_)
                    | ControlReport::ArchiveStats(_)),
                ) => {
                    self.status.send_modify(|status| self.kind.handle_report(report, status));
                    let _ = unanswered.pop_front().map(|done| done.send(()));
                }
                Some(report @ (ControlReport::Recovering(_) | ControlReport::Waiting(_))) => {
                    self.status.send_modify(|status| self.kind.handle_report(report, status));
                    if !has_stood_by && K::process(&self.status.borrow()).state == State::Standby {
                        has_stood_by = true;
                        self.policy.handle_ready(Instant::now());
                    }
                    self.update_discovery().await;
                }
            }
        }
    }

    /// Handles a request while a child runs. Gives back an action that needs the child stopped.
    async fn handle_request(
        &self,
        request: Option<Request<K>>,
        child: &mut Child,
        unanswered: &mut VecDeque<oneshot::Sender<()>>,
    ) -> Option<PendingAction<K>> {
        match request {
            None => return Some(quit()),
            // This child was started before the operator's command, and may fail without it.
            Some(Request::Perform(Action::Start, done))
                if K::process(&self.status.borrow()).state == State::Failed =>
            {
                return Some((Action::Start, done));
            }
            Some(Request::Perform(Action::Start | Action::Resume, _)) => {}
            Some(Request::Perform(Action::UpdateSecurity, _done)) => {
                let security = self.context.security.borrow().clone();
                child.send(&ControlCommand::UpdateSecurity(Box::new(security))).await;
            }
            Some(Request::Perform(Action::UpdateForwarding, _done)) => {
                self.update_forwarding(child).await
            }
            Some(Request::Perform(action, done)) => return Some((action, done)),
            Some(Request::Refresh(done)) => {
                if self.is_ready && unanswered.len() < MAX_UNANSWERED {
                    unanswered.push_back(done);
                    child.send(&ControlCommand::Stats).await;
                }
            }
        }
        None
    }

    async fn update_forwarding(&self, child: &mut Child) {
        if let Some(command) = self.kind.forwarding(&self.context) {
            child.send(&command).await;
        }
    }

    async fn handle_ready(&mut self, port: u16, id: String) {
        self.policy.handle_ready(Instant::now());
        self.is_ready = true;
        self.status.send_modify(|status| {
            let address = self.kind.handle_ready(port, id, status);
            let endpoint = address.map(|it| self.context.network.endpoint_of(it));
            let place = endpoint.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
            info!(pid = K::process(status).pid, "running{place}, {}", K::describe(status));
            let process = K::process_mut(status);
            (process.state, process.endpoint) = (State::Running, endpoint);
        });
        self.update_discovery().await;
    }

    async fn handle_heartbeat(&self, degraded: Option<String>) {
        if degraded.is_none() && K::process(&self.status.borrow()).state == State::Running {
            return;
        }
        self.update(|status| match (status.state, degraded) {
            (State::Running | State::Degraded, Some(reason)) => {
                status.state = State::Degraded;
                status.set_error(reason);
            }
            (State::Degraded, None) => status.state = State::Running,
            _ => {}
        })
        .await;
    }

    /// Gives the time until the next start.
    async fn handle_exit(&mut self, exit: ExitKind, reason: String) -> Duration {
        let retry = self.policy.handle_exit(exit, Instant::now());
        self.mark_down(|status| {
            if retry.after.is_zero() {
                warn!("{reason}; starting another");
            } else if !retry.failed {
                warn!("{reason}; starting another in {:?}", retry.after);
            } else if status.state == State::Failed && status.last_error.as_ref() == Some(&reason) {
                debug!("failed again: {reason}");
            } else {
                error!("failed, and will be tried again: {reason}");
            }
            status.state = if retry.failed { State::Failed } else { State::Restarting };
            status.pid = None;
            status.set_error(reason);
        })
        .await;
        retry.after
    }

    async fn wait(&mut self, delay: Option<Duration>) -> Step<K> {
        let requested = async {
            loop {
                match self.requests.recv().await {
                    Some(Request::Refresh(_)) => {}
                    Some(Request::Perform(Action::UpdateSecurity, _)) => {}
                    Some(Request::Perform(Action::UpdateForwarding, _)) => {}
                    Some(Request::Perform(action, done)) => return (action, done),
                    None => return quit(),
                }
            }
        };
        if let Ok(pending) = timeout(delay.unwrap_or(Duration::MAX), requested).await {
            return Step::Apply(pending, None);
        }
        self.status.send_modify(|status| {
            let restarts = &mut K::process_mut(status).restarts;
            *restarts = restarts.saturating_add(1);
        });
        Step::Run
    }

    /// Gives what went wrong, if it was serving and did not stop cleanly.
    async fn stop(&mut self, child: Child, is_final: bool) -> Option<String> {
        let was_serving = self.is_ready;
        let state = if is_final { State::Stopped } else { State::Restarting };
        self.mark_down(|status| status.state = state).await;
        let exit = child.stop().await;
        if let Some(stats) = exit.stats {
            self.status.send_modify(|status| self.kind.handle_report(stats, status));
        }
        self.mark_down(|status| status.pid = None).await;
        let problem = Some(format!("did not stop cleanly: {}", exit.description))
            .filter(|_| !exit.clean && was_serving)?;
        error!("{problem}");
        self.update(|status| status.set_error(problem.clone())).await;
        Some(problem)
    }

    /// Changes the status, and discovery with it.
    async fn update(&self, change: impl FnOnce(&mut ProcessStatus)) {
        self.status.send_modify(|status| change(K::process_mut(status)));
        self.update_discovery().await;
    }

    /// As [`update`](Self::update), and clears the endpoint and the child's own state.
    async fn mark_down(&self, change: impl FnOnce(&mut ProcessStatus)) {
        self.status.send_modify(|status| {
            K::clear_process_state(status);
            K::process_mut(status).endpoint = None;
            change(K::process_mut(status));
        });
        self.update_discovery().await;
    }

    async fn update_discovery(&self) {
        K::update_discovery(&self.status, &self.context.registry).await;
        K::update_context(&self.status.borrow(), &self.context);
    }
}

async fn silence() {
    sleep(SILENCE_TIME).await;
    sleep(GRACE_TIME).await;
}

/// The action that a monitor takes once every handle to it has been dropped.
fn quit<K: ChildKind>() -> PendingAction<K> {
    (Action::Quit, oneshot::channel().0)
}
