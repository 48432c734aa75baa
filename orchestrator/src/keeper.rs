//! The task that keeps one stream's worker, or the bus daemon, running.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tp_runtime::control::{ControlCommand, ControlReport};
use tracing::{debug, error, info, warn};

use crate::child::Child;
use crate::handle::{Command, Directive, Handle};
use crate::restart::{Ending, RestartPolicy};
use crate::role::Role;
use crate::site::Site;
use crate::{ProcessStatus, State};

/// Few enough that the orders for a hung child fit in its socket's buffer.
const MAX_UNANSWERED: usize = 64;

/// How long a child may be silent. The grace is counted apart, so that a child gets its chance
/// to speak after the whole machine has been paused.
const SILENCE_TIME: Duration = Duration::from_secs(8);
const GRACE_TIME: Duration = Duration::from_secs(2);

type Directed<R> = (Directive<R>, oneshot::Sender<Option<String>>);

/// Why a keeper is done with a child.
enum Parting<R: Role> {
    Told(Directed<R>),
    Crashed,
    Hung,
    LostLease(String),
    Failed(String),
}

/// What a keeper does next.
enum Turn<R: Role> {
    Run,
    /// For this long, or else until it is told something.
    Wait(Option<Duration>),
    /// With what went wrong in stopping the child for this, if anything did.
    Obey(Directed<R>, Option<String>),
    Quit,
}

/// Starts children in one role, one after another, and keeps discovery up to date.
pub struct Keeper<R: Role> {
    site: Arc<Site>,
    role: R,
    commands: mpsc::Receiver<Command<R>>,
    status: watch::Sender<R::Status>,
    policy: RestartPolicy,
    /// Whether the operator has stopped it.
    is_held: bool,
}

impl<R: Role> Keeper<R> {
    /// Registers it as `starting`.
    pub async fn new(config: &R::Config, site: Arc<Site>) -> (Self, Handle<R>) {
        let (role, status) = R::new(config, &site);
        let status = watch::Sender::new(status);
        let (handle, commands) = Handle::new(status.subscribe());
        let policy = RestartPolicy::default();
        let keeper = Self { site, role, commands, status, policy, is_held: false };
        keeper.announce().await;
        (keeper, handle)
    }

