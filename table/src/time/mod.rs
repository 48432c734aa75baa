//! Converts a cell's date and time to a timestamp, applying the date order, the time zone, `--date`
//! and `--time-format`. An ambiguous time is an error.

mod advice;
mod parts;
mod pattern;

use std::str::FromStr;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time, date};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use tp_proto::time::Timestamp;

use self::parts::Day;
use self::pattern::Pattern;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = tp_proto::calendar::NANOS_PER_DAY as i128;

/// A number with no unit is taken in the one unit that puts it between 1990 and 2262. An earlier
/// start would take `202601150930` for milliseconds.
const LIKELY_NANOS: std::ops::RangeInclusive<i128> =
    631_152_000 * NANOS_PER_SECOND..=i64::MAX as i128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl FromStr for DateOrder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "dmy" => Ok(Self::DayFirst),
            "mdy" => Ok(Self::MonthFirst),
            _ => Err("write dmy or mdy; for anything else there is --time-format"),
        }
    }
}

/// Which moment is meant by a time that a clock change repeats or skips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockChange {
    Earlier,
    Later,
}

impl FromStr for ClockChange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "earlier" => Ok(Self::Earlier),
            "later" => Ok(Self::Later),
            _ => Err("write earlier or later"),
        }
    }
}

/// How the columns that are declared as times are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    /// Units of so many nanoseconds, since 1970 or since midnight.
    Epoch(i128),
    /// A spreadsheet's days since the end of 1899.
    Serial,
    Pattern(Pattern),
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "s" => Self::Epoch(NANOS_PER_SECOND),
            "ms" => Self::Epoch(1_000_000),
            "us" => Self::Epoch(1000),
            "ns" => Self::Epoch(1),
            "excel" => Self::Serial,
            _ if text.contains('%') => Self::Pattern(Pattern::new(text)),
            _ => return Err("write s, ms, us, ns, excel, or a pattern such as '%d/%m/%y %H:%M'"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TimeError {
    #[error("is not a time in a known spelling; describe it with --time-format")]
    Unknown,
    #[error("is not a time as --time-format describes it")]
    PatternMismatch,
    /// [`TimeParser::explain`] says what it could be.
    #[error("is a number that does not show which time it means")]
    NeedsUnit,
    #[error("is a time of day; give its date with --date")]
    NeedsDate,
    #[error("does not begin with a date alone, or with a midnight in UTC or in --zone")]
    NotMidnight,
    #[error(
        "may have lost a leading zero; say in --time-format how many digits follow the seconds, as \
         %3f does for three"
    )]
    NeedsWidth,
    #[error("could have the day or the month first; pass --date-order dmy or --date-order mdy")]
    NeedsOrder,
    #[error("is no date with the day and the month in this table's order; see --date-order")]
    OrderMismatch,
    #[error(
        "is repeated or skipped by a clock change in that --zone; pass --clock-change earlier or \
         --clock-change later"
    )]
    NeedsChoice,
    #[error("is outside the years 1677 to 2262, or finer than a nanosecond")]
    OutOfRange,
}

/// A timestamp, and the order of day and month if the date is valid in only one.
pub(crate) type Reading = (Timestamp, Option<DateOrder>);

#[derive(Clone, Debug, Default)]
pub(crate) struct TimeParser {
    pub order: Option<DateOrder>,
    pub format: Option<TimeFormat>,
    pub zone: Option<TimeZone>,
    pub change: Option<ClockChange>,
    /// The date of times that have none.
    pub date: Option<Date>,
    /// Whether a clock gets it even in a column that is not declared to hold times.
    pub dates_any_clock: bool,
}

impl TimeParser {
    /// Numbers and `--time-format` count only in a column that `is_declared` to hold times.
    #[inline]
    pub fn read(&self, text: &str, is_declared: bool) -> Result<Reading, TimeError> {
        let text = text.trim_ascii();
        let format = self.format.as_ref().filter(|_| is_declared);
        if let Some(result) = format.and_then(|format| self.read_as(text, format)) {
            return result.map(|time| (time, None));
        }
        // Another column may use a standard format, unless it could be confused with the pattern.
        let is_rival = matches!(format, Some(TimeFormat::Pattern(it)) if it.has_day_after_year());
        // Eight digits could as well be milliseconds after midnight.
        let may_be_digits =
            is_declared && format.is_none() && (self.date.is_none() || text.len() > 8);
        let parsed = parts::read(text, may_be_digits).filter(|_| !is_rival);
        let parsed = parsed.filter(|it| format.is_none() || matches!(it.day, Day::Known { .. }));
        let dated = parsed.ok_or(TimeError::Unknown).and_then(|parsed| {
            let (date, order) = self.date(parsed.year, parsed.day)?;
            Ok((self.moment(date.to_datetime(parsed.time), parsed.offset)?, order))
        });
        match dated {
            Err(TimeError::Unknown)
                if (is_declared || (self.date.is_some() && self.dates_any_clock))
                    && let Some((nanos, offset)) = parts::read_clock(text) =>
            {
                self.after_midnight(nanos, offset).map(|time| (time, None))
            }
            Err(TimeError::Unknown) if format.is_some() => Err(TimeError::PatternMismatch),
            Err(error @ (TimeError::Unknown | TimeError::OutOfRange)) if is_declared => {
                split_number(text)
                    .map_or(Err(error), |it| self.guess_epoch(text, it))
                    .map(|time| (time, None))
            }
            dated => dated,
        }
    }

