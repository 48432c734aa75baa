//! Encodes one message in the [batch format](super), as a delta from the message before it.

use super::{ENCODING, Encoding, Entry, FLAG_BITS, ID, ORIGIN, SKIP};
use crate::{varint, word};

/// The fields of the previous message that the next is encoded against.
#[derive(Default)]
pub(super) struct Encoder {
    id: u64,
    time: i64,
    encoding: Encoding,
}

/// What the caller knows about a message from the earlier ones of its batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    /// The topic's number in the batch, from 1, or 0 if it must be spelled.
    pub topic: u16,
    /// How many positions are passed over before it.
    pub skip: u16,
    pub is_new_origin: bool,
}

/// Where a new topic's text begins in its message: after the head and the length byte.
pub(super) const TOPIC_OFFSET: usize = 2;

impl Encoder {
    #[inline(always)]
    pub fn put(&mut self, out: &mut Vec<u8>, head: Head, entry: &Entry<'_>) {
        let id_step = entry.id.wrapping_sub(self.id.wrapping_add(1));
        let flags = (u64::from(head.skip > 0) * SKIP)
            | (u64::from(head.is_new_origin) * ORIGIN)
            | (u64::from(id_step != 0) * ID)
            | (u64::from(entry.encoding != self.encoding) * ENCODING);
        put_word(out, u64::from(head.topic) << FLAG_BITS | flags);
        if head.topic == 0 {
            put_short_string(out, entry.topic);
        }
        if flags & SKIP != 0 {
            varint::put(out, head.skip.into());
        }
        if flags & ORIGIN != 0 {
            put_short_string(out, entry.origin);
        }
        if flags & ID != 0 {
            varint::put_signed(out, id_step.cast_signed());
        }
        if flags & ENCODING != 0 {
            out.push(entry.encoding.0);
        }
        put_word(out, varint::zigzag(entry.time.as_nanos().wrapping_sub(self.time)));
        varint::put(out, entry.payload.len() as u64);
        out.extend_from_slice(entry.payload);
        *self = Self { id: entry.id, time: entry.time.as_nanos(), encoding: entry.encoding };
    }
}

/// Appends a message that is valid after any batch, or as a batch by itself. Its id, time and
/// encoding follow from the previous message. The topic and the origin must be valid.
pub fn append(out: &mut Vec<u8>, topic: &[u8], origin: &[u8], payload: &[u8]) {
    let (time, encoding) = Default::default();
    let entry = Entry { topic, origin, id: 1, time, encoding, payload };
    Encoder::default().put(out, Head { is_new_origin: true, ..Head::default() }, &entry);
}

#[inline]
fn put_short_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(text.len() as u8);
    out.extend_from_slice(text);
}

/// As [`varint::put`], for a number whose length varies from one message to the next.
#[inline(always)]
fn put_word(out: &mut Vec<u8>, number: u64) {
    if number >= word::VARINT_LIMIT || out.capacity() - out.len() < 8 {
        return varint::put(out, number);
    }
    let ((varint, length), start) = (word::to_varint(number), out.len());
    out.extend_from_slice(&varint.to_le_bytes());
    out.truncate(start + length);
}
