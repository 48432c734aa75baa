//! Runs a task that checks every second whether JetStream is safe to commit to: its streams have
//! the right settings, its servers [fsync](crate::durability), and it has [space](crate::capacity).

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_nats::Client;
use async_nats::jetstream::Context;
use async_nats::jetstream::stream::Info;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tp_proto::stats::StandbyStatus;
use tp_runtime::config::jetstream::Replication;

use crate::capacity::{self, Account, Admission, Limit};
use crate::durability::{self, Peer, SyncEvidence};
use crate::error::ReplicationError::{self, Fatal, Full, Transient};
use crate::error::{Result, unavailable};
use crate::jetstream;
use crate::stream_config::Layout;
use crate::varz::Monitors;

const PERIOD: Duration = Duration::from_secs(1);

/// The least time between two checks, however often they are requested.
const PAUSE: Duration = Duration::from_millis(10);

/// How long a limit still counts when its server does not answer.
const LIMIT_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct CheckResult {
    began: Instant,
    /// [`Counters::stored_bytes`] just before `limit` was read.
    stored_bytes: u64,
    /// Which of the client's connections the verdict is for. A new one may be to a server that has
    /// restarted with other settings.
    connection: Option<u64>,
    verdict: Result<()>,
    /// The storage limit that leaves the least room.
    limit: Option<Limit>,
}

#[derive(Default)]
struct Counters {
    /// All that this worker has committed.
    stored_bytes: AtomicU64,
    /// When a batch last did not fit, and its size.
    refused: Mutex<Option<(Instant, u64)>>,
    check_now: Notify,
}

impl Counters {
    fn refused(&self) -> MutexGuard<'_, Option<(Instant, u64)>> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A handle on the health check task, which ends when the last handle is dropped.
#[derive(Clone)]
pub struct HealthChecker {
    client: Client,
    latest: watch::Receiver<CheckResult>,
    counters: Arc<Counters>,
}

impl HealthChecker {
    pub(crate) fn spawn(
        client: Client,
        layout: Layout,
        replication: &Replication,
        status: watch::Sender<StandbyStatus>,
    ) -> Self {
        let (sender, latest) = watch::channel(CheckResult {
            began: Instant::now(),
            stored_bytes: 0,
            connection: None,
            verdict: Ok(()),
            limit: None,
        });
        let counters = Arc::<Counters>::default();
        let task = Task {
            context: jetstream::context(client.clone()),
            layout,
            monitors: Monitors::new(client.clone(), replication.clone()),
            evidence: (!replication.allow_unsynced).then(SyncEvidence::default),
            peers: Vec::new(),
            measured: Instant::now(),
            counters: counters.clone(),
        };
        tokio::spawn(task.run(sender, status));
        Self { client, latest, counters }
    }

    /// Whether JetStream has room for a batch, beside the bytes that are on their way to it.
    pub fn has_room(&self, bytes: u64, uncommitted_bytes: u64) -> bool {
        let Counters { stored_bytes, check_now, .. } = &*self.counters;
        let latest = self.latest.borrow();
        let Some(limit) = latest.limit.as_ref().filter(|_| bytes > 0) else { return true };
        let unmeasured = uncommitted_bytes + (stored_bytes.load(Relaxed) - latest.stored_bytes);
        let admission = limit.admit(bytes, unmeasured);
        match admission {
            Admission::Fits => {}
            Admission::MeasureAgain => check_now.notify_one(),
            Admission::Full => *self.counters.refused() = Some((Instant::now(), bytes)),
        }
        admission == Admission::Fits
    }

