//! Runs the leader's side of replication. It pipelines the log's records to JetStream, retransmits
//! after a failure, renews the lease, and trims what retention has removed.

use std::pin::pin;
use std::time::{Duration, Instant};

use atomic_refcell::AtomicRefCell;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, FuturesOrdered, Stream};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tp_log::{ChunkReader, Directory, LogChunk, LogError};
use tp_proto::record::Anchor;
use tp_proto::stats::{Recovery, ReplicaRole, StandbyStatus};

use crate::chain::Chain;
use crate::entry::Term;
use crate::error::ReplicationError::{self, Fatal, Full, Lost, Transient};
use crate::error::Result;
use crate::jetstream::JetStream;
use crate::lease::Lease;
use crate::outbox::Outbox;
use crate::{HealthChecker, chain_search};

/// The most unacknowledged entries. At this limit, records are batched into larger entries.
const WINDOW_ENTRIES: usize = 16;
const OUTBOX_BYTES: usize = 8 << 20;

/// About what JetStream stores beside each entry: its subject, its headers and its own framing.
const STORED_OVERHEAD_BYTES: usize = 128;
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// An error that clears within this time does not mark the stream as degraded.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// How often an idle leader checks that JetStream still has all that it committed.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// How long standbys have to copy what is about to be trimmed.
const TRIM_DELAY: Duration = Duration::from_secs(2);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

/// The worker that has claimed the stream.
pub struct Leader {
    pub(crate) lease: Lease,
    pub(crate) sender: Sender,
    pub(crate) status: watch::Sender<StandbyStatus>,
}

pub(crate) struct Sender {
    pub(crate) jetstream: JetStream,
    pub(crate) checker: HealthChecker,
    pub(crate) term: Term,
    pub(crate) chain: Chain,
    pub(crate) outbox: Outbox,
}

impl Leader {
    /// Says whether JetStream has room for a publisher's batch.
    pub fn health_checker(&self) -> HealthChecker {
        self.sender.checker.clone()
    }

    /// Commits whatever the local log, which ends at `last`, has beyond JetStream.
    pub(crate) async fn upload(&mut self, directory: Directory, last: Anchor) -> Result<()> {
        let from = self.sender.chain.last_record();
        if from >= last {
            return Ok(());
        }
        let (found, mut chunks) = mpsc::channel(2);
        let (status, sized, mut done_bytes) = (self.status.clone(), self.status.clone(), 0);
        // This gets its own thread, since NATS needs the runtime's blocking pool for DNS lookups.
        let reading = std::thread::Builder::new().spawn(move || {
            let mut all = ChunkReader::open(directory, from)?;
            let upload = Some(Recovery { done_bytes: 0, total_bytes: all.bytes() });
            sized.send_if_modified(|it| {
                (it.replica.role, it.replica.upload, it.degraded) =
                    (ReplicaRole::Uploading, upload, None);
                false
            });
            while let Some(chunk) = all.read(last)?
                && found.blocking_send(chunk).is_ok()
            {}
            Ok::<_, LogError>(())
        });
        let reading =
            reading.map_err(|error| Transient(format!("cannot start a thread: {error}")))?;
        let (checker, uncommitted) = (self.health_checker(), AtomicRefCell::new(0u64));
        let admitted = stream::poll_fn(|it| chunks.poll_recv(it)).then(|chunk: LogChunk| {
            let (checker, uncommitted) = (&checker, &uncommitted);
            async move {
                while !checker.has_room(chunk.len() as u64, *uncommitted.borrow()) {
                    sleep(RETRY_DELAY).await;
                }
                *uncommitted.borrow_mut() += chunk.len() as u64;
                chunk
            }
        });
        let mut on_commit = |_, bytes| {
            *uncommitted.borrow_mut() -= bytes as u64;
            done_bytes += bytes as u64;
            status.send_if_modified(|it| {
                if let Some(upload) = &mut it.replica.upload {
                    upload.done_bytes = done_bytes.min(upload.total_bytes);
                }
                false
            });
        };
        let (_never, keep_from) = watch::channel(0);
        let sent = self.run(Box::pin(admitted), keep_from, &mut on_commit, &|| ()).await;
        self.status
            .send_modify(|it| (it.replica.role, it.replica.upload) = (ReplicaRole::Starting, None));
        sent?;
        Ok(reading.join().map_err(|_| Fatal("the log's reader has failed".into()))??)
    }

