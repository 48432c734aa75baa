//! Replicated streams, on real NATS servers.

mod archive;
mod fitness;
mod histories;
mod kdb;
mod last_values;
mod lost_logs;
mod monitor;
pub mod nats;
mod setup;
mod storage;
mod tables;
mod takeovers;

use std::fs;
use std::ops::RangeInclusive;

use nix::sys::signal::Signal;

use crate::harness::{Node, Process, is_alive, signal, wait_for, wait_until};

/// With a short lease, for one server. The NATS that Debian has cannot sync each write.
pub fn yaml(servers: &[String], keys: &str) -> String {
    format!(
        "jetstream: {{servers: {servers:?}, allowUnsynced: true, lease: 2s}}\nstreams: [{{name: s, replicas: 1, {keys}}}]"
    )
}

/// Waits until the stream is degraded for a reason that has all these parts.
#[track_caller]
fn wait_for_reason(node: &Node, parts: &[&str]) {
    wait_until(&format!("a reason with {parts:?}"), || {
        let stream = node.stream("s");
        let reason = stream["lastError"].as_str().unwrap_or_default();
        stream["state"] == "degraded" && parts.iter().all(|it| reason.contains(it))
    });
}

fn start_publishing(node: &Node, numbers: RangeInclusive<u64>) -> Process {
    Process::spawn(&mut node.command(&["pub", "s", "A"]), lines(numbers).as_bytes())
}

fn reload(node: &Node, yaml: &str) {
    node.rewrite(yaml);
    node.run(&["reload"]).success();
}

fn both(nodes: &[Node]) -> String {
    Vec::from_iter(nodes.iter().map(Node::address)).join(",")
}

/// The index of the one node that runs the stream, once there is just one.
pub fn running(nodes: &[Node], stream: &str) -> usize {
    wait_for("one node to run the stream", || {
        let mut found =
            (0..nodes.len()).filter(|&it| nodes[it].stream(stream)["state"] == "running");
        found.next().filter(|_| found.next().is_none())
    })
}

/// Kills a node outright, and deletes its log.
pub fn destroy(node: &mut Node, stream: &str) {
    let worker = node.stream(stream)["pid"].as_u64().unwrap() as u32;
    signal(node.pid(), Signal::SIGSTOP);
    signal(worker, Signal::SIGKILL);
    node.stop(Signal::SIGKILL);
    wait_until("the worker to end", || !is_alive(worker));
    fs::remove_dir_all(node.log_path(stream)).unwrap();
}

fn lines(numbers: RangeInclusive<u64>) -> String {
    numbers.map(|it| format!("{it:0100}\n")).collect()
}

fn publish(node: &Node, numbers: RangeInclusive<u64>) {
    node.run_with_input(&["pub", "s", "A"], lines(numbers).as_bytes()).success();
}

fn stored(node: &Node) -> String {
    node.run(&["sub", "s", "--from", "earliest", "--until-end", "--format", "raw"]).success()
}

fn segments(node: &Node) -> Vec<(String, Vec<u8>)> {
    let files = fs::read_dir(node.log_path("s")).unwrap().flatten();
    let files = files
        .map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap_or_default()));
    let mut segments = Vec::from_iter(files.filter(|it| it.0.ends_with(".log")));
    segments.sort();
    segments
}

fn wait_for_copy(original: &Node, copy: &Node) {
    wait_until("the logs to be the same", || segments(original) == segments(copy));
}
