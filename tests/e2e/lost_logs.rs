//! Logs and ledgers that another program deletes, moves or cuts short, and disks that cannot be
//! locked.

use std::fs;
use std::io::{Write, pipe};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tp_client::{Client, ErrorKind};

use crate::harness::{Node, Process, run, tpo, tpo_with_shim, wait_for, wait_until};
use crate::publish::{ONE_STREAM, replay};

/// No checkpoint then knows of any message.
const NO_CHECKPOINTS: &str = "streams: [{name: s, checkpointFreq: 1h}]";

fn segment(directory: &Path) -> PathBuf {
    directory.join("0000000001-00000000000000000001.log")
}

fn cut(file: &Path, size: u64) {
    fs::File::options().write(true).open(file).unwrap().set_len(size).unwrap();
}

#[track_caller]
fn wait_for_failure(node: &Node, reason: &str) {
    wait_for(reason, || {
        let stream = node.stream("s");
        (stream["state"] == "failed" && stream["lastError"].as_str()?.contains(reason))
            .then_some(())
    });
    assert_eq!(node.health(), "503");
}

/// Harms the log under a connected publisher. `harm` gets the directory, and the size that the
/// segment had after the first of its two messages.
async fn harmed(harm: impl FnOnce(&Path, u64), logged: &str, shown: &str) -> Node {
    let node = Node::start(NO_CHECKPOINTS);
    let builder = Client::new(&node.address()).unwrap().publisher("s");
    let publisher = builder.timeout(std::time::Duration::from_secs(2)).connect().await.unwrap();
    let mut sizes = Vec::new();
    for text in ["one", "two"] {
        publisher.publish("A", text).await.unwrap();
        publisher.flush().await.unwrap();
        sizes.push(fs::metadata(segment(&node.log_path("s"))).unwrap().len());
    }
    harm(&node.log_path("s"), sizes[0]);
    publisher.publish("A", "three").await.unwrap();
    assert_eq!(publisher.flush().await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(publisher.totals().acknowledged, 2);
    wait_for_failure(&node, shown);
    assert!(node.stderr().contains(logged), "{}", node.stderr());
    node
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_directory_or_segment_fails_the_stream_until_it_is_reset() {
    let harms: [fn(&Path, u64); 2] = [
        |directory, _| fs::remove_dir_all(directory).unwrap(),
        |directory, _| fs::remove_file(segment(directory)).unwrap(),
    ];
    for harm in harms {
        let mut node = harmed(harm, "was deleted", "tpo stream reset s").await;
        node.stop(Signal::SIGTERM);
        node.spawn_again(tpo(&[]));
        wait_for_failure(&node, "has gone");
        node.run(&["stream", "start", "s"]).failure(1, &["has gone"]);

        let count = || fs::read_dir(node.log_path("s")).map_or(0, Iterator::count);
        let before = count();
        node.run(&["stream", "reset", "s"]).success();
        assert!(count() > before);
        node.run(&["pub", "s", "A", "new"]).success();
        node.run(&["stream", "reset", "s"]).failure(1, &["still holds a log"]);
        assert_eq!(replay(&node, &[]), b"new\n");

        // A reset is good for one log, and an idle stream notices too.
        fs::remove_dir_all(node.log_path("s")).unwrap();
        wait_for_failure(&node, "has gone");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_root_that_is_moved_away_and_back_loses_nothing() {
    let away = |root: &Path| root.with_extension("away");
    let harm = |directory: &Path, _| {
        fs::rename(directory.parent().unwrap(), away(directory.parent().unwrap())).unwrap()
    };
    let node = harmed(harm, "moved", "has gone").await;
    assert!(!node.log_root().exists());
    fs::rename(away(&node.log_root()), node.log_root()).unwrap();
    node.run(&["pub", "s", "A", "back"]).success();
    assert_eq!(replay(&node, &[]), b"one\ntwo\nback\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_segment_that_is_cut_or_replaced_fails_the_stream_until_it_is_repaired() {
    let truncate: fn(&Path, u64) = |directory, size| cut(&segment(directory), size);
    let replace: fn(&Path, u64) = |directory, size| {
        let copy = directory.join("copy");
        fs::copy(segment(directory), &copy).unwrap();
        cut(&copy, size);
        fs::rename(copy, segment(directory)).unwrap();
    };
    for (harm, logged) in [(truncate, "was truncated"), (replace, "was replaced")] {
        let node = harmed(harm, logged, "Position 2 is affected").await;
        node.run(&["stream", "stop", "s"]).success();
        run(tpo(&["log", "repair"]).arg(node.log_path("s"))).success();
        node.run(&["stream", "start", "s"]).success();
        node.run(&["pub", "s", "A", "new"]).success();
        let outcome = node.run(&["sub", "s", "--from", "1", "--until-end", "--format", "raw"]);
        assert_eq!(outcome.stdout, b"one\nnew\n");
        outcome.failure(1, &["gap: "]);
    }
}

#[test]
fn an_earlier_backup_in_place_of_the_log_is_served_only_once_the_stream_is_started() {
    let (node, backup) = (Node::start(ONE_STREAM), TempDir::new().unwrap());
    node.run(&["pub", "s", "A", "one"]).success();
    fs::copy(segment(&node.log_path("s")), segment(backup.path())).unwrap();
    node.run(&["pub", "s", "A", "two"]).success();
    fs::remove_dir_all(node.log_path("s")).unwrap();
    fs::rename(backup.path(), node.log_path("s")).unwrap();
    wait_for_failure(&node, "had reached position 2");
    node.run(&["stream", "restart", "s"]).failure(1, &["had reached position 2"]);
    node.run(&["stream", "start", "s"]).success();
    assert_eq!(replay(&node, &[]), b"one\n");
}

#[test]
fn a_closed_segment_that_goes_missing_degrades_the_stream_until_it_is_back() {
    let (node, folder) = (Node::start(ONE_STREAM), TempDir::new().unwrap());
    for text in ["one", "two"] {
        node.run(&["pub", "s", "A", text]).success();
        node.run(&["stream", "roll", "s"]).success();
    }
    let middle = node.log_path("s").join("0000000002-00000000000000000002.log");
    fs::rename(&middle, segment(folder.path())).unwrap();
    node.wait_for_state("s", "degraded");
    assert!(node.stream("s")["lastError"].as_str().unwrap().contains("a segment is missing"));
    node.run(&["pub", "s", "A", "three"]).success();
    fs::rename(segment(folder.path()), middle).unwrap();
    node.wait_for_state("s", "running");
}

#[test]
fn a_log_root_that_cannot_remember_the_stream_does_not_stop_it() {
    let mut node = Node::start(ONE_STREAM);
    node.stop(Signal::SIGTERM);
    fs::remove_dir_all(node.log_root().join(".streams")).unwrap();
    fs::write(node.log_root().join(".streams"), "").unwrap();
    node.spawn_again(tpo(&[]));
    node.run(&["pub", "s", "A", "one"]).success();
    assert!(node.stderr().contains("does not yet remember"), "{}", node.stderr());
}

#[test]
fn a_certified_sender_fails_once_its_ledger_is_deleted() {
    let (node, folder) = (Node::start("bus: {listen: 0}"), TempDir::new().unwrap());
    let (ledger, (input, mut lines)) = (folder.path().join("desk"), pipe().unwrap());
    let mut command = node.command(&["bus", "pub", "A", "--certified", "desk", "--listener", "l"]);
    let mut sender = Process::spawn_with(command.arg("--ledger").arg(&ledger), input.into());
    lines.write_all(b"first order\n").unwrap();
    wait_until("the first message", || {
        fs::read(segment(&ledger)).is_ok_and(|it| it.windows(11).any(|it| it == b"first order"))
    });
    fs::remove_dir_all(&ledger).unwrap();
    // It may have noticed already.
    let _ = lines.write_all(b"second order\n");
    drop(lines);
    sender.finish().failure(1, &["was deleted"]);
}

/// `tpo`, to which every file system seems to be of this type.
fn on_file_system(folder: &Path, kind: &str) -> Command {
    let source = r#"
        #define _GNU_SOURCE
        #include <sys/syscall.h>
        #include <sys/vfs.h>
        #include <unistd.h>
        int fstatfs64(int fd, struct statfs64 *out) {
            int result = syscall(SYS_fstatfs, fd, out);
            out->f_type = KIND;
            return result;
        }"#;
    tpo_with_shim(&folder.join(format!("{kind}.so")), &source.replace("KIND", kind))
}

#[test]
fn a_stream_or_a_ledger_on_nfs_is_refused() {
    let (mut node, folder) = (Node::start("bus: {listen: 0}"), TempDir::new().unwrap());
    let mut sender = on_file_system(folder.path(), "0x6969");
    sender.args(["bus", "pub", "A", "x", "--certified", "desk", "--discovery", &node.address()]);
    run(sender.arg("--ledger").arg(folder.path().join("desk"))).failure(1, &["is on NFS"]);

    node.stop(Signal::SIGTERM);
    node.rewrite(ONE_STREAM);
    node.spawn_again(on_file_system(folder.path(), "0x6969"));
    wait_for_failure(&node, "is on NFS");
    assert_eq!(fs::read_dir(node.log_path("s")).unwrap().count(), 0);
}

#[test]
fn on_fuse_a_file_is_locked_too_since_only_that_lock_reaches_other_hosts() {
    let folder = TempDir::new().unwrap();
    let node = Node::launch(ONE_STREAM, on_file_system(folder.path(), "0x65735546"));
    let file = fs::File::open(node.log_path("s").join("lock")).unwrap();
    assert!(matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)));
}
