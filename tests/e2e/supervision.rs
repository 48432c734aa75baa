//! Workers that hang, crash or take long, and what the operator and systemd can do and see.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use serde_json::Value;

use crate::harness::{Node, PATIENCE, Process, is_alive, signal, tpo, wait_for, wait_until};
use crate::wire::Wire;

const TWO: &str = "streams: [{name: a}, {name: b}]";
const REPLAY: &[&str] = &["sub", "a", "--from", "1", "--until-end", "--format", "raw"];

#[test]
fn a_hung_worker_is_replaced_and_its_publisher_goes_on() {
    let node = Node::start(TWO);
    let (hung, other) = (node.worker_pid("a"), node.worker_pid("b"));
    signal(hung, Signal::SIGSTOP);
    node.run(&["pub", "a", "A", "one", "--timeout", "2m"]).success();
    assert!(!is_alive(hung));
    assert!(node.stream("a")["lastError"].as_str().unwrap().contains("hung for 10s"));
    assert_eq!(node.worker_pid("b"), other);
    assert_eq!(node.run(REPLAY).success(), "one\n");
}

#[test]
fn a_worker_that_crashes_in_a_loop_is_restarted_ever_more_slowly_on_its_port() {
    let node = Node::start(TWO);
    let endpoint = node.stream("a")["endpoint"].clone();
    wait_until("a back-off", || {
        node.kill_worker("a");
        node.stderr().contains("starting another in 100ms")
    });
    assert_eq!(node.wait_for_state("a", "running")["endpoint"], endpoint);
    assert_eq!(node.stream("b")["restarts"], 0);
}

#[test]
fn a_long_recovery_is_shown_and_is_not_taken_for_a_hang() {
    let node = Node::start(TWO);
    node.run(&["pub", "a", "A", "one"]).success();
    node.run(&["stream", "stop", "a"]).success();
    // Opening a pipe waits for its other end, so this recovery lasts as long as the test likes.
    let checkpoint = node.log_path("a").join("checkpoint");
    fs::remove_file(&checkpoint).unwrap();
    nix::unistd::mkfifo(&checkpoint, Mode::S_IRWXU).unwrap();
    let mut start = Process::spawn(&mut node.command(&["stream", "start", "a"]), b"");
    let pid = wait_for("progress", || {
        Some(node.stream("a")).filter(|it| it["recovery"].is_object()).map(|it| it["pid"].clone())
    });
    let began = Instant::now();
    wait_until("longer than a hang", || {
        let stream = node.stream("a");
        assert_eq!((&stream["state"], &stream["pid"]), (&"starting".into(), &pid));
        began.elapsed() > Duration::from_secs(12)
    });
    fs::write(&checkpoint, b"").unwrap();
    start.finish().success();
    assert_eq!(node.worker_pid("a"), pid);
    assert_eq!(node.run(REPLAY).success(), "one\n");
}

#[test]
fn a_stream_that_the_operator_stopped_is_no_fault_and_stays_stopped() {
    let node = Node::start(TWO);
    let first = node.worker_pid("a");
    node.run(&["stream", "stop", "a"]).success();
    assert!(!is_alive(first));
    node.rewrite("streams: [{name: a, bufferSize: 5}, {name: b}]");
    node.run(&["reload"]).success();
    assert!(node.run(&["status", "a"]).success().contains("stopped"));

    node.run(&["stream", "start", "a"]).success();
    assert_eq!(node.stream("a")["ring"]["maxMessages"], 5);
    let second = node.worker_pid("a");
    node.run(&["stream", "start", "a"]).success();
    assert_eq!(node.worker_pid("a"), second);
    node.run(&["stream", "restart", "a"]).success();
    assert_ne!(node.stream("a")["pid"], second);
    assert_eq!(node.stream("a")["state"], "running");
    node.run(&["stream", "stop", "c"]).failure(1, &["unknown stream \"c\""]);
}

#[test]
fn a_worker_starts_after_the_binary_has_been_replaced() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (program, upgrade) = (dir.path().join("tpo"), dir.path().join("upgrade"));
    fs::hard_link(env!("CARGO_BIN_EXE_tpo"), &program).unwrap();
    let node = Node::launch(TWO, Command::new(&program));
    node.run(&["pub", "a", "A", "one"]).success();
    fs::write(&upgrade, "not a program").unwrap();
    fs::rename(&upgrade, &program).unwrap();
    node.kill_worker("a");
    node.run(&["pub", "a", "A", "two"]).success();
    assert_eq!(node.run(REPLAY).success(), "one\ntwo\n");
}

#[test]
fn systemd_hears_of_readiness_the_watchdog_a_reload_and_the_stop() {
    let dir = tempfile::tempdir().unwrap();
    let socket = UnixDatagram::bind(dir.path().join("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |wanted: &str| loop {
        let mut bytes = [0; 1024];
        let length = socket.recv(&mut bytes).unwrap();
        let said = String::from_utf8_lossy(&bytes[..length]).into_owned();
        if said.contains(wanted) {
            return said;
        }
    };
    let mut command = tpo(&[]);
    command.env("NOTIFY_SOCKET", dir.path().join("notify"));
    let mut node = Node::launch(&format!("{TWO}\nbus: {{listen: 0}}"), command);
    assert!(hear("READY=1").contains("STATUS=2 of 2 streams running; the bus is running"));
    hear("WATCHDOG=1");
    signal(node.pid(), Signal::SIGHUP);
    assert!(hear("RELOADING=1").contains("MONOTONIC_USEC="));
    hear("READY=1");
    node.stop(Signal::SIGTERM).success();
    hear("STOPPING=1");
}

#[test]
fn json_lines_name_their_stream_and_a_repeated_fault_does_not_flood_them() {
    let mut command = tpo(&[]);
    command.env("TPO_LOG_FORMAT", "json");
    let mut node = Node::launch(TWO, command);
    for _ in 0..40 {
        let mut wire = Wire::welcomed(&node, "a");
        wire.request(&tp_proto::wire::Request::ClosePublisher);
        wire.refusal();
    }
    let log = node.stop(Signal::SIGTERM).stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let said = |start: &str| -> Vec<_> {
        let found = lines.iter().filter(|it| it["message"].as_str().unwrap().starts_with(start));
        found.map(|line| line["span"]["stream"].as_str().unwrap()).collect()
    };
    assert_eq!(said("refused a client"), ["a"; 10]);
    assert_eq!(said("running on").len(), 2);
}
