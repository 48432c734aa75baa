//! Following JetStream into the local log, until it is time to take over.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_nats::Client;
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::sleep;
use tp_log::settings::StreamSettings;
use tp_log::{ChunkReader, Copied, Directory, LogError, Mirror, RetentionPreview};
use tp_proto::position::{Epoch, StreamId};
use tp_proto::record::Anchor;
use tp_proto::stats::{ReplicaRole, StandbyStatus};
use tp_runtime::config::jetstream::Replication;

use crate::chain::{Chain, Unit};
use crate::entry::Term;
use crate::jetstream::{self, JetStream, Span};
use crate::lease::{Holder, Lease, Watch};
use crate::outbox::Outbox;
use crate::settings::Layout;
use crate::{Inspector, Leader, ReplicationError, fork, search};

const POLL_TIME: Duration = Duration::from_millis(100);
const RETRY_TIME: Duration = Duration::from_millis(250);

/// Trouble that ends sooner is not worth an operator's attention.
const QUIET_TIME: Duration = Duration::from_secs(2);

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
    /// Tells the directory from any other, though hosts have the same name.
    pub lock: String,
    pub directory: Directory,
    pub epoch: Epoch,
    /// The id to give a stream that has none, or the reason why it must not begin empty.
    pub fresh: Result<StreamId, String>,
    pub standby_status: watch::Sender<StandbyStatus>,
}

impl Candidate {
    pub(crate) fn layout(&self) -> Layout {
        Layout::new(&self.replication.prefix, &self.stream, self.settings.replicas.into())
    }
}

/// Returns once the worker has claimed the stream, and JetStream and its log hold the same.
pub async fn stand_by(
    candidate: Candidate,
    mirror: Mirror<Directory>,
) -> Result<Leader, ReplicationError> {
    candidate
        .standby_status
        .send_modify(|it| (it.positions, it.log_bytes) = (mirror.positions(), mirror.log_bytes()));
    let mirror = Arc::new(Mutex::new(mirror));
    let mut standby = Standby {
        candidate,
        mirror,
        connection: None,
        has_opened: false,
        refusal: None,
        preview: None,
        watch: Watch::default(),
        worked: Instant::now(),
    };
    loop {
        let trouble = match standby.attempt().await {
            Err(
                trouble @ (ReplicationError::Transient(_)
                | ReplicationError::Full(_)
                | ReplicationError::Lost(_)),
            ) => trouble,
            ended => return ended,
        };
        standby.watch.handle_blindness();
        standby.note_trouble(trouble);
        sleep(RETRY_TIME).await;
    }
}

struct Standby {
    candidate: Candidate,
    mirror: Arc<Mutex<Mirror<Directory>>>,
    connection: Option<(Client, Inspector)>,
    has_opened: bool,
    /// The lease's revision when JetStream was too full for a takeover, and that error.
    refusal: Option<(u64, ReplicationError)>,
    /// What retention would keep of the log that ends at this record.
    preview: Option<(Anchor, RetentionPreview)>,
    watch: Watch,
    worked: Instant,
}

/// A reader's place in JetStream.
struct Place {
    jetstream: JetStream,
    inspector: Inspector,
    created: i128,
    chain: Chain,
}

impl Standby {
    async fn attempt(&mut self) -> Result<Leader, ReplicationError> {
        let mut place = self.find_place().await?;
        let (revision, holder) = self.wait_for_lease(&mut place).await?;
        let jetstream = place.jetstream.clone();
        let outcome = self.take_over(place, revision, holder).await;
        if let Err(full @ ReplicationError::Full(_)) = &outcome {
            self.refusal = Some((revision, full.clone()));
            self.make_room(&jetstream).await?;
        }
        outcome
    }

    /// Follows until the lease is free. Gives its revision, and the value to replace that with.
    async fn wait_for_lease(
        &mut self,
        place: &mut Place,
    ) -> Result<(u64, Holder), ReplicationError> {
        loop {
            self.on_disk(|it| it.check()).await?;
            let is_level = self.follow(place).await?;
            // One more copy does no harm, so it goes on following a JetStream that is not fit.
            if let Err(unfit) = place.inspector.check().await {
                self.note_trouble(unfit);
                sleep(POLL_TIME).await;
                continue;
            }
            if !is_level {
                self.note_role(ReplicaRole::Standby);
                continue;
            }
            let (revision, value) = place.jetstream.read_lease().await?;
            let (last, goal) = (self.last(), place.chain.term.map(|it| it.goal));
            let Candidate { node, lock, epoch, replication, .. } = &self.candidate;
            let own = Holder {
                node: node.clone(),
                lock: lock.clone(),
                epoch: epoch.0,
                offer: Some((last.segment, last.offset)),
            };
            let (holder, is_ahead) = (Holder::read(&value), last > place.chain.settled.reach.last);
            let times = (Instant::now(), replication.lease);
            match self.watch.is_free((revision, holder.as_ref()), &own, is_ahead, times) {
                true if goal.is_none_or(|goal| goal <= last) => return Ok((revision, own)),
                true => self.note_unfinished_upload(place.jetstream.name()),
                false => match &self.refusal {
                    Some((at, full)) if *at == revision => self.note_trouble(full.clone()),
                    _ => self.note_role(ReplicaRole::Standby),
                },
            }
            sleep(POLL_TIME).await;
        }
    }