    /// Runs until told to quit.
    pub async fn run(mut self) {
        let mut turn = Turn::Run;
        loop {
            turn = match turn {
                Turn::Run => self.run_child().await,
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

    async fn run_child(&mut self) -> Turn<R> {
        let noun = R::PROGRAM.noun;
        let spawned = Child::spawn(R::PROGRAM, &self.site.log_root, self.site.log_format);
        let (ending, reason) = match spawned {
            Err(error) => (Ending::Failed, format!("cannot start a process for {noun}: {error}")),
            Ok(mut child) => match self.attend(&mut child).await {
                Parting::Told(directed) => {
                    let is_final = matches!(directed.0, Directive::Stop | Directive::Quit);
                    let mishap = self.stop(child, is_final).await;
                    return Turn::Obey(directed, mishap);
                }
                Parting::Crashed => (Ending::Crashed, child.stop().await.description),
                Parting::Hung => {
                    child.kill().await;
                    let silence = SILENCE_TIME + GRACE_TIME;
                    (Ending::Crashed, format!("{noun} hung for {silence:?}, and was killed"))
                }
                Parting::LostLease(reason) => {
                    self.withdraw(|status| status.state = State::Standby).await;
                    child.stop().await;
                    (Ending::Crashed, format!("the worker has stood down: {reason}"))
                }
                Parting::Failed(reason) => {
                    self.update(|status| status.endpoint = None).await;
                    child.stop().await;
                    (Ending::Failed, reason)
                }
            },
        };
        Turn::Wait(Some(self.handle_end(ending, reason).await))
    }

    /// There is no child at this point.
    async fn obey(&mut self, directive: Directive<R>) -> Turn<R> {
        if matches!(directive, Directive::Reset) {
            warn!("reset by the operator, so it may begin an empty log");
            self.role.reset();
        } else if matches!(directive, Directive::Start | Directive::Restart) {
            self.role.accept_restore();
        }
        let turn = match directive {
            Directive::Quit => Turn::Quit,
            Directive::Stop => {
                info!("stopped by the operator");
                self.is_held = true;
                Turn::Wait(None)
            }
            Directive::Configure(config) => {
                self.status.send_modify(|status| self.role.configure(&config, status));
                Turn::Wait(None)
            }
            Directive::Resume if self.is_held => Turn::Wait(None),
            Directive::Start
            | Directive::Restart
            | Directive::Reset
            | Directive::Resume
            | Directive::Secure
            | Directive::Assign => {
                (self.is_held, self.policy) = (false, RestartPolicy::default());
                Turn::Run
            }
        };
        let is_stopped = self.is_held || matches!(turn, Turn::Quit);
        let state = if is_stopped { State::Stopped } else { State::Starting };
        self.withdraw(|status| status.state = state).await;
        turn
    }

    async fn attend(&mut self, child: &mut Child) -> Parting<R> {
        let (mut serving, mut has_stood_by) = (self.site.serving.subscribe(), false);
        child.order(&self.role.first_order(&self.site)).await;
        self.update(|status| status.pid = child.pid()).await;
        let mut unanswered = VecDeque::<oneshot::Sender<()>>::new();
        let mut hang = std::pin::pin!(silence());
        loop {
            let report = tokio::select! {
                biased;
                report = child.report() => report,
                () = &mut hang => return Parting::Hung,
                Ok(()) = serving.changed() => {
                    self.assign(child).await;
                    continue;
                }
                command = self.commands.recv() => {
                    match self.pass_on(command, child, &mut unanswered).await {
                        Some(directed) => return Parting::Told(directed),
                        None => continue,
                    }
                }
            };
            hang.set(silence());
            match report {
                None => return Parting::Crashed,
                Some(ControlReport::Failed { reason }) => return Parting::Failed(reason),
                Some(ControlReport::LostLease { reason }) => return Parting::LostLease(reason),
                Some(ControlReport::Ready { port, id }) => self.handle_ready(port, id).await,
                Some(ControlReport::Heartbeat { degraded }) => {
                    self.handle_heartbeat(degraded).await
                }
                Some(report @ (ControlReport::Stats(_) | ControlReport::BusStats(_))) => {
                    self.status.send_modify(|status| self.role.handle_report(report, status));
                    let _ = unanswered.pop_front().map(|done| done.send(()));
                }
                Some(report @ (ControlReport::Recovering(_) | ControlReport::Waiting(_))) => {
                    self.status.send_modify(|status| self.role.handle_report(report, status));
                    if !has_stood_by && R::process(&self.status.borrow()).state == State::Standby {
                        has_stood_by = true;
                        self.policy.handle_ready(Instant::now());
                    }
                    self.announce().await;
                }
            }
        }
    }

    /// Takes a command while there is a child. Gives back one that needs the child gone.
    async fn pass_on(
        &self,
        command: Option<Command<R>>,
        child: &mut Child,
        unanswered: &mut VecDeque<oneshot::Sender<()>>,
    ) -> Option<Directed<R>> {
        match command {
            None => return Some(quit()),
            // This attempt was begun before the operator spoke, and may fail for want of that.
            Some(Command::Direct(Directive::Start, done))
                if R::process(&self.status.borrow()).state == State::Failed =>
            {
                return Some((Directive::Start, done));
            }
            Some(Command::Direct(Directive::Start | Directive::Resume, _)) => {}
            Some(Command::Direct(Directive::Secure, _done)) => {
                let security = self.site.security.borrow().clone();
                child.order(&ControlCommand::UpdateSecurity(Box::new(security))).await;
            }
            Some(Command::Direct(Directive::Assign, _done)) => self.assign(child).await,
            Some(Command::Direct(directive, done)) => return Some((directive, done)),
            Some(Command::Refresh(done)) => {
                if self.is_serving() && unanswered.len() < MAX_UNANSWERED {
                    unanswered.push_back(done);
                    child.order(&ControlCommand::Stats).await;
                }
            }
        }
        None
    }

    async fn assign(&self, child: &mut Child) {
        if let Some(order) = R::forwarding(&self.site) {
            child.order(&order).await;
        }
    }

    async fn handle_ready(&mut self, port: u16, id: String) {
        self.policy.handle_ready(Instant::now());
        self.status.send_modify(|status| {
            let endpoint = self.site.network.endpoint_of(self.role.handle_ready(port, id, status));
            info!(pid = R::process(status).pid, "running on {endpoint}, {}", R::describe(status));
            let process = R::process_mut(status);
            (process.state, process.endpoint) = (State::Running, Some(endpoint));
        });
        self.announce().await;
    }

    async fn handle_heartbeat(&self, degraded: Option<String>) {
        if degraded.is_none() && R::process(&self.status.borrow()).state == State::Running {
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
        self.withdraw(|status| {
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
            status.last_error = Some(reason);
        })
        .await;
        retry.after
    }

    async fn wait(&mut self, delay: Option<Duration>) -> Turn<R> {
        let told = async {
            loop {
                match self.commands.recv().await {
                    Some(Command::Refresh(_)) => {}
                    Some(Command::Direct(Directive::Secure | Directive::Assign, _)) => {}
                    Some(Command::Direct(directive, done)) => return (directive, done),
                    None => return quit(),
                }
            }
        };
        timeout(delay.unwrap_or(Duration::MAX), told)
            .await
            .map(|directed| Turn::Obey(directed, None))
            .unwrap_or_else(|_| {
                self.status.send_modify(|status| {
                    let restarts = &mut R::process_mut(status).restarts;
                    *restarts = restarts.saturating_add(1);
                });
                Turn::Run
            })
    }

    /// Gives what went wrong, if it was serving and did not stop cleanly.
    async fn stop(&mut self, child: Child, is_final: bool) -> Option<String> {
        let was_serving = self.is_serving();
        let state = if is_final { State::Stopped } else { State::Restarting };
        self.withdraw(|status| status.state = state).await;
        let exit = child.stop().await;
        if let Some(stats) = exit.stats {
            self.status.send_modify(|status| self.role.handle_report(stats, status));
        }
        self.withdraw(|status| status.pid = None).await;
        let mishap = Some(format!("did not stop cleanly: {}", exit.description))
            .filter(|_| !exit.clean && was_serving)?;
        error!("{mishap}");
        self.update(|status| status.last_error = Some(mishap.clone())).await;
        Some(mishap)
    }

    fn is_serving(&self) -> bool {
        R::process(&self.status.borrow()).endpoint.is_some()
    }

    /// Changes the status, and discovery with it.
    async fn update(&self, change: impl FnOnce(&mut ProcessStatus)) {
        self.status.send_modify(|status| change(R::process_mut(status)));
        self.announce().await;
    }

    /// As [`update`](Self::update), and drops the endpoint and all that does not outlast a child.
    async fn withdraw(&self, change: impl FnOnce(&mut ProcessStatus)) {
        self.status.send_modify(|status| {
            R::forget(status);
            R::process_mut(status).endpoint = None;
            change(R::process_mut(status));
        });
        self.announce().await;
    }

    async fn announce(&self) {
        R::announce(&self.status, &self.site.registry).await;
        R::share(&self.status.borrow(), &self.site);
    }
}

async fn silence() {
    sleep(SILENCE_TIME).await;
    sleep(GRACE_TIME).await;
}

/// What a keeper does when nobody is left to tell it anything.
fn quit<R: Role>() -> Directed<R> {
    (Directive::Quit, oneshot::channel().0)
}
