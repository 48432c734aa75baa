//! Keeps the stream's [`Index`] up to date with what subscribers may see, and puts questions to it.
//!
//! The index works on the replay thread, so a commit only leaves it a reference to its records. It
//! takes them several megabytes at a time, or when it is asked something. Any that it is too slow
//! to take are dropped, and it reads them from the files.

pub(crate) mod lists;
mod pacer;
pub(crate) mod standby;

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use tokio::sync::Notify;
use tokio::time::sleep;
use tp_log::{Commit, Directory, Extent, Index, RecentRecords, Sequencer};
use tp_proto::record::{Anchor, Record};
use tp_proto::wire::Refusal;

use self::lists::ListBudget;
use self::pacer::{Effort, Pacer};
use crate::budget::UNINDEXED_BYTES;
use crate::replay::on_replay_thread;
use crate::stream::SharedStream;

/// How much may wait for the index before it is woken. Otherwise the stream's tick wakes it.
const DUE_BYTES: usize = 8 << 20;

/// What a waiting record takes beyond its bytes.
const RECORD_OVERHEAD_BYTES: usize = 256;

const RETRY_TIME: Duration = Duration::from_secs(1);

/// Only the replay thread locks it.
#[derive(Clone)]
pub(crate) struct SharedIndex(Arc<Mutex<Index<Directory>>>);

impl SharedIndex {
    fn new(directory: Directory, max_topics: u64) -> Self {
        Self(Arc::new(Mutex::new(Index::new(directory, max_topics))))
    }

    /// Uses the index as it is, which may be behind the stream.
    pub async fn with<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Index<Directory>) -> T + Send + 'static,
    ) -> T {
        on_replay_thread(move || work(&mut self.0.lock().expect("a panic aborts the process")))
            .await
    }
}

pub(crate) struct Indexer {
    index: SharedIndex,
    /// The last record that subscribers may see.
    visible: Anchor,
    /// What the index was last woken for.
    woken_for: Option<Extent>,
    is_due: Arc<Notify>,
    /// The ring shares these, unless it is small.
    recent: RecentRecords,
    recent_bytes: usize,
    max_recent_bytes: usize,
    pub lists: ListBudget,
}

impl Indexer {
    pub fn new(directory: Directory, sequencer: &Sequencer) -> Self {
        let settings = sequencer.settings();
        Self {
            index: SharedIndex::new(directory, settings.max_topics),
            visible: sequencer.durable().anchor,
            woken_for: None,
            is_due: Arc::default(),
            recent: RecentRecords::new(),
            recent_bytes: 0,
            max_recent_bytes: UNINDEXED_BYTES.min(settings.buffer_bytes as usize),
            lists: ListBudget::new(),
        }
    }

    pub fn index(&self) -> SharedIndex {
        self.index.clone()
    }

    pub fn visible(&self) -> Anchor {
        self.visible
    }

    pub fn push(&mut self, commit: &Commit) {
        for record in commit.records() {
            self.recent_bytes += weight(record);
            self.recent.push_back((commit.point().anchor, record.clone()));
        }
        while self.recent_bytes > self.max_recent_bytes
            && let Some((_, record)) = self.recent.pop_front()
        {
            self.recent_bytes -= weight(&record);
        }
    }

    pub fn show(&mut self, last: Anchor) {
        self.visible = self.visible.max(last);
        if self.recent_bytes >= DUE_BYTES.min(self.max_recent_bytes / 2) {
            self.is_due.notify_one();
        }
    }

    /// Wakes the index if the log has changed, given the number of its oldest segment.
    pub fn tick(&mut self, oldest: u64) {
        let extent = Extent { oldest, last: self.visible };
        if self.woken_for.replace(extent) != Some(extent) {
            self.is_due.notify_one();
        }
    }

    fn take_recent(&mut self, last: Anchor) -> RecentRecords {
        let count = self.recent.partition_point(|(commit, _)| *commit <= last);
        let taken: RecentRecords = self.recent.drain(..count).collect();
        self.recent_bytes -= taken.iter().map(|(_, record)| weight(record)).sum::<usize>();
        self.recent.shrink_to(1024.max(2 * self.recent.len()));
        taken
    }
}

fn weight(record: &Record) -> usize {
    record.bytes().len() + RECORD_OVERHEAD_BYTES
}

/// Returns the work of one step towards the record `last`, which says whether it has got there.
fn next_step(
    stream: &SharedStream,
    last: Anchor,
) -> impl FnOnce(&mut Index<Directory>) -> Result<bool, Refusal> + use<> {
    let stream = &mut *stream.borrow_mut();
    let extent = Extent { oldest: stream.sequencer.oldest_segment(), last };
    let mut recent = stream.indexer.take_recent(last);
    move |index| index.advance(extent, &mut recent)
}

/// Brings the index up to the record `last`, which must be visible, and then asks it something.
pub(crate) async fn ask<T: Send + 'static>(
    stream: &SharedStream,
    last: Anchor,
    mut question: impl FnOnce(&mut Index<Directory>) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    loop {
        let (step, index) = (next_step(stream, last), stream.borrow().indexer.index());
        let outcome = index.with(move |index| match step(index)? {
            true => question(index).map(ControlFlow::Break),
            false => Ok(ControlFlow::Continue(question)),
        });
        match outcome.await? {
            ControlFlow::Break(answer) => return Ok(answer),
            ControlFlow::Continue(unasked) => question = unasked,
        }
    }
}

/// Keeps the index near the end of the log, so that a question finds little left to do.
pub(crate) async fn follow(stream: SharedStream) {
    let is_due = stream.borrow().indexer.is_due.clone();
    let (mut pacer, mut failure) = (Pacer::default(), None);
    loop {
        is_due.notified().await;
        match (catch_up(&stream, &mut pacer).await, failure.take()) {
            (Ok(()), None) => {}
            (Ok(()), Some(_)) => tracing::info!("topics and last values are known again"),
            (Err(refusal), earlier) => {
                if earlier.as_ref() != Some(&refusal) {
                    tracing::warn!("topics and last values are not known: {refusal}");
                }
                failure = Some(refusal);
                sleep(RETRY_TIME).await;
            }
        }
    }
}

async fn catch_up(stream: &SharedStream, pacer: &mut Pacer) -> Result<(), Refusal> {
    loop {
        let (last, index) = (stream.borrow().indexer.visible, stream.borrow().indexer.index());
        let step = next_step(stream, last);
        let (is_done, effort) = index.with(|index| measure(|| step(index))).await;
        let is_done = is_done?;
        // A conflating subscriber's next value must not wait for a backlog.
        let rest = pacer.rest(effort, is_done, Instant::now());
        if let Some(rest) = rest.filter(|_| !stream.borrow().connections.has_conflating()) {
            sleep(rest).await;
        }
        if is_done {
            return Ok(());
        }
    }
}

fn measure<T>(work: impl FnOnce() -> T) -> (T, Effort) {
    let running = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default();
    let (began, before) = (Instant::now(), running());
    let value = work();
    (value, Effort { elapsed: began.elapsed(), running: running().saturating_sub(before) })
}
