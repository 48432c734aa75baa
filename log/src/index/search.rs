//! Answers from the index which topics a log has, and which parts of it hold some topics and times.

use std::ops::Range;

use tp_proto::admin::TopicStats;
use tp_proto::days::Between;
use tp_proto::position::{Cursor, Position};
use tp_proto::record::Record;
use tp_proto::subject::Filters;
use tp_proto::wire::{Code, Refusal};

use super::summary::Summary;
use super::topics::TopicId;
use super::{Index, STEP_BYTES};
use crate::storage::Storage;

/// How many topics one call to [`Index::topics`] looks at.
const TOPICS_PER_PAGE: usize = 4096;

/// What a filtered replay is to do next.
#[derive(Debug, PartialEq, Eq)]
pub enum ReplayStep {
    /// Nothing matches up to the cursor, apart from these rolls and holes.
    Pass(Cursor, Vec<Record>),
    /// Read up to the cursor, and ask again.
    Read(Cursor),
    /// The index does not cover that part of the log.
    Unknown,
}

impl<S: Storage> Index<S> {
    /// Gives a page of the matching topics, in no order. `after` starts as `None`, and is `None`
    /// again after the last page. Call it only once [`Self::advance`] has returned true.
    pub fn topics(
        &self,
        filters: &Filters,
        after: &mut Option<(u64, usize)>,
    ) -> Result<Vec<TopicStats>, Refusal> {
        let (generation, first) = after.unwrap_or((self.generation, 0));
        if generation != self.generation {
            return Err(Code::TRY_AGAIN.because("the index was made again meanwhile"));
        }
        let (topics, end) = (&self.built.topics, first + TOPICS_PER_PAGE);
        *after = (end < topics.places()).then_some((generation, end));
        let page = (first..end).filter_map(|id| topics.get(id as TopicId));
        let stats = page.filter(|it| filters.matches(topics.name(it))).map(|it| TopicStats {
            topic: String::from_utf8_lossy(topics.name(it)).into_owned(),
            messages: it.count,
            position: it.last.position,
            time: it.last.time,
        });
        Ok(stats.collect())
    }

    /// Says how a replay at `from` goes on. On its first call, it looks among all the topics too.
    pub fn route(
        &mut self,
        (filters, times): (&Filters, Option<Between>),
        from: Cursor,
        is_first: bool,
    ) -> ReplayStep {
        let segments = &self.built.segments;
        let mut at = segments.partition_point(|it| it.end <= from);
        if segments.get(at).is_none_or(|it| from < it.start) {
            return ReplayStep::Unknown;
        }
        if is_first && !self.has_topic(filters) {
            let end = segments.back().map_or(from, |it| it.end);
            return ReplayStep::Pass(end, self.markers(from..end).collect());
        }
        let (mut until, mut is_read, mut read_bytes) = (from, None, 0);
        'segments: while read_bytes < STEP_BYTES && at < self.built.segments.len() {
            let time_ranges = self.time_ranges(at, from, times);
            let may_have_topics = filters.match_everything()
                || !time_ranges.iter().any(|it| it.1)
                || self.count_in(at, filters, 1, &mut read_bytes) != Some(0);
            for (end, has_times) in time_ranges {
                let is_wanted = has_times && may_have_topics;
                if *is_read.get_or_insert(is_wanted) != is_wanted {
                    break 'segments;
                }
                until = end;
            }
            at += 1;
        }
        match is_read {
            // Finding a file damaged has emptied the index, and so it knows no markers.
            _ if self.built.segments.is_empty() => ReplayStep::Unknown,
            Some(false) => ReplayStep::Pass(until, self.markers(from..until).collect()),
            _ => ReplayStep::Read(until),
        }
    }

    /// Cuts a segment into ranges. It gives the end of each that ends after `from`, and whether that
    /// may have any of the `times`.
    fn time_ranges(&self, at: usize, from: Cursor, times: Option<Between>) -> Vec<(Cursor, bool)> {
        let (segment, Some(times)) = (&self.built.segments[at], times) else {
            return vec![(self.built.segments[at].end, true)];
        };
        let stretches = self.summary_of(at).map_or(&segment.stretches, |it| &it.stretches);
        let ends = stretches.iter().skip(1).map(|it| Cursor::at(it.first)).chain([segment.end]);
        let overlaps = stretches.iter().map(|it| times.overlaps(it.earliest, it.latest));
        let time_ranges = ends.zip(overlaps.chain([false]));
        time_ranges.filter(|&(end, _)| from < end && end <= segment.end).collect()
    }

    /// The summary of the segment at this place in the list, if that is being read.
    fn summary_of(&self, at: usize) -> Option<&Summary> {
        self.built.reading.as_ref().filter(|_| at + 1 == self.built.segments.len()).map(|it| &it.1)
    }

    /// The positions that are indexed in the segment that holds `position`, and how many of them
    /// match.
    pub fn count(
        &mut self,
        filters: &Filters,
        position: Position,
    ) -> Option<(Range<Position>, u64)> {
        let at = self.built.segments.partition_point(|it| it.end.next <= position);
        let segment = self.built.segments.get(at).filter(|it| it.start.next <= position)?;
        Some((segment.start.next..segment.end.next, self.count_in(at, filters, u64::MAX, &mut 0)?))
    }

    /// The rolls and holes that a subscriber passes between two cursors.
    pub(super) fn markers(&self, cursors: Range<Cursor>) -> impl Iterator<Item = Record> {
        let (segments, Range { start, end }) = (&self.built.segments, cursors);
        let later = segments.range(segments.partition_point(|it| it.end <= start)..);
        let markers = later.take_while(move |it| it.start < end).flat_map(|it| &it.markers);
        markers
            .filter(move |it| it.envelope().end().is_some_and(|it| start < it && it <= end))
            .cloned()
    }

    fn has_topic(&self, filters: &Filters) -> bool {
        let topics = &self.built.topics;
        let mut all = (0..topics.places()).filter_map(|id| topics.get(id as TopicId));
        all.any(|topic| filters.matches(topics.name(topic)))
    }

    /// Counts a segment's matching messages, but may stop once it has `enough`.
    fn count_in(
        &mut self,
        at: usize,
        filters: &Filters,
        enough: u64,
        read_bytes: &mut usize,
    ) -> Option<u64> {
        let topics = &self.built.topics;
        if let Some(summary) = self.summary_of(at) {
            let found = summary.topics.iter().map(|&id| topics.get(id));
            let counts = found.map(|it| it.map(|it| (topics.name(it), it.count_in_segment)));
            return sum(counts, filters, enough);
        }
        self.built.segments.get(at)?.stored?;
        let counted = self.read_file(at).and_then(|file| {
            *read_bytes += file.size() + STEP_BYTES / 64;
            sum(file.rows().map(|row| row.map(|it| (it.name, it.count))), filters, enough)
        });
        if counted.is_none() {
            // The next steps load the other files, and make this one again.
            self.start_afresh();
        }
        counted
    }
}

fn sum<'a>(
    counts: impl Iterator<Item = Option<(&'a [u8], u32)>>,
    filters: &Filters,
    enough: u64,
) -> Option<u64> {
    let mut total = 0;
    for counted in counts {
        let (topic, count) = counted?;
        total += u64::from(count) * u64::from(filters.matches(topic));
        if total >= enough {
            break;
        }
    }
    Some(total)
}
