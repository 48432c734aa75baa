//! A worker's side of the control channel.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tp_log::KnownLog;
use tp_net::Gate;
use tp_net::control::{self, Receiver, Sender};
use tp_net::server::process::{part, stop_signal};
use tp_proto::control::{Assignment, LOG_ROOT_VARIABLE, Order, Report};
use tp_proto::wire::HEARTBEAT;
use tp_replica::Trouble;

use crate::process::enter_span;
use crate::startup::{self, Progress};
use crate::stream::Shared;

struct Channel {
    reports: Sender<Report>,
    orders: Receiver<Order>,
    gate: Gate,
}

/// Serves the stream that the supervisor names, until it says to stop or goes away.
pub(crate) async fn run() -> Result<ExitCode> {
    let (reports, mut orders) =
        control::from_stdin().context("only `tpo start` can run a supervised worker")?;
    let Some(Order::Serve(assignment)) = orders.receive().await? else {
        bail!("the supervisor went away before it named a stream");
    };
    let mut channel = Channel { reports, orders, gate: Gate::new(&assignment.security)? };
    let _span = enter_span(&assignment.name);
    let outcome = serve(*assignment, &mut channel).await;
    if let Some(Trouble::Lost(reason)) = outcome.as_ref().err().and_then(|it| it.downcast_ref()) {
        channel.reports.send(&Report::Deposed { reason: reason.clone() }).await?;
        return Ok(ExitCode::FAILURE);
    }
    Ok(part(&mut channel.reports, outcome).await)
}

async fn serve(assignment: Assignment, channel: &mut Channel) -> Result<()> {
    let root = std::env::var_os(LOG_ROOT_VARIABLE).context("RT_LOG_PATH is not set")?;
    let root = PathBuf::from(root);
    let place = (root.join(&assignment.name), Some(KnownLog::new(&root, &assignment.name)));
    let mut signal = std::pin::pin!(stop_signal()?);
    let progress = Progress::default();
    let starting = startup::start(assignment, channel.gate.clone(), place, progress.clone());
    let server = tokio::select! {
        server = channel.attend_start(starting, &progress) => match server {
            Some(server) => server?,
            None => return Ok(()),
        },
        () = &mut signal => return Ok(()),
    };
    let (stream, port) = (server.stream(), server.address()?.port());
    let mut last_subscribers = None;
    let stop = async {
        tokio::select! {
            _ = channel.attend(&stream, port) => {}
            () = signal => {}
        }
        last_subscribers = Some(stream.borrow().figures().subscribers);
    };
    let outcome = server.run(stop).await;
    // Status goes on showing where the log ends, and who was reading before being sent away.
    let mut figures = stream.borrow().figures();
    figures.subscribers = last_subscribers.unwrap_or(figures.subscribers);
    // The supervisor may have gone.
    let _ = channel.reports.send(&Report::Figures(Box::new(figures))).await;
    outcome
}

impl Channel {
    /// Reports progress until the worker has started, or gives `None` if it is to stop first.
    async fn attend_start<T>(
        &mut self,
        starting: impl Future<Output = T>,
        progress: &Progress,
    ) -> Option<T> {
        let (mut starting, mut standing) =
            (std::pin::pin!(starting), progress.standing.subscribe());
        loop {
            tokio::select! {
                started = &mut starting => return Some(started),
                order = self.orders.receive() => match order {
                    Ok(Some(Order::Secure(security))) => self.gate.replace(&security).ok()?,
                    // No figures are asked for before it is ready.
                    _ => return None,
                },
                _ = standing.changed() => {}
                () = sleep(HEARTBEAT) => {}
            }
            let report = match standing.borrow_and_update().clone() {
                // Its positions count from 1 once its log is open.
                standing if standing.positions.next > 0 => Report::Waiting(Box::new(standing)),
                _ => Report::Recovering(*progress.recovery.borrow()),
            };
            self.reports.send(&report).await.ok()?;
        }
    }

    /// Reports on the stream until there is reason to stop.
    async fn attend(&mut self, stream: &Shared, port: u16) -> std::io::Result<()> {
        let id = stream.borrow().sequencer.stream().to_string();
        self.reports.send(&Report::Ready { port, id }).await?;
        let mut heartbeats = interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let report = tokio::select! {
                _ = heartbeats.tick() => {
                    let stream = stream.borrow();
                    Report::Heartbeat { degraded: stream.degraded().or(stream.damage.clone()) }
                }
                order = self.orders.receive() => match order? {
                    Some(Order::Figures) => Report::Figures(Box::new(stream.borrow().figures())),
                    Some(Order::Secure(security)) => {
                        // A worker that could not apply it must not go on with the old one.
                        self.gate.replace(&security).map_err(std::io::Error::other)?;
                        continue;
                    }
                    Some(Order::Serve(_) | Order::ServeBus(_) | Order::Assign(_) | Order::Stop) => {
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
