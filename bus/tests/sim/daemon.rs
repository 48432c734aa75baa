//! One daemon on a simulated host: the protocol, and the programs that publish through it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddrV4;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tp_bus::protocol::{Event, HELD_BYTES, Protocol, Settings, Transmit};
use tp_proto::batch::{BatchBuilder, Encoding, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::datagram::{self, Body};
use tp_proto::bus::stats::NetworkStats;
use tp_proto::bus::{DaemonId, Inbox};
use tp_proto::time::Timestamp;

use crate::audit::Audit;
use crate::network::{Datagram, Node};

/// Batches that a program hands in as fast as there is room.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub to: Option<DaemonId>,
    pub batches: u64,
    /// In each batch.
    pub messages: u16,
    pub payload_bytes: usize,
}

impl Load {
    /// For everyone, with one message in each batch.
    pub fn new(batches: u64, payload_bytes: usize) -> Self {
        Self { to: None, batches, messages: 1, payload_bytes }
    }

    /// Each message has its number as its id, and a payload that differs from place to place.
    pub fn bus_batch(self, first: u64) -> BusBatch {
        let inbox = |daemon| Inbox { daemon, secret: 1, request: 1 }.to_string();
        let (topic, mut builder) = (self.to.map_or("A.B".into(), inbox), BatchBuilder::default());
        let mut payload = vec![0; self.payload_bytes];
        for id in first..first + u64::from(self.messages) {
            for (index, chunk) in payload.chunks_mut(200).enumerate() {
                chunk[0] = (id + index as u64) as u8;
            }
            let (topic, time, payload) = (topic.as_bytes(), Timestamp::from_nanos(0), &payload);
            let entry = Entry { topic, origin: b"sim", id, time, encoding: Encoding::RAW, payload };
            builder.push(&entry).unwrap();
        }
        BusBatch::new(self.messages, None, &builder.finish().0)
    }
}

pub struct Daemon {
    pub id: DaemonId,
    pub protocol: Protocol,
    pub loads: VecDeque<Load>,
    /// All but its batches, with their times.
    pub events: Vec<(Duration, Event)>,
    pub is_stopping: bool,
    started: Duration,
    audit: Rc<RefCell<Audit>>,
}

impl Daemon {
    pub fn new(seed: u64, settings: Settings, audit: Rc<RefCell<Audit>>, now: Duration) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let id = DaemonId(random.u64(1..));
        let protocol = Protocol::new(id, settings, [random.u64(..), random.u64(..)]);
        audit.borrow_mut().start(id, now);
        let (loads, events) = Default::default();
        Self { id, protocol, loads, events, is_stopping: false, started: now, audit }
    }

    pub fn stop(&mut self, now: Duration) {
        self.protocol.stop(now - self.started);
        self.is_stopping = true;
    }

    pub fn is_finished(&self, now: Duration) -> bool {
        self.protocol.is_finished(now - self.started)
    }

    pub fn stats(&self, now: Duration) -> NetworkStats {
        self.protocol.stats(now - self.started)
    }

    fn may_publish(&self) -> bool {
        !self.loads.is_empty() && self.protocol.has_room()
    }

    fn publish(&mut self, now: Duration) {
        let (mut audit, load) = (self.audit.borrow_mut(), &mut self.loads[0]);
        let bus_batch = load.bus_batch(audit.published(self.id, load.to));
        let is_taken = self.protocol.publish(load.to, bus_batch.clone(), now - self.started);
        if is_taken {
            audit.publish(self.id, load.to, &bus_batch, now);
        }
        load.batches -= 1;
        if load.batches == 0 || !is_taken {
            self.loads.pop_front();
        }
    }
}

/// Sends each datagram that the protocol has ready.
pub fn send_all(protocol: &mut Protocol, send: &mut dyn FnMut(SocketAddrV4, Bytes)) {
    while let Some(Transmit { to, mut bytes, datagram_bytes }) = protocol.poll_transmit() {
        while !bytes.is_empty() {
            send(to, bytes.split_to(bytes.len().min(datagram_bytes)));
        }
    }
}

impl Node for Daemon {
    fn receive(&mut self, it: &Datagram, now: Duration) {
        match datagram::decode(&it.bytes).expect("a daemon sent a malformed datagram") {
            (head, _) if head.to.is_some_and(|to| to != self.id) => {}
            (head, Body::Data(_) | Body::Heartbeat(_)) => {
                self.audit.borrow_mut().hear(self.id, head, now)
            }
            (head, Body::Join(_)) => self.audit.borrow_mut().join(head, now - it.sent),
            _ => {}
        }
        self.protocol.handle_datagram(it.from, &it.bytes, now - self.started);
        assert!(self.protocol.held_bytes() <= HELD_BYTES);
    }

    fn advance(&mut self, now: Duration, send: &mut dyn FnMut(SocketAddrV4, Bytes)) {
        while self.may_publish() {
            self.publish(now);
        }
        self.protocol.advance(now - self.started);
        send_all(&mut self.protocol, send);
        while let Some(event) = self.protocol.poll_event() {
            self.audit.borrow_mut().check(self.id, &event, now);
            if !matches!(event, Event::BusBatch(..)) {
                self.events.push((now, event));
            }
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let due = if self.may_publish() { Some(Duration::ZERO) } else { self.protocol.deadline() };
        due.map(|due| due + self.started)
    }
}
