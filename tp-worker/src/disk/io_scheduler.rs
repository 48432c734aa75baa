//! Decides whether a disk thread writes or fsyncs next, which is the policy for group commit.
//!
//! A thread that has written goes on to fsync, so a lone message waits for no hand-off. One that
//! has fsynced writes all that arrived meanwhile, so one fsync covers it. The other thread is woken
//! only when enough is waiting that writing it during the fsync pays for the wake-up.

/// Less than this is written in a few microseconds.
pub(super) const SMALL_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Write,
    Sync,
}

#[derive(Clone, Copy, Default)]
pub(super) struct IoScheduler {
    /// The size of what waits to be written, if anything does.
    pub waiting_bytes: Option<usize>,
    pub has_unsynced: bool,
    pub is_writing: bool,
    pub is_syncing: bool,
    /// Whether subscribers wait for the write, and not for the sync.
    pub is_eager: bool,
}

impl IoScheduler {
    /// The job for a thread that has just done `last`.
    pub fn next(self, last: Option<Job>) -> Option<Job> {
        let is_worth_it = |bytes| !self.is_syncing || self.is_eager || bytes >= SMALL_BYTES;
        let write =
            (!self.is_writing && self.waiting_bytes.is_some_and(is_worth_it)).then_some(Job::Write);
        let sync = (self.has_unsynced && !self.is_syncing).then_some(Job::Sync);
        if last == Some(Job::Write) { sync.or(write) } else { write.or(sync) }
    }

    /// Whether the network thread should do the write itself, which spares subscribers two
    /// wake-ups. It does so only when the disk has finished all that it was given.
    pub fn is_for_network_thread(self) -> bool {
        let is_idle = !(self.is_writing || self.is_syncing || self.has_unsynced);
        self.is_eager && is_idle && self.waiting_bytes.is_some_and(|bytes| bytes < SMALL_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_left_only_for_a_thread_that_is_busy_and_will_look_again() {
        for bits in 0..16 {
            for waiting_bytes in [None, Some(0), Some(SMALL_BYTES)] {
                let [has_unsynced, is_writing, is_syncing, is_eager] =
                    [1, 2, 4, 8].map(|bit| bits & bit != 0);
                let scheduler =
                    IoScheduler { waiting_bytes, has_unsynced, is_writing, is_syncing, is_eager };
                for last in [None, Some(Job::Write), Some(Job::Sync)] {
                    match scheduler.next(last) {
                        Some(Job::Write) => assert!(waiting_bytes.is_some() && !is_writing),
                        Some(Job::Sync) => assert!(has_unsynced && !is_syncing),
                        None => assert!(
                            is_writing || is_syncing || !(has_unsynced || waiting_bytes.is_some())
                        ),
                    }
                }
            }
        }
    }

    #[test]
    fn a_steady_stream_of_writes_does_not_put_the_sync_off() {
        let both =
            IoScheduler { waiting_bytes: Some(1), has_unsynced: true, ..IoScheduler::default() };
        assert_eq!(both.next(Some(Job::Write)), Some(Job::Sync));
        assert_eq!(both.next(Some(Job::Sync)), Some(Job::Write));
    }

    #[test]
    fn during_a_sync_only_large_or_awaited_writes_are_made() {
        let small =
            IoScheduler { waiting_bytes: Some(1), is_syncing: true, ..IoScheduler::default() };
        assert_eq!(small.next(None), None);
        assert_eq!(IoScheduler { is_eager: true, ..small }.next(None), Some(Job::Write));
        assert!(!IoScheduler { is_eager: true, ..small }.is_for_network_thread());
        let large = IoScheduler { waiting_bytes: Some(SMALL_BYTES), ..small };
        assert_eq!(large.next(None), Some(Job::Write));
    }
}
