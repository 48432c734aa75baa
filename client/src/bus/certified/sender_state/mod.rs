//! The state machine of a certified sender. It does no I/O.
//!
//! A message goes into a batch (`batching`) and then into the ledger, and is published once it is
//! synced. Listeners drive the rest (`retransmit`): they confirm messages, and ask for those that
//! they missed. The sender waits for them only when its ledger is at its limit (`retention`).

mod batching;
mod retention;
mod retransmit;

use std::collections::VecDeque;
use std::time::Duration;

use tp_log::{Now, Ticket, ledger};
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::Inbox;
use tp_proto::bus::bus_batch::{Addressing, BusBatch};
use tp_proto::bus::control_message::{SenderMessage, SenderMessageBody};
use tp_proto::bus::participant::{self, Participant};
use tp_proto::record::Record;
use tp_proto::subject::Filters;

use self::batching::OpenBatch;
pub use self::batching::OutgoingMessage;
use self::retention::Retention;
use super::Ledger;
use super::deadlines::Deadlines;
use super::disk::{Job, Outcome, Read};
use super::liveness::{BEAT_TIME, DuplicateNameDetector};
use super::notice::{Debt, Expired, Notice, Notices};
use super::registrations::{Registrations, RetransmitRequest};
use crate::bus::state_machine::StateMachine;
use crate::error::invalid;
use crate::{Error, ErrorKind, Timestamp};

/// How much may wait for the disk or for the daemon.
const BUFFER_BYTES: usize = 8 << 20;

/// What a waiting bus batch or record takes beyond its bytes.
const OVERHEAD_BYTES: usize = 192;

/// How long a sender waits for listeners that it does not know yet to answer its last message, and
/// for those that are there to hear of an expiry.
const LINGER_TIME: Duration = Duration::from_millis(250);

/// The state of a [`Sender`](super::Sender).
pub struct SenderState {
    participant: Participant,
    run: u64,
    ledger: Ledger,
    open: OpenBatch,
    registrations: Registrations,
    deadlines: Deadlines,
    retention: Retention,
    /// Batches that are in the log, and have not been synced.
    unsynced: VecDeque<Record>,
    unsynced_bytes: usize,
    /// The listener and the request whose messages are being read from the ledger.
    reading: Option<(String, RetransmitRequest)>,
    /// The read for that request, until it is in a disk job.
    read: Option<Read>,
    /// Batches for all listeners. Answers to one listener have their own queue, and the two take
    /// turns.
    live: BatchQueue,
    answers: BatchQueue,
    is_answers_turn: bool,
    notices: Notices,
    duplicates: DuplicateNameDetector,
    decoder: BatchDecoder,
    now: Now,
    next_beat: Duration,
    /// When the current `LINGER_TIME` ends.
    linger_until: Duration,
    is_connected: bool,
    has_work: bool,
    is_closing: bool,
    failure: Option<Error>,
}

/// Batches that wait to be sent, each with its deadline.
#[derive(Default)]
struct BatchQueue {
    queue: VecDeque<(BusBatch, Option<Timestamp>)>,
    bytes: usize,
}

impl BatchQueue {
    fn push(&mut self, (bus_batch, deadline): (BusBatch, Option<Timestamp>)) {
        self.bytes += bus_batch.bytes().len() + OVERHEAD_BYTES;
        self.queue.push_back((bus_batch, deadline));
    }

    /// Passes over those that have expired while they waited.
    fn pop(&mut self, now: Timestamp) -> Option<BusBatch> {
        loop {
            let (bus_batch, deadline) = self.queue.pop_front()?;
            self.bytes -= bus_batch.bytes().len() + OVERHEAD_BYTES;
            if deadline.is_none_or(|deadline| now < deadline) {
                return Some(bus_batch);
            }
        }
    }
}

impl SenderState {
    /// `run` must be random. Expiries that a listener has not heard of are reported again.
    pub fn new(participant: Participant, mut ledger: Ledger, run: u64, now: Now) -> Self {
        let oldest = ledger.log.oldest().next.get();
        let mut deadlines = std::mem::take(&mut ledger.deadlines);
        // Only by expiring can a message have left the ledger unconfirmed.
        if oldest > 1 {
            deadlines.pass(1..oldest);
        }
        let mut state = Self {
            participant,
            run,
            open: OpenBatch::new(ledger.end()),
            retention: Retention::new(oldest, now.uptime),
            registrations: Registrations::of(&ledger.log),
            ledger,
            deadlines,
            unsynced: VecDeque::new(),
            unsynced_bytes: 0,
            reading: None,
            read: None,
            live: BatchQueue::default(),
            answers: BatchQueue::default(),
            is_answers_turn: false,
            notices: Notices::default(),
            duplicates: DuplicateNameDetector::default(),
            decoder: BatchDecoder::default(),
            now,
            next_beat: now.uptime,
            linger_until: Duration::ZERO,
            is_connected: false,
            has_work: false,
            is_closing: false,
            failure: None,
        };
        let names = Vec::from_iter(state.registrations.listeners.keys().cloned());
        names.iter().for_each(|name| state.report_expired(name));
        state
    }

