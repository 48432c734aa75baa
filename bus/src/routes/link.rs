//! One link's session, which outlasts its connections.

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
use super::inlet::Inlet;
use super::interest::Heard;
use super::outlet::{Declared, Outlet};
use super::sieve::Sieve;
use super::subjects::{Subjects, Terms};

/// How much goes into one frame. A smaller parcel than the last of these is copied in.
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
    Pieces(Vec<Bytes>),
}

/// What a link shares with the tasks that connect it.
#[derive(Clone, Default)]
pub struct Shared {
    pub counts: Rc<RefCell<LinkCounts>>,
    /// Says that there may be something to send, or an earlier deadline.
    pub wake: Rc<Notify>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Down(Duration),
    /// With whether this end has sent its [`RouteMessage::Resume`].
    Resuming(bool),
    Up,
}

pub(super) struct Link {
    peer: DaemonId,
    pub terms: Terms,
    pub shared: Shared,
    phase: Phase,
    /// This end's session number, and the other's.
    sessions: (u64, Option<u64>),
    pub inlet: Inlet,
    received: u64,
    unconfirmed_bytes: usize,
    receipt_due: Duration,
    pub heard: Heard,
    pub outlet: Outlet,
    pub backlog: Backlog,
    /// The version of the other end's wants that the outlet has, and the round that applied it.
    pub applied: (u64, u64),
    /// The last version that the other end has been told of.
    announced: u64,
    declared: Declared,
}

impl Link {
    pub fn new(peer: DaemonId, session: u64, terms: Terms, shared: Shared) -> Self {
        Self {
            peer,
            outlet: Outlet::new(terms.export.clone()),
            terms,
            shared,
            phase: Phase::Down(Duration::ZERO),
            sessions: (session, None),
            inlet: Inlet::default(),
            received: 0,
            unconfirmed_bytes: 0,
            receipt_due: Duration::ZERO,
            heard: Heard::default(),
            backlog: Backlog::default(),
            applied: (0, 0),
            announced: 0,
            declared: Declared::default(),
        }
    }

    /// What may no longer be exported leaves the backlog too.
    pub fn set_terms(&mut self, terms: Terms, sieve: &mut Sieve) {
        if terms.export.id != self.terms.export.id {
            self.outlet.set_export(terms.export.clone());
            // A lane that stayed wide would have the other end drop a spare path's copies.
            let mut lanes = BTreeMap::new();
            self.backlog.revise(|Entry { piece, lane, .. }| {
                if !is_reply(piece) {
                    piece.content = sieve.allow(&piece.content, &terms.export);
                }
                if let Some(lane) = lane {
                    let narrow = || terms.export.intersect(lane);
                    *lane = lanes.entry(lane.id).or_insert_with(narrow).clone();
                }
            });
        }
        if terms.import.id != self.terms.import.id {
            self.inlet.set_import(&terms.import);
        }
        self.terms = terms;
    }

    pub fn is_up(&self) -> bool {
        self.phase == Phase::Up
    }

    pub fn down_since(&self) -> Option<Duration> {
        if let Phase::Down(since) = self.phase { Some(since) } else { None }
    }

    pub fn handle_connected(&mut self) {
        self.phase = Phase::Resuming(false);
    }

    pub fn handle_disconnected(&mut self, now: Duration) {
        self.phase = Phase::Down(self.down_since().unwrap_or(now));
    }

    /// Whether the other end's [`RouteMessage::Resume`] may come now.
    pub fn is_resuming(&self) -> bool {
        self.phase == Phase::Resuming(true)
    }

    /// Gives the old session, if the other end does not share it.
    pub fn handle_resume(&mut self, theirs: u64, ours: Option<u64>, received: u64) -> Option<Self> {
        let is_shared = ours == Some(self.sessions.0) && self.sessions.1 == Some(theirs);
        let old = (!is_shared).then(|| {
            let new =
                Self::new(self.peer, self.sessions.0, self.terms.clone(), self.shared.clone());
            std::mem::replace(self, new)
        });
        self.backlog.rewind(if is_shared { received } else { 0 });
        self.inlet.tell_again();
        self.inlet.forget_lanes();
        (self.phase, self.sessions.1) = (Phase::Up, Some(theirs));
        (self.announced, self.declared) = (0, Declared::default());
        self.shared.counts.borrow_mut().connections += 1;
        self.shared.wake.notify_one();
        old
    }

