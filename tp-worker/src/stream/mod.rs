//! Holds the state that all of a worker's tasks share. Every change to the log passes through here,
//! from the sequencer to the ring and the disk, and each fsync wakes its waiters from here.

mod stats;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::watch;
use tp_log::settings::Retention;
use tp_log::{Directory, MARGIN_BYTES, Now, Sequencer, Storage, Ticket};
use tp_net::Authenticator;
use tp_proto::position::Cursor;
use tp_proto::record::Anchor;
use tp_proto::stats::DiskStats;
use tp_proto::wire::{Code, Refusal};
use tp_runtime::allocator;
use tp_runtime::server::{MemoryBudget, Reservation};

use crate::budget::{CHANGE_BYTES, COPY_BYTES, OPENING_BYTES, RECEIVE_BYTES};
use crate::connections::Connections;
use crate::disk::{Disk, DiskStatus};
use crate::disk_space::DiskSpace;
use crate::fairness::Quotas;
use crate::meter::Meter;
use crate::replay::Replays;
use crate::replicated::ReplicationQueue;
use crate::ring::Ring;
use crate::selection::RecordSelector;

/// Only tasks on the network thread borrow it, and never across an `await`.
pub(crate) type SharedStream = Rc<RefCell<Stream>>;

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
    pub receive_budget: MemoryBudget,
    pub changes: MemoryBudget,
    pub openings: MemoryBudget,
    pub copies: MemoryBudget,
    pub replays: Replays,
    pub selector: RecordSelector,
    pub quotas: Quotas,
    /// Why the log cannot be written just now.
    blocked: Option<String>,
    /// What is wrong with its closed segments.
    pub damage: Option<String>,
    pub phase: watch::Sender<Phase>,
    /// Publishers wait on this.
    pub durable: watch::Sender<Ticket>,
    /// The end of what subscribers may see. They wait on this.
    pub visible: watch::Sender<Cursor>,
    pub disk: Disk,
    /// Only a replicated stream has one.
    pub replication: Option<ReplicationQueue>,
    /// What was visible before the disk's last report, and so has been offered to subscribers.
    offered: Cursor,
    unsynced: VecDeque<Pending>,
    unsynced_bytes: u64,
    disk_space: DiskSpace,
    directory: Directory,
    started: Instant,
    meter: Meter,
}

/// What a client has logged, until it is synced.
struct Pending {
    ticket: Ticket,
    since: Instant,
    is_batch: bool,
    bytes: u64,
    _memory: Reservation,
}

