//! The threads that write and sync.
//!
//! Two threads take turns at the writer. One that has written goes on to sync, unless the other is
//! syncing already, in which case that one syncs again when it is done. So one sync covers all that
//! arrived during the last, the next batches are written meanwhile, and a lone message waits for
//! neither a timer nor a hand-over.

use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::watch;
use tp_log::{Chores, Commit, Directory, LogError, Point, Unsynced, Writer};
use tp_proto::latency::Latency;
use tp_proto::position::Cursor;
use tp_proto::settings::Deliver;

/// How often a write, or a chore, that failed is tried again.
const WRITE_RETRY_TIME: Duration = Duration::from_millis(200);
const CHORE_RETRY_TIME: Duration = Duration::from_secs(1);

/// What the disk has done so far.
#[derive(Clone, Debug)]
pub(crate) struct DiskStatus {
    pub durable: Point,
    /// The end of what subscribers may see.
    pub visible: Cursor,
    pub syncs: Latency,
    /// Why writing is held up, while it is.
    pub blocked: Option<String>,
    /// Why the log must not go on.
    pub failure: Option<String>,
}

/// The way to the threads, which end once it is dropped and their work is done.
pub(crate) struct Disk {
    /// The intake [budget](crate::budget) bounds this.
    commits: mpsc::Sender<Commit>,
    chores: mpsc::SyncSender<Chores>,
    /// Chores that the thread has yet to take.
    waiting: Chores,
}

impl Disk {
    pub fn spawn(
        writer: Writer<Directory>,
        durable: Point,
        deliver: Deliver,
    ) -> Result<(Self, watch::Receiver<DiskStatus>)> {
        let first = DiskStatus {
            durable,
            visible: durable.head,
            syncs: Latency::default(),
            blocked: None,
            failure: None,
        };
        let (report, status) = watch::channel(first);
        let ((commits, to_write), (chores, to_do)) = (mpsc::channel(), mpsc::sync_channel(1));
        let directory = writer.storage().reopen()?;
        spawn("tp-chores", report.clone(), move |_| do_chores(&directory, &to_do))?;
        let writing = Mutex::new(Writing { writer, commits: to_write, is_blocked: false });
        let pair = Arc::new(Pair { writing, syncing: Mutex::default(), deliver });
        for pair in [pair.clone(), pair] {
            spawn("tp-disk", report.clone(), move |report| pair.run(report))?;
        }
        Ok((Self { commits, chores, waiting: Chores::default() }, status))
    }

    pub fn commit(&self, commit: Commit) {
        // If the threads have failed, the status says so, and the worker is about to end.
        let _ = self.commits.send(commit);
    }

    /// Passes chores on, or keeps them until the next call. Gives whether all have been taken.
    pub fn hand_over(&mut self, chores: Chores) -> bool {
        self.waiting.absorb(chores);
        if !self.waiting.is_empty()
            && let Err(mpsc::TrySendError::Full(chores)) =
                self.chores.try_send(std::mem::take(&mut self.waiting))
        {
            self.waiting = chores;
        }
        self.waiting.is_empty()
    }

    /// Lets the threads end.
    pub fn close(&mut self) {
        (self.commits, self.chores) = (mpsc::channel().0, mpsc::sync_channel(0).0);
    }
}

/// Waits for the threads of a closed [`Disk`] to end.
pub(crate) async fn finished(mut status: watch::Receiver<DiskStatus>) -> Result<()> {
    while status.changed().await.is_ok() {}
    status.borrow().failure.clone().map_or(Ok(()), |failure| Err(anyhow!(failure)))
}

type Report = watch::Sender<DiskStatus>;

fn spawn(
    name: &str,
    report: Report,
    work: impl FnOnce(&Report) -> Result<(), LogError> + Send + 'static,
) -> std::io::Result<()> {
    let span = tracing::Span::current();
    let run = move || {
        if let Err(error) = span.in_scope(|| work(&report)) {
            report.send_modify(|status| _ = status.failure.get_or_insert(error.to_string()));
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
}

struct Pair {
    writing: Mutex<Writing>,
    syncing: Mutex<Syncing>,
    deliver: Deliver,
}

struct Writing {
    writer: Writer<Directory>,
    commits: mpsc::Receiver<Commit>,
    is_blocked: bool,
}

#[derive(Default)]
struct Syncing {
    next: Option<Unsynced<File>>,
    /// Whether a thread has the job of syncing `next`.
    is_taken: bool,
}

impl Pair {
    fn run(&self, report: &Report) -> Result<(), LogError> {
        while self.write(report)? {
            if !std::mem::replace(&mut lock(&self.syncing).is_taken, true) {
                self.sync(report)?;
            }
        }
        Ok(())
    }

    /// Waits for commits and writes them. Gives false if there will be no more.
    fn write(&self, report: &Report) -> Result<bool, LogError> {
        let Writing { writer, commits, is_blocked } = &mut *lock(&self.writing);
        let first = match *is_blocked {
            true => commits.recv_timeout(WRITE_RETRY_TIME),
            false => commits.recv().map_err(RecvTimeoutError::from),
        };
        if matches!(first, Err(RecvTimeoutError::Disconnected)) || report.borrow().failure.is_some()
        {
            return Ok(false);
        }
        first.into_iter().chain(commits.try_iter()).for_each(|commit| writer.push(commit));
        let written = writer.write()?;
        let blocked = written.blocked.map(|error| error.to_string());
        *is_blocked = blocked.is_some();
        let head = written.unsynced.as_ref().map(|unsynced| unsynced.point().head);
        report.send_if_modified(|status| {
            let visible =
                head.filter(|_| self.deliver == Deliver::Written).unwrap_or(status.visible);
            let is_news = visible != status.visible || blocked != status.blocked;
            (status.visible, status.blocked) = (visible, blocked);
            is_news
        });
        if written.unsynced.is_some() {
            lock(&self.syncing).next = written.unsynced;
        }
        Ok(true)
    }

    fn sync(&self, report: &Report) -> Result<(), LogError> {
        loop {
            let mut syncing = lock(&self.syncing);
            let Some(unsynced) = syncing.next.take() else {
                syncing.is_taken = false;
                return Ok(());
            };
            drop(syncing);
            let began = Instant::now();
            let durable = unsynced.sync()?;
            report.send_modify(|status| {
                status.syncs.record(began.elapsed());
                (status.durable, status.visible) = (durable, status.visible.max(durable.head));
            });
        }
    }
}

/// A panic aborts the process, so no lock is ever seen poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn do_chores(directory: &Directory, more: &mpsc::Receiver<Chores>) -> Result<(), LogError> {
    let (mut chores, mut complaint) = (Chores::default(), None);
    loop {
        let next = match chores.is_empty() {
            true => more.recv().map_err(RecvTimeoutError::from),
            false => more.recv_timeout(CHORE_RETRY_TIME),
        };
        match next {
            Ok(next) => chores.absorb(next),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        match chores.run(directory) {
            Ok(()) => complaint = None,
            Err(error @ LogError::Io { .. }) => {
                if complaint.replace(error.to_string()) != Some(error.to_string()) {
                    tracing::warn!("{error}; trying again");
                }
            }
            Err(error) => return Err(error),
        }
    }
}
