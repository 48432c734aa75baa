//! The status page, in a real browser.

mod board;
mod troubles;

use nix::sys::signal::Signal;
use serde_json::json;
use tp_proto::bus::stats::{
    BridgeStats, CaptureStats, LinkCounts, LinkState, LinkStats, NetworkStats, PeerStats,
};
use tp_proto::wire::Start;

use crate::bus::rendezvous::{LISTENER, Program};
use crate::harness::{Node, Process, signal, wait_until};
use crate::publish::{ONE_STREAM, follow};
use crate::webdriver::Browser;
use crate::wire::Wire;

const HOSTILE: &str = r#"<script>window.ran = "yes"</script><img src='x'>"#;

const TRADES: &str = "[data-stream=trades]";
const WORST_SUBSCRIBER: &str = "#subscribers tbody td";

fn open(node: &Node) -> Browser {
    let browser = Browser::open(&format!("http://{}/", node.http_address()));
    browser.wait_for_text("#verdict", "The node is well");
    browser
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_shows_load_a_lagging_subscriber_and_a_workers_death() {
    let node = Node::start("streams: [{name: quotes}, {name: trades}]");
    node.run(&["pub", "trades", "A", "x"]).success();
    node.run(&["sub", "trades", "--name", HOSTILE, "--until-end"]).success();
    // The node is well only until the load leaves that subscriber far behind.
    let browser = open(&node);
    let load = ["bench", "trades", "--rate", "500", "--messages", "150000", "--dedup", "--force"];
    let _load = Process::spawn(&mut node.command(&load), b"");

    browser.wait_for_text("#groups", "tpo-bench-");
    browser.wait_for_text("#publishers", "tpo-bench-");
    let lines = format!("[...document.querySelectorAll('{TRADES} .line')]");
    let drawn = format!("{lines}.filter(line => line.getBBox().width > 0).length");
    wait_until("lines of rate, p50 and p99", || browser.evaluate(&drawn) == 3);

    browser.wait_for_text("#lag", HOSTILE);
    browser.wait_for_text("#subscribers", "live");
    assert_eq!(browser.text(WORST_SUBSCRIBER), HOSTILE);
    assert_eq!(browser.evaluate("document.querySelectorAll('main script, main img').length"), 0);
    assert_eq!(browser.evaluate("'ran' in window"), false);

    node.kill_worker("trades");
    browser.wait_for_text(&format!("{TRADES} .worker"), "1 restart");
    browser.wait_for_text(&format!("{TRADES} .remark"), "Last error");
    assert!(browser.text("[data-stream=quotes] .worker").contains("0 restarts"));

    signal(node.worker_pid("quotes"), Signal::SIGSTOP);
    browser.wait_for_text("#verdict", "quotes is not answering");
    assert_eq!(browser.text("#bus"), "");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_says_that_nobody_is_behind_only_when_that_is_known() {
    let node = Node::start(ONE_STREAM);
    let subscriber = follow(&node, &["--name", "rdb"]);
    let browser = open(&node);
    browser.wait_for_text("#lag", "No subscriber is behind.");

    let silent = Wire::subscriber(&node, "s", 1, Start::Latest, ">");
    browser.wait_for_text("#lag", "Lag is unknown for 1 subscriber");
    assert!(browser.text("#subscribers tbody tr").starts_with("test\tunknown\t"));
    drop(silent);

    signal(subscriber.pid(), Signal::SIGSTOP);
    node.run(&["pub", "s", "A", "a", "b", "c"]).success();
    browser.wait_for_text("#lag", "1 subscriber behind. The worst is rdb, by 3 on s.");

    node.run(&["stream", "stop", "s"]).success();
    browser.wait_for_text("#lag", "Lag is unknown on s.");
    browser.wait_for_text("#subscribers tbody tr", "rdb\tunknown (was 3)\t");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_shows_the_bus_its_clients_its_peers_and_its_daemons_death() {
    let node = Node::start("bus: {listen: 0}");
    let load = ["bus", "bench", "--rate", "500", "--messages", "150000"];
    let load = Process::spawn(&mut node.command(&load), b"");
    let browser = open(&node);
    assert_eq!(browser.text("#verdict"), "The node is well: the bus running");
    browser.wait_for_text("#bus h3", "This host only");
    browser.wait_for_text("#clients", &format!("tpo[{}]", load.pid()));
    let drawn = "document.querySelector('#bus .line')?.getBBox().width > 0";
    wait_until("a line of the rate", || browser.evaluate(drawn) == true);
    assert_eq!([browser.text("#streams"), browser.text("#peers")], ["", ""]);

    signal(node.bus_pid(), Signal::SIGKILL);
    browser.wait_for_text("#bus .worker", "1 restart");
    browser.wait_for_text("#bus .remark", "s ago: the bus daemon was killed by SIGKILL");
    let mut status = node.status();
    signal(node.bus_pid(), Signal::SIGSTOP);
    browser.wait_for_text("#verdict", "The bus is not answering");

    // The browser cannot reach a node on a private network, so it is handed the figures of one.
    let peer = |address: &str, isolated: Option<&str>| PeerStats {
        address: address.into(),
        isolated: isolated.map(String::from),
        ..PeerStats::default()
    };
    status["bus"]["network"] = json!(NetworkStats {
        interface: "eth0".into(),
        reliability_millis: 2500,
        peers: vec![peer("192.0.2.2:7310", None), peer("192.0.2.3:7310", Some("it is silent"))],
        ..NetworkStats::default()
    });
    browser.evaluate(&format!("void (window.fetch = async () => Response.json({status}))"));
    browser.wait_for_text("#bus h3", "On eth0");
    assert_eq!(browser.text("#bus-warning"), "On the bus: 1 peer isolated.");
    assert!(browser.text("#bus dl").contains("2.5 s"));
    let first = browser.text("#peers tbody tr");
    assert!(first.contains("192.0.2.3:7310") && first.contains("it is silent"), "{first}");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_shows_links_with_the_failed_one_first_and_what_streams_capture() {
    let node = Node::start("bus: {listen: 0}");
    let browser = open(&node);
    assert_eq!([browser.text("#links"), browser.text("#bridged")], ["", ""]);

    let link = |neighbour: &str, state, error: Option<&str>| LinkStats {
        neighbour: neighbour.into(),
        state,
        error: error.map(String::from),
        counts: LinkCounts { backlog_messages: 1200, backlog_bytes: 2048, ..LinkCounts::default() },
        ..LinkStats::default()
    };
    let error = Some("the disk is full".to_owned());
    let capture = Some(CaptureStats { messages: 9, losses: 1, lost_messages: 2, error });
    let mut status = node.status();
    status["bus"]["routeEndpoint"] = json!("0.0.0.0:7311");
    status["bus"]["links"] = json!([
        link("paris:7311", LinkState::Up, None),
        link("tokyo:7311", LinkState::Connecting, Some("connection refused")),
        link("london:7311", LinkState::Failed, Some(HOSTILE)),
    ]);
    status["bus"]["streams"] =
        json!([BridgeStats { name: "trades".into(), capture, republish: None }]);
    browser.evaluate(&format!("void (window.fetch = async () => Response.json({status}))"));

    browser.wait_for_text("#verdict", "The link to london:7311 is failed");
    let warning = "On the bus: 2 links down, and 1 stream held up, and 1 capture with losses.";
    assert_eq!(browser.text("#bus-warning"), warning);
    let first = browser.text("#links tbody tr");
    assert!(first.starts_with("london:7311\tfailed\t1,200 · 2 KiB\t"), "{first}");
    assert_eq!(browser.text("#bridged tbody tr"), "trades\t9\t1\t2\t–\t–");
    for part in [HOSTILE, "0.0.0.0:7311", "Capture into trades is held up: the disk is full"] {
        assert!(browser.text("#bus").contains(part), "{part}");
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('main script, main img').length"), 0);
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_shows_a_kdb_gateway_and_what_it_last_refused_as_text() {
    use crate::kdb::{TABLES, connection::Connection, q::string};
    let node = Node::start(&format!("streams: [{{name: s, {TABLES}, kdb: {{listen: 0}}}}]"));
    let (browser, mut feed) = (open(&node), Connection::to(&node));
    feed.publish("trade", "F", 0..1234);
    feed.ask(string("<img src=x>")).unwrap_err();
    browser.wait_for_text("#gateways", "1,234");
    browser.wait_for_text("#streams", "does not know the request \"<img src=x>\"");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_says_when_it_has_lost_the_node() {
    let mut node = Node::start("streams: [{name: trades}]");
    let browser = open(&node);
    let is_dimmed = "getComputedStyle(document.querySelector('main')).opacity < 1";

    signal(node.pid(), Signal::SIGSTOP);
    browser.wait_for_text("#lost", "Lost the node: it did not answer in time");
    assert_eq!(browser.evaluate(is_dimmed), true);
    signal(node.pid(), Signal::SIGCONT);
    wait_until("the banner to go", || browser.text("#lost").is_empty());
    assert_eq!(browser.evaluate(is_dimmed), false);

    node.stop(Signal::SIGTERM);
    browser.wait_for_text("#lost", "Lost the node: it cannot be reached");
    assert_eq!(browser.text(&format!("{TRADES} h3")), "trades");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_large_node_is_drawn_in_bounded_rows_and_the_filter_reaches_the_rest() {
    let node = Node::start("streams: [{name: trades}]");
    node.run(&["sub", "trades", "--name", "rdb", "--until-end"]).success();
    let browser = open(&node);
    // One real stream is copied into 100, with 50 subscribers each.
    browser.evaluate(&format!(
        "(stream => {{
            const many = (length, make) => Array.from({{ length }}, (_, n) => make(n));
            const reader = lag => ({{ ...stream.subscribers[0], name: `reader-${{lag}}.`, lag }});
            const streams = many(100, n => ({{
                ...stream, name: `s${{n}}`, state: n == 70 ? 'failed' : 'running',
                subscribers: many(50, m => reader(n * 50 + m)),
            }}));
            window.fetch = async () => Response.json({{ streams }});
        }})({})",
        node.stream("trades")
    ));
    browser.wait_for_text("#verdict", "s70 is failed");
    assert_eq!(browser.text(".card h3"), "s70");
    assert_eq!(browser.text(WORST_SUBSCRIBER), "reader-4999.");
    let count = |what| browser.count(what);
    assert_eq!([".card", "#others tbody tr", "#subscribers tbody tr"].map(count), [12, 88, 100]);

    browser.search("reader-7.");
    assert_eq!(browser.text(WORST_SUBSCRIBER), "reader-7.");
}

#[test]
fn a_subscribers_name_cannot_forge_a_log_line() {
    let mut node = Node::start("streams: [{name: trades}]");
    let refused = node.run(&["sub", "trades", "--name", "rdb\nforged", "--until-end"]);
    assert!(!refused.status.success() && refused.stderr.contains("name"), "{}", refused.stderr);
    node.run(&["sub", "trades", "--name", HOSTILE, "--until-end"]).success();
    node.run(&["cursor", "rm", "trades", HOSTILE]).success();

    let log = node.stop(Signal::SIGTERM).stderr;
    assert!(!log.lines().any(|line| line.starts_with("forged")), "{log}");
    assert_eq!(
        log.matches("<script>").count(),
        log.matches(&format!("{HOSTILE:?}")).count(),
        "{log}"
    );
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_page_and_the_metrics_show_rendezvous_programs() {
    let node = Node::start(&format!("bus: {{listen: 0, {LISTENER}}}"));
    let (program, browser) = (Program::connect(&node), open(&node));
    browser.wait_for_text("#clients", &format!("tester (RV {})", program.session));
    browser.wait_for_text("#bus", "service 7500");
    assert_eq!(browser.errors(), json!([]));
    browser.go_to(&format!("http://{}/metrics", node.http_address()));
    browser.wait_for_text("body", "tpo_bus_rendezvous_sessions 1");
}
