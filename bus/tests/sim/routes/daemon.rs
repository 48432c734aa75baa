//! A daemon whose programs publish, listen and reply.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use tp_bus::parts::{Client, Exchange, NextFrame, Permissions, Routes};
use tp_bus::protocol::{Protocol, Settings};
use tp_proto::batch::{BatchBuilder, BatchDecoder, Encoding, Entry};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::participant::Participant;
use tp_proto::bus::{DaemonId, Inbox};
use tp_proto::time::Timestamp;
use tp_runtime::config::bus::BusSettings;

use crate::daemon::send_all;
use crate::network::{Datagram, Node};

/// What a program has been given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Heard {
    Message { source: DaemonId, id: u64, subject: String },
    Loss(Option<u64>),
}

pub type Log = Rc<RefCell<Vec<Heard>>>;

struct Program {
    log: Log,
    /// Whether it answers each request, with the request's id.
    answers: bool,
    /// For a member of a queue group: how long it takes over a message, and when it will be done.
    work: Option<(Duration, Option<Duration>)>,
}

pub struct Daemon {
    pub id: DaemonId,
    pub exchange: Exchange,
    pub started: Duration,
    programs: BTreeMap<u32, Program>,
    /// When the routes next need a turn.
    due: Option<Duration>,
}

/// Each message has its daemon's id as its origin.
pub fn batch(source: DaemonId, messages: &[(u64, &str)], size: usize) -> (Vec<u8>, u16) {
    let (mut builder, origin, payload) =
        (BatchBuilder::default(), source.to_string(), vec![7; size]);
    for &(id, subject) in messages {
        let (topic, origin, time) = (subject.as_bytes(), origin.as_bytes(), Timestamp::default());
        let entry = Entry { topic, origin, id, time, encoding: Encoding::RAW, payload: &payload };
        builder.push(&entry).unwrap();
    }
    builder.finish()
}

fn anything() -> Permissions {
    Permissions::new(&[">", "_CM.>"].map(String::from))
}

impl Daemon {
    pub fn new(
        settings: Settings,
        backlog_bytes: u64,
        random: &mut Rng,
        started: Duration,
    ) -> Self {
        let id = DaemonId(random.u64(1..));
        let protocol = Protocol::new(id, settings, [random.u64(..), random.u64(..)]);
        let mut exchange = Exchange::new(id, Some(protocol));
        let (reliability, reliability_bytes) = (settings.reliability, backlog_bytes);
        let limits = BusSettings { reliability, reliability_bytes, ..BusSettings::default() };
        exchange.with_routes(Duration::ZERO, |routes| routes.set_limits(&limits));
        Self { id, exchange, started, programs: BTreeMap::new(), due: None }
    }

    /// Calls `action` on the routes, with the daemon's own time.
    pub fn with_routes<T>(
        &mut self,
        time: Duration,
        action: impl FnOnce(&mut Routes, Duration) -> T,
    ) -> T {
        let now = time - self.started;
        self.exchange.with_routes(now, |routes| action(routes, now))
    }

    /// Returns its client id and its inbox.
    pub fn join(&mut self, filters: &[String], log: Log, answers: bool) -> (u32, Inbox) {
        let inbox = Inbox { daemon: self.id, secret: Rc::as_ptr(&log) as u64, request: 0 };
        let clients = &mut self.exchange.clients;
        let client =
            clients.join(Client::new(Default::default(), anything(), inbox, Rc::default()));
        clients.subscribe(client, filters.iter().map(|it| it.parse().unwrap()).collect()).unwrap();
        clients.client(client).unwrap().has_sent_request = filters.is_empty();
        self.programs.insert(client, Program { log, answers, work: None });
        (client, inbox)
    }

    /// Returns the client id of a new member of the queue group `q`.
    pub fn join_queue(&mut self, filter: &str, log: Log, each: Duration, time: Duration) -> u32 {
        let (client, _) = self.join(&[], log, false);
        self.exchange.clients.client(client).unwrap().has_sent_request = false;
        self.exchange.join_queue("q", client).unwrap();
        self.exchange.clients.subscribe(client, vec![filter.parse().unwrap()]).unwrap();
        self.exchange.settle(time - self.started);
        self.programs.get_mut(&client).unwrap().work = Some((each, Some(time)));
        client
    }

