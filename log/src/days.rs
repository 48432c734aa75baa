//! Finds a log's days from its rolls. A roll comes before any message of its segment, so only the
//! start of each segment is read.

use jiff::tz::TimeZone;
use tp_proto::calendar::Date;
use tp_proto::days::DaySpan;
use tp_proto::position::{Cursor, Position};
use tp_proto::record::{Kind, Record, Roll};
use tp_proto::time::Timestamp;
use tp_proto::wire;

use crate::commit::CommitPoint;
use crate::error::{LogError, Result};
use crate::scanner::Scanner;
use crate::segment;
use crate::settings::RollSchedule;
use crate::storage::{Access, Storage};

/// The date at `time` in the schedule's zone, or else in UTC.
pub(crate) fn date_at(time: Timestamp, schedule: Option<&RollSchedule>) -> Date {
    let instant = jiff::Timestamp::from_nanosecond(time.as_nanos().into()).unwrap_or_default();
    let date = schedule.map_or(&TimeZone::UTC, |it| &it.zone).to_datetime(instant).date();
    Date::new(date.year(), date.month(), date.day()).unwrap_or_default()
}

/// Lists the days from the segment numbered `oldest` up to `durable`. The last is the open day.
pub fn read_days(
    storage: &impl Storage,
    (oldest, durable): (u64, CommitPoint),
    schedule: Option<&RollSchedule>,
) -> Result<Vec<DaySpan>> {
    let mut names = segment::list(storage)?;
    names.retain(|it| (oldest..=durable.anchor.segment).contains(&it.number));
    names.windows(2).try_for_each(|pair| pair[0].check_successor(storage, pair[1]))?;
    let (mut days, mut open) = (Vec::new(), None);
    // The date of the last day whose messages have all been removed. It may have later parts.
    let mut removed = None;
    for name in names {
        let mut scanner = Scanner::open(storage, name, Access::Read)?;
        let start = scanner.header.start;
        let is_whole = start.roll > 0 || start.next == Position::FIRST;
        if open.is_none() && start.roll > 0 && start.next > Position::FIRST {
            removed = Some(date_at(scanner.header.logged, schedule));
        }
        let open = open.get_or_insert(DaySpan { date: None, start, end: durable.head, is_whole });
        while scanner.boundary().last < durable.anchor {
            let envelope = scanner.peek()?;
            match (envelope.kind, envelope.end()) {
                (Kind::End, _) | (Kind::Batch, Some(_)) => break,
                (Kind::Roll, Some(end)) => {
                    let date = Some(date_of(&scanner.take(envelope)?, schedule));
                    if open.is_whole || open.start.next < end.next {
                        let is_whole = open.is_whole && date != removed;
                        days.push(DaySpan { date, end, is_whole, ..*open });
                    } else {
                        removed = date;
                    }
                    *open = DaySpan { start: end, is_whole: true, ..*open };
                }
                _ => scanner.skip(&envelope),
            }
        }
    }
    days.push(open.ok_or_else(|| LogError::NoLog(storage.path().into()))?);
    Ok(days)
}

/// A roll by hand of release 0.1 has no date, and nor has one that a repair has put back.
fn date_of(record: &Record, schedule: Option<&RollSchedule>) -> Date {
    let roll: Roll = wire::decode(record.body()).unwrap_or_default();
    roll.day().unwrap_or_else(|| date_at(record.envelope().logged, schedule))
}

/// The cursors around all the parts of the day with this date. If its first messages have been
/// removed, it begins at the stream's very start, so that a subscriber is told of the gap.
pub fn find_day(days: &[DaySpan], date: Date) -> Result<(Cursor, Cursor), String> {
    let is_it = |day: &DaySpan| day.date == Some(date);
    let Some((first, last)) = days.iter().position(is_it).zip(days.iter().rposition(is_it)) else {
        let dates = || days.iter().filter_map(|day| day.date);
        let known = match dates().min().zip(dates().max()) {
            Some((first, last)) => format!("its days run from {first} to {last}"),
            None => "no day of it has ended".to_owned(),
        };
        return Err(format!(
            "the log has no day {date}: {known}. The open day has no date until its roll, so start \
             from the last roll for that"
        ));
    };
    if days[first..=last].iter().any(|day| !is_it(day) && !day.positions().is_empty()) {
        return Err(format!(
            "another day lies between the parts of {date}, as after a change of time zone; read \
             them by the positions that `tpo days` gives"
        ));
    }
    Ok((if days[first].is_whole { days[first].start } else { Cursor::START }, days[last].end))
}
