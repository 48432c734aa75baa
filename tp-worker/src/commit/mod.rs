//! The commit task. It owns the log's writer, turns the queued commits into writes and fsyncs, and
//! tells the stream how far they have got, which releases acknowledgements and wakes subscribers.
//!
//! The [event loop](crate::event_loop) polls it once after each pass over the other tasks, so all
//! the batches of a pass share one write. The [`scheduler`] picks each [`job`] and its thread.

pub(crate) mod acks;
pub(crate) mod job;
pub(crate) mod maintenance;
pub(crate) mod queue;
pub(crate) mod replicated;
mod scheduler;

use std::fs::File;
use std::io;
use std::pin::Pin;
use std::sync::mpsc::Sender;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};
use tp_log::settings::Deliver;
use tp_log::{Directory, Lock, LogError, Unsynced, Writer};

use self::job::{Job, JobReport, Reporter, spawn_runner};
use self::scheduler::{Gathering, LONG_BYTES, QUICK_TIME, Scheduler, Work};
use crate::stream::{SharedStream, Stream};

/// How often a write that failed is tried again.
const RETRY_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Committer {
    stream: SharedStream,
    directory: Directory,
    /// `None` while a job has it.
    writer: Option<Box<Writer<Directory>>>,
    unsynced: Option<Unsynced<File>>,
    is_syncing: bool,
    /// How long the last fsync took.
    sync_time: Duration,
    gathering: Gathering,
    /// When to try again, if the writer may hold records that it could not write.
    retry: Option<Pin<Box<Sleep>>>,
    /// One thread takes the jobs that only write, and the other takes those that fsync.
    write_jobs: Sender<Job>,
    sync_jobs: Sender<Job>,
    reporter: Reporter,
    reports: UnboundedReceiver<JobReport>,
    /// `None` once the log has failed. No later report counts, and no job is started.
    failure: Option<oneshot::Sender<LogError>>,
    /// It is held until the process has ended, since a job may be writing until then.
    _lock: Lock,
}

impl Committer {
    pub fn new(
        stream: SharedStream,
        (writer, lock): (Writer<Directory>, Lock),
        failure: oneshot::Sender<LogError>,
    ) -> io::Result<Self> {
        let (reporter, reports) = unbounded_channel();
        Ok(Self {
            stream,
            directory: writer.storage().clone(),
            writer: Some(Box::new(writer)),
            unsynced: None,
            is_syncing: false,
            sync_time: Duration::MAX,
            gathering: Gathering::default(),
            // Recovery leaves its last record with the writer if the disk was full, and clients
            // wait for that record before they log any other.
            retry: Some(Box::pin(sleep(Duration::ZERO))),
            write_jobs: spawn_runner("tp-write", reporter.clone())?,
            sync_jobs: spawn_runner("tp-sync", reporter.clone())?,
            reporter,
            reports,
            failure: Some(failure),
            _lock: lock,
        })
    }

    /// Where a job reports if it is not on the event loop's thread when it ends.
    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Applies `own_reports` and those from other threads, and starts what is due. It is ready with
    /// any job that the calling thread should run itself.
    pub fn poll_inline_job(
        &mut self,
        context: &mut Context<'_>,
        own_reports: &mut Vec<JobReport>,
    ) -> Poll<Job> {
        let shared = self.stream.clone();
        let stream = &mut *shared.borrow_mut();
        let has_run_job = !own_reports.is_empty();
        while let Poll::Ready(Some(report)) = self.reports.poll_recv(context) {
            own_reports.push(report);
        }
        let has_reports = !own_reports.is_empty();
        own_reports.drain(..).for_each(|report| self.apply(report, stream));
        // A write makes this check itself.
        if std::mem::take(&mut stream.commits.is_check_due)
            && let Some(Err(error)) = self.writer.as_deref().map(Writer::check)
        {
            self.fail(error);
        }
        while self.failure.is_some() {
            let scheduler = self.scheduler(stream, context);
            let Some(work) = scheduler.next() else { break };
            let is_inline = scheduler.is_inline();
            // The tasks that a report has woken go before an inline job. After such a job they go
            // before any other too, since even waking a thread would hold subscribers up.
            let must_yield = has_run_job || (is_inline && has_reports);
            let may_gather = is_inline && work == Work::WriteAndSync;
            if must_yield
                || (may_gather
                    && self.gathering.goes_on(stream.commits.len(), Instant::now(), self.sync_time))
            {
                context.waker().wake_by_ref();
                break;
            }
            match self.start(work, stream) {
                Some(job) if is_inline => return Poll::Ready(job),
                Some(job @ Job::Write(_)) => _ = self.write_jobs.send(job),
                Some(job) => _ = self.sync_jobs.send(job),
                None => break,
            }
        }
        stream.commits.waker = Some(context.waker().clone());
        Poll::Pending
    }

