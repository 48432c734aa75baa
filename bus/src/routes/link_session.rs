//! The state of one link, which outlasts its TCP connections: resuming after a reconnect,
//! confirming what is received, and packing the backlog into frames.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{RouteFragment, RouteMessage};
use tp_proto::bus::stats::LinkCounts;
use tp_proto::wire::HEARTBEAT;

use super::backlog::{Backlog, Entry};
use super::egress::{DeclaredLanes, Egress};
use super::ingress::Ingress;
use super::interest::RemoteInterest;
use super::link_policy::LinkPolicy;
use super::subject_filter::SubjectFilter;
use crate::subject_set::SubjectSet;

/// How much goes into one frame, and the size below which a batch is copied in and not shared.
const FRAME_BYTES: usize = 256 << 10;
const COPIED_BYTES: usize = 2 << 10;

/// What has been received is confirmed after this time, or this much.
const RECEIPT_TIME: Duration = Duration::from_millis(50);
const RECEIPT_BYTES: usize = 1 << 20;

/// What a connection is to send next.
#[derive(Debug)]
pub enum Outgoing {
    RouteMessage(RouteMessage),
    /// The parts of one frame.
    Fragments(Vec<Bytes>),
}

/// What a link shares with the tasks that connect it.
#[derive(Clone, Default)]
pub struct LinkHandle {
    pub counts: Rc<RefCell<LinkCounts>>,
    /// Says that there may be something to send, or an earlier deadline.
    pub wake: Rc<Notify>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    Down(Duration),
    #[default]
    Connected,
    /// This end has sent its [`RouteMessage::Resume`].
    Resuming,
    Up,
}

#[derive(Default)]
pub(super) struct LinkSession {
    peer: DaemonId,
    pub policy: LinkPolicy,
    pub handle: LinkHandle,
    phase: Phase,
    /// This end's session number, and the other's.
    sessions: (u64, Option<u64>),
    pub ingress: Ingress,
    received: u64,
    unconfirmed_bytes: usize,
    pub receipt_due: Duration,
    pub remote: RemoteInterest,
    pub egress: Egress,
    pub backlog: Backlog,
    /// The version of the other end's interest that the egress has, and the round that applied it.
    pub applied: (u64, u64),
    /// The last version that the other end has been told of.
    announced: u64,
    declared: DeclaredLanes,
}

impl LinkSession {
    pub fn new(peer: DaemonId, session: u64, policy: LinkPolicy, handle: LinkHandle) -> Self {
        let egress = Egress::new(policy.export.clone());
        Self { peer, egress, policy, handle, sessions: (session, None), ..Self::default() }
    }

    /// What may no longer be exported leaves the backlog too.
    pub fn set_policy(&mut self, policy: LinkPolicy, subject_filter: &mut SubjectFilter) {
        if policy.export.id != self.policy.export.id {
            self.egress.set_export(policy.export.clone());
            // A lane that stayed wide would have the other end drop a spare path's copies.
            let mut lanes = BTreeMap::new();
            self.backlog.revise(|Entry { fragment, lane, .. }| {
                fragment.content = subject_filter.select_allowed(fragment, &policy.export);
                if let Some(lane) = lane {
                    let narrow = || policy.export.intersect(lane);
                    *lane = lanes.entry(lane.id).or_insert_with(narrow).clone();
                }
            });
        }
        if policy.import.id != self.policy.import.id {
            self.ingress.set_import(&policy.import);
        }
        self.policy = policy;
    }

    pub fn is_up(&self) -> bool {
        self.phase == Phase::Up
    }

    pub fn down_since(&self) -> Option<Duration> {
        if let Phase::Down(since) = self.phase { Some(since) } else { None }
    }

    pub fn handle_connected(&mut self) {
        self.phase = Phase::Connected;
    }

    pub fn handle_disconnected(&mut self, now: Duration) {
        self.phase = Phase::Down(self.down_since().unwrap_or(now));
    }

    /// Whether the other end's [`RouteMessage::Resume`] may come now.
    pub fn is_resuming(&self) -> bool {
        self.phase == Phase::Resuming
    }

    /// Returns the old session, if the other end does not share it.
    pub fn handle_resume(&mut self, theirs: u64, ours: Option<u64>, received: u64) -> Option<Self> {
        let is_shared = ours == Some(self.sessions.0) && self.sessions.1 == Some(theirs);
        let old = (!is_shared).then(|| {
            let new =
                Self::new(self.peer, self.sessions.0, self.policy.clone(), self.handle.clone());
            std::mem::replace(self, new)
        });
        self.backlog.rewind(if is_shared { received } else { 0 });
        self.ingress.resend_all();
        self.ingress.forget_lanes();
        (self.phase, self.sessions.1) = (Phase::Up, Some(theirs));
        (self.announced, self.declared) = (0, DeclaredLanes::default());
        self.handle.counts.borrow_mut().connections += 1;
        self.handle.wake.notify_one();
        old
    }

