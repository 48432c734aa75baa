//! `/metrics`, `/healthz` and `/status.json`, read by hand and by the real Prometheus.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Node, PATIENCE, Port, Process, run, signal, wait_for, wait_until};
use crate::publish::ONE_STREAM;

const HOSTILE: &str = r#"<script>a"} 1\n\</script>é\"#;
const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/prometheus");

/// The status code and the body. HTTP/1.0 keeps the body in one piece.
pub fn get(address: &str, path: &str) -> io::Result<(u16, String)> {
    let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    socket.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned()))
}

#[track_caller]
pub fn scrape(node: &Node) -> String {
    let (code, body) = get(&node.http_address(), "/metrics").unwrap();
    assert_eq!(code, 200, "{body}");
    body
}

pub fn value(text: &str, series: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// Gives the scrape in which a series first has a value.
#[track_caller]
pub fn wait_for_value(node: &Node, series: &str, wanted: f64) -> String {
    wait_for(series, || Some(scrape(node)).filter(|text| value(text, series) == Some(wanted)))
}

/// A bus, and stream `s` with three messages, two duplicates, and a subscriber that left after the
/// first.
fn busy_node() -> Node {
    let node = Node::start("streams: [{name: s, bufferSize: 500}]\nbus: {listen: 0}");
    node.run(&["pub", "s", "A", "--dedup", "g", "a", "b"]).success();
    node.run(&["pub", "s", "A", "--dedup", "g", "a", "b", "c"]).success();
    node.run(&["sub", "s", "--name", HOSTILE, "--from", "earliest", "--count", "1"]).success();
    wait_for_value(&node, r#"tpo_stream_subscribers{stream="s",source="away"}"#, 1.0);
    node
}

/// Gives a [`busy_node`] a link that stays down, and has its stream capture and republish.
fn add_forwarding(node: &Node, absent: &Port) {
    let stream = "{name: s, bufferSize: 500, capture: C, republish: true}";
    let routes = format!("{{neighbours: [{{address: '{}', import: C}}]}}", absent.address());
    node.rewrite(&format!("streams: [{stream}]\nbus: {{listen: 0, routes: {routes}}}"));
    node.run(&["reload"]).success();
    let link =
        format!(r#"tpo_bus_link_state{{neighbour="{}",state="connecting"}}"#, absent.address());
    wait_for_value(node, &link, 1.0);
    wait_for_value(node, r#"tpo_bus_capture_messages_total{stream="s"}"#, 0.0);
}

/// Gives a subscriber to the bus, which has been sent three messages of five.
fn use_the_bus(node: &Node) -> Process {
    let subscriber = Process::spawn(&mut node.command(&["bus", "sub", "A"]), b"");
    wait_until("the subscription", || subscriber.stderr().contains("subscribed to"));
    node.run(&["bus", "pub", "B", "a", "b"]).success();
    node.run(&["bus", "pub", "A", "a", "b", "c"]).success();
    wait_for_value(node, "tpo_bus_delivered_messages_total", 3.0);
    subscriber
}

#[test]
fn the_metrics_follow_the_bus_and_a_node_with_none_has_none() {
    let node = Node::start("bus: {listen: 0}");
    let _subscriber = use_the_bus(&node);
    let text = wait_for_value(&node, "tpo_bus_clients", 1.0);
    for (series, wanted) in [
        (r#"tpo_bus_state{state="running"}"#, 1.0),
        (r#"tpo_bus_state{state="failed"}"#, 0.0),
        ("tpo_bus_stale", 0.0),
        ("tpo_bus_published_messages_total", 5.0),
        ("tpo_bus_losses_total", 0.0),
        (r#"tpo_bus_client_dropped_messages{client="tpo"}"#, 0.0),
    ] {
        assert_eq!(value(&text, series), Some(wanted), "{series} in:\n{text}");
    }

    signal(node.bus_pid(), Signal::SIGKILL);
    wait_for_value(&node, "tpo_bus_restarts_total", 1.0);
    node.rewrite(ONE_STREAM);
    node.run(&["reload"]).success();
    wait_until("the bus's series to end", || !scrape(&node).contains("tpo_bus_"));
}

#[test]
fn the_metrics_follow_what_clients_and_workers_do() {
    let node = busy_node();
    let text = wait_for_value(&node, r#"tpo_stream_stale{stream="s"}"#, 0.0);
    let of = |name: &str| value(&text, &format!("tpo_{name}{{stream=\"s\"}}")).expect(name);
    for (name, wanted) in [
        ("stream_messages_total", 3.0),
        ("stream_duplicates_total", 2.0),
        ("stream_durable_position", 3.0),
        ("stream_max_lag_messages", 2.0),
        ("ring_messages", 3.0),
        ("ring_max_messages", 500.0),
    ] {
        assert_eq!(of(name), wanted, "{name}");
    }
    for name in ["log_bytes", "sync_duration_seconds_sum", "ack_duration_seconds_count"] {
        assert!(of(name) > 0.0, "{name}");
    }
    assert!(0.0 < of("disk_free_bytes") && of("disk_free_bytes") <= of("disk_size_bytes"));
    assert_eq!(value(&text, r#"tpo_dedup_duplicates_total{stream="s",group="g"}"#), Some(2.0));
    let escaped = r#"<script>a\"} 1\\n\\</script>é\\"#;
    let lag = format!(r#"tpo_subscriber_lag_messages{{stream="s",subscriber="{escaped}"}}"#);
    assert_eq!(value(&text, &lag), Some(2.0), "{text}");

    let status = get(&node.http_address(), "/status.json").unwrap().1;
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["streams"][0]["subscribers"][0]["name"], HOSTILE);

    node.kill_worker("s");
    wait_for_value(&node, r#"tpo_stream_restarts_total{stream="s"}"#, 1.0);
}

#[test]
fn every_metric_is_documented_and_every_alert_reads_real_ones() {
    let (node, absent) = (busy_node(), Port::reserve());
    add_forwarding(&node, &absent);
    let tables = "{t: {columns: {time: timespan, sym: symbol}}}";
    let children = "kdb: {listen: 0}, archive: {path: hdb}";
    let gateway = Node::start(&format!("streams: [{{name: s, tables: {tables}, {children}}}]"));
    let text = scrape(&node) + &wait_for_value(&gateway, r#"tpo_kdb_feeds{stream="s"}"#, 0.0);
    let docs = include_str!("../../docs/reference/metrics.md");
    for declared in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = declared.split(' ').next().unwrap();
        assert!(docs.contains(&format!("`{name}`")), "{name}");
    }
    let rules = fs::read_to_string(format!("{RULES}/alerts.yml")).unwrap();
    let alerts = include_str!("../../docs/reference/alerts.md");
    for word in rules.split(|c: char| !c.is_alphanumeric() && c != '_') {
        // A bus for one host has no peers to give series to, and this node has no replicas.
        let has_no_series = ["tpo_bus_peer_", "tpo_replica_"].iter().any(|it| word.starts_with(it));
        let start = if has_no_series { "\n# TYPE " } else { "\n" };
        let is_real = ['{', ' '].iter().any(|end| text.contains(&format!("{start}{word}{end}")));
        assert!(!word.starts_with("tpo_") || is_real, "{word}");
        assert!(!word.starts_with("Tpo") || alerts.contains(&format!("## {word}\n")), "{word}");
    }
}

#[test]
fn unnamed_subscribers_of_one_program_share_a_series() {
    let node = Node::start(ONE_STREAM);
    let _running = [(); 2].map(|()| Process::spawn(&mut node.command(&["sub", "s"]), b""));
    let series = r#"tpo_subscriber_source{stream="s",subscriber="tpo",source="live"}"#;
    let text = wait_for_value(&node, series, 2.0);
    assert_eq!(text.matches("\ntpo_subscriber_lag_messages{").count(), 1);
}

#[test]
fn health_is_bad_while_a_stream_has_failed_but_not_once_it_is_stopped() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let node = Node::spawn(&format!("streams: [{{name: good}}, {{name: bad, port: {port}}}]"));
    let health = || get(&node.http_address(), "/healthz").unwrap();
    wait_for_value(&node, r#"tpo_stream_state{stream="bad",state="failed"}"#, 1.0);
    assert_eq!(health(), (503, "not ok\n".to_owned()));
    node.run(&["stream", "stop", "bad"]).success();
    assert_eq!(health(), (200, "ok\n".to_owned()));
}

#[test]
fn a_client_that_never_finishes_its_request_is_dropped_and_holds_nobody_up() {
    let node = Node::start(ONE_STREAM);
    let mut slow = TcpStream::connect(node.http_address()).unwrap();
    slow.set_read_timeout(Some(PATIENCE)).unwrap();
    slow.write_all(b"GET /metrics HTTP/1.1\r\n").unwrap();
    assert_eq!(get(&node.http_address(), "/healthz").unwrap().0, 200);
    slow.read_to_end(&mut Vec::new()).expect("the node closes the connection");
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_rules_their_tests_and_the_metrics() {
    let promtool = |args: &[&str], input: &str| {
        let mut command = Command::new("promtool");
        Process::spawn(command.args(args).current_dir(RULES), input.as_bytes()).finish().success()
    };
    promtool(&["check", "rules", "alerts.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");
    let node = busy_node();
    let (_subscriber, absent) = (use_the_bus(&node), Port::reserve());
    add_forwarding(&node, &absent);
    let text = scrape(&node);
    assert!(text.contains("\ntpo_bus_client_queued_bytes{"), "{text}");
    promtool(&["check", "metrics"], &text);
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_the_node_keeps_a_hostile_name_intact_and_answers_the_dashboard() {
    let (node, dir, port) = (busy_node(), TempDir::new().unwrap(), Port::reserve());
    node.rewrite("streams: [{name: s, bufferSize: 500}, {name: t, archive: {path: hdb}}]");
    node.run(&["reload"]).success();
    let config = json!({
        "global": {"scrape_interval": "2s"},
        "rule_files": [format!("{RULES}/alerts.yml")],
        "scrape_configs": [{"job_name": "tpo", "static_configs": [{"targets": [node.http_address()]}]}],
    });
    fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
    run(Command::new("promtool").args(["check", "config", "prometheus.yml"]).current_dir(&dir))
        .success();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&dir);
    let _prometheus = Process::spawn(command.args(["--web.listen-address", &port.address()]), b"");
    let ask = |path: &str| {
        let body = get(&port.address(), &format!("/api/v1/{path}")).unwrap_or_default().1;
        serde_json::from_str::<Value>(&body).unwrap_or_default()["data"].take()
    };
    let target = || ask("targets")["activeTargets"][0].clone();
    wait_until("a scrape", || target()["health"].as_str().is_some_and(|it| it != "unknown"));
    assert_eq!(target()["lastError"], "");
    let lag = wait_for("the series", || {
        ask("query?query=tpo_subscriber_lag_messages")["result"].get(0).cloned()
    });
    assert_eq!(lag["metric"]["subscriber"], HOSTILE);
    assert_eq!(lag["value"][1], "2");

    let dashboard: Value = include_str!("../../deploy/grafana/dashboard.json").parse().unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let queries = Vec::from_iter(targets.map(|it| it["expr"].as_str().unwrap()));
    assert!(queries.len() > 10);
    for query in queries {
        let query = query
            .replace("$instance", ".+")
            .replace("$stream", ".+")
            .replace("$__rate_interval", "1m");
        let coded: String = query.bytes().map(|it| format!("%{it:02X}")).collect();
        wait_until(&query, || ask(&format!("query?query={coded}"))["result"][0].is_object());
    }
}
