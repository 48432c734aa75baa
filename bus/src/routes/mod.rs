//! Routing between networks, as a state machine with no sockets and no clock.
//!
//! A daemon with a link is a *router*. Messages come and go by *edges*: a daemon's links, and its
//! own network (the LAN). A daemon's *interest* is the filters that it asks an edge for. Messages
//! cross an edge in *fragments*, each of which is the wanted part of one batch and has its source's
//! message numbers. A *lane* names the set of subjects that a path allows.
//!
//! | Step | Where |
//! |---|---|
//! | Interest travels towards the senders, narrowed by each link | `interest_propagation` |
//! | A router makes a fragment of each batch for each edge | `egress`, `subject_filter` |
//! | A link keeps its fragments until they are confirmed | `link_session`, `backlog` |
//! | The other end works out which of its interest the whole path had applied | `ingress` |
//! | Copies from several paths become one ordered sequence | `path_selector`, `forwarding` |
//! | A loss of unknown size is reported behind all that came before it | `loss_reports` |
//! | A new subscriber begins once the whole path has applied its interest | `interest_history` |
//! | Replies go back by every edge that their requester has been heard on | `direct` |
//!
//! `lan` and `link_events` handle the input from the two kinds of edge.

mod backlog;
mod direct;
mod egress;
mod forwarding;
mod ingress;
mod interest;
mod interest_history;
mod interest_propagation;
mod lan;
mod link_events;
mod link_policy;
mod link_session;
mod loss_reports;
mod path_selector;
mod path_table;
mod subject_filter;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::route::{FragmentContent, RouteFragment};
use tp_runtime::config::bus::BusSettings;

use self::direct::Direct;
use self::interest_history::InterestHistory;
use self::lan::Lan;
pub use self::link_events::LinkError;
pub use self::link_policy::LinkPolicy;
use self::link_session::LinkSession;
pub use self::link_session::{LinkHandle, Outgoing};
use self::loss_reports::LossReports;
use self::path_table::PathTable;
use self::subject_filter::SubjectFilter;
use crate::clients::{Clients, Recipients};

/// A link or the LAN, with the daemon at its other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Edge {
    Link(DaemonId),
    Lan(DaemonId),
}

/// What the rest of the daemon is to do, in order.
pub(crate) enum Action {
    Deliver {
        source: DaemonId,
        batch: BusBatch,
        is_direct: bool,
        recipients: Recipients,
    },
    Lose {
        source: DaemonId,
        count: Option<u64>,
        is_direct: bool,
    },
    /// Send a carrier batch, which wraps route traffic, to one daemon of this network or to all.
    Send(Option<DaemonId>, BusBatch),
}

#[derive(Default)]
pub struct Routes {
    id: DaemonId,
    /// How long a link's backlog is kept, and its session too, and how much all of them may keep.
    reliability: Duration,
    reliability_bytes: usize,
    links: BTreeMap<DaemonId, LinkSession>,
    lan: Lan,
    paths: PathTable,
    direct: Direct,
    history: InterestHistory,
    /// How many rounds of interest propagation have run.
    round: u64,
    /// The reports of unknown losses that have passed lately, and how many this daemon has made.
    loss_reports: LossReports,
    loss_reports_made: u64,
    /// The clients' count of filter changes, now and at the last round.
    changes: (u64, u64),
    /// Whether anything else has changed since the last round, and when the next may run.
    is_dirty: bool,
    next_round: Duration,
    /// Nothing else is due before this.
    due: Option<Duration>,
    pub(crate) subject_filter: SubjectFilter,
    pub(crate) actions: VecDeque<Action>,
}

impl Routes {
    pub(crate) fn new(id: DaemonId) -> Self {
        let mut routes = Self { id, ..Self::default() };
        routes.set_limits(&BusSettings::default());
        routes
    }

    pub fn set_limits(&mut self, settings: &BusSettings) {
        self.reliability = settings.reliability;
        self.reliability_bytes = settings.reliability_bytes.try_into().unwrap_or(usize::MAX);
    }

    /// Records whether the programs' filters have changed. Call it before any other input.
    pub(crate) fn watch(&mut self, clients: &Clients) {
        self.changes.0 = clients.changes;
    }

    /// Whether a message could leave this daemon by a link.
    pub(crate) fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    /// Whether the edges may not have been asked for all that is wanted.
    fn is_stale(&self) -> bool {
        self.is_dirty || self.changes.0 != self.changes.1
    }

    /// When [`Self::advance`] is next needed.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let has_edges = !self.links.is_empty() || self.lan.has_edges();
        let subscriptions = (has_edges && self.is_stale()).then_some(self.next_round);
        [subscriptions, self.due].into_iter().flatten().min()
    }

    pub(crate) fn advance(&mut self, clients: &Clients, now: Duration) {
        if self.due.take_if(|due| *due <= now).is_some() {
            self.expire(now);
            self.beacon(now);
            self.take_over(now);
        }
        if self.is_stale() && now >= self.next_round {
            self.next_round = now + self.propagate_interest(clients);
            (self.changes.1, self.is_dirty) = (self.changes.0, false);
        }
    }

    /// Tells the local subscribers that messages which `source` sent to everyone are missing.
    fn lose(&mut self, source: DaemonId, count: Option<u64>) {
        self.actions.push_back(Action::Lose { source, count, is_direct: false });
    }

    fn set_due(&mut self, time: Option<Duration>) {
        self.due = [self.due, time].into_iter().flatten().min();
    }
}

/// Makes a fragment for everyone, which has passed no router yet.
fn new_fragment(source: DaemonId, numbers: Range<u64>, content: FragmentContent) -> RouteFragment {
    let (Range { start: from, end }, trail) = (numbers, Vec::new());
    RouteFragment { source, to: None, lane: 0, from, end, since: 0, round: 0, trail, content }
}
