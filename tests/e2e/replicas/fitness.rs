//! Servers that do not sync, and settings that change under a running stream.

use std::io::Write;

use super::monitor::Monitor;
use super::nats::Nats;
use super::*;
use crate::harness::{run, tpo};

fn strict(servers: &[String], keys: &str, replicas: usize) -> String {
    format!(
        "jetstream: {{servers: {servers:?}, {keys}}}\nstreams: [{{name: s, replicas: {replicas}}}]"
    )
}

fn durable(node: &Node) -> u64 {
    node.stream("s")["positions"]["durable"].as_u64().unwrap()
}

#[test]
#[ignore = "needs nats-server"]
fn a_server_with_default_settings_is_refused_unless_that_is_allowed() {
    let nats = Nats::start(1, "");
    let node = Node::spawn(&strict(&nats.addresses(), "", 1));
    wait_for_reason(&node, &["nothing shows", "n0", "monitors", "allowUnsynced"]);
    assert!(node.stream("s")["endpoint"].is_null());
    reload(&node, &strict(&nats.addresses(), "allowUnsynced: true", 1));
    publish(&node, 1..=2);
}

#[test]
#[ignore = "needs nats-server"]
fn a_servers_report_is_read_over_https_or_through_the_system_account() {
    let keys = tempfile::tempdir().unwrap();
    run(tpo(&["init", "--secure"]).arg(keys.path())).success();
    let [ca, cert, key] = ["ca.pem", "node.pem", "node.key"].map(|it| keys.path().join(it));
    let subject = "\"$SYS.REQ.SERVER.PING.VARZ\"";
    let nats = Nats::start(
        1,
        &format!(
            "tls {{cert_file: {cert:?}, key_file: {key:?}}}\nsystem_account: SYS\nno_auth_user: tpo\n\
             accounts {{\nSYS {{exports: [{{service: {subject}, response_type: stream}}]}}\n\
             TPO {{jetstream: enabled, users: [{{user: tpo, password: any}}]\n\
             imports: [{{service: {{account: SYS, subject: {subject}}}}}]}}\n}}"
        ),
    );
    for monitors in [format!("monitors: 'https://{}'", nats.monitors()[0]), String::new()] {
        let node = Node::spawn(&strict(&nats.addresses(), &format!("ca: {ca:?}, {monitors}"), 1));
        wait_for_reason(&node, &["n0 does not sync each write", "sync_interval: always"]);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_server_that_restarts_without_syncing_gets_nothing_acknowledged() {
    let mut nats = Nats::start(1, "");
    let monitor = Monitor::before(&nats.monitors()[0]);
    let yaml = strict(&nats.addresses(), &format!("monitors: '{}'", monitor.url), 1);
    let [leader, standby] = [(); 2].map(|()| Node::start(&yaml));
    publish(&leader, 1..=2);
    nats.kill(0);
    monitor.set_syncs(false);
    let mut waiting = start_publishing(&leader, 3..=4);
    nats.restart(0);
    for node in [&leader, &standby] {
        wait_for_reason(node, &["n0 does not sync each write"]);
    }
    assert_eq!(durable(&leader), 2);
    monitor.set_syncs(true);
    waiting.finish().success();
    assert_eq!(stored(&leader), lines(1..=4));
    standby.wait_for_state("s", "standby");
}

#[test]
#[ignore = "needs nats-server"]
fn every_server_that_keeps_the_stream_must_be_shown_to_sync_unless_it_is_down() {
    let mut nats = Nats::start(3, "");
    let monitors = Vec::from_iter(nats.monitors().iter().map(|it| Monitor::before(it)));
    // The file names only one server, and the cluster chooses the others.
    let first = nats.addresses()[..1].to_vec();
    let yaml = |count: usize| {
        let urls = Vec::from_iter(monitors[..count].iter().map(|it| &it.url));
        strict(&first, &format!("monitors: {urls:?}"), 3)
    };
    let node = Node::spawn(&yaml(2));
    wait_for_reason(&node, &["nothing shows that NATS server n2"]);
    reload(&node, &yaml(3));
    publish(&node, 1..=2);
    nats.wait_until_current("s");
    nats.kill(2);
    // A new worker has no earlier report of that server.
    node.kill_worker("s");
    publish(&node, 3..=4);
    monitors[2].set_syncs(false);
    nats.restart(2);
    wait_for_reason(&node, &["n2 does not sync each write"]);
}

#[test]
#[ignore = "needs nats-server"]
fn fewer_replicas_in_jetstream_degrade_every_node_until_they_are_restored() {
    let nats = Nats::start(3, "");
    let yaml = strict(&nats.addresses(), "allowUnsynced: true, lease: 10m", 3);
    let [leader, standby] = [(); 2].map(|()| Node::start(&yaml));
    let (input, mut feed) = std::io::pipe().unwrap();
    let _publisher = Process::spawn_with(&mut leader.command(&["pub", "s", "A"]), input.into());
    writeln!(feed, "1").unwrap();
    wait_until("the first message", || durable(&leader) == 1);
    for (stream, number) in [("tpo_s", 2), ("KV_tpo_s", 3)] {
        nats.wait_until_current("s");
        nats.edit(stream, |it| it.num_replicas = 1);
        let name = format!("stream {stream} ");
        wait_for_reason(&leader, &[&name, "num_replicas must be at least 3"]);
        writeln!(feed, "{number}").unwrap();
        wait_for_reason(&standby, &[&name, "num_replicas must be at least 3"]);
        wait_until("the message to arrive", || leader.stream("s")["replica"]["lag"] == 1);
        assert_eq!(durable(&leader), number - 1);
        nats.edit(stream, |it| it.num_replicas = 3);
        wait_until("the message to be stored", || durable(&leader) == number);
        leader.wait_for_state("s", "running");
        standby.wait_for_state("s", "standby");
    }
}