impl Stream {
    pub fn new(
        name: String,
        auth: Authenticator,
        directory: Directory,
        sequencer: Sequencer,
        disk: Disk,
    ) -> Self {
        Self {
            name,
            auth,
            ring: Ring::new(sequencer.head()),
            connections: Connections::default(),
            receive_budget: MemoryBudget::new(RECEIVE_BYTES),
            changes: MemoryBudget::new(CHANGE_BYTES),
            openings: MemoryBudget::new(OPENING_BYTES),
            copies: MemoryBudget::new(COPY_BYTES),
            replays: Replays::new(directory.clone(), sequencer.stream()),
            selector: RecordSelector::default(),
            quotas: Quotas::new(sequencer.settings().buffer_bytes),
            blocked: None,
            damage: None,
            phase: watch::Sender::new(Phase::Running),
            durable: watch::Sender::new(sequencer.durable().ticket),
            visible: watch::Sender::new(sequencer.head()),
            offered: sequencer.head(),
            sequencer,
            disk,
            replication: None,
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
            disk_space: DiskSpace::default(),
            started: Instant::now(),
            meter: Meter::default(),
            directory,
        }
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
            match &mut self.replication {
                Some(replication) => replication.push(commit),
                None => self.disk.commit(commit),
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
        let (since, before) = (Instant::now(), self.meter.counts.totals);
        let result = self.change(action);
        let ticket = self.sequencer.ticket();
        if ticket > self.sequencer.durable().ticket {
            let is_batch = self.meter.counts.totals != before;
            let bytes = self.meter.counts.totals.bytes - before.bytes;
            self.unsynced_bytes += bytes;
            self.unsynced.push_back(Pending { ticket, since, is_batch, bytes, _memory: memory });
        }
        result
    }

    /// Writes what JetStream has committed.
    pub fn replicated(&mut self, committed: Anchor) {
        while let Some(commit) = self.replication.as_mut().and_then(|it| it.pop(committed)) {
            self.disk.commit(commit);
        }
    }

    /// Applies the disk threads' progress, and wakes the tasks that wait for it.
    pub fn handle_disk(&mut self, status: DiskStatus) {
        let DiskStatus { durable, visible, blocked, damage, syncs, .. } = status;
        self.meter.counts.sync.counts = syncs.counts;
        self.meter.counts.sync.sum_micros = syncs.sum_micros;
        self.sequencer.handle_synced(durable);
        let now = Instant::now();
        while let Some(done) = self.unsynced.pop_front_if(|it| it.ticket <= durable.ticket) {
            self.unsynced_bytes -= done.bytes;
            if done.is_batch {
                self.meter.counts.ack.record(now - done.since);
            }
        }
        self.hand_over_maintenance();
        self.offered = *self.visible.borrow();
        advance(&self.visible, visible);
        advance(&self.durable, durable.ticket);
        match (&self.blocked, &blocked) {
            (None, Some(cause)) => tracing::error!("publishers must wait: {cause}"),
            (Some(_), None) => tracing::info!("the log can be written again"),
            _ => {}
        }
        if let (None, Some(damage)) = (&self.damage, &damage) {
            tracing::error!("{damage}");
        }
        (self.blocked, self.damage) = (blocked, damage);
    }

    /// Whether the disk can take a batch of this size, which is then counted as taken.
    pub fn has_room(&mut self, bytes: usize) -> bool {
        let (was_short, reserve) = (self.disk_space.is_short(), self.sequencer.reserve_bytes());
        let look = || {
            let disk = self.directory.space().ok()?;
            let owed = tp_log::unreserved_bytes(&self.directory, reserve);
            Some(DiskStats { free_bytes: disk.free_bytes.saturating_sub(owed), ..disk })
        };
        let fits = self.disk_space.admit(bytes as u64, MARGIN_BYTES + self.unsynced_bytes, look);
        if !fits && !was_short {
            tracing::error!("publishers must wait: {}", self.shortage());
        }
        let is_replicable =
            |it: &ReplicationQueue| it.health.has_room(bytes as u64, self.unsynced_bytes);
        fits && self.replication.as_ref().is_none_or(is_replicable)
    }

    /// Describes a full disk. No number in it keeps changing, since clients log each new reason.
    fn shortage(&self) -> String {
        format!(
            "the disk that holds {} is full; free some space. Beside each batch, the stream needs \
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
        if !self.quotas.is_worth_mapping() {
            self.selector = RecordSelector::default();
        }
        self.disk.check();
        self.change(Sequencer::tick);
        if let Some(event) = self.sequencer.clock().poll_event() {
            tracing::warn!("{event}");
        }
        // Segments that were deleted by hand are no reason to trim the other copies.
        if let Some(replication) = &self.replication
            && self.sequencer.settings().retention != Retention::default()
        {
            advance(&replication.keep_from, self.sequencer.oldest_segment());
        }
        self.hand_over_maintenance();
        self.purge();
        self.offered = *self.visible.borrow();
        self.meter.tick(self.started.elapsed());
    }

    /// Returns whether the maintenance thread has taken all that is pending.
    pub fn hand_over_maintenance(&mut self) -> bool {
        self.disk.hand_over(self.sequencer.poll_maintenance())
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

    /// Purges the ring, and returns whether it dropped anything. It runs when a record arrives and
    /// on ticks, but not at a sync, so that live subscribers get a turn at even the smallest ring.
    fn purge(&mut self) -> bool {
        let durable = self.sequencer.durable().head;
        let purged = self.ring.purge(self.sequencer.settings(), self.offered.min(durable), durable);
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
