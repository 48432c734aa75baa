//! The thread that writes and syncs.
//!
//! It takes every commit that is waiting, and syncs once for all of them. So one sync covers all
//! that arrived during the last, and no timer holds a lone message back.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::watch;
use tp_log::{Commit, Directory, LogError, Point, Writer};

/// How often a write that failed is tried again.
const RETRY_TIME: Duration = Duration::from_millis(200);

/// What the disk has done so far.
#[derive(Clone, Debug)]
pub(crate) struct DiskStatus {
    pub durable: Point,
    /// Why writing is held up, while it is.
    pub blocked: Option<String>,
    /// Why the thread has given up.
    pub failure: Option<String>,
}

/// The way to the thread. The [budget](crate::budget) bounds what is on it.
pub(crate) struct Commits(mpsc::Sender<Option<Commit>>);

impl Commits {
    pub fn send(&self, commit: Commit) {
        // If the thread has failed, its status says so, and the worker is about to end.
        let _ = self.0.send(Some(commit));
    }
}

/// The thread.
pub(crate) struct Disk {
    commits: Commits,
    status: watch::Receiver<DiskStatus>,
    thread: JoinHandle<()>,
}

pub(crate) fn spawn(writer: Writer<Directory>, durable: Point) -> Result<(Commits, Disk)> {
    let (sender, receiver) = mpsc::channel();
    let (report, status) = watch::channel(DiskStatus { durable, blocked: None, failure: None });
    let thread = std::thread::Builder::new().name("tp-disk".into()).spawn(move || {
        if let Err(error) = write(writer, &receiver, &report) {
            report.send_modify(|status| status.failure = Some(error.to_string()));
        }
    })?;
    Ok((Commits(sender.clone()), Disk { commits: Commits(sender), status, thread }))
}

impl Disk {
    pub fn status(&self) -> watch::Receiver<DiskStatus> {
        self.status.clone()
    }

    /// Waits for the thread to do what it has been sent, and to end.
    pub async fn finish(mut self) -> Result<()> {
        let _ = self.commits.0.send(None);
        while self.status.changed().await.is_ok() {}
        let _ = self.thread.join();
        self.status.borrow().failure.clone().map_or(Ok(()), |failure| Err(anyhow!(failure)))
    }
}

fn write(
    mut writer: Writer<Directory>,
    commits: &mpsc::Receiver<Option<Commit>>,
    report: &watch::Sender<DiskStatus>,
) -> Result<(), LogError> {
    let (mut blocked, mut finished) = (false, false);
    while !finished {
        let first = match blocked {
            true => commits.recv_timeout(RETRY_TIME),
            false => commits.recv().map_err(RecvTimeoutError::from),
        };
        finished = matches!(first, Err(RecvTimeoutError::Disconnected));
        for commit in first.into_iter().chain(commits.try_iter()) {
            match commit {
                Some(commit) => writer.push(commit),
                None => finished = true,
            }
        }
        let flushed = writer.flush()?;
        blocked = flushed.blocked.is_some();
        report.send_modify(|status| {
            status.durable = flushed.durable.unwrap_or(status.durable);
            status.blocked = flushed.blocked.map(|error| error.to_string());
        });
        match writer.checkpoint() {
            Err(LogError::Io { .. }) => {}
            other => other?,
        }
    }
    Ok(())
}