    fn scheduler(&mut self, stream: &Stream, context: &mut Context<'_>) -> Scheduler {
        let is_retry_due =
            self.retry.as_mut().is_some_and(|it| it.as_mut().poll(context).is_ready());
        let bytes = stream.commits.waiting_bytes;
        Scheduler {
            // What the writer has kept can be of any size.
            waiting_bytes: match self.retry {
                Some(_) => (is_retry_due || bytes.is_some()).then_some(LONG_BYTES),
                None => bytes,
            },
            has_unsynced: self.unsynced.is_some(),
            is_writing: self.writer.is_none(),
            is_syncing: self.is_syncing,
            is_eager: stream.sequencer.settings().deliver == Deliver::Written,
            is_disk_quick: self.sync_time < QUICK_TIME,
            is_loop_busy: stream.fan_out.has_more_to_wake(),
        }
    }

    fn start(&mut self, work: Work, stream: &mut Stream) -> Option<Job> {
        self.is_syncing |= work != Work::Write;
        if work == Work::Sync {
            return self.unsynced.take().map(Job::Sync);
        }
        let mut writer = self.writer.take()?;
        stream.commits.move_to(&mut writer);
        (self.gathering, self.retry) = (Gathering::default(), None);
        Some(match work {
            Work::Write => Job::Write(writer),
            _ => Job::WriteAndSync(writer, self.unsynced.take()),
        })
    }

    fn apply(&mut self, report: JobReport, stream: &mut Stream) {
        match report {
            _ if self.failure.is_none() => {}
            JobReport::Written { writer, point, unsynced, blocked } => {
                (self.writer, self.unsynced) = (Some(writer), unsynced.or(self.unsynced.take()));
                self.retry = blocked.is_some().then(|| Box::pin(sleep(RETRY_TIME)));
                stream.handle_written(point, blocked);
            }
            JobReport::Synced(synced) => {
                self.is_syncing = false;
                if let Some((point, duration)) = synced {
                    self.sync_time = duration;
                    stream.handle_synced(point, duration);
                }
            }
            JobReport::Failed(error) => self.fail(error),
        }
    }

    fn fail(&mut self, error: LogError) {
        if let Some(failure) = self.failure.take() {
            if let LogError::Lost(loss) = &error {
                loss.record(&self.directory);
            }
            let _ = failure.send(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use tp_log::Now;
    use tp_log::settings::StreamSettings;
    use tp_net::Authenticator;
    use tp_proto::position::{Epoch, PublisherId, StreamId};
    use tp_proto::time::Timestamp;

    use super::maintenance::MaintenanceThread;
    use super::*;

    #[tokio::test]
    async fn what_recovery_could_not_write_is_synced_with_no_further_commit() {
        let folder = tempfile::tempdir().unwrap();
        let now = Now { wall: Timestamp::now(), uptime: Duration::ZERO };
        let (mut directory, ids) =
            (Directory::new(folder.path().to_owned()), (StreamId(1), Epoch(1)));
        let lock = directory.lock().unwrap();
        let mut log =
            tp_log::open(directory.clone(), StreamSettings::default(), ids, now, &mut |_, _| ())
                .unwrap();
        log.sequencer.open_publisher(None, PublisherId(1), false, None, now).unwrap();
        log.writer.push(log.sequencer.poll_commit().unwrap());

        let auth = Authenticator::new(&Default::default()).unwrap();
        let maintenance = MaintenanceThread::spawn(directory.clone()).unwrap().0;
        let stream = Stream::new("s".into(), auth, directory, log.sequencer, maintenance);
        let mut committer =
            Committer::new(stream.clone(), (log.writer, lock), oneshot::channel().0).unwrap();
        let commit = std::future::poll_fn(|it| committer.poll_inline_job(it, &mut Vec::new()));
        tokio::select! {
            () = Stream::all_durable(&stream) => {}
            _ = commit => panic!("the disk is not yet known to be quick"),
            () = tokio::time::sleep(Duration::from_secs(60)) => panic!("it was never synced"),
        }
    }
}
