//! Getting ready to serve: the lock, the port, and recovery.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use nix::unistd::gethostname;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tp_log::{Directory, Lock, LogError, Mirror, Now, Storage};
use tp_net::Gate;
use tp_net::server::listen;
use tp_proto::control::Assignment;
use tp_proto::position::{Epoch, Position, StreamId, random_id};
use tp_proto::replication::Standing;
use tp_proto::settings::Retention;
use tp_proto::status::Recovery;
use tp_proto::time::Timestamp;
use tp_replica::{Candidate, stand_by};

use crate::server::Server;

/// How long the worker of a supervisor that was just killed is given to finish and let go.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// What a worker has to say until it serves.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub recovery: watch::Sender<Recovery>,
    pub standing: watch::Sender<Standing>,
}

/// Opens the log in `path`, and the port. For a replicated stream, it stands by until it takes over.
pub(crate) async fn start(
    assignment: Assignment,
    gate: Gate,
    path: PathBuf,
    Progress { recovery, standing }: Progress,
) -> Result<Server> {
    let mut directory = Directory::new(path);
    directory.create()?;
    let lock = lock(&mut directory).await?;
    directory.restrict(assignment.log_group)?;
    // The port comes first, so that a worker that cannot have it leaves the log untouched.
    let listener = listen(assignment.listen, assignment.may_move, "give this stream another port")?;
    let ids = (StreamId(random_id()?), Epoch(random_id()?));
    let mut report = move |done_bytes, total_bytes| {
        _ = recovery.send_replace(Recovery { done_bytes, total_bytes })
    };
    let mut leader = None;
    if let Some(replication) = assignment.replication {
        let (storage, mut report) = (directory.clone(), report.clone());
        let may_expire = assignment.settings.retention != Retention::default();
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
            fresh: ids.0,
            standing: standing.clone(),
        };
        leader = Some(stand_by(candidate, mirror).await?);
    }
    let (storage, open) =
        (directory.clone(), if leader.is_some() { tp_log::open_held } else { tp_log::open });
    let now = Now { wall: Timestamp::now(), uptime: Duration::ZERO };
    let opening = spawn_blocking(move || open(storage, assignment.settings, ids, now, &mut report));
    let opened = match &mut leader {
        Some(leader) => leader.hold_during(opening).await?,
        None => opening.await,
    }??;
    if let Some(owner) = opened.sequencer.owner() {
        return Err(LogError::Ledger(directory.path().into(), owner.to_string()).into());
    }
    if let Some(torn) = &opened.torn {
        tracing::warn!("{torn}");
    }
    let oldest = opened.sequencer.oldest().next;
    if oldest > Position::FIRST && opened.sequencer.settings().retention == Retention::default() {
        tracing::warn!("the log begins at position {oldest}; its older segments have been deleted");
    }
    let mut server = Server::new(assignment.name, gate, listener, (directory, lock), opened)?;
    if let Some(leader) = leader {
        server.replicate(leader, standing.subscribe());
    }
    Ok(server)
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

/// The systemd unit hides the boot's id, and some file systems keep no time of birth.
fn name_lock(node: &str, directory: &Path) -> Result<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let file = std::fs::metadata(directory)?;
    let born = file.created().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    let born = born.unwrap_or_default().as_nanos();
    Ok(format!("{node} {} {} {born} {}", file.dev(), file.ino(), boot.trim()))
}
