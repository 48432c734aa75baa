//! The state machine of a certified listener. It does no I/O.
//!
//! It accepts each sender's messages strictly in order (`receive`), into a queue for the
//! application (`delivery`). It asks the sender to retransmit whatever it missed or had no room
//! for. A confirmation is synced to the listener's own ledger before the sender is told of it.

mod delivery;
mod receive;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tp_log::ledger::sender_key;
use tp_log::{MAX_NAMES, Now, Ticket};
use tp_proto::batch::BatchDecoder;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::control_message::{ListenerMessage, Status};
use tp_proto::bus::participant::Participant;

use self::delivery::DeliveryQueue;
use super::Ledger;
use super::disk::{Job, Outcome};
use super::ledger::position;
use super::liveness::{AWAY_TIME, BEAT_TIME, DuplicateNameDetector};
use super::session::Session;
use crate::bus::state_machine::StateMachine;
use crate::bus::{Event, Loss, LossCause, Message};
use crate::{Error, ErrorKind};

/// How often confirmations are synced, at most, unless the program waits for one.
const STORE_TIME: Duration = Duration::from_millis(5);

/// A ledger's id, and its sender's name.
type SenderKey = (u64, Arc<str>);

/// The state of a [`Listener`](super::Listener).
pub struct ListenerState {
    participant: Participant,
    run: u64,
    ledger: Ledger,
    is_explicit: bool,
    sessions: BTreeMap<SenderKey, Session>,
    /// The memory in all of their out-of-order batches.
    pending_bytes: usize,
    queue: DeliveryQueue,
    /// What the last store covers, until it is synced.
    storing: Option<Ticket>,
    next_store: Duration,
    /// Whether the program has got further since the last store.
    has_moved: bool,
    out: VecDeque<BusBatch>,
    duplicates: DuplicateNameDetector,
    decoder: BatchDecoder,
    now: Duration,
    next_beat: Duration,
    /// Whether there is a connection. It is `None` until the first one.
    connection: Option<bool>,
    is_new: bool,
    has_work: bool,
    is_closing: bool,
    failure: Option<Error>,
}

impl ListenerState {
    /// `run` must be random. Unless it `is_explicit`, asking for an event confirms the one before.
    pub fn new(participant: Participant, ledger: Ledger, is_explicit: bool, run: u64) -> Self {
        Self {
            participant,
            run,
            ledger,
            is_explicit,
            sessions: BTreeMap::new(),
            pending_bytes: 0,
            queue: DeliveryQueue::default(),
            storing: None,
            next_store: Duration::ZERO,
            has_moved: false,
            out: VecDeque::new(),
            duplicates: DuplicateNameDetector::default(),
            decoder: BatchDecoder::default(),
            now: Duration::ZERO,
            next_beat: Duration::ZERO,
            connection: None,
            is_new: true,
            has_work: false,
            is_closing: false,
            failure: None,
        }
    }

    /// Confirms a message that it has given, and all before it from the same ledger.
    pub fn confirm(&mut self, message: &Message) -> Result<(), Error> {
        let Some(session) = key_of(message).and_then(|key| self.sessions.get_mut(&key)) else {
            return Ok(());
        };
        if self.is_closing && session.progress.confirmed() <= message.id() {
            return Err(self.close_reason());
        }
        let (end, progress) = (message.id().saturating_add(1), &mut session.progress);
        if end > progress.given.max(progress.acknowledged) {
            return Err(ErrorKind::Invalid.because("that message came from another listener"));
        }
        progress.acknowledged = progress.acknowledged.max(end);
        (self.has_moved, self.has_work, self.next_store) = (true, true, Duration::ZERO);
        Ok(())
    }

    /// Returns a result once a message's confirmation is synced, or cannot be.
    pub fn poll_confirmed(&self, message: &Message) -> Option<Result<(), Error>> {
        let session = key_of(message).and_then(|key| self.sessions.get(&key));
        if session.is_none_or(|it| it.synced > message.id()) {
            return Some(Ok(()));
        }
        let is_final = |it: &&Error| self.ledger.is_closed || it.kind() == ErrorKind::Closed;
        self.ledger.error().or(self.failure.as_ref().filter(is_final)).cloned().map(Err)
    }

    /// Stops delivering events, and syncs and reports what has been confirmed. With `is_orderly`,
    /// that includes the last event, unless confirmation is explicit.
    pub fn close(&mut self, is_orderly: bool) {
        if is_orderly && !self.is_closing {
            self.acknowledge();
        }
        (self.is_closing, self.has_work) = (true, true);
    }

    /// Whether everything that was confirmed has been synced.
    pub fn closed(&self) -> Result<(), Error> {
        let is_synced = self.sessions.values().all(|it| it.synced >= it.progress.confirmed());
        let error = self.ledger.error().or(self.failure.as_ref()).filter(|_| !is_synced);
        error.cloned().map_or(Ok(()), Err)
    }

    /// Why it is closing.
    fn close_reason(&self) -> Error {
        let closed = || ErrorKind::Closed.because("this listener has been closed");
        self.failure.clone().unwrap_or_else(closed)
    }

    fn is_connected(&self) -> bool {
        self.connection == Some(true)
    }

