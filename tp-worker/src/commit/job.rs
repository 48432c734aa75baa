//! Does the blocking part of a commit: a write, an fsync, or both. A job owns what it works on, so
//! any thread can run it, and it hands that back in its reports.

use std::fs::File;
use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use tp_log::{CommitPoint, Directory, LogError, Unsynced, Writer};

/// As much as a main thread has. Only the pages that are touched take memory.
const STACK_BYTES: usize = 8 << 20;

pub(crate) enum Job {
    Write(Box<Writer<Directory>>),
    Sync(Unsynced<File>),
    /// Also has what an earlier job wrote, which must be synced even if this write is blocked.
    WriteAndSync(Box<Writer<Directory>>, Option<Unsynced<File>>),
}

pub(crate) enum JobReport {
    Written {
        writer: Box<Writer<Directory>>,
        /// How far the log is now written, if that has moved.
        point: Option<CommitPoint>,
        /// What is left for a later job to sync.
        unsynced: Option<Unsynced<File>>,
        /// Why the rest could not be written.
        blocked: Option<String>,
    },
    /// How far the log is now durable and how long the fsync took, unless there was nothing to sync.
    Synced(Option<(CommitPoint, Duration)>),
    /// The log must not be written again.
    Failed(LogError),
}

/// At most two jobs run at once, and each makes at most two reports.
pub(crate) type Reporter = UnboundedSender<JobReport>;

impl Job {
    pub fn run(self, mut report: impl FnMut(JobReport)) {
        if let Err(error) = self.try_run(&mut report) {
            report(JobReport::Failed(error));
        }
    }

    fn try_run(self, report: &mut impl FnMut(JobReport)) -> Result<(), LogError> {
        let mut write = |mut writer: Box<Writer<Directory>>, goes_on_to_sync: bool| {
            let mut written = writer.write()?;
            let point = written.unsynced.as_ref().map(Unsynced::point);
            let own = written.unsynced.take_if(|_| goes_on_to_sync);
            let blocked = written.blocked.map(|error| error.to_string());
            report(JobReport::Written { writer, point, unsynced: written.unsynced, blocked });
            Ok::<_, LogError>(own)
        };
        let unsynced = match self {
            Self::Write(writer) => return write(writer, false).map(drop),
            Self::Sync(unsynced) => Some(unsynced),
            Self::WriteAndSync(writer, earlier) => write(writer, true)?.or(earlier),
        };
        let began = Instant::now();
        let durable = unsynced.map(Unsynced::sync).transpose()?;
        report(JobReport::Synced(durable.map(|point| (point, began.elapsed()))));
        Ok(())
    }
}

/// Starts a thread that runs the jobs that it is sent, one at a time.
pub(super) fn spawn_runner(name: &str, reporter: Reporter) -> io::Result<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    let run = move || jobs.iter().for_each(|job| job.run(|report| _ = reporter.send(report)));
    spawn_thread(name, run).map(|()| sender)
}

/// Starts a thread whose log lines name the stream.
pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let (span, builder) = (tracing::Span::current(), std::thread::Builder::new());
    builder.name(name.into()).stack_size(STACK_BYTES).spawn(move || span.in_scope(work)).map(drop)
}
