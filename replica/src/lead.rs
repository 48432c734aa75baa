//! Committing the running worker's records.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::stream::{self, FuturesOrdered, Stream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tp_log::{ChunkReader, Directory, LogChunk, LogError};
use tp_proto::record::Anchor;
use tp_proto::stats::Recovery;
use tp_proto::stats::{ReplicaRole, StandbyStatus};

use crate::chain::Chain;
use crate::entry::Term;
use crate::jetstream::JetStream;
use crate::lease::Lease;
use crate::outbox::Outbox;
use crate::{Inspector, ReplicationError, search};

/// With so many entries unanswered, records gather into larger ones.
const WINDOW_ENTRIES: usize = 16;
const OUTBOX_BYTES: usize = 8 << 20;

/// About what JetStream stores beside each entry: its subject, its headers and its own framing.
const STORED_OVERHEAD_BYTES: usize = 128;
const RETRY_TIME: Duration = Duration::from_millis(100);

/// Trouble that ends sooner does not make the stream degraded.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// How often an idle worker looks whether JetStream still has all that it committed.
const LOOK_TIME: Duration = Duration::from_secs(2);

/// How long standbys have to copy what is about to be trimmed.
const TRIM_TIME: Duration = Duration::from_secs(2);
const PARTING_TIME: Duration = Duration::from_secs(2);

/// The worker that has claimed the stream.
pub struct Leader {
    lease: Lease,
    sender: Sender,
    standby_status: watch::Sender<StandbyStatus>,
}

struct Sender {
    jetstream: JetStream,
    inspector: Inspector,
    term: Term,
    chain: Chain,
    outbox: Outbox,
}

impl Leader {
    pub(crate) fn new(
        (jetstream, inspector): (JetStream, Inspector),
        lease: Lease,
        (term, chain, outbox): (Term, Chain, Outbox),
        standby_status: watch::Sender<StandbyStatus>,
    ) -> Self {
        Self { lease, sender: Sender { jetstream, inspector, term, chain, outbox }, standby_status }
    }

    /// Says whether JetStream has room for a publisher's batch.
    pub fn inspector(&self) -> Inspector {
        self.sender.inspector.clone()
    }

    /// Commits whatever the local log, which ends at `last`, has beyond JetStream.
    pub(crate) async fn upload(
        &mut self,
        directory: Directory,
        last: Anchor,
    ) -> Result<(), ReplicationError> {
        let from = self.sender.chain.settled.reach.last;
        if from >= last {
            return Ok(());
        }
        let (found, mut pieces) = mpsc::channel(2);
        let (standby_status, mut done_bytes) = (self.standby_status.clone(), 0);
        let sized = standby_status.clone();
        // It has a thread of its own, as NATS needs the runtime's to look up names.
        let reading = std::thread::Builder::new().spawn(move || {
            let mut all = ChunkReader::open(directory, from)?;
            let upload = Some(Recovery { done_bytes: 0, total_bytes: all.bytes() });
            sized.send_if_modified(|it| {
                (it.replica.role, it.replica.upload, it.degraded) =
                    (ReplicaRole::Uploading, upload, None);
                false
            });
            while let Some(piece) = all.read(last)? {
                if found.blocking_send(piece).is_err() {
                    break;
                }
            }
            Ok::<_, LogError>(())
        });
        let reading = reading.map_err(|error| {
            ReplicationError::Transient(format!("cannot start a thread: {error}"))
        })?;
        let (inspector, uncommitted) = (self.inspector(), Cell::new(0u64));
        let admitted = stream::poll_fn(|it| pieces.poll_recv(it)).then(|piece: LogChunk| {
            let (inspector, uncommitted) = (&inspector, &uncommitted);
            async move {
                while !inspector.has_room(piece.len() as u64, uncommitted.get()) {
                    sleep(RETRY_TIME).await;
                }
                uncommitted.update(|it| it + piece.len() as u64);
                piece
            }
        });
        let on_commit = |_, bytes| {
            uncommitted.update(|it| it - bytes as u64);
            done_bytes += bytes as u64;
            standby_status.send_if_modified(|it| {
                it.replica
                    .upload
                    .iter_mut()
                    .for_each(|it| it.done_bytes = done_bytes.min(it.total_bytes));
                false
            });
        };
        let (_never, keep_from) = watch::channel(0);
        let sent = self.run(admitted, keep_from, on_commit, || ()).await;
        self.standby_status
            .send_modify(|it| (it.replica.role, it.replica.upload) = (ReplicaRole::Starting, None));
        sent?;
        Ok(reading
            .join()
            .map_err(|_| ReplicationError::Fatal("the log's reader has failed".into()))??)
    }

