//! Routes between networks, as a state machine with no sockets and no clock.
//!
//! A daemon with a link is a *router*. Messages come and go by *edges*: its links, and its own
//! network, on which every daemon asks each router for what its programs want.
//!
//! | Step | Where |
//! |---|---|
//! | Wants travel towards the senders, narrowed by each link | `interest`, `wishes` |
//! | A router cuts what it hears into pieces for each edge | `outlet`, `sieve` |
//! | A link keeps its pieces until they are confirmed | `link`, `backlog` |
//! | The other end knows which of its wants the whole path had applied | `inlet` |
//! | Each daemon makes one flow of the paths from a source, to deliver and pass on | `paths`, `flow` |
//! | A loss that cannot be counted is told behind all that came before it | `doubts` |
//! | A new listener begins once that includes its own | `gate` |
//! | Replies go back by every edge that their requester has been heard on | `direct` |
//!
//! `lan` and `links` take the input of the two kinds of edge.

mod backlog;
mod direct;
mod doubts;
mod flow;
mod gate;
mod inlet;
mod interest;
mod lan;
mod link;
mod links;
mod merge;
mod outlet;
mod paths;
mod recent;
mod sieve;
mod subjects;
mod wishes;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_runtime::config::bus::BusSettings;

use self::direct::Direct;
use self::doubts::Doubts;
use self::gate::Gate;
use self::lan::Lan;
use self::link::Link;
pub use self::link::{Outgoing, Shared};
pub use self::links::Breach;
use self::merge::Merge;
use self::sieve::Sieve;
pub use self::subjects::Terms;
use crate::clients::{Clients, Hearers};

/// A way in, named by the daemon at its other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Link(DaemonId),
    Lan(DaemonId),
}

/// What the rest of the daemon is to do, in order.
pub(crate) enum Action {
    Deliver {
        bus_batch: BusBatch,
        is_direct: bool,
        hearers: Hearers,
    },
    Lose {
        source: DaemonId,
        count: Option<u64>,
        is_direct: bool,
    },
    /// A carrier, for one daemon of this network or for all.
    Send(Option<DaemonId>, BusBatch),
}

pub struct Routes {
    id: DaemonId,
    /// How long a link's backlog is kept, and its session too, and how much all of them may keep.
    reliability: Duration,
    reliability_bytes: usize,
    links: BTreeMap<DaemonId, Link>,
    lan: Lan,
    merge: Merge,
    direct: Direct,
    gate: Gate,
    /// How often it has worked out its wants.
    round: u64,
    /// The reports of unknown losses that have passed lately, and how many this daemon has made.
    doubts: Doubts,
    doubts_made: u64,
    /// The clients' count of changes, now and when wants were last worked out.
    changes: (u64, u64),
    /// Whether anything else has changed since, and when they may next be worked out.
    is_stirred: bool,
    rested: Duration,
    /// Nothing else is due before this.
    due: Option<Duration>,
    pub(crate) sieve: Sieve,
    pub(crate) actions: VecDeque<Action>,
}

impl Routes {
    pub(crate) fn new(id: DaemonId) -> Self {
        let mut routes = Self {
            id,
            reliability: Duration::ZERO,
            reliability_bytes: 0,
            links: BTreeMap::new(),
            lan: Lan::default(),
            merge: Merge::default(),
            direct: Direct::default(),
            gate: Gate::default(),
            round: 0,
            doubts: Doubts::default(),
            doubts_made: 0,
            changes: (0, 0),
            is_stirred: false,
            rested: Duration::ZERO,
            due: None,
            sieve: Sieve::default(),
            actions: VecDeque::new(),
        };
        routes.set_limits(&BusSettings::default());
        routes
    }

    pub fn set_limits(&mut self, settings: &BusSettings) {
        self.reliability = settings.reliability;
        self.reliability_bytes = settings.reliability_bytes.try_into().unwrap_or(usize::MAX);
    }

    /// Takes note of whether the programs' filters have changed. Call it before any other input.
    pub(crate) fn watch(&mut self, clients: &Clients) {
        self.changes.0 = clients.changes;
    }

    /// Whether the edges may not have been asked for all that is wanted.
    fn is_stale(&self) -> bool {
        self.is_stirred || self.changes.0 != self.changes.1
    }

    /// When [`Self::advance`] is next needed.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let has_edges = !self.links.is_empty() || self.lan.has_edges();
        let wishes = (has_edges && self.is_stale()).then_some(self.rested);
        [wishes, self.due].into_iter().flatten().min()
    }

    pub(crate) fn advance(&mut self, clients: &Clients, now: Duration) {
        if self.due.take_if(|due| *due <= now).is_some() {
            self.expire(now);
            self.beacon(now);
            self.take_over(now);
        }
        if self.is_stale() && now >= self.rested {
            self.rested = now + self.work_out_wants(clients);
            (self.changes.1, self.is_stirred) = (self.changes.0, false);
        }
    }

    fn set_due(&mut self, time: Option<Duration>) {
        self.due = [self.due, time].into_iter().flatten().min();
    }
}
