//! Tracks the connected publishers and subscribers, with each subscriber's position and lag. A
//! client that reconnects replaces its entry and fences the old connection, which may have bytes in
//! flight.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use tokio::sync::Notify;
use tokio::time::Instant;
use tp_log::Sequencer;
use tp_proto::admin::NameStats;
use tp_proto::position::{Cursor, Position, PublisherId};
use tp_proto::stats::{PublisherStats, Source, SubscriberStats};
use tp_proto::wire::{Code, PEER_TIMEOUT, Refusal, Subscription};

use crate::peer::Peer;

pub(crate) struct SubscriberSession {
    pub peer: Peer,
    id: u64,
    name: Option<String>,
    /// How far it has been sent.
    pub cursor: Cell<Cursor>,
    /// How far it reports having received, which is further while it reads the files itself.
    pub reported: Cell<Cursor>,
    /// The end of the last record that it was sent, or has read from the files.
    pub records_end: Cell<Position>,
    /// The first position that its program has yet to take, if it says.
    pub taken: Cell<Option<Position>>,
    pub last_heard: Cell<Instant>,
    pub source: Cell<Source>,
    pub direct: Cell<bool>,
    /// Whether a purge of the ring has overtaken it, and it has yet to be told.
    pub overtaken: Cell<bool>,
    /// Interrupts a delivery when it is overtaken, so that purged records are not kept for it.
    pub cut_off: Notify,
    disconnects: Cell<u64>,
}

impl SubscriberSession {
    pub fn new(peer: Peer, subscription: &Subscription, cursor: Cursor, source: Source) -> Self {
        Self {
            peer,
            id: subscription.id,
            name: subscription.name.clone(),
            cursor: cursor.into(),
            reported: cursor.into(),
            records_end: Position::FIRST.into(),
            taken: None.into(),
            last_heard: Instant::now().into(),
            source: source.into(),
            direct: subscription.direct.into(),
            overtaken: false.into(),
            cut_off: Notify::new(),
            disconnects: subscription.disconnects.into(),
        }
    }

    /// What status and the log call it.
    pub fn name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.peer.name)
    }

    /// The first position that its program has yet to take, as far as that is known.
    fn next_untaken(&self) -> Position {
        let (sent, received) = (self.cursor.get().next, self.reported.get().next);
        match self.taken.get() {
            Some(taken) if taken < received.max(self.records_end.get()) => taken,
            // It has taken all that it was given, so what its filters have passed over is no lag.
            _ => sent.max(received),
        }
    }

    fn stats(&self, sequencer: &Sequencer, end: Cursor) -> SubscriberStats {
        let next = self.next_untaken();
        let committed = self.name.as_ref().and_then(|name| sequencer.committed_at(name));
        SubscriberStats {
            name: self.name().to_owned(),
            user: self.peer.grant.user.clone(),
            address: self.peer.address.to_string(),
            position: next.before(),
            committed: committed.map(|cursor| cursor.next.before()),
            lag: end.next.since(next),
            lag_known: self.taken.get().is_some(),
            source: self.source.get(),
            direct: self.direct.get(),
            disconnects: self.disconnects.get(),
        }
    }
}

/// The limit on connections bounds these tables.
#[derive(Default)]
pub(crate) struct Connections {
    publishers: HashMap<PublisherId, Rc<Peer>>,
    subscribers: HashMap<u64, Rc<SubscriberSession>>,
    names: HashMap<String, Rc<SubscriberSession>>,
    disconnects: Cell<u64>,
}

impl Connections {
    pub fn add_publisher(&mut self, id: PublisherId, peer: Rc<Peer>) -> Result<(), Refusal> {
        peer.check_same_user(self.publishers.get(&id).map(Rc::as_ref), "publisher")?;
        if let Some(old) = self.publishers.insert(id, peer) {
            old.fence.notify_one();
        }
        Ok(())
    }

    pub fn publishers(&self) -> usize {
        self.publishers.len()
    }

    /// Whether `peer` may take the place of any subscriber that has this id.
    pub fn check_subscription(&self, id: u64, peer: &Peer) -> Result<(), Refusal> {
        peer.check_same_user(self.subscribers.get(&id).map(|session| &session.peer), "subscription")
    }

    /// Returns whether the entry was still this connection's.
    pub fn remove_publisher(&mut self, id: PublisherId, peer: &Rc<Peer>) -> bool {
        remove_own(&mut self.publishers, &id, peer)
    }

    /// Checks that a subscription may use a name. A name can be taken from a subscriber that has
    /// gone silent, as behind a half-open socket.
    pub fn check_name(&self, name: &str, subscription: u64, peer: &Peer) -> Result<(), Refusal> {
        let Some(user) = self.names.get(name) else { return Ok(()) };
        if user.id == subscription || user.last_heard.get().elapsed() >= PEER_TIMEOUT {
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

    pub fn add_subscriber(&mut self, session: Rc<SubscriberSession>) {
        if let Some(old) = self.subscribers.insert(session.id, session.clone()) {
            session.disconnects.update(|count| count.max(old.disconnects.get()));
            old.peer.fence.notify_one();
        }
        if let Some(old) = session.name.clone().and_then(|name| self.names.insert(name, session)) {
            old.peer.fence.notify_one();
        }
    }

    /// Returns the name that this leaves free, if any.
    pub fn remove_subscriber<'a>(
        &mut self,
        session: &'a Rc<SubscriberSession>,
    ) -> Option<&'a String> {
        remove_own(&mut self.subscribers, &session.id, session);
        session.name.as_ref().filter(|name| remove_own(&mut self.names, *name, session))
    }

    /// Cuts off every subscriber that a purge has left behind.
    pub fn purged(&self, ring_start: Cursor) {
        self.subscribers.values().for_each(|session| self.check_overtaken(session, ring_start));
    }

    /// Cuts a subscriber off from the ring, if that now starts beyond it.
    pub fn check_overtaken(&self, session: &SubscriberSession, ring_start: Cursor) {
        let cursor = session.cursor.get();
        if cursor < ring_start && matches!(session.source.get(), Source::Live | Source::Ring) {
            session.source.set(Source::Disk);
            session.overtaken.set(true);
            session.cut_off.notify_waiters();
            session.disconnects.update(|count| count.saturating_add(1));
            self.disconnects.update(|count| count + 1);
            tracing::warn!(
                subscriber = session.name(),
                address = %session.peer.address,
                position = cursor.next.get(),
                "disconnected a slow subscriber from the live feed; it will replay from disk"
            );
        }
    }

    pub fn disconnects(&self) -> u64 {
        self.disconnects.get()
    }

    pub fn publisher_stats(&self, sequencer: &Sequencer) -> Vec<PublisherStats> {
        let describe = |(&id, peer): (&PublisherId, &Rc<Peer>)| {
            let tally = sequencer.tally(id).unwrap_or_default();
            PublisherStats {
                name: peer.name.clone(),
                address: peer.address.to_string(),
                stored: tally.stored,
                user: peer.grant.user.clone(),
                duplicates: tally.duplicates,
                group: sequencer.group_of(id).map(|group| group.name.clone()),
            }
        };
        let mut stats: Vec<_> = self.publishers.iter().map(describe).collect();
        stats.sort_by(|a, b| (&a.name, &a.address).cmp(&(&b.name, &b.address)));
        stats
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

fn remove_own<K: Hash + Eq, V>(table: &mut HashMap<K, Rc<V>>, key: &K, own: &Rc<V>) -> bool {
    table.get(key).is_some_and(|held| Rc::ptr_eq(held, own)) && table.remove(key).is_some()
}
