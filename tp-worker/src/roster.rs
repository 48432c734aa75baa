//! Who is connected. A client that connects again takes over its seat, and so fences the old
//! connection, which may still have bytes on their way.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::sync::Notify;
use tp_log::Sequencer;
use tp_proto::position::{Cursor, Position, PublisherId};
use tp_proto::status::{PublisherFigures, Source, SubscriberFigures};
use tp_proto::wire::{Code, Refusal};

/// The other end of one connection.
pub(crate) struct Peer {
    /// What it calls itself.
    pub name: String,
    pub address: SocketAddr,
    fence: Notify,
}

impl Peer {
    pub fn new(name: String, address: SocketAddr) -> Self {
        Self { name, address, fence: Notify::new() }
    }

    /// Resolves once another connection has taken over. It must be polled before anything that
    /// reads the connection.
    pub async fn fenced(&self) -> Refusal {
        self.fence.notified().await;
        Code::TRY_AGAIN.because("the same client has connected again")
    }
}

/// A connected subscriber.
pub(crate) struct Seat {
    pub peer: Peer,
    /// How far it has been sent.
    pub cursor: Cell<Cursor>,
    /// How far it says that it has got, which is further while it reads the files itself.
    pub reported: Cell<Cursor>,
    pub source: Cell<Source>,
    pub direct: Cell<bool>,
    /// Whether it has been overtaken, and not yet told.
    pub overtaken: Cell<bool>,
    /// Interrupts a delivery when it is overtaken, so that purged records are not kept for it.
    pub cut_off: Notify,
    disconnects: Cell<u64>,
}

impl Seat {
    pub fn new(peer: Peer, cursor: Cursor, source: Source, direct: bool) -> Self {
        Self {
            peer,
            cursor: cursor.into(),
            reported: cursor.into(),
            source: source.into(),
            direct: direct.into(),
            overtaken: false.into(),
            cut_off: Notify::new(),
            disconnects: 0.into(),
        }
    }

    fn next(&self) -> Position {
        self.cursor.get().max(self.reported.get()).next
    }

    /// Cuts it off from the ring, if that now starts beyond it.
    pub fn check_overtaken(&self, ring_start: Cursor) {
        let cursor = self.cursor.get();
        if cursor < ring_start && self.source.replace(Source::Disk) != Source::Disk {
            self.overtaken.set(true);
            self.cut_off.notify_waiters();
            self.disconnects.update(|count| count + 1);
            tracing::warn!(
                subscriber = self.peer.name,
                address = %self.peer.address,
                position = cursor.next.get(),
                "disconnected a slow subscriber from the live feed; it will replay from disk"
            );
        }
    }
}

/// The limit on connections bounds both tables.
#[derive(Default)]
pub(crate) struct Roster {
    publishers: HashMap<PublisherId, Rc<Peer>>,
    subscribers: HashMap<u64, Rc<Seat>>,
}

impl Roster {
    pub fn seat_publisher(&mut self, id: PublisherId, peer: Rc<Peer>) {
        if let Some(old) = self.publishers.insert(id, peer) {
            old.fence.notify_one();
        }
    }

    /// Gives whether the seat was still this connection's.
    pub fn unseat_publisher(&mut self, id: PublisherId, peer: &Rc<Peer>) -> bool {
        remove_own(&mut self.publishers, id, peer)
    }

    pub fn seat_subscriber(&mut self, id: u64, seat: Rc<Seat>) {
        if let Some(old) = self.subscribers.insert(id, seat.clone()) {
            seat.disconnects.set(old.disconnects.get());
            old.peer.fence.notify_one();
        }
    }

    pub fn unseat_subscriber(&mut self, id: u64, seat: &Rc<Seat>) {
        remove_own(&mut self.subscribers, id, seat);
    }

    pub fn subscribers(&self) -> impl Iterator<Item = &Rc<Seat>> {
        self.subscribers.values()
    }

    pub fn publisher_figures(&self, sequencer: &Sequencer) -> Vec<PublisherFigures> {
        let describe = |(&id, peer): (&PublisherId, &Rc<Peer>)| PublisherFigures {
            name: peer.name.clone(),
            address: peer.address.to_string(),
            stored: sequencer.tally(id).unwrap_or_default().stored,
        };
        let mut figures: Vec<_> = self.publishers.iter().map(describe).collect();
        figures.sort_by(|a, b| (&a.name, &a.address).cmp(&(&b.name, &b.address)));
        figures
    }

    pub fn subscriber_figures(&self, end: Cursor) -> Vec<SubscriberFigures> {
        let describe = |seat: &Rc<Seat>| SubscriberFigures {
            name: seat.peer.name.clone(),
            address: seat.peer.address.to_string(),
            position: seat.next().before(),
            lag: end.next.since(seat.next()),
            source: seat.source.get(),
            direct: seat.direct.get(),
            disconnects: seat.disconnects.get(),
        };
        let mut figures: Vec<_> = self.subscribers().map(describe).collect();
        figures.sort_by_cached_key(|it| (Reverse(it.lag), it.name.clone()));
        figures
    }
}

fn remove_own<K: Hash + Eq, V>(table: &mut HashMap<K, Rc<V>>, key: K, own: &Rc<V>) -> bool {
    table.get(&key).is_some_and(|held| Rc::ptr_eq(held, own)) && table.remove(&key).is_some()
}
