//! Real processes under seeded faults, and a check of what was acknowledged against what was seen.
//!
//! `TPO_CHAOS_SECONDS` sets how long the faults go on, and `TPO_CHAOS_SEED` repeats their choice,
//! though not their timing.

mod checker;
mod clients;
mod faults;
mod feed;
mod fleet;
mod journal;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::harness::{Node, Port, run};
use crate::proxy::Proxy;
use crate::replicas::nats::{Nats, Valve};
use crate::replicas::running;
use faults::Faults;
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
             streams: [{{name: {STREAM}, replicas: 3, \
             segmentSize: 512KiB, bufferSize: 500, retention: {{size: 24MiB}}}}]",
            valves[index].addresses
        ))
    });
    let (directory, both) =
        (TempDir::new().unwrap(), format!("{},{}", nodes[0].address(), nodes[1].address()));
    let (mut fleet, mut cluster) =
        (Fleet::start(directory.path(), &both, &both, &both), (nats, valves));
    let fired = Faults::new(&mut nodes, Some(&mut cluster), &mut fleet, directory.path(), seed)
        .inflict(length);
    conclude(fleet, &mut nodes, &fired, seed);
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
    let (disk, port) = (directory.join("disk"), Port::reserve());
    fs::create_dir(&disk).unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m", "tmpfs"]).arg(&disk))
        .success();
    // Retention holds about 20 s of the feed, which is far more than the reference ever lags.
    let node = Node::start(&format!(
        "logRoot: {disk:?}\nstreams: [{{name: {STREAM}, port: {}, segmentSize: 128KiB, \
         bufferSize: 500, checkpointFreq: 700ms, retention: {{size: 6MiB}}}}]",
        port.number()
    ));
    let proxy = Proxy::start(port.address(), seed);
    let mut fleet = Fleet::start(directory, &node.address(), &port.address(), &proxy.address());

    let mut nodes = [node];
    let mut fired = Faults::new(&mut nodes, None, &mut fleet, &disk, seed).inflict(length);
    fired.insert("connection cut".into(), proxy.cuts());
    conclude(fleet, &mut nodes, &fired, seed);
}

fn conclude(mut fleet: Fleet, nodes: &mut [Node], fired: &BTreeMap<String, usize>, seed: u64) {
    fired.iter().for_each(|(fault, count)| println!("{count:>9}  {fault}"));
    fleet.finish();
    running(nodes, STREAM);
    nodes.iter_mut().for_each(|node| drop(node.stop(Signal::SIGTERM).success()));
    fleet.check().unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
    assert!(fired.values().all(|count| *count > 0), "a kind of fault never fired: {fired:?}");
}
