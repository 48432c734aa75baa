//! Applies a subscriber's filters to log records, and collects the matching messages for one frame.
//! A batch that matches entirely is shared without a copy, and one that matches in part is
//! repacked.

use bytes::{Buf, Bytes};
use tp_proto::batch::{BatchDecoder, Repacker, Selector, Slot};
use tp_proto::position::Cursor;
use tp_proto::record::{ENVELOPE_BYTES, Kind, Record};
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;

use super::matcher::{Part, Share, Shares};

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
}

impl Selection {
    fn empty(at: Cursor) -> Self {
        Self { records: Vec::new(), cursor: at, logged: None, implied_cursor: at, copied_bytes: 0 }
    }

    fn pass(&mut self, record: &Record) {
        self.cursor = record.envelope().end().unwrap_or(self.cursor);
        self.logged = Some(record.envelope().logged);
    }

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

/// Working memory, shared by all subscribers on a thread.
#[derive(Default)]
pub(crate) struct RecordSelector {
    selector: Selector,
    repacker: Repacker,
    /// The wanted messages of one batch.
    slots: Vec<Slot>,
    /// The records repacked since the last one that was sent whole.
    copies: Vec<u8>,
}

/// A repacking buffer up to this size is reused.
const REUSED_BYTES: usize = 128 << 10;

/// How many shares ahead a message is prefetched. A subscriber's messages are scattered over the
/// round, so without this each would wait for two cache misses.
const PREFETCH_SHARES: usize = 8;

impl RecordSelector {
    /// Scans `records`, which follow `from`, until about `frame_bytes` have been scanned.
    pub fn select<'a>(
        &mut self,
        from: Cursor,
        records: impl IntoIterator<Item = &'a Record>,
        filters: &Filters,
        frame_bytes: usize,
    ) -> Selection {
        let (mut selection, mut scanned) = (Selection::empty(from), 0);
        for record in records {
            scanned += record.bytes().len();
            if scanned > frame_bytes && selection.cursor > from {
                break;
            }
            let is_whole = filters.match_everything() || record.envelope().kind != Kind::Batch;
            if !is_whole {
                self.scan(record, filters);
            }
            self.add(record, is_whole, &mut selection);
        }
        self.hand_copies_to(&mut selection);
        selection
    }

    /// Takes a subscriber's shares of a round from `from` on, until they make about `frame_bytes`.
    /// It gives the same bytes as [`Self::select`] does for the same records.
    pub fn select_shares(
        &mut self,
        from: Cursor,
        Shares { shares, records, slots }: Shares<'_>,
        filters: &Filters,
        frame_bytes: usize,
    ) -> Selection {
        let record_of = |share: &Share| &records[share.record as usize];
        let slot_of = |share: &Share| match share.part {
            Part::Message(index) => slots.get(index as usize),
            _ => None,
        };
        let shares =
            &shares[shares.partition_point(|it| record_of(it).envelope().end() <= Some(from))..];
        let (mut selection, mut bytes) = (Selection::empty(from), 0);
        let mut ahead = shares.iter().skip(PREFETCH_SHARES);
        let mut further = shares.iter().skip(2 * PREFETCH_SHARES);
        for group in shares.chunk_by(|a, b| a.record == b.record) {
            let (record, part) = (record_of(&group[0]), group[0].part);
            self.slots.clear();
            for share in group {
                further.next().and_then(slot_of).into_iter().for_each(Slot::prefetch);
                if let Some((slot, next)) = ahead.next().and_then(|it| slot_of(it).zip(Some(it))) {
                    slot.prefetch_message(record_of(next).body());
                }
                self.slots.extend(slot_of(share));
            }
            let listed =
                self.slots.iter().map(|it| ENVELOPE_BYTES + it.payload.of(record.body()).len());
            bytes += if self.slots.is_empty() { record.bytes().len() } else { listed.sum() };
            if bytes > frame_bytes && selection.cursor > from {
                self.hand_copies_to(&mut selection);
                return selection;
            }
            if part == Part::Many {
                self.scan(record, filters);
            }
            self.add(record, part == Part::Whole, &mut selection);
        }
        records.last().into_iter().for_each(|last| selection.pass(last));
        self.hand_copies_to(&mut selection);
        selection
    }

    fn scan(&mut self, record: &Record, filters: &Filters) {
        self.slots.clear();
        self.selector.restart();
        // Every batch was validated on its way in, and has passed its checksum if it was read back.
        while let Ok(Some(slot)) = self.selector.next(record.body(), filters) {
            self.slots.push(slot);
        }
    }

    /// Adds the whole record, or else its messages that are in `self.slots`.
    fn add(&mut self, record: &Record, is_whole: bool, selection: &mut Selection) {
        selection.pass(record);
        if is_whole || self.slots.len() == usize::from(record.envelope().count) {
            self.hand_copies_to(selection);
            selection.records.push(record.bytes().clone());
        } else if self.slots.is_empty() {
            return;
        } else {
            self.repack(record, selection);
        }
        selection.implied_cursor = selection.cursor;
    }

    fn repack(&mut self, record: &Record, selection: &mut Selection) {
        let body = self.copies.len() + ENVELOPE_BYTES;
        self.copies.resize(body, 0);
        self.repacker.repack(record.body(), &self.slots, &mut self.copies);
        let envelope = record.envelope().around(&self.copies[body..]);
        self.copies[body - ENVELOPE_BYTES..body].copy_from_slice(&envelope.encode());
        let shared = self.large_payloads(record, &self.copies[body..]);
        if !shared.is_empty() {
            let (all, mut rest) = (std::mem::take(&mut self.copies), 0);
            for (end, payload) in shared {
                self.copies.extend_from_slice(&all[rest..body + end - payload.len()]);
                self.hand_copies_to(selection);
                selection.records.push(payload);
                rest = body + end;
            }
            self.copies.extend_from_slice(&all[rest..]);
        }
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
            let copies = match self.copies.capacity() <= REUSED_BYTES {
                true => self.copies.as_slice().into(),
                false => std::mem::take(&mut self.copies).into_boxed_slice(),
            };
            selection.records.push(Bytes::from(copies));
            self.copies.clear();
        }
    }
}