    fn read_as(&self, text: &str, format: &TimeFormat) -> Option<Result<Timestamp, TimeError>> {
        Some(match format {
            TimeFormat::Epoch(unit) => match scale(split_number(text)?, *unit) {
                // Zero often stands for no time, and daily bars go back before 1970.
                Some(nanos @ (0 | NANOS_PER_DAY)) if self.date.is_none() => in_range(Some(nanos)),
                Some(nanos @ 0..=NANOS_PER_DAY) => self.after_midnight(nanos as i64, None),
                // Such as a night session, or the clock 093000111222333 taken for nanoseconds.
                Some(nanos)
                    if (self.date.is_some() && !LIKELY_NANOS.contains(&nanos))
                        || (0..NANOS_PER_DAY * 3 / 2).contains(&nanos)
                        || (*unit <= 1000 && (0..365 * NANOS_PER_DAY).contains(&nanos)) =>
                {
                    Err(TimeError::NeedsUnit)
                }
                nanos => in_range(nanos),
            },
            TimeFormat::Serial => {
                // A spreadsheet shows no finer time than a millisecond, and keeps no exact one.
                let (digits, divisor) = split_number(text)?;
                let millis = (digits.checked_mul(86_400_000)? + divisor / 2) / divisor;
                let since = SignedDuration::from_millis(millis.try_into().ok()?);
                self.moment(DateTime::from(date(1899, 12, 30)).checked_add(since).ok()?, None)
            }
            TimeFormat::Pattern(pattern) => {
                let parts = match pattern.parse(text)? {
                    Ok(parts) => parts,
                    Err(error) => return Some(Err(error)),
                };
                match (parts.to_timestamp(), parts.to_zoned_datetime()) {
                    (Ok(moment), _) => in_range(Some(moment.as_nanosecond())),
                    (_, Ok(zoned)) => in_range(Some(zoned.timestamp().as_nanosecond())),
                    _ if (parts.year(), parts.month(), parts.day()) == (None, None, None) => {
                        self.after_midnight(parts::nanos_of(parts.to_time().ok()?), parts.offset())
                    }
                    _ => self.moment(parts.to_datetime().ok()?, None),
                }
            }
        })
    }

    /// The moment on `--date` at which a wall clock shows this time.
    pub fn after_midnight(
        &self,
        nanos: i64,
        offset: Option<Offset>,
    ) -> Result<Timestamp, TimeError> {
        let midnight = DateTime::from(self.date.ok_or(TimeError::NeedsDate)?);
        let local = midnight.checked_add(SignedDuration::from_nanos(nanos));
        self.moment(local.map_err(|_| TimeError::OutOfRange)?, offset)
    }

    /// Applies the zone to a time that was read as if it were in UTC.
    pub fn in_zone(&self, time: Timestamp) -> Result<Timestamp, TimeError> {
        Self { date: Some(date(1970, 1, 1)), format: None, zone: self.zone.clone(), ..*self }
            .after_midnight(time.as_nanos(), None)
    }

    /// Reads a date and a time of day that are in two cells.
    pub fn read_pair(&self, day: &str, of_day: &str) -> Result<Timestamp, TimeError> {
        if let Some(TimeFormat::Pattern(_)) = self.format {
            return self.read(&format!("{day} {of_day}"), true).map(|it| it.0);
        }
        // It may be a midnight that has had the zone applied.
        let moment = jiff::Timestamp::from_nanosecond(self.read_date(day)?.as_nanos().into());
        let moment = moment.map_err(|_| TimeError::OutOfRange)?;
        let mut days =
            [TimeZone::UTC].into_iter().chain(self.zone.clone()).map(|it| it.to_datetime(moment));
        let day = days.find(|it| it.time() == Time::midnight()).ok_or(TimeError::NotMidnight)?;
        // A clock of digits is plain only if it has all six.
        let is_clock =
            self.format.is_none() && of_day.find(['.', ',']).unwrap_or(of_day.len()) == 6;
        match (Self { date: Some(day.date()), ..self.clone() }).read(of_day, true) {
            Err(TimeError::NeedsUnit) if is_clock => {
                self.read(&format!("{} {of_day}", day.strftime("%Y%m%d")), true)
            }
            reading => reading,
        }
        .map(|it| it.0)
    }

