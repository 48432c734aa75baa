//! Relates the times of day in q's rows to the instants in their headers.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, civil};
use tp_proto::calendar::NANOS_PER_DAY;
use tp_proto::calendar::Timespan;
use tp_proto::time::Timestamp;

/// A time of day that is this far from the clock's is from just across midnight.
const ACROSS_MIDNIGHT_NANOS: i64 = NANOS_PER_DAY / 24 * 23;

#[derive(Clone, Debug)]
pub struct Clock {
    zone: TimeZone,
    /// The day that times of day are in.
    day: Option<Day>,
    /// Whether that follows the clock.
    is_live: bool,
    now: Timestamp,
    of_day: i64,
}

#[derive(Clone, Debug)]
struct Day {
    date: civil::Date,
    /// Its instants, unless the clocks change in it.
    even: std::ops::Range<i64>,
}

impl Day {
    fn new(date: civil::Date, zone: &TimeZone) -> Self {
        let (start, end) = (instant(date, 0, zone), instant(date, NANOS_PER_DAY, zone));
        let even = start.zip(end).filter(|it| it.1 - it.0 == NANOS_PER_DAY);
        Self { date, even: even.map_or(0..0, |it| it.0..it.1) }
    }
}

impl Clock {
    /// A clock for rows as they arrive.
    pub fn live(zone: TimeZone, now: Timestamp) -> Self {
        let mut clock = Self { zone, day: None, is_live: true, now, of_day: 0 };
        clock.set(now);
        clock
    }

    /// A clock for the rows of a past day. With no date, their times of day give no instants.
    pub fn past(zone: TimeZone, date: Option<civil::Date>, now: Timestamp) -> Self {
        let day = date.map(|it| Day::new(it, &zone));
        Self { day, is_live: false, ..Self::live(zone, now) }
    }

    pub fn set(&mut self, now: Timestamp) {
        self.now = now;
        match &self.day {
            Some(day) if day.even.contains(&now.as_nanos()) => {
                self.of_day = now.as_nanos() - day.even.start;
            }
            _ => {
                let instant = jiff::Timestamp::from_nanosecond(now.as_nanos().into());
                let local = self.zone.to_datetime(instant.unwrap_or_default());
                self.of_day = local.time().duration_since(civil::Time::MIN).as_nanos() as i64;
                self.day = Some(Day::new(local.date(), &self.zone));
            }
        }
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn date(&self) -> Option<civil::Date> {
        self.day.as_ref().map(|it| it.date)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.now
    }

    pub(super) fn time_of_day(&self) -> i64 {
        self.of_day
    }

    /// When a time of day was.
    #[inline]
    pub(super) fn instant(&self, time: Timespan) -> Option<Timestamp> {
        let (day, mut nanos) = (self.day.as_ref()?, time.as_nanos());
        let is_of_day = |nanos| (0..NANOS_PER_DAY).contains(&nanos);
        if self.is_live && is_of_day(nanos) && (nanos - self.of_day).abs() > ACROSS_MIDNIGHT_NANOS {
            nanos -= NANOS_PER_DAY * (nanos - self.of_day).signum();
        }
        let instant = match is_of_day(nanos) && !day.even.is_empty() {
            true => Some(day.even.start + nanos),
            false if nanos.unsigned_abs() == i64::MAX.unsigned_abs() => None,
            false => instant(day.date, nanos, &self.zone),
        };
        instant.map(Timestamp::from_nanos)
    }
}

/// When the zone's clocks show so long after the midnight that begins a date.
fn instant(date: civil::Date, nanos: i64, zone: &TimeZone) -> Option<i64> {
    let local = date.at(0, 0, 0, 0).checked_add(SignedDuration::from_nanos(nanos)).ok()?;
    zone.to_timestamp(local).ok()?.as_nanosecond().try_into().ok()
}
