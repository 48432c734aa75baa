//! Tracks the connected subscribers. One that reconnects replaces its entry and
//! fences the old connection, which may have bytes in flight.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use tp_log::Sequencer;
use tp_proto::admin::NameStats;
use tp_proto::position::Cursor;
use tp_proto::stats::{Source, SubscriberStats};
use tp_proto::wire::{Code, PEER_TIMEOUT, Refusal};

use crate::connection::peer::Peer;
use crate::subscriber::session::SubscriberSession;

/// The limit on connections bounds these tables.
#[derive(Default)]
pub(crate) struct Connections {
    subscribers: HashMap<u64, Arc<SubscriberSession>>,
    names: HashMap<String, Arc<SubscriberSession>>,
    disconnects: u64,
}

impl Connections {
    /// Whether `peer` may take the place of any subscriber that has this id.
    pub fn check_subscription(&self, id: u64, peer: &Peer) -> Result<(), Refusal> {
        peer.check_same_user(self.subscribers.get(&id).map(|session| &session.peer), "subscription")
    }

    /// Checks that a subscription may use a name. A name can be taken from a subscriber that has
    /// gone silent, as behind a half-open socket.
    pub fn check_name(&self, name: &str, subscription: u64, peer: &Peer) -> Result<(), Refusal> {
        let Some(user) = self.names.get(name) else { return Ok(()) };
        if user.id == subscription || user.state().last_heard.elapsed() >= PEER_TIMEOUT {
            return Ok(());
        }
        let holder = match peer.grant.sees_client(&user.peer.grant.user) {
            true => format!("{} at {}", user.peer.name, user.peer.address),
            false => "another user".to_owned(),
        };
        Err(Code::IN_USE.because(format!(
            "the name {name:?} is in use by {holder}; stop that subscriber, or use another name"
        )))
    }

    pub fn add_subscriber(&mut self, session: Arc<SubscriberSession>) {
        if !self.subscribers.contains_key(&session.id) {
            session.peer.log_connection("subscriber");
        }
        if let Some(old) = self.subscribers.insert(session.id, session.clone()) {
            let mut state = session.state_mut();
            state.disconnects = state.disconnects.max(old.state().disconnects);
            old.peer.fence.notify_one();
        }
        if let Some(old) =
            session.given_name.clone().and_then(|name| self.names.insert(name, session))
        {
            old.peer.fence.notify_one();
        }
    }

    /// Returns the name that this leaves free, if any.
    pub fn remove_subscriber<'a>(
        &mut self,
        session: &'a Arc<SubscriberSession>,
    ) -> Option<&'a String> {
        if remove_own(&mut self.subscribers, &session.id, session) {
            let Peer { name, address, .. } = &session.peer;
            tracing::info!(client = name, %address, "a subscriber has left");
        }
        session.given_name.as_ref().filter(|name| remove_own(&mut self.names, *name, session))
    }

    /// Cuts off every subscriber that a purge has left behind.
    pub fn purged(&mut self, ring_start: Cursor) {
        let overtaken = self.subscribers.values().filter(|it| cut_off_if_overtaken(it, ring_start));
        self.disconnects += overtaken.count() as u64;
    }

    /// Cuts a subscriber off from the ring, if that now starts beyond it.
    pub fn check_overtaken(&mut self, session: &SubscriberSession, ring_start: Cursor) {
        self.disconnects += u64::from(cut_off_if_overtaken(session, ring_start));
    }

    pub fn has_conflating(&self) -> bool {
        self.subscribers.values().any(|session| session.state().source == Source::Conflated)
    }

    pub fn disconnects(&self) -> u64 {
        self.disconnects
    }

    /// Those that are connected, and the named ones that are away.
    pub fn subscriber_stats(&self, sequencer: &Sequencer, end: Cursor) -> Vec<SubscriberStats> {
        let away = |named: NameStats| SubscriberStats {
            name: named.name,
            user: None,
            address: String::new(),
            position: named.next.before(),
            committed: Some(named.next.before()),
            lag: named.lag,
            lag_known: true,
            source: Source::Away,
            direct: false,
            disconnects: 0,
        };
        let mut stats: Vec<_> = (self.subscribers.values())
            .map(|session| session.stats(sequencer, end))
            .chain(sequencer.names(end).filter(|named| !named.connected).map(away))
            .collect();
        stats.sort_by_cached_key(|it| (Reverse(it.severity()), it.name.clone()));
        stats
    }
}

fn cut_off_if_overtaken(session: &SubscriberSession, ring_start: Cursor) -> bool {
    let mut state = session.state_mut();
    let reads_ring = matches!(state.source, Source::Live | Source::Ring) && !state.is_waiting;
    if !reads_ring || state.cursor >= ring_start {
        return false;
    }
    (state.source, state.overtaken) = (Source::Disk, true);
    state.disconnects = state.disconnects.saturating_add(1);
    session.cut_off.notify_waiters();
    tracing::warn!(
        subscriber = session.name(),
        address = %session.peer.address,
        position = state.cursor.next.get(),
        "disconnected a slow subscriber from the live feed; it will replay from disk"
    );
    true
}

fn remove_own<K: Hash + Eq, V>(table: &mut HashMap<K, Arc<V>>, key: &K, own: &Arc<V>) -> bool {
    table.get(key).is_some_and(|held| Arc::ptr_eq(held, own)) && table.remove(key).is_some()
}
