//! The `tp-kdb` process: it accepts connections while its node runs the stream, answers the
//! supervisor's control commands, and stores what it has read before it stops.

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tp_proto::wire::HEARTBEAT;
use tp_runtime::control::{self, ControlCommand, ControlReport, KdbAssignment, Receiver, Sender};
use tp_runtime::logging::FORMAT_VARIABLE;
use tp_runtime::process::{prepare, report_exit, run, stop_signal};
use tp_runtime::server::{accept, listen};

use super::context::Context;
use super::{day_log, session};

/// How long the feeds' last rows have to be stored.
const DRAIN_TIME: Duration = Duration::from_secs(5);

const REMEDY: &str = "set another kdb.listen";

/// Runs a gateway as this process.
pub fn main() -> ExitCode {
    prepare(c"tp-kdb");
    let log_format = std::env::var(FORMAT_VARIABLE).ok().and_then(|it| it.parse().ok());
    run(log_format.unwrap_or_default(), async {
        let (mut reports, mut commands) =
            control::from_stdin().context("only `tpo start` can run a kdb+ gateway")?;
        let Some(ControlCommand::ServeKdb(assignment)) = commands.receive().await? else {
            bail!("the supervisor went away before it gave the gateway's settings");
        };
        // All tasks run on this thread, so one span covers them.
        let _span = tracing::error_span!("kdb", stream = %assignment.stream).entered();
        let outcome = serve(*assignment, &mut reports, &mut commands).await;
        Ok(report_exit(&mut reports, outcome).await)
    })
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
