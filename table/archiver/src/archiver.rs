//! Goes through a stream's finished days in order, archives what each lacks, and tells the log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::sleep;
use tp_client::{Admin, Client, ErrorKind};
use tp_proto::days::{DayList, DaySpan};
use tp_proto::position::Cursor;
use tp_proto::stats::ArchiveStats;
use tp_runtime::allocator::release_free_pages;
use tp_runtime::control::ArchiveAssignment;
use tp_table::archive::Part;

use crate::folder::Folder;
use crate::part_writer::write_part;
use crate::plan;

/// How often the archive is checked against the log, if no roll or trim comes.
const CHECK_PERIOD: Duration = Duration::from_secs(60);

/// A check that is older than this when a part has been written is made again, so that a trim need
/// not wait for a whole backlog. Doing so after every part would make one of small days very slow.
const FRESH_TIME: Duration = Duration::from_secs(1);

/// A failure is tried again after a wait that doubles, since each try may read a whole day.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Work that shows no progress for this long counts as stuck.
const STUCK_TIME: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Progress {
    pub stats: ArchiveStats,
    failure: Option<String>,
    /// When the work in hand last moved on.
    moved_at: Option<Instant>,
}

impl Progress {
    pub fn degraded_reason(&self) -> Option<String> {
        let is_stuck = self.moved_at.is_some_and(|it| it.elapsed() > STUCK_TIME);
        let stuck = || format!("it has made no progress for {STUCK_TIME:?}; check its disk");
        self.failure.clone().or_else(|| is_stuck.then(stuck))
    }
}

pub type SharedProgress = Arc<watch::Sender<Progress>>;

pub struct Archiver {
    pub assignment: ArchiveAssignment,
    pub client: Client,
    pub progress: SharedProgress,
}

impl Archiver {
    /// Works while this node runs the stream.
    pub async fn run(self, mut is_serving: watch::Receiver<bool>) {
        while is_serving.wait_for(|it| *it).await.is_ok() {
            tokio::select! {
                () = self.keep_trying() => {}
                _ = is_serving.wait_for(|it| !*it) => {}
            }
            self.progress.send_modify(|it| {
                (it.failure, it.moved_at, it.stats.working_on) = (None, None, None);
                it.stats.pending_days = 0;
            });
        }
    }

    pub fn report(&self, change: impl FnOnce(&mut ArchiveStats)) {
        self.progress.send_modify(|it| {
            change(&mut it.stats);
            it.moved_at = Some(Instant::now());
        });
    }

    fn clear_failure(&self) {
        if self.progress.send_if_modified(|it| it.failure.take().is_some()) {
            tracing::info!("the archive works again");
        }
    }

    async fn keep_trying(&self) {
        let mut retry = FIRST_RETRY;
        loop {
            let Err(error) = self.follow().await;
            let reason = format!("{error:#}");
            self.report(|it| (it.failures, it.working_on) = (it.failures + 1, None));
            let earlier = self.progress.borrow().failure.clone();
            if earlier.as_ref() != Some(&reason) {
                tracing::error!("{reason}; trying again");
            }
            retry = if earlier.is_some() { LONGEST_RETRY.min(2 * retry) } else { FIRST_RETRY };
            self.progress.send_modify(|it| (it.failure, it.moved_at) = (Some(reason), None));
            sleep(retry).await;
        }
    }

    async fn follow(&self) -> Result<std::convert::Infallible> {
        // A subscriber with no filters gets only rolls, and hears when the worker has been replaced.
        let stream = &self.assignment.stream;
        let mut rolls = self.client.subscriber(stream).filters([""; 0]).connect().await?;
        loop {
            while rolls.try_next()?.is_some() {}
            self.catch_up().await?;
            release_free_pages();
            self.clear_failure();
            self.progress.send_modify(|it| it.moved_at = None);
            tokio::select! {
                event = rolls.next() => drop(event?),
                asked = self.client.admin(stream).await_trim() => asked?,
                () = sleep(CHECK_PERIOD) => {}
            }
        }
    }