    pub(crate) fn count_stored(&self, bytes: usize) {
        self.counters.stored_bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// Succeeds if what JetStream commits may be relied on. It waits only after a new connection.
    pub(crate) async fn check(&self) -> Result<()> {
        let is_current = || self.latest.borrow().connection == Some(connection(&self.client));
        if !is_current() {
            self.refresh().await;
        }
        self.latest.borrow().verdict.clone()?;
        is_current().then_some(()).ok_or_else(|| unavailable("its settings cannot be read"))
    }

    /// Waits for a check that begins after this call.
    pub(crate) async fn refresh(&self) {
        let asked = Instant::now();
        self.counters.check_now.notify_one();
        let _ = self.latest.clone().wait_for(|it| it.began >= asked).await;
    }

    /// Calls `report` after each check, with the reason why publishers must wait, if there is one.
    pub(crate) async fn watch(
        &self,
        mut report: impl FnMut(Option<ReplicationError>),
    ) -> ReplicationError {
        let mut latest = self.latest.clone();
        while latest.changed().await.is_ok() {
            let CheckResult { verdict, limit, .. } = latest.borrow_and_update().clone();
            // A publisher that is still waiting asks again many times in a period.
            let waiting = self.counters.refused().filter(|(when, _)| when.elapsed() < PERIOD);
            let wanted = waiting.map_or(1, |(_, bytes)| bytes);
            let full = limit.filter(|it| it.room_bytes() < wanted);
            report(verdict.err().or(full.map(|it| Full(it.to_string()))));
        }
        Fatal("the task that inspects JetStream has failed".into())
    }

    /// Replaces `error` with the real cause if storage is full, which looks like a lost quorum.
    pub(crate) fn explain(&self, error: ReplicationError) -> ReplicationError {
        let passed = self.latest.borrow().limit.clone().filter(Limit::is_passed);
        passed.map_or(error, |it| Full(it.to_string()))
    }
}

fn connection(client: &Client) -> u64 {
    client.statistics().connects.load(Relaxed)
}

struct Task {
    context: Context,
    layout: Layout,
    monitors: Monitors,
    /// There is none with `allowUnsynced`.
    evidence: Option<SyncEvidence>,
    /// The stream's servers, as JetStream last listed them.
    peers: Vec<Peer>,
    /// When the nearest limit was last read.
    measured: Instant,
    counters: Arc<Counters>,
}

impl Task {
    async fn run(
        mut self,
        latest: watch::Sender<CheckResult>,
        status: watch::Sender<StandbyStatus>,
    ) {
        while !latest.is_closed() {
            let last = latest.borrow().clone();
            let result = self.inspect(last).await;
            status.send_if_modified(|it| {
                it.replica.storage = result.limit.as_ref().map(|it| it.stats);
                false
            });
            latest.send_replace(result);
            sleep(PAUSE).await;
            let _ = timeout(PERIOD, self.counters.check_now.notified()).await;
        }
    }

    /// While JetStream does not answer, the last verdict stands.
    async fn inspect(&mut self, last: CheckResult) -> CheckResult {
        let (began, stored_bytes) = (Instant::now(), self.counters.stored_bytes.load(Relaxed));
        let (client, lease_stream) = (self.context.client(), self.layout.lease_stream());
        let (connection, server) = (connection(&client), client.server_info());
        let (entries, lease, account) = tokio::join!(
            self.info(&self.layout.name),
            self.info(&lease_stream),
            timeout(PERIOD, self.context.request::<_, _, Account>("INFO", &())),
        );
        if let Some(entries) = &entries {
            self.peers = durability::peers(entries.cluster.as_ref(), &server.server_name);
        }
        let up = Vec::from_iter(self.peers.iter().filter(|it| it.is_up).map(|it| it.name.clone()));
        let reports = self.monitors.fetch_reports(&up).await;

        let is_peer =
            |name: &str| self.peers.is_empty() || self.peers.iter().any(|it| it.name == name);
        let servers = reports.servers.iter().filter(|it| is_peer(&it.server_name));
        let of_stream =
            |it: &Info| Limit::of_stream(&it.config.name, it.state.bytes, it.config.max_bytes);
        let of_account = |it: Account| Limit::of_account(&it, self.layout.replicas);
        let limits = Vec::from_iter(
            (servers.filter_map(Limit::of_server))
                .chain(entries.as_ref().and_then(of_stream))
                .chain(account.ok().and_then(Result::ok).and_then(of_account)),
        );
        let (limit, stored_bytes) = match &last.limit {
            Some(old) if old.is_missed_by(&limits) && self.measured.elapsed() < LIMIT_LIFETIME => {
                (last.limit.clone(), last.stored_bytes)
            }
            _ => {
                self.measured = began;
                (capacity::nearest(limits), stored_bytes)
            }
        };

        let Some(entries) = entries else {
            return CheckResult { began, stored_bytes, limit, ..last };
        };
        let synced = self.evidence.as_mut().map_or(Ok(()), |evidence| {
            let connected = (server.server_name.as_str(), server.server_id.as_str());
            evidence.update(&self.peers, &reports.servers, connected, Instant::now());
            evidence.check(&self.peers, &reports)
        });
        let verdict = (self.layout.check_entries(&entries.config))
            .and(lease.map_or(Ok(()), |it| self.layout.check_lease(&it.config)))
            .and(synced)
            .map_err(Transient);
        CheckResult { began, stored_bytes, connection: Some(connection), verdict, limit }
    }

    /// Only a stream's leader knows which of its servers are up.
    async fn info(&self, stream: &str) -> Option<Info> {
        let info = self.context.get_stream(stream).await.ok()?.cached_info().clone();
        jetstream::has_leader(&info).then_some(info)
    }
}
