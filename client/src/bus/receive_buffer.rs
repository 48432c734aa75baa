//! Holds the batches and losses that a bus subscriber has read from its socket, and decodes them
//! into events as the application asks.

use std::collections::VecDeque;

use bytes::Bytes;
use tp_proto::batch::{BatchDecoder, Slot};
use tp_proto::bus::bus_batch::BusBatch;

use super::{Event, Loss, LossCause, Message};
use crate::Error;
use crate::error::broken_protocol;

/// The buffer fills only while its subscriber waits for a response that is queued behind messages.
/// This holds the largest frame, and the 36 MiB that the kernel may by default have in the two
/// sockets.
const HELD_BYTES: usize = 64 << 20;

enum Item {
    BusBatch(BusBatch),
    Loss(Loss),
}

impl Item {
    fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::BusBatch(it) = self { it.bytes().len() } else { 0 }
    }
}

pub(super) struct ReceiveBuffer {
    items: VecDeque<Item>,
    bytes: usize,
    /// The loss to report for items that were dropped from the front.
    dropped: Option<Loss>,
    decoder: BatchDecoder,
    /// The last message returned, which holds the batch being read.
    message: Message,
    pub failure: Option<Error>,
}

impl ReceiveBuffer {
    pub fn new() -> Self {
        let message =
            Message { batch: Bytes::new(), slot: Slot::default(), reply: None, ledger: None };
        let (items, decoder) = Default::default();
        Self { items, bytes: 0, dropped: None, decoder, message, failure: None }
    }

    /// Takes the body of a frame, and returns how many messages that has.
    pub fn push_bus_batches(&mut self, mut bytes: Bytes) -> Result<u64, Error> {
        let mut count = 0;
        while !bytes.is_empty() {
            let bus_batch = BusBatch::split_from(&mut bytes).map_err(broken_protocol)?;
            count += u64::from(bus_batch.count());
            self.push(Item::BusBatch(bus_batch));
        }
        Ok(count)
    }

    pub fn push_loss(&mut self, loss: Loss) {
        self.push(Item::Loss(loss));
    }

    /// The error comes after all that is held, and then for ever.
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    #[inline]
    pub fn poll_event(&mut self) -> Result<Option<Event>, Error> {
        if let Some(message) = self.poll_message() {
            return Ok(Some(Event::Message(message.clone())));
        }
        if let Some(loss) = self.dropped.take() {
            return Ok(Some(Event::Loss(loss)));
        }
        match self.pop() {
            Some(Item::Loss(loss)) => Ok(Some(Event::Loss(loss))),
            _ => self.failure.clone().map_or(Ok(None), Err),
        }
    }

    /// Returns the next event only if it is a message.
    #[inline]
    pub fn poll_message(&mut self) -> Option<&Message> {
        loop {
            match self.decoder.next(&self.message.batch) {
                Ok(Some(slot)) => {
                    self.message.slot = slot;
                    return Some(&self.message);
                }
                Ok(None) => self.open_bus_batch()?,
                Err(error) => {
                    *self = Self::new();
                    self.fail(broken_protocol(error));
                }
            }
        }
    }

    fn open_bus_batch(&mut self) -> Option<()> {
        self.decoder.restart();
        self.message.batch = Bytes::new();
        let (Item::BusBatch(bus_batch), None) = (self.items.front()?, &self.dropped) else {
            return None;
        };
        self.message.batch = bus_batch.bytes().slice_ref(bus_batch.batch());
        self.message.reply = bus_batch.reply();
        self.pop().map(drop)
    }

    fn push(&mut self, item: Item) {
        self.bytes += item.bytes();
        self.items.push_back(item);
        while self.bytes > HELD_BYTES
            && let Some(oldest) = self.pop()
        {
            let earlier = self.dropped.take().map_or(Some(0), |it| it.count);
            let count = match oldest {
                Item::BusBatch(bus_batch) => earlier.map(|it| it + u64::from(bus_batch.count())),
                Item::Loss(_) => None,
            };
            self.dropped = Some(Loss::local(LossCause::SlowConsumer, count));
        }
    }

    fn pop(&mut self) -> Option<Item> {
        self.items.pop_front().inspect(|item| self.bytes -= item.bytes())
    }
}

#[cfg(test)]
mod tests {
    use tp_proto::batch::{BatchBuilder, Entry};

    use super::*;
    use crate::{Encoding, ErrorKind, Timestamp};

    fn bus_batch(ids: &[u64], payload: &[u8]) -> Bytes {
        let mut builder = BatchBuilder::default();
        let (time, encoding) = (Timestamp::default(), Encoding::RAW);
        for &id in ids {
            builder
                .push(&Entry { topic: b"A", origin: b"o", id, time, encoding, payload })
                .unwrap();
        }
        BusBatch::new(ids.len() as u16, None, &builder.finish().0).bytes().clone()
    }

    fn drain(buffer: &mut ReceiveBuffer) -> Vec<String> {
        let show = |event| match event {
            Event::Message(message) => message.id().to_string(),
            Event::Loss(loss) => format!("{:?} {:?}", loss.cause, loss.count),
            other => panic!("{other:?}"),
        };
        std::iter::from_fn(|| buffer.poll_event().ok()?).map(show).collect()
    }

    #[test]
    fn a_full_feed_drops_its_oldest_bus_batches_and_says_so_in_their_place() {
        let (mut buffer, large) = (ReceiveBuffer::new(), vec![0; HELD_BYTES / 4]);
        buffer
            .push_bus_batches([bus_batch(&[1, 2], b""), bus_batch(&[3, 4], b"")].concat().into())
            .unwrap();
        assert_eq!(buffer.poll_message().unwrap().id(), 1);
        buffer.push_bus_batches(bus_batch(&[5], &large)).unwrap();
        buffer.push_loss(Loss::local(LossCause::Network, Some(9)));
        for id in 6..=8 {
            buffer.push_bus_batches(bus_batch(&[id], &large)).unwrap();
        }
        let expected = ["2", "SlowConsumer Some(3)", "Network Some(9)", "6", "7", "8"];
        assert_eq!(drain(&mut buffer), expected);
    }

    #[test]
    fn a_malformed_batch_is_an_error_after_what_came_before_it() {
        let mut buffer = ReceiveBuffer::new();
        buffer.push_bus_batches(bus_batch(&[1], b"")).unwrap();
        buffer.push_bus_batches(BusBatch::new(1, None, b"\xff").bytes().clone()).unwrap();
        buffer.push_bus_batches(bus_batch(&[2], b"")).unwrap();
        assert_eq!(drain(&mut buffer), ["1"]);
        assert_eq!(buffer.poll_event().unwrap_err().kind(), ErrorKind::Protocol);
    }
}
