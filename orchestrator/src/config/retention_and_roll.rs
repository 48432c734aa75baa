//! Reads and prints the stream keys `retention`, `roll` and `dedupExpiry`.
//!
//! Each is off unless given, and a stream switches a default off with `off` or null. A stream's
//! mapping replaces the default's whole, so the settings that delete data are all in one place.

use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::{self, TimeZone};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tp_log::settings::{Retention, RollSchedule, SEGMENT_SIZE_RANGE};

use super::section::{Error, Section};
use super::serde_keys::{OrOff, keys, scalar};
use super::values::{duration, flag, show_duration, show_size, size};

const OFF: &str = "off";
const MAX_RETENTION_BYTES: u64 = 1 << 60;

/// How alike two spellings of a zone must be for one to be suggested.
const ZONE_LIKENESS: f64 = 0.7;

keys! {
    #[serde(expecting = "a mapping such as {age: 7d, size: 50GiB}, or off")]
    mod retention_keys for Retention {
        age: Duration = scalar(duration);
        size: u64 = scalar(|it| size(it, *SEGMENT_SIZE_RANGE.start()..=MAX_RETENTION_BYTES));
        keep_unread: bool = scalar(flag);
    }
}

#[derive(Default)]
struct PartialRoll {
    at: Option<Time>,
    zone: Option<TimeZone>,
}

keys! {
    #[serde(expecting = "a mapping such as {at: \"17:00\", zone: America/New_York}, or off")]
    mod roll_keys for PartialRoll {
        at: Time = scalar(time_of_day);
        zone: TimeZone = scalar(zone);
    }
}

struct Expiry(Duration);

impl<'de> Deserialize<'de> for Expiry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        scalar(input, duration).map(Self)
    }
}

pub fn retention<'de, D: Deserializer<'de>>(input: D) -> Result<Retention, D::Error> {
    let OrOff::<retention_keys::Given>(given) = OrOff::deserialize(input)?;
    match given.map(|it| it.over(Retention::default())) {
        Some(Retention { age: None, size: None, .. }) => {
            Err(D::Error::custom("needs \"age\" or \"size\", as in {age: 7d, size: 50GiB}"))
        }
        retention => Ok(retention.unwrap_or_default()),
    }
}

pub fn check_keep_unread(stream: &Section, retention: &Retention) -> Result<(), Error> {
    let is_useless = retention.keep_unread && retention.age.is_none();
    let Some(entry) = stream.entry("retention").filter(|_| is_useless) else { return Ok(()) };
    let advice = "it needs \"age\", since \"size\" spares nothing; add one, such as 7d";
    let place = format!("under \"retention\" {}", entry.place);
    Section::new(Some(entry.node), place)?.refuse("keepUnread", advice)
}

pub fn roll<'de, D: Deserializer<'de>>(input: D) -> Result<Option<RollSchedule>, D::Error> {
    let OrOff::<roll_keys::Given>(given) = OrOff::deserialize(input)?;
    let key = match given.map(|it| it.over(PartialRoll::default())) {
        None => return Ok(None),
        Some(PartialRoll { at: Some(at), zone: Some(zone) }) => {
            return Ok(Some(RollSchedule { at, zone }));
        }
        Some(PartialRoll { at: None, .. }) => "at",
        Some(_) => "zone",
    };
    Err(D::Error::custom(format!("needs {key:?}, as in {{at: \"17:00\", zone: America/New_York}}")))
}

pub fn expiry<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    Ok(OrOff::deserialize(input)?.0.map(|Expiry(time)| time))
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
    format!("{{at: {}, zone: {}}}", show_time(*at), zone.iana_name().unwrap_or_default())
}

pub fn show_time(time: Time) -> String {
    format!("\"{}\"", time.strftime(if time.second() == 0 { "%H:%M" } else { "%H:%M:%S" }))
}

pub fn show_expiry(expiry: Option<Duration>) -> String {
    expiry.map_or_else(|| OFF.to_owned(), show_duration)
}

/// Stricter than ISO 8601, where `17` is a time, and an offset would be read and then ignored.
pub fn time_of_day(text: &str) -> Result<Time, String> {
    let is_full = text.split(':').skip(1).all(|part| part.len() == 2);
    let time = ["%H:%M", "%H:%M:%S"].iter().find_map(|format| Time::strptime(format, text).ok());
    time.filter(|_| is_full).ok_or_else(|| {
        "write a time from 00:00 to 23:59:59 with no offset, such as \"17:00\"".to_owned()
    })
}

pub fn zone(text: &str) -> Result<TimeZone, String> {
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
