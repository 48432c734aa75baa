//! Tests that retention does not remove messages early after the wall clock is corrected.

use tp_log::settings::Retention;

use super::*;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const TODAY: u64 = 100 * DAY;

fn open(path: &Path, now: Now) -> Log {
    let retention = Retention { age: Some(Duration::from_secs(7 * DAY)), ..Retention::default() };
    let settings = StreamSettings { retention, ..small_segments() };
    let ids = (StreamId(1), Epoch(random_id().unwrap()));
    let opened = tp_log::open(Directory::new(path), settings, ids, now, &mut |_, _| {});
    Log { path: path.into(), opened: opened.unwrap() }
}

fn tick(log: &mut Log, seconds: impl IntoIterator<Item = u64>) {
    for second in seconds {
        log.opened.sequencer.tick(at(TODAY + second));
        log.commit();
    }
}

#[test]
fn what_was_logged_while_the_clock_was_behind_is_kept_for_its_whole_age() {
    // The node is restarted once it has accepted the correction, or else in order to have it accepted.
    for stops_at in [HOUR, 61] {
        let dir = tempfile::tempdir().unwrap();
        let behind = Now { wall: at(TODAY - 30 * DAY).wall, ..at(TODAY) };
        let mut log = open(dir.path(), behind);
        let sequencer = &mut log.opened.sequencer;
        sequencer.open_publisher(None, FEED, false, None, behind).unwrap();
        sequencer.publish(None, FEED, batch(FEED, 1, [1, 2, 3]), behind).unwrap();
        tick(&mut log, [60, stops_at]);
        log.opened.sequencer.finish(at(TODAY + stops_at));
        log.commit();

        let mut log = open(dir.path(), at(TODAY + HOUR));
        tick(&mut log, [3 * HOUR, 4 * HOUR, 7 * DAY - 1]);
        assert_eq!(log.read(), [1, 2, 3]);
        tick(&mut log, [7 * DAY + 2 * HOUR]);
        assert_eq!(log.read(), [0; 0]);
    }
}

#[test]
fn a_brief_step_while_a_worker_stops_does_not_hold_up_retention() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = open(dir.path(), at(TODAY));
    let sequencer = &mut log.opened.sequencer;
    sequencer.open_publisher(None, FEED, false, None, at(TODAY)).unwrap();
    sequencer.publish(None, FEED, batch(FEED, 1, [1, 2, 3]), at(TODAY)).unwrap();
    log.commit();
    log.opened.sequencer.finish(Now { wall: at(TODAY + 400 * DAY).wall, ..at(TODAY) });
    log.commit();

    let mut log = open(dir.path(), at(TODAY + 2));
    tick(&mut log, [7 * DAY - 1]);
    assert_eq!(log.read(), [1, 2, 3]);
    tick(&mut log, [7 * DAY]);
    assert_eq!(log.read(), [0; 0]);
}
