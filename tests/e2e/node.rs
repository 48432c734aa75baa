//! Supervision: starting, restarting and stopping workers, and `tpo status`.

use std::fs;
use std::net::TcpListener;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, getpgid};
use tempfile::TempDir;

use crate::harness::{Node, Port, Process, is_alive, run, signal, tpo, wait_for, wait_until};

const ONE_STREAM: &str = "streams: [{name: trades}]";
const TWO_STREAMS: &str = "streams: [{name: trades}, {name: quotes}]";

#[test]
fn a_worker_has_its_own_name_its_own_process_group_and_the_log_root() {
    let node = Node::start(ONE_STREAM);
    let pid = node.worker_pid("trades");
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    assert_eq!(read("comm"), "tp-worker\n");
    assert!(read("cmdline").starts_with("tp-worker\0"));
    let log_path = node.log_path("trades");
    let variable = format!("RT_LOG_PATH={}", log_path.parent().unwrap().display());
    assert!(read("environ").split('\0').any(|entry| entry == variable));
    assert!(log_path.is_dir());
    let pid = Pid::from_raw(pid as i32);
    assert_eq!(getpgid(Some(pid)), Ok(pid));
}

#[test]
fn a_killed_worker_comes_back_on_its_port_and_the_others_are_left_alone() {
    let node = Node::start(TWO_STREAMS);
    let (before, neighbour) = (node.stream("trades"), node.worker_pid("quotes"));
    for restarts in 1..=3 {
        let killed = node.kill_worker("trades");
        let after = node.wait_for_state("trades", "running");
        assert_ne!(after["pid"], killed);
        assert_eq!(after["restarts"], restarts);
        assert_eq!(after["endpoint"], before["endpoint"]);
        assert_eq!(after["streamId"], before["streamId"]);
        assert_eq!(after["lastError"], "the worker was killed by SIGKILL");
    }
    assert_eq!(node.worker_pid("quotes"), neighbour);
}

#[test]
fn sigterm_and_sigint_stop_the_workers_before_the_node_exits() {
    for stop in [Signal::SIGTERM, Signal::SIGINT] {
        let mut node = Node::start(TWO_STREAMS);
        let workers = [node.worker_pid("trades"), node.worker_pid("quotes")];
        node.stop(stop).success();
        assert!(!workers.into_iter().any(is_alive));
    }
}

#[test]
fn a_killed_supervisor_leaves_no_orphan() {
    let mut node = Node::start(TWO_STREAMS);
    let workers = [node.worker_pid("trades"), node.worker_pid("quotes")];
    node.stop(Signal::SIGKILL);
    wait_until("the workers to stop", || !workers.into_iter().any(is_alive));
}

#[test]
fn a_supervisor_started_right_after_a_kill_takes_over_the_same_log() {
    let mut node = Node::start(ONE_STREAM);
    let before = node.stream("trades");
    node.restart(Signal::SIGKILL);
    let after = node.stream("trades");
    assert_eq!(after["streamId"], before["streamId"]);
    assert_ne!(after["pid"], before["pid"]);
}

#[test]
fn a_discovery_port_in_use_says_what_to_do_and_starts_no_worker() {
    let (node, dir) = (Node::start(ONE_STREAM), TempDir::new().unwrap());
    let yaml = format!("{ONE_STREAM}\ndiscovery: {{listen: '{}'}}", node.address());
    fs::write(dir.path().join("ems.yaml"), yaml).unwrap();
    let second = run(tpo(&["start", "ems.yaml"]).current_dir(&dir));
    second.failure(1, &[&node.address(), "in use", "discovery.listen"]);
    assert!(!dir.path().join("tpo-data").exists());
}

#[test]
fn discovery_on_port_zero_logs_the_port_that_it_got() {
    let dir = TempDir::new().unwrap();
    let yaml = format!("{ONE_STREAM}\ndiscovery: {{listen: '127.0.0.1:0'}}");
    fs::write(dir.path().join("ems.yaml"), yaml).unwrap();
    let node = Process::spawn(tpo(&["start", "ems.yaml"]).current_dir(&dir), b"");
    let address: String = wait_for("the address", || {
        Some(node.stderr().split_once("discovery is listening on ")?.1.split_once('\n')?.0.into())
    });
    assert!(run(&mut tpo(&["--discovery", &address, "status"])).success().contains("trades"));
}

#[test]
fn a_stream_whose_port_is_taken_fails_alone_and_starts_once_it_is_free() {
    let port = Port::reserve();
    let squatter = TcpListener::bind(port.address()).unwrap();
    let streams = format!("streams: [{{name: trades, port: {}}}, {{name: quotes}}]", port.number());
    let node = Node::spawn(&streams);
    let failed = node.wait_for_state("trades", "failed");
    let reason = failed["lastError"].as_str().unwrap();
    assert!(reason.contains(&port.number().to_string()), "{reason}");
    assert!(failed["endpoint"].is_null());

    node.wait_for_state("quotes", "running");
    node.run(&["status", "quotes"]).success();
    let status = node.run(&["status"]);
    assert!(String::from_utf8_lossy(&status.stdout).contains(reason));
    status.failure(1, &[]);

    drop(squatter);
    assert_eq!(node.wait_for_state("trades", "running")["endpoint"], port.address());
}

#[test]
fn status_has_the_documented_shape() {
    let node = Node::start(ONE_STREAM);
    let stream = node.stream("trades");
    assert_eq!(stream["logPath"].as_str(), node.log_path("trades").to_str());
    let empty = serde_json::json!({"min": 1, "current": 0, "next": 1, "durable": 0});
    assert_eq!(stream["positions"], empty);
    assert_eq!(stream["subscribers"], serde_json::json!([]));
    assert_eq!(stream["restarts"], 0);
}

#[test]
fn a_hung_worker_does_not_hang_status() {
    let node = Node::start(ONE_STREAM);
    let pid = node.worker_pid("trades");
    signal(pid, Signal::SIGSTOP);
    let hung =
        wait_for("old figures", || Some(node.stream("trades")).filter(|s| s["stale"] == true));
    assert_eq!(hung["positions"]["next"], 1);
    signal(pid, Signal::SIGCONT);
    wait_until("new figures", || node.stream("trades")["stale"] == false);
}

#[test]
fn status_says_what_to_do_about_an_unknown_stream_an_absent_node_or_a_bad_address() {
    let (node, absent) = (Node::start(ONE_STREAM), Port::reserve());
    node.run(&["status", "trade"]).failure(1, &["did you mean \"trades\"?"]);
    let absent = absent.address();
    node.run(&["status", "--discovery", &absent]).failure(1, &[&absent, "tpo start"]);
    node.run(&["--discovery", &absent, "status"]).failure(1, &[&absent, "tpo start"]);
    node.run(&["status", "--discovery", "localhost"]).failure(2, &["HOST:PORT"]);
}
