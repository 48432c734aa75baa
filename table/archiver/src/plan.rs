//! Decides which messages of a day the archive lacks. It does no I/O.
//!
//! A message is known by its epoch and its position. So after a restore, the part of a day that both
//! histories share is not written again, and after a reset the new log's day goes beside the old one's.

use std::ops::Range;

use tp_proto::days::{ArchivedDay, DayList, DaySpan, History};
use tp_proto::position::Position;
use tp_proto::time::Timestamp;
use tp_table::archive::Part;

fn length(positions: &Range<Position>) -> u64 {
    positions.end.since(positions.start)
}

/// The positions of `day` that a part has.
fn held(part: &Part, history: &History, day: &DaySpan) -> Vec<Range<Position>> {
    let Range { start, end } = day.positions();
    if part.spans.iter().all(|it| it.positions.end <= start || end <= it.positions.start) {
        return Vec::new();
    }
    let clipped = part.shared(history).map(|it| it.start.max(start)..it.end.min(end));
    clipped.filter(|it| !it.is_empty()).collect()
}

/// The parts to write for a day that has ended, as yet with no files or times: any that has lost a
/// file and can be made again, and one for the messages that no part has.
pub fn parts_to_write(
    parts: &[Part],
    has_files: impl Fn(&Part) -> bool,
    history: &History,
    day: &DaySpan,
) -> Vec<Part> {
    let (earliest, latest) = (Timestamp::from_nanos(i64::MAX), Timestamp::from_nanos(i64::MIN));
    let (date, stream) = (day.date.unwrap_or_default(), history.stream);
    let (spans, holes, files) = Default::default();
    let blank = Part { date, stream, spans, holes, earliest, latest, files };
    let (mut due, mut covered) = (Vec::new(), Vec::new());
    for part in parts {
        let held = held(part, history, day);
        let all: u64 = part.spans.iter().map(|it| length(&it.positions)).sum();
        if held.iter().map(length).sum::<u64>() == all && !has_files(part) {
            due.push(Part { files: Vec::new(), holes: Vec::new(), ..part.clone() });
        }
        covered.extend(held);
    }
    covered.sort_by_key(|it| it.start);
    let (mut spans, mut next) = (Vec::new(), day.start.next);
    for positions in covered.into_iter().chain([day.end.next..day.end.next]) {
        spans.extend(history.split(next..positions.start));
        next = next.max(positions.end);
    }
    due.extend((!spans.is_empty()).then_some(Part { spans, ..blank }));
    due
}

/// What the log is to remember of an archived day, unless it has no messages.
pub fn summary(parts: &[Part], history: &History, day: &DaySpan) -> Option<ArchivedDay> {
    let its = || parts.iter().filter(|part| !held(part, history, day).is_empty());
    let (earliest, latest) = (its().map(|it| it.earliest).min()?, its().map(|it| it.latest).max()?);
    Some(ArchivedDay {
        date: day.date?,
        first: day.start.next,
        next: day.end.next,
        earliest,
        latest,
    })
}

/// Whether a later list still has the day, with the same messages.
pub fn is_unchanged(list: &DayList, later: &DayList, day: &DaySpan) -> bool {
    later.days.contains(day)
        && list.history.split(day.positions()).eq(later.history.split(day.positions()))
}

#[cfg(test)]
mod tests {
    use tp_proto::calendar::Date;
    use tp_proto::position::{Cursor, Epoch, StreamId};

    use super::*;

    fn history(stream: u64, epochs: &[(u64, u64)]) -> History {
        let epochs = epochs.iter().map(|&(epoch, at)| (Epoch(epoch), Position::new(at).unwrap()));
        History { stream: StreamId(stream), epochs: epochs.collect() }
    }

    fn plan(parts: &[Part], has_files: bool, history: &History, next: u64) -> Vec<Part> {
        let end = Cursor { next: Position::new(next).unwrap(), roll: 1 };
        let day =
            DaySpan { date: Some(Date::default()), start: Cursor::START, end, is_whole: true };
        parts_to_write(parts, |_| has_files, history, &day)
    }

    fn spans(parts: Vec<Part>) -> Vec<(u64, u64, u64)> {
        let spans = parts.into_iter().flat_map(|it| it.spans);
        spans.map(|it| (it.epoch.0, it.positions.start.get(), it.positions.end.get())).collect()
    }

    #[test]
    fn only_the_messages_that_no_part_has_are_written() {
        let first = history(100, &[(1, 1), (2, 6)]);
        let parts = plan(&[], true, &first, 11);
        assert_eq!(spans(parts.clone()), [(1, 1, 6), (2, 6, 11)]);
        assert_eq!(plan(&parts, true, &first, 11), []);
        assert_eq!(plan(&parts, false, &first, 11), parts);
        assert_eq!(plan(&[], true, &first, 1), []);

        let restored = history(100, &[(1, 1), (2, 6), (3, 8)]);
        assert_eq!(spans(plan(&parts, true, &restored, 20)), [(3, 8, 20)]);
        assert_eq!(plan(&parts, true, &restored, 8), []);
        let reset = history(200, &[(4, 1)]);
        assert_eq!(spans(plan(&parts, true, &reset, 5)), [(4, 1, 5)]);
        let forgetful = history(100, &[(9, 11)]);
        assert_eq!(plan(&parts, true, &forgetful, 11), []);
    }
}
