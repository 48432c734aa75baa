//! A disk that really fills: a small tmpfs, in a mount namespace that only the node is in.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::dedup::publish_sources;
use crate::faults::padded;
use crate::harness::{Node, Process, is_alive, run, signal, wait_for, wait_until};
use crate::publish::{follow, replay};

const DISK_BYTES: usize = 4 << 20;

pub struct SmallDisk {
    pub node: Node,
    mount: TempDir,
}

impl SmallDisk {
    /// Starts a node whose stream `s` has these keys beside its name.
    fn start(keys: &str) -> Self {
        Self::of_size(DISK_BYTES, keys)
    }

    fn of_size(bytes: usize, keys: &str) -> Self {
        Self::launch(bytes, |disk| format!("logRoot: {disk}\nstreams: [{{name: s, {keys}}}]"))
    }

    /// `yaml` is given the disk's path.
    pub fn launch(bytes: usize, yaml: impl FnOnce(&str) -> String) -> Self {
        let mount = TempDir::new().unwrap();
        let script = format!(r#"mount -t tmpfs -o size={bytes} tpo "$0" && exec "$@""#);
        let mut command = Command::new("unshare");
        command.arg(if nix::unistd::geteuid().is_root() { "-m" } else { "-rm" });
        command.args(["sh", "-c", &script]).arg(mount.path()).arg(env!("CARGO_BIN_EXE_tpo"));
        command.env_remove("RUST_LOG");
        let yaml = yaml(mount.path().to_str().unwrap());
        Self { node: Node::launch(&yaml, command), mount }
    }

    /// A path on the small disk, as this process can reach it.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.node.pid(), self.mount.path().display()).into()
    }

