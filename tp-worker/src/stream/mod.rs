//! The state that all of a worker's tasks share, and what keeps its parts in step.

mod stats;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::watch;
use tp_log::settings::Retention;
use tp_log::{Directory, MARGIN_BYTES, Now, Sequencer, Storage, Ticket};
use tp_net::Authenticator;
use tp_proto::latency::Latency;
use tp_proto::position::Cursor;
use tp_proto::record::Anchor;
use tp_proto::stats::DiskStats;
use tp_runtime::allocator;
use tp_runtime::server::{MemoryBudget, Reservation};

use crate::budget::{CHANGE_BYTES, COPY_BYTES, INTAKE_BYTES, OPENING_BYTES};
use crate::disk::{Disk, DiskStatus};
use crate::meter::Meter;
use crate::pick::Picker;
use crate::replay::Replays;
use crate::replicated::Detour;
use crate::ring::Ring;
use crate::room::Room;
use crate::roster::Roster;
use crate::share::Shares;

/// Borrowed only between waits, by tasks on one thread.
pub(crate) type Shared = Rc<RefCell<Stream>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Running,
    /// Nothing more is accepted.
    Draining,
    /// Everything is synced, and subscribers are sent away once they have it.
    Closing,
}

pub(crate) struct Stream {
    pub name: String,
    pub authenticator: Authenticator,
    pub sequencer: Sequencer,
    pub ring: Ring,
    pub roster: Roster,
    pub intake: MemoryBudget,
    pub changes: MemoryBudget,
    pub openings: MemoryBudget,
    pub copies: MemoryBudget,
    pub replays: Replays,
    pub picker: Picker,
    pub shares: Shares,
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
    pub detour: Option<Detour>,
    /// What was visible before the last news from the disk, and so has been offered to subscribers.
    offered: Cursor,
    unsynced: VecDeque<Pending>,
    unsynced_bytes: u64,
    room: Room,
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
    _claim: Reservation,
}

impl Stream {
    pub fn new(
        name: String,
        authenticator: Authenticator,
        directory: Directory,
        sequencer: Sequencer,
        disk: Disk,
    ) -> Self {
        Self {
            name,
            authenticator,
            ring: Ring::new(sequencer.head()),
            roster: Roster::default(),
            intake: MemoryBudget::new(INTAKE_BYTES),
            changes: MemoryBudget::new(CHANGE_BYTES),
            openings: MemoryBudget::new(OPENING_BYTES),
            copies: MemoryBudget::new(COPY_BYTES),
            replays: Replays::new(directory.clone(), sequencer.stream()),
            picker: Picker::default(),
            shares: Shares::new(sequencer.settings().buffer_bytes),
            blocked: None,
            damage: None,
            phase: watch::Sender::new(Phase::Running),
            durable: watch::Sender::new(sequencer.durable().ticket),
            visible: watch::Sender::new(sequencer.head()),
            offered: sequencer.head(),
            sequencer,
            disk,
            detour: None,
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
            room: Room::default(),
            started: Instant::now(),
            meter: Meter::default(),
            directory,
        }
    }

    pub fn now(&self) -> Now {
        tp_log::now()
    }

    /// Runs something on the sequencer, and sends whatever that logs to the ring and the disk.
    pub fn change<T>(&mut self, action: impl FnOnce(&mut Sequencer, Now) -> T) -> T {
        let now = self.now();
        let result = action(&mut self.sequencer, now);
        if let Some(commit) = self.sequencer.poll_commit() {
            let has_large = commit.records().any(|it| it.bytes().len() >= allocator::MAPPED_BYTES);
            for record in commit.records() {
                self.meter.count(record.envelope());
                self.ring.push(record.clone());
            }
            match &mut self.detour {
                Some(detour) => detour.push(commit),
                None => self.disk.commit(commit),
            }
            if self.purge() && has_large {
                allocator::release_free_pages();
            }
        }
        result
    }

