//! Matches incoming replies to the bus requests that are waiting for them, and holds each reply
//! until the caller reads it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::task::Waker;

use bytes::Bytes;
use foldhash::HashMap;
use tokio::time::Instant;
use tp_proto::batch::{BatchBuilder, BatchDecoder};
use tp_proto::bus::Inbox;
use tp_proto::bus::bus_batch::BusBatch;

use super::{Event, Loss, LossCause, Message};
use crate::error::broken_protocol;
use crate::{Error, ErrorKind};

const MAX_REQUESTS: usize = 65_536;

/// The memory for the replies to all requests together. Past it, a reply becomes a loss.
const HELD_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Requests {
    waiting: HashMap<u64, Waiting>,
    opened: u64,
    /// Turns that count into numbers that cannot be guessed, so that seeing one request is no help
    /// in answering another.
    secret: RandomState,
    bytes: usize,
    decoder: BatchDecoder,
}

struct Waiting {
    deadline: Instant,
    /// Its number among the messages published, once it has been published.
    sequence: Option<u64>,
    /// Each event, with the memory that it counts for. Adjacent losses are merged.
    events: VecDeque<(Event, usize)>,
    waker: Option<Waker>,
    has_no_responders: bool,
}

impl Waiting {
    fn push(&mut self, event: Event, bytes: usize) {
        match (self.events.back_mut(), event) {
            (Some((Event::Loss(last), _)), Event::Loss(loss)) => {
                let is_alike = (last.cause, &last.sender) == (loss.cause, &loss.sender);
                let count = last.count.zip(loss.count).filter(|_| is_alike);
                let count = count.and_then(|(one, other)| one.checked_add(other));
                // After a broken connection no reply can come, so that cause outweighs any other.
                let cause =
                    if last.cause == LossCause::Reconnected { last.cause } else { loss.cause };
                *last = Loss { cause, count, sender: loss.sender.filter(|_| is_alike) };
            }
            (_, event) => self.events.push_back((event, bytes)),
        }
        self.wake();
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Requests {
    /// Registers a new request, and returns its number.
    pub fn open(&mut self, deadline: Instant) -> Result<u64, Error> {
        if self.waiting.len() == MAX_REQUESTS {
            return Err(ErrorKind::Full.because(format_args!(
                "{MAX_REQUESTS} requests are waiting for replies; let some end first"
            )));
        }
        self.opened += 1;
        let number = self.secret.hash_one(self.opened);
        let (sequence, events, waker) = Default::default();
        let waiting = Waiting { deadline, sequence, events, waker, has_no_responders: false };
        self.waiting.insert(number, waiting);
        Ok(number)
    }

    pub fn handle_published(&mut self, number: u64, sequence: u64) {
        self.waiting.entry(number).and_modify(|it| it.sequence = Some(sequence));
    }

    pub fn handle_no_responders(&mut self, number: u64) {
        if let Some(waiting) = self.waiting.get_mut(&number) {
            waiting.has_no_responders = true;
            waiting.wake();
        }
    }

    pub fn has_no_responders(&self, number: u64) -> bool {
        self.waiting.get(&number).is_some_and(|it| it.has_no_responders)
    }

    pub fn close(&mut self, number: u64) {
        let events = self.waiting.remove(&number).into_iter().flat_map(|it| it.events);
        self.bytes -= events.map(|(_, bytes)| bytes).sum::<usize>();
    }

    pub fn poll(&mut self, number: u64, waker: &Waker) -> Option<Event> {
        let waiting = self.waiting.get_mut(&number)?;
        let Some((event, bytes)) = waiting.events.pop_front() else {
            waiting.waker = Some(waker.clone());
            return None;
        };
        self.bytes -= bytes;
        Some(event)
    }

    /// Takes the body of a frame. A reply to a request that has ended is dropped.
    pub fn handle_bus_batches(&mut self, mut bytes: Bytes, now: Instant) -> Result<(), Error> {
        let frame_bytes = bytes.len();
        while !bytes.is_empty() {
            let bus_batch = BusBatch::split_from(&mut bytes).map_err(broken_protocol)?;
            let batch = bus_batch.bytes().slice_ref(bus_batch.batch());
            self.decoder.restart();
            while let Some(slot) = self.decoder.next(&batch).map_err(broken_protocol)? {
                let inbox = Inbox::parse(slot.topic.of(&batch));
                let waiting = inbox.and_then(|it| self.waiting.get_mut(&it.request));
                let Some(waiting) = waiting.filter(|it| now <= it.deadline) else { continue };
                let size = slot.payload.of(&batch).len() + 2 * size_of::<(Event, usize)>();
                if self.bytes + size > HELD_BYTES {
                    waiting.push(Event::Loss(Loss::local(LossCause::SlowConsumer, Some(1))), 0);
                } else {
                    self.bytes += size;
                    let (batch, reply) = (batch.clone(), bus_batch.reply());
                    let message = Message { batch, slot, reply, ledger: None };
                    // What is counted must be in proportion to what is kept alive.
                    let copy = (frame_bytes > 4 * size).then(|| copy_out(&message)).flatten();
                    waiting.push(Event::Message(copy.unwrap_or(message)), size);
                }
            }
        }
        Ok(())
    }

    /// Reports the loss to each request among the first `sent` messages, since a reply to any may
    /// be lost.
    pub fn handle_loss(&mut self, loss: &Loss, sent: u64) {
        let sent = self.waiting.values_mut().filter(|it| it.sequence.is_some_and(|it| it <= sent));
        sent.for_each(|waiting| waiting.push(Event::Loss(loss.clone()), 0));
    }

    pub fn wake_all(&mut self) {
        self.waiting.values_mut().for_each(Waiting::wake);
    }
}

/// The same message, in memory of its own.
fn copy_out(message: &Message) -> Option<Message> {
    let mut builder = BatchBuilder::default();
    builder.push(&message.slot.entry(&message.batch)).ok()?;
    let batch = Bytes::from(builder.finish().0);
    let slot = BatchDecoder::default().next(&batch).ok()??;
    Some(Message { batch, slot, ..*message })
}

#[cfg(test)]
mod tests {
    use tp_proto::batch::Entry;

    use super::*;
    use crate::{Encoding, Timestamp};

    fn reply(request: u64, payload: &[u8]) -> Bytes {
        let (subject, time) = (Inbox { request, ..Inbox::default() }.to_string(), Timestamp::now());
        let (topic, encoding, mut builder) =
            (subject.as_bytes(), Encoding::RAW, BatchBuilder::default());
        builder.push(&Entry { topic, origin: b"o", id: 1, time, encoding, payload }).unwrap();
        BusBatch::new(1, None, &builder.finish().0).bytes().clone()
    }

    #[test]
    fn replies_that_nobody_takes_are_bounded_and_counted_and_a_close_frees_them() {
        let (mut requests, now) = (Requests::default(), Instant::now());
        let (ignored, other) = (requests.open(now).unwrap(), requests.open(now).unwrap());
        let large = reply(ignored, &vec![0; HELD_BYTES / 4]);
        (0..6).for_each(|_| requests.handle_bus_batches(large.clone(), now).unwrap());
        let Some((Event::Loss(loss), _)) = requests.waiting[&ignored].events.back() else {
            panic!()
        };
        assert_eq!((loss.cause, loss.count), (LossCause::SlowConsumer, Some(3)));
        requests.close(ignored);
        requests.handle_bus_batches([large, reply(other, b"x")].concat().into(), now).unwrap();
        let Some(Event::Message(small)) = requests.poll(other, Waker::noop()) else { panic!() };
        assert!(small.payload() == b"x" && small.batch.is_unique());
        let late = now + std::time::Duration::from_millis(1);
        requests.handle_bus_batches(reply(other, b"late"), late).unwrap();
        assert_eq!(requests.bytes, 0);
    }
}
