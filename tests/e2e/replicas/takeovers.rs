//! Losing servers and nodes, and workers that come back too late.

use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use tp_replica::entry::Entry;

use super::nats::{Nats, Valve};
use super::*;
use crate::harness::{Process, run, tpo};

fn client(discovery: &str, line: &str) -> std::process::Command {
    let mut command = tpo(&Vec::from_iter(line.split(' ')));
    command.env("TPO_DISCOVERY", discovery);
    command
}

fn feed(discovery: &str, line: &str) -> (Process, std::io::PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    (Process::spawn_with(&mut client(discovery, line), Stdio::from(reader)), writer)
}

fn three_replicas(nats: &Nats) -> String {
    format!(
        "jetstream: {{servers: {:?}, allowUnsynced: true}}\nstreams: [{{name: s, replicas: 3}}]",
        nats.addresses()
    )
}

#[test]
#[ignore = "needs nats-server"]
fn clients_only_pause_as_each_server_and_then_the_running_node_is_lost() {
    let mut nats = Nats::start(3, "");
    let mut nodes = [(); 2].map(|()| Node::start(&three_replicas(&nats)));
    let (discovery, is_over) = (both(&nodes), AtomicBool::new(false));
    let follower = Process::spawn(&mut client(&discovery, "sub s A --name rdb --format raw"), b"");
    let (mut plain, mut plain_input) = feed(&discovery, "pub s A --timeout 2m");
    let (mut grouped, mut grouped_input) = feed(&discovery, "pub s B --dedup g --timeout 2m");
    let wait_for_service = || {
        let seen = follower.stdout().len();
        wait_until("more messages", || follower.stdout().len() > seen + 20_000);
    };
    let count = scope(|threads| {
        let feeding = threads.spawn(|| {
            let turns = (1..=100_000).step_by(10).take_while(|_| !is_over.load(SeqCst));
            let last = turns.inspect(|first| {
                for input in [&mut plain_input, &mut grouped_input] {
                    input.write_all(lines(*first..=first + 9).as_bytes()).unwrap();
                }
                sleep(Duration::from_millis(15));
            });
            last.last().unwrap() + 9
        });
        wait_for_service();
        for server in 0..3 {
            nats.kill(server);
            wait_for_service();
            nats.restart(server);
            nats.wait_until_current("s");
        }
        let lost = running(&nodes, "s");
        destroy(&mut nodes[lost], "s");
        wait_for_service();
        nodes[lost].start_again();
        is_over.store(true, SeqCst);
        feeding.join().unwrap()
    });
    drop((plain_input, grouped_input));
    plain.finish().success();
    grouped.finish().success();
    wait_until("the subscriber to have all", || follower.stdout().len() >= lines(1..=count).len());
    assert!(
        follower.stdout() == lines(1..=count).as_bytes() && !follower.stderr().contains("reset")
    );
    for topic in ["A", "B"] {
        let all = run(&mut client(
            &discovery,
            &format!("sub s {topic} --from 1 --until-end --format raw"),
        ));
        assert!(all.success() == lines(1..=count));
    }
    let mut again = client(&discovery, &format!("pub s B --dedup g --first-id {count}"));
    let again = Process::spawn(&mut again, lines(count..=count + 1).as_bytes()).finish();
    assert!(again.stderr.contains("1 new, 1 duplicates"), "{}", again.stderr);
    assert!(run(&mut client(&discovery, "cursor ls s")).success().contains("rdb"));
    wait_for_copy(&nodes[0], &nodes[1]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_frozen_worker_that_returns_acknowledges_and_delivers_nothing() {
    let nats = Nats::start(1, "");
    let [old, new] = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), "")));
    let follower = Process::spawn(&mut client(&old.address(), "sub s --from 1 --format raw"), b"");
    let (mut publisher, mut input) = feed(&old.address(), "pub s A --timeout 15s");
    input.write_all(lines(1..=1).as_bytes()).unwrap();
    wait_until("the first message", || !follower.stdout().is_empty());
    let worker = old.worker_pid("s");
    signal(worker, Signal::SIGSTOP);
    input.write_all(b"too late\n").unwrap();
    drop(input);
    new.wait_for_state("s", "running");
    publish(&new, 2..=3);
    signal(worker, Signal::SIGCONT);
    old.wait_for_state("s", "standby");
    publisher.finish().failure(1, &["the first 1 were acknowledged"]);
    assert_eq!((stored(&new), follower.stdout()), (lines(1..=3), lines(1..=1).into_bytes()));
    wait_for_copy(&new, &old);
}

