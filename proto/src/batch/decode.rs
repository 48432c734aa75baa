//! Decodes the messages of a [batch](super) without copying, and validates a publisher's batch.

use super::{
    BatchError, ENCODING, Encoding, Entry, FLAG_BITS, ID, ORIGIN, PREFETCH_BYTES, SKIP, prefetch,
};
use crate::subject::{Subject, check_name};
use crate::time::Timestamp;
use crate::varint::unzigzag;
use crate::word;

/// Where something lies in a batch's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    start: u32,
    length: u32,
}

impl Span {
    /// These bytes of the batch that the span was read from.
    #[inline]
    pub fn of(self, batch: &[u8]) -> &[u8] {
        let start = self.start as usize;
        batch.get(start..start + self.length as usize).unwrap_or_default()
    }

    /// Where in the batch it ends. A message ends with its payload.
    #[inline]
    pub fn end(self) -> usize {
        self.start as usize + self.length as usize
    }
}

/// One message of a batch. It borrows nothing, so it can be kept beside shared bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    /// How far its position lies beyond the batch's first.
    pub offset: u16,
    /// Its topic's number in this batch, counted from 0 in order of first use.
    pub topic_number: u16,
    pub topic: Span,
    pub origin: Span,
    pub id: u64,
    pub time: Timestamp,
    pub encoding: Encoding,
    pub payload: Span,
}

impl Slot {
    /// Prefetches the slot itself into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        prefetch(std::slice::from_ref(self), 0);
    }

    /// Prefetches its topic and the start of its payload, given the batch that it was read from.
    #[inline]
    pub fn prefetch_message(&self, batch: &[u8]) {
        prefetch(batch, self.topic.start as usize);
        prefetch(batch, self.payload.start as usize + 32);
    }

    /// The message, given the batch that the slot was read from.
    #[inline]
    pub fn entry<'a>(&self, batch: &'a [u8]) -> Entry<'a> {
        Entry {
            topic: self.topic.of(batch),
            origin: self.origin.of(batch),
            id: self.id,
            time: self.time,
            encoding: self.encoding,
            payload: self.payload.of(batch),
        }
    }
}

/// Iterates over a batch. It checks the structure, and leaves topics and origins to [`validate`].
#[derive(Default)]
pub struct BatchDecoder {
    at: usize,
    next_offset: u64,
    topics: Vec<Span>,
    origin: Span,
    id: u64,
    time: i64,
    encoding: Encoding,
    has_rendezvous: bool,
}

impl BatchDecoder {
    /// Gets ready for another batch, keeping its memory.
    #[inline]
    pub fn restart(&mut self) {
        let mut topics = std::mem::take(&mut self.topics);
        topics.clear();
        *self = Self { topics, ..Self::default() };
    }