    /// As [`Self::change`], for a client, whose claim on the budget lasts until that is synced.
    pub fn change_for<T>(
        &mut self,
        claim: Reservation,
        action: impl FnOnce(&mut Sequencer, Now) -> T,
    ) -> T {
        let (since, before) = (Instant::now(), self.meter.counts.totals);
        let result = self.change(action);
        let ticket = self.sequencer.ticket();
        if ticket > self.sequencer.durable().ticket {
            let is_batch = self.meter.counts.totals != before;
            let bytes = self.meter.counts.totals.bytes - before.bytes;
            self.unsynced_bytes += bytes;
            self.unsynced.push_back(Pending { ticket, since, is_batch, bytes, _claim: claim });
        }
        result
    }

    /// Writes what JetStream has committed.
    pub fn replicated(&mut self, committed: Anchor) {
        while let Some(commit) = self.detour.as_mut().and_then(|it| it.pop(committed)) {
            self.disk.commit(commit);
        }
    }

    /// Takes in what the disk has done, and wakes those who waited for it.
    pub fn handle_disk(&mut self, status: DiskStatus) {
        let DiskStatus { durable, visible, blocked, damage, syncs, .. } = status;
        self.meter.counts.sync = Latency {
            counts: syncs.counts,
            sum_micros: syncs.sum_micros,
            ..self.meter.counts.sync
        };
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
        let (was_short, reserve_bytes) = (self.room.is_short(), self.sequencer.reserve_bytes());
        let look = || {
            let disk = self.directory.space().ok()?;
            let owed = tp_log::unreserved_bytes(&self.directory, reserve_bytes);
            Some(DiskStats { free_bytes: disk.free_bytes.saturating_sub(owed), ..disk })
        };
        let fits = self.room.admit(bytes as u64, MARGIN_BYTES + self.unsynced_bytes, look);
        if !fits && !was_short {
            tracing::error!("publishers must wait: {}", self.shortage());
        }
        let is_replicable = |it: &Detour| it.inspector.has_room(bytes as u64, self.unsynced_bytes);
        fits && self.detour.as_ref().is_none_or(is_replicable)
    }

    /// It holds no figure that changes from moment to moment, since clients log each new reason.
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

    /// Does what is due.
    pub fn tick(&mut self) {
        self.has_room(0);
        if !self.shares.is_worth_mapping() {
            self.picker = Picker::default();
        }
        self.disk.check();
        self.change(Sequencer::tick);
        if let Some(event) = self.sequencer.clock().poll_event() {
            tracing::warn!("{event}");
        }
        // Segments that were deleted by hand are no reason to trim the other copies.
        if let Some(detour) = &self.detour
            && self.sequencer.settings().retention != Retention::default()
        {
            advance(&detour.keep_from, self.sequencer.oldest_segment());
        }
        self.hand_over_maintenance();
        self.purge();
        self.offered = *self.visible.borrow();
        self.meter.tick(self.started.elapsed());
    }

    /// Gives whether the disk has taken them all.
    pub fn hand_over_maintenance(&mut self) -> bool {
        self.disk.hand_over(self.sequencer.poll_maintenance())
    }

    /// Waits until `ticket` is synced.
    pub async fn until_durable(stream: &Shared, ticket: Ticket) {
        let mut durable = stream.borrow().durable.subscribe();
        let _ = durable.wait_for(|&durable| durable >= ticket).await;
    }

    /// Waits until all that has been logged so far is synced.
    pub async fn all_durable(stream: &Shared) {
        let ticket = stream.borrow().sequencer.ticket();
        Self::until_durable(stream, ticket).await;
    }

    /// Runs when a record arrives and on ticks, but not at a sync, so that live subscribers get
    /// their turn at even the smallest ring. Gives whether it dropped anything.
    fn purge(&mut self) -> bool {
        let durable = self.sequencer.durable().head;
        let purged = self.ring.purge(self.sequencer.settings(), self.offered.min(durable), durable);
        if purged {
            self.roster.purged(self.ring.start());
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
