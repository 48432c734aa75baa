//! Runs a standby. It copies entries from JetStream into the local log, watches the lease, and
//! takes over as leader when the lease is free.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_nats::Client;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::watch;
use tokio::time::sleep;
use tp_log::settings::StreamSettings;
use tp_log::{ChunkReader, Directory, LogError, Mirror, ReplicatedBytes, RetentionPreview};
use tp_proto::position::{Epoch, StreamId};
use tp_proto::record::Anchor;
use tp_proto::stats::{ReplicaRole, StandbyStatus};
use tp_runtime::config::jetstream::Replication;

use crate::chain::{Chain, Unit};
use crate::entry::{EntryHeader, Term};
use crate::error::ReplicationError::{self, Fatal, Full, Lost, Transient};
use crate::error::Result;
use crate::jetstream::{self, JetStream, Span};
use crate::leader::Sender;
use crate::lease::{Holder, Lease, Observer};
use crate::outbox::Outbox;
use crate::stream_config::Layout;
use crate::{HealthChecker, Leader, chain_search, divergence};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_millis(250);

/// An error that clears within this time is not reported to the operator.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

/// How long a node with a longer log has to come forward, when JetStream lacks records. The running
/// worker must first notice that, end, and recover.
const BIDDING_TIME: Duration = Duration::from_secs(10);

/// The same when neither JetStream nor this node has any, which nearly always means a new stream.
const NEW_BIDDING_TIME: Duration = Duration::from_secs(2);

/// How many entries are read before its lag is measured again.
const ROUND_ENTRIES: u64 = 4096;

/// A worker that may come to run its stream.
pub struct Candidate {
    pub stream: String,
    pub settings: StreamSettings,
    pub replication: Replication,
    /// Names the host and the directory.
    pub node: String,
    /// Identifies the directory, even among hosts with the same name.
    pub lock: String,
    pub directory: Directory,
    pub epoch: Epoch,
    /// The id to give a stream that has none, or the reason why it must not begin empty.
    pub fresh: Result<StreamId, String>,
    pub standby_status: watch::Sender<StandbyStatus>,
}

/// Returns once the worker has claimed the stream, and JetStream and its log hold the same.
///
/// This crate's public futures are boxed, so that the NATS client is compiled here alone.
pub fn stand_by(
    candidate: Candidate,
    mirror: Mirror<Directory>,
) -> LocalBoxFuture<'static, Result<Leader>> {
    Box::pin(follow_until_leader(candidate, mirror))
}

async fn follow_until_leader(candidate: Candidate, mirror: Mirror<Directory>) -> Result<Leader> {
    let found = (mirror.positions(), mirror.log_bytes());
    candidate.standby_status.send_modify(|it| (it.positions, it.log_bytes) = found);
    let mut standby = Standby {
        candidate,
        mirror: Arc::new(Mutex::new(mirror)),
        connection: None,
        has_opened: false,
        refusal: None,
        preview: None,
        watch: Observer::default(),
        worked: Instant::now(),
    };
    loop {
        let error = match standby.attempt().await {
            Err(error @ (Transient(_) | Full(_) | Lost(_))) => error,
            ended => return ended,
        };
        standby.watch.restart_timer();
        standby.report_error(error);
        sleep(RETRY_DELAY).await;
    }
}

struct Standby {
    candidate: Candidate,
    mirror: Arc<Mutex<Mirror<Directory>>>,
    connection: Option<(Client, HealthChecker)>,
    has_opened: bool,
    /// The lease's revision when JetStream was too full for a takeover, and that error.
    refusal: Option<(u64, ReplicationError)>,
    /// What retention would keep of the log that ends at this record.
    preview: Option<(Anchor, RetentionPreview)>,
    watch: Observer,
    worked: Instant,
}

/// A standby's read position in JetStream.
struct Follower {
    jetstream: JetStream,
    checker: HealthChecker,
    created: i128,
    chain: Chain,
}

