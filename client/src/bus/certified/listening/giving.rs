//! Giving a listener's program its events, and following how far it has got.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use tp_proto::batch::{BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::{Inbox, is_reserved};

use super::{Key, Listening};
use crate::Error;
use crate::bus::certified::session::Progress;
use crate::bus::{Event, Loss, LossCause, Message};

/// How much may wait for the program. More is asked for once half of that is free.
const QUEUE_BYTES: usize = 8 << 20;

/// What an item takes beyond its batch.
const ITEM_BYTES: usize = 256;

enum Item {
    /// Of these messages, those that have these numbers.
    Certified(Key, Range<u64>, Bytes),
    Ordinary(Option<Inbox>, Bytes),
    /// With the number that it takes a session to, if it has one.
    Event(Option<(Key, u64)>, Option<Event>),
}

impl Item {
    fn bytes(&self) -> usize {
        match self {
            Self::Certified(_, _, batch) | Self::Ordinary(_, batch) => ITEM_BYTES + batch.len(),
            Self::Event(..) => ITEM_BYTES,
        }
    }
}

pub(super) struct Queue {
    /// The first is the one being given.
    items: VecDeque<Item>,
    bytes: usize,
    decoder: BatchDecoder,
}

impl Queue {
    pub fn new() -> Self {
        Self { items: VecDeque::new(), bytes: 0, decoder: BatchDecoder::default() }
    }

    pub fn has_room(&self) -> bool {
        self.bytes < QUEUE_BYTES
    }

    pub fn wants_more(&self) -> bool {
        self.bytes < QUEUE_BYTES / 2
    }

    pub fn push_certified(&mut self, key: Key, numbers: Range<u64>, batch: Bytes) {
        self.push(Item::Certified(key, numbers, batch));
    }

    /// Takes a session to `end`, by way of any event.
    pub fn push_event(&mut self, key: Key, end: u64, event: Option<Event>) {
        self.push(Item::Event(Some((key, end)), event));
    }

    pub fn push_ordinary(&mut self, bus_batch: &BusBatch) {
        match self.has_room() {
            true => self.push(Item::Ordinary(
                bus_batch.reply(),
                bus_batch.bytes().slice_ref(bus_batch.batch()),
            )),
            false => self.tell(Event::Loss(Loss::local(LossCause::SlowConsumer, None))),
        }
    }

    /// In a full queue, one such event stands for those of its kind that follow it.
    pub fn tell(&mut self, event: Event) {
        let cause = |it: &Event| if let Event::Loss(loss) = it { Some(loss.cause) } else { None };
        let mut told = self.items.iter().rev().map_while(|item| match item {
            Item::Event(None, told) => told.as_ref(),
            _ => None,
        });
        if self.has_room() || !told.any(|it| cause(it) == cause(&event)) {
            self.push(Item::Event(None, Some(event)));
        }
    }

    fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        self.items.push_back(item);
    }

    fn pop(&mut self) {
        self.bytes -= self.items.pop_front().map_or(0, |item| item.bytes());
        self.decoder.restart();
    }
}

impl Listening {
    /// The next event, or else why there will be none.
    pub fn poll_event(&mut self) -> Option<Result<Event, Error>> {
        if self.is_closing {
            return Some(Err(self.ending()));
        }
        self.acknowledge();
        loop {
            let Queue { items, decoder, .. } = &mut self.queue;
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
                        let message = Message {
                            batch: batch.clone(),
                            slot,
                            reply: None,
                            ledger: Some(key.0),
                        };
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
            self.is_stirred |= was_short;
        }
    }

    /// Takes note that the program has dealt with all that it has been given.
    pub(super) fn acknowledge(&mut self) {
        let (key, taken) = match self.queue.items.front() {
            Some(Item::Certified(key, numbers, _)) => (key, numbers.start),
            Some(Item::Event(Some((key, end)), None)) => (key, *end),
            _ => return,
        };
        let Some(session) = self.sessions.get_mut(key) else { return };
        let Progress { given, vouched, .. } = session.progress;
        let vouched = if self.is_explicit { vouched } else { vouched.max(given) };
        session.progress = Progress { taken: taken.max(session.progress.taken), given, vouched };
        if session.progress.confirmed() > session.stored {
            self.is_stirred |= !std::mem::replace(&mut self.has_moved, true);
        }
    }
}
