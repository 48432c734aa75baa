//! Runs a worker under the supervisor. It takes its assignment and later commands from the control
//! channel, and sends back recovery progress, heartbeats and stats.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::runtime::Runtime;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tp_log::StreamMarker;
use tp_net::Authenticator;
use tp_proto::wire::HEARTBEAT;
use tp_replica::ReplicationError;
use tp_runtime::control::{
    self, Assignment, ControlCommand, ControlReport, LOG_ROOT_VARIABLE, Receiver, Sender,
};
use tp_runtime::process::{report_exit, stop_signal};

use crate::event_loop::EventLoop;
use crate::server::Server;
use crate::startup::{self, Progress};
use crate::stream::SharedStream;

struct Channel {
    reports: Sender<ControlReport>,
    commands: Receiver<ControlCommand>,
    auth: Authenticator,
}

/// Serves the stream that the supervisor names, until it says to stop or goes away.
pub(crate) fn run(runtime: &'static Runtime) -> Result<ExitCode> {
    let _context = runtime.enter();
    let (reports, mut commands) =
        control::from_stdin().context("only `tpo start` can run a supervised worker")?;
    let Some(ControlCommand::Serve(assignment)) = runtime.block_on(commands.receive())? else {
        bail!("the supervisor went away before it named a stream");
    };
    let mut channel =
        Channel { reports, commands, auth: Authenticator::new(&assignment.security)? };
    let _span = startup::enter_span(&assignment.name);
    let mut signal = Box::pin(stop_signal()?);
    match runtime.block_on(start(runtime, *assignment, &mut channel, &mut signal)) {
        Ok(Some((server, event_loop))) => event_loop.run(async move {
            let outcome = serve(server, &mut channel, signal).await;
            channel.report_end(outcome).await
        }),
        other => runtime.block_on(channel.report_end(other.map(drop))),
    }
}

/// Gives `None` if the worker is told to stop first.
async fn start(
    runtime: &'static Runtime,
    assignment: Assignment,
    channel: &mut Channel,
    signal: impl Future<Output = ()>,
) -> Result<Option<(Server, Arc<EventLoop>)>> {
    let root = std::env::var_os(LOG_ROOT_VARIABLE).context("RT_LOG_PATH is not set")?;
    let root = PathBuf::from(root);
    let place = (root.join(&assignment.name), Some(StreamMarker::new(&root, &assignment.name)));
    let progress = Progress::default();
    let starting = startup::start(assignment, channel.auth.clone(), place, progress.clone());
    let started = tokio::select! {
        started = channel.report_starting(starting, &progress) => started,
        () = signal => None,
    };
    let Some((server, committer)) = started.transpose()? else { return Ok(None) };
    Ok(Some((server, EventLoop::new(runtime, committer)?)))
}

async fn serve(
    server: Server,
    channel: &mut Channel,
    signal: impl Future<Output = ()>,
) -> Result<()> {
    let (stream, port) = (server.stream(), server.address()?.port());
    let mut last_subscribers = None;
    let stop = async {
        tokio::select! {
            _ = channel.report_running(&stream, port) => {}
            () = signal => {}
        }
        last_subscribers = Some(stream.borrow().stats().subscribers);
    };
    let outcome = server.run(stop).await;
    // Status goes on showing where the log ends, and the subscribers from just before the stop.
    let mut stats = stream.borrow().stats();
    stats.subscribers = last_subscribers.unwrap_or(stats.subscribers);
    // The supervisor may have gone.
    let _ = channel.reports.send(&ControlReport::Stats(Box::new(stats))).await;
    outcome
}

impl Channel {
    /// Tells the supervisor why the worker ends, if it failed, and gives the exit status.
    async fn report_end(&mut self, outcome: Result<()>) -> Result<ExitCode> {
        let error = outcome.as_ref().err();
        if let Some(ReplicationError::Lost(reason)) = error.and_then(|it| it.downcast_ref()) {
            self.reports.send(&ControlReport::LostLease { reason: reason.clone() }).await?;
            return Ok(ExitCode::FAILURE);
        }
        Ok(report_exit(&mut self.reports, outcome).await)
    }

    /// Reports progress until the worker has started, or gives `None` if it is to stop first.
    async fn report_starting<T>(
        &mut self,
        starting: impl Future<Output = T>,
        progress: &Progress,
    ) -> Option<T> {
        let mut starting = std::pin::pin!(starting);
        let mut standby_status = progress.standby_status.subscribe();
        loop {
            tokio::select! {
                started = &mut starting => return Some(started),
                command = self.commands.receive() => match command {
                    Ok(Some(ControlCommand::UpdateSecurity(security))) => self.auth.replace(&security).ok()?,
                    // Stats are not requested before the worker is ready.
                    _ => return None,
                },
                _ = standby_status.changed() => {}
                () = sleep(HEARTBEAT) => {}
            }
            let report = match standby_status.borrow_and_update().clone() {
                // Its positions count from 1 once its log is open.
                status if status.positions.next > 0 => ControlReport::Waiting(Box::new(status)),
                _ => ControlReport::Recovering(*progress.recovery.borrow()),
            };
            self.reports.send(&report).await.ok()?;
        }
    }

    /// Reports on the stream until there is reason to stop.
    async fn report_running(&mut self, stream: &SharedStream, port: u16) -> std::io::Result<()> {
        let id = stream.borrow().sequencer.stream().to_string();
        self.reports.send(&ControlReport::Ready { port, id }).await?;
        let mut heartbeats = interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let report = tokio::select! {
                _ = heartbeats.tick() => {
                    let durable = stream.borrow().sequencer.positions().durable;
                    self.reports.send(&ControlReport::Durable(durable)).await?;
                    let stream = stream.borrow();
                    ControlReport::Heartbeat { degraded: stream.degraded().or(stream.maintenance.damage()) }
                }
                command = self.commands.receive() => match command? {
                    Some(ControlCommand::Stats) => ControlReport::Stats(Box::new(stream.borrow().stats())),
                    Some(ControlCommand::UpdateSecurity(security)) => {
                        // A worker that could not apply it must not go on with the old one.
                        self.auth.replace(&security).map_err(std::io::Error::other)?;
                        continue;
                    }
                    Some(_) => {
                        return Ok(());
                    }
                    None => {
                        tracing::warn!("the supervisor has gone, so this worker stops too");
                        return Ok(());
                    }
                },
            };
            self.reports.send(&report).await?;
        }
    }
}
