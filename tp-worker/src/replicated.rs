//! A running worker's way to its log through JetStream. A commit waits here until all its records
//! have been committed there, and only then goes to the disk.

use std::collections::VecDeque;

use futures_util::stream;
use tokio::sync::{mpsc, watch};
use tp_log::{Commit, CommitPoint, LogChunk};
use tp_proto::record::Anchor;
use tp_proto::stats::StandbyStatus;
use tp_replica::{Inspector, Leader, ReplicationError};

use crate::stream::Shared;

/// The stream's end of the way.
pub(crate) struct Detour {
    /// The intake [budget](crate::budget) bounds both.
    pieces: mpsc::UnboundedSender<LogChunk>,
    waiting: VecDeque<Commit>,
    point: CommitPoint,
    pub keep_from: watch::Sender<u64>,
    pub standby_status: watch::Receiver<StandbyStatus>,
    pub inspector: Inspector,
}

/// JetStream's end.
pub(crate) struct Replicator {
    pub leader: Leader,
    pieces: mpsc::UnboundedReceiver<LogChunk>,
    keep_from: watch::Receiver<u64>,
}

/// `point` is the end of the log, all of which is committed.
pub(crate) fn pair(
    leader: Leader,
    standby_status: watch::Receiver<StandbyStatus>,
    point: CommitPoint,
) -> (Detour, Replicator) {
    let ((sender, pieces), (kept, keep_from)) = (mpsc::unbounded_channel(), watch::channel(0));
    let inspector = leader.inspector();
    let detour = Detour {
        pieces: sender,
        waiting: VecDeque::new(),
        point,
        keep_from: kept,
        standby_status,
        inspector,
    };
    (detour, Replicator { leader, pieces, keep_from })
}

impl Detour {
    pub fn push(&mut self, commit: Commit) {
        commit.pieces(self.point).for_each(|piece| _ = self.pieces.send(piece));
        self.point = commit.point();
        self.waiting.push_back(commit);
    }

    /// The next commit that ends at or before `committed`.
    pub fn pop(&mut self, committed: Anchor) -> Option<Commit> {
        self.waiting.pop_front_if(|it| it.point().anchor <= committed)
    }
}

impl Replicator {
    /// Commits until the worker is deposed. While that may have happened unseen, `doubts` keeps
    /// changing.
    pub async fn run(&mut self, stream: &Shared, doubts: &watch::Sender<()>) -> ReplicationError {
        let pieces = stream::poll_fn(|it| self.pieces.poll_recv(it));
        let on_commit = |committed, _| stream.borrow_mut().replicated(committed);
        let on_doubt = || doubts.send_replace(());
        let ended = self.leader.run(pieces, self.keep_from.clone(), on_commit, on_doubt).await;
        ended.err().unwrap_or_else(|| ReplicationError::Lost("the stream has ended".into()))
    }
}
