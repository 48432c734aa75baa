//! Lists the last values that a snapshot or a conflating subscriber is due, and makes records of
//! them a page at a time. A value that is no longer in memory by then is read from the log.

use tp_proto::batch::{BatchDecoder, SparseBatch};
use tp_proto::position::{Cursor, Position};
use tp_proto::record::{Envelope, Kind, Record};
use tp_proto::time::Timestamp;
use tp_proto::wire::{Code, Refusal};

use super::topics::{Content, TopicId};
use super::{Index, STEP_BYTES};
use crate::error::LogError;
use crate::scanner::Scanner;
use crate::storage::Storage;

const PAGE_BYTES: usize = 256 << 10;

/// A last value of up to this size is kept in memory once it has been read from the log.
const KEPT_PAYLOAD_BYTES: usize = 16 << 10;

/// Which last values to list.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// The subscriber's cursor.
    pub cursor: Cursor,
    /// The values from this position up to the cursor are wanted too, if it is earlier.
    pub backfill: Position,
    /// Whether those after the cursor are.
    pub is_onward: bool,
    /// Whether the rolls and holes after the cursor are.
    pub has_markers: bool,
}

/// Some topics' last values as of one point in the log, in position order.
pub struct LastValues {
    values: Box<[Value]>,
    markers: Vec<Record>,
    /// No record made of the values crosses this position, which is the subscriber's.
    boundary: Position,
    /// Where its first page begins.
    pub start: Cursor,
    /// Where the subscriber stands once it has them all.
    pub end: Cursor,
    /// The start of the log, if retention has removed something that it might have wanted.
    pub gap: Option<Cursor>,
}

#[derive(Clone, Copy)]
struct Value {
    position: Position,
    /// Where its batch is in its segment.
    offset: u32,
    topic: TopicId,
}

impl LastValues {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.markers.is_empty()
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.values) + size_of_val(&*self.markers)
    }
}

/// Records for a subscriber.
pub struct Page {
    pub records: Vec<u8>,
    /// The cursor after the last of them.
    pub end: Cursor,
    /// Whether the list has no more.
    pub is_last: bool,
}

impl<S: Storage> Index<S> {
    /// Lists the last values whose topics and positions pass `is_wanted`. Call it only once
    /// [`Self::advance`] has returned true.
    pub fn last_values(
        &self,
        Wanted { cursor, backfill, is_onward, has_markers }: Wanted,
        is_wanted: impl Fn(&[u8], Position) -> bool,
    ) -> LastValues {
        let (topics, segments) = (&self.built.topics, &self.built.segments);
        let end = segments.back().filter(|_| is_onward).map_or(cursor, |it| it.end.max(cursor));
        let start = if backfill < cursor.next { Cursor::at(backfill) } else { cursor };
        let found = topics.within(start.next..end.next);
        let found = found.filter(|(_, it)| is_wanted(topics.name(it), it.last.position));
        let values = found
            .map(|(topic, it)| Value { position: it.last.position, offset: it.last.offset, topic })
            .collect();
        let markers = if has_markers { self.markers(cursor..end).collect() } else { Vec::new() };
        let has_gap = has_markers && cursor < self.built.forgotten;
        let gap = segments.front().filter(|_| has_gap).map(|oldest| oldest.start);
        LastValues { values, markers, boundary: cursor.next, start, end, gap }
    }

