//! Handles the control messages that reach a certified sender. It registers listeners, records
//! their confirmations, and retransmits from the ledger what they ask for.

use tp_proto::bus::Inbox;
use tp_proto::bus::bus_batch::{Addressing, BusBatch};
use tp_proto::bus::control_message::{
    ListenerMessage, SenderMessage, SenderMessageBody, Stamp, Status,
};
use tp_proto::bus::participant::Role;
use tp_proto::record::Record;
use tp_proto::wire;

use super::SenderState;
use crate::bus::certified::Notice;
use crate::bus::certified::disk::Read;
use crate::bus::certified::ledger::cursor;
use crate::bus::certified::registrations::RetransmitRequest;
use crate::bus::state_machine::find_control;

/// No more is read while this much of earlier retransmissions waits to be sent.
const ANSWERS_BYTES: usize = 2 << 20;

impl SenderState {
    pub(super) fn receive(&mut self, batch: &BusBatch) {
        let Some(inbox) = batch.reply() else { return };
        let Some((role, name, body)) = find_control(batch, &mut self.decoder) else { return };
        if role == Role::Sender && name == self.participant.name {
            if let Ok(SenderMessage { body: SenderMessageBody::Heartbeat { run, .. }, .. }) =
                wire::decode(body)
                && run != self.run
                && self.duplicates.handle_beat(run, self.now.uptime)
            {
                self.notices.push(Notice::NameInUse);
            }
        } else if role == Role::Listener && !self.is_closing {
            let next = self.registrations.listeners.get_mut(name).map(|it| {
                it.heard_at = Some(self.now.uptime);
                it.next
            });
            match wire::decode(body) {
                Ok(ListenerMessage::Status(status)) => self.handle_status(name, inbox, status),
                Ok(ListenerMessage::Heartbeat { is_new: true, .. })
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
        let is_known = self.registrations.listeners.contains_key(name);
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
            let start = seen.min(end).max(confirmed).max(self.retention.floor);
            match self.registrations.add(name, start, &mut self.ledger.log, self.now) {
                Ok(()) => self.notices.push(Notice::Registered { listener: name.to_owned() }),
                Err(error) => tracing::warn!("{error}"),
            }
            self.retention.handle_registered(start);
            self.report_expired(name);
        }
        let Some(listener) = self.registrations.listeners.get_mut(name) else {
            let answer = SenderMessageBody::Answer { serial, start: None, end };
            return self.send_control(Some(inbox), answer);
        };
        (listener.next, listener.heard_at) = (listener.next.max(confirmed), Some(self.now.uptime));
        if is_asking {
            listener.request = Some(RetransmitRequest { inbox, serial, from });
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

    /// Answers the requests that need nothing from the disk, up to the first that does.
    pub(super) fn begin_answer(&mut self) -> Option<Read> {
        while self.is_connected && self.answers.bytes < ANSWERS_BYTES {
            let (listener, next, request) =
                self.registrations.poll_request(self.ledger.log.durable().ticket)?;
            let end = self.ledger.end();
            // A listener that asks from before what it has confirmed is only told its position.
            if let Some(first) = request.from.filter(|from| (next..end).contains(from)) {
                let from = self.deadlines.first_live(first).min(end);
                if from > first {
                    let epoch = self.ledger.log.epoch_of(from - 1);
                    let expired = SenderMessageBody::Expired { first, end: from, epoch };
                    self.send_control(Some(request.inbox), expired);
                }
                if from < end {
                    let until =
                        self.deadlines.passed_from(from).next().map_or(end, |it| it.start.min(end));
                    self.reading = Some((listener.clone(), request));
                    return Some(Read { listener, from: cursor(from), until: cursor(until) });
                }
            }
            self.finish_answer(&listener, request, &[]);
        }
        None
    }

    pub(super) fn finish_answer(
        &mut self,
        name: &str,
        request: RetransmitRequest,
        records: &[Record],
    ) {
        let RetransmitRequest { inbox, serial, .. } = request;
        for record in records.iter().filter(|_| self.is_connected) {
            self.answers.push(self.bus_batch(Addressing::Addressed(inbox), record));
        }
        let start = self.registrations.listeners.get(name).map(|it| it.next);
        let answer = SenderMessageBody::Answer { serial, start, end: self.ledger.end() };
        self.send_control(Some(inbox), answer);
    }
}
