//! Appends the roll records that end a day, on the stream's schedule or on request.
//!
//! The state holds the date of the last day that was ended, not a time. So each date gets one roll,
//! however the clock or the schedule is moved, and days missed while down get theirs afterwards.

use std::time::Duration;

use jiff::ToSpan;
use jiff::civil::{Date, Time};
use tp_proto::position::Cursor;
use tp_proto::record::{Envelope, Kind, Record, Roll};
use tp_proto::time::Timestamp;
use tp_proto::wire::{Code, Refusal};

use super::Sequencer;
use crate::Now;
use crate::days::date_at;
use crate::settings::RollSchedule;
use crate::state::{self, Change};

impl Sequencer {
    /// Ends the day now, and returns the cursor just after the marker. With q's days, this takes the
    /// place of the schedule's next roll, since an RDB would overwrite a date that ended twice.
    pub fn roll(&mut self, now: Now) -> Cursor {
        self.roll_if_due(now);
        let date = self.next_roll.filter(|_| self.state.has_q_days).map(|it| it.0.to_string());
        let today = date_at(self.logged(now), self.settings.roll.as_ref());
        let made_on = date.is_none().then(|| today.to_string());
        self.append_roll(&Roll { date, made_on }, now);
        self.plan_roll();
        self.state.head
    }

    /// Rolls if this is the date of the open day, so that any number of callers end it once.
    pub fn end_day(&mut self, date: &str, now: Now) -> Result<(), Refusal> {
        self.roll_if_due(now);
        let open = self.open_day().filter(|_| self.state.has_q_days);
        match date.parse::<Date>().ok().zip(open) {
            Some((date, (open, _))) if date < open => {}
            Some((date, (open, _))) if date == open => _ = self.roll(now),
            Some((date, (open, _))) => {
                return Err(
                    Code::INVALID.because(format!("{date} cannot end, since the day is {open}"))
                );
            }
            None => {
                return Err(
                    Code::INVALID.because("only a stream with `kdb` ends a day by its date")
                );
            }
        }
        Ok(())
    }

    /// The date that the schedule's next roll will have, and the number of the last roll.
    pub fn open_day(&self) -> Option<(Date, u64)> {
        self.next_roll.map(|(day, _)| (day, self.state.last_roll.roll))
    }

    /// The IANA name of the schedule's zone.
    pub fn roll_zone(&self) -> Option<&str> {
        self.settings.roll.as_ref()?.zone.iana_name()
    }

    /// Starts or stops keeping days as q does, which calls a midnight by the date before it.
    pub(crate) fn follow_q_days(&mut self, now: Now) {
        let are_kept = self.settings.has_q_days;
        if are_kept == self.state.has_q_days {
            return;
        }
        let is_midnight = self.settings.roll.as_ref().is_some_and(|it| it.at == Time::MIN);
        let shift = i32::from(is_midnight) * if are_kept { -1 } else { 1 };
        let day = self.rolled_day().map(|it| it.saturating_add(shift.days()).to_string());
        // No date ends twice for q, whatever the schedule has been in between.
        let day = day.max(self.state.last_q_day.clone());
        self.change(&Change::QDays(are_kept, day), now);
        self.plan_roll();
    }

    /// If the last thing that retention has removed is a roll, returns a marker to stand in for it,
    /// which has its number and its time but not its date.
    pub fn removed_roll(&self) -> Option<Record> {
        let header = self.segments.oldest();
        let (Cursor { next: position, roll: number }, logged) = (header.start, header.logged);
        let body = state::encode(&Roll::default());
        let envelope = Envelope { position, number, logged, ..Envelope::new(Kind::Roll, &body) };
        (number > 0).then(|| Record::new(envelope, &body))
    }

    /// How long it is until the schedule next ends a day.
    pub fn until_roll(&mut self, now: Now) -> Option<Duration> {
        self.next_roll.map(|(_, time)| time.since(self.clock.read(now)))
    }

    /// Starts or stops following a schedule. Days from before a schedule was set are owed no roll.
    pub(super) fn follow_schedule(&mut self, now: Now) {
        match (&self.settings.roll, self.state.is_scheduled) {
            (Some(schedule), false) => {
                let day = last_ended(schedule, self.state.has_q_days, self.clock.read(now));
                let day = day.map(|day| day.to_string());
                self.change(&Change::RolledDay(day), now);
            }
            (None, true) => self.change(&Change::RolledDay(None), now),
            _ => {}
        }
        self.plan_roll();
        self.roll_if_due(now);
    }

    /// Runs before every batch too, so that no message of the new day comes before the marker.
    pub(super) fn roll_if_due(&mut self, now: Now) {
        let time = self.clock.read(now);
        while let Some((day, _)) = self.next_roll.filter(|&(_, due)| due <= time) {
            self.append_roll(&Roll { date: Some(day.to_string()), made_on: None }, now);
            self.plan_roll();
        }
    }

    fn rolled_day(&self) -> Option<Date> {
        self.state.rolled_day.as_ref()?.parse().ok()
    }

    fn plan_roll(&mut self) {
        let (last, as_q) = (self.rolled_day(), self.state.has_q_days);
        let next = last.and_then(|day| day.tomorrow().ok()).zip(self.settings.roll.as_ref());
        self.next_roll = next.and_then(|(day, schedule)| Some((day, end_of(schedule, as_q, day)?)));
    }

    /// A marker comes before any message of its segment, so each day has segments of its own.
    fn append_roll(&mut self, roll: &Roll, now: Now) {
        if self.segments.tail.header.start.next < self.state.head.next {
            self.rotate(now);
        }
        let body = state::encode(roll);
        self.make_room(body.len(), now);
        let number = self.state.last_roll.roll.saturating_add(1);
        let envelope = Envelope { number, ..Envelope::new(Kind::Roll, &body) };
        self.append(envelope, now, |envelope| Record::new(envelope, &body));
        let before = self.state.groups.watermark_count();
        self.state.roll(roll);
        self.watermark_resets += u64::from(self.state.groups.watermark_count() < before);
    }
}

/// A time that a clock change skips comes that much later, and one that it repeats comes first.
fn end_of(schedule: &RollSchedule, as_q: bool, day: Date) -> Option<Timestamp> {
    let day = if as_q && schedule.at == Time::MIN { day.tomorrow().ok()? } else { day };
    let time = schedule.zone.to_timestamp(day.to_datetime(schedule.at)).ok()?;
    time.as_nanosecond().try_into().ok().map(Timestamp::from_nanos)
}

fn last_ended(schedule: &RollSchedule, as_q: bool, now: Timestamp) -> Option<Date> {
    let instant = jiff::Timestamp::from_nanosecond(now.as_nanos().into()).ok()?;
    let today = schedule.zone.to_datetime(instant).date();
    let days = std::iter::successors(Some(today), |day| day.yesterday().ok());
    days.take(3).find(|&day| end_of(schedule, as_q, day).is_some_and(|end| end <= now))
}
