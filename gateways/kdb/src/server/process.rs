//! The `tp-kdb` process: it accepts connections while its node runs the stream, answers the
//! supervisor's control commands, and stores what it has read before it stops.

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tp_proto::wire::HEARTBEAT;
use tp_runtime::control::{ControlCommand, ControlReport, KdbAssignment, Receiver, Sender};
use tp_runtime::process::{run_child, stop_signal};
use tp_runtime::server::{accept, listen};

use super::context::Context;
use super::{day_log, session};

/// How long the feeds' last rows have to be stored.
const DRAIN_TIME: Duration = Duration::from_secs(5);

const REMEDY: &str = "set another kdb.listen";

/// Runs a gateway as this process.
pub fn main() -> ExitCode {
    let assignment = |command| {
        let ControlCommand::ServeKdb(it) = command else { return None };
        let span = tracing::error_span!("kdb", stream = %it.stream);
        Some((*it, span))
    };
    run_child(c"tp-kdb", assignment, serve)
}

async fn serve(
    assignment: KdbAssignment,
    reports: &mut Sender<ControlReport>,
    commands: &mut Receiver<ControlCommand>,
) -> Result<()> {
    let mut signal = std::pin::pin!(stop_signal()?);
    let listener = listen(assignment.listen, assignment.may_move, REMEDY)?;
    let (address, mut connections) = (listener.local_addr()?, JoinSet::new());
    let context = Context::new(assignment, address.port())?;
    let mut listener = Some(listener).filter(|_| context.settings.borrow().is_serving);
    reports.send(&ControlReport::Ready { port: address.port(), id: String::new() }).await?;
    spawn_local(day_log::remove_old_days(context.clone()));
    loop {
        let serve = |tasks: &mut JoinSet<()>, socket, address, slot| {
            tasks.spawn_local(session::serve(context.clone(), socket, address, slot))
        };
        let is_serving = listener.is_some();
        let accepting = async {
            let Some(listener) = listener.take() else { return std::future::pending().await };
            accept(listener, "kdb+ gateway", &mut connections, serve).await
        };
        let goes_on = tokio::select! {
            () = accepting => false,
            () = &mut signal => false,
            outcome = control_loop(&context, is_serving, reports, commands) => {
                outcome.inspect_err(|error| tracing::warn!("stopping, since {error:#}")).unwrap_or(false)
            }
        };
        if !goes_on {
            break;
        }
        // A standby's port is closed, so that q's clients try the next node in their lists.
        connections.shutdown().await;
        listener = (!is_serving).then(|| listen(address, false, REMEDY)).transpose()?;
    }
    context.is_stopping.send_replace(true);
    let _ = timeout(DRAIN_TIME, async { while connections.join_next().await.is_some() {} }).await;
    let lost_before = context.stats.borrow().lost_rows;
    connections.shutdown().await;
    context.day_log.lock().await.withdraw().await;
    match context.stats.borrow().lost_rows - lost_before {
        0 => Ok(()),
        rows => bail!("the worker has not stored the last rows from q's feeds, at least {rows}"),
    }
}

/// Sends heartbeats and handles control commands. It gives true when the node begins or ceases to run
/// the stream, and false when it is told to stop.
async fn control_loop(
    context: &Rc<Context>,
    is_serving: bool,
    reports: &mut Sender<ControlReport>,
    commands: &mut Receiver<ControlCommand>,
) -> Result<bool> {
    let mut ticks = interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while context.settings.borrow().is_serving == is_serving {
        let report = tokio::select! {
            _ = ticks.tick() => ControlReport::Heartbeat { degraded: None },
            command = commands.receive() => match command?.context("the supervisor has gone")? {
                ControlCommand::Stats => {
                    ControlReport::GatewayStats(context.stats.borrow().clone().into())
                }
                ControlCommand::UpdateSecurity(security) => {
                    context.update_security(&security)?;
                    continue;
                }
                ControlCommand::UpdateKdb(settings) => {
                    context.settings.replace(*settings);
                    continue;
                }
                _ => return Ok(false),
            },
        };
        reports.send(&report).await?;
    }
    Ok(true)
}
