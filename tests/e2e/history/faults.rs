//! The archive through kills and full disks.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;

use super::*;
use crate::disk::SmallDisk;
use crate::harness::{Process, signal, wait_for};

#[test]
fn through_kills_every_message_is_archived_once_and_no_partial_file_shows() {
    const DAY: u64 = 20_000;
    let yaml = "streams: [{name: s, retention: {size: 64KiB}, archive: {path: hdb}}]";
    let (mut node, mut random) = (Node::start(yaml), Rng::with_seed(1));
    let (archive, mut interrupted) = (folder(&node), 0);
    for day in 0..24 {
        publish(&node, day * DAY + 1..=(day + 1) * DAY);
        let (archiver, worker) = (archiver_pid(&node), node.worker_pid("s"));
        roll(&node);
        sleep(Duration::from_millis(random.u64(..150)));
        match day % 3 {
            0 => signal(worker, Signal::SIGKILL),
            1 => signal(archiver, Signal::SIGKILL),
            _ => {
                signal(node.pid(), Signal::SIGSTOP);
                [archiver, worker].into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
                node.restart(Signal::SIGKILL);
            }
        }
        let seen = numbers(&archive);
        let count = seen.len() as u64;
        assert!(count.is_multiple_of(DAY) && seen.into_iter().eq(1..=count), "on day {day}");
        interrupted += u32::from(count <= day * DAY);
    }
    wait_for_archive(&node);
    assert!(interrupted > 0 && numbers(&archive).into_iter().eq(1..=24 * DAY));
    wait_until("retention", || node.stream("s")["positions"]["min"].as_u64() > Some(23 * DAY));
    let left = fs::read_dir(archive.join(".tpo")).unwrap().flatten();
    assert_eq!(left.filter(|it| it.path().is_dir()).count(), 0);
}

/// Waits until a day is being written.
fn wait_for_staging(archive: &Path) {
    wait_until("a day to be staged", || {
        let entries = fs::read_dir(archive.join(".tpo")).into_iter().flatten();
        entries.flatten().any(|it| it.path().is_dir())
    });
}

const BACKLOG: RangeInclusive<u64> = 1..=600_000;

/// A node that has no archive yet, and six days that each take a while to write.
fn node_with_backlog() -> Node {
    let node = Node::start("streams: [{name: s}]");
    for first in BACKLOG.step_by(100_000) {
        publish(&node, first..=first + 99_999);
        roll(&node);
    }
    node
}

#[test]
fn a_failure_is_no_longer_shown_once_a_day_of_the_backlog_has_been_written() {
    let node = node_with_backlog();
    fs::write(folder(&node), "in the way").unwrap();
    node.rewrite(ARCHIVED);
    node.run(&["reload"]);
    node.wait_for_state("s", "degraded");
    fs::remove_file(folder(&node)).unwrap();
    node.wait_for_state("s", "running");
    let until_recovery = || Some(node.stderr().split_once("the archive works again")?.0.to_owned());
    let log = wait_for("the recovery to be logged", until_recovery);
    assert_eq!(log.matches("archived 100000 messages").count(), 1, "{log}");
}

#[test]
fn a_trim_is_answered_before_a_backlog_of_days_has_been_written() {
    let node = node_with_backlog();
    node.rewrite(ARCHIVED);
    node.run(&["reload"]).success();
    let archiver = archiver_pid(&node);
    wait_for_staging(&folder(&node));
    signal(archiver, Signal::SIGSTOP);
    let mut trim = Process::spawn(&mut node.command(TRIM_ALL), b"");
    // The day takes as long as a large one would.
    sleep(Duration::from_millis(1500));
    signal(archiver, Signal::SIGCONT);
    trim.finish().failure(1, &["the archive lacks"]);
    wait_for_archive(&node);
    assert!(numbers(&folder(&node)).into_iter().eq(BACKLOG));
}

#[test]
fn a_new_worker_is_not_told_of_a_file_that_went_while_a_later_day_was_being_written() {
    let node = Node::start(ARCHIVED);
    let archive = folder(&node);
    publish(&node, 1..=3);
    roll(&node);
    wait_for_archive(&node);
    let first = files(&archive).remove(0);
    let archiver = archiver_pid(&node);
    publish(&node, 4..=200_000);
    let mut rolling = Process::spawn(&mut node.command(&["stream", "roll", "s"]), b"");
    wait_for_staging(&archive);
    signal(archiver, Signal::SIGSTOP);
    rolling.finish().success();
    fs::remove_file(first).unwrap();
    node.kill_worker("s");
    let mut trim = Process::spawn(&mut node.command(TRIM_ALL), b"");
    // The trim reaches the new worker first.
    sleep(Duration::from_millis(1500));
    signal(archiver, Signal::SIGCONT);
    trim.finish();
    wait_until("both days", || files(&archive).len() == 2);
    assert!(numbers(&archive).into_iter().eq(1..=200_000));
}

#[test]
#[ignore = "needs unshare and mount"]
fn an_archive_whose_disk_fills_says_so_and_goes_on_once_there_is_room() {
    let yaml = |disk: &str| format!("streams: [{{name: s, archive: {{path: {disk}/hdb}}}}]");
    let disk = SmallDisk::launch(4 << 20, yaml);
    let (node, archive) = (&disk.node, disk.path("hdb"));
    publish(node, 1..=10);
    roll(node);
    wait_for_archive(node);
    disk.add_ballast();
    publish(node, 11..=100_000);
    roll(node);
    let reason = node.wait_for_state("s", "degraded")["lastError"].to_string();
    assert!(reason.contains("cannot archive") && reason.contains("No space"), "{reason}");
    // There is then room for a part of the work.
    let failures = || node.stream("s")["archive"]["failures"].as_u64();
    let (before, ballast) = (failures(), File::options().write(true).open(disk.path("ballast")));
    ballast.and_then(|it| it.set_len(it.metadata()?.len() - (200 << 10))).unwrap();
    wait_until("another try", || failures() > before);
    assert_eq!(numbers(&archive), Vec::from_iter(1..=10));
    fs::remove_file(disk.path("ballast")).unwrap();
    wait_for_archive(node);
    assert!(numbers(&archive).into_iter().eq(1..=100_000));
    assert_eq!(node.wait_for_state("s", "running")["restarts"], 0);
}

#[test]
#[ignore = "needs unshare and mount"]
fn publishers_wait_for_a_stuck_archive_once_the_logs_disk_is_full_and_are_told_so() {
    let outside = tempfile::tempdir().unwrap();
    let archive = outside.path().join("hdb");
    let keys = format!("retention: {{size: 1MiB}}, archive: {{path: {archive:?}}}");
    let yaml = |disk: &str| format!("logRoot: {disk}\nstreams: [{{name: s, {keys}}}]");
    let node = &SmallDisk::launch(6 << 20, yaml).node;
    wait_until("the folder", || {
        fs::remove_dir_all(&archive).and_then(|()| fs::write(&archive, "")).is_ok()
    });
    let start = |numbers: RangeInclusive<u64>| {
        let lines: String = numbers.map(|it| format!("{it:01000}\n")).collect();
        Process::spawn(&mut node.command(&["pub", "s", "A", "--timeout", "120s"]), lines.as_bytes())
    };
    start(1..=3000).finish().success();
    roll(node);
    let mut publisher = start(3001..=6500);
    wait_until("the reason", || publisher.stderr().contains("only days that the archive at"));
    fs::remove_file(&archive).unwrap();
    publisher.finish().success();
    assert!(numbers(&archive).into_iter().eq(1..=3000));
}
