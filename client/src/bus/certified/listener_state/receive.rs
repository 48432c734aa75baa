//! Handles the batches and control messages that reach a certified listener, and puts each sender's
//! messages back in order.

use std::time::Duration;

use tp_log::ledger::sender_key;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::control_message::{ListenerMessage, SenderMessage, SenderMessageBody, Stamp};
use tp_proto::bus::participant::Role;
use tp_proto::wire;

use super::delivery::Item;
use super::{ListenerState, SenderKey, unregistered_loss};
use crate::bus::Event;
use crate::bus::certified::Expired;
use crate::bus::certified::session::{ReceivedBatch, Session};
use crate::bus::state_machine::find_control;

/// Past this, batches that arrived out of order are dropped, and requested again later.
const PENDING_BYTES: usize = 8 << 20;

/// When there are this many senders, one that has been silent for so long makes way for a new one.
const MAX_SESSIONS: usize = 1024;
const IDLE_TIME: Duration = Duration::from_secs(5);

impl ListenerState {
    pub(super) fn receive(&mut self, bus_batch: &BusBatch) {
        let Some((role, name, body)) = find_control(bus_batch, &mut self.decoder) else {
            return self.queue.push_ordinary(bus_batch);
        };
        if role == Role::Listener {
            if let Ok(ListenerMessage::Heartbeat { run, .. }) = wire::decode(body)
                && run != self.run
                && self.duplicates.handle_beat(run, self.now)
            {
                self.queue.push_notice(Event::NameInUse);
            }
            return;
        }
        let Ok(SenderMessage { ledger, body }) = wire::decode(body) else { return };
        let (key, has_matches) = ((ledger, name.into()), bus_batch.count() > 1);
        let is_invited = matches!(&body, SenderMessageBody::Heartbeat { behind, .. } if behind.contains(&self.participant.name));
        if has_matches || is_invited {
            self.open_session(&key);
        }
        let Some(session) = self.sessions.get_mut(&key) else { return };
        (session.inbox, session.heard_at) = (bus_batch.reply().or(session.inbox), self.now);
        match body {
            SenderMessageBody::Carried { first, end, epoch, before } => {
                let batch = Some(bus_batch.bytes().slice_ref(bus_batch.batch()));
                let received = ReceivedBatch { end, batch, epoch, before };
                // Low numbers from another epoch may be an old copy's, which only its sender can tell.
                let is_foreign =
                    session.stamp.zip(epoch).is_some_and(|(it, epoch)| it.epoch != epoch);
                if has_matches && !session.is_registered && (end > session.next || is_foreign) {
                    session.seen.get_or_insert((first, self.now));
                }
                // A daemon that filters a retransmission drops its address, but keeps its sender's.
                self.handle_batch(&key, first, received, bus_batch.reply().is_some());
            }
            SenderMessageBody::Expired { first, end, epoch } => {
                let expired = ReceivedBatch { end, batch: None, epoch, before: None };
                self.handle_batch(&key, first, expired, true);
            }
            SenderMessageBody::Answer { serial, start, end } => {
                session.end = session.end.max(end);
                if serial == session.serial {
                    self.handle_answer(&key, start, end);
                }
            }
            SenderMessageBody::Heartbeat { end, .. } => {
                session.end = session.end.max(end);
                // It may have lost the last confirmation, or forgotten it in a crash. If it has less
                // than was confirmed, the beat is late or its ledger is an old copy.
                if is_invited || (end < session.synced && !session.has_warned) {
                    (session.is_invited, session.reported) = (!session.is_registered, 0);
                }
            }
        }
    }

