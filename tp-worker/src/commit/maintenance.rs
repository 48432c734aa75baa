//! Runs the thread that writes checkpoints and removes old segments, so that no commit waits for
//! those. It also looks for closed segments that have gone missing.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tp_log::{Directory, LogError, Maintenance};

use super::job::spawn_thread;

/// How often failed maintenance is retried.
const RETRY_TIME: Duration = Duration::from_secs(1);

/// How often the directory is listed, to see that no closed segment has gone.
const LISTING_PERIOD: Duration = Duration::from_secs(5);

/// Resolves when the thread ends, which it does at a fatal error, or once it is closed and idle.
pub(crate) type MaintenanceEnd = oneshot::Receiver<Result<(), LogError>>;

pub(crate) struct MaintenanceThread {
    work: mpsc::SyncSender<Maintenance>,
    /// What the thread has yet to take.
    waiting: Maintenance,
    damage: watch::Receiver<Option<String>>,
}

impl MaintenanceThread {
    pub fn spawn(directory: Directory) -> io::Result<(Self, MaintenanceEnd)> {
        let (work, incoming) = mpsc::sync_channel(1);
        let ((found, damage), (ended, end)) = (watch::channel(None), oneshot::channel());
        spawn_thread("tp-maintenance", move || _ = ended.send(run(&directory, &incoming, &found)))?;
        Ok((Self { work, waiting: Maintenance::default(), damage }, end))
    }

    /// Passes maintenance to the thread, or keeps it for next time. Returns whether all went.
    pub fn hand_over(&mut self, maintenance: Maintenance) -> bool {
        self.waiting.merge(maintenance);
        if !self.waiting.is_empty()
            && let Err(mpsc::TrySendError::Full(maintenance)) =
                self.work.try_send(std::mem::take(&mut self.waiting))
        {
            self.waiting = maintenance;
        }
        self.waiting.is_empty()
    }

    /// What is wrong with the closed segments. It does not stall writes.
    pub fn damage(&self) -> Option<String> {
        self.damage.borrow().clone()
    }

    pub fn close(&mut self) {
        self.work = mpsc::sync_channel(0).0;
    }
}

fn run(
    directory: &Directory,
    incoming: &mpsc::Receiver<Maintenance>,
    found: &watch::Sender<Option<String>>,
) -> Result<(), LogError> {
    let (mut work, mut last_error, mut listed) = (Maintenance::default(), None, Instant::now());
    loop {
        if listed.elapsed() >= LISTING_PERIOD {
            listed = Instant::now();
            let damage = tp_log::find_missing_segment(directory).map(|it| it.to_string());
            if let (None, Some(damage)) = (found.send_replace(damage.clone()), damage) {
                tracing::error!("{damage}");
            }
        }
        let wait = if work.is_empty() { LISTING_PERIOD } else { RETRY_TIME };
        match incoming.recv_timeout(wait) {
            Ok(next) => work.merge(next),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        match work.run(directory) {
            Ok(()) => last_error = None,
            Err(error @ LogError::Io { .. }) => {
                if last_error.replace(error.to_string()) != Some(error.to_string()) {
                    tracing::warn!("{error}; trying again");
                }
            }
            Err(error) => return Err(error),
        }
    }
}
