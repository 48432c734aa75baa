//! Holds the state that all of a worker's tasks share. Every change to the log passes through here,
//! from the sequencer to the ring and the disk, and each fsync wakes its waiters from here.

mod meter;
pub(crate) mod rate;
mod stats;

use std::sync::Arc;
use std::time::{Duration, Instant};

use atomic_refcell::AtomicRefCell;
use tokio::sync::watch;
use tp_log::settings::Deliver;
use tp_log::{CommitPoint, Directory, MARGIN_BYTES, Now, Sequencer, Storage, Ticket};
use tp_net::Authenticator;
use tp_proto::record::Anchor;
use tp_proto::stats::DiskStats;
use tp_proto::wire::{Code, Refusal, Tally};
use tp_runtime::allocator;
use tp_runtime::server::{MemoryBudget, Reservation};

use self::meter::Meter;
use self::rate::Rate;
use crate::budget::{CHANGE_BYTES, COPY_BYTES, OPENING_BYTES, RECEIVE_BYTES};
use crate::commit::acks::{AckSlot, Owed, OwedQueue};
use crate::commit::maintenance::MaintenanceThread;
use crate::commit::queue::CommitQueue;
use crate::commit::replicated::ReplicationQueue;
use crate::connection::publishers::Publishers;
use crate::connection::registry::Connections;
use crate::days::ArchiveCheck;
use crate::fan_out::FanOut;
use crate::fan_out::ring::Ring;
use crate::fan_out::selection::RecordSelector;
use crate::index::Indexer;
use crate::ingest::disk_space::DiskSpace;
use crate::replay::Replays;

/// Only the event loop borrows it, and never across an `await`.
pub(crate) type SharedStream = Arc<AtomicRefCell<Stream>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Running,
    /// Nothing more is accepted.
    Draining,
    /// Everything is synced, and each subscriber is disconnected once it has received it all.
    Closing,
}

/// The refusal for a client of a worker that is no longer [`Phase::Running`].
pub(crate) fn stopping() -> Refusal {
    Code::TRY_AGAIN.because("the worker is stopping")
}

pub(crate) struct Stream {
    pub name: String,
    pub auth: Authenticator,
    pub sequencer: Sequencer,
    pub ring: Ring,
    pub connections: Connections,
    pub publishers: Publishers,
    pub receive_budget: MemoryBudget,
    pub changes: MemoryBudget,
    pub openings: MemoryBudget,
    pub copies: MemoryBudget,
    pub directory: Directory,
    pub replays: Replays,
    pub indexer: Indexer,
    pub selector: RecordSelector,
    pub fan_out: FanOut,
    pub phase: watch::Sender<Phase>,
    /// The end of what is synced. Requests wait on this, whereas batches wait in `owed`.
    pub durable: watch::Sender<Ticket>,
    pub archive_check: watch::Sender<ArchiveCheck>,
    pub commits: CommitQueue,
    pub maintenance: MaintenanceThread,
    /// Only a replicated stream has one.
    pub replication: Option<ReplicationQueue>,
    /// Why the log cannot be written just now.
    blocked: Option<String>,
    owed: OwedQueue,
    disk_space: DiskSpace,
    started: Instant,
    meter: Meter,
    rate: Rate,
}

impl Stream {
    pub fn new(
        name: String,
        auth: Authenticator,
        directory: Directory,
        sequencer: Sequencer,
        maintenance: MaintenanceThread,
    ) -> SharedStream {
        Arc::new(AtomicRefCell::new(Self {
            name,
            auth,
            ring: Ring::new(sequencer.head()),
            connections: Connections::default(),
            publishers: Publishers::default(),
            rate: Rate::new(0, Instant::now()),
            receive_budget: MemoryBudget::new(RECEIVE_BYTES),
            changes: MemoryBudget::new(CHANGE_BYTES),
            openings: MemoryBudget::new(OPENING_BYTES),
            copies: MemoryBudget::new(COPY_BYTES),
            replays: Replays::new(directory.clone(), sequencer.stream()),
            indexer: Indexer::new(directory.clone(), &sequencer),
            selector: RecordSelector::default(),
            fan_out: FanOut::new(sequencer.head(), sequencer.settings().buffer_bytes),
            phase: watch::Sender::new(Phase::Running),
            durable: watch::Sender::new(sequencer.durable().ticket),
            archive_check: watch::Sender::default(),
            sequencer,
            commits: CommitQueue::default(),
            maintenance,
            replication: None,
            blocked: None,
            owed: OwedQueue::default(),
            disk_space: DiskSpace::default(),
            started: Instant::now(),
            meter: Meter::default(),
            directory,
        }))
    }

