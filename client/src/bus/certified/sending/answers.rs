//! Hearing listeners, and sending each what it asks for.

use tp_proto::bus::Inbox;
use tp_proto::bus::bus_batch::{Addressing, BusBatch};
use tp_proto::bus::control_message::{
    ListenerMessage, SenderMessage, SenderMessageBody, Stamp, Status,
};
use tp_proto::bus::participant::Role;
use tp_proto::record::Record;
use tp_proto::wire;

use super::Sending;
use crate::bus::certified::Notice;
use crate::bus::certified::disk::Read;
use crate::bus::certified::ledger::cursor;
use crate::bus::certified::roster::Question;
use crate::bus::machine::Noted;

/// No more is read while this much of earlier answers waits to be sent.
const ANSWERS_BYTES: usize = 2 << 20;

/// A question whose messages are being read.
pub(super) struct Reading {
    listener: String,
    question: Question,
}

impl Sending {
    pub(super) fn hear(&mut self, bus_batch: &BusBatch) {
        let Some(inbox) = bus_batch.reply() else { return };
        let Some(Noted { role, name, note }) = Noted::find(bus_batch, &mut self.decoder) else {
            return;
        };
        if role == Role::Sender && name == self.participant.name {
            if let Ok(SenderMessage { body: SenderMessageBody::Beat { run, .. }, .. }) =
                wire::decode(note)
                && run != self.run
                && self.twins.handle_beat(run, self.now.uptime)
            {
                self.notices.push(Notice::NameInUse);
            }
        } else if role == Role::Listener && !self.is_closing {
            let next = self.roster.listeners.get_mut(name).map(|it| {
                it.heard = Some(self.now.uptime);
                it.next
            });
            match wire::decode(note) {
                Ok(ListenerMessage::Status(status)) => self.handle_status(name, inbox, status),
                Ok(ListenerMessage::Beat { is_new: true, .. })
                    if next.is_some_and(|next| next < self.ledger.end()) =>
                {
                    self.beat(Some(inbox));
                }
                _ => {}
            }
        }
    }

    fn handle_status(&mut self, name: &str, inbox: Inbox, status: Status) {
        let Status { sender, ledger, confirmed, seen, serial, is_asking, from, stamp } = status;
        if sender != self.participant.name || ledger != self.ledger.id() {
            return;
        }
        let end = self.ledger.end();
        let is_known = self.roster.listeners.contains_key(name);
        let is_foreign = |it: &Stamp| {
            let epoch = self.ledger.log.epoch_of(it.number);
            it.number >= end || epoch.is_some_and(|epoch| epoch != it.epoch)
        };
        let lacking = (confirmed > end).then(|| confirmed - 1);
        let lacking = lacking.or(stamp.filter(is_foreign).map(|it| it.number));
        if let Some(number) = lacking.filter(|_| is_known) {
            return self.fail_as_rewound(name, number);
        }
        if let Some(seen) = seen.filter(|_| !is_known && lacking.is_none()) {
            let start = seen.min(end).max(confirmed).max(self.trimming.floor);
            match self.roster.add(name, start, &mut self.ledger.log, self.now) {
                Ok(()) => self.notices.push(Notice::Registered { listener: name.to_owned() }),
                Err(error) => tracing::warn!("{error}"),
            }
            self.trimming.owe(start);
            self.report_expired(name);
        }
        let Some(listener) = self.roster.listeners.get_mut(name) else {
            return self.say(Some(inbox), SenderMessageBody::Answer { serial, start: None, end });
        };
        (listener.next, listener.heard) = (listener.next.max(confirmed), Some(self.now.uptime));
        if is_asking {
            listener.question = Some(Question { inbox, serial, from });
        }
    }

    /// Going on would give new messages numbers that this listener takes for repeats.
    fn fail_as_rewound(&mut self, name: &str, number: u64) {
        self.failure.get_or_insert(crate::ErrorKind::Damaged.because(format_args!(
            "listener {name} has had a message {number}, which this ledger does not hold, so the \
             ledger is an old copy; move it away, and start with a new one"
        )));
        self.close();
    }

    /// Answers the questions that need nothing from the disk, up to the first that does.
    pub(super) fn begin_answer(&mut self) -> Option<Read> {
        while self.is_connected && self.answers.bytes < ANSWERS_BYTES {
            let (listener, next, question) =
                self.roster.poll_question(self.ledger.log.durable().ticket)?;
            let end = self.ledger.end();
            // One that asks for less than it has confirmed is told where it stands.
            if let Some(first) = question.from.filter(|from| (next..end).contains(from)) {
                let from = self.deadlines.first_live(first).min(end);
                if from > first {
                    let epoch = self.ledger.log.epoch_of(from - 1);
                    self.say(
                        Some(question.inbox),
                        SenderMessageBody::Expired { first, end: from, epoch },
                    );
                }
                if from < end {
                    let until =
                        self.deadlines.passed_from(from).next().map_or(end, |it| it.start.min(end));
                    self.reading = Some(Reading { listener: listener.clone(), question });
                    return Some(Read { listener, from: cursor(from), until: cursor(until) });
                }
            }
            self.finish_answer(Reading { listener, question }, &[]);
        }
        None
    }

    pub(super) fn finish_answer(
        &mut self,
        Reading { listener, question }: Reading,
        records: &[Record],
    ) {
        let Question { inbox, serial, .. } = question;
        for record in records.iter().filter(|_| self.is_connected) {
            self.answers.push(self.bus_batch(Addressing::Addressed(inbox), record));
        }
        let start = self.roster.listeners.get(&listener).map(|it| it.next);
        self.say(Some(inbox), SenderMessageBody::Answer { serial, start, end: self.ledger.end() });
    }
}