    /// Commits `pieces` until they end, or it is deposed. It tells `on_commit` how far they are
    /// committed, and how many bytes more that is. It calls `on_doubt` now and then while another
    /// worker may have taken over unseen. Segments before `keep_from` are trimmed.
    pub async fn run(
        &mut self,
        pieces: impl Stream<Item = LogChunk>,
        keep_from: watch::Receiver<u64>,
        on_commit: impl FnMut(Anchor, usize),
        mut on_doubt: impl FnMut(),
    ) -> Result<(), ReplicationError> {
        let (jetstream, health) = (self.sender.jetstream.clone(), RefCell::new(Health::default()));
        let (standby_status, inspector) = (&self.standby_status, self.inspector());
        let on_renewal = |trouble, is_in_doubt| {
            health.borrow_mut().note(Health::LEASE, trouble, standby_status);
            if is_in_doubt {
                on_doubt();
            }
        };
        let on_write = |trouble| health.borrow_mut().note(Health::WRITES, trouble, standby_status);
        let on_inspection =
            |trouble| health.borrow_mut().note(Health::INSPECTION, trouble, standby_status);
        tokio::select! {
            failed = inspector.watch(on_inspection) => Err(failed),
            sent = self.sender.send(pieces, keep_from.clone(), on_commit, on_write) => sent,
            lost = self.lease.keep(on_renewal) => Err(lost),
            never = keep_trimming(&jetstream, keep_from) => match never {},
        }
    }