    /// Commits `chunks` until they end or this leader is deposed. `on_commit` gets the last
    /// committed record, and the number of newly committed bytes. `on_doubt` is called periodically
    /// while another worker may have taken over unnoticed. Segments before `keep_from` are trimmed.
    pub fn run<'a>(
        &'a mut self,
        chunks: BoxStream<'a, LogChunk>,
        keep_from: watch::Receiver<u64>,
        on_commit: &'a mut (dyn FnMut(Anchor, usize) + Send),
        on_doubt: &'a (dyn Fn() + Sync),
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (jetstream, health) =
                (self.sender.jetstream.clone(), AtomicRefCell::new(Health::default()));
            let (status, checker) = (&self.status, self.health_checker());
            let report = |part, error| health.borrow_mut().update(part, error, status);
            let on_renewal = |error, is_in_doubt| {
                report(Health::LEASE, error);
                if is_in_doubt {
                    on_doubt();
                }
            };
            let on_write = |error| report(Health::WRITES, error);
            tokio::select! {
                failed = checker.watch(|error| report(Health::CHECKS, error)) => Err(failed),
                sent = self.sender.send(chunks, keep_from.clone(), on_commit, on_write) => sent,
                lost = self.lease.keep(on_renewal) => Err(lost),
                never = keep_trimming(&jetstream, keep_from) => match never {},
            }
        })
    }

    /// Keeps renewing the lease while `work` runs.
    pub async fn hold_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            result = work => Ok(result),
            lost = self.keep_lease() => Err(lost),
        }
    }

    fn keep_lease(&mut self) -> BoxFuture<'_, ReplicationError> {
        Box::pin(self.lease.keep(|_, _| ()))
    }

    /// Lets a standby take over at once.
    pub fn resign(mut self) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if !matches!(timeout(RESIGN_TIMEOUT, self.lease.release()).await, Ok(Ok(()))) {
                tracing::warn!(
                    "cannot give up the lease, so a standby will wait for it to run out"
                );
            }
        })
    }
}

impl Sender {
    async fn send(
        &mut self,
        chunks: impl Stream<Item = LogChunk>,
        mut keep_from: watch::Receiver<u64>,
        mut on_commit: impl FnMut(Anchor, usize),
        mut report: impl FnMut(Option<ReplicationError>),
    ) -> Result<()> {
        let mut chunks = pin!(chunks.fuse());
        loop {
            let Err(mut error) =
                self.pipeline(&mut chunks, &mut keep_from, &mut on_commit, &mut report).await
            else {
                return Ok(());
            };
            loop {
                let (Transient(_) | Full(_)) = error else { return Err(error) };
                report(Some(error));
                sleep(RETRY_DELAY).await;
                match self.read_back().await {
                    Ok(()) => break,
                    Err(next) => error = next,
                }
            }
            on_commit(self.chain.last_record(), self.outbox.release_committed(&self.chain));
            self.outbox.rewind(&self.chain);
        }
    }

