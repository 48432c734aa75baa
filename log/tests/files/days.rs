//! Tests that each day gets exactly one scheduled roll, across clock changes and downtime.

use tp_log::settings::RollSchedule;
use tp_proto::record::Roll;

use super::*;

fn time(text: &str) -> Now {
    at(text.parse::<jiff::Timestamp>().unwrap().as_second() as u64)
}

fn open(path: &Path, at: &str, now: &str) -> Log {
    open_with(path, at, now, false)
}

fn open_with(path: &Path, at: &str, now: &str, has_q_days: bool) -> Log {
    let zone = jiff::tz::TimeZone::get("America/New_York").unwrap();
    let roll = Some(RollSchedule { at: at.parse().unwrap(), zone });
    let (settings, ids) =
        (StreamSettings { roll, has_q_days, ..small_segments() }, (StreamId(1), Epoch(1)));
    let opened = tp_log::open(Directory::new(path), settings, ids, time(now), &mut |_, _| {});
    Log { path: path.into(), opened: opened.unwrap() }
}

/// The date of each roll so far, after a tick at `now`, and the position that follows it.
fn rolls(log: &mut Log, now: &str) -> Vec<(String, u64)> {
    log.opened.sequencer.tick(time(now));
    log.commit();
    let (mut from, until) = (Cursor::START, log.opened.sequencer.head());
    let (mut reader, mut rolls) = (Reader::new(Directory::new(&log.path), StreamId(1)), Vec::new());
    while from < until {
        let record = reader.read(from, until, 0).unwrap().remove(0);
        from = record.envelope().end().unwrap();
        if record.envelope().kind == Kind::Roll {
            let roll: Roll = tp_proto::wire::decode(record.body()).unwrap();
            rolls.push((roll.date.unwrap_or("by hand".into()), from.next.get()));
        }
    }
    rolls
}

#[test]
fn a_time_that_the_clocks_skip_or_repeat_rolls_once() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = open(dir.path(), "02:30", "2026-03-07T12:00-05:00");
    assert_eq!(rolls(&mut log, "2026-03-08T03:29-04:00"), []);
    assert_eq!(rolls(&mut log, "2026-03-08T03:30-04:00"), [("2026-03-08".into(), 1)]);

    let dir = tempfile::tempdir().unwrap();
    let mut log = open(dir.path(), "01:30", "2026-10-31T12:00-04:00");
    assert_eq!(rolls(&mut log, "2026-11-01T01:30-04:00").len(), 1);
    assert_eq!(rolls(&mut log, "2026-11-01T01:30-05:00").len(), 1);
}

#[test]
fn downtime_a_clock_step_and_a_new_time_neither_drop_nor_double_a_day() {
    let dir = tempfile::tempdir().unwrap();
    open(dir.path(), "17:00", "2026-01-05T09:00-05:00").write(1);
    let mut log = open(dir.path(), "17:00", "2026-01-07T17:30-05:00");
    let owed = ["2026-01-05", "2026-01-06", "2026-01-07"].map(|day| (day.to_owned(), 4));
    assert_eq!(rolls(&mut log, "2026-01-07T16:00-05:00"), owed);
    assert_eq!(rolls(&mut log, "2026-01-07T17:31-05:00"), owed);
    let mut log = open(dir.path(), "18:00", "2026-01-07T17:40-05:00");
    assert_eq!(rolls(&mut log, "2026-01-07T18:10-05:00"), owed);
}

#[test]
fn a_message_after_the_time_follows_the_marker_and_a_roll_by_hand_leaves_the_schedule_alone() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = open(dir.path(), "17:00", "2026-01-05T09:00-05:00");
    log.write(1);
    let sequencer = &mut log.opened.sequencer;
    sequencer.roll(time("2026-01-05T16:00-05:00"));
    sequencer.publish(None, FEED, batch(FEED, 2, [4]), time("2026-01-05T16:59:59-05:00")).unwrap();
    sequencer.publish(None, FEED, batch(FEED, 3, [5]), time("2026-01-05T17:00-05:00")).unwrap();
    let expected = [("by hand".into(), 4), ("2026-01-05".into(), 5)];
    assert_eq!(rolls(&mut log, "2026-01-05T17:01-05:00"), expected);
    assert_eq!(segments(dir.path()).len(), 3);
}

#[test]
fn with_qs_days_midnight_ends_the_date_before_it_and_a_roll_by_hand_takes_the_next_ones_place() {
    let dir = tempfile::tempdir().unwrap();
    let dates = |log: &mut Log, now| {
        Vec::from_iter(rolls(log, now).into_iter().map(|it| it.0[8..].to_owned()))
    };
    let mut log = open(dir.path(), "00:00", "2026-01-04T09:00-05:00");
    assert_eq!(dates(&mut log, "2026-01-05T09:00-05:00"), ["05"]);
    drop(log);

    let mut log = open_with(dir.path(), "00:00", "2026-01-05T10:00-05:00", true);
    assert_eq!(log.opened.sequencer.open_day(), Some((jiff::civil::date(2026, 1, 5), 1)));
    assert_eq!(dates(&mut log, "2026-01-06T00:00-05:00")[1..], ["05"]);
    log.opened.sequencer.roll(time("2026-01-06T17:00-05:00"));
    assert_eq!(dates(&mut log, "2026-01-07T23:59-05:00")[1..], ["05", "06"]);
    drop(log);

    let mut log = open_with(dir.path(), "00:00", "2026-01-08T09:00-05:00", true);
    assert_eq!(dates(&mut log, "2026-01-08T09:00-05:00")[1..], ["05", "06", "07"]);
    drop(log);
    let mut log = open(dir.path(), "00:00", "2026-01-08T10:00-05:00");
    assert_eq!(dates(&mut log, "2026-01-09T00:00-05:00")[4..], ["09"]);
}
