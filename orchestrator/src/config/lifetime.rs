//! The stream keys that act as time passes: `retention`, `roll` and `dedupExpiry`.
//!
//! Each is off unless given, and a stream switches a default off with `off` or null. A stream's
//! mapping replaces the default's whole, so what removes data can be read in one place.

use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::{self, TimeZone};
use tp_log::settings::{Retention, RollSchedule, SEGMENT_SIZE_RANGE};

use super::section::{Entry, Problem, Section, what};
use super::values::{duration, flag, show_duration, show_size, size};
use super::yaml::Value;

const OFF: &str = "off";
const MAX_RETENTION_BYTES: u64 = 1 << 60;

/// How alike two spellings of a zone must be for one to be suggested.
const ZONE_LIKENESS: f64 = 0.7;

pub fn retention(stream: &Section, entry: Entry) -> Result<Retention, Problem> {
    let example = "{age: 7d, size: 50GiB}";
    let Some(section) = mapping(stream, entry, &["age", "size", "keepUnread"], example)? else {
        return Ok(Retention::default());
    };
    let age = section.get("age", duration)?;
    let sizes = *SEGMENT_SIZE_RANGE.start()..=MAX_RETENTION_BYTES;
    let size = section.get("size", |text| size(text, sizes))?;
    let keep_unread = section.get("keepUnread", |text| match flag(text)? {
        true if age.is_none() => {
            Err("it needs \"age\", since \"size\" spares nothing; add one, such as 7d".to_owned())
        }
        keep => Ok(keep),
    })?;
    if age.is_none() && size.is_none() {
        return Err(lacks(stream, entry, "\"age\" or \"size\"", example));
    }
    Ok(Retention { age, size, keep_unread: keep_unread.unwrap_or(false) })
}

pub fn roll(stream: &Section, entry: Entry) -> Result<Option<RollSchedule>, Problem> {
    let example = "{at: \"17:00\", zone: America/New_York}";
    let Some(section) = mapping(stream, entry, &["at", "zone"], example)? else { return Ok(None) };
    match (section.get("at", time_of_day)?, section.get("zone", zone)?) {
        (Some(at), Some(zone)) => Ok(Some(RollSchedule { at, zone })),
        (None, _) => Err(lacks(stream, entry, "\"at\"", example)),
        (_, None) => Err(lacks(stream, entry, "\"zone\"", example)),
    }
}

pub fn expiry(stream: &Section, entry: Entry) -> Result<Option<Duration>, Problem> {
    if is_off(entry) { Ok(None) } else { stream.get(entry.key, duration) }
}

pub fn show_retention(retention: &Retention) -> String {
    let Retention { age, size, keep_unread } = *retention;
    let parts = [
        age.map(|age| format!("age: {}", show_duration(age))),
        size.map(|size| format!("size: {}", show_size(size))),
        age.map(|_| format!("keepUnread: {keep_unread}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() { OFF.to_owned() } else { format!("{{{}}}", parts.join(", ")) }
}

pub fn show_roll(roll: Option<&RollSchedule>) -> String {
    let Some(RollSchedule { at, zone }) = roll else { return OFF.to_owned() };
    let at = at.strftime(if at.second() == 0 { "%H:%M" } else { "%H:%M:%S" });
    format!("{{at: \"{at}\", zone: {}}}", zone.iana_name().unwrap_or_default())
}

pub fn show_expiry(expiry: Option<Duration>) -> String {
    expiry.map_or_else(|| OFF.to_owned(), show_duration)
}

fn is_off(entry: Entry) -> bool {
    match &entry.node.value {
        Value::Null => true,
        Value::Text(text) => flag(text.trim()) == Ok(false),
        Value::List(_) | Value::Map(_) => false,
    }
}

/// The keys under `entry`, or `None` if it is switched off.
fn mapping<'a>(
    stream: &Section,
    entry: Entry<'a>,
    known: &[&str],
    example: &str,
) -> Result<Option<Section<'a>>, Problem> {
    if is_off(entry) {
        return Ok(None);
    }
    let place = format!("{:?} {}", entry.key, stream.place);
    if !matches!(entry.node.value, Value::Map(_)) {
        let found = what(entry.node);
        let message = format!("{place} takes a mapping such as {example}, or off, not {found}");
        return Err(Problem { at: entry.at, message });
    }
    let section = Section::new(Some(entry.node), &format!("under {place}"))?;
    section.allow(known)?;
    Ok(Some(section))
}

fn lacks(stream: &Section, entry: Entry, missing: &str, example: &str) -> Problem {
    let message = format!("{:?} {} needs {missing}, as in {example}", entry.key, stream.place);
    Problem { at: entry.at, message }
}

/// Stricter than ISO 8601, where `17` is a time, and an offset would be read and then ignored.
fn time_of_day(text: &str) -> Result<Time, String> {
    let is_full = text.split(':').skip(1).all(|part| part.len() == 2);
    let time = ["%H:%M", "%H:%M:%S"].iter().find_map(|format| Time::strptime(format, text).ok());
    time.filter(|_| is_full).ok_or_else(|| {
        "write a time from 00:00 to 23:59:59 with no offset, such as \"17:00\"".to_owned()
    })
}

fn zone(text: &str) -> Result<TimeZone, String> {
    // A system's database may also hold `localtime`, which is a different zone on each machine.
    let is_named = |zone: &TimeZone| zone.iana_name().is_some_and(|name| name != "localtime");
    TimeZone::get(text).ok().filter(is_named).ok_or_else(|| match nearest_zone(text) {
        Some(name) => format!("did you mean {name}?"),
        None => "write an IANA time zone, such as America/New_York or UTC".to_owned(),
    })
}

/// Compares with each zone's city as well as its whole name, so that `new york` finds its zone.
fn nearest_zone(text: &str) -> Option<String> {
    let text: String = text.to_lowercase().replace(' ', "_").chars().take(64).collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&text, name);
    let names = tz::db().available().map(|name| name.to_string());
    let scored = names.filter(|name| name != "localtime").map(|name| {
        let lower = name.to_lowercase();
        let city = lower.rsplit('/').next().unwrap_or_default();
        (likeness(&lower).max(likeness(city)), name)
    });
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.len().cmp(&a.1.len())));
    best.filter(|best| best.0 >= ZONE_LIKENESS).map(|best| best.1)
}