    pub fn admit(&mut self, client: u32, participant: &Participant) {
        self.exchange.clients.admit(client, participant).unwrap();
    }

    pub fn leave(&mut self, client: u32, time: Duration) {
        self.exchange.leave(client, time - self.started);
        self.programs.remove(&client);
    }

    pub fn has_room(&self) -> bool {
        self.exchange.protocol.as_ref().unwrap().has_room()
    }

    pub fn publish(&mut self, bus_batch: BusBatch, time: Duration) {
        self.exchange.publish(bus_batch, &anything(), time - self.started).unwrap();
    }

    fn run_programs(&mut self, time: Duration) {
        let mut replies = Vec::new();
        for (&client, program) in &mut self.programs {
            let (queue, mut log) = (
                &mut self.exchange.clients.client(client).unwrap().queue,
                program.log.borrow_mut(),
            );
            if let Some((_, done)) = &mut program.work {
                match done.take_if(|done| *done <= time) {
                    Some(_) => queue.handle_consumed(queue.delivered, time - self.started),
                    None if done.is_some() => continue,
                    None => {}
                }
            }
            while let Some(next) = queue.next(time - self.started) {
                let batches = match next {
                    NextFrame::BusBatches(batches) => batches,
                    NextFrame::Loss(loss) => {
                        assert!(!loss.is_slow);
                        log.push(Heard::Loss(loss.count));
                        continue;
                    }
                };
                let count = queue.confirm() as u32;
                if let Some((each, done)) = &mut program.work {
                    *done = Some(done.unwrap_or(time) + *each * count);
                }
                for bus_batch in
                    batches.into_iter().map(|mut it| BusBatch::split_from(&mut it).unwrap())
                {
                    let reply = bus_batch.reply().filter(|_| program.answers);
                    for (source, id, subject) in messages(&bus_batch) {
                        replies.extend(reply.map(|inbox| (id, inbox.to_string())));
                        log.push(Heard::Message { source, id, subject });
                    }
                }
            }
        }
        for (id, inbox) in replies {
            let (batch, count) = batch(self.id, &[(id, &inbox)], 1);
            self.publish(BusBatch::new(count, None, &batch), time);
        }
    }
}

/// Each message's source, id and subject. A control message has no source.
pub fn messages(bus_batch: &BusBatch) -> Vec<(DaemonId, u64, String)> {
    let (mut decoder, batch) = (BatchDecoder::default(), bus_batch.batch());
    let entries = std::iter::from_fn(|| decoder.next(batch).unwrap()).map(|it| it.entry(batch));
    let text = |bytes| str::from_utf8(bytes).unwrap();
    let source = |origin| DaemonId(u64::from_str_radix(text(origin), 16).unwrap_or(0));
    entries.map(|it| (source(it.origin), it.id, text(it.topic).to_owned())).collect()
}

impl Node for Daemon {
    fn receive(&mut self, it: &Datagram, time: Duration) {
        let protocol = self.exchange.protocol.as_mut().unwrap();
        protocol.handle_datagram(it.from, &it.bytes, time - self.started);
    }

    fn advance(&mut self, time: Duration, send: &mut dyn FnMut(SocketAddrV4, Bytes)) {
        let now = time - self.started;
        self.exchange.take_events(now);
        if self.exchange.timers_deadline().is_some_and(|due| due <= now) {
            self.exchange.advance_timers(now);
        }
        self.run_programs(time);
        self.exchange.settle(now);
        let protocol = self.exchange.protocol.as_mut().unwrap();
        protocol.advance(now);
        send_all(protocol, send);
        self.exchange.take_events(now);
        self.run_programs(time);
        let done = self.programs.values().filter_map(|it| Some(it.work?.1? - self.started));
        self.due = done.chain(self.exchange.timers_deadline()).min();
    }

    fn deadline(&self) -> Option<Duration> {
        let dues = [self.due, self.exchange.protocol.as_ref().unwrap().deadline()];
        dues.into_iter().flatten().min().map(|due| self.started + due)
    }
}
