//! Knows a log's topics, each with its count and its last value, and which segments hold them.
//!
//! An [`Index`] follows the log as a reader does, so no commit waits for it. Each closed segment
//! gets an [index file](file), which spares the next worker from reading that segment again. The log
//! is the only truth: a file is used only if it matches its segment's end record, and is otherwise
//! made again.
//!
//! This file keeps the index up to date. [`last_values`] and [`search`] answer questions from it.

mod digest;
mod file;
mod last_values;
mod search;
mod source;
mod summary;
#[cfg(test)]
mod tests;
mod topics;

use std::collections::VecDeque;

use tp_proto::position::{Cursor, Position, StreamId};
use tp_proto::record::{Anchor, Kind, Record};
use tp_proto::wire::{Code, Refusal};

pub(crate) use self::file::name as file_name;
use self::file::{Heading, IndexFile};
pub use self::last_values::{LastValues, Page, Wanted};
pub use self::search::ReplayStep;
use self::summary::{Stretch, Summary, SummaryError};
use self::topics::{Content, Topics};
use crate::error::{Damage, LogError};
use crate::scanner::Scanner;
use crate::segment::{self, SegmentName};
use crate::storage::{Access, Storage};

/// How much of the files one call reads, so that it does not hold its thread for long.
const STEP_BYTES: usize = 2 << 20;

/// The part of a log that an index is to cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The number of the oldest segment.
    pub oldest: u64,
    /// The last record, which must be written. The index never reads beyond it.
    pub last: Anchor,
}

impl Extent {
    /// The segments in a directory that have a successor.
    pub fn of_closed_segments(storage: &impl Storage) -> Option<Self> {
        let names = segment::list(storage).ok()?;
        let last = Anchor { segment: names.last()?.number, ..Anchor::default() };
        Some(Self { oldest: names.first()?.number, last })
    }
}

/// Records that are still in memory, in order, each with the last record of its commit.
pub type RecentRecords = VecDeque<(Anchor, Record)>;

pub struct Index<S: Storage> {
    storage: S,
    max_topics: usize,
    /// The number of the oldest segment that counts.
    oldest: u64,
    /// Why there is no index, for as long as the log has the segment with this number.
    failure: Option<(u64, Refusal)>,
    /// How often it has started afresh, each of which gives the topics new ids.
    generation: u64,
    built: IndexState<S::File>,
}

/// All that has been learnt from the log.
struct IndexState<F> {
    stream: StreamId,
    topics: Topics,
    /// Oldest first. The last is the one that is being read, if any is.
    segments: VecDeque<Segment>,
    reading: Option<(Scanner<F>, Summary)>,
    /// Retention may have removed a roll, or a topic's last value, before this.
    forgotten: Cursor,
}

impl<F> Default for IndexState<F> {
    fn default() -> Self {
        let (stream, topics, segments, reading) = Default::default();
        Self { stream, topics, segments, reading, forgotten: Cursor::START }
    }
}

impl<F> IndexState<F> {
    /// How many segments come before the first that it covers.
    fn removed(&self) -> u64 {
        self.segments.front().map_or(0, |it| it.name.number.saturating_sub(1))
    }
}

struct Segment {
    name: SegmentName,
    start: Cursor,
    /// How far it has been indexed.
    end: Cursor,
    /// Its rolls and holes, which subscribers get whatever their filters.
    markers: Vec<Record>,
    /// Those of the segment that is being read are in its summary.
    stretches: Vec<Stretch>,
    /// Its end record, once it has an index file.
    stored: Option<Anchor>,
}

/// Why a step went no further.
enum Stop {
    Log(LogError),
    TooManyTopics,
}

impl<T: Into<LogError>> From<T> for Stop {
    fn from(error: T) -> Self {
        Self::Log(error.into())
    }
}

impl<S: Storage> Index<S> {
    /// Does no I/O yet.
    pub fn new(storage: S, max_topics: u64) -> Self {
        let (max_topics, built) = (max_topics as usize, IndexState::default());
        Self { storage, max_topics, oldest: 0, failure: None, generation: 0, built }
    }

    /// Takes one short step towards covering `extent`, and returns whether it now does. It uses up
    /// the `recent` records, which only spare it from reading the files.
    pub fn advance(&mut self, extent: Extent, recent: &mut RecentRecords) -> Result<bool, Refusal> {
        self.oldest = self.oldest.max(extent.oldest);
        self.failure.take_if(|(segment, _)| *segment < self.oldest);
        if let Some((_, refusal)) = &self.failure {
            return Err(refusal.clone());
        }
        let refusal = match self.step(extent.last, recent) {
            Ok(is_done) => return Ok(is_done),
            Err(Stop::Log(error @ LogError::Io { .. })) => return Err(error.into()),
            Err(Stop::Log(LogError::Removed { .. })) => return Ok(false),
            Err(Stop::Log(error)) => error.into(),
            Err(Stop::TooManyTopics) => Code::LIMIT.because(format_args!(
                "the stream has more than {} topics, so it keeps no list of them and no last \
                 values; raise maxTopics in ems.yaml, or have retention remove some",
                self.max_topics
            )),
        };
        let mut reached = self.built.segments.back().map_or(self.oldest, |it| it.name.number);
        if refusal.code == Code::LIMIT {
            // Any segment's removal may end that, but each try loads all the files again.
            reached = self.oldest + reached.saturating_sub(self.oldest) / 4;
        }
        self.start_afresh();
        Err(self.failure.insert((reached, refusal)).1.clone())
    }