    /// Takes note of a frame of pieces.
    pub fn handle_frame(&mut self, total: u64, bytes: usize, now: Duration) {
        (self.received, self.unconfirmed_bytes) = (total, self.unconfirmed_bytes + bytes);
        let due = if self.unconfirmed_bytes >= RECEIPT_BYTES { now } else { now + RECEIPT_TIME };
        if due < self.receipt_due {
            self.receipt_due = due;
            self.shared.wake.notify_one();
        }
    }

    /// Whether a piece has been in the other end's network already.
    pub fn has_seen(&self, piece: &RouteFragment) -> bool {
        let is_there = |id: &DaemonId| *id == self.peer || self.heard.siblings.contains(&id.0);
        is_there(&piece.source) || piece.trail.iter().any(is_there)
    }

    pub fn push(&mut self, piece: RouteFragment, lane: Option<Rc<Subjects>>, now: Duration) {
        self.backlog.push(Entry { piece, lane, queued: now });
        self.shared.wake.notify_one();
    }

    pub fn drop_oldest(&mut self) {
        self.shared.counts.borrow_mut().dropped_messages += self.backlog.drop_oldest();
    }

    /// When it will have something to send, at the latest.
    pub fn deadline(&self) -> Option<Duration> {
        self.is_up().then_some(self.receipt_due)
    }

    pub fn poll_outgoing(&mut self, now: Duration) -> Option<Outgoing> {
        if self.phase == Phase::Resuming(false) {
            self.phase = Phase::Resuming(true);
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
        let word = self
            .inlet
            .poll_wants()
            .map(RouteMessage::InterestUpdate)
            .or_else(|| self.poll_preface());
        word.map(Outgoing::RouteMessage).or_else(|| self.poll_frame())
    }

    /// What must be said before the next frame.
    fn poll_preface(&mut self) -> Option<RouteMessage> {
        let (version, round) = self.applied;
        if std::mem::replace(&mut self.announced, version) != version {
            return Some(RouteMessage::Applied { daemon: self.peer.0, version, round });
        }
        let next: Vec<_> = match self.backlog.losses() {
            Some(losses) => losses.collect(),
            None => self.backlog.unsent().take(1).collect(),
        };
        next.iter().find_map(|it| self.declared.declare(it.piece.lane, it.lane.as_ref()?))
    }

    fn poll_frame(&mut self) -> Option<Outgoing> {
        let (mut bytes, mut messages) = (0, 0);
        let fits = |it: &&Entry| {
            let has_room = bytes == 0 || bytes + it.piece.bytes() <= FRAME_BYTES;
            bytes += it.piece.bytes();
            has_room && it.lane.as_ref().is_none_or(|lane| self.declared.has(it.piece.lane, lane))
        };
        let (entries, is_losses): (Vec<_>, _) = match self.backlog.losses() {
            Some(losses) => (losses.collect(), true),
            None => (self.backlog.unsent().take_while(fits).collect(), false),
        };
        if entries.is_empty() && !is_losses {
            return None;
        }
        let (mut parts, mut run) = (vec![Bytes::new()], Vec::new());
        for Entry { piece, .. } in &entries {
            messages += u64::from(piece.count());
            piece.encode_head(&mut run);
            match piece.bus_batch().map(|it| it.bytes()) {
                Some(large) if large.len() >= COPIED_BYTES => {
                    parts.extend([std::mem::take(&mut run).into(), large.clone()]);
                }
                small => run.extend_from_slice(small.map_or(&[], |it| it)),
            }
        }
        parts.push(run.into());
        let total = self.backlog.mark_sent(if is_losses { 0 } else { entries.len() });
        parts[0] = Bytes::copy_from_slice(&total.to_le_bytes());
        self.shared.counts.borrow_mut().sent_messages += messages;
        Some(Outgoing::Pieces(parts))
    }

    pub fn counts(&self) -> LinkCounts {
        LinkCounts {
            backlog_messages: self.backlog.messages,
            backlog_bytes: self.backlog.bytes as u64,
            exported_filters: self.outlet.filters() as u64,
            imported_filters: self.inlet.filters as u64,
            ..*self.shared.counts.borrow()
        }
    }
}

/// A reply needs nobody's leave, since only one who got the request can send it.
pub(super) fn is_reply(piece: &RouteFragment) -> bool {
    piece.to.is_some() && piece.bus_batch().is_none_or(|it| it.addressee().is_none())
}
