//! The names of days, and reading and trimming by them.

use jiff::Timestamp;
use nix::sys::signal::Signal;

use super::*;
use crate::clocks::WallClock;

fn day(node: &Node, date: &str) -> String {
    node.run(&["sub", "s", "--day", date, "--format", "raw"]).success().replace('\n', " ")
}

/// Each listed day, as its date and its count of messages.
fn listed(node: &Node) -> String {
    let describe = |it: &Value| {
        let count = it["last"].as_u64().unwrap() + 1 - it["first"].as_u64().unwrap();
        format!("{}:{count} ", it["date"].as_str().unwrap_or("open"))
    };
    days(node).iter().map(describe).collect()
}

/// Makes `time` the present for the commands of this clock.
fn set(clock: &WallClock, time: &str) {
    let offset = time.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second();
    clock.set(&format!("{offset:+}"));
}

fn start_at(clock: &WallClock, time: &str, keys: &str) -> Node {
    set(clock, time);
    Node::launch(&format!("streams: [{{name: s, {keys}}}]"), clock.tpo())
}

fn restart_at(node: &mut Node, clock: &WallClock, time: &str) {
    node.stop(Signal::SIGTERM);
    set(clock, time);
    node.spawn_again(clock.tpo());
}

#[test]
#[ignore = "needs faketime on PATH"]
fn days_are_named_through_clock_changes_missed_days_and_rolls_by_hand() {
    let clock = WallClock::new();
    let keys = "roll: {at: '17:00', zone: America/New_York}, archive: {path: hdb}";
    let mut node = start_at(&clock, "2030-03-09T16:00-05:00", keys);
    publish(&node, 1..=1);
    for (number, time, is_rolled) in [
        (2, "2030-03-09T17:30-05:00", false),
        // The clocks have gone forward, so this is after 17:00 though not 24 hours after the last.
        (3, "2030-03-10T17:30-04:00", false),
        (4, "2030-03-14T09:00-04:00", true),
        // It is the next date in UTC, and this day's scheduled roll has passed.
        (5, "2030-03-14T22:00-04:00", true),
        (6, "2030-03-15T09:00-04:00", false),
    ] {
        restart_at(&mut node, &clock, time);
        publish(&node, number..=number);
        if is_rolled {
            roll(&node);
        }
    }
    let expected = "2030-03-09:1 2030-03-10:1 2030-03-11:1 2030-03-12:0 2030-03-13:0 2030-03-14:1 \
                    2030-03-14:0 2030-03-14:1 open:1 ";
    assert_eq!(listed(&node), expected);
    for (date, messages) in [("09", "1 "), ("10", "2 "), ("11", "3 "), ("12", ""), ("14", "4 5 ")] {
        assert_eq!(day(&node, &format!("2030-03-{date}")), messages, "{date}");
    }
    node.run(&["sub", "s", "--day", "2030-03-15"]).failure(1, &["2030-03-09 to 2030-03-14"]);
    wait_for_archive(&node);
    let dates = files(&folder(&node)).into_iter().map(|it| it.parent().unwrap().to_owned());
    let dates = dates.map(|it| it.to_str().unwrap().rsplit('-').next().unwrap().to_owned());
    assert_eq!(Vec::from_iter(dates), ["09", "10", "11", "14", "14"]);

    let pid = node.worker_pid("s");
    node.run(&["stream", "trim", "s", "--before", "2030-03-11"]).success();
    assert_eq!(listed(&node), expected[26..]);
    assert_eq!((node.worker_pid("s"), day(&node, "2030-03-11")), (pid, "3 ".into()));
    assert_eq!(node.run(&["days", "s", "--all"]).success().matches("2030-03-09").count(), 1);
}

#[test]
#[ignore = "needs faketime on PATH"]
fn the_day_on_which_the_clocks_go_back_has_25_hours_and_a_repeated_time_rolls_once() {
    let clock = WallClock::new();
    let mut node =
        start_at(&clock, "2030-11-02T12:00-04:00", "roll: {at: '01:30', zone: America/New_York}");
    let times = ["03T01:15-04:00", "03T01:45-04:00", "03T01:45-05:00", "04T01:15-05:00"];
    for (number, time) in (1..).zip(times.into_iter().chain(["04T01:45-05:00"])) {
        restart_at(&mut node, &clock, &format!("2030-11-{time}"));
        publish(&node, number..=number);
    }
    assert_eq!(listed(&node), "2030-11-03:1 2030-11-04:3 open:1 ");
    assert_eq!(day(&node, "2030-11-04"), "2 3 4 ");
}

#[test]
fn a_day_that_retention_has_cut_begins_with_a_gap() {
    let node = Node::start("streams: [{name: s, segmentSize: 4KiB, retention: {size: 64KiB}}]");
    node.run(&["sub", "s", "--day", "2026-01-15"]).failure(1, &["no day of it has ended"]);
    node.run(&["sub", "s", "--day", "yesterday"]).failure(2, &["2026-01-15"]);
    (0..40).for_each(|it| publish(&node, it * 400 + 1..=(it + 1) * 400));
    roll(&node);
    wait_until("retention", || days(&node)[0]["first"] != 1);
    let cut = node.run(&["sub", "s", "--day", days(&node)[0]["date"].as_str().unwrap()]);
    assert!(cut.stdout.ends_with(b" 16000\n"));
    cut.failure(1, &["gap"]);
}

#[test]
#[ignore = "needs faketime on PATH"]
fn a_date_whose_earlier_part_has_been_removed_begins_with_a_gap() {
    let clock = WallClock::new();
    let node = start_at(&clock, "2030-01-15T12:00Z", "retention: {size: 16KiB}");
    for payload in ["x".repeat(40_000), "kept".into()] {
        node.run(&["pub", "s", "A", &payload]).success();
        roll(&node);
    }
    wait_until("retention", || node.stream("s")["positions"]["min"] == 2);
    node.run(&["sub", "s", "--day", "2030-01-15"]).failure(1, &["1 to 1"]);
}
