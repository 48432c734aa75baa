//! Queues a certified listener's accepted messages, returns them to the application one at a time,
//! and tracks which of them the application has confirmed.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use tp_proto::batch::{BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::{Inbox, is_reserved};

use super::{ListenerState, SenderKey};
use crate::Error;
use crate::bus::certified::session::Delivered;
use crate::bus::{Event, Loss, LossCause, Message};

/// How much may wait for the program. More is asked for once half of that is free.
const QUEUE_BYTES: usize = 8 << 20;

/// What an item takes beyond its batch.
const ITEM_BYTES: usize = 256;

pub(super) enum Item {
    /// A sender's batch, of which only the messages with these numbers are due.
    Certified(SenderKey, Range<u64>, Bytes),
    Ordinary(Option<Inbox>, Bytes),
    /// Any other event, with the session and the number that it advances to, if any.
    Event(Option<(SenderKey, u64)>, Option<Event>),
}

impl Item {
    fn bytes(&self) -> usize {
        match self {
            Self::Certified(_, _, batch) | Self::Ordinary(_, batch) => ITEM_BYTES + batch.len(),
            Self::Event(..) => ITEM_BYTES,
        }
    }
}

#[derive(Default)]
pub(super) struct DeliveryQueue {
    /// The first is the one that is being delivered.
    items: VecDeque<Item>,
    bytes: usize,
    decoder: BatchDecoder,
}

impl DeliveryQueue {
    pub fn has_room(&self) -> bool {
        self.bytes < QUEUE_BYTES
    }

    pub fn wants_more(&self) -> bool {
        self.bytes < QUEUE_BYTES / 2
    }

    pub fn push_ordinary(&mut self, batch: &BusBatch) {
        if !self.has_room() {
            return self.push_notice(Event::Loss(Loss::local(LossCause::SlowConsumer, None)));
        }
        self.push(Item::Ordinary(batch.reply(), batch.bytes().slice_ref(batch.batch())));
    }

    /// Queues an event that belongs to no session. In a full queue, repeats of its kind are
    /// dropped.
    pub fn push_notice(&mut self, event: Event) {
        let cause = |it: &Event| if let Event::Loss(loss) = it { Some(loss.cause) } else { None };
        let mut told = self.items.iter().rev().map_while(|item| match item {
            Item::Event(None, told) => told.as_ref(),
            _ => None,
        });
        if self.has_room() || !told.any(|it| cause(it) == cause(&event)) {
            self.push(Item::Event(None, Some(event)));
        }
    }

    pub fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        self.items.push_back(item);
    }

    fn pop(&mut self) {
        self.bytes -= self.items.pop_front().map_or(0, |item| item.bytes());
        self.decoder.restart();
    }
}

impl ListenerState {
    /// Returns the next event, or the error that ended the listener.
    pub fn poll_event(&mut self) -> Option<Result<Event, Error>> {
        if self.is_closing {
            return Some(Err(self.close_reason()));
        }
        self.acknowledge();
        loop {
            let DeliveryQueue { items, decoder, .. } = &mut self.queue;
            let mut slots = |batch| decoder.next(batch).ok().flatten();
            match items.front_mut()? {
                Item::Certified(key, numbers, batch) => {
                    // Only what bears the sender's own name can be confirmed to it.
                    let is_due = |it: &Slot| {
                        numbers.contains(&it.id)
                            && !is_reserved(it.topic.of(batch))
                            && it.origin.of(batch) == key.1.as_bytes()
                    };
                    if let Some(slot) = std::iter::from_fn(|| slots(batch)).find(is_due) {
                        numbers.start = slot.id + 1;
                        if let Some(session) = self.sessions.get_mut(key) {
                            session.progress.given = numbers.start;
                        }
                        let (batch, ledger) = (batch.clone(), Some(key.0));
                        let message = Message { batch, slot, reply: None, ledger };
                        return Some(Ok(Event::Message(message)));
                    }
                    // Nothing is left of it, so all of its numbers have been taken.
                    numbers.start = numbers.end;
                }
                Item::Ordinary(reply, batch) => {
                    if let Some(slot) = slots(batch) {
                        let message =
                            Message { batch: batch.clone(), slot, reply: *reply, ledger: None };
                        return Some(Ok(Event::Message(message)));
                    }
                }
                Item::Event(_, event) => {
                    if let Some(event) = event.take() {
                        return Some(Ok(event));
                    }
                }
            }
            self.acknowledge();
            let was_short = !self.queue.wants_more();
            self.queue.pop();
            self.has_work |= was_short;
        }
    }

    /// Records that the application has dealt with every event so far.
    pub(super) fn acknowledge(&mut self) {
        let (key, taken) = match self.queue.items.front() {
            Some(Item::Certified(key, numbers, _)) => (key, numbers.start),
            Some(Item::Event(Some((key, end)), None)) => (key, *end),
            _ => return,
        };
        let Some(session) = self.sessions.get_mut(key) else { return };
        let Delivered { given, acknowledged, .. } = session.progress;
        let acknowledged = if self.is_explicit { acknowledged } else { acknowledged.max(given) };
        session.progress =
            Delivered { taken: taken.max(session.progress.taken), given, acknowledged };
        if session.progress.confirmed() > session.stored {
            self.has_work |= !std::mem::replace(&mut self.has_moved, true);
        }
    }
}
