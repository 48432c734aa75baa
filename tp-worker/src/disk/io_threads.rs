//! Runs the two threads that take commits from a queue, write them to the log and fsync them.
//! Each can do either job, so a write can overlap an fsync. [`IoScheduler`] picks the jobs.

use std::fs::File;
use std::sync::{Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use tp_log::{Commit, Directory, LogError, Unsynced, Writer};

use super::io_scheduler::{IoScheduler, Job, SMALL_BYTES};
use super::{Report, fail};

/// How often a write that failed is tried again.
const RETRY_TIME: Duration = Duration::from_millis(200);

pub(super) struct IoThreads {
    queue: Mutex<CommitQueue>,
    wakeup: Condvar,
    report: Report,
    /// Whether the stream has `deliver: written`.
    is_eager: bool,
    directory: Directory,
    /// Holds any later failure back until the first has been recorded and reported.
    failure: Once,
}

struct CommitQueue {
    /// The intake [budget](crate::budget) bounds these.
    commits: Vec<Commit>,
    waiting_bytes: Option<usize>,
    /// `None` while a thread is writing with it.
    writer: Option<Writer<Directory>>,
    unsynced: Option<Unsynced<File>>,
    is_syncing: bool,
    is_blocked: bool,
    is_closed: bool,
}

type QueueGuard<'a> = MutexGuard<'a, CommitQueue>;

impl IoThreads {
    pub fn new(writer: Writer<Directory>, report: Report, is_eager: bool) -> Self {
        let directory = writer.storage().clone();
        let queue = CommitQueue {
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
        let (wakeup, failure) = (Condvar::new(), Once::new());
        Self { queue: queue.into(), wakeup, report, is_eager, directory, failure }
    }

    /// Queues a commit, and wakes a thread only if many bytes are waiting.
    pub fn push(&self, commit: Commit) {
        // Making a segment takes several syncs.
        let bytes = commit.appended_bytes().unwrap_or(SMALL_BYTES);
        let mut queue = self.lock();
        let waiting_bytes = queue.waiting_bytes.unwrap_or(0) + bytes;
        queue.waiting_bytes = Some(waiting_bytes);
        queue.commits.push(commit);
        if waiting_bytes >= SMALL_BYTES {
            self.unlock_and_wake(queue);
        }
    }

    /// Writes on the calling thread if the scheduler prefers that, and returns whether it did.
    pub fn write_here(&self) -> bool {
        let queue = self.lock();
        let is_best = self.scheduler(&queue).is_for_network_thread() && !queue.is_blocked;
        if is_best && let Err(error) = self.write(queue) {
            self.fail(&error);
        }
        is_best
    }

    /// Checks that the open segment still exists. A write in progress makes the same check itself.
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
        self.unlock_and_wake(self.lock());
    }

    /// Lets the threads end, once they have done what they can.
    pub fn close(&self) {
        self.lock().is_closed = true;
        self.wakeup.notify_all();
    }

    pub fn run(&self) -> Result<(), LogError> {
        let (mut queue, mut last) = (self.lock(), None);
        while self.report.borrow().failure.is_none() {
            last = self.scheduler(&queue).next(last);
            queue = match last {
                Some(Job::Write) => self.write(queue)?,
                Some(Job::Sync) => self.sync(queue)?,
                None if queue.is_closed => break,
                None if queue.is_blocked => {
                    let waited = self.wakeup.wait_timeout(queue, RETRY_TIME);
                    let (mut queue, wait) = waited.unwrap_or_else(PoisonError::into_inner);
                    queue.waiting_bytes = queue.waiting_bytes.or(wait.timed_out().then_some(0));
                    queue
                }
                None => self.wakeup.wait(queue).unwrap_or_else(PoisonError::into_inner),
            };
        }
        Ok(())
    }

    fn scheduler(&self, queue: &CommitQueue) -> IoScheduler {
        IoScheduler {
            waiting_bytes: queue.waiting_bytes,
            has_unsynced: queue.unsynced.is_some(),
            is_writing: queue.writer.is_none(),
            is_syncing: queue.is_syncing,
            is_eager: self.is_eager,
        }
    }

    /// Unlocks the queue, and wakes the other thread if there is a job for it.
    fn unlock_and_wake(&self, queue: QueueGuard<'_>) {
        let has_job = self.scheduler(&queue).next(None).is_some();
        drop(queue);
        if has_job {
            self.wakeup.notify_one();
        }
    }

    fn write<'a>(&'a self, mut queue: QueueGuard<'a>) -> Result<QueueGuard<'a>, LogError> {
        let Some(mut writer) = queue.writer.take() else { return Ok(queue) };
        let commits = std::mem::take(&mut queue.commits);
        queue.waiting_bytes = None;
        self.unlock_and_wake(queue);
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
        let mut queue = self.lock();
        queue.unsynced = written.unsynced.or(queue.unsynced.take());
        (queue.writer, queue.is_blocked) = (Some(writer), is_blocked);
        if is_blocked {
            // This may be the network thread, so wake an I/O thread from its untimed wait to retry.
            self.wakeup.notify_one();
        }
        Ok(queue)
    }

    fn sync<'a>(&'a self, mut queue: QueueGuard<'a>) -> Result<QueueGuard<'a>, LogError> {
        let Some(unsynced) = queue.unsynced.take() else { return Ok(queue) };
        queue.is_syncing = true;
        self.unlock_and_wake(queue);
        let began = Instant::now();
        let durable = unsynced.sync()?;
        self.report.send_modify(|status| {
            status.syncs.record(began.elapsed());
            (status.durable, status.visible) = (durable, status.visible.max(durable.head));
        });
        let mut queue = self.lock();
        queue.is_syncing = false;
        Ok(queue)
    }

    /// A panic aborts the process, so no lock is ever seen poisoned.
    fn lock(&self) -> QueueGuard<'_> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
