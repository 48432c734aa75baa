//! Joins a fault-tolerant group, starts the user's command when this member becomes active, and
//! stops it when the member goes back to standby.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use tp_client::bus::group::{Event, GroupBuilder, Member};

use super::watchdog_handle::{CommandEnd, Timing, WatchdogHandle};
use crate::failure::{classify, note};
use crate::stop::{StopFlag, watch_for_signal};

/// How long leaving may take after a signal, once the command has been stopped.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn run(
    group: GroupBuilder,
    name: &str,
    command: &[OsString],
    timing: Timing,
) -> anyhow::Result<ExitCode> {
    let mut stop = watch_for_signal(timing.stop_timeout().saturating_add(LEAVE_TIMEOUT))?;
    let mut member = tokio::select! {
        member = group.join() => member.map_err(classify)?,
        _ = stop.changed() => return Ok(ExitCode::SUCCESS),
    };
    note(format_args!("joined {name}, and standing by"));
    let mut running = None;
    let ended = serve(&mut member, &mut running, command, timing, &mut stop).await;
    // Stop the command first, because the successor starts as soon as this member has left.
    if let Some(running) = running {
        running.stop().await;
    }
    member.leave().await;
    ended
}

async fn serve(
    member: &mut Member,
    running: &mut Option<WatchdogHandle>,
    command: &[OsString],
    timing: Timing,
    stop: &mut StopFlag,
) -> anyhow::Result<ExitCode> {
    let mut renewals = tokio::time::interval(timing.renewal_interval());
    renewals.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            _ = stop.changed() => return Ok(ExitCode::SUCCESS),
            Some(end) = async { Some(running.as_mut()?.ended().await) } => {
                *running = None;
                match end? {
                    CommandEnd::Exited(status) => {
                        note(format_args!("the command ended with status {status}; leaving"));
                        return Ok(status.into());
                    }
                    CommandEnd::LeaseExpired => note("the command was killed, since this member stalled"),
                }
                // The lease is shorter than the group's timeout, so the member may still be active.
                if member.is_active() {
                    *running = Some(WatchdogHandle::start(command, timing)?);
                }
            }
            event = member.next() => match event? {
                Event::Activate => *running = Some(WatchdogHandle::start(command, timing)?),
                // Stop the command now, since asking for the next event lets the successor start.
                Event::Deactivate => {
                    if let Some(running) = running.take() {
                        running.stop().await;
                    }
                    note("standing by: the command is stopped");
                }
                Event::Disagreement { member, active_goal, .. } => note(format_args!(
                    "tpo: warning: {member} has an active goal of {active_goal}; give every \
                     member the same --active-goal"
                )),
                _ => {}
            },
            _ = renewals.tick() => {
                if let Some(running) = running.as_mut().filter(|_| member.is_active()) {
                    running.renew();
                }
            }
        }
    }
}
