//! Reduces a batch to one line for each of its topics: a count, and the message that would be its
//! last value if the log had nothing else.

use std::ops::RangeInclusive;

use tp_proto::batch::{BatchDecoder, BatchError, Encoding, Span};
use tp_proto::time::Timestamp;

use super::source::{Source, is_late};

/// Where a message's content is in its batch.
#[derive(Clone, Copy)]
pub(super) struct Spans {
    pub origin: Span,
    pub payload: Span,
    pub encoding: Encoding,
}

#[derive(Clone, Copy)]
pub(super) struct TopicDigest {
    pub topic: Span,
    pub count: u16,
    /// How far the message's position lies beyond the batch's first.
    pub offset: u16,
    pub id: u64,
    pub time: Timestamp,
    pub source: Source,
    pub spans: Spans,
    /// Whether the topic has had several sources here. An earlier value has then been displaced,
    /// whatever its id.
    pub is_mixed: bool,
}

/// Keeps its memory from one batch to the next.
#[derive(Default)]
pub(super) struct Digest {
    pub lines: Vec<TopicDigest>,
    decoder: BatchDecoder,
}

impl Digest {
    /// Takes a batch from a publisher in `group`, and returns the range of its header times.
    pub fn take(
        &mut self,
        batch: &[u8],
        group: Source,
    ) -> Result<RangeInclusive<Timestamp>, BatchError> {
        let (mut known, mut source) = (None, group);
        let (mut earliest, mut latest) = (i64::MAX, i64::MIN);
        self.decoder.restart();
        self.lines.clear();
        while let Some(slot) = self.decoder.next(batch)? {
            if known != Some(slot.origin) {
                (known, source) = (Some(slot.origin), group.with_origin(slot.origin.of(batch)));
            }
            let (offset, id, time) = (slot.offset, slot.id, slot.time);
            (earliest, latest) = (earliest.min(time.as_nanos()), latest.max(time.as_nanos()));
            let spans =
                Spans { origin: slot.origin, payload: slot.payload, encoding: slot.encoding };
            let Some(line) = self.lines.get_mut(usize::from(slot.topic_number)) else {
                let (topic, count, is_mixed) = (slot.topic, 1, false);
                self.lines.push(TopicDigest {
                    topic,
                    count,
                    offset,
                    id,
                    time,
                    source,
                    spans,
                    is_mixed,
                });
                continue;
            };
            line.count = line.count.saturating_add(1);
            if !is_late((source, id), (line.source, line.id)) {
                let is_mixed = line.is_mixed || line.source != source;
                *line = TopicDigest { offset, id, time, source, spans, is_mixed, ..*line };
            }
        }
        Ok(Timestamp::from_nanos(earliest)..=Timestamp::from_nanos(latest))
    }
}
