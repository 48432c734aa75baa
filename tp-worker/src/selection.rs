//! Applies a subscriber's filters to log records, and collects the matching messages for one frame.
//! A batch that matches entirely is shared without a copy, and one that matches in part is
//! repacked.

use bytes::{Buf, Bytes};
use tp_proto::batch::{BatchBuilder, BatchDecoder, Selector, Slot, repack};
use tp_proto::position::Cursor;
use tp_proto::record::{Kind, Record};
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;

use crate::fairness;
use crate::topic_map::TopicMap;

/// A payload of this size is not copied when its batch is repacked, but shared with the record.
pub(crate) const SHARED_BYTES: usize = 64 << 10;

/// What a subscriber is to be sent next.
pub(crate) struct Selection {
    /// The bytes of records, end to end. Empty if nothing matched.
    pub records: Vec<Bytes>,
    /// The cursor after the last record examined.
    pub cursor: Cursor,
    /// The time of the last of them.
    pub logged: Option<Timestamp>,
    /// The cursor that the subscriber can infer from `records`: the end of the last one sent.
    pub implied_cursor: Cursor,
    /// How much of `records` is a copy made for this subscriber.
    pub copied_bytes: usize,
    /// How much of a [turn](fairness) the examined records use.
    pub weight: usize,
}

impl Selection {
    pub fn bytes(&self) -> usize {
        self.records.iter().map(Bytes::len).sum()
    }

    /// The records, less their first `skipped` bytes.
    pub fn records_from(self, mut skipped: usize) -> impl Iterator<Item = Bytes> {
        self.records.into_iter().map(move |mut part| {
            let passed = skipped.min(part.len());
            skipped -= passed;
            part.advance(passed);
            part
        })
    }
}

/// Bounds the work of one call to [`RecordSelector::select`].
#[derive(Clone, Copy)]
pub(crate) struct SelectLimits {
    /// About how much may be walked or sent.
    pub frame_bytes: usize,
    /// About how much may be passed over by the topic map, if that is to be used.
    pub mapped_weight: Option<usize>,
}

impl SelectLimits {
    pub const ALL: Self = Self { frame_bytes: usize::MAX, mapped_weight: None };
}

/// Working memory, shared by all subscribers on a thread.
#[derive(Default)]
pub(crate) struct RecordSelector {
    map: TopicMap,
    selector: Selector,
    builder: BatchBuilder,
    slots: Vec<Slot>,
    /// The records repacked since the last one that was sent whole.
    copies: Vec<u8>,
}

/// A repacking buffer up to this size is reused.
const REUSED_BYTES: usize = 16 << 10;

impl RecordSelector {
    /// Selects from `records`, which follow `from`.
    pub fn select<'a>(
        &mut self,
        from: Cursor,
        records: impl IntoIterator<Item = &'a Record>,
        filters: &Filters,
        limits: SelectLimits,
    ) -> Selection {
        let mut selection = Selection {
            records: Vec::new(),
            cursor: from,
            logged: None,
            implied_cursor: from,
            copied_bytes: 0,
            weight: 0,
        };
        let mut frame_bytes = 0;
        for record in records {
            let (envelope, size) = (record.envelope(), record.bytes().len());
            let is_beyond = limits.mapped_weight.is_some_and(|most| selection.weight >= most);
            if (is_beyond || frame_bytes + size > limits.frame_bytes) && selection.cursor > from {
                break;
            }
            selection.cursor = envelope.end().unwrap_or(selection.cursor);
            selection.logged = Some(envelope.logged);
            selection.weight += fairness::weight(envelope);
            self.slots.clear();
            let is_whole = filters.match_everything() || envelope.kind != Kind::Batch;
            let is_mapped = !is_whole
                && limits.mapped_weight.is_some()
                && self.map.select(record, filters, &mut self.slots);
            if !is_whole && !is_mapped {
                self.walk(record, filters);
            }
            let sent = if is_whole || self.slots.len() == usize::from(envelope.count) {
                self.hand_copies_to(&mut selection);
                selection.records.push(record.bytes().clone());
                size
            } else {
                self.copy(record, &mut selection)
            };
            if sent > 0 {
                selection.implied_cursor = selection.cursor;
            }
            frame_bytes += if is_mapped { sent } else { size };
        }
        self.hand_copies_to(&mut selection);
        selection
    }

    fn walk(&mut self, record: &Record, filters: &Filters) {
        self.selector.restart();
        // Every batch was validated on its way in, and has passed its checksum if it was read back.
        while let Ok(Some(slot)) = self.selector.next(record.body(), filters) {
            self.slots.push(slot);
        }
    }

    /// Repacks the slots, if there are any, and gives the size of the record that they make.
    fn copy(&mut self, record: &Record, selection: &mut Selection) -> usize {
        if self.slots.is_empty() {
            return 0;
        }
        let Ok(part) = repack(&mut self.builder, record.body(), self.slots.iter().copied()) else {
            return 0;
        };
        let envelope = record.envelope().around(&part);
        let shared = self.large_payloads(record, &part);
        let copied = envelope.record_bytes() - shared.iter().map(|(_, it)| it.len()).sum::<usize>();
        self.copies.reserve(copied.max(REUSED_BYTES / 4));
        self.copies.extend_from_slice(&envelope.encode());
        let mut rest = 0;
        for (end, payload) in shared {
            self.copies.extend_from_slice(&part[rest..end - payload.len()]);
            self.hand_copies_to(selection);
            selection.records.push(payload);
            rest = end;
        }
        self.copies.extend_from_slice(&part[rest..]);
        if part.capacity() <= REUSED_BYTES {
            self.builder.reuse(part);
        }
        envelope.record_bytes()
    }

    /// The slots' payloads that are worth sharing, each with where it ends in the repacked `part`.
    fn large_payloads(&self, record: &Record, part: &[u8]) -> Vec<(usize, Bytes)> {
        let payload = |slot: &Slot| slot.payload.of(record.body());
        if part.len() < SHARED_BYTES || self.slots.iter().all(|it| payload(it).len() < SHARED_BYTES)
        {
            return Vec::new();
        }
        let mut decoder = BatchDecoder::default();
        std::iter::from_fn(|| decoder.next(part).ok()?)
            .zip(self.slots.iter().map(payload))
            .filter(|(_, payload)| payload.len() >= SHARED_BYTES)
            .map(|(repacked, payload)| (repacked.payload.end(), record.bytes().slice_ref(payload)))
            .collect()
    }

    fn hand_copies_to(&mut self, selection: &mut Selection) {
        if !self.copies.is_empty() {
            selection.copied_bytes += self.copies.len();
            selection.records.push(std::mem::take(&mut self.copies).into_boxed_slice().into());
        }
    }
}
