//! Packs a publisher's messages into [batches](super), and checks their topics and origins.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::encode::{Encoder, Head, TOPIC_OFFSET};
use super::{BatchError, Entry, MAX_MESSAGES, MAX_OVERHEAD_BYTES, PREFETCH_BYTES, prefetch};
use crate::subject::{Subject, check_name};
use crate::word;

/// Builds one batch after another, allocating only each batch's buffer.
#[derive(Default)]
pub struct BatchBuilder {
    bytes: Vec<u8>,
    count: u16,
    /// The previous batch's size, which is the best guess at this one's.
    expected_bytes: usize,
    topics: HashTable<KnownTopic>,
    hasher: RandomState,
    origin: Vec<u8>,
    encoder: Encoder,
}

struct KnownTopic {
    start: u32,
    length: u8,
    number: u16,
}

impl KnownTopic {
    #[inline]
    fn text<'a>(&self, batch: &'a [u8]) -> &'a [u8] {
        &batch[self.start as usize..][..self.length.into()]
    }
}

impl BatchBuilder {
    /// The messages so far.
    #[inline]
    pub fn count(&self) -> u16 {
        self.count
    }

    /// The bytes so far.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether there is no message yet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether a message with this much payload belongs in this batch rather than the next.
    #[inline]
    pub fn has_room(&self, payload_bytes: usize) -> bool {
        let size = self.len() + payload_bytes + MAX_OVERHEAD_BYTES;
        self.is_empty() || (self.count < MAX_MESSAGES && size <= super::TARGET_BYTES)
    }

    /// Adds a message. A refused one leaves the batch as it was.
    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>) -> Result<(), BatchError> {
        if self.count == MAX_MESSAGES {
            return Err(BatchError::Full);
        }
        let is_new_origin = self.is_empty() || !word::same(&self.origin, entry.origin);
        if is_new_origin {
            check_name("origin", entry.origin)?;
        }
        let hash = self.hasher.hash_one(entry.topic);
        let known =
            self.topics.iter_hash(hash).find(|it| word::same(it.text(&self.bytes), entry.topic));
        let number = match known {
            Some(known) => known.number,
            None => Subject::check(entry.topic).map(|()| 0)?,
        };
        if self.is_empty() {
            self.bytes.reserve_exact(self.expected_bytes);
        }
        self.bytes.reserve(entry.payload.len() + entry.topic.len() + 32);
        prefetch(&self.bytes, self.len() + PREFETCH_BYTES);

        if number == 0 {
            let known = KnownTopic {
                start: (self.len() + TOPIC_OFFSET) as u32,
                length: entry.topic.len() as u8,
                number: self.topics.len() as u16 + 1,
            };
            let rehash = |known: &KnownTopic| self.hasher.hash_one(known.text(&self.bytes));
            self.topics.insert_unique(hash, known, rehash);
        }
        if is_new_origin {
            entry.origin.clone_into(&mut self.origin);
        }
        self.encoder.put(&mut self.bytes, Head { topic: number, skip: 0, is_new_origin }, entry);
        self.count += 1;
        Ok(())
    }

    /// Gives an empty builder the memory of an earlier batch.
    pub fn reuse(&mut self, mut buffer: Vec<u8>) {
        if self.is_empty() {
            buffer.clear();
            self.bytes = buffer;
        }
    }

    /// Takes the batch and its count of messages, and starts the next.
    pub fn finish(&mut self) -> (Vec<u8>, u16) {
        let mut bytes = std::mem::take(&mut self.bytes);
        self.expected_bytes = (bytes.len() + 2 * MAX_OVERHEAD_BYTES).min(super::TARGET_BYTES);
        // Callers bound their memory by length, so the spare capacity must stay in proportion.
        if bytes.capacity() > 2 * self.expected_bytes {
            bytes.shrink_to_fit();
        }
        self.topics.clear();
        self.encoder = Encoder::default();
        (bytes, std::mem::take(&mut self.count))
    }
}