    async fn take_over(
        &mut self,
        mut place: Place,
        revision: u64,
        holder: Holder,
    ) -> Result<Leader, ReplicationError> {
        let (time, settled) = (self.candidate.replication.lease, place.chain.settled.reach.last);
        let bidding_time = if self.last() > settled {
            // A claim that it could not make good would hold up every other node.
            let directory = self.candidate.directory.clone();
            self.on_disk(move |_| ChunkReader::open(directory, settled).map(drop)).await?;
            Some(BIDDING_TIME)
        } else {
            (revision == 0 || place.chain.term.is_none()).then_some(NEW_BIDDING_TIME)
        };
        let mut lease = Lease::take(place.jetstream.clone(), holder, revision, time).await?;
        if let Some(bidding_time) = bidding_time {
            tracing::info!("waiting {bidding_time:?}, in case another node has a longer log");
            self.note_role(ReplicaRole::Starting);
            tokio::select! {
                () = sleep(bidding_time) => lease.renew().await?,
                lost = lease.keep(|_, _| ()) => return Err(lost),
            }
        }
        lease.holder.offer = None;
        let (term, outbox) = tokio::select! {
            claimed = self.claim(&mut place) => claimed?,
            lost = lease.keep(|_, _| ()) => return Err(lost),
        };
        self.on_disk(move |it| it.begin(term.stream)).await?;
        let standby_status = self.candidate.standby_status.clone();
        let mut leader = Leader::new(
            (place.jetstream, place.inspector),
            lease,
            (term, place.chain, outbox),
            standby_status,
        );
        leader.upload(self.candidate.directory.clone(), self.last()).await?;
        Ok(leader)
    }

    /// Trims a full JetStream as far as retention would, if this worker could run. That needs no
    /// lease, since a purge adds nothing to the chain.
    async fn make_room(&mut self, jetstream: &JetStream) -> Result<(), ReplicationError> {
        if !self.with_mirror(Mirror::may_expire) || !jetstream.can_trim() {
            return Ok(());
        }
        let (last, now) = (self.last(), tp_log::now());
        if self.preview.as_ref().is_none_or(|it| it.0 != last) {
            let settings = self.candidate.settings.clone();
            let preview = self.on_disk(move |it| it.preview_retention(settings, now)).await?;
            self.preview = preview.map(|it| (last, it));
        }
        match self.preview.as_mut().map(|it| it.1.keep_from(now)) {
            Some(segment) if segment > last.segment => search::trim_to_end(jetstream, last).await,
            Some(segment @ 2..) => search::trim(jetstream, segment).await,
            _ => Ok(()),
        }
    }

    async fn find_place(&mut self) -> Result<Place, ReplicationError> {
        let Candidate { replication, node, .. } = &self.candidate;
        let (client, inspector) = match self.connection.clone() {
            Some(connection) => connection,
            None => {
                let client = jetstream::connect(replication, &format!("tpo on {node}")).await?;
                let inspector = Inspector::spawn(client.clone(), &self.candidate);
                self.connection.insert((client, inspector)).clone()
            }
        };
        let jetstream = match JetStream::open(client, &self.candidate.layout()).await {
            // Settings that have changed under a worker only degrade it.
            Err(ReplicationError::Fatal(unfit)) if self.has_opened => {
                Err(ReplicationError::Transient(unfit))
            }
            opened => opened,
        }?;
        self.has_opened = true;
        // The stream may have just been made, and on other servers than the last one.
        inspector.refresh().await;
        let (mut span, last) = (jetstream.span().await?, self.last());
        let newest = if span.last >= span.first { jetstream.read(span.last).await? } else { None };
        let has_expired =
            newest.map(|it| it.heading.keep_from).filter(|&it| it > last.segment.max(1));
        if let Some(segment) = has_expired.filter(|_| self.with_mirror(Mirror::may_expire)) {
            span.first = search::opening(&jetstream, span, segment).await?;
        }
        let chain = search::locate(&jetstream, span, last).await?;
        self.on_disk(move |it| {
            it.set_expired(has_expired.is_some());
            Ok(())
        })
        .await?;
        let place = Place { jetstream, inspector, created: span.created, chain };
        let settled = place.chain.settled.reach.last;
        if let Some(term) = place.chain.term
            && !self.on_disk(move |it| it.agrees(term.stream, settled)).await?
        {
            return Err(self.other_history(&place.jetstream, term.stream).await);
        }
        Ok(place)
    }

