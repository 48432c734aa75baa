//! The daemon as a part of its node: supervision, discovery, reload and status.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tp_discovery::{ResolveError, Resolver};

use super::lan::{Lan, MULTICAST};
use super::programs::{listening, network_when, publish, stats_when, take};
use crate::harness::{
    Namespaces, Node, Port, Process, is_alive, run, signal, tpo, tpo_in, wait_for, wait_until,
};
use crate::metrics::get;

const BUS: &str = "bus: {listen: 0}";
const STREAM: &str = "streams: [{name: trades}]";
const BOTH: &str = "streams: [{name: trades}]\nbus: {listen: 0}";

#[track_caller]
fn assert_carries_a_message(node: &Node) {
    let mut subscriber = take(node, "A", 1);
    publish(node, "A", "hello\n");
    assert_eq!(subscriber.finish().success(), "hello\n");
}

/// The status of the daemon that takes the place of the one with this pid.
#[track_caller]
fn successor(node: &Node, pid: u32) -> Value {
    wait_for("another daemon", || Some(node.wait_for_bus("running")).filter(|it| it["pid"] != pid))
}

/// The cells of the first row under a heading of `tpo status`.
#[track_caller]
fn row_under<'a>(text: &'a str, heading: &str) -> Vec<&'a str> {
    let mut lines = text.lines().skip_while(|line| !line.starts_with(&format!("{heading}  ")));
    lines.nth(1).expect(text).split("  ").map(str::trim).filter(|it| !it.is_empty()).collect()
}

/// Runs a program on the network of a node that has its own.
#[track_caller]
fn beside(node: &Node, program: &str, args: &[&str]) -> String {
    run(Namespaces(node.pid()).command(program).args(args)).success()
}

#[test]
fn a_killed_daemon_comes_back_on_its_port_with_a_new_id_and_the_workers_are_left_alone() {
    let node = Node::start(BOTH);
    let (mut before, worker) = (node.wait_for_bus("running"), node.worker_pid("trades"));
    assert_eq!(fs::read_to_string(format!("/proc/{}/comm", before["pid"])).unwrap(), "tp-bus\n");
    for restarts in 1..=3 {
        let pid = node.bus_pid();
        signal(pid, Signal::SIGKILL);
        let after = successor(&node, pid);
        assert_eq!(after["restarts"], restarts);
        assert_eq!(after["endpoint"], before["endpoint"]);
        assert_ne!(after["id"], before["id"]);
        assert_eq!(after["lastError"], "the bus daemon was killed by SIGKILL");
        before = after;
    }
    assert_carries_a_message(&node);
    assert_eq!(node.worker_pid("trades"), worker);
}

#[test]
fn a_hung_daemon_does_not_hang_status_and_is_replaced() {
    let node = Node::start(BUS);
    let hung = node.bus_pid();
    signal(hung, Signal::SIGSTOP);
    wait_until("old figures", || node.status()["bus"]["stale"] == true);
    assert_eq!(successor(&node, hung)["lastError"], "the bus daemon hung for 10s, and was killed");
    assert!(!is_alive(hung));
    assert_carries_a_message(&node);
}

#[test]
fn the_daemon_ends_with_its_supervisor_however_that_ends() {
    let mut node = Node::start(BUS);
    let (daemon, _connected) = (node.bus_pid(), listening(&node, &["sub"]));
    node.stop(Signal::SIGTERM).success();
    assert!(!is_alive(daemon));

    node.start_again();
    let daemon = node.bus_pid();
    node.stop(Signal::SIGKILL);
    wait_until("the daemon to stop", || !is_alive(daemon));
}