    /// An ack counts only if all earlier ones succeeded, so this returns at the first failure.
    async fn pipeline(
        &mut self,
        chunks: &mut (impl stream::FusedStream<Item = LogChunk> + Unpin),
        keep_from: &mut watch::Receiver<u64>,
        on_commit: &mut impl FnMut(Anchor, usize),
        report: &mut impl FnMut(Option<ReplicationError>),
    ) -> Result<()> {
        let mut acks = FuturesOrdered::new();
        loop {
            self.outbox.keep_from = self.outbox.keep_from.max(*keep_from.borrow_and_update());
            while acks.len() < WINDOW_ENTRIES
                && let Some(entry) = self.outbox.poll_entry(&self.chain)
            {
                self.checker.check().await?;
                let (header, link, bytes) = (entry.header, entry.link(), entry.bytes.len());
                let ack = self.jetstream.append(&entry).await?;
                acks.push_back(ack.map(move |it| it.map(|()| (header, link, bytes))));
            }
            if acks.is_empty() {
                report(None);
                if chunks.is_terminated() {
                    return Ok(());
                }
            }
            tokio::select! {
                biased;
                Some(ack) = acks.next() => {
                    let (header, link, bytes) = ack?;
                    self.checker.count_stored(bytes + STORED_OVERHEAD_BYTES);
                    // The ack may be from a server that has restarted since the entry was sent.
                    self.checker.check().await?;
                    self.chain.accept(&header, link);
                    on_commit(self.chain.last_record(), self.outbox.release_committed(&self.chain));
                    report(None);
                }
                mut chunk = chunks.next(), if self.outbox.bytes() < OUTBOX_BYTES && !chunks.is_terminated() => {
                    while let Some(next) = chunk {
                        self.outbox.push(next);
                        let has_room = self.outbox.bytes() < OUTBOX_BYTES;
                        chunk = has_room.then(|| chunks.next().now_or_never()).flatten().flatten();
                    }
                }
                Ok(()) = keep_from.changed() => {}
                span = async { sleep(IDLE_CHECK_INTERVAL).await; self.jetstream.span().await }, if acks.is_empty() => {
                    if span?.last != self.chain.seen {
                        return Err(Transient("JetStream's entries have changed".into()));
                    }
                }
            }
        }
    }

    /// Reads JetStream to find what has been committed since the last valid ack.
    async fn read_back(&mut self) -> Result<()> {
        let (last, tip) = (self.jetstream.span().await?.last, self.chain.tip);
        if last < self.chain.seen
            || self.jetstream.read(tip.sequence).await?.is_none_or(|it| it.link() != tip)
        {
            return Err(Lost("JetStream has lost entries that it had committed".into()));
        }
        let mut entries = self.jetstream.read_all(self.chain.seen + 1..=last);
        while let Some(entry) = entries.next().await {
            self.chain.handle(entry?)?;
            if self.chain.term != Some(self.term) {
                return Err(Lost("another node has taken over".into()));
            }
        }
        self.checker.check().await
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
        sleep(TRIM_DELAY).await;
        if !jetstream.can_trim() {
            if std::mem::replace(&mut trimmed, segment) == 1 {
                tracing::warn!(
                    "retention cannot trim JetStream safely; upgrade NATS to 2.10 or later"
                );
            }
            continue;
        }
        match chain_search::trim(jetstream, segment).await {
            Ok(()) => trimmed = segment,
            Err(error) => tracing::warn!("cannot trim JetStream, and will try again: {error}"),
        }
    }
}

/// Each component's current error, and when it began. Earlier components know the cause better.
#[derive(Default)]
struct Health([Option<(Instant, ReplicationError)>; 3]);

impl Health {
    const CHECKS: usize = 0;
    const WRITES: usize = 1;
    const LEASE: usize = 2;

    fn update(
        &mut self,
        part: usize,
        error: Option<ReplicationError>,
        status: &watch::Sender<StandbyStatus>,
    ) {
        let since = self.0[part].take().map(|(since, _)| since);
        self.0[part] = error.map(|it| (since.unwrap_or_else(Instant::now), it));
        let lasting = self.0.iter().flatten().find(|(since, _)| since.elapsed() >= GRACE_PERIOD);
        let degraded = lasting.map(|(_, error)| error.to_string());
        status.send_if_modified(|it| {
            match (&it.degraded, &degraded) {
                (None, Some(cause)) => tracing::error!("publishers must wait: {cause}"),
                (Some(_), None) => tracing::info!("JetStream commits again"),
                _ => {}
            }
            std::mem::replace(&mut it.degraded, degraded).is_some() != it.degraded.is_some()
        });
    }
}