impl Standby {
    async fn attempt(&mut self) -> Result<Leader> {
        let mut follower = self.start_following().await?;
        let (revision, holder) = self.wait_for_lease(&mut follower).await?;
        let jetstream = follower.jetstream.clone();
        let outcome = self.take_over(follower, revision, holder).await;
        if let Err(full @ Full(_)) = &outcome {
            self.refusal = Some((revision, full.clone()));
            self.make_room(&jetstream).await?;
        }
        outcome
    }

    /// Follows until the lease is free. Returns its revision, and the value to replace that with.
    async fn wait_for_lease(&mut self, follower: &mut Follower) -> Result<(u64, Holder)> {
        loop {
            self.mirror_io(|it| it.check()).await?;
            let is_caught_up = self.follow(follower).await?;
            // An extra copy does no harm, so it keeps following a JetStream that fails its checks.
            if let Err(unfit) = follower.checker.check().await {
                self.report_error(unfit);
                sleep(POLL_INTERVAL).await;
                continue;
            }
            if !is_caught_up {
                self.report_role(ReplicaRole::Standby);
                continue;
            }
            let (revision, value) = follower.jetstream.read_lease().await?;
            let (last, upload_end) = (self.last(), follower.chain.term.map(|it| it.upload_end));
            let Candidate { node, lock, epoch, replication, .. } = &self.candidate;
            let own = Holder {
                node: node.clone(),
                lock: lock.clone(),
                epoch: epoch.0,
                offer: Some((last.segment, last.offset)),
            };
            let (holder, is_ahead) = (Holder::read(&value), last > follower.chain.last_record());
            let times = (Instant::now(), replication.lease);
            match self.watch.is_free((revision, holder.as_ref()), &own, is_ahead, times) {
                true if upload_end.is_none_or(|end| end <= last) => return Ok((revision, own)),
                true => self.report_unfinished_upload(follower.jetstream.name()),
                false => match &self.refusal {
                    Some((at, full)) if *at == revision => self.report_error(full.clone()),
                    _ => self.report_role(ReplicaRole::Standby),
                },
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn take_over(
        &mut self,
        mut follower: Follower,
        revision: u64,
        holder: Holder,
    ) -> Result<Leader> {
        let (time, committed) = (self.candidate.replication.lease, follower.chain.last_record());
        let bidding_time = if self.last() > committed {
            // Check that the upload is possible, since a claim without one blocks every other node.
            let directory = self.candidate.directory.clone();
            self.mirror_io(move |_| ChunkReader::open(directory, committed).map(drop)).await?;
            Some(BIDDING_TIME)
        } else {
            (revision == 0 || follower.chain.term.is_none()).then_some(NEW_BIDDING_TIME)
        };
        let mut lease = Lease::take(follower.jetstream.clone(), holder, revision, time).await?;
        if let Some(bidding_time) = bidding_time {
            tracing::info!("waiting {bidding_time:?}, in case another node has a longer log");
            self.report_role(ReplicaRole::Starting);
            tokio::select! {
                () = sleep(bidding_time) => lease.renew().await?,
                lost = lease.keep(|_, _| ()) => return Err(lost),
            }
        }
        lease.holder.offer = None;
        let (term, outbox) = tokio::select! {
            claimed = self.claim(&mut follower) => claimed?,
            lost = lease.keep(|_, _| ()) => return Err(lost),
        };
        self.mirror_io(move |it| it.begin(term.stream)).await?;
        let Follower { jetstream, checker, chain, .. } = follower;
        let sender = Sender { jetstream, checker, term, chain, outbox };
        let mut leader = Leader { lease, sender, status: self.candidate.standby_status.clone() };
        leader.upload(self.candidate.directory.clone(), self.last()).await?;
        Ok(leader)
    }

    /// Trims a full JetStream as far as retention would, if this worker could run. That needs no
    /// lease, since a purge adds nothing to the chain.
    async fn make_room(&mut self, jetstream: &JetStream) -> Result<()> {
        if !self.with_mirror(|it| it.may_expire()) || !jetstream.can_trim() {
            return Ok(());
        }
        let (last, now) = (self.last(), tp_log::now());
        if self.preview.as_ref().is_none_or(|it| it.0 != last) {
            let settings = self.candidate.settings.clone();
            let preview = self.mirror_io(move |it| it.preview_retention(settings, now)).await?;
            self.preview = preview.map(|it| (last, it));
        }
        match self.preview.as_mut().map(|it| it.1.keep_from(now)) {
            Some(segment) if segment > last.segment => {
                chain_search::trim_to_end(jetstream, last).await
            }
            Some(segment @ 2..) => chain_search::trim(jetstream, segment).await,
            _ => Ok(()),
        }
    }

    async fn start_following(&mut self) -> Result<Follower> {
        let Candidate { stream, settings, replication, node, standby_status, .. } = &self.candidate;
        let layout = Layout::new(&replication.prefix, stream, settings.replicas.into());
        let (client, checker) = match self.connection.clone() {
            Some(connection) => connection,
            None => {
                let client = jetstream::connect(replication, &format!("tpo on {node}")).await?;
                let status = standby_status.clone();
                let checker =
                    HealthChecker::spawn(client.clone(), layout.clone(), replication, status);
                self.connection.insert((client, checker)).clone()
            }
        };
        let jetstream = match JetStream::open(client, &layout).await {
            // Settings that have changed under a worker only degrade it.
            Err(Fatal(unfit)) if self.has_opened => Err(Transient(unfit)),
            opened => opened,
        }?;
        self.has_opened = true;
        // The stream may have just been made, and on other servers than the last one.
        checker.refresh().await;
        let (mut span, last) = (jetstream.span().await?, self.last());
        let newest = if span.last >= span.first { jetstream.read(span.last).await? } else { None };
        let has_expired =
            newest.map(|it| it.header.keep_from).filter(|&it| it > last.segment.max(1));
        if let Some(segment) = has_expired.filter(|_| self.with_mirror(|it| it.may_expire())) {
            span.first = chain_search::segment_start(&jetstream, span, segment).await?;
        }
        let chain = chain_search::locate(&jetstream, span, last).await?;
        self.with_mirror(|it| it.set_expired(has_expired.is_some()));
        let follower = Follower { jetstream, checker, created: span.created, chain };
        let committed = follower.chain.last_record();
        if let Some(term) = follower.chain.term
            && !self.mirror_io(move |it| it.agrees(term.stream, committed)).await?
        {
            return Err(self.divergence_error(&follower.jetstream, term.stream).await);
        }
        Ok(follower)
    }

    /// Copies up to [`ROUND_ENTRIES`] entries, and returns whether it has caught up.
    async fn follow(&mut self, follower: &mut Follower) -> Result<bool> {
        let Span { last, created, .. } = follower.jetstream.span().await?;
        if created != follower.created || last < follower.chain.seen {
            return Err(Lost("JetStream has gone backwards".into()));
        }
        let (jetstream, until) =
            (follower.jetstream.clone(), last.min(follower.chain.seen + ROUND_ENTRIES));
        let newest = if last > follower.chain.seen { jetstream.read(last).await? } else { None };
        let newest = newest.map_or(0, |it| it.header.log_end.positions);
        let mut entries = jetstream.read_all(follower.chain.seen + 1..=until);
        loop {
            let (positions, log_bytes) = self.with_mirror(|it| (it.positions(), it.log_bytes()));
            let is_behind = follower.chain.seen < last;
            let behind = if is_behind { newest.saturating_sub(positions.current) } else { 0 };
            self.candidate.standby_status.send_if_modified(|it| {
                (it.positions, it.log_bytes, it.replica.lag) = (positions, log_bytes, behind);
                false
            });
            let Some(entry) = entries.next().await else { break };
            if let Some(Unit { header, bytes, .. }) = follower.chain.handle(entry?)? {
                let EntryHeader { term, log_end, starts_segment, keep_from, .. } = header;
                let (stream, last) = (term.stream, log_end.last);
                let replicated = ReplicatedBytes { stream, bytes, starts_segment, last, keep_from };
                if !self.mirror_io(|it| it.copy(replicated)).await? {
                    return Err(self.divergence_error(&jetstream, stream).await);
                }
            }
        }
        Ok(until == last)
    }

    /// Appends a claim. It retries, since the old leader may write until it finds its lease gone.
    async fn claim(&mut self, follower: &mut Follower) -> Result<(Term, Outbox)> {
        loop {
            while !self.follow(follower).await? {}
            let (upload_end, known) = (self.last(), follower.chain.term);
            if known.is_some_and(|it| it.upload_end > upload_end) {
                return Err(Lost("another node has begun to upload its log".into()));
            }
            let stream = self.with_mirror(|it| it.stream()).or(known.map(|it| it.stream));
            let fresh = || self.candidate.fresh.clone().map_err(Fatal);
            let stream = stream.map_or_else(fresh, Ok)?;
            let term = Term { stream, epoch: self.candidate.epoch, upload_end };
            let mut outbox = Outbox::new(term, follower.jetstream.limit_bytes(), &follower.chain);
            let claim = outbox.claim(&follower.chain);
            match follower.jetstream.append(&claim).await?.await {
                Ok(()) => {
                    follower.chain.accept(&claim.header, claim.link());
                    return Ok((term, outbox));
                }
                Err(error) if follower.jetstream.span().await?.last == follower.chain.seen => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
    }

    fn report_role(&mut self, role: ReplicaRole) {
        self.worked = Instant::now();
        let stream_id = self.with_mirror(|it| it.stream()).map(|it| it.to_string());
        self.candidate.standby_status.send_if_modified(|it| {
            it.stream_id = stream_id;
            (std::mem::replace(&mut it.replica.role, role) != role) | it.degraded.take().is_some()
        });
    }

    fn report_error(&self, error: ReplicationError) {
        tracing::debug!("{error}");
        if self.worked.elapsed() < GRACE_PERIOD {
            return;
        }
        let error = match &self.connection {
            Some((_, checker)) => checker.explain(error),
            None => error,
        };
        self.candidate.standby_status.send_if_modified(|it| {
            let is_new = it.degraded.replace(error.to_string()).is_none();
            if is_new {
                tracing::error!("cannot stand by for the stream: {error}");
            }
            is_new
        });
    }

    fn report_unfinished_upload(&self, name: &str) {
        let reason = format!(
            "the node that was uploading its log has gone, and this one has only a part; start that \
             node, or delete {name} in JetStream to go on with the part"
        );
        self.candidate.standby_status.send_if_modified(|it| it.degraded.replace(reason).is_none());
    }

    /// `stream` is the id of JetStream's history.
    async fn divergence_error(&self, jetstream: &JetStream, stream: StreamId) -> ReplicationError {
        let holds = |anchor| self.mirror_io(move |it| it.holds(stream, anchor));
        // Report the divergence even if JetStream fails to show where it begins.
        let shared = divergence::shared_positions(jetstream, holds).await.unwrap_or_default();
        let directory = tp_log::Storage::path(&self.candidate.directory);
        let own = self.with_mirror(|it| it.positions());
        Fatal(divergence::describe(directory, jetstream.name(), own, shared))
    }

    fn last(&self) -> Anchor {
        self.with_mirror(|it| it.last())
    }

    fn with_mirror<T>(&self, work: impl FnOnce(&mut Mirror<Directory>) -> T) -> T {
        work(&mut self.mirror.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn mirror_io<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Mirror<Directory>) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T> {
        let mirror = self.mirror.clone();
        let work = move || {
            let mut mirror = mirror.lock().unwrap_or_else(PoisonError::into_inner);
            work(&mut mirror).map_err(|error| match mirror.is_poisoned() {
                true => Fatal(error.to_string()),
                false => error.into(),
            })
        };
        tokio::task::spawn_blocking(work).await.map_err(|error| Fatal(error.to_string()))?
    }
}