#[tokio::test]
async fn a_bus_whose_port_is_taken_fails_alone_says_why_and_starts_once_it_is_free() {
    let port = Port::reserve();
    let squatter = TcpListener::bind(port.address()).unwrap();
    let node = Node::spawn(&format!("{STREAM}\nbus: {{listen: {}}}", port.number()));
    let failed = node.wait_for_bus("failed");
    let reason = failed["lastError"].as_str().unwrap();
    assert!(reason.contains(&port.address()) && reason.contains("bus.listen"), "{reason}");
    let entry = Resolver::new(&node.address()).unwrap().resolve_bus().await.unwrap();
    assert_eq!((entry.endpoint, entry.last_error.as_deref()), (None, Some(reason)));
    node.run(&["bus", "pub", "A", "x", "--timeout", "1s"]).failure(1, &[reason]);

    node.wait_for_state("trades", "running");
    node.run(&["status", "trades"]).success();
    let status = node.run(&["status"]);
    assert!(
        String::from_utf8_lossy(&status.stdout).contains(&format!("the bus: failed: {reason}"))
    );
    status.failure(1, &[]);
    let health = || get(&node.http_address(), "/healthz").unwrap().0;
    assert_eq!(health(), 503);

    drop(squatter);
    assert_eq!(node.wait_for_bus("running")["endpoint"], port.address());
    assert_eq!(health(), 200);
}

#[test]
fn a_wrong_group_or_port_in_the_file_is_named_and_nothing_starts() {
    let dir = TempDir::new().unwrap();
    for (line, named) in [
        ("network: 'absent0;10.1.1.1'", "\"10.1.1.1\" is not an IPv4 multicast group"),
        ("network: 239.1.1.1", "\"239.1.1.1\" is not an interface"),
        ("service: 70000", "70000"),
    ] {
        fs::write(dir.path().join("ems.yaml"), format!("{STREAM}\nbus:\n  {line}")).unwrap();
        run(tpo(&["start", "ems.yaml"]).current_dir(&dir)).failure(2, &["ems.yaml:3", named]);
    }
    assert!(!dir.path().join("tpo-data").exists());
}