    /// Runs something on the sequencer, and sends whatever that logs to the ring and the disk.
    pub fn change<T>(&mut self, action: impl FnOnce(&mut Sequencer, Now) -> T) -> T {
        let result = action(&mut self.sequencer, tp_log::now());
        if let Some(commit) = self.sequencer.poll_commit() {
            let has_large = commit.records().any(|it| it.bytes().len() >= allocator::MAPPED_BYTES);
            for record in commit.records() {
                self.meter.count(record.envelope());
                self.ring.push(record.clone());
            }
            self.indexer.push(&commit);
            match &mut self.replication {
                Some(replication) => replication.push(commit),
                None => self.commits.push(commit),
            }
            if self.purge() && has_large {
                allocator::release_free_pages();
            }
        }
        result
    }

    /// As [`Self::change`], for a client. Its reservation is held until the change is synced.
    pub fn change_for<T>(
        &mut self,
        memory: Reservation,
        action: impl FnOnce(&mut Sequencer, Now) -> T,
    ) -> T {
        self.change_and_ack(memory, |log, now| (action(log, now), None))
    }

    /// As [`Self::change_for`], and any acknowledgement that `action` gives is released then too.
    pub fn change_and_ack<T>(
        &mut self,
        memory: Reservation,
        action: impl FnOnce(&mut Sequencer, Now) -> (T, Option<(Arc<AckSlot>, Tally)>),
    ) -> T {
        let (since, before) = (Instant::now(), self.meter.counts.totals);
        let (result, ack) = self.change(action);
        let (ticket, end) = (self.sequencer.ticket(), self.sequencer.head());
        let is_batch = self.meter.counts.totals != before;
        let bytes = self.meter.counts.totals.bytes - before.bytes;
        self.owed.push(Owed { ticket, end, since, is_batch, bytes, memory, ack });
        // A resent batch logs nothing, and may have no fsync to wait for.
        self.owed.release(self.sequencer.durable().ticket);
        result
    }

    /// Writes what JetStream has committed.
    pub fn replicated(&mut self, committed: Anchor) {
        while let Some(commit) = self.replication.as_mut().and_then(|it| it.pop(committed)) {
            self.commits.push(commit);
        }
    }

    /// Applies a write, which reached `point` if it got anywhere.
    pub fn handle_written(&mut self, point: Option<CommitPoint>, blocked: Option<String>) {
        if let (Some(point), Deliver::Written) = (point, self.sequencer.settings().deliver) {
            self.show(point);
        }
        match (&self.blocked, &blocked) {
            (None, Some(cause)) => tracing::error!("publishers must wait: {cause}"),
            (Some(_), None) => tracing::info!("the log can be written again"),
            _ => {}
        }
        self.blocked = blocked;
    }

    /// Applies an fsync. Subscribers are woken first, so that no acknowledgement holds them up.
    pub fn handle_synced(&mut self, point: CommitPoint, duration: Duration) {
        let has_messages = point.head > self.sequencer.durable().head;
        self.sequencer.handle_synced(point);
        self.show(point);
        if !has_messages {
            self.purge();
        }
        self.meter.counts.sync.record(duration);
        let now = Instant::now();
        while let Some(owed) = self.owed.release(point.ticket) {
            if owed.is_batch {
                self.meter.counts.ack.record(now - owed.since);
                self.fan_out.hold_until_matched(owed.end, owed.memory);
            }
        }
        advance(&self.durable, point.ticket);
        self.hand_over_maintenance();
    }