    fn open_session(&mut self, key: &SenderKey) {
        if self.sessions.contains_key(key) {
            return;
        }
        if self.sessions.len() >= MAX_SESSIONS {
            let is_idle =
                |it: &Session| self.now >= it.heard_at + IDLE_TIME && it.synced >= it.next;
            let idle = self.sessions.iter().filter(|(_, it)| is_idle(it));
            let oldest = idle.min_by_key(|(_, it)| it.heard_at).map(|(key, _)| key.clone());
            let Some(gone) = oldest.and_then(|key| self.sessions.remove(&key)) else {
                return self.queue.push_notice(Event::Loss(unregistered_loss(&key.1, None)));
            };
            self.pending_bytes -= gone.pending.values().map(ReceivedBatch::bytes).sum::<usize>();
        }
        let (log, name) = (&self.ledger.log, sender_key(&key.1, key.0));
        let confirmed = log.committed_at(&name).map_or(0, |cursor| cursor.next.get());
        let session = Session::new(confirmed, log.stamp_of(&name), self.run, self.now);
        self.sessions.insert(key.clone(), session);
    }

    fn handle_answer(&mut self, key: &SenderKey, start: Option<u64>, end: u64) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.handle_answer(start);
        let Some(start) = start else {
            // If it has seen a message since it asked, its next request registers it.
            let is_refused =
                std::mem::take(&mut session.has_offered) && session.seen.take().is_some();
            // The next messages of an old copy will be taken for repeats.
            let is_rewound =
                end < session.synced && !std::mem::replace(&mut session.has_warned, true);
            // A listener that has been removed registers again, and so learns what it has missed.
            if std::mem::take(&mut session.is_registered) && end >= session.synced {
                session.seen = Some((session.synced, self.now));
            } else if is_refused || is_rewound {
                self.queue.push_notice(Event::Loss(unregistered_loss(&key.1, None)));
            }
            session.is_invited = false;
            return;
        };
        let seen = session.seen.take().map(|(first, _)| first);
        let wanted = Some(session.next).filter(|&next| next > 0).or(seen).unwrap_or(start);
        (session.is_registered, session.is_invited, session.has_warned) = (true, false, false);
        if start > session.next {
            let loss = (start > wanted)
                .then(|| Event::Loss(unregistered_loss(&key.1, Some(start - wanted))));
            session.next = start;
            self.queue.push(Item::Event(Some((key.clone(), start)), loss));
        }
        self.accept(key);
    }

    fn handle_batch(&mut self, key: &SenderKey, first: u64, new: ReceivedBatch, is_answer: bool) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        if first == 0 || new.end <= first.max(session.next) || !session.is_engaged() {
            return;
        }
        session.end = session.end.max(new.end);
        if is_answer {
            session.handle_progress(self.now);
        }
        self.pending_bytes += new.bytes();
        self.pending_bytes -= session.pending.insert(first, new).map_or(0, |it| it.bytes());
        self.accept(key);
        // The newest are kept, so that catching up ends in them.
        while self.pending_bytes > PENDING_BYTES {
            let sizes = self.sessions.values_mut().map(|it| &mut it.pending);
            let longest = sizes.max_by_key(|it| it.len());
            let Some((_, received)) = longest.and_then(|it| it.pop_first()) else { break };
            self.pending_bytes -= received.bytes();
        }
    }

    /// Queues the batches that are next in order, for as long as there is room.
    pub(super) fn accept(&mut self, key: &SenderKey) {
        let Some(session) = self.sessions.get_mut(key).filter(|it| it.is_registered) else {
            return;
        };
        while self.queue.has_room()
            && let Some(entry) =
                session.pending.first_entry().filter(|it| *it.key() <= session.next)
        {
            let (first, received) = entry.remove_entry();
            self.pending_bytes -= received.bytes();
            // A batch from another history is dropped. Requesting it again shows the sender this
            // listener's stamp, which makes that sender stop.
            if received.end <= session.next || received.contradicts(first, session.stamp) {
                continue;
            }
            let stamp = received.epoch.map(|epoch| Stamp { number: received.end - 1, epoch });
            session.stamp = stamp.or(session.stamp);
            let numbers = std::mem::replace(&mut session.next, received.end)..received.end;
            match received.batch {
                Some(batch) => self.queue.push(Item::Certified(key.clone(), numbers, batch)),
                None => {
                    let (first, end) = (numbers.start, numbers.end);
                    let event =
                        Event::Expired(Expired::new(&key.1, &self.participant.name, first, end));
                    self.queue.push(Item::Event(Some((key.clone(), end)), Some(event)));
                }
            }
        }
    }
}
