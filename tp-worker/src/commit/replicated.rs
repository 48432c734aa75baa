//! Queues a replicated stream's commits while JetStream stores them. A commit is written to the
//! local disk only after JetStream has committed all of its records.

use std::collections::VecDeque;

use futures_util::stream;
use tokio::sync::{mpsc, watch};
use tp_log::{Commit, CommitPoint, LogChunk};
use tp_proto::record::Anchor;
use tp_proto::stats::StandbyStatus;
use tp_replica::{HealthChecker, Leader, ReplicationError};

/// The commits that wait for JetStream.
pub(crate) struct ReplicationQueue {
    /// The intake [budget](crate::budget) bounds both.
    chunks: mpsc::UnboundedSender<LogChunk>,
    waiting: VecDeque<Commit>,
    point: CommitPoint,
    pub keep_from: watch::Sender<u64>,
    pub standby_status: watch::Receiver<StandbyStatus>,
    pub health: HealthChecker,
}

/// The other end of the queue, which publishes to JetStream.
pub(crate) struct Replicator {
    pub leader: Leader,
    chunks: mpsc::UnboundedReceiver<LogChunk>,
    keep_from: watch::Receiver<u64>,
}

/// `point` is the end of the log, all of which is committed.
pub(crate) fn channel(
    leader: Leader,
    standby_status: watch::Receiver<StandbyStatus>,
    point: CommitPoint,
) -> (ReplicationQueue, Replicator) {
    let (chunks, to_send) = mpsc::unbounded_channel();
    let (keep_from, kept) = watch::channel(0);
    let (waiting, health) = (VecDeque::new(), leader.health_checker());
    let queue = ReplicationQueue { chunks, waiting, point, keep_from, standby_status, health };
    (queue, Replicator { leader, chunks: to_send, keep_from: kept })
}

impl ReplicationQueue {
    pub fn push(&mut self, commit: Commit) {
        commit.chunks(self.point).for_each(|chunk| _ = self.chunks.send(chunk));
        self.point = commit.point();
        self.waiting.push_back(commit);
    }

    /// The next commit that ends at or before `committed`.
    pub fn pop(&mut self, committed: Anchor) -> Option<Commit> {
        self.waiting.pop_front_if(|it| it.point().anchor <= committed)
    }
}

impl Replicator {
    /// Commits until the worker loses its lease. `at_risk` is signalled repeatedly while the
    /// lease may have been lost without the worker's knowing.
    pub async fn run(
        &mut self,
        on_commit: impl Fn(Anchor) + Send + Sync,
        at_risk: &watch::Sender<()>,
    ) -> ReplicationError {
        let chunks = Box::pin(stream::poll_fn(|it| self.chunks.poll_recv(it)));
        let mut on_commit = |committed, _| on_commit(committed);
        let on_risk = || at_risk.send_replace(());
        let ended = self.leader.run(chunks, self.keep_from.clone(), &mut on_commit, &on_risk).await;
        ended.err().unwrap_or_else(|| ReplicationError::Lost("the stream has ended".into()))
    }
}