    fn start_afresh(&mut self) {
        (self.built, self.generation) = (IndexState::default(), self.generation + 1);
    }

    fn step(&mut self, last: Anchor, recent: &mut RecentRecords) -> Result<bool, Stop> {
        while self.built.segments.front().is_some_and(|it| it.name.number < self.oldest) {
            if self.forget_oldest().is_none() {
                self.start_afresh();
            }
        }
        let mut read_bytes = 0;
        while read_bytes < STEP_BYTES {
            if self.built.reading.is_none() {
                read_bytes += self.begin_segment(last.segment)?;
                continue;
            }
            let read = self.read_records(last, recent, &mut read_bytes);
            if let Some((scanner, summary)) = &mut self.built.reading {
                // What was read ahead may reach past `last`, where the file is still changing.
                scanner.go_to(scanner.boundary());
                summary.settle(&mut self.built.topics);
            }
            match read? {
                Reached::Last => return Ok(true),
                Reached::End => self.close_segment(),
                Reached::Limit => {}
            }
        }
        Ok(false)
    }

    /// Opens the next segment, and takes its index file if it is closed and has one. Returns about
    /// how much that has read.
    fn begin_segment(&mut self, newest: u64) -> Result<usize, Stop> {
        let name = match self.built.segments.back() {
            Some(it) => {
                SegmentName { number: it.name.number.saturating_add(1), first: it.end.next }
            }
            None => self.find_oldest()?,
        };
        let scanner = self.open(name)?;
        let (stream, start) = (scanner.header.stream, scanner.header.start);
        if self.built.segments.is_empty() {
            (self.built.stream, self.built.forgotten) = (stream, start);
        } else if stream != self.built.stream {
            return Err(name.damage(&self.storage, "it belongs to another stream").into());
        }
        let segment = Segment {
            name,
            start,
            end: start,
            markers: Vec::new(),
            stretches: Vec::new(),
            stored: None,
        };
        self.built.segments.push_back(segment);
        let (mut next, removed) = (None, self.built.removed());
        let is_of = |heading: &Heading| {
            next = scanner.find(heading.end).ok().flatten().map(|it| it.next);
            (heading.stream, heading.end.segment) == (stream, name.number)
                && heading.removed <= removed
                && next.is_some()
        };
        let file = (name.number < newest).then(|| IndexFile::read(&self.storage, name, is_of));
        if let Some((file, next)) = file.flatten().zip(next)
            && self.load(&file, next)?
        {
            return Ok(file.size() + STEP_BYTES / 64);
        }
        self.built.reading = Some((scanner, Summary::default()));
        Ok(STEP_BYTES / 64)
    }

    fn find_oldest(&mut self) -> Result<SegmentName, LogError> {
        let mut names = segment::list(&self.storage)?;
        names.retain(|name| name.number >= self.oldest);
        file::remove_others(&self.storage, &names);
        names.first().copied().ok_or_else(|| LogError::NoLog(self.storage.path().into()))
    }

    /// If the segment has gone with all before it, the index goes on without them.
    fn open(&mut self, name: SegmentName) -> Result<Scanner<S::File>, LogError> {
        match Scanner::open(&self.storage, name, Access::Read) {
            Err(error) if error.is_not_found() => match segment::list(&self.storage)?.first() {
                Some(oldest) if oldest.number > name.number => {
                    self.oldest = oldest.number;
                    Err(LogError::Removed { oldest: Cursor::at(oldest.first) })
                }
                _ => Err(name.damage(&self.storage, "a segment is missing").into()),
            },
            opened => opened,
        }
    }

