//! The state that all of a worker's tasks share, and what keeps its parts in step.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tp_log::{Directory, Now, Sequencer, Ticket};
use tp_proto::position::Cursor;
use tp_proto::status::{Figures, MAX_LISTED_GROUPS};
use tp_proto::time::Timestamp;

use crate::budget::{Budget, COPY_BYTES, Claim, INTAKE_BYTES};
use crate::disk::{Disk, DiskStatus};
use crate::memory;
use crate::pick::Picker;
use crate::replay::Replays;
use crate::ring::Ring;
use crate::roster::Roster;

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
    pub sequencer: Sequencer,
    pub ring: Ring,
    pub roster: Roster,
    pub intake: Budget,
    pub copies: Budget,
    pub replays: Replays,
    pub picker: Picker,
    /// Why the log cannot be written just now.
    pub blocked: Option<String>,
    pub phase: watch::Sender<Phase>,
    /// Publishers wait on this.
    pub durable: watch::Sender<Ticket>,
    /// The end of what subscribers may see. They wait on this.
    pub visible: watch::Sender<Cursor>,
    pub disk: Disk,
    /// What was visible before the last news from the disk, and so has been offered to subscribers.
    offered: Cursor,
    unsynced: VecDeque<(Ticket, Claim)>,
    started: Instant,
    rate: Rate,
}

impl Stream {
    pub fn new(name: String, directory: Directory, sequencer: Sequencer, disk: Disk) -> Self {
        Self {
            name,
            ring: Ring::new(sequencer.head()),
            roster: Roster::default(),
            intake: Budget::new(INTAKE_BYTES),
            copies: Budget::new(COPY_BYTES),
            replays: Replays::new(directory, sequencer.stream()),
            picker: Picker::default(),
            blocked: None,
            phase: watch::Sender::new(Phase::Running),
            durable: watch::Sender::new(sequencer.durable().ticket),
            visible: watch::Sender::new(sequencer.head()),
            offered: sequencer.head(),
            sequencer,
            disk,
            unsynced: VecDeque::new(),
            started: Instant::now(),
            rate: Rate::default(),
        }
    }

    pub fn now(&self) -> Now {
        Now { wall: Timestamp::now(), uptime: self.started.elapsed() }
    }

    /// Runs something on the sequencer, and sends whatever that logs to the ring and the disk.
    pub fn change<T>(&mut self, action: impl FnOnce(&mut Sequencer, Now) -> T) -> T {
        let now = self.now();
        let result = action(&mut self.sequencer, now);
        if let Some(commit) = self.sequencer.poll_commit() {
            let has_large = commit.records().any(|it| it.bytes().len() >= memory::MAPPED_BYTES);
            for record in commit.records() {
                self.rate.count(record.envelope().count.into(), record.bytes().len() as u64);
                self.ring.push(record.clone());
            }
            self.disk.commit(commit);
            if self.purge() && has_large {
                memory::release_free_pages();
            }
        }
        result
    }

    /// As [`Self::change`], for a client, whose claim on the budget lasts until that is synced.
    pub fn change_for<T>(
        &mut self,
        claim: Claim,
        action: impl FnOnce(&mut Sequencer, Now) -> T,
    ) -> T {
        let result = self.change(action);
        let ticket = self.sequencer.ticket();
        if ticket > self.sequencer.durable().ticket {
            self.unsynced.push_back((ticket, claim));
        }
        result
    }

    /// Takes in what the disk has done, and wakes those who waited for it.
    pub fn committed(&mut self, DiskStatus { durable, visible, blocked, .. }: DiskStatus) {
        self.sequencer.committed(durable);
        while self.unsynced.pop_front_if(|(ticket, _)| *ticket <= durable.ticket).is_some() {}
        self.hand_over_chores();
        self.offered = *self.visible.borrow();
        advance(&self.visible, visible);
        advance(&self.durable, durable.ticket);
        match (&self.blocked, &blocked) {
            (None, Some(cause)) => tracing::error!("publishers must wait: {cause}"),
            (Some(_), None) => tracing::info!("the log can be written again"),
            _ => {}
        }
        self.blocked = blocked;
    }

    /// Does what is due.
    pub fn tick(&mut self) {
        self.change(Sequencer::tick);
        self.hand_over_chores();
        self.purge();
        self.offered = *self.visible.borrow();
        self.rate.tick(self.started.elapsed());
    }

    /// Gives whether the disk has taken them all.
    pub fn hand_over_chores(&mut self) -> bool {
        self.disk.hand_over(self.sequencer.poll_chores())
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

    pub fn figures(&self) -> Figures {
        Figures {
            positions: self.sequencer.positions(),
            messages_per_second: self.rate.last.0,
            bytes_per_second: self.rate.last.1,
            log_bytes: self.sequencer.log_bytes(),
            ring: self.ring.figures(),
            publishers: self.roster.publisher_figures(&self.sequencer),
            subscribers: self.roster.subscriber_figures(&self.sequencer, *self.visible.borrow()),
            disconnects: self.roster.disconnects(),
            groups: self.sequencer.groups().take(MAX_LISTED_GROUPS).collect(),
        }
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

/// Messages and bytes a second.
#[derive(Default)]
struct Rate {
    since: Duration,
    counted: (u64, u64),
    last: (u64, u64),
}

impl Rate {
    fn count(&mut self, messages: u64, bytes: u64) {
        self.counted = (self.counted.0 + messages, self.counted.1 + bytes);
    }

    fn tick(&mut self, uptime: Duration) {
        let seconds = (uptime - self.since).as_secs_f64();
        if seconds >= 1.0 {
            let per_second = |count: u64| (count as f64 / seconds).round() as u64;
            let last = (per_second(self.counted.0), per_second(self.counted.1));
            *self = Self { since: uptime, counted: (0, 0), last };
        }
    }
}
