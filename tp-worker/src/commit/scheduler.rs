//! Decides what the disk does next and on which thread, which is the policy for group commit.
//!
//! One fsync runs at a time, and covers all that arrived during the one before. A write overlaps an
//! fsync only if it is long, or if subscribers are waiting for it.

use std::time::{Duration, Instant};

/// Less than this is written in a few microseconds.
pub(super) const SMALL_BYTES: usize = 64 << 10;

/// This much is worth waking a second thread for, to write it during an fsync.
pub(super) const LONG_BYTES: usize = 1 << 20;

/// The event loop does an fsync itself only if the last one took less than this.
pub(super) const QUICK_TIME: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Write,
    Sync,
    WriteAndSync,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Scheduler {
    /// The size of what waits to be written, if anything does.
    pub waiting_bytes: Option<usize>,
    pub has_unsynced: bool,
    pub is_writing: bool,
    pub is_syncing: bool,
    /// Whether subscribers wait for the write, and not for the fsync.
    pub is_eager: bool,
    pub is_disk_quick: bool,
    /// Whether the event loop has other work waiting.
    pub is_loop_busy: bool,
}

impl Scheduler {
    /// What to start now. Ask again once that has started.
    pub fn next(self) -> Option<Work> {
        let writable = self.waiting_bytes.filter(|_| !self.is_writing);
        if self.is_syncing {
            let is_worth_it = |bytes| self.is_eager || bytes >= LONG_BYTES;
            return writable.is_some_and(is_worth_it).then_some(Work::Write);
        }
        match writable {
            Some(bytes) if self.has_unsynced && (self.is_eager || bytes >= SMALL_BYTES) => {
                Some(Work::Sync)
            }
            Some(_) if self.is_eager => Some(Work::Write),
            Some(_) => Some(Work::WriteAndSync),
            None => self.has_unsynced.then_some(Work::Sync),
        }
    }

    /// Whether the event loop's own thread should do [`Self::next`]. The job must be short, and the
    /// only one: an earlier inline job that has stalled leaves no thread standing by.
    pub fn is_inline(self) -> bool {
        let is_idle = !(self.is_writing || self.is_syncing || self.has_unsynced);
        let is_small = self.waiting_bytes.is_some_and(|bytes| bytes < SMALL_BYTES);
        is_idle && is_small && !self.is_loop_busy && (self.is_eager || self.is_disk_quick)
    }
}

/// Puts an inline fsync off while more commits keep coming. Once it has begun no socket is read, so
/// a batch that just missed it would wait for two.
#[derive(Default)]
pub(super) struct Gathering {
    commits: usize,
    since: Option<Instant>,
}

impl Gathering {
    /// Whether to read the sockets once more. A lone commit never waits, and others wait for no
    /// longer than an fsync takes, and one pass of the loop.
    pub fn goes_on(&mut self, commits: usize, now: Instant, sync_time: Duration) -> bool {
        let has_grown = commits > std::mem::replace(&mut self.commits, commits).max(1);
        has_grown && now - *self.since.get_or_insert(now) < sync_time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_state() -> impl Iterator<Item = Scheduler> {
        let sizes = [None, Some(0), Some(SMALL_BYTES), Some(LONG_BYTES)];
        (0..256).map(move |bits| Scheduler {
            waiting_bytes: sizes[bits % 4],
            has_unsynced: bits & 4 != 0,
            is_writing: bits & 8 != 0,
            is_syncing: bits & 16 != 0,
            is_eager: bits & 32 != 0,
            is_disk_quick: bits & 64 != 0,
            is_loop_busy: bits & 128 != 0,
        })
    }

    #[test]
    fn work_is_left_waiting_only_while_a_job_runs_whose_end_brings_another_look() {
        for it in every_state() {
            let can_write = it.waiting_bytes.is_some() && !it.is_writing;
            assert!(match it.next() {
                Some(Work::Write) => can_write,
                Some(Work::Sync) => it.has_unsynced && !it.is_syncing,
                Some(Work::WriteAndSync) => can_write && !it.is_syncing,
                None => it.is_writing || it.is_syncing || !(it.has_unsynced || can_write),
            });
        }
    }

    #[test]
    fn a_steady_stream_of_writes_does_not_put_the_sync_off() {
        for it in every_state().filter(|it| it.has_unsynced && !it.is_syncing) {
            assert!(matches!(it.next(), Some(Work::Sync | Work::WriteAndSync)));
        }
    }

    #[test]
    fn commits_are_gathered_only_while_they_keep_coming_and_for_a_bounded_time() {
        let (start, sync_time) = (Instant::now(), Duration::from_micros(300));
        let answers = |looks: [(usize, u64); 3]| {
            let mut gathering = Gathering::default();
            looks.map(|(commits, at)| {
                gathering.goes_on(commits, start + Duration::from_micros(at), sync_time)
            })
        };
        assert_eq!(answers([(1, 0), (2, 10), (2, 20)]), [false, true, false]);
        assert_eq!(answers([(2, 0), (3, 299), (4, 300)]), [true, true, false]);
    }

    #[test]
    fn during_a_sync_only_large_or_awaited_writes_are_made() {
        let small = Scheduler { waiting_bytes: Some(1), is_syncing: true, ..Scheduler::default() };
        assert_eq!(small.next(), None);
        assert_eq!(Scheduler { is_eager: true, ..small }.next(), Some(Work::Write));
        let large = Scheduler { waiting_bytes: Some(LONG_BYTES), ..small };
        assert_eq!(large.next(), Some(Work::Write));
    }

    #[test]
    fn the_loop_syncs_only_on_a_quick_idle_disk_and_never_ahead_of_a_written_delivery() {
        let inline: Vec<_> = every_state().filter(|it| it.is_inline()).collect();
        assert_eq!(inline.len(), 3);
        for it in inline {
            assert!(!it.is_writing && !it.is_syncing && it.waiting_bytes == Some(0));
            assert_eq!(it.next(), Some(if it.is_eager { Work::Write } else { Work::WriteAndSync }));
        }
    }
}