    /// Makes the page that begins at `from`. Given the `end` of an earlier page, it makes that again.
    pub fn page(
        &mut self,
        list: &LastValues,
        from: Cursor,
        end: Option<Cursor>,
    ) -> Result<Page, Refusal> {
        let mut values = &list.values[list.values.partition_point(|it| it.position < from.next)..];
        let passed = list.markers.partition_point(|it| it.envelope().end() <= Some(from));
        let mut markers = &list.markers[passed..];
        let mut page = Page { records: Vec::new(), end: from, is_last: false };
        let (mut batch, mut source) = (SparseBatch::default(), LogSource::default());
        loop {
            page.is_last = values.is_empty() && markers.is_empty();
            let is_full = page.records.len() >= PAGE_BYTES || source.read_bytes >= STEP_BYTES;
            if page.is_last || end.map_or(is_full, |end| page.end >= end) {
                return Ok(page);
            }
            let next = values.first().map(|it| it.position);
            let is_next = |it: &&Record| next.is_none_or(|next| it.envelope().position <= next);
            let record = if let Some(marker) = markers.first().filter(is_next) {
                markers = &markers[1..];
                marker.clone()
            } else {
                let (at, length) = self.first_batch(values, list.boundary)?;
                let group;
                (group, values) = values.split_at(length);
                let logged = match self.copy_from_memory(group, &mut batch) {
                    Some(logged) => logged,
                    None => self.copy_from_log(at, group, &mut batch, &mut source)?,
                };
                let (position, last) = (group[0].position, group[length - 1].position);
                let (count, body) = (last.since(position) as u16 + 1, batch.bytes());
                let envelope = Envelope::new(Kind::Batch, body);
                Record::new(Envelope { position, count, logged, ..envelope }, body)
            };
            page.records.extend_from_slice(record.bytes());
            page.end = record.envelope().end().unwrap_or(page.end);
        }
    }

    /// The place of the first value's segment in the list, and how many values share its batch.
    fn first_batch(&self, values: &[Value], boundary: Position) -> Result<(usize, usize), Refusal> {
        let (first, segments) = (values[0], &self.built.segments);
        let at = segments.partition_point(|it| it.end.next <= first.position);
        let segment = segments.get(at).filter(|it| it.start.next <= first.position);
        let mut end =
            segment.ok_or_else(removed)?.end.next.min(first.position.plus(u16::MAX.into()));
        if first.position < boundary {
            end = end.min(boundary);
        }
        Ok((
            at,
            values.iter().take_while(|it| it.offset == first.offset && it.position < end).count(),
        ))
    }

    /// Returns their `logged` time, unless any of them is not in memory.
    fn copy_from_memory(&self, values: &[Value], batch: &mut SparseBatch) -> Option<Timestamp> {
        let (topics, mut logged) = (&self.built.topics, None);
        batch.restart();
        for value in values {
            let topic = topics.at(value.position, value.topic)?;
            batch.push(value.position.since(values[0].position) as u16, &topics.entry(topic)?);
            logged = Some(topic.last.logged);
        }
        logged
    }

    fn copy_from_log(
        &mut self,
        at: usize,
        values: &[Value],
        batch: &mut SparseBatch,
        source: &mut LogSource<S::File>,
    ) -> Result<Timestamp, Refusal> {
        let (name, first) = (self.built.segments[at].name, values[0]);
        let scanner = match source.scanner.take().filter(|it| it.header.name() == name) {
            Some(scanner) => scanner,
            None => self.open(name).map_err(|error| match error {
                LogError::Removed { .. } => removed(),
                error => error.into(),
            })?,
        };
        let scanner = source.scanner.insert(scanner);
        let record = scanner.record_at(first.offset, first.position)?;
        source.read_bytes += record.bytes().len();
        let (envelope, body) = (record.envelope(), record.body());
        let (mut decoder, mut wanted) = (BatchDecoder::default(), values);
        batch.restart();
        while let Some(value) = wanted.first()
            && let Ok(Some(slot)) = decoder.next(body)
        {
            if envelope.position.plus(slot.offset.into()) != value.position {
                continue;
            }
            let (entry, topics) = (slot.entry(body), &mut self.built.topics);
            batch.push(value.position.since(first.position) as u16, &entry);
            let is_kept = entry.payload.len() <= KEPT_PAYLOAD_BYTES;
            if is_kept && topics.at(value.position, value.topic).is_some() {
                let content = Content::new(entry.encoding, entry.origin, entry.payload);
                topics.set_content(value.topic, Some(content));
            }
            wanted = &wanted[1..];
        }
        match wanted {
            [] => Ok(envelope.logged),
            _ => Err(LogError::from(scanner.damage("it has changed since it was indexed")).into()),
        }
    }
}

/// The segment that one page has last read from, and how much it has read in all.
struct LogSource<F> {
    scanner: Option<Scanner<F>>,
    read_bytes: usize,
}

impl<F> Default for LogSource<F> {
    fn default() -> Self {
        Self { scanner: None, read_bytes: 0 }
    }
}

fn removed() -> Refusal {
    Code::TRY_AGAIN.because("retention has removed a last value that was about to be sent")
}
