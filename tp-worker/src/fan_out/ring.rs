//! Keeps the newest records in memory, for live subscribers and short replays. A subscriber is only
//! a cursor into this ring, and has no queue of its own.

use std::collections::VecDeque;

use tp_log::settings::StreamSettings;
use tp_proto::position::Cursor;
use tp_proto::record::Record;
use tp_proto::stats::RingStats;
use tp_proto::time::Timestamp;

/// A record's memory beyond its bytes: its entry, doubled since the queue grows by doubling, and
/// the allocator's overhead.
const ENTRY_OVERHEAD_BYTES: u64 = 2 * size_of::<(Cursor, Record)>() as u64 + 80;

pub(crate) struct Ring {
    /// Each record, with the cursor at its end.
    entries: VecDeque<(Cursor, Record)>,
    start: Cursor,
    held: RingStats,
}

impl Ring {
    /// An empty ring at the end of a log.
    pub fn new(start: Cursor) -> Self {
        Self { entries: VecDeque::new(), start, held: RingStats::default() }
    }

    /// The earliest cursor that the ring can serve.
    pub fn start(&self) -> Cursor {
        self.start
    }

    pub fn stats(&self) -> RingStats {
        self.held
    }

    /// Adds the next record, if it is one for subscribers.
    pub fn push(&mut self, record: Record) {
        if let Some(end) = record.envelope().end() {
            self.held.messages += u64::from(record.envelope().count);
            self.held.bytes += weight(&record);
            self.entries.push_back((end, record));
        }
    }

    /// The records that take a subscriber from `from` to `until`, each with the cursor at its end.
    pub fn between(&self, from: Cursor, until: Cursor) -> impl Iterator<Item = &(Cursor, Record)> {
        let first = self.entries.partition_point(|(end, _)| *end <= from);
        self.entries.range(first..).take_while(move |(end, _)| *end <= until)
    }

    /// The end of the last record logged before `time`, if the ring has one.
    pub fn last_before(&self, time: Timestamp) -> Option<Cursor> {
        let later = self.entries.partition_point(|(_, record)| record.envelope().logged < time);
        self.entries.get(later.checked_sub(1)?).map(|(end, _)| *end)
    }

    /// Drops the oldest records if the ring is past a limit. Returns whether its start has moved.
    ///
    /// Nothing beyond `last` is dropped, as that is not yet on disk or not yet fanned out. One sync
    /// can cover more small messages than the ring is to hold, so their count alone drops nothing
    /// beyond `offered`, which live subscribers have had time to take.
    pub fn purge(&mut self, settings: &StreamSettings, offered: Cursor, last: Cursor) -> bool {
        let target = |held: u64, limit: u64| match held > limit {
            true => (limit as f64 * (1.0 - settings.buffer_purge_ratio)) as u64,
            false => limit,
        };
        let messages = target(self.held.messages, settings.buffer_size);
        let bytes = target(self.held.bytes, settings.buffer_bytes);
        let before = self.start;
        while self.held.messages > messages || self.held.bytes > bytes {
            let limit = if self.held.bytes > bytes { last } else { offered };
            let Some((end, record)) = self.entries.pop_front_if(|(end, _)| *end <= limit) else {
                break;
            };
            self.held.messages -= u64::from(record.envelope().count);
            self.held.bytes -= weight(&record);
            self.start = end;
        }
        // After a burst of small records, the queue's spare capacity would count towards no limit.
        if self.entries.capacity() > 4 * self.entries.len().max(1024) {
            self.entries.shrink_to(2 * self.entries.len());
        }
        self.start != before
    }
}

fn weight(record: &Record) -> u64 {
    record.bytes().len() as u64 + ENTRY_OVERHEAD_BYTES
}

#[cfg(test)]
mod tests {
    use tp_proto::position::Position;
    use tp_proto::record::{Envelope, Kind};

    use super::*;

    fn at(next: u64) -> Cursor {
        Cursor::at(Position::new(next).unwrap())
    }

    /// Eleven records of ten messages and about 10 kB.
    fn ring() -> Ring {
        let (mut ring, body) = (Ring::new(Cursor::START), [0; 10_000]);
        for index in 0..11 {
            let position = Position::FIRST.plus(10 * index);
            let envelope = Envelope { position, count: 10, ..Envelope::new(Kind::Batch, &body) };
            ring.push(Record::new(envelope, &body));
        }
        ring
    }

    #[test]
    fn either_limit_purges_the_oldest_share() {
        let roomy = StreamSettings { buffer_purge_ratio: 0.5, ..StreamSettings::default() };
        assert!(!ring().purge(
            &StreamSettings { buffer_size: 110, ..roomy.clone() },
            at(111),
            at(111)
        ));
        let by_count = StreamSettings { buffer_size: 100, ..roomy.clone() };
        for settings in [by_count, StreamSettings { buffer_bytes: 110_000, ..roomy }] {
            let mut ring = ring();
            assert!(ring.purge(&settings, at(111), at(111)));
            assert_eq!((ring.start(), ring.stats().messages), (at(61), 50));
        }
    }

    #[test]
    fn unsynced_records_are_never_purged_and_unoffered_ones_only_for_their_bytes() {
        let (mut ring, defaults) = (ring(), StreamSettings::default());
        ring.purge(&StreamSettings { buffer_size: 1, ..defaults.clone() }, at(11), at(21));
        assert_eq!(ring.start(), at(11));
        ring.purge(&StreamSettings { buffer_bytes: 1, ..defaults }, at(11), at(21));
        assert_eq!(ring.start(), at(21));
    }

    #[test]
    fn a_cursor_inside_a_batch_gets_that_batch() {
        let ends: Vec<_> = ring().between(at(15), at(31)).map(|(end, _)| *end).collect();
        assert_eq!(ends, [at(21), at(31)]);
    }
}