    /// Registers a listener for all that is published from now on, unless it is registered.
    pub fn add_listener(&mut self, name: &str) -> Result<(), Error> {
        self.check()?;
        participant::check_name(name).map_err(invalid)?;
        if !self.registrations.listeners.contains_key(name) {
            self.seal();
            self.registrations.add(name, self.open.next, &mut self.ledger.log, self.now)?;
        }
        Ok(())
    }

    /// Returns whether it was registered.
    pub fn remove_listener(&mut self, name: &str) -> Result<bool, Error> {
        self.check()?;
        self.has_work = true;
        let _ = self.ledger.log.remove_name(name.to_owned(), self.now);
        Ok(self.registrations.listeners.remove(name).is_some())
    }

    /// What each listener has yet to confirm.
    pub fn debts(&self) -> Vec<Debt> {
        self.registrations.debts(self.open.next, &self.deadlines, self.now.uptime)
    }

    /// Returns a ticket that covers every call so far.
    pub fn begin_flush(&mut self) -> Ticket {
        self.seal();
        self.ledger.log.ticket()
    }

    /// Returns a result once the ticket is synced, or cannot be.
    pub fn poll_flush(&self, ticket: Ticket) -> Option<Result<(), Error>> {
        if self.ledger.has_synced(ticket) {
            return Some(Ok(()));
        }
        let gone = self.failure.as_ref().filter(|it| it.kind() == ErrorKind::Closed);
        self.ledger.error().or(gone).cloned().map(Err)
    }

    /// The number after the last message that is synced.
    pub fn synced_end(&self) -> u64 {
        self.ledger.end()
    }

    /// Returns a result once no listener needs any message before `end`, and the ledger has
    /// recorded that.
    pub fn poll_settled(&self, end: u64) -> Option<Result<(), Error>> {
        let is_sent = self.ledger.end() >= end && self.now.uptime >= self.linger_until;
        let is_confirmed =
            self.registrations.slowest(&self.deadlines).is_none_or(|(next, _)| next >= end);
        let is_last = end == self.open.next;
        let is_sent =
            is_sent && self.live.queue.is_empty() || !is_last && self.retention.floor >= end;
        if is_sent && is_confirmed && self.retention.confirmed_end >= end {
            return Some(Ok(()));
        }
        self.check().err().or(self.ledger.error().cloned()).map(Err)
    }

    /// Returns the next notice, or the error that ended the sender.
    pub fn poll_notice(&mut self) -> Option<Result<Notice, Error>> {
        self.notices.pop().map(Ok).or_else(|| self.check().err().map(Err))
    }

    /// Takes no more, and syncs what it has.
    pub fn close(&mut self) {
        self.seal();
        self.is_closing = true;
    }

    #[inline]
    fn check(&self) -> Result<(), Error> {
        match self.failure.as_ref().or(self.ledger.failure.as_ref()) {
            Some(failure) => Err(failure.clone()),
            None if !self.is_closing => Ok(()),
            None => Err(ErrorKind::Closed.because("this sender has been closed")),
        }
    }

    fn control_message(&self, body: SenderMessageBody) -> SenderMessage {
        SenderMessage { ledger: self.ledger.id(), body }
    }

    fn bus_batch(&self, addressing: Addressing, record: &Record) -> (BusBatch, Option<Timestamp>) {
        let envelope = record.envelope();
        let (first, log) = (envelope.position.get(), &self.ledger.log);
        let (epoch, before) = (log.epoch_of(first), log.epoch_of(first - 1));
        let body = SenderMessageBody::Carried { first, end: envelope.next().get(), epoch, before };
        let control = self.control_message(body);
        let batch = self.participant.enclose(addressing, record.body(), envelope.count, &control);
        (batch, ledger::deadline(envelope))
    }

    /// Control messages are small, and a listener that misses one asks again, so they are dropped
    /// when there is no room.
    fn send_control(&mut self, to: Option<Inbox>, body: SenderMessageBody) {
        let bus_batch = self.participant.say(to, &self.control_message(body));
        // A heartbeat for everybody stays behind the messages that it counts.
        let queue = if to.is_some() { &mut self.answers } else { &mut self.live };
        if self.is_connected && queue.bytes < 4 * BUFFER_BYTES {
            queue.push((bus_batch, None));
        }
    }

    fn beat(&mut self, to: Option<Inbox>) {
        let end = self.ledger.end();
        let behind = self.registrations.listeners.iter().filter(|(_, it)| it.next < end);
        let behind = behind.map(|(name, _)| name.clone()).collect();
        self.send_control(to, SenderMessageBody::Heartbeat { run: self.run, end, behind });
    }