    /// Lets subscribers and the index see the log up to `point`.
    fn show(&mut self, point: CommitPoint) {
        self.fan_out.show(point.head, &self.ring);
        self.indexer.show(point.anchor);
    }

    /// Whether the disk can take a batch of this size, which is then counted as taken.
    pub fn has_room(&mut self, bytes: usize) -> bool {
        let (was_short, reserve) = (self.disk_space.is_short(), self.sequencer.reserve_bytes());
        let look = || {
            let disk = self.directory.space().ok()?;
            let owed = tp_log::unreserved_bytes(&self.directory, reserve);
            Some(DiskStats { free_bytes: disk.free_bytes.saturating_sub(owed), ..disk })
        };
        let fits = self.disk_space.admit(bytes as u64, MARGIN_BYTES + self.owed.bytes(), look);
        if !fits && !was_short {
            tracing::error!("publishers must wait: {}", self.shortage());
        }
        let is_replicable =
            |it: &ReplicationQueue| it.health.has_room(bytes as u64, self.owed.bytes());
        fits && self.replication.as_ref().is_none_or(is_replicable)
    }

    /// Describes a full disk. No number in it keeps changing, since clients log each new reason.
    fn shortage(&self) -> String {
        let archive = self.sequencer.settings().archive.as_ref();
        let held = archive.map_or_else(String::new, |path| {
            format!(", and only days that the archive at {} has can be removed", path.display())
        });
        format!(
            "the disk that holds {} is full{held}; free some space. Beside each batch, the stream needs \
             {} KiB free for small records, and {} KiB in its reserve file for a snapshot of its \
             watermarks and names",
            self.directory.path().display(),
            MARGIN_BYTES >> 10,
            self.sequencer.reserve_bytes() >> 10
        )
    }

    /// Does the periodic work: disk checks, the sequencer's timers, maintenance, purging and rates.
    pub fn tick(&mut self) {
        self.has_room(0);
        self.commits.check();
        self.change(Sequencer::tick);
        if let Some(event) = self.sequencer.clock().poll_event() {
            tracing::warn!("{event}");
        }
        if let Some(replication) = &self.replication
            && self.sequencer.is_removal_intended()
        {
            advance(&replication.keep_from, self.sequencer.oldest_segment());
        }
        self.hand_over_maintenance();
        self.purge();
        self.fan_out.tick();
        self.indexer.tick(self.sequencer.oldest_segment());
        self.meter.tick(self.started.elapsed());
        self.publishers.tick(&self.sequencer);
        if self.rate.is_due(Instant::now()) {
            self.rate.update(self.meter.counts.totals.messages, Instant::now());
        }
    }

    /// Returns whether the maintenance thread has taken all that is pending.
    pub fn hand_over_maintenance(&mut self) -> bool {
        self.maintenance.hand_over(self.sequencer.poll_maintenance())
    }

    /// Waits until `ticket` is synced.
    pub async fn until_durable(stream: &SharedStream, ticket: Ticket) {
        let mut durable = stream.borrow().durable.subscribe();
        let _ = durable.wait_for(|&durable| durable >= ticket).await;
    }

    /// Waits until all that has been logged so far is synced.
    pub async fn all_durable(stream: &SharedStream) {
        let ticket = stream.borrow().sequencer.ticket();
        Self::until_durable(stream, ticket).await;
    }

    /// Purges the ring, and returns whether it dropped anything. It never runs at an fsync that
    /// brings new messages, so that live subscribers get a turn at even the smallest ring.
    fn purge(&mut self) -> bool {
        let limit = self.sequencer.durable().head.min(self.fan_out.finished());
        let purged =
            self.ring.purge(self.sequencer.settings(), self.fan_out.offered().min(limit), limit);
        if purged {
            self.connections.purged(self.ring.start());
        }
        purged
    }
}

/// Wakes those who wait on a value only if it has moved on.
fn advance<T: Ord>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        let later = value > *current;
        if later {
            *current = value;
        }
        later
    });
}
