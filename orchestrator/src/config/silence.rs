//! Reads and prints the stream key `silence`.

use std::time::Duration;

use jiff::civil::Time;
use jiff::tz::TimeZone;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tp_log::silence::{Hours, Silence};

use super::retention_and_roll::{show_time, time_of_day, zone};
use super::section::{Error, Section};
use super::serde_keys::{OrOff, keys, list, scalar};
use super::values::{duration, show_duration};

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

#[derive(Default)]
struct PartialSilence {
    after: Option<Duration>,
    from: Option<Time>,
    until: Option<Time>,
    zone: Option<TimeZone>,
    days: Option<Vec<String>>,
}

keys! {
    #[serde(expecting = "a mapping such as {after: 30s}, or off")]
    mod silence_keys for PartialSilence {
        after: Duration = scalar(duration);
        from: Time = scalar(time_of_day);
        until: Time = scalar(time_of_day);
        zone: TimeZone = scalar(zone);
        days: Vec<String> = list("[mon, tue, wed, thu, fri]", DAYS.len(), check_day);
    }
}

fn check_day(text: &str) -> Result<(), String> {
    let is_day = DAYS.iter().any(|it| it.eq_ignore_ascii_case(text));
    is_day.then_some(()).ok_or_else(|| format!("write some of {}", DAYS.join(", ")))
}

pub fn silence<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Silence>, D::Error> {
    let OrOff::<silence_keys::Given>(given) = OrOff::deserialize(input)?;
    let given = given.map(|it| complete(it.over(PartialSilence::default())));
    given.transpose().map_err(D::Error::custom)
}

fn complete(given: PartialSilence) -> Result<Silence, &'static str> {
    let PartialSilence { after, from, until, zone, days } = given;
    let after = after.ok_or("needs \"after\", as in {after: 30s}")?;
    let (from, until) = match (from, until, &days) {
        (_, _, Some(days)) if days.is_empty() => return Err("has no days; write `off` for that"),
        (Some(from), Some(until), _) => (from, until),
        (None, None, Some(_)) => (Time::MIN, Time::MIN),
        (None, None, None) => return Ok(Silence { after, hours: None }),
        _ => return Err("needs both \"from\" and \"until\", or neither"),
    };
    let zone = zone.ok_or("needs \"zone\" for its hours and days, such as America/New_York")?;
    let has = |day| days.as_ref().is_none_or(|it| it.iter().any(|it| it.eq_ignore_ascii_case(day)));
    let hours = Hours { from, until, zone, days: DAYS.map(has) };
    if after >= hours.longest() {
        return Err("has an \"after\" that its hours never reach; shorten it, or leave them out");
    }
    Ok(Silence { after, hours: Some(hours) })
}

pub fn show_silence(silence: Option<Silence>) -> String {
    let Some(Silence { after, hours }) = silence else { return "off".to_owned() };
    let hours = hours.map(|Hours { from, until, zone, days }| {
        let days = Vec::from_iter(DAYS.into_iter().zip(days).filter(|it| it.1).map(|it| it.0));
        let ([from, until], zone) =
            ([from, until].map(show_time), zone.iana_name().unwrap_or_default());
        format!(", from: {from}, until: {until}, zone: {zone}, days: [{}]", days.join(", "))
    });
    format!("{{after: {}{}}}", show_duration(after), hours.unwrap_or_default())
}
