//! Holds what the worker knows about one connected subscriber: how far it has been sent, how far it
//! says it has got, and where its records come from.

use atomic_refcell::{AtomicRef, AtomicRefCell, AtomicRefMut};
use tokio::sync::Notify;
use tokio::time::Instant;
use tp_log::Sequencer;
use tp_proto::days::Between;
use tp_proto::position::{Cursor, Position};
use tp_proto::stats::{Source, SubscriberStats};
use tp_proto::wire::Subscription;

use crate::connection::peer::Peer;

pub(crate) struct SubscriberSession {
    pub peer: Peer,
    pub id: u64,
    pub given_name: Option<String>,
    pub between: Option<Between>,
    /// Ends its wait, when a round of the fan-out has something for it.
    pub has_records: Notify,
    /// Interrupts a delivery when it is overtaken, so that purged records are not kept for it.
    pub cut_off: Notify,
    state: AtomicRefCell<SubscriberState>,
}

pub(crate) struct SubscriberState {
    /// How far it has been sent.
    pub cursor: Cursor,
    /// Whether it waits in the fan-out, and so has missed nothing after `cursor` either.
    pub is_waiting: bool,
    /// How far it reports having received, which is further while it reads the files itself.
    pub reported: Cursor,
    /// The end of the last record that it was sent, or has read from the files.
    pub records_end: Position,
    /// The first position that its program has yet to take, if it says.
    pub taken: Option<Position>,
    pub last_heard: Instant,
    pub source: Source,
    pub direct: bool,
    /// Whether a purge of the ring has overtaken it, and it has yet to be told.
    pub overtaken: bool,
    pub disconnects: u64,
}

impl SubscriberState {
    /// Ends any wait, during which nothing up to `passed` matched. Returns whether the cursor moved.
    pub fn stop_waiting_at(&mut self, passed: Cursor) -> bool {
        let has_moved = std::mem::take(&mut self.is_waiting) && passed > self.cursor;
        if has_moved {
            self.cursor = passed;
        }
        has_moved
    }

    /// The first position that its program has yet to take, as far as that is known.
    fn next_untaken(&self, end: Cursor) -> Position {
        let sent = if self.is_waiting { end.next } else { self.cursor.next };
        match self.taken {
            Some(taken) if taken < self.reported.next.max(self.records_end) => taken,
            // It has taken all that it was given, so what its filters have passed over is no lag.
            _ => sent.max(self.reported.next),
        }
    }
}

impl SubscriberSession {
    pub fn new(peer: Peer, subscription: &Subscription, cursor: Cursor, source: Source) -> Self {
        let state = SubscriberState {
            cursor,
            is_waiting: false,
            reported: cursor,
            records_end: Position::FIRST,
            taken: None,
            last_heard: Instant::now(),
            source,
            direct: subscription.direct,
            overtaken: false,
            disconnects: subscription.disconnects,
        };
        let (id, given_name) = (subscription.id, subscription.name.clone());
        let (has_records, cut_off) = Default::default();
        Self {
            peer,
            id,
            given_name,
            between: subscription.between,
            has_records,
            cut_off,
            state: state.into(),
        }
    }

    pub fn state(&self) -> AtomicRef<'_, SubscriberState> {
        self.state.borrow()
    }

    pub fn state_mut(&self) -> AtomicRefMut<'_, SubscriberState> {
        self.state.borrow_mut()
    }

    pub fn cursor(&self) -> Cursor {
        self.state().cursor
    }

    /// What status and the log call it.
    pub fn name(&self) -> &str {
        self.given_name.as_ref().unwrap_or(&self.peer.name)
    }

    pub fn stats(&self, sequencer: &Sequencer, end: Cursor) -> SubscriberStats {
        let state = self.state();
        let next = state.next_untaken(end);
        let committed = self.given_name.as_ref().and_then(|name| sequencer.committed_at(name));
        SubscriberStats {
            name: self.name().to_owned(),
            user: self.peer.grant.user.clone(),
            address: self.peer.address.to_string(),
            position: next.before(),
            committed: committed.map(|cursor| cursor.next.before()),
            lag: end.next.since(next),
            lag_known: state.taken.is_some(),
            source: state.source,
            direct: state.direct,
            disconnects: state.disconnects,
        }
    }
}
