//! The `tp-archive` process. It sends heartbeats and answers the supervisor's control commands. It can
//! stop at any moment, so it waits for nothing when it is told to.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};
use tp_client::Client;
use tp_net::Credentials;
use tp_proto::wire::HEARTBEAT;
use tp_runtime::control::{
    ARCHIVER_NAME, ArchiveAssignment, ControlCommand, ControlReport, Receiver, Sender,
};
use tp_runtime::own_node::OwnNode;
use tp_runtime::process::{run_child, stop_signal};

use crate::archiver::{Archiver, SharedProgress};

/// Runs an archiver as this process.
pub fn main() -> ExitCode {
    let assignment = |command| {
        let ControlCommand::ServeArchive(it) = command else { return None };
        let span = tracing::error_span!("archive", stream = %it.stream);
        Some((*it, span))
    };
    run_child(c"tp-archive", assignment, serve)
}

async fn serve(
    assignment: ArchiveAssignment,
    reports: &mut Sender<ControlReport>,
    commands: &mut Receiver<ControlCommand>,
) -> Result<()> {
    let mut signal = std::pin::pin!(stop_signal()?);
    let node = OwnNode::new(&assignment.security)?;
    let (progress, is_serving) =
        (SharedProgress::default(), watch::Sender::new(assignment.is_serving));
    let credentials = node.credentials(Some(assignment.token.clone()))?;
    start_thread(assignment, credentials, Arc::clone(&progress), is_serving.subscribe())?;
    reports.send(&ControlReport::Ready { port: 0, id: String::new() }).await?;
    let mut ticks = interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let report = tokio::select! {
            () = &mut signal => return Ok(()),
            _ = ticks.tick() => ControlReport::Heartbeat { degraded: progress.borrow().degraded_reason() },
            command = commands.receive() => match command? {
                Some(ControlCommand::Stats) => {
                    ControlReport::ArchiveStats(progress.borrow().stats.clone().into())
                }
                Some(ControlCommand::UpdateSecurity(security)) => {
                    node.update_security(&security)?;
                    continue;
                }
                Some(ControlCommand::UpdateServing(now)) => {
                    is_serving.send_if_modified(|it| std::mem::replace(it, now) != now);
                    continue;
                }
                _ => return Ok(()),
            },
        };
        reports.send(&report).await?;
    }
}

/// The work blocks on its disk, which must not silence the heartbeats.
fn start_thread(
    assignment: ArchiveAssignment,
    credentials: Credentials,
    progress: SharedProgress,
    is_serving: watch::Receiver<bool>,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = {
        let _entered = runtime.enter();
        Client::new(&assignment.discovery)?.label(ARCHIVER_NAME).credentials(credentials)
    };
    let (archiver, span) = (Archiver { assignment, client, progress }, tracing::Span::current());
    let work = move || span.in_scope(|| runtime.block_on(archiver.run(is_serving)));
    std::thread::Builder::new().name("tp-archiving".into()).spawn(work)?;
    Ok(())
}