    /// The topics met since the restart, each once.
    pub fn topics<'a>(
        &self,
        batch: &'a [u8],
    ) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.topics.iter().map(move |topic| topic.of(batch))
    }

    /// Whether any message since the restart has had [`Encoding::RENDEZVOUS`].
    pub fn has_rendezvous(&self) -> bool {
        self.has_rendezvous
    }

    /// Returns the next message. Each call until a restart must be given the same `batch`.
    #[inline(always)]
    pub fn next(&mut self, batch: &[u8]) -> Result<Option<Slot>, BatchError> {
        if self.at >= batch.len() {
            return Ok(None);
        }
        match self.read(batch) {
            None => Err(BatchError::Malformed("a message is cut short or out of range")),
            slot => Ok(slot),
        }
    }

    #[inline(always)]
    fn read(&mut self, batch: &[u8]) -> Option<Slot> {
        prefetch(batch, self.at + PREFETCH_BYTES);
        let head = self.head(batch)?;
        let topic_number = match head >> FLAG_BITS {
            0 => {
                let topic = self.short_string(batch)?;
                self.topics.push(topic);
                self.topics.len() - 1
            }
            known => usize::try_from(known - 1).ok()?,
        };
        let topic = *self.topics.get(topic_number)?;
        self.id = self.id.wrapping_add(1);
        if head & (SKIP | ORIGIN | ID | ENCODING) != 0 {
            self.read_changes(head, batch)?;
        }
        self.time = self.time.wrapping_add(self.signed(batch)?);
        let length = self.varint(batch)?;
        let payload = self.span(length, batch)?;
        let offset = u16::try_from(self.next_offset).ok()?;
        self.next_offset += 1;
        Some(Slot {
            offset,
            topic_number: topic_number as u16,
            topic,
            origin: self.origin,
            id: self.id,
            time: Timestamp::from_nanos(self.time),
            encoding: self.encoding,
            payload,
        })
    }

    #[inline]
    fn read_changes(&mut self, head: u64, batch: &[u8]) -> Option<()> {
        if head & SKIP != 0 {
            self.next_offset = self.next_offset.checked_add(self.varint(batch)?)?;
        }
        if head & ORIGIN != 0 {
            self.origin = self.short_string(batch)?;
        }
        if head & ID != 0 {
            self.id = self.id.wrapping_add_signed(self.signed(batch)?);
        }
        if head & ENCODING != 0 {
            self.encoding = Encoding(self.byte(batch)?);
            self.has_rendezvous |= self.encoding == Encoding::RENDEZVOUS;
        }
        Some(())
    }

    #[inline(always)]
    fn byte(&mut self, batch: &[u8]) -> Option<u8> {
        let byte = *batch.get(self.at)?;
        self.at += 1;
        Some(byte)
    }

    #[inline(always)]
    fn varint(&mut self, batch: &[u8]) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        while shift < u64::BITS {
            let byte = self.byte(batch)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
        None
    }

    /// As [`Self::varint`], for one that has one byte as often as two.
    #[inline(always)]
    fn head(&mut self, batch: &[u8]) -> Option<u64> {
        match batch.get(self.at..self.at + 2) {
            Some(&[low, high]) if low & high < 0x80 => {
                let more = u64::from(low >> 7);
                self.at += 1 + more as usize;
                Some(u64::from(low & 0x7f) | u64::from(high) << 7 & more.wrapping_neg())
            }
            _ => self.varint(batch),
        }
    }

    #[inline(always)]
    fn signed(&mut self, batch: &[u8]) -> Option<i64> {
        let long = word::load(batch, self.at).filter(|it| it & 0x8080 == 0x8080);
        let coded = match long.and_then(word::from_varint) {
            Some((coded, length)) => {
                self.at += length;
                coded
            }
            None => self.varint(batch)?,
        };
        Some(unzigzag(coded))
    }

    #[inline]
    fn short_string(&mut self, batch: &[u8]) -> Option<Span> {
        let length = self.byte(batch)?;
        self.span(length.into(), batch)
    }

    #[inline(always)]
    fn span(&mut self, length: u64, batch: &[u8]) -> Option<Span> {
        let span = Span { start: u32::try_from(self.at).ok()?, length: length.try_into().ok()? };
        let end = self.at.checked_add(span.length as usize).filter(|&end| end <= batch.len())?;
        self.at = end;
        Some(span)
    }
}

/// Checks everything about a batch from a publisher, so that no reader of the log has to.
pub fn validate(
    decoder: &mut BatchDecoder,
    batch: &[u8],
    count: u16,
    max_message_size: u64,
) -> Result<(), BatchError> {
    validate_each(decoder, batch, count, max_message_size, |_| Ok(()))
}

/// As [`validate`], with a further check of each message.
#[inline]
pub fn validate_each<E: From<BatchError>>(
    decoder: &mut BatchDecoder,
    batch: &[u8],
    count: u16,
    max_message_size: u64,
    mut check: impl FnMut(&Slot) -> Result<(), E>,
) -> Result<(), E> {
    decoder.restart();
    let (mut seen, mut origin) = (0, None);
    while let Some(slot) = decoder.next(batch)? {
        if usize::from(slot.offset) != seen {
            return Err(BatchError::Malformed("a publisher cannot skip positions").into());
        }
        if origin != Some(slot.origin) {
            check_name("origin", slot.origin.of(batch)).map_err(BatchError::from)?;
            origin = Some(slot.origin);
        }
        let size = u64::from(slot.payload.length);
        if size > max_message_size {
            return Err(BatchError::TooLarge { size, limit: max_message_size }.into());
        }
        check(&slot)?;
        seen += 1;
    }
    if seen != usize::from(count) || seen == 0 {
        return Err(BatchError::Malformed("it is empty, or its count is wrong").into());
    }
    for topic in &decoder.topics {
        Subject::check(topic.of(batch)).map_err(BatchError::from)?;
    }
    Ok(())
}
