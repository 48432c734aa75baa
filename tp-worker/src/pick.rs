//! Turning records of the log into one frame's worth for one subscriber.

use bytes::Bytes;
use tp_proto::batch::{BatchBuilder, Selector, Slot, repack};
use tp_proto::position::Cursor;
use tp_proto::record::{Kind, Record};
use tp_proto::subject::Filters;
use tp_proto::time::Timestamp;

/// What a subscriber is to be sent next.
pub(crate) struct Picked {
    /// Empty if nothing matched.
    pub records: Vec<Bytes>,
    /// How far the records looked at reach.
    pub cursor: Cursor,
    /// The time of the last of them.
    pub logged: Option<Timestamp>,
    /// How far the subscriber can tell that they reach.
    pub evident: Cursor,
    /// How much of `records` is a copy made for this subscriber.
    pub copied_bytes: usize,
}

impl Picked {
    pub fn bytes(&self) -> usize {
        self.records.iter().map(Bytes::len).sum()
    }
}

/// Working memory, shared by all subscribers on a thread.
#[derive(Default)]
pub(crate) struct Picker {
    selector: Selector,
    builder: BatchBuilder,
    slots: Vec<Slot>,
}

impl Picker {
    /// Looks at `records`, which follow `from`, until it has seen about `max_bytes`.
    pub fn pick<'a>(
        &mut self,
        from: Cursor,
        records: impl IntoIterator<Item = &'a Record>,
        filters: &Filters,
        max_bytes: usize,
    ) -> Picked {
        let mut picked = Picked {
            records: Vec::new(),
            cursor: from,
            logged: None,
            evident: from,
            copied_bytes: 0,
        };
        let mut seen_bytes = 0;
        for record in records {
            seen_bytes += record.bytes().len();
            if seen_bytes > max_bytes && picked.cursor > from {
                break;
            }
            picked.cursor = record.envelope().end().unwrap_or(picked.cursor);
            picked.logged = Some(record.envelope().logged);
            if let Some(bytes) = self.wanted_part(record, filters) {
                if bytes.as_ptr() != record.bytes().as_ptr() {
                    picked.copied_bytes += bytes.len();
                }
                picked.records.push(bytes);
                picked.evident = picked.cursor;
            }
        }
        picked
    }

    /// Only a batch that is partly wanted is copied.
    fn wanted_part(&mut self, record: &Record, filters: &Filters) -> Option<Bytes> {
        let envelope = *record.envelope();
        if filters.match_everything() || envelope.kind != Kind::Batch {
            return Some(record.bytes().clone());
        }
        self.selector.restart();
        self.slots.clear();
        // Every batch was validated on its way in, and has passed its checksum if it was read back.
        while let Ok(Some(slot)) = self.selector.next(record.body(), filters) {
            self.slots.push(slot);
        }
        if self.slots.is_empty() {
            return None;
        }
        if self.slots.len() == usize::from(envelope.count) {
            return Some(record.bytes().clone());
        }
        let part = repack(&mut self.builder, record.body(), self.slots.drain(..)).ok()?;
        Some(Record::new(envelope.around(&part), &part).bytes().clone())
    }
}
