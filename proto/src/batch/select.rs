//! Finds the messages of a batch that match a subscriber's filters, and repacks just those.

use super::encode::{Encoder, Head};
use super::{BatchDecoder, BatchError, Entry, Slot};
use crate::subject::Filters;

/// Walks a batch and gives the messages that match, running the filters once for each topic.
#[derive(Default)]
pub struct Selector {
    decoder: BatchDecoder,
    /// By topic number.
    wanted: Vec<bool>,
}

impl Selector {
    /// Gets ready for another batch, keeping its memory.
    #[inline]
    pub fn restart(&mut self) {
        self.decoder.restart();
        self.wanted.clear();
    }

    /// Returns the next match. Each call until a restart must be given the same arguments.
    #[inline]
    pub fn next(&mut self, batch: &[u8], filters: &Filters) -> Result<Option<Slot>, BatchError> {
        while let Some(slot) = self.decoder.next(batch)? {
            if filters.match_everything() {
                return Ok(Some(slot));
            }
            let number = usize::from(slot.topic_number);
            if number == self.wanted.len() {
                self.wanted.push(filters.matches(slot.topic.of(batch)));
            }
            if self.wanted.get(number) == Some(&true) {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }
}

/// Copies some messages of a batch into a new batch, in which each keeps its position. Topics and
/// origins are not checked again.
#[derive(Default)]
pub struct Repacker {
    /// For each topic of the old batch, its number in the new one, or else 0.
    numbers: Vec<u16>,
}

impl Repacker {
    /// Appends the new batch to `out`. The `slots` must be of `batch`, and in order.
    pub fn repack(&mut self, batch: &[u8], slots: &[Slot], out: &mut Vec<u8>) {
        let (mut encoder, mut next, mut topics, mut origin) = (Encoder::default(), 0, 0_u16, None);
        for slot in slots {
            let (entry, old) = (slot.entry(batch), usize::from(slot.topic_number));
            if old >= self.numbers.len() {
                self.numbers.resize(old + 1, 0);
            }
            let is_new_origin = origin.replace(entry.origin) != Some(entry.origin);
            let skip = slot.offset.saturating_sub(next);
            encoder.put(out, Head { topic: self.numbers[old], skip, is_new_origin }, &entry);
            if self.numbers[old] == 0 {
                topics = topics.saturating_add(1);
                self.numbers[old] = topics;
            }
            next = slot.offset.saturating_add(1);
        }
        slots.iter().for_each(|slot| self.numbers[usize::from(slot.topic_number)] = 0);
    }
}

/// Packs messages of distinct topics, each at its own position. They are not checked again.
#[derive(Default)]
pub struct SparseBatch {
    bytes: Vec<u8>,
    encoder: Encoder,
    next: u16,
    origin: Vec<u8>,
}

impl SparseBatch {
    /// Gets ready for another batch, keeping its memory.
    pub fn restart(&mut self) {
        self.bytes.clear();
        (self.encoder, self.next) = Default::default();
    }

    /// Adds the message whose position is `offset` beyond the batch's first. Offsets must increase.
    pub fn push(&mut self, offset: u16, entry: &Entry<'_>) {
        let is_new_origin = self.bytes.is_empty() || self.origin != entry.origin;
        if is_new_origin {
            entry.origin.clone_into(&mut self.origin);
        }
        let head = Head { topic: 0, skip: offset.saturating_sub(self.next), is_new_origin };
        self.encoder.put(&mut self.bytes, head, entry);
        self.next = offset.saturating_add(1);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
