//! Holds the commits that wait to be written, and wakes the commit task for them.

use std::task::Waker;

use tp_log::{Commit, Directory, Writer};

use super::scheduler::SMALL_BYTES;

#[derive(Default)]
pub(crate) struct CommitQueue {
    /// The intake [budget](crate::budget) bounds these.
    commits: Vec<Commit>,
    /// Their size, if there are any.
    pub(super) waiting_bytes: Option<usize>,
    pub(super) is_check_due: bool,
    pub(super) waker: Option<Waker>,
}

impl CommitQueue {
    pub fn push(&mut self, commit: Commit) {
        // Making a segment takes several syncs, so it never counts as small.
        *self.waiting_bytes.get_or_insert(0) += commit.appended_bytes().unwrap_or(SMALL_BYTES);
        self.commits.push(commit);
        self.wake();
    }

    /// Has the writer check that its segment is still there, which an idle stream would not notice.
    pub fn check(&mut self) {
        self.is_check_due = true;
        self.wake();
    }

    pub(super) fn len(&self) -> usize {
        self.commits.len()
    }

    pub(super) fn move_to(&mut self, writer: &mut Writer<Directory>) {
        self.commits.drain(..).for_each(|commit| writer.push(commit));
        self.waiting_bytes = None;
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
