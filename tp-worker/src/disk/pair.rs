//! The two threads that write and sync, as [`Turns`] directs.

use std::fs::File;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use tp_log::{Commit, Directory, LogError, Unsynced, Writer};

use super::turns::{Job, SMALL_BYTES, Turns};
use super::{Report, fail};

/// How often a write that failed is tried again.
const RETRY_TIME: Duration = Duration::from_millis(200);

pub(super) struct Pair {
    desk: Mutex<Desk>,
    more: Condvar,
    report: Report,
    is_eager: bool,
    directory: Directory,
    /// Holds any later failure back until the first has been recorded and reported.
    failure: Once,
}

struct Desk {
    /// The intake [budget](crate::budget) bounds these.
    commits: Vec<Commit>,
    waiting_bytes: Option<usize>,
    /// Away while a thread writes.
    writer: Option<Writer<Directory>>,
    unsynced: Option<Unsynced<File>>,
    is_syncing: bool,
    is_blocked: bool,
    is_closed: bool,
}

type Held<'a> = MutexGuard<'a, Desk>;

impl Pair {
    pub fn new(writer: Writer<Directory>, report: Report, is_eager: bool) -> Self {
        let directory = writer.storage().clone();
        let desk = Desk {
            commits: Vec::new(),
            // Recovery leaves its last record with the writer if the disk was full, and clients
            // wait for that record before they log any other.
            waiting_bytes: Some(0),
            writer: Some(writer),
            unsynced: None,
            is_syncing: false,
            is_blocked: false,
            is_closed: false,
        };
        Self {
            desk: desk.into(),
            more: Condvar::new(),
            report,
            is_eager,
            directory,
            failure: Once::new(),
        }
    }

    /// Leaves a commit for the threads, and wakes one only if much is waiting.
    pub fn push(&self, commit: Commit) {
        // Making a segment takes several syncs.
        let bytes = commit.appended_bytes().unwrap_or(SMALL_BYTES);
        let mut desk = self.lock();
        let waiting_bytes = desk.waiting_bytes.unwrap_or(0) + bytes;
        desk.waiting_bytes = Some(waiting_bytes);
        desk.commits.push(commit);
        if waiting_bytes >= SMALL_BYTES {
            self.leave(desk);
        }
    }

    /// Writes on the calling thread if that is best, and gives whether it did.
    pub fn write_here(&self) -> bool {
        let desk = self.lock();
        let is_best = self.turns(&desk).is_for_network_thread() && !desk.is_blocked;
        if is_best && let Err(error) = self.write(desk) {
            self.fail(&error);
        }
        is_best
    }

    /// A write that is under way makes the same check itself.
    pub fn check(&self) {
        let checked = self.lock().writer.as_ref().map(Writer::check);
        if let Some(Err(error)) = checked {
            self.fail(&error);
        }
    }

    pub fn fail(&self, error: &LogError) {
        self.failure.call_once(|| {
            if let LogError::Lost(loss) = error {
                loss.record(&self.directory);
            }
            fail(&self.report, error);
        });
    }

    pub fn wake(&self) {
        let has_job = self.turns(&self.lock()).next(None).is_some();
        if has_job {
            self.more.notify_one();
        }
    }

    /// Lets the threads end, once they have done what they can.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.more.notify_all();
    }

    pub fn run(&self) -> Result<(), LogError> {
        let (mut desk, mut last) = (self.lock(), None);
        while self.report.borrow().failure.is_none() {
            last = self.turns(&desk).next(last);
            desk = match last {
                Some(Job::Write) => self.write(desk)?,
                Some(Job::Sync) => self.sync(desk)?,
                None if desk.is_closed => break,
                None if desk.is_blocked => {
                    let waited = self.more.wait_timeout(desk, RETRY_TIME);
                    let (mut desk, wait) = waited.unwrap_or_else(PoisonError::into_inner);
                    desk.waiting_bytes = desk.waiting_bytes.or(wait.timed_out().then_some(0));
                    desk
                }
                None => self.more.wait(desk).unwrap_or_else(PoisonError::into_inner),
            };
        }
        Ok(())
    }

    fn turns(&self, desk: &Desk) -> Turns {
        Turns {
            waiting_bytes: desk.waiting_bytes,
            has_unsynced: desk.unsynced.is_some(),
            is_writing: desk.writer.is_none(),
            is_syncing: desk.is_syncing,
            is_eager: self.is_eager,
        }
    }

    /// Lets go of the desk for a job, and leaves any other job to the other thread.
    fn leave(&self, desk: Held<'_>) {
        let has_job = self.turns(&desk).next(None).is_some();
        drop(desk);
        if has_job {
            self.more.notify_one();
        }
    }

    fn write<'a>(&'a self, mut desk: Held<'a>) -> Result<Held<'a>, LogError> {
        let Some(mut writer) = desk.writer.take() else { return Ok(desk) };
        let commits = std::mem::take(&mut desk.commits);
        desk.waiting_bytes = None;
        self.leave(desk);
        commits.into_iter().for_each(|commit| writer.push(commit));
        let written = writer.write()?;
        let blocked = written.blocked.map(|error| error.to_string());
        let is_blocked = blocked.is_some();
        let head = written.unsynced.as_ref().map(|unsynced| unsynced.point().head);
        self.report.send_if_modified(|status| {
            let visible = head.filter(|_| self.is_eager).unwrap_or(status.visible);
            let is_news = visible != status.visible || blocked != status.blocked;
            (status.visible, status.blocked) = (visible, blocked);
            is_news
        });
        let mut desk = self.lock();
        desk.unsynced = written.unsynced.or(desk.unsynced.take());
        (desk.writer, desk.is_blocked) = (Some(writer), is_blocked);
        if is_blocked {
            // If this is the network thread, one that sleeps with no time limit must retry.
            self.more.notify_one();
        }
        Ok(desk)
    }

    fn sync<'a>(&'a self, mut desk: Held<'a>) -> Result<Held<'a>, LogError> {
        let Some(unsynced) = desk.unsynced.take() else { return Ok(desk) };
        desk.is_syncing = true;
        self.leave(desk);
        let began = Instant::now();
        let durable = unsynced.sync()?;
        self.report.send_modify(|status| {
            status.syncs.record(began.elapsed());
            (status.durable, status.visible) = (durable, status.visible.max(durable.head));
        });
        let mut desk = self.lock();
        desk.is_syncing = false;
        Ok(desk)
    }

    /// A panic aborts the process, so no lock is ever seen poisoned.
    fn lock(&self) -> Held<'_> {
        self.desk.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