    /// Keeps the lease while something else goes on.
    pub async fn hold_during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, ReplicationError> {
        tokio::select! {
            result = work => Ok(result),
            lost = self.lease.keep(|_, _| ()) => Err(lost),
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(mut self) {
        if !matches!(timeout(PARTING_TIME, self.lease.give_up()).await, Ok(Ok(()))) {
            tracing::warn!("cannot give up the lease, so a standby will wait for it to run out");
        }
    }
}

impl Sender {
    async fn send(
        &mut self,
        pieces: impl Stream<Item = LogChunk>,
        mut keep_from: watch::Receiver<u64>,
        mut on_commit: impl FnMut(Anchor, usize),
        mut report: impl FnMut(Option<ReplicationError>),
    ) -> Result<(), ReplicationError> {
        let mut pieces = pin!(pieces.fuse());
        loop {
            let Err(mut trouble) =
                self.pipeline(&mut pieces, &mut keep_from, &mut on_commit, &mut report).await
            else {
                return Ok(());
            };
            loop {
                let (ReplicationError::Transient(_) | ReplicationError::Full(_)) = trouble else {
                    return Err(trouble);
                };
                report(Some(trouble));
                sleep(RETRY_TIME).await;
                match self.read_back().await {
                    Ok(()) => break,
                    Err(next) => trouble = next,
                }
            }
            on_commit(self.chain.settled.reach.last, self.outbox.settle(&self.chain));
            self.outbox.rewind(&self.chain);
        }
    }

    /// An answer counts only if all before it did, so the first failure ends this.
    async fn pipeline(
        &mut self,
        pieces: &mut (impl stream::FusedStream<Item = LogChunk> + Unpin),
        keep_from: &mut watch::Receiver<u64>,
        on_commit: &mut impl FnMut(Anchor, usize),
        report: &mut impl FnMut(Option<ReplicationError>),
    ) -> Result<(), ReplicationError> {
        let mut answers = FuturesOrdered::new();
        loop {
            self.outbox.keep_from = self.outbox.keep_from.max(*keep_from.borrow_and_update());
            while answers.len() < WINDOW_ENTRIES
                && let Some(entry) = self.outbox.poll_entry(&self.chain)
            {
                self.inspector.check().await?;
                let (heading, link, bytes) = (entry.heading, entry.link(), entry.bytes.len());
                answers.push_back(
                    self.jetstream
                        .append(&entry)
                        .await?
                        .map(move |it| it.map(|()| (heading, link, bytes))),
                );
            }
            if answers.is_empty() {
                report(None);
                if pieces.is_terminated() {
                    return Ok(());
                }
            }
            tokio::select! {
                biased;
                Some(answer) = answers.next() => {
                    let (heading, link, bytes) = answer?;
                    self.inspector.count_stored(bytes + STORED_OVERHEAD_BYTES);
                    // The answer may be from a server that has restarted since the entry was sent.
                    self.inspector.check().await?;
                    self.chain.accept(&heading, link);
                    on_commit(self.chain.settled.reach.last, self.outbox.settle(&self.chain));
                    report(None);
                }
                mut piece = pieces.next(), if self.outbox.bytes() < OUTBOX_BYTES && !pieces.is_terminated() => {
                    while let Some(next) = piece {
                        self.outbox.push(next);
                        let has_room = self.outbox.bytes() < OUTBOX_BYTES;
                        piece = has_room.then(|| pieces.next().now_or_never()).flatten().flatten();
                    }
                }
                Ok(()) = keep_from.changed() => {}
                span = async { sleep(LOOK_TIME).await; self.jetstream.span().await }, if answers.is_empty() => {
                    if span?.last != self.chain.seen {
                        return Err(ReplicationError::Transient("JetStream's entries have changed".into()));
                    }
                }
            }
        }
    }

    /// Finds what has been committed since the last answer that counted.
    async fn read_back(&mut self) -> Result<(), ReplicationError> {
        let (last, tip) = (self.jetstream.span().await?.last, self.chain.tip);
        if last < self.chain.seen
            || self.jetstream.read(tip.sequence).await?.is_none_or(|it| it.link() != tip)
        {
            return Err(ReplicationError::Lost(
                "JetStream has lost entries that it had committed".into(),
            ));
        }
        let mut entries = self.jetstream.read_all(self.chain.seen + 1..=last);
        while let Some(entry) = entries.next().await {
            self.chain.handle(entry?)?;
            if self.chain.term != Some(self.term) {
                return Err(ReplicationError::Lost("another node has taken over".into()));
            }
        }
        self.inspector.check().await
    }
}

async fn keep_trimming(
    jetstream: &JetStream,
    mut keep_from: watch::Receiver<u64>,
) -> std::convert::Infallible {
    let mut trimmed = 1;
    loop {
        let Ok(segment) = keep_from.wait_for(|it| *it > trimmed).await.map(|it| *it) else {
            return std::future::pending().await;
        };
        sleep(TRIM_TIME).await;
        if !jetstream.can_trim() {
            if std::mem::replace(&mut trimmed, segment) == 1 {
                tracing::warn!(
                    "retention cannot trim JetStream safely; upgrade NATS to 2.10 or later"
                );
            }
            continue;
        }
        match search::trim(jetstream, segment).await {
            Ok(()) => trimmed = segment,
            Err(trouble) => tracing::warn!("cannot trim JetStream, and will try again: {trouble}"),
        }
    }
}

/// What is wrong with each part, and since when. The first part is likeliest to know the cause.
#[derive(Default)]
struct Health([Option<(Instant, ReplicationError)>; 3]);

impl Health {
    const INSPECTION: usize = 0;
    const WRITES: usize = 1;
    const LEASE: usize = 2;

    fn note(
        &mut self,
        part: usize,
        trouble: Option<ReplicationError>,
        standby_status: &watch::Sender<StandbyStatus>,
    ) {
        let since = self.0[part].take().map(|(since, _)| since);
        self.0[part] = trouble.map(|it| (since.unwrap_or_else(Instant::now), it));
        let lasting = self.0.iter().flatten().find(|(since, _)| since.elapsed() >= QUIET_TIME);
        let degraded = lasting.map(|(_, trouble)| trouble.to_string());
        standby_status.send_if_modified(|it| {
            match (&it.degraded, &degraded) {
                (None, Some(cause)) => tracing::error!("publishers must wait: {cause}"),
                (Some(_), None) => tracing::info!("JetStream commits again"),
                _ => {}
            }
            std::mem::replace(&mut it.degraded, degraded).is_some() != it.degraded.is_some()
        });
    }
}