    /// Copies some more entries, and gives whether they were all that there were.
    async fn follow(&mut self, place: &mut Place) -> Result<bool, ReplicationError> {
        let Span { last, created, .. } = place.jetstream.span().await?;
        if created != place.created || last < place.chain.seen {
            return Err(ReplicationError::Lost("JetStream has gone backwards".into()));
        }
        let (jetstream, until) =
            (place.jetstream.clone(), last.min(place.chain.seen + ROUND_ENTRIES));
        let newest = if last > place.chain.seen { jetstream.read(last).await? } else { None };
        let newest = newest.map_or(0, |it| it.heading.reach.positions);
        let mut entries = jetstream.read_all(place.chain.seen + 1..=until);
        loop {
            let (positions, log_bytes) = self.with_mirror(|it| (it.positions(), it.log_bytes()));
            let behind =
                if place.chain.seen < last { newest.saturating_sub(positions.current) } else { 0 };
            self.candidate.standby_status.send_if_modified(|it| {
                (it.positions, it.log_bytes, it.replica.lag) = (positions, log_bytes, behind);
                false
            });
            let Some(entry) = entries.next().await else { break };
            if let Some(Unit { heading, bytes, .. }) = place.chain.handle(entry?)? {
                let (stream, last, opens, keep_from) =
                    (heading.term.stream, heading.reach.last, heading.opens, heading.keep_from);
                let copied = Copied { stream, bytes, opens, last, keep_from };
                if !self.on_disk(|it| it.copy(copied)).await? {
                    return Err(self.other_history(&jetstream, stream).await);
                }
            }
        }
        Ok(until == last)
    }

    /// The last worker may still be writing, until it finds that it has lost the lease.
    async fn claim(&mut self, place: &mut Place) -> Result<(Term, Outbox), ReplicationError> {
        loop {
            while !self.follow(place).await? {}
            let (goal, known) = (self.last(), place.chain.term);
            if known.is_some_and(|it| it.goal > goal) {
                return Err(ReplicationError::Lost(
                    "another node has begun to upload its log".into(),
                ));
            }
            let stream = self.with_mirror(|it| it.stream()).or(known.map(|it| it.stream));
            let fresh = || self.candidate.fresh.clone().map_err(ReplicationError::Fatal);
            let term =
                Term { stream: stream.map_or_else(fresh, Ok)?, epoch: self.candidate.epoch, goal };
            let mut outbox = Outbox::new(term, place.jetstream.limit_bytes(), &place.chain);
            let claim = outbox.claim(&place.chain);
            match place.jetstream.append(&claim).await?.await {
                Ok(()) => {
                    place.chain.accept(&claim.heading, claim.link());
                    return Ok((term, outbox));
                }
                Err(trouble) if place.jetstream.span().await?.last == place.chain.seen => {
                    return Err(trouble);
                }
                Err(_) => {}
            }
        }
    }

    fn note_role(&mut self, role: ReplicaRole) {
        self.worked = Instant::now();
        let stream_id = self.with_mirror(|it| it.stream()).map(|it| it.to_string());
        self.candidate.standby_status.send_if_modified(|it| {
            it.stream_id = stream_id;
            (std::mem::replace(&mut it.replica.role, role) != role) | it.degraded.take().is_some()
        });
    }

    fn note_trouble(&self, trouble: ReplicationError) {
        tracing::debug!("{trouble}");
        if self.worked.elapsed() < QUIET_TIME {
            return;
        }
        let trouble = match &self.connection {
            Some((_, inspector)) => inspector.explain(trouble),
            None => trouble,
        };
        self.candidate.standby_status.send_if_modified(|it| {
            let is_new = it.degraded.replace(trouble.to_string()).is_none();
            if is_new {
                tracing::error!("cannot stand by for the stream: {trouble}");
            }
            is_new
        });
    }

    fn note_unfinished_upload(&self, name: &str) {
        let reason = format!(
            "the node that was uploading its log has gone, and this one has only a part; start that \
             node, or delete {name} in JetStream to go on with the part"
        );
        self.candidate.standby_status.send_if_modified(|it| it.degraded.replace(reason).is_none());
    }

    /// `stream` is the id of JetStream's history.
    async fn other_history(&self, jetstream: &JetStream, stream: StreamId) -> ReplicationError {
        let holds = |anchor| self.on_disk(move |it| it.holds(stream, anchor));
        // The fork is what matters, even if JetStream fails to say where it is.
        let shared = fork::shared_positions(jetstream, holds).await.unwrap_or_default();
        let directory = tp_log::Storage::path(&self.candidate.directory);
        let own = self.with_mirror(Mirror::positions);
        ReplicationError::Fatal(fork::describe(directory, jetstream.name(), own, shared))
    }

    fn last(&self) -> Anchor {
        self.with_mirror(|it| it.last())
    }

    fn with_mirror<T>(&self, look: impl FnOnce(&Mirror<Directory>) -> T) -> T {
        look(&self.mirror.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Mirror<Directory>) -> Result<T, LogError> + Send + 'static,
    ) -> Result<T, ReplicationError> {
        let mirror = self.mirror.clone();
        let work = move || {
            let mut mirror = mirror.lock().unwrap_or_else(PoisonError::into_inner);
            work(&mut mirror).map_err(|error| match mirror.is_in_doubt() {
                true => ReplicationError::Fatal(error.to_string()),
                false => error.into(),
            })
        };
        tokio::task::spawn_blocking(work)
            .await
            .map_err(|error| ReplicationError::Fatal(error.to_string()))?
    }
}
