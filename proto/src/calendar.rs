//! Defines [`Date`], a day in no zone, and [`Timespan`], a signed length of time.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, civil};
use minicbor::{Decode, Decoder, Encode, decode};

use crate::time::Timestamp;

const EPOCH: civil::Date = civil::date(1970, 1, 1);
const NANOS_PER_SECOND: u64 = 1_000_000_000;
const SECONDS_PER_DAY: i64 = 86_400;
pub const NANOS_PER_DAY: i64 = SECONDS_PER_DAY * NANOS_PER_SECOND as i64;

/// A day in the years 1 to 9999, or one of the two infinities that q has. As text it is
/// `2026-01-15`, `infinity` or `-infinity`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode)]
#[cbor(transparent)]
pub struct Date(#[n(0)] i32);

impl<'b, C> Decode<'b, C> for Date {
    fn decode(input: &mut Decoder<'b>, _: &mut C) -> Result<Self, decode::Error> {
        let date = Self(input.i32()?);
        let is_valid = (Self::MIN..=Self::MAX).contains(&date)
            || [Self::INFINITY, Self::NEG_INFINITY].contains(&date);
        is_valid.then_some(date).ok_or(decode::Error::message("a date is out of range"))
    }
}

/// Why some text is not a [`Date`] or a [`Timespan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CalendarError {
    /// It is no date.
    #[error("a date is written as 2026-01-15, in the years 1 to 9999")]
    Date,
    /// It is no timespan.
    #[error("a timespan is written as 09:30:00.25 or PT1.5S, and is under 292 years")]
    Timespan,
}

impl Date {
    /// The first day of the year 1.
    pub const MIN: Self = Self(-719_162);
    /// The last day of the year 9999.
    pub const MAX: Self = Self(2_932_896);
    /// Later than every day.
    pub const INFINITY: Self = Self(i32::MAX);
    /// Earlier than every day.
    pub const NEG_INFINITY: Self = Self(-i32::MAX);

    /// From days since 1970-01-01, if that is in range.
    #[inline]
    pub fn from_days(days: i64) -> Option<Self> {
        i32::try_from(days)
            .ok()
            .map(Self)
            .filter(|it| it.is_finite() || it.0.unsigned_abs() == i32::MAX.unsigned_abs())
    }

    /// Whether it is a day, and no infinity.
    #[inline]
    pub fn is_finite(self) -> bool {
        (Self::MIN..=Self::MAX).contains(&self)
    }

    /// The nearest day, for a library that has no infinities.
    #[inline]
    #[must_use]
    pub fn finite(self) -> Self {
        self.clamp(Self::MIN, Self::MAX)
    }

    #[doc(hidden)]
    pub fn civil(self) -> civil::Date {
        EPOCH
            .saturating_add(SignedDuration::from_secs(i64::from(self.finite().0) * SECONDS_PER_DAY))
    }

    /// From a year, a month and a day of the month, if there is such a day.
    pub fn new(year: i16, month: i8, day: i8) -> Option<Self> {
        let since = civil::Date::new(year, month, day).ok()?.duration_since(EPOCH);
        Self::from_days(since.as_secs() / SECONDS_PER_DAY)
    }

    /// Days since 1970-01-01.
    #[inline]
    pub const fn as_days(self) -> i32 {
        self.0
    }

    /// The day that begins at `time` in UTC, if one does.
    pub(crate) fn beginning_at(time: Timestamp) -> Option<Self> {
        let nanos = time.as_nanos();
        Self::from_days(nanos / NANOS_PER_DAY).filter(|_| nanos % NANOS_PER_DAY == 0)
    }

    /// When it begins in UTC, if a timestamp reaches that far.
    pub(crate) fn midnight(self) -> Option<Timestamp> {
        i64::from(self.0).checked_mul(NANOS_PER_DAY).map(Timestamp::from_nanos)
    }
}

impl FromStr for Date {
    type Err = CalendarError;

    fn from_str(text: &str) -> Result<Self, CalendarError> {
        match text {
            "infinity" => return Ok(Self::INFINITY),
            "-infinity" => return Ok(Self::NEG_INFINITY),
            _ => {}
        }
        // The parser would also take a time of day, and drop it.
        let date = text.parse::<civil::Date>().ok().filter(|_| text.len() == 10);
        date.and_then(|it| Self::new(it.year(), it.month(), it.day())).ok_or(CalendarError::Date)
    }
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::INFINITY => f.pad("infinity"),
            Self::NEG_INFINITY => f.pad("-infinity"),
            day => day.civil().fmt(f),
        }
    }
}