    /// Reports all that has expired for a listener that is new to this run.
    fn report_expired(&mut self, name: &str) {
        let Some(listener) = self.registrations.listeners.get(name) else { return };
        for run in self.deadlines.passed_from(listener.next) {
            let expired = Expired::new(&self.participant.name, name, run.start, run.end);
            self.notices.push(Notice::Expired(expired));
        }
    }

    fn expire(&mut self) {
        while let Some(run) = self.deadlines.poll_passed(self.now.wall) {
            let listeners = self.registrations.listeners.iter();
            for (name, it) in listeners.filter(|(_, it)| it.next < run.end) {
                let expired =
                    Expired::new(&self.participant.name, name, it.next.max(run.start), run.end);
                self.notices.push(Notice::Expired(expired));
                // One that never got them asks at this beat, and so hears of it too.
                self.next_beat = self.next_beat.min(self.now.uptime + LINGER_TIME / 4);
                self.linger_until = self.now.uptime + LINGER_TIME;
            }
        }
    }
}

impl StateMachine for SenderState {
    fn participant(&self) -> &Participant {
        &self.participant
    }

    fn handle_connected(&mut self, granted: &[String], now: Now) {
        let filters = Filters::parse(granted).ok().filter(|_| !granted.is_empty());
        (self.open.granted, self.is_connected) = (filters.unwrap_or_default(), true);
        self.next_beat = now.uptime;
        if self.registrations.listeners.values().any(|it| it.next < self.ledger.end()) {
            self.linger_until = now.uptime + LINGER_TIME;
        }
    }

    fn handle_disconnected(&mut self, _: Now) {
        (self.is_connected, self.answers) = (false, BatchQueue::default());
    }

    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now) {
        self.now = now;
        self.receive(&bus_batch);
    }

    fn handle_outcome(&mut self, outcome: Outcome, now: Now) {
        self.now = now;
        let (records, end) = (self.ledger.handle_outcome(outcome), self.ledger.end());
        while let Some(record) = self.unsynced.pop_front_if(|it| it.envelope().next().get() <= end)
        {
            self.unsynced_bytes -= record.bytes().len() + OVERHEAD_BYTES;
            self.live.push(self.bus_batch(Addressing::Plain, &record));
        }
        if let Some(((listener, request), records)) = self.reading.take().zip(records) {
            self.finish_answer(&listener, request, &records);
        }
    }

    fn fail(&mut self, mut error: Error) {
        if error.kind() == ErrorKind::Denied && self.debts().iter().any(|it| it.messages > 0) {
            error = ErrorKind::Denied.because(format_args!(
                "{error}. The ledger's messages need their grant until they are confirmed, so \
                 restore it, or remove the listeners that are owed them"
            ));
        }
        self.failure.get_or_insert(error);
        self.close();
    }

    fn advance(&mut self, now: Now) {
        self.now = now;
        self.expire();
        // A read that waited for the disk could outlast its segment.
        if !self.ledger.is_busy && !self.is_closing && self.read.is_none() {
            self.read = self.begin_answer();
        }
        // With no daemon the ledger goes on filling. Registered listeners will ask for these.
        while !self.is_connected
            && self.live.bytes > BUFFER_BYTES / 2
            && self.live.pop(now.wall).is_some()
        {}
        if now.uptime >= self.next_beat {
            self.next_beat = now.uptime + BEAT_TIME;
            self.beat(None);
        }
    }

    fn deadline(&self) -> Option<Duration> {
        let Now { wall, uptime } = self.now;
        let expiry = self.deadlines.next_due().map(|due| uptime + due.since(wall));
        let linger_until = Some(self.linger_until).filter(|&it| it > uptime);
        let dues =
            [Some(self.next_beat), expiry, linger_until, self.ledger.deadline(), self.trim_due()];
        dues.into_iter().flatten().min()
    }

    fn poll_bus_batch(&mut self) -> Option<BusBatch> {
        self.is_answers_turn = !self.is_answers_turn;
        let now = self.now.wall;
        if self.is_answers_turn
            && let Some(answer) = self.answers.pop(now)
        {
            return Some(answer);
        }
        let Some(bus_batch) = self.live.pop(now) else { return self.answers.pop(now) };
        if bus_batch.count() > 1 {
            self.linger_until = self.now.uptime + LINGER_TIME;
        }
        Some(bus_batch)
    }

    fn poll_job(&mut self, now: Now) -> Option<Job> {
        if self.ledger.is_busy {
            return None;
        }
        self.now = now;
        if !self.open.is_empty() {
            self.seal();
        }
        self.trim();
        self.ledger.poll_job(self.read.take(), self.is_closing, now)
    }

    #[inline]
    fn take_has_work(&mut self) -> bool {
        std::mem::take(&mut self.has_work)
    }

    fn is_done(&self) -> bool {
        self.ledger.is_closed
    }
}
