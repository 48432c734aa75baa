//! Real processes under seeded faults, and a check of what was acknowledged against what was seen.
//!
//! `TPO_CHAOS_SECONDS` sets how long the faults go on, and `TPO_CHAOS_SEED` repeats their choice,
//! though not their timing.

mod checker;
mod clients;
mod days;
mod faults;
mod feed;
mod fleet;
mod journal;
mod q_clients;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::harness::{Node, Port, run};
use crate::history::wait_for_archive_of;
use crate::proxy::Proxy;
use crate::replicas::nats::{Nats, Valve};
use crate::replicas::running;
use checker::Log;
use days::Roller;
use faults::Faults;
use feed::TABLES;
use fleet::Fleet;

const STREAM: &str = "chaos";
/// Set inside the mount namespace, to the directory that holds the journals.
const DIRECTORY: &str = "TPO_CHAOS_DIRECTORY";

#[test]
#[ignore = "needs unshare and mount"]
fn nothing_acknowledged_is_lost() {
    match (env::var(clients::ROLE), env::var(DIRECTORY)) {
        (Ok(role), _) => clients::play(&role),
        (_, Ok(directory)) => conduct(directory.as_ref()),
        _ => enter_namespace(),
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_replicated_stream_loses_nothing_acknowledged() {
    if let Ok(role) = env::var(clients::ROLE) {
        return clients::play(&role);
    }
    let ((seed, length), nats) = (plan(), Nats::start(3, ""));
    let valves = [(); 2].map(|()| Valve::before(&nats.addresses()));
    // Retention outlasts any pause by far, since the reference must see everything.
    let mut nodes = [0, 1].map(|index| {
        Node::start(&format!(
            "jetstream: {{servers: {:?}, allowUnsynced: true, lease: 2s}}\n\
             streams: [{{name: {STREAM}, replicas: 3, {TABLES}, \
             segmentSize: 512KiB, bufferSize: 500, retention: {{size: 24MiB}}}}]",
            valves[index].addresses
        ))
    });
    let (directory, both) =
        (TempDir::new().unwrap(), format!("{},{}", nodes[0].address(), nodes[1].address()));
    let (mut fleet, mut cluster) = (Fleet::start(directory.path(), &[&*both; 3]), (nats, valves));
    let fired = Faults::new(&mut nodes, Some(&mut cluster), &mut fleet, directory.path(), seed)
        .inflict(length);
    fleet.finish();
    conclude(&fleet, &mut nodes, &fired, seed);
}

/// The arguments with which the test binary runs this test alone.
fn this_test() -> [String; 4] {
    [thread::current().name().unwrap(), "--exact", "--ignored", "--nocapture"].map(String::from)
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().expect(name))
}

fn enter_namespace() {
    let directory = TempDir::with_prefix("tpo-chaos-").unwrap();
    let mut command = Command::new("unshare");
    command.arg(if nix::unistd::geteuid().is_root() { "-m" } else { "-rm" });
    command.arg(env::current_exe().unwrap()).args(this_test()).env(DIRECTORY, directory.path());
    let status = command.status().expect("unshare");
    assert!(status.success(), "the run failed; its journals are in {:?}", directory.keep());
}

fn plan() -> (u64, Duration) {
    let seed = setting("TPO_CHAOS_SEED").unwrap_or_else(|| fastrand::u64(..));
    let length = Duration::from_secs(setting("TPO_CHAOS_SECONDS").unwrap_or(25));
    println!("TPO_CHAOS_SEED={seed} TPO_CHAOS_SECONDS={}", length.as_secs());
    (seed, length)
}

fn conduct(directory: &Path) {
    let (seed, length) = plan();
    let [disk, archive] = ["disk", "archive"].map(|it| directory.join(it));
    let [port, gateway] = [(); 2].map(|()| Port::reserve());
    fs::create_dir(&disk).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m", "tmpfs"]).arg(&disk))
        .success();
    // Retention holds about 20 s of the feed, which is far more than the reference ever lags.
    let node = Node::start(&format!(
        "logRoot: {disk:?}\nstreams: [{{name: {STREAM}, port: {}, segmentSize: 128KiB, \
         bufferSize: 500, checkpointFreq: 700ms, retention: {{size: 6MiB}}, {TABLES}, \
         archive: {{path: {archive:?}}}, kdb: {{listen: {}}}}}]",
        port.number(),
        gateway.number(),
    ));
    let proxy = Proxy::start(port.address(), seed);
    let addresses = [node.address(), port.address(), proxy.address(), gateway.address()];
    let mut fleet = Fleet::start(directory, &addresses.each_ref().map(String::as_str));

    let (mut nodes, roller) = ([node], Roller::start(&port.address()));
    let mut fired = Faults::new(&mut nodes, None, &mut fleet, &disk, seed).inflict(length);
    fired.insert("connection cut".into(), proxy.cuts());
    fleet.finish();
    fired.insert("day ended".into(), roller.stop());
    nodes[0].run(&["stream", "roll", STREAM]).success();
    wait_for_archive_of(&nodes[0], STREAM);
    let checked = conclude(&fleet, &mut nodes, &fired, seed)
        .check_subscriber(days::archived(&archive), false);
    let (count, _) =
        checked.unwrap_or_else(|violation| panic!("seed {seed}: archive: {violation}"));
    println!("{count:>9}  archived");
}

fn conclude(fleet: &Fleet, nodes: &mut [Node], fired: &BTreeMap<String, usize>, seed: u64) -> Log {
    fired.iter().for_each(|(fault, count)| println!("{count:>9}  {fault}"));
    running(nodes, STREAM);
    nodes.iter_mut().for_each(|node| drop(node.stop(Signal::SIGTERM).success()));
    let log = fleet.check().unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    assert!(fired.values().all(|count| *count > 0), "a kind of fault never fired: {fired:?}");
    log
}