    fn store(&mut self, now: Now) {
        let log = &mut self.ledger.log;
        for ((id, name), session) in &mut self.sessions {
            let confirmed = session.progress.confirmed();
            if confirmed > session.stored {
                let key = sender_key(name, *id);
                if log.committed_at(&key).is_none() && log.names(log.head()).count() >= MAX_NAMES {
                    let oldest = log.names(log.head()).min_by_key(|it| it.updated);
                    oldest.into_iter().for_each(|it| _ = log.remove_name(it.name, now));
                }
                // The key is valid and has room, so nothing can refuse it.
                let _ = log.store_position(&key, position(confirmed), session.stamp, now);
                (session.stored, self.storing) = (confirmed, Some(log.ticket()));
            }
        }
        log.release(log.head().next, false, now);
    }

    /// Queues the heartbeat and the statuses that are due. Any that there is no room for stay due.
    fn send_control_messages(&mut self) {
        if !self.is_connected() || self.out.len() > self.sessions.len() {
            return;
        }
        if self.now >= self.next_beat && !self.is_closing {
            let beat = ListenerMessage::Heartbeat {
                run: self.run,
                is_new: std::mem::take(&mut self.is_new),
            };
            self.out.push_back(self.participant.say(None, &beat));
            self.next_beat = self.now + BEAT_TIME;
        }
        let has_room = self.queue.wants_more();
        for (&(ledger, ref name), it) in &mut self.sessions {
            let due = it.poll_status(has_room, self.is_closing, self.now);
            let Some((is_asking, from)) = due else { continue };
            let Session { synced: confirmed, serial, stamp, .. } = *it;
            let (sender, seen) = (name.to_string(), it.seen.map(|(first, _)| first));
            let status = Status { sender, ledger, confirmed, seen, serial, is_asking, from, stamp };
            // Nothing will follow the last, so it must not depend on an inbox that may have gone.
            let to = it.inbox.filter(|_| !self.is_closing);
            self.out.push_back(self.participant.say(to, &ListenerMessage::Status(status)));
        }
    }

    /// Reports a loss for messages that it saw, whose sender has not answered its registration.
    fn report_unanswered(&mut self) {
        for ((_, name), it) in &mut self.sessions {
            if it.seen.is_some_and(|(_, when)| self.now >= when + AWAY_TIME) && !it.has_warned {
                it.has_warned = true;
                self.queue.push_notice(Event::Loss(unregistered_loss(name, None)));
            }
        }
    }
}

fn key_of(message: &Message) -> Option<SenderKey> {
    message.ledger.map(|id| (id, message.origin().into()))
}

fn unregistered_loss(sender: &str, count: Option<u64>) -> Loss {
    Loss { cause: LossCause::Unregistered, count, sender: Some(sender.to_owned()) }
}

impl StateMachine for ListenerState {
    fn participant(&self) -> &Participant {
        &self.participant
    }

    fn handle_connected(&mut self, _: &[String], now: Now) {
        if self.connection.replace(true).is_some() {
            self.queue.push_notice(Event::Loss(Loss::local(LossCause::Reconnected, None)));
        }
        (self.is_new, self.next_beat) = (true, now.uptime);
    }

    fn handle_disconnected(&mut self, _: Now) {
        self.connection = Some(false);
        self.out.clear();
        for session in self.sessions.values_mut() {
            (session.inbox, session.reported) = (None, 0);
            session.end_request();
        }
    }

    fn handle_bus_batch(&mut self, bus_batch: BusBatch, now: Now) {
        self.now = now.uptime;
        if !self.is_closing {
            self.receive(&bus_batch);
        }
    }

    /// Its count would include certified messages, which are not lost.
    fn handle_loss(&mut self, loss: Loss, _: Now) {
        self.queue.push_notice(Event::Loss(Loss { count: None, ..loss }));
    }

    fn handle_outcome(&mut self, outcome: Outcome, _: Now) {
        self.ledger.handle_outcome(outcome);
        if self.storing.take_if(|ticket| self.ledger.has_synced(*ticket)).is_some() {
            self.sessions.values_mut().for_each(|it| it.synced = it.stored);
        }
        // Continuing would deliver messages whose confirmations cannot be stored.
        if let Some(error) = self.ledger.error().cloned() {
            self.fail(error);
        }
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.close(false);
    }

    fn advance(&mut self, now: Now) {
        self.now = now.uptime;
        let waiting = self.sessions.iter().filter(|(_, it)| !it.pending.is_empty());
        let keys: Vec<_> = waiting.map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| self.accept(key));
        self.report_unanswered();
        self.send_control_messages();
    }

    fn deadline(&self) -> Option<Duration> {
        let store = (self.has_moved && !self.ledger.is_busy && self.storing.is_none())
            .then_some(self.next_store);
        let can_speak = self.is_connected() && self.out.is_empty() && !self.is_closing;
        let statuses =
            self.sessions.values().filter_map(|it| it.deadline(self.queue.wants_more(), self.now));
        let spoken = statuses.chain([self.next_beat]).min().filter(|_| can_speak);
        [store, spoken, self.ledger.deadline()].into_iter().flatten().min()
    }

    fn poll_bus_batch(&mut self) -> Option<BusBatch> {
        self.out.pop_front()
    }

    fn poll_job(&mut self, now: Now) -> Option<Job> {
        if self.ledger.is_busy {
            return None;
        }
        if self.has_moved
            && self.storing.is_none()
            && (now.uptime >= self.next_store || self.is_closing)
        {
            (self.has_moved, self.next_store) = (false, now.uptime + STORE_TIME);
            self.store(now);
        }
        self.ledger.poll_job(None, self.is_closing, now)
    }

    #[inline]
    fn take_has_work(&mut self) -> bool {
        std::mem::take(&mut self.has_work)
    }

    fn is_done(&self) -> bool {
        self.ledger.is_closed
    }
}
