//! Commits the position of `tpo sub --name` once a second, up to the output that has been flushed.
//! It runs as its own task, so a slow commit and a blocked write do not delay each other.

use std::time::Duration;

use nix::poll::PollTimeout;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tp_client::{Bookmark, Committer};

use crate::failure::note;
use crate::stop::is_output_closed;

const COMMIT_PERIOD: Duration = Duration::from_secs(1);

pub struct BackgroundCommitter {
    committer: Committer,
    /// This is `None` until there is a bookmark that the worker may not have.
    flushed: watch::Sender<Option<Bookmark>>,
    start: Bookmark,
    task: JoinHandle<()>,
}

impl BackgroundCommitter {
    /// `is_stored` says whether `start` came from the worker, and so needs no commit.
    pub fn start(committer: Committer, start: Bookmark, is_stored: bool) -> Self {
        let flushed = watch::Sender::new((!is_stored).then_some(start));
        let task = tokio::spawn(commit_periodically(committer.clone(), flushed.subscribe()));
        Self { committer, flushed, start, task }
    }

    /// Records that everything before `bookmark` has been flushed.
    pub fn flushed(&self, bookmark: Bookmark) {
        if bookmark != self.start {
            self.flushed.send_replace(Some(bookmark));
        }
    }

    /// Makes the last commit.
    pub async fn finish(self) -> Result<(), tp_client::Error> {
        self.task.abort();
        // Wait for the task to end, so that it cannot commit an older bookmark after this one.
        let _ = self.task.await;
        let bookmark = *self.flushed.borrow();
        commit(&self.committer, bookmark).await
    }
}

async fn commit_periodically(committer: Committer, flushed: watch::Receiver<Option<Bookmark>>) {
    let mut committed = None;
    loop {
        tokio::time::sleep(COMMIT_PERIOD).await;
        let bookmark = *flushed.borrow();
        if bookmark != committed {
            match commit(&committer, bookmark).await {
                Ok(()) => committed = bookmark,
                Err(error) => note(format_args!("cannot commit for now: {error}")),
            }
        }
    }
}

/// Commits nothing if standard output has closed, because the latest output may be unread.
async fn commit(committer: &Committer, bookmark: Option<Bookmark>) -> Result<(), tp_client::Error> {
    match bookmark {
        Some(bookmark) if !is_output_closed(PollTimeout::ZERO) => committer.commit(bookmark).await,
        _ => Ok(()),
    }
}