#[tokio::test]
async fn discovery_gives_the_bus_of_the_first_listed_node_that_has_one() {
    let ([without, first, second], dead) = ([STREAM, BUS, BUS].map(Node::start), Port::reserve());
    let resolve =
        async |nodes: &[String]| Resolver::new(&nodes.join(",")).unwrap().resolve_bus().await;
    let all = [dead.address(), without.address(), first.address(), second.address()];
    let (entry, status) = (resolve(&all).await.unwrap(), first.wait_for_bus("running"));
    assert_eq!((&*entry.state, entry.pid), ("running", Some(first.bus_pid())));
    assert_eq!(entry.endpoint.unwrap(), status["endpoint"]);
    assert_eq!(entry.id.unwrap(), status["id"]);

    let error = resolve(&all[..2]).await.unwrap_err();
    assert!(matches!(error, ResolveError::NoBus { .. }), "{error}");
    for part in [&without.address(), &dead.address(), "add `bus: {}`"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn a_reload_adds_changes_and_removes_the_bus_and_leaves_the_streams_alone() {
    let node = Node::start(STREAM);
    let worker = node.worker_pid("trades");
    let reload = |yaml: &str| {
        node.rewrite(yaml);
        node.run(&["reload"]).success()
    };
    assert_eq!(reload(BOTH), "added the bus\n");
    let first = node.status()["bus"].take();
    assert_eq!(first["state"], "running");
    assert_eq!(reload(&BOTH.replace("}]", "}, {name: quotes}]")), "added quotes\n");
    assert_eq!(node.bus_pid(), first["pid"]);

    let changed = format!("{STREAM}\nbus: {{listen: 0, reliability: 5s}}");
    assert!(reload(&changed).ends_with("changed the bus: reliability\n"));
    let second = node.status()["bus"].take();
    assert_ne!(second["pid"], first["pid"]);
    assert_eq!((&second["endpoint"], &second["restarts"]), (&first["endpoint"], &0.into()));
    assert_carries_a_message(&node);

    let daemon = node.bus_pid();
    assert_eq!(reload(STREAM), "removed the bus\n");
    assert!(!is_alive(daemon) && node.status().get("bus").is_none());
    node.run(&["bus", "pub", "A", "x"]).failure(1, &["no bus"]);
    assert_eq!(reload(BOTH), "added the bus\n");
    assert_carries_a_message(&node);
    assert_eq!(node.worker_pid("trades"), worker);
}

#[test]
fn the_bus_can_swap_ports_with_a_stream_and_one_that_cannot_start_fails_the_reload() {
    let (one, two) = (Port::reserve(), Port::reserve());
    let file =
        |stream, bus| format!("streams: [{{name: a, port: {stream}}}]\nbus: {{listen: {bus}}}");
    let node = Node::start(&file(one.number(), two.number()));
    node.rewrite(&file(two.number(), one.number()));
    node.run(&["reload"]).success();
    assert_eq!(node.status()["bus"]["endpoint"], one.address());
    assert_eq!(node.stream("a")["endpoint"], two.address());

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    node.rewrite(&file(two.number(), taken.local_addr().unwrap().port()));
    node.run(&["reload"]).failure(1, &["the bus is failed", "the port is in use"]);
}

#[test]
fn status_shows_the_daemons_totals_and_clients_and_the_bus_of_each_listed_node() {
    let (node, other) = (Node::start(BUS), Node::start(BOTH));
    let subscriber = listening(&node, &["sub", "A", "B"]);
    publish(&node, "A", "one\ntwo\n");
    publish(&node, "C", "unwanted\n");
    stats_when(&node, "the delivery", |it| it.totals.delivered == 2 && it.clients.len() == 1);

    let (text, bus) = (node.run(&["status"]).success(), node.wait_for_bus("running"));
    let (row, pid) = (row_under(&text, "BUS"), bus["pid"].to_string());
    assert_eq!(row[..5], ["this host", "running", bus["endpoint"].as_str().unwrap(), &pid, "0"]);
    assert_eq!(row[6..], ["3", "0", "2", "0"]);
    let client = row_under(&text, "BUS CLIENT");
    assert_eq!(client[0], format!("tpo[{}]", subscriber.pid()));
    assert_eq!(client[2..6], ["2", "0", "2", "0"]);

    let both = format!("{},{}", node.address(), other.address());
    let joined = node.run(&["status", "--json", "--discovery", &both]).success();
    let joined: Value = serde_json::from_str(&joined).unwrap();
    assert_eq!(joined["bus"]["node"], node.address());
    assert_eq!(joined["otherBuses"][0]["pid"], other.bus_pid());
}

/// A `users` key with one user, who may do anything, and the variable that signs in as it.
fn closed(tokens: &TempDir) -> (String, Vec<(&'static str, String)>) {
    let (file, token) = (tokens.path().join("root.token"), "root-token-0123456789");
    fs::write(&file, token).unwrap();
    let grants = "admin: true, subscribe: {'*': '>'}, bus: {publish: '>', subscribe: '>'}";
    let users = format!("users: [{{name: root, tokenFile: {file:?}, {grants}}}]");
    (users, vec![("TPO_TOKEN", token.to_owned())])
}

#[test]
fn a_link_is_shown_as_it_fails_is_mended_by_a_reload_and_is_lost_and_only_failure_exits_1() {
    let tokens = TempDir::new().unwrap();
    let (users, credentials) = closed(&tokens);
    let yaml = format!("bus: {{listen: 0, routes: {{listen: 0}}}}\n{users}");
    let mut far = Node::launch_closed(&yaml, tpo(&[]), credentials.clone());
    let address = far.status()["bus"]["routeEndpoint"].as_str().unwrap().to_owned();
    let token = tokens.path().join("far.token");
    fs::write(&token, "a-wrong-token-0123456789").unwrap();
    let neighbour = format!("{{address: '{address}', import: A, tokenFile: {token:?}}}");
    let file = |keys| format!("bus: {{listen: 0, routes: {{neighbours: [{neighbour}], {keys}}}}}");
    let node = Node::start(&file(""));
    let daemon = node.bus_pid();
    let status_when = |state: &str| {
        wait_until(state, || node.status()["bus"]["links"][0]["state"] == state);
        node.run(&["status"])
    };

    let failed = status_when("failed");
    let text = String::from_utf8_lossy(&failed.stdout).into_owned();
    let reason = text.split_once(&format!("the bus: link {address}: failed: ")).expect(&text).1;
    assert!(reason.contains("token"), "{text}");
    failed.failure(1, &[]);
    assert_eq!(get(&node.http_address(), "/healthz").unwrap().0, 200);

    fs::write(&token, &credentials[0].1).unwrap();
    assert_eq!(
        node.run(&["reload"]).success(),
        format!("changed neighbour {address}: tokenFile\n")
    );
    assert_eq!(row_under(&status_when("up").success(), "LINK")[..2], [&address, "up"]);
    assert_eq!(node.bus_pid(), daemon);

    node.rewrite(&file("listen: 0, import: [], export: [], names: []"));
    assert_eq!(
        node.run(&["reload"]).success(),
        "changed the bus: routes.listen\nchanged routes: import, export, names\n"
    );
    assert_ne!(node.bus_pid(), daemon);
    status_when("up").success();
    far.stop(Signal::SIGTERM).success();
    status_when("connecting").success();
}

#[test]
fn on_a_node_with_users_a_reload_gives_the_daemon_a_stream_and_takes_it_away_with_no_restart() {
    let tokens = TempDir::new().unwrap();
    let (users, credentials) = closed(&tokens);
    let file = |keys| format!("streams: [{{name: trades, {keys}}}]\n{BUS}\n{users}");
    let node = Node::launch_closed(&file(""), tpo(&[]), credentials.clone());
    let as_root = |args: &[&str]| run(node.command(args).envs(credentials.clone())).success();
    let (worker, daemon) = (node.worker_pid("trades"), node.bus_pid());
    let has_daemon = |clients: &str| {
        let first = &node.stream("trades")[clients][0];
        first["user"] == "tp-bus" && first["left"].is_null()
    };

    node.rewrite(&file("capture: A, republish: true"));
    assert_eq!(as_root(&["reload"]), "changed trades: capture, republish\n");
    wait_until("the daemon to sign in", || has_daemon("publishers") && has_daemon("subscribers"));
    as_root(&["bus", "pub", "A", "one"]);
    wait_until("the figures", || {
        row_under(&as_root(&["status"]), "BUS STREAM") == ["trades", "1", "0", "0", "1", "0"]
    });

    node.rewrite(&file("capture: B"));
    assert_eq!(as_root(&["reload"]), "changed trades: capture, republish\n");
    wait_until("republishing to end", || !has_daemon("subscribers"));
    assert_eq!((node.worker_pid("trades"), node.bus_pid()), (worker, daemon));

    signal(daemon, Signal::SIGKILL);
    successor(&node, daemon);
    wait_until("the next daemon to sign in", || has_daemon("publishers"));
    as_root(&["bus", "pub", "B", "two"]);
    let replay =
        ["sub", "trades", "A", "B", "--from", "earliest", "--count", "2", "--format", "raw"];
    assert_eq!(as_root(&replay), "one\ntwo\n");

    node.rewrite(&file(""));
    assert_eq!(as_root(&["reload"]), "changed trades: capture\n");
    wait_until("capture to end", || !has_daemon("publishers"));
    assert_eq!(node.worker_pid("trades"), worker);
}

/// It has a network of its own, because it takes the default ports.
#[test]
#[ignore = "needs iproute2 and util-linux"]
fn with_no_file_a_node_runs_a_bus_for_this_host_and_a_second_bus_moves_off_its_port() {
    let (dir, mut command) = (TempDir::new().unwrap(), Command::new("unshare"));
    let script = r#"ip link set dev lo up && exec "$0" start"#;
    command.args(["--map-root-user", "--net", "sh", "-c", script, env!("CARGO_BIN_EXE_tpo")]);
    let node = Process::spawn(
        command.current_dir(&dir).env_remove("RT_LOG_PATH").env_remove("RUST_LOG"),
        b"",
    );
    wait_until("the daemon", || {
        assert!(is_alive(node.pid()), "{}", node.stderr());
        node.stderr().contains("running on 127.0.0.1:7310")
    });
    assert!(node.stderr().contains("tpo bus sub"), "{}", node.stderr());
    let inside = |args: &[&str]| tpo_in(Some(Namespaces(node.pid())), args);
    let mut server =
        Process::spawn(&mut inside(&["bus", "reply", "A", "yes", "--count", "1"]), b"");
    wait_until("the subscription", || server.stderr().contains("subscribed to"));
    assert_eq!(
        run(&mut inside(&["bus", "request", "A", "well?", "--timeout", "100s"])).success(),
        "yes\n"
    );
    server.finish().success();
    assert_eq!(row_under(&run(&mut inside(&["status"])).success(), "BUS")[0], "this host");

    let second = Node::spawn_in(Namespaces(node.pid()), "bus: {}");
    assert_ne!(second.wait_for_bus("running")["endpoint"], "127.0.0.1:7310");
    assert_carries_a_message(&second);
}

#[test]
#[ignore = "needs iproute2, nftables, util-linux and curl"]
fn a_reload_joins_a_network_and_status_and_the_metrics_show_its_peers() {
    let lan = Lan::new();
    let [here, there] = lan.hosts();
    let (node, peer) = (here.start(""), there.join(MULTICAST));
    node.rewrite("bus: {listen: 0, network: 'absent0;239.1.1.1'}");
    node.run(&["reload"]).failure(1, &["the bus is failed", "\"absent0\"", "eth0 (192.0.2.1)"]);
    node.rewrite(&format!("bus: {{listen: 0, network: '{MULTICAST}', reliability: 30s}}"));
    assert_eq!(node.run(&["reload"]).success(), "changed the bus: network, reliability\n");

    publish(&peer, "A", "one\ntwo\n");
    network_when(&node, "the messages", |it| it.peers.iter().any(|peer| peer.received == 2));
    let (text, address) = (node.run(&["status"]).success(), format!("{}:7310", there.address));
    let own = format!("{}:7310", here.address);
    assert_eq!(row_under(&text, "INTERFACE")[..4], ["eth0", &own, "239.1.1.1:7310", "30s"]);
    let id = peer.wait_for_bus("running")["id"].take();
    assert_eq!(row_under(&text, "PEER")[..4], [&address, id.as_str().unwrap(), "2", "0"]);

    let url = format!("http://{}/metrics", node.http_address());
    let metrics = beside(&node, "curl", &["--silent", "--fail", "--noproxy", "*", &url]);
    let isolated = format!("tpo_bus_peer_isolated{{peer=\"{address}\"}} 0");
    for line in ["tpo_bus_received_messages_total 2", "tpo_bus_peers 1", &isolated] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in:\n{metrics}");
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn while_its_link_is_down_the_bus_is_degraded_and_serves_its_own_host() {
    let lan = Lan::new();
    let [host] = lan.hosts();
    let node = host.join(MULTICAST);
    let daemon = node.bus_pid();
    beside(&node, "ip", &["link", "set", "dev", "eth0", "down"]);
    let reason = node.wait_for_bus("degraded")["lastError"].take();
    assert!(reason.as_str().unwrap().contains("239.1.1.1:7310 from interface eth0"), "{reason}");
    node.run(&["status"]).failure(1, &[]);
    assert_carries_a_message(&node);

    beside(&node, "ip", &["link", "set", "dev", "eth0", "up"]);
    assert_eq!(node.bus_pid(), daemon);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn when_its_interface_is_made_again_the_bus_comes_back_by_itself() {
    let lan = Lan::new();
    let [host] = lan.hosts();
    let node = host.join(MULTICAST);
    let ip = |command: &str| beside(&node, "ip", &command.split(' ').collect::<Vec<_>>());
    ip("link delete eth0");
    node.wait_for_bus("degraded");
    ip("link add eth0 type veth peer name far");
    ip(&format!("address add {}/24 dev eth0", host.address));
    ip("link set far up");
    ip("link set eth0 up");
    node.wait_for_bus("running");
    node.run(&["bus", "pub", "A", "again"]).success();
    let counts = super::programs::network_when(&node, "a send", |it| it.counts.sent > 0).counts;
    assert_eq!(counts.send_errors, 0);
}
