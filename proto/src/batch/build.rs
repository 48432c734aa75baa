//! Encodes messages into the [batch format](super).

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{
    BatchError, ENCODING, Encoding, Entry, FLAG_BITS, ID, MAX_MESSAGES, MAX_OVERHEAD_BYTES, ORIGIN,
    PREFETCH_BYTES, SKIP, prefetch,
};
use crate::subject::{Subject, check_name};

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
    id: u64,
    time: i64,
    encoding: Encoding,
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
        self.push_after(0, entry)
    }

    /// Adds a message that lies `skip` positions beyond the one after the last.
    #[inline]
    pub fn push_after(&mut self, skip: u16, entry: &Entry<'_>) -> Result<(), BatchError> {
        if self.count == MAX_MESSAGES {
            return Err(BatchError::Full);
        }
        let new_origin = self.is_empty() || self.origin != entry.origin;
        if new_origin {
            check_name("origin", entry.origin)?;
        }
        let hash = self.hasher.hash_one(entry.topic);
        let known = self.topics.find(hash, |known| known.text(&self.bytes) == entry.topic);
        let number = match known {
            Some(known) => known.number,
            None => Subject::check(entry.topic).map(|()| 0)?,
        };
        if self.is_empty() {
            self.bytes.reserve_exact(self.expected_bytes);
        }
        self.bytes.reserve(entry.payload.len() + entry.topic.len() + 32);
        prefetch(&self.bytes, self.len() + PREFETCH_BYTES);

        let id_step = entry.id.wrapping_sub(self.id.wrapping_add(1));
        let flags = (u64::from(skip > 0) * SKIP)
            | (u64::from(new_origin) * ORIGIN)
            | (u64::from(id_step != 0) * ID)
            | (u64::from(entry.encoding != self.encoding) * ENCODING);
        self.put_varint(u64::from(number) << FLAG_BITS | flags);
        if number == 0 {
            self.put_topic(hash, entry.topic);
        }
        if flags & SKIP != 0 {
            self.put_varint(skip.into());
        }
        if flags & ORIGIN != 0 {
            self.put_short_string(entry.origin);
            entry.origin.clone_into(&mut self.origin);
        }
        if flags & ID != 0 {
            self.put_signed(id_step.cast_signed());
        }
        if flags & ENCODING != 0 {
            self.bytes.push(entry.encoding.0);
        }
        self.put_signed(entry.time.as_nanos().wrapping_sub(self.time));
        self.put_varint(entry.payload.len() as u64);
        self.bytes.extend_from_slice(entry.payload);
        (self.id, self.time, self.encoding) = (entry.id, entry.time.as_nanos(), entry.encoding);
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
        (self.id, self.time, self.encoding) = (0, 0, Encoding::RAW);
        (bytes, std::mem::take(&mut self.count))
    }

    fn put_topic(&mut self, hash: u64, topic: &[u8]) {
        let known = KnownTopic {
            start: self.bytes.len() as u32 + 1,
            length: topic.len() as u8,
            number: self.topics.len() as u16 + 1,
        };
        self.put_short_string(topic);
        let rehash = |known: &KnownTopic| self.hasher.hash_one(known.text(&self.bytes));
        self.topics.insert_unique(hash, known, rehash);
    }

    #[inline]
    fn put_short_string(&mut self, text: &[u8]) {
        self.bytes.push(text.len() as u8);
        self.bytes.extend_from_slice(text);
    }

    #[inline]
    fn put_signed(&mut self, number: i64) {
        self.put_varint(((number << 1) ^ (number >> 63)).cast_unsigned());
    }

    #[inline]
    fn put_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
    }
}

/// Appends a message that is valid after any batch, or as a batch by itself. Its id, time and
/// encoding follow from the previous message. The topic and the origin must be valid.
pub fn append(out: &mut Vec<u8>, topic: &[u8], origin: &[u8], payload: &[u8]) {
    let mut builder = BatchBuilder { bytes: std::mem::take(out), ..BatchBuilder::default() };
    builder.put_varint(ORIGIN);
    builder.put_short_string(topic);
    builder.put_short_string(origin);
    builder.put_signed(0);
    builder.put_varint(payload.len() as u64);
    builder.bytes.extend_from_slice(payload);
    *out = builder.bytes;
}