impl fmt::Debug for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A number of nanoseconds, which may be negative. As text it is `09:30:00.250000000`, with as many
/// hours as it has.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timespan(i64);

impl Timespan {
    /// From nanoseconds.
    #[inline]
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// Its nanoseconds.
    #[inline]
    pub const fn as_nanos(self) -> i64 {
        self.0
    }
}

/// Also takes ISO 8601, and days in front as q (`1D09:30:00`) and pandas (`1 days 09:30:00`) write
/// them.
impl FromStr for Timespan {
    type Err = CalendarError;

    fn from_str(text: &str) -> Result<Self, CalendarError> {
        let nanos = match text.contains(':') {
            true => clock_nanos(text),
            false => text.parse::<SignedDuration>().ok().map(|it| it.as_nanos()),
        };
        nanos.and_then(|it| it.try_into().ok()).map(Self).ok_or(CalendarError::Timespan)
    }
}

fn clock_nanos(text: &str) -> Option<i128> {
    let number = |it: &str| it.parse::<u32>().ok().filter(|_| !it.starts_with('+')).map(i128::from);
    let body = text.strip_prefix('-').unwrap_or(text);
    let sign = if body.len() < text.len() { -1 } else { 1 };
    // In pandas' form, the sign belongs to the days alone.
    let (days, clock, clock_sign) = match (body.split_once(" days "), body.split_once('D')) {
        (Some((days, clock)), _) => (number(days)?, clock.strip_prefix('+').unwrap_or(clock), 1),
        (_, Some((days, clock))) => (number(days)?, clock, sign),
        _ => (0, body, sign),
    };
    let (hours, rest) = clock.split_once(':')?;
    let (minutes, rest) = rest.split_once(':').unwrap_or((rest, "00"));
    let (seconds, fraction) = rest.split_once(['.', ',']).unwrap_or((rest, "0"));
    let sixtieths = |it: &str| number(it).filter(|value| it.len() == 2 && *value < 60);
    let seconds = (number(hours)? * 60 + sixtieths(minutes)?) * 60 + sixtieths(seconds)?;
    let fraction = number(fraction)? * 10_i128.pow(9_usize.checked_sub(fraction.len())? as u32);
    let clock = seconds * i128::from(NANOS_PER_SECOND) + fraction;
    Some(sign * days * i128::from(NANOS_PER_DAY) + clock_sign * clock)
}

impl fmt::Display for Timespan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, size) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        let (seconds, nanos) = (size / NANOS_PER_SECOND, size % NANOS_PER_SECOND);
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        write!(f, "{sign}{hours:02}:{minutes:02}:{:02}.{nanos:09}", seconds % 60)
    }
}

impl fmt::Debug for Timespan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_reach_from_the_year_1_to_9999() {
        for (date, text) in [
            (Date::MIN, "0001-01-01"),
            (Date::MAX, "9999-12-31"),
            (Date::INFINITY, "infinity"),
            (Date::NEG_INFINITY, "-infinity"),
        ] {
            assert_eq!((date.to_string(), text.parse()), (text.into(), Ok(date)));
        }
        for text in ["0000-12-31", "2026-02-30", "2026-01-15T09:30", ""] {
            assert_eq!(text.parse::<Date>(), Err(CalendarError::Date), "{text}");
        }
    }

    #[test]
    fn a_timespan_is_read_as_each_program_writes_it() {
        for (text, seconds) in [
            ("09:30", 34_200.0),
            ("-00:00:01.5", -1.5),
            ("-1D00:00:01.500000000", -86_401.5),
            ("-1 days +23:59:58.5", -1.5),
            ("PT1.5S", 1.5),
        ] {
            assert_eq!(text.parse(), Ok(Timespan((seconds * 1e9) as i64)), "{text}");
        }
        for span in [Timespan(i64::MIN), Timespan(i64::MAX), Timespan(-1)] {
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        for text in ["", "5", "09:60", "9:5", "00:00:00.0000000001", "2562048:00:00"] {
            assert_eq!(text.parse::<Timespan>(), Err(CalendarError::Timespan), "{text}");
        }
    }
}