    /// Reads a date as its midnight in UTC. `--time-format` may be meant for another column.
    pub fn read_date(&self, text: &str) -> Result<Timestamp, TimeError> {
        let plain = Self { order: self.order, ..Self::default() };
        let described = Self { format: self.format.clone(), ..plain.clone() };
        let is_unit = matches!(self.format, Some(TimeFormat::Epoch(_)));
        let [first, second] = if is_unit { [plain, described] } else { [described, plain] };
        first
            .read(text, true)
            .or_else(|error| second.read(text, true).or(Err(error)))
            .map(|it| it.0)
    }

    /// Takes a number as a count since 1970, unless it could be something else too.
    fn guess_epoch(&self, text: &str, number: (i128, i128)) -> Result<Timestamp, TimeError> {
        let may_be_of_day = self.date.is_some() && number.0 / number.1 <= NANOS_PER_DAY;
        let units = [1, 1000, 1_000_000, NANOS_PER_SECOND];
        let mut readings = units.into_iter().filter_map(|it| scale(number, it));
        let nanos = readings.find(|it| LIKELY_NANOS.contains(it));
        let nanos = nanos.filter(|_| !may_be_of_day && !begins_with_date(text));
        in_range(Some(nanos.ok_or(TimeError::NeedsUnit)?))
    }

    #[inline]
    fn date(&self, year: i16, day: Day) -> Result<(Date, Option<DateOrder>), TimeError> {
        let date = |month, day| Date::new(year, month, day).ok();
        let (first, second) = match day {
            Day::Known { month, day } => {
                return Ok((date(month, day).ok_or(TimeError::Unknown)?, None));
            }
            Day::Either(first, second) => (first, second),
        };
        match (date(second, first), date(first, second), self.order) {
            (None, None, _) => Err(TimeError::Unknown),
            (Some(date), _, Some(DateOrder::DayFirst)) => Ok((date, None)),
            (_, Some(date), Some(DateOrder::MonthFirst)) => Ok((date, None)),
            (_, _, Some(_)) => Err(TimeError::OrderMismatch),
            (Some(date), None, None) => Ok((date, Some(DateOrder::DayFirst))),
            (None, Some(date), None) => Ok((date, Some(DateOrder::MonthFirst))),
            (Some(date), _, None) if first == second => Ok((date, None)),
            _ => Err(TimeError::NeedsOrder),
        }
    }

    #[inline]
    fn moment(&self, local: DateTime, offset: Option<Offset>) -> Result<Timestamp, TimeError> {
        let offset = match (offset, &self.zone) {
            (None, Some(zone)) => match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Fold { before, after }
                | AmbiguousOffset::Gap { before, after } => {
                    match self.change.ok_or(TimeError::NeedsChoice)? {
                        ClockChange::Earlier => before.max(after),
                        ClockChange::Later => before.min(after),
                    }
                }
            },
            _ => offset.unwrap_or(Offset::UTC),
        };
        in_range(offset.to_timestamp(local).ok().map(|it| it.as_nanosecond()))
    }
}

fn in_range(nanos: Option<i128>) -> Result<Timestamp, TimeError> {
    nanos.and_then(|it| it.try_into().ok()).map(Timestamp::from_nanos).ok_or(TimeError::OutOfRange)
}

/// Parses a decimal number as an exact fraction, since a float would lose digits.
fn split_number(text: &str) -> Option<(i128, i128)> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let divisor = 10i128.checked_pow(fraction.len().try_into().ok()?)?;
    let part = match fraction {
        "" => 0,
        _ if fraction.starts_with('+') => return None,
        _ => i128::from(fraction.parse::<u64>().ok()?),
    };
    let part = if whole.starts_with('-') { -part } else { part };
    Some((i128::from(whole.parse::<i64>().ok()?).checked_mul(divisor)?.checked_add(part)?, divisor))
}

fn scale((digits, divisor): (i128, i128), unit: i128) -> Option<i128> {
    digits.checked_mul(unit).filter(|it| it % divisor == 0).map(|it| it / divisor)
}

/// Such as the hour 2026011509, which as seconds is in 2034. No count before 2032 begins so.
fn begins_with_date(digits: &str) -> bool {
    let begins = |pattern, length| {
        digits.get(..length).is_some_and(|it| Date::strptime(pattern, it).is_ok())
    };
    (("197".."210").contains(&digits) && begins("%Y%m%d", 8))
        || (digits.starts_with('2') && begins("%y%m%d", 6))
}