    pub fn handle_frame(&mut self, total: u64, bytes: usize, now: Duration) {
        (self.received, self.unconfirmed_bytes) = (total, self.unconfirmed_bytes + bytes);
        let due = if self.unconfirmed_bytes >= RECEIPT_BYTES { now } else { now + RECEIPT_TIME };
        if due < self.receipt_due {
            self.receipt_due = due;
            self.handle.wake.notify_one();
        }
    }

    /// Whether a fragment has been in the other end's network already.
    pub fn has_seen(&self, fragment: &RouteFragment) -> bool {
        let is_there = |id: &DaemonId| *id == self.peer || self.remote.siblings.contains(&id.0);
        is_there(&fragment.source) || fragment.trail.iter().any(is_there)
    }

    pub fn push(&mut self, fragment: RouteFragment, lane: Option<Rc<SubjectSet>>, now: Duration) {
        self.backlog.push(Entry { fragment, lane, queued: now });
        self.handle.wake.notify_one();
    }

    pub fn drop_oldest(&mut self) {
        self.handle.counts.borrow_mut().dropped_messages += self.backlog.drop_oldest();
    }

    pub fn poll_outgoing(&mut self, now: Duration) -> Option<Outgoing> {
        if self.phase == Phase::Connected {
            self.phase = Phase::Resuming;
            let ((mine, yours), received) = (self.sessions, self.received);
            return Some(Outgoing::RouteMessage(RouteMessage::Resume { mine, yours, received }));
        }
        if !self.is_up() {
            return None;
        }
        if now >= self.receipt_due {
            (self.receipt_due, self.unconfirmed_bytes) = (now + HEARTBEAT, 0);
            return Some(Outgoing::RouteMessage(RouteMessage::Received(self.received)));
        }
        let update = self.ingress.poll_update().map(RouteMessage::InterestUpdate);
        let message = update.or_else(|| self.poll_preface());
        message.map(Outgoing::RouteMessage).or_else(|| self.poll_frame())
    }

    /// A route message that must be sent before the next frame.
    fn poll_preface(&mut self) -> Option<RouteMessage> {
        let (version, round) = self.applied;
        if std::mem::replace(&mut self.announced, version) != version {
            return Some(RouteMessage::Applied { daemon: self.peer.0, version, round });
        }
        let next: Vec<_> = match self.backlog.losses() {
            Some(losses) => losses.collect(),
            None => self.backlog.unsent().take(1).collect(),
        };
        next.iter().find_map(|it| self.declared.declare(it.fragment.lane, it.lane.as_ref()?))
    }

    fn poll_frame(&mut self) -> Option<Outgoing> {
        let (mut bytes, mut messages) = (0, 0);
        let fits = |it: &&Entry| {
            let has_room = bytes == 0 || bytes + it.fragment.bytes() <= FRAME_BYTES;
            bytes += it.fragment.bytes();
            has_room
                && it.lane.as_ref().is_none_or(|lane| self.declared.has(it.fragment.lane, lane))
        };
        let (entries, is_losses): (Vec<_>, _) = match self.backlog.losses() {
            Some(losses) => (losses.collect(), true),
            None => (self.backlog.unsent().take_while(fits).collect(), false),
        };
        if entries.is_empty() && !is_losses {
            return None;
        }
        let (mut parts, mut run) = (vec![Bytes::new()], Vec::new());
        for Entry { fragment, .. } in &entries {
            messages += u64::from(fragment.count());
            fragment.encode_head(&mut run);
            match fragment.bus_batch().map(|it| it.bytes()) {
                Some(large) if large.len() >= COPIED_BYTES => {
                    parts.extend([std::mem::take(&mut run).into(), large.clone()]);
                }
                small => run.extend_from_slice(small.map_or(&[], |it| it)),
            }
        }
        parts.push(run.into());
        let total = self.backlog.mark_sent(if is_losses { 0 } else { entries.len() });
        parts[0] = Bytes::copy_from_slice(&total.to_le_bytes());
        self.handle.counts.borrow_mut().sent_messages += messages;
        Some(Outgoing::Fragments(parts))
    }

    pub fn counts(&self) -> LinkCounts {
        LinkCounts {
            backlog_messages: self.backlog.messages,
            backlog_bytes: self.backlog.bytes as u64,
            exported_filters: self.egress.filters() as u64,
            imported_filters: self.ingress.filters as u64,
            ..*self.handle.counts.borrow()
        }
    }
}
