//! Parses the `--from`, `--since`, `--until` and `--between` options of `tpo sub`. An ambiguous time is refused,
//! since a wrong guess would silently print the wrong hours.

use jiff::fmt::temporal::Pieces;
use jiff::tz::AmbiguousOffset;
use jiff::{Span, SpanRelativeTo, ZonedDateTime, civil};
use tp_client::{Position, Start, Timestamp};

const TIME_EXAMPLES: &str = "2026-01-05T09:30:00Z, 2026-01-05T09:30:00-05:00 or \
                        '2026-01-05T09:30[America/New_York]'";

/// The last position or time to print.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    Position(Position),
    Time(Timestamp),
}

pub fn parse_from(text: &str) -> Result<Start, &'static str> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        "roll" => Ok(Start::LastRoll),
        _ => text.parse().ok().map(Start::Position).ok_or(
            "write earliest, latest, roll, or a position, which counts from 1; a time goes in --since",
        ),
    }
}

/// Reads a time, or a duration before `now`.
pub fn parse_since(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    if is_number(text) {
        return Err(format!(
            "a bare number is ambiguous: it has no unit; write a duration such as {text}s or \
             {text}m, a time such as 2026-01-05T09:30:00Z, or --from for a position"
        ));
    }
    match text.parse::<Span>() {
        // 09:30:00 would otherwise parse as nine and a half hours.
        Ok(span) if !text.contains(':') => (span
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok())
        .filter(|duration| !duration.is_negative())
        .map(|duration| now.minus(duration.unsigned_abs()))
        .ok_or_else(|| "write how long ago, in weeks or less, such as 90s, 15m or 2d".into()),
        _ => parse_time(text, "a duration such as 15m, or "),
    }
}

pub fn parse_until(text: &str) -> Result<Until, String> {
    if !is_number(text) {
        return parse_time(text, "a position, or ").map(Until::Time);
    }
    Ok(Until::Position(text.parse()?))
}

/// Reads one end of `--between`.
pub fn parse_header_time(text: &str) -> Result<Timestamp, String> {
    parse_time(text, "")
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn parse_time(text: &str, alternative: &str) -> Result<Timestamp, String> {
    let ambiguous =
        |cause| Err(format!("the time is ambiguous: {cause}; write it as {TIME_EXAMPLES}"));
    let Ok(pieces) = Pieces::parse(text) else {
        if text.parse::<civil::Time>().is_ok() {
            return ambiguous("it has no date");
        }
        return Err(format!("write {alternative}a time such as {TIME_EXAMPLES}"));
    };
    let zone = pieces.to_time_zone().map_err(|error| error.to_string())?;
    let moment = match (pieces.time(), pieces.offset(), zone) {
        (None, ..) => return ambiguous("it is a date with no time of day"),
        (_, None, None) => return ambiguous("it has no offset or time zone"),
        (_, Some(_), None) => text.parse::<jiff::Timestamp>(),
        (_, Some(_), Some(_)) => text.parse::<ZonedDateTime>().map(|zoned| zoned.timestamp()),
        (Some(time), None, Some(zone)) => {
            let local = pieces.date().to_datetime(time);
            let moments = zone.to_ambiguous_timestamp(local);
            let (cause, before, after) = match moments.offset() {
                AmbiguousOffset::Unambiguous { .. } => return nearest(moments.unambiguous()),
                AmbiguousOffset::Fold { before, after } => ("repeats", before, after),
                AmbiguousOffset::Gap { before, after } => ("skips", before, after),
            };
            let [before, after] =
                [before, after].map(|offset| Pieces::from(local).with_offset(offset).to_string());
            return Err(format!(
                "the time is ambiguous: a clock change {cause} it in that zone; write {before} or \
                 {after}"
            ));
        }
    };
    nearest(moment)
}

/// Clamps to the range of a [`Timestamp`], outside which no message is logged.
fn nearest(moment: Result<jiff::Timestamp, jiff::Error>) -> Result<Timestamp, String> {
    let nanos = moment.map_err(|error| error.to_string())?.as_nanosecond();
    Ok(Timestamp::from_nanos(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn since(text: &str) -> Result<String, String> {
        parse_since(text, Timestamp::default()).map(|time| time.to_string()[..19].to_owned())
    }

    #[test]
    fn a_time_with_one_meaning_is_read() {
        for (text, moment) in [
            ("2026-01-05T09:30:00Z", "2026-01-05T09:30:00"),
            ("2026-01-05 09:30:00-05:00", "2026-01-05T14:30:00"),
            ("2026-07-06T09:30[America/New_York]", "2026-07-06T13:30:00"),
            ("2026-11-01T01:30-05:00[America/New_York]", "2026-11-01T06:30:00"),
            ("9000-01-01T00:00Z", "2262-04-11T23:47:16"),
            ("1d 30m", "1969-12-30T23:30:00"),
        ] {
            assert_eq!(since(text).as_deref(), Ok(moment), "{text}");
        }
    }

    #[test]
    fn any_other_is_refused_with_its_cause() {
        for (text, cause) in [
            ("2026-01-05T09:30:00", "no offset or time zone"),
            ("2026-01-05", "no time of day"),
            ("09:30", "no date"),
            ("09:30:00", "no date"),
            ("1700", "no unit"),
            ("2026-11-01T01:30[America/New_York]", "-04:00 or 2026-11-01T01:30:00-05:00"),
            ("2026-03-08T02:30[America/New_York]", "skips"),
            ("2026-01-05T09:30[Mars/Olympus]", "Mars/Olympus"),
            ("1 month", "weeks or less"),
            ("", "a duration such as"),
        ] {
            let error = since(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
