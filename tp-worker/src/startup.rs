//! Starts a worker: locks the stream's directory, opens the port and recovers the log. The worker
//! of a replicated stream also waits here as a standby, until it wins the lease.

use std::convert::Infallible;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, bail};
use nix::unistd::gethostname;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tp_log::clock::Clock;
use tp_log::{Directory, Lock, LogError, Mirror, Now, Storage, StreamMarker};
use tp_net::Authenticator;
use tp_proto::position::{Epoch, Position, StreamId, random_id};
use tp_proto::stats::{Recovery, StandbyStatus};
use tp_proto::wire::HEARTBEAT;
use tp_replica::{Candidate, stand_by};
use tp_runtime::control::{Assignment, PreviousLog};
use tp_runtime::server::listen;

use crate::commit::Committer;
use crate::index::standby::index_closed_segments;
use crate::previous_log::{check_continuity, explain_missing_log, remember};
use crate::server::Server;

/// How long to wait for the lock, which the worker of a supervisor that was just killed may hold.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// What a worker reports to its supervisor until it is serving.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub recovery: watch::Sender<Recovery>,
    pub standby_status: watch::Sender<StandbyStatus>,
}

/// Opens the log in `path`, and the port. For a replicated stream, it stands by until it takes
/// over. A worker that has no log root has no `marker`.
pub(crate) async fn start(
    assignment: Assignment,
    auth: Authenticator,
    (path, marker): (PathBuf, Option<StreamMarker>),
    Progress { recovery, standby_status }: Progress,
) -> Result<(Server, Committer)> {
    let mut directory = Directory::new(path);
    let missing = explain_missing_log(&assignment, &directory, marker.as_ref())?;
    // No new directory is created, so that the old one can be moved, copied or mounted back.
    if let (Some(reason), None) = (&missing, &assignment.replication) {
        bail!("{reason}");
    }
    directory.create()?;
    let lock = lock(&mut directory).await?;
    directory.restrict(assignment.log_group)?;
    if assignment.previous_log == PreviousLog::Reset {
        tp_log::set_aside_orphan_checkpoint(&directory)?;
    }
    // The port comes first, so that a worker that cannot have it leaves the log untouched.
    let listener = listen(assignment.listen, assignment.may_move, "give this stream another port")?;
    let ids = (StreamId(random_id()?), Epoch(random_id()?));
    let mut report = move |done_bytes, total_bytes| {
        _ = recovery.send_replace(Recovery { done_bytes, total_bytes })
    };
    let (mut leader, mut clock) = (None, assignment.clock);
    if let Some(replication) = assignment.replication {
        let (storage, mut report) = (directory.clone(), report.clone());
        let may_expire = assignment.settings.may_expire();
        let (mirror, torn) =
            spawn_blocking(move || Mirror::open(storage, ids.1, may_expire, &mut report)).await??;
        torn.inspect(|torn| tracing::warn!("{torn}"));
        let node = format!("{}:{}", gethostname()?.display(), directory.path().display());
        let candidate = Candidate {
            stream: assignment.name.clone(),
            settings: assignment.settings.clone(),
            replication,
            lock: name_lock(&node, directory.path())?,
            node,
            directory: directory.clone(),
            epoch: ids.1,
            fresh: missing.map_or(Ok(ids.0), Err),
            standby_status: standby_status.clone(),
        };
        leader = Some(tokio::select! {
            leader = stand_by(candidate, mirror) => leader?,
            never = watch_clock(&mut clock) => match never {},
            never = index_closed_segments(&directory, assignment.settings.max_topics) => match never {},
        });
    }
    let open = if leader.is_some() { tp_log::open_uncommitted } else { tp_log::open };
    let (storage, now) = (directory.clone(), tp_log::now());
    let now = Now { wall: clock.read(now), ..now };
    let opening = spawn_blocking(move || open(storage, assignment.settings, ids, now, &mut report));
    let mut opened = match &mut leader {
        Some(leader) => leader.hold_during(opening).await?,
        None => opening.await,
    }??;
    if let Some(owner) = opened.sequencer.owner() {
        return Err(LogError::Ledger(directory.path().into(), owner.to_string()).into());
    }
    *opened.sequencer.clock() = clock;
    // For a replicated stream, it is JetStream that says where the log ends.
    if leader.is_none() {
        check_continuity(&assignment.previous_log, &assignment.name, &opened.sequencer)?;
    }
    if let Some(marker) = marker {
        remember(marker, opened.sequencer.stream());
    }
    if let Some(torn) = &opened.torn {
        tracing::warn!("{torn}");
    }
    if let Some(mismatch) = opened.sequencer.tables_mismatch() {
        tracing::warn!("the stream keeps the tables of its log, which ems.yaml lacks: {mismatch}");
    }
    let oldest = opened.sequencer.oldest().next;
    if oldest > Position::FIRST && !opened.sequencer.settings().may_expire() {
        tracing::warn!(
            "the log begins at position {oldest}; its older segments have been deleted or trimmed"
        );
    }
    let (mut server, committer) =
        Server::new(assignment.name, auth, listener, (directory, lock), opened)?;
    if let Some(leader) = leader {
        server.replicate(leader, standby_status.subscribe());
    }
    Ok((server, committer))
}

/// Keeps reading the clock, which accepts a step in wall time only after seeing it last.
async fn watch_clock(clock: &mut Clock) -> Infallible {
    loop {
        clock.read(tp_log::now());
        sleep(HEARTBEAT).await;
    }
}

async fn lock(directory: &mut Directory) -> Result<Lock, LogError> {
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match directory.lock() {
            Err(LogError::Locked(_)) if Instant::now() < deadline => {
                sleep(Duration::from_millis(5)).await;
            }
            other => return other,
        }
    }
}

/// Identifies this directory on this boot. It uses both the boot id and the creation time, since
/// the systemd unit hides the first, and some file systems lack the second.
fn name_lock(node: &str, directory: &Path) -> Result<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let file = std::fs::metadata(directory)?;
    let born = file.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    let born = born.unwrap_or_default().as_nanos();
    Ok(format!("{node} {} {} {born} {}", file.dev(), file.ino(), boot.trim()))
}

/// Puts the stream's name on every log line. The threads that this one starts enter it too.
pub(crate) fn enter_span(name: &str) -> tracing::span::EnteredSpan {
    tracing::error_span!("worker", stream = %name).entered()
}
