//! Changing `ems.yaml` under a running node.

use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::harness::{Node, Port, is_alive, signal, wait_until};

#[test]
fn a_reload_adds_removes_and_changes_streams_and_leaves_the_rest_alone() {
    let node = Node::start("streams: [{name: kept}, {name: changed}, {name: removed}]");
    let [kept, changed, removed] = ["kept", "changed", "removed"].map(|it| node.worker_pid(it));
    let endpoint = node.stream("changed")["endpoint"].clone();
    node.run(&["pub", "removed", "A", "one"]).success();
    assert_eq!(node.run(&["reload"]).success(), "nothing has changed\n");

    node.rewrite("streams: [{name: kept}, {name: changed, maxMessageSize: 2}, {name: added}]");
    let said = "added added\nremoved removed; its log is kept\nchanged changed: maxMessageSize\n";
    assert_eq!(node.run(&["reload"]).success(), said);
    assert_eq!(node.stream("added")["state"], "running");
    assert_eq!(node.worker_pid("kept"), kept);
    assert!(!is_alive(changed) && !is_alive(removed));
    assert_eq!(node.stream("changed")["endpoint"], endpoint);
    node.run(&["pub", "changed", "A", "long"]).failure(1, &["limit of 2 bytes"]);
    node.run(&["pub", "removed", "A", "two"]).failure(1, &["unknown stream"]);

    node.rewrite("streams: [{name: removed}]");
    signal(node.pid(), Signal::SIGHUP);
    wait_until("the reload", || node.status()["streams"][0]["name"] == "removed");
    let replay = ["sub", "removed", "--from", "1", "--until-end", "--format", "raw"];
    assert_eq!(node.run(&replay).success(), "one\n");
}

#[test]
fn a_bad_file_leaves_everything_running_as_before() {
    let node = Node::start("streams: [{name: a}]");
    let pid = node.worker_pid("a");
    node.rewrite("streams: [{name: b, bufersize: 1}]");
    node.run(&["reload"]).failure(2, &["ems.yaml:1", "bufferSize", "goes on as it was"]);
    signal(node.pid(), Signal::SIGHUP);
    wait_until("the signal", || node.stderr().matches("cannot reload").count() == 2);
    assert_eq!(node.worker_pid("a"), pid);
    node.run(&["pub", "a", "A", "one"]).success();
}

#[test]
fn a_change_that_needs_a_restart_says_so_until_it_has_had_one() {
    let mut node = Node::start("streams: [{name: a}]");
    node.rewrite("logRoot: elsewhere\nstreams: [{name: a}]");
    for _ in 0..2 {
        let said = node.run(&["reload"]).success();
        assert_eq!(said, "not applied: logRoot needs a restart of the node\n");
    }
    assert_eq!(node.stream("a")["logPath"], node.log_path("a").to_str().unwrap());
    node.restart(Signal::SIGTERM);
    assert_eq!(node.run(&["reload"]).success(), "nothing has changed\n");
}

#[test]
fn two_streams_can_swap_ports_and_one_that_cannot_start_fails_the_reload() {
    let (one, two) = (Port::reserve(), Port::reserve());
    let file =
        |a: u16, b: u16| format!("streams: [{{name: a, port: {a}}}, {{name: b, port: {b}}}]");
    let node = Node::start(&file(one.number(), two.number()));
    node.rewrite(&file(two.number(), one.number()));
    node.run(&["reload"]).success();
    assert_eq!(node.stream("a")["endpoint"], two.address());

    node.rewrite(&format!("streams: [{{name: a}}, {{name: b, port: {}}}]", two.number()));
    node.run(&["reload"]).success();
    assert_eq!(node.stream("b")["endpoint"], two.address());

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    node.rewrite(&file(taken.local_addr().unwrap().port(), one.number()));
    node.run(&["reload"]).failure(1, &["a is failed", "the port is in use"]);
}
