//! Defines [`Packed`], a run of encoded messages on their way to a publisher, which can then take
//! them all in one call.

use crate::subject::MAX_SUBJECT_BYTES;
use crate::table::{CellSource, QuickWriter, Table};
use crate::time::Timestamp;

#[derive(Default)]
pub struct Packed {
    /// Each payload is followed by its topic. What lies beyond `used` is room for more.
    bytes: Vec<u8>,
    used: usize,
    places: Vec<Place>,
    writer: QuickWriter,
}

struct Place {
    start: usize,
    payload_bytes: u32,
    topic_bytes: u32,
    meta: RowMeta,
}

/// What is known of a message beside its topic and its payload.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowMeta {
    /// Where it was in its source, for an error to name.
    pub line: u64,
    pub id: Option<u64>,
    pub time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub struct PackedMessage<'a> {
    /// It is UTF-8.
    pub topic: &'a [u8],
    pub payload: &'a [u8],
    pub meta: RowMeta,
}

impl Packed {
    #[inline]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Whether it is about as large as stays in the processor's cache.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.used >= 128 << 10 || self.places.len() >= 4096
    }

    /// Keeps its memory, unless a large message has made that large.
    pub fn clear(&mut self) {
        self.used = 0;
        self.places.clear();
        if self.bytes.len() > 1 << 20 {
            self.bytes = Vec::new();
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.used = self.places.get(length).map_or(self.used, |it| it.start);
        self.places.truncate(length);
    }

    pub fn push(&mut self, topic: &str, payload: &[u8], meta: RowMeta) {
        let room = self.room(payload.len() + topic.len());
        let (first, second) = room.split_at_mut(payload.len());
        first.copy_from_slice(payload);
        second.copy_from_slice(topic.as_bytes());
        self.keep(payload.len(), topic.len(), meta);
    }

    /// Adds a usual row of at most `limit` bytes, or else nothing. Its own time replaces the meta's.
    #[inline(always)]
    pub fn push_row(
        &mut self,
        table: &Table,
        source: &mut impl CellSource,
        meta: RowMeta,
        limit: usize,
    ) -> Option<()> {
        self.room(QuickWriter::ROOM);
        let room = self.bytes.get_mut(self.used..self.used + QuickWriter::ROOM)?;
        let row = self.writer.write(table, source, room)?;
        let (meta, topic_bytes) =
            (RowMeta { time: row.time.or(meta.time), ..meta }, row.topic_end - row.row_end);
        if row.row_end > limit || topic_bytes > MAX_SUBJECT_BYTES {
            return None;
        }
        self.keep(row.row_end, topic_bytes, meta);
        Some(())
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<PackedMessage<'_>> {
        let Place { start, payload_bytes, topic_bytes, meta } = *self.places.get(index)?;
        let (payload, rest) = self.bytes.get(start..)?.split_at_checked(payload_bytes as usize)?;
        Some(PackedMessage { topic: rest.get(..topic_bytes as usize)?, payload, meta })
    }

    #[inline(always)]
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        let end = self.used + bytes;
        if self.bytes.len() < end {
            self.bytes.resize(end + self.used.min(64 << 10), 0);
        }
        &mut self.bytes[self.used..end]
    }

    #[inline(always)]
    fn keep(&mut self, payload_bytes: usize, topic_bytes: usize, meta: RowMeta) {
        let start = self.used;
        self.used += payload_bytes + topic_bytes;
        let (payload_bytes, topic_bytes) = (payload_bytes as u32, topic_bytes as u32);
        self.places.push(Place { start, payload_bytes, topic_bytes, meta });
    }
}
