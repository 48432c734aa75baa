//! Nodes and ledgers whose wall clock is wrong for a while.

use std::fs;
use std::io::{Write, pipe};
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Node, Process, run, tpo, wait_until};
use crate::publish::replay;

/// A wall clock that a test can set, for the commands that it makes.
pub struct WallClock {
    library: String,
    folder: TempDir,
}

impl WallClock {
    pub fn new() -> Self {
        let mut show = Command::new("faketime");
        let library = run(show.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).success();
        let clock = Self { library: library.trim().into(), folder: TempDir::new().unwrap() };
        clock.set("+0");
        clock
    }

    pub fn set(&self, offset: &str) {
        fs::write(self.folder.path().join("next"), offset).unwrap();
        fs::rename(self.folder.path().join("next"), self.folder.path().join("offset")).unwrap();
    }

    pub fn tpo(&self) -> Command {
        let mut command = tpo(&[]);
        command.env("LD_PRELOAD", &self.library);
        command.env("FAKETIME_TIMESTAMP_FILE", self.folder.path().join("offset"));
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    }
}

/// The percentile comes and goes at the worker's ticks, which also run retention and rolls.
fn wait_for_two_ticks(node: &Node) {
    let is_shown = || !node.stream("s")["ackLatency"]["p50Micros"].is_null();
    wait_until("a tick", || {
        node.run(&["pub", "s", "B", "tick"]).success();
        is_shown()
    });
    wait_until("another tick", || !is_shown());
}

#[test]
#[ignore = "needs faketime on PATH"]
fn a_brief_step_of_the_clock_is_logged_and_leaves_no_mark_even_on_a_worker_started_meanwhile() {
    let (clock, began) = (WallClock::new(), Timestamp::now());
    let at = (began + SignedDuration::from_hours(12)).strftime("%H:%M");
    let keys = format!("retention: {{age: 1d}}, roll: {{at: '{at}', zone: UTC}}");
    let node = Node::launch(&format!("streams: [{{name: s, {keys}}}]"), clock.tpo());
    let pid = node.worker_pid("s");
    for offset in ["+0", "+400d", "-400d", "+0"] {
        clock.set(offset);
        node.run(&["pub", "s", "A", "tick"]).success();
        wait_for_two_ticks(&node);
    }
    assert_eq!(node.worker_pid("s"), pid);
    for line in ["the clock has stepped from", "the clock has stepped back"] {
        assert!(node.stderr().contains(line), "{}", node.stderr());
    }
    clock.set("+30d");
    node.kill_worker("s");
    node.run(&["pub", "s", "A", "tick"]).success();
    wait_for_two_ticks(&node);

    let outcome = node.run(&["sub", "s", "A", "--from", "1", "--until-end", "--format", "json"]);
    assert!(!outcome.stderr.contains("roll"), "{}", outcome.stderr);
    let logged = |line: &str| line.parse::<Value>().unwrap()["logged"].as_str().unwrap().parse();
    let times: Vec<Timestamp> = outcome.success().lines().flat_map(logged).collect();
    assert_eq!(times.len(), 5);
    assert!([&[began][..], &times, &[Timestamp::now()]].concat().is_sorted(), "{times:?}");
    assert!(times.is_sorted_by(|a, b| a < b), "{times:?}");
}

#[test]
#[ignore = "needs faketime on PATH"]
fn starting_with_the_clock_far_ahead_removes_nothing_however_often() {
    let mut node = Node::start("streams: [{name: s, retention: {age: 7d}}]");
    node.run(&["pub", "s", "A", "one"]).success();
    // Later messages then go into another segment, and cannot keep this one alive.
    node.run(&["stream", "roll", "s"]).success();
    let clock = WallClock::new();
    clock.set("+30d");
    for _ in 0..2 {
        node.stop(Signal::SIGTERM);
        node.spawn_again(clock.tpo());
        wait_for_two_ticks(&node);
    }
    node.restart(Signal::SIGTERM);
    assert_eq!(replay(&node, &["A"]), b"one\n");
}

#[test]
fn each_removal_is_logged_with_its_positions() {
    let node = Node::start("streams: [{name: s, retention: {age: 200ms}}]");
    // More than the ten lines of a kind that are written in a minute.
    for round in 1..=12 {
        node.run(&["pub", "s", "A", "one", "two", "three"]).success();
        let positions = format!("positions {} to {}", 3 * round - 2, 3 * round);
        let is_it = |it: &str| it.contains("retention removed segment") && it.ends_with(&positions);
        wait_until("the line", || node.stderr().lines().any(is_it));
    }
}

#[test]
#[ignore = "needs faketime on PATH"]
fn a_brief_step_of_the_clock_expires_no_certified_message() {
    let (node, clock) = (Node::start("bus: {listen: 0}"), WallClock::new());
    let (ledger, (input, mut lines)) = (clock.folder.path().join("desk"), pipe().unwrap());
    let mut command = clock.tpo();
    command.args([
        "bus",
        "pub",
        "A",
        "--certified",
        "desk",
        "--listener",
        "l",
        "--time-limit",
        "1h",
    ]);
    command.args(["--discovery", &node.address(), "--ledger"]).arg(&ledger);
    let mut sender = Process::spawn_with(&mut command, input.into());
    for (text, offset) in [("one", "+0"), ("two", "+30d"), ("three", "-30d")] {
        clock.set(offset);
        writeln!(lines, "order {text}").unwrap();
        wait_until("the ledger", || {
            let dump = run(tpo(&["log", "dump"]).arg(&ledger)).stdout;
            String::from_utf8_lossy(&dump).contains(&format!("order {text}"))
        });
    }
    drop(lines);
    let listen = ["bus", "sub", "A", "--certified", "l", "--count", "3", "--format", "raw"];
    assert_eq!(node.run(&listen).success(), "order one\norder two\norder three\n");
    sender.finish().success();
}