    /// Adds the newest segment from its file. It returns false, having changed nothing, if the file
    /// does not follow on from the earlier segments as they now are.
    fn load(&mut self, file: &IndexFile, next: Position) -> Result<bool, Stop> {
        let IndexState { topics, segments, .. } = &mut self.built;
        let Some(segment) = segments.back_mut() else { return Ok(false) };
        let (first, mut previous) = (segment.start.next, None);
        let mut follows = |row: file::Row<'_>| {
            let position = row.last.position;
            let is_known =
                || topics.find(row.name).and_then(|id| topics.at(position, id)).is_some();
            previous.replace(position) < Some(position)
                && position < next
                && (position >= first || is_known())
        };
        let Some(markers) = file.heading.marker_records() else { return Ok(false) };
        if !file.rows().all(|row| row.is_some_and(&mut follows)) {
            return Ok(false);
        }
        topics.clear(&file.heading.clears);
        for row in file.rows().flatten() {
            let id = match topics.find(row.name) {
                Some(id) => id,
                None if topics.len() >= self.max_topics => return Err(Stop::TooManyTopics),
                None => topics.add(row.name, row.last),
            };
            let topic = topics.topic_mut(id);
            topic.count = topic.count.saturating_add(row.count.into());
            if row.last.position >= first {
                topic.last = row.last;
                topics.set_content(id, row.content.and_then(Content::from_bytes));
                topics.list(id);
            }
        }
        let ends = markers.iter().filter_map(|it| it.envelope().end()).filter(|it| it.next <= next);
        segment.end = ends.fold(segment.start.max(Cursor::at(next)), Cursor::max);
        (segment.markers, segment.stored) = (markers, Some(file.heading.end));
        segment.stretches.clone_from(&file.heading.stretches);
        Ok(true)
    }

    fn read_records(
        &mut self,
        last: Anchor,
        recent: &mut RecentRecords,
        read_bytes: &mut usize,
    ) -> Result<Reached, Stop> {
        let IndexState { topics, segments, reading, .. } = &mut self.built;
        let (Some((scanner, summary)), Some(segment)) = (reading, segments.back_mut()) else {
            return Ok(Reached::Limit);
        };
        loop {
            let before = scanner.boundary();
            let is_passed =
                |it: Anchor| (it.segment, it.offset) <= (before.last.segment, before.last.offset);
            if is_passed(last) {
                return Ok(Reached::Last);
            }
            while recent.pop_front_if(|(commit, _)| is_passed(*commit)).is_some() {}
            let record = match recent.pop_front_if(|(_, record)| scanner.pass(record)) {
                Some((_, record)) => record,
                None if *read_bytes >= STEP_BYTES => return Ok(Reached::Limit),
                None => scanner.next_record().inspect(|it| *read_bytes += it.bytes().len())?,
            };
            let envelope = *record.envelope();
            if let Some(end) = envelope.end() {
                segment.end = end;
                if envelope.kind != Kind::Batch {
                    // A copy, so that it does not keep what was read along with it.
                    segment.markers.push(Record::new(envelope, record.body()));
                }
            }
            summary.add(topics, self.max_topics, (before.offset, record)).map_err(|error| {
                let problem = format!("a record cannot be understood ({error})");
                match error {
                    SummaryError::TooManyTopics => Stop::TooManyTopics,
                    _ => Damage { offset: before.offset.into(), ..scanner.damage(problem) }.into(),
                }
            })?;
            if envelope.kind == Kind::End {
                return Ok(Reached::End);
            }
        }
    }

    /// Writes the index file of the segment that has just been read to its end.
    fn close_segment(&mut self) {
        let removed = self.built.removed();
        let IndexState { stream, topics, segments, reading, .. } = &mut self.built;
        let (Some((scanner, summary)), Some(segment)) = (reading.take(), segments.back_mut())
        else {
            return;
        };
        let Summary { topics: mut ids, clears, stretches, .. } = summary;
        ids.sort_by_cached_key(|&id| topics.get(id).map(|topic| topic.last.position));
        let markers = Vec::from_iter(segment.markers.iter().flat_map(|it| it.bytes().to_vec()));
        let (end, markers) = (scanner.boundary().last, markers.into());
        let heading = Heading { stream: *stream, end, markers, clears, stretches, removed };
        let bytes = file::encode(&heading, topics, &ids);
        segment.stored = file::write(&self.storage, segment.name, &bytes).then_some(end);
        segment.stretches = heading.stretches;
        ids.into_iter().for_each(|id| topics.topic_mut(id).count_in_segment = 0);
    }

    /// Takes the oldest segment's messages out of the table. It returns `None` if that cannot be
    /// done from its index file, which leaves the table of no more use.
    fn forget_oldest(&mut self) -> Option<()> {
        let file = self.read_file(0)?;
        let IndexState { topics, segments, forgotten, .. } = &mut self.built;
        let segment = segments.pop_front().filter(|_| !segments.is_empty())?;
        file::remove(&self.storage, segment.name);
        *forgotten =
            segment.markers.iter().flat_map(|it| it.envelope().end()).fold(*forgotten, Ord::max);
        for row in file.rows() {
            let row = row?;
            let id = topics.find(row.name)?;
            let topic = topics.topic_mut(id);
            topic.count = topic.count.checked_sub(row.count.into())?;
            if topic.count == 0 {
                *forgotten = Cursor::at(topic.last.position.plus(1)).max(*forgotten);
                topics.remove(id);
            } else if topic.last.position < segment.end.next {
                // Only late messages are left of it, and the table has not kept the best of those.
                return None;
            }
        }
        Some(())
    }

    /// The index file of the segment at this place in the list, if it is as it was written.
    fn read_file(&self, at: usize) -> Option<IndexFile> {
        let segment = self.built.segments.get(at)?;
        let written = (self.built.stream, segment.stored?);
        IndexFile::read(&self.storage, segment.name, |it| (it.stream, it.end) == written)
    }
}

/// Where the reading of a segment has stopped.
enum Reached {
    /// At the last record that it was to read.
    Last,
    /// At the segment's end record.
    End,
    /// At the limit for one step.
    Limit,
}