    /// Takes every free byte.
    pub fn add_ballast(&self) {
        let error = fs::write(self.path("ballast"), vec![1; DISK_BYTES]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    fn publish(&self, input: &str) -> Process {
        let mut command = self.node.command(&["pub", "s", "A", "--timeout", "120s"]);
        Process::spawn(&mut command, input.as_bytes())
    }

    /// Checks all that must hold while the disk is full, before and after a worker's death.
    fn bears_being_full(&self, publisher: &Process, all: &str) {
        let mut dead = None;
        for is_first in [true, false] {
            let stream = wait_for("a degraded worker", || {
                let stream = self.node.stream("s");
                (stream["state"] == "degraded" && stream["pid"].as_u64() != dead).then_some(stream)
            });
            assert!(stream.to_string().contains("space"), "{stream}");
            assert_eq!(self.node.health(), "503");
            let stored = replay(&self.node, &[]);
            assert!(!stored.is_empty() && stored.len() < all.len(), "{stream}");
            assert!(all.as_bytes().starts_with(&stored));
            assert!(is_alive(publisher.pid()), "{}", publisher.stderr());
            if is_first {
                dead = stream["pid"].as_u64();
                signal(dead.unwrap() as u32, Signal::SIGKILL);
            }
        }
    }

    /// Checks that the publisher ends well, and that the log and the subscriber have `all` once.
    fn recovers(&self, mut publisher: Process, subscriber: &Process, all: &str) {
        publisher.finish().success();
        self.node.wait_for_state("s", "running");
        assert_eq!(self.node.health(), "200");
        assert!(replay(&self.node, &[]) == all.as_bytes());
        wait_until("the subscriber", || subscriber.stdout().len() >= all.len());
        assert!(subscriber.stdout() == all.as_bytes());
        run(self.node.command(&["log", "verify"]).arg(self.path("s"))).success();
    }
}

/// Lines of a kilobyte each.
fn lines(numbers: std::ops::RangeInclusive<u64>) -> String {
    numbers.map(|number| padded(number) + "\n").collect()
}

const FROM_THE_START: &[&str] = &["--from", "earliest", "--format", "raw"];

#[test]
#[ignore = "needs unshare and mount"]
fn a_stream_that_fills_its_disk_waits_and_goes_on_once_there_is_room() {
    let disk = SmallDisk::start("segmentSize: 512KiB");
    fs::write(disk.path("ballast"), vec![1; DISK_BYTES / 2]).unwrap();
    disk.publish(&lines(1..=10)).finish().success();
    let subscriber = follow(&disk.node, FROM_THE_START);
    let (publisher, all) = (disk.publish(&lines(11..=2500)), lines(1..=2500));
    disk.bears_being_full(&publisher, &all);
    fs::remove_file(disk.path("ballast")).unwrap();
    disk.recovers(publisher, &subscriber, &all);
}

#[test]
#[ignore = "needs unshare and mount"]
fn a_disk_that_something_else_fills_to_the_last_byte_is_survived() {
    let disk = SmallDisk::start("segmentSize: 512KiB");
    disk.publish(&lines(1..=100)).finish().success();
    let subscriber = follow(&disk.node, FROM_THE_START);
    disk.add_ballast();
    let (publisher, all) = (disk.publish(&lines(101..=1500)), lines(1..=1500));
    disk.bears_being_full(&publisher, &all);
    fs::remove_file(disk.path("ballast")).unwrap();
    disk.recovers(publisher, &subscriber, &all);
}

#[test]
#[ignore = "needs unshare and mount"]
fn age_retention_frees_a_full_disk_even_when_the_log_is_one_segment() {
    // The name holds the log until the disk is full, however long that takes.
    let disk = SmallDisk::start("retention: {age: 8s, keepUnread: true}");
    disk.node.run(&["sub", "s", "--name", "rdb", "--until-end"]).success();
    let all = lines(1..=5000);
    let mut publisher = disk.publish(&all);
    disk.node.wait_for_state("s", "degraded");
    let reader = ["sub", "s", "--name", "rdb", "--count", "5000", "--format", "raw"];
    assert!(disk.node.run(&reader).success() == all);
    publisher.finish().success();
    let stream = disk.node.wait_for_state("s", "running");
    assert!(stream["positions"]["min"].as_u64() > Some(1), "{stream}");
    assert_eq!((&stream["positions"]["durable"], &stream["restarts"]), (&5000.into(), &0.into()));
}

#[test]
#[ignore = "needs unshare and mount"]
fn pub_and_import_say_that_they_wait_for_a_full_disk_and_keep_to_their_timeout() {
    let disk = SmallDisk::start("");
    let mut connected_before = disk.publish(&lines(1..=5000));
    wait_until("the reason", || connected_before.stderr().contains("is full"));
    let table = format!("text\n{}", lines(1..=2000));
    for verb in [&["pub", "s", "A"][..], &["import", "s", "-", "--topic", "A"]] {
        let args = [verb, &["--timeout", "2s"]].concat();
        let outcome = disk.node.run_with_input(&args, table.as_bytes());
        outcome.failure(1, &["waiting for the stream", "stored nothing for 2s", "is full"]);
    }
    signal(connected_before.pid(), Signal::SIGKILL);
    connected_before.finish();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs unshare and mount"]
async fn a_disk_with_many_watermarks_is_full_only_when_it_has_no_room() {
    let disk = SmallDisk::of_size(24 << 20, "checkpointFreq: 50ms");
    publish_sources(&disk.node, 50_000).await;
    let _publisher = disk.publish(&lines(1..=24_000));
    let stream = disk.node.wait_for_state("s", "degraded");
    assert!(stream["disk"]["freeBytes"].as_u64() < Some(2 << 20), "{stream}");
    let reserve = fs::metadata(disk.path("s/reserve")).unwrap().len();
    let reason = stream["lastError"].as_str().unwrap();
    assert!(reason.contains(&format!("{} KiB in its reserve", reserve >> 10)), "{reason}");
}

#[test]
#[ignore = "needs unshare and mount"]
fn nothing_is_acknowledged_once_the_log_root_is_unmounted() {
    let disk = SmallDisk::start("");
    disk.publish("one").finish().success();
    let mut unmount = Command::new("nsenter");
    unmount.args(["--target", &disk.node.pid().to_string(), "--mount", "--preserve-credentials"]);
    unmount.args((!nix::unistd::geteuid().is_root()).then_some("--user"));
    run(unmount.args(["umount", "--lazy"]).arg(disk.mount.path())).success();
    disk.node.run(&["pub", "s", "A", "two", "--timeout", "2s"]).failure(1, &["failed"]);
    assert!(disk.node.stderr().contains("unmounted"), "{}", disk.node.stderr());
    assert_eq!(fs::read_dir(disk.mount.path()).unwrap().count(), 0);
}
