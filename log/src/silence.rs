//! Decides when a stream has been without a message for too long. It does no I/O.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tp_proto::time::Timestamp;

/// A stream's `silence`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub after: Duration,
    /// With none, it always applies.
    pub hours: Option<Hours>,
}

/// Hours that do not end after they begin end on the next day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hours {
    pub from: Time,
    pub until: Time,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub zone: TimeZone,
    /// Whether they begin on each day of the week, from Monday.
    pub days: [bool; 7],
}

impl Silence {
    /// Only the silence since the present hours began counts.
    pub fn is_too_long(&self, since: Timestamp, now: Timestamp) -> bool {
        let began = self.hours.as_ref().map_or(Some(since), |hours| hours.began(now));
        began.is_some_and(|began| now.since(began.max(since)) > self.after)
    }
}

const MAX_JOINED_DAYS: usize = 8;

impl Hours {
    /// The longest that they last without a break.
    pub fn longest(&self) -> Duration {
        const DAY: i64 = 86_400;
        let joined = (0..7).map(|first| {
            self.days.iter().cycle().skip(first).take(7).take_while(|it| **it).count()
        });
        let seconds = match self.until.duration_since(self.from).as_secs().rem_euclid(DAY) {
            0 => DAY * joined.max().unwrap_or(0) as i64,
            part => part,
        };
        Duration::from_secs(seconds as u64)
    }

    /// When the hours that include `now` began, if any do.
    fn began(&self, now: Timestamp) -> Option<Timestamp> {
        let now = jiff::Timestamp::from_nanosecond(now.as_nanos().into()).ok()?;
        let at = |date: Date, time| self.zone.to_timestamp(date.to_datetime(time)).ok();
        let applies = |date: &Date| self.days[date.weekday().to_monday_zero_offset() as usize];
        let today = self.zone.to_datetime(now).date();
        [today, today.yesterday().ok()?].into_iter().find_map(|date| {
            let last = if self.until > self.from { date } else { date.tomorrow().ok()? };
            let hours = at(date, self.from)?..at(last, self.until)?;
            if !(applies(&date) && hours.contains(&now)) {
                return None;
            }
            // Whole days run on into each other.
            let earlier = std::iter::successors(Some(date), |it| it.yesterday().ok());
            let joined = if self.from == self.until { MAX_JOINED_DAYS } else { 1 };
            at(earlier.take(joined).take_while(applies).last()?, self.from).map(from_jiff)
        })
    }
}

fn from_jiff(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_nanos(time.as_nanosecond() as i64)
}

#[test]
fn only_silence_within_the_hours_counts() {
    let is_too_long = |(from, until): (&str, &str), since: &str, now: &str| {
        let (from, until) = (from.parse().unwrap(), until.parse().unwrap());
        let (zone, days) =
            (TimeZone::get("America/New_York").unwrap(), std::array::from_fn(|it| it < 5));
        let hours = Some(Hours { from, until, zone, days });
        let time = |it| from_jiff(format!("2026-03-{it}").parse::<jiff::Timestamp>().unwrap());
        Silence { after: Duration::from_secs(60), hours }.is_too_long(time(since), time(now))
    };
    let (day, night, friday) = (("09:30", "16:00"), ("18:00", "05:00"), "06T15:59:30-05");
    for (hours, since, now, expected) in [
        (day, "06T15:00-05", "06T15:00:59-05", false),
        (day, "06T15:00-05", "06T15:01:01-05", true),
        (day, friday, "06T16:05-05", false),
        (day, friday, "07T12:00-05", false),
        // The clocks have gone forward over the weekend.
        (day, friday, "09T09:30:59-04", false),
        (day, friday, "09T09:31:01-04", true),
        (night, friday, "07T04:00-05", true),
        (night, friday, "07T05:00-05", false),
        (night, friday, "09T04:00-04", false),
        (("00:00", "00:00"), friday, "09T00:00:30-04", false),
        (("00:00", "00:00"), friday, "10T00:00:30-04", true),
    ] {
        assert_eq!(is_too_long(hours, since, now), expected, "{hours:?} at {now}");
    }
}
