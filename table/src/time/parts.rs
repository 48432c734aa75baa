//! Splits a date and time, in the common written formats, into year, day, time and UTC offset.

use jiff::civil::Time;
use jiff::tz::Offset;
use tp_proto::calendar::Timespan;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy, Debug)]
pub(super) struct DateTimeParts {
    pub year: i16,
    pub day: Day,
    pub time: Time,
    pub offset: Option<Offset>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Day {
    Known {
        month: i8,
        day: i8,
    },
    /// Two numbers before the year, of which either may be the month.
    Either(i8, i8),
}

/// An all-digit date is accepted only with a separate time, unless the column `is_declared` to hold
/// times.
pub(super) fn read(text: &str, is_declared: bool) -> Option<DateTimeParts> {
    let mut text = Reader(text.as_bytes());
    let (year, day, is_compact) = text.date()?;
    if text.0.is_empty() {
        let parsed = DateTimeParts { year, day, time: Time::midnight(), offset: None };
        return (is_declared || !is_compact).then_some(parsed);
    }
    let is_parted = text.skip(b"TtD-_:, ");
    let has_digits_alone = is_compact && (is_declared || (is_parted && text.0.len() > 6));
    if !(is_parted || has_digits_alone) {
        return None;
    }
    let (time, offset) = (text.time(has_digits_alone)?, text.offset()?);
    text.0.is_empty().then_some(DateTimeParts { year, day, time, offset })
}

/// Reads a time of day, which kdb+ and pandas write as a span such as `0D09:30:00`. Returns its
/// nanoseconds after midnight, and any offset.
pub(super) fn read_clock(text: &str) -> Option<(i64, Option<Offset>)> {
    let mut clock = Reader(text.as_bytes());
    match (clock.time(false), clock.offset()) {
        (Some(time), Some(offset)) if clock.0.is_empty() => Some((nanos_of(time), offset)),
        _ if text.contains(':') && (text.contains('D') || text.contains(" days ")) => {
            Some((text.parse::<Timespan>().ok()?.as_nanos(), None)).filter(|it| it.0 >= 0)
        }
        _ => None,
    }
}

pub(super) fn nanos_of(time: Time) -> i64 {
    time.duration_since(Time::midnight()).as_nanos() as i64
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    /// Also returns whether the date was all digits.
    fn date(&mut self) -> Option<(i16, Day, bool)> {
        if self.name(&WEEKDAYS).is_some() {
            self.skip(b", ");
        }
        if let Some(month) = self.name(&MONTHS) {
            self.skip(b"-./ ");
            let day = self.number(1, 2)? as i8;
            self.skip(b"-/, ").then_some(())?;
            return Some((self.number(4, 4)? as i16, Day::Known { month, day }, false));
        }
        let length = self.0.iter().take_while(|it| it.is_ascii_digit()).count();
        if length == 4 || length >= 8 {
            let year = self.number(4, 4)? as i16;
            let (month, day) = match length {
                4 => {
                    let mark = self.mark()?;
                    let month = self.name(&MONTHS).or_else(|| Some(self.number(1, 2)? as i8))?;
                    (month, self.take(mark).then(|| self.number(1, 2))??)
                }
                _ => (self.number(2, 2)? as i8, self.number(2, 2)?),
            };
            return Some((year, Day::Known { month, day: day as i8 }, length > 4));
        }
        let (first, mark) = (self.number(1, 2)? as i8, self.mark());
        self.skip(b" ");
        let day = if let Some(month) = self.name(&MONTHS) {
            self.skip(b"-./, ");
            Day::Known { month, day: first }
        } else {
            let second = self.number(1, 2)? as i8;
            (mark.is_some() && self.mark() == mark).then_some(Day::Either(first, second))?
        };
        Some((self.number(4, 4)? as i16, day, false))
    }

    fn time(&mut self, may_lack_colons: bool) -> Option<Time> {
        let mut hour = self.number(1, 2)?;
        let has_colons = self.take(b':');
        (has_colons || may_lack_colons).then_some(())?;
        let (minute, mut second, mut nanos) = (self.number(2, 2)?, 0, 0);
        if !has_colons || self.take(b':') {
            second = self.number(2, 2)?;
            if self.take(b'.') || self.take(b',') {
                let length = self.0.len();
                nanos = self.number(1, 9)?;
                nanos *= 10u32.pow((9 - (length - self.0.len())) as u32);
                // Further digits must be zeros, or they would be rounded away.
                self.skip(b"0");
            }
        }
        // Some systems put a narrow no-break space before AM and PM.
        self.skip(" \u{202f}".as_bytes());
        if let Some(half) = ["am", "pm"].iter().position(|it| self.word(it)) {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12 + 12 * half as u32;
        }
        Time::new(hour as i8, minute as i8, second as i8, nanos as i32).ok()
    }

    /// The outer `None` is a failure.
    fn offset(&mut self) -> Option<Option<Offset>> {
        self.skip(b" ");
        let is_utc = ["z", "utc", "gmt"].iter().any(|it| self.word(it));
        let sign = match () {
            () if self.take(b'+') => 1,
            () if self.take(b'-') => -1,
            () => return Some(is_utc.then_some(Offset::UTC)),
        };
        let hours = self.number(2, 2).or_else(|| self.number(1, 1))?;
        let minutes =
            if self.take(b':') { self.number(2, 2)? } else { self.number(2, 2).unwrap_or(0) };
        // The offset has said all that a zone's name in brackets could.
        if self.0.starts_with(b"[") && self.0.ends_with(b"]") {
            self.0 = &[];
        }
        (minutes < 60).then_some(())?;
        Offset::from_seconds(sign * (hours * 3600 + minutes * 60) as i32).ok().map(Some)
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let length = self.0.iter().take(most).take_while(|it| it.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        (length >= fewest).then(|| {
            self.0 = rest;
            digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
        })
    }

    /// Reads one of `names`, whole or cut to three letters or more, and returns its index from 1.
    fn name(&mut self, names: &[&str]) -> Option<i8> {
        let length = self.0.iter().take_while(|it| it.is_ascii_alphabetic()).count();
        let (word, rest) = Some(self.0.split_at(length)).filter(|_| length >= 3)?;
        let is_it = |name: &&str| {
            name.as_bytes().get(..length).is_some_and(|it| it.eq_ignore_ascii_case(word))
        };
        let index = names.iter().position(is_it)?;
        self.0 = rest;
        Some(index as i8 + 1)
    }

    fn word(&mut self, word: &str) -> bool {
        let parts = self.0.split_at_checked(word.len());
        let found = parts.filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    /// Reads the separator between the parts of a date.
    fn mark(&mut self) -> Option<u8> {
        [b'-', b'.', b'/'].into_iter().find(|&it| self.take(it))
    }

    fn take(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    /// Skips any of `bytes`, and returns whether there was one.
    fn skip(&mut self, bytes: &[u8]) -> bool {
        let length = self.0.iter().take_while(|it| bytes.iter().any(|byte| byte == *it)).count();
        self.0 = &self.0[length..];
        length > 0
    }
}