    /// The worker takes a check to be as old as the connection that reports it. So each check has
    /// a connection of its own, and ends with it.
    async fn catch_up(&self) -> Result<()> {
        let is_cut = |it: &tp_client::Error| it.kind() == ErrorKind::OutcomeUnknown;
        let mut was_cut = false;
        loop {
            match self.archive_days(&mut self.client.admin(&self.assignment.stream)).await {
                Ok(true) => return Ok(()),
                Ok(false) => was_cut = false,
                // A worker's restart cuts one check short, and that is no failure.
                Err(error) if !was_cut && error.downcast_ref().is_some_and(is_cut) => {
                    was_cut = true;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns false if it must begin again, since the log has changed or the folder may have.
    async fn archive_days(&self, admin: &mut Admin) -> Result<bool> {
        let (list, began) = (admin.day_list().await?, Instant::now());
        let ended = || list.days.iter().filter(|day| day.date.is_some());
        self.report(|it| {
            it.pending_days = ended().filter(|day| !list.is_archived(day)).count() as u64;
            let last = list.archived.as_ref().and_then(|it| it.days.last());
            it.last_date = last.map(|day| day.date.to_string());
        });
        let ArchiveAssignment { stream, path, log_group, is_replicated, .. } = &self.assignment;
        let mut folder = match Folder::open(path, stream, *log_group) {
            Ok(folder) => folder,
            Err(error) => {
                admin.mark_archived(list.history.bookmark(Cursor::START), None).await?;
                return Err(error);
            }
        };
        let removed = list.archived.as_ref().zip(list.days.first());
        let mut checked = removed.map_or(Cursor::START, |(it, oldest)| it.end.min(oldest.start));
        for day in ended() {
            // Another node may have put a replicated stream's days in a folder of its own.
            if !(*is_replicated && list.is_archived(day)) {
                let date = day.date.unwrap_or_default();
                let done = self.archive_day(admin, &mut folder, &list, (checked, began), day).await;
                if !done.with_context(|| format!("cannot archive {date} in {}", path.display()))? {
                    return Ok(false);
                }
            }
            checked = day.end;
        }
        admin.mark_archived(list.history.bookmark(checked), None).await?;
        Ok(true)
    }

    /// The archive has been found complete up to `checked`, by a check that `began` then.
    async fn archive_day(
        &self,
        admin: &mut Admin,
        folder: &mut Folder,
        list: &DayList,
        (checked, began): (Cursor, Instant),
        day: &DaySpan,
    ) -> Result<bool> {
        let has_files = |part: &Part| folder.has_files(part);
        for part in plan::parts_to_write(folder.parts(), has_files, &list.history, day) {
            admin.mark_archived(list.history.bookmark(checked), None).await?;
            // This one may reconnect, which `admin` must not. Once connected, it waits out an absence.
            let mut patient = self.client.admin(&self.assignment.stream);
            patient.day_list().await?;
            let staging = folder.stage(&part)?;
            let written = write_part(self, part, &list.history, staging.path()).await;
            // Retention or a restore may have changed the day while it was being read.
            if !plan::is_unchanged(list, &patient.day_list().await?, day) {
                self.report(|it| it.working_on = None);
                return Ok(false);
            }
            let (part, bytes) = written?;
            let rows: u64 = part.files.iter().map(|file| file.rows).sum();
            let date = part.date;
            folder.publish(part, staging)?;
            tracing::info!("archived {rows} messages of {date}, in {bytes} bytes");
            self.clear_failure();
            self.report(|it| {
                (it.archived_rows, it.archived_bytes) =
                    (it.archived_rows + rows, it.archived_bytes + bytes);
                it.working_on = None;
            });
            if began.elapsed() > FRESH_TIME {
                return Ok(false);
            }
        }
        if !list.is_archived(day) {
            let summary = plan::summary(folder.parts(), &list.history, day);
            admin.mark_archived(list.history.bookmark(day.end), summary).await?;
            self.report(|it| {
                it.pending_days = it.pending_days.saturating_sub(1);
                it.last_date = summary.map(|it| it.date.to_string()).or(it.last_date.take());
            });
        }
        Ok(true)
    }
}