#[test]
#[ignore = "needs nats-server"]
fn a_partitioned_workers_entries_land_between_its_successors_and_count_for_nothing() {
    let nats = Nats::start(1, "");
    let valve = Valve::before(&nats.addresses());
    let nodes = [&valve.addresses, &nats.addresses()].map(|it| Node::start(&yaml(it, "")));
    let [old, new] = &nodes;
    let follower = Process::spawn(&mut client(&both(&nodes), "sub s --from 1 --format raw"), b"");
    let (mut publisher, mut input) = feed(&both(&nodes), "pub s A --timeout 2m");
    input.write_all(lines(1..=1).as_bytes()).unwrap();
    wait_until("the first message", || !follower.stdout().is_empty());
    valve.set_shut(true);
    // Each is an entry of its own, and more of them than the next worker will have written.
    for number in 2..=40 {
        input.write_all(lines(number..=number).as_bytes()).unwrap();
        sleep(Duration::from_millis(20));
    }
    drop(input);
    publisher.finish().success();
    assert_eq!(old.stream("s")["positions"]["durable"], 1);
    valve.set_shut(false);
    old.wait_for_state("s", "standby");
    publish(new, 41..=50);

    let mut epochs = nats.ask(async |jetstream| {
        let (stream, mut epochs) = (jetstream.get_stream("tpo_s").await.unwrap(), Vec::new());
        for sequence in 1..=stream.cached_info().state.last_sequence {
            let payload = stream.get_raw_message(sequence).await.unwrap().payload;
            epochs.push(Entry::decode(sequence, payload).unwrap().unwrap().header.term.epoch);
        }
        epochs
    });
    epochs.dedup();
    assert!(matches!(epochs[..], [a, b, c, d, ..] if a == c && b == d), "{epochs:?}");
    wait_until("the subscriber to have all", || follower.stdout().len() >= lines(1..=50).len());
    assert_eq!((stored(new), follower.stdout()), (lines(1..=50), lines(1..=50).into_bytes()));
    let fresh = Node::start(&yaml(&nats.addresses(), ""));
    [old, &fresh].into_iter().for_each(|it| wait_for_copy(new, it));
}

#[test]
#[ignore = "needs nats-server"]
fn without_a_quorum_publishers_wait_and_history_is_served() {
    let mut nats = Nats::start(3, "");
    let node = Node::start(&three_replicas(&nats));
    publish(&node, 1..=5);
    nats.wait_until_current("s");
    (0..2).for_each(|it| nats.kill(it));
    let mut waiting = Process::spawn(
        &mut node.command(&["pub", "s", "A", "--timeout", "2m"]),
        lines(6..=9).as_bytes(),
    );
    assert!(
        node.wait_for_state("s", "degraded")["lastError"].as_str().unwrap().contains("JetStream")
    );
    assert_eq!(stored(&node), lines(1..=5));
    assert!(is_alive(waiting.pid()));
    nats.restart(0);
    waiting.finish().success();
    node.wait_for_state("s", "running");
    assert_eq!(stored(&node), lines(1..=9));
}

#[test]
#[ignore = "needs nats-server"]
fn a_stop_hands_over_with_no_wait_for_the_lease_and_the_bus_forwarding_go_along() {
    let nats = Nats::start(1, "");
    let keys = "capture: IN.>, republish: true";
    let yaml = yaml(&nats.addresses(), keys).replace("2s", "10m") + "\nbus: {listen: 0}";
    let [old, new] = [(); 2].map(|()| Node::start(&yaml));
    let forwarding = |node: &Node| node.status()["bus"]["streams"].as_array().map_or(0, Vec::len);
    wait_until("the capture", || forwarding(&old) == 1);
    old.run(&["bus", "pub", "IN.A", "one"]).success();
    new.run(&["bus", "pub", "IN.A", "not captured"]).success();
    wait_until("the copy", || new.stream("s")["positions"]["current"] == 1);
    let standby = new.stream("s");
    assert_eq!(
        (&standby["replica"]["role"], &standby["replica"]["lag"]),
        (&"standby".into(), &0.into())
    );
    assert!(standby["endpoint"].is_null() && standby["streamId"] == old.stream("s")["streamId"]);
    assert!(new.run(&["status"]).success().contains("s: replicated; standby, lag 0"));
    assert_eq!(forwarding(&new), 0);

    let losses = ["bus", "sub", "_RV.ERROR.SYSTEM.DATALOSS.>", "--count", "2"];
    let mut losses = Process::spawn(&mut new.command(&losses), b"");
    wait_until("the subscription", || losses.stderr().contains("subscribed"));
    old.run(&["stream", "stop", "s"]).success();
    assert_eq!(losses.finish().success().matches("takeover").count(), 2);
    new.run(&["bus", "pub", "IN.A", "two"]).success();
    wait_until("the next capture", || stored(&new) == "one\ntwo\n");
    assert_eq!(forwarding(&old), 0);
    // A worker that crashes takes its own lease back.
    new.kill_worker("s");
    new.wait_for_state("s", "running");
    assert!(old.run(&["stream", "start", "s"]).stderr.contains("s is standby"));
}

#[test]
#[ignore = "needs nats-server"]
fn with_every_node_listed_a_stop_hands_over_and_status_finds_a_fork() {
    let nats = Nats::start(1, "");
    let nodes = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), "")));
    let (call, [old, new]) = (|line| run(&mut client(&both(&nodes), line)), &nodes);
    call("stream stop s").success();
    new.wait_for_state("s", "running");
    call("stream start s").success();
    let standing = format!("s on {}: replicated; standby", old.address());
    wait_until("the standby", || call("status").success().contains(&standing));
    old.rewrite("streams: [{name: s}]");
    old.run(&["reload"]).success();
    call("status").failure(1, &["logs are parting", &old.address(), &new.address()]);
}
