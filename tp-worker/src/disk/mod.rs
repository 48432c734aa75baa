//! Starts the worker's disk threads, and reports their progress to the network thread. Two threads
//! write and fsync commits. A third does maintenance, such as checkpoints and retention.

mod io_scheduler;
mod io_threads;

use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::{Notify, watch};
use tp_log::settings::Deliver;
use tp_log::{Commit, CommitPoint, Directory, LogError, Maintenance, Writer};
use tp_proto::latency::Latency;
use tp_proto::position::Cursor;

use self::io_threads::IoThreads;

/// How often failed maintenance is retried.
const MAINTENANCE_RETRY_TIME: Duration = Duration::from_secs(1);

/// How often the directory is listed, to see that no closed segment has gone.
const LISTING_PERIOD: Duration = Duration::from_secs(5);

/// What the disk has done so far.
#[derive(Clone, Debug)]
pub(crate) struct DiskStatus {
    pub durable: CommitPoint,
    /// The end of what subscribers may see.
    pub visible: Cursor,
    pub syncs: Latency,
    /// Why writes are stalled, if they are.
    pub blocked: Option<String>,
    /// Any damage to the closed segments. It does not stall writes.
    pub damage: Option<String>,
    /// A fatal error, after which the log must not be written.
    pub failure: Option<String>,
}

/// The handle to the disk threads, which end once it is dropped and their work is done.
pub(crate) struct Disk {
    /// Gone once it is closed.
    threads: Option<Arc<IoThreads>>,
    has_commits: Rc<Notify>,
    maintenance: mpsc::SyncSender<Maintenance>,
    /// Maintenance that its thread has yet to take.
    waiting: Maintenance,
}

impl Disk {
    pub fn spawn(
        writer: Writer<Directory>,
        durable: CommitPoint,
        deliver: Deliver,
    ) -> Result<(Self, watch::Receiver<DiskStatus>)> {
        let first = DiskStatus {
            durable,
            visible: durable.head,
            syncs: Latency::default(),
            blocked: None,
            damage: None,
            failure: None,
        };
        let (report, status) = watch::channel(first);
        let (maintenance, to_do) = mpsc::sync_channel(1);
        let directory = writer.storage().reopen()?;
        let damage = report.clone();
        spawn("tp-maintenance", report.clone(), move || {
            do_maintenance(&directory, &to_do, &damage)
        })?;
        let threads = Arc::new(IoThreads::new(writer, report.clone(), deliver == Deliver::Written));
        for io in [threads.clone(), threads.clone()] {
            spawn("tp-disk", report.clone(), move || io.run().inspect_err(|it| io.fail(it)))?;
        }
        let (has_commits, waiting) = (Rc::default(), Maintenance::default());
        Ok((Self { threads: Some(threads), has_commits, maintenance, waiting }, status))
    }

    /// Queues a commit for [`Self::dispatch`].
    pub fn commit(&self, commit: Commit) {
        if let Some(threads) = &self.threads {
            threads.push(commit);
            self.has_commits.notify_one();
        }
    }

    /// Wakes the threads for queued commits. It is a task so that it runs after the connections
    /// that are ready now, and all their batches share one wake-up and one write.
    pub fn dispatch(&self) -> impl Future<Output = ()> + use<> {
        let (threads, has_commits) = (self.threads.clone(), self.has_commits.clone());
        async move {
            while let Some(threads) = &threads {
                has_commits.notified().await;
                if threads.write_here() {
                    // Subscribers go first.
                    tokio::task::yield_now().await;
                }
                threads.wake();
            }
        }
    }

    /// Fails the log if its open segment has been deleted, which an idle stream would not notice.
    pub fn check(&self) {
        self.threads.as_ref().inspect(|threads| threads.check());
    }

    /// Passes maintenance to its thread, or keeps it for next time. Returns whether all went.
    pub fn hand_over(&mut self, maintenance: Maintenance) -> bool {
        self.waiting.merge(maintenance);
        if !self.waiting.is_empty()
            && let Err(mpsc::TrySendError::Full(maintenance)) =
                self.maintenance.try_send(std::mem::take(&mut self.waiting))
        {
            self.waiting = maintenance;
        }
        self.waiting.is_empty()
    }

    /// Lets the threads end.
    pub fn close(&mut self) {
        self.threads.take().inspect(|threads| threads.close());
        self.maintenance = mpsc::sync_channel(0).0;
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.close();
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
    work: impl FnOnce() -> Result<(), LogError> + Send + 'static,
) -> std::io::Result<()> {
    let span = tracing::Span::current();
    let run = move || {
        if let Err(error) = span.in_scope(work) {
            fail(&report, &error);
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
}

fn fail(report: &Report, error: &LogError) {
    report.send_modify(|status| _ = status.failure.get_or_insert(error.to_string()));
}

fn do_maintenance(
    directory: &Directory,
    incoming: &mpsc::Receiver<Maintenance>,
    report: &Report,
) -> Result<(), LogError> {
    let (mut work, mut last_error, mut listed) = (Maintenance::default(), None, Instant::now());
    loop {
        if listed.elapsed() >= LISTING_PERIOD {
            listed = Instant::now();
            let damage = tp_log::find_missing_segment(directory).map(|it| it.to_string());
            report.send_if_modified(|it| replace(&mut it.damage, damage.clone()) != damage);
        }
        let wait = if work.is_empty() { LISTING_PERIOD } else { MAINTENANCE_RETRY_TIME };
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

#[cfg(test)]
mod tests {
    use tp_log::settings::StreamSettings;
    use tp_log::{Now, Opened};
    use tp_proto::position::{Epoch, PublisherId, StreamId};
    use tp_proto::time::Timestamp;

    use super::*;

    #[tokio::test]
    async fn what_recovery_could_not_write_is_synced_with_no_further_commit() {
        let folder = tempfile::tempdir().unwrap();
        let now = Now { wall: Timestamp::now(), uptime: Duration::ZERO };
        let (directory, ids) = (Directory::new(folder.path().to_owned()), (StreamId(1), Epoch(1)));
        let Opened { mut sequencer, mut writer, .. } =
            tp_log::open(directory, StreamSettings::default(), ids, now, &mut |_, _| ()).unwrap();
        sequencer.open_publisher(None, PublisherId(1), false, None, now).unwrap();
        writer.push(sequencer.poll_commit().unwrap());

        let (mut disk, status) =
            Disk::spawn(writer, sequencer.durable(), Deliver::Durable).unwrap();
        disk.close();
        finished(status.clone()).await.unwrap();
        assert_eq!(status.borrow().durable.ticket, sequencer.ticket());
    }
}
