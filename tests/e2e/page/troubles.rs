//! How the page shows what is wrong, or has only gone quiet, on real nodes.

use std::fs;
use std::io::{Write, pipe};
use std::net::TcpListener;
use std::sync::Arc;

use super::board::serve;
use super::*;
use crate::bus::lan::{Lan, MULTICAST};
use crate::harness::{Port, run};
use crate::replicas::nats::Nats;

fn visit(node: &Node) -> Browser {
    Browser::open(&format!("http://{}/", node.http_address()))
}

#[track_caller]
fn expect_headline(browser: &Browser, text: &str, link: &str) {
    browser.wait_for_text("#summary:is(.warn, .bad) #verdict a", text);
    assert_eq!(browser.evaluate("document.querySelector('#verdict a').getAttribute('href')"), link);
    let title = browser.evaluate("document.title");
    assert!(title.as_str().is_some_and(|it| it.starts_with('⚠') && it.contains(text)), "{title}");
}

fn streams(count: usize, entry: impl Fn(usize) -> String) -> String {
    format!(
        "streams: [{}]",
        Vec::from_iter((0..count).map(|it| format!("{{{}}}", entry(it)))).join(", ")
    )
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_headline_and_the_title_name_the_worst_trouble_and_link_to_it() {
    let node = Node::start("streams: [{name: a}, {name: b}]");
    let browser = open(&node);
    node.run(&["sub", "b", "--name", "rdb", "--until-end"]).success();
    node.run_with_input(&["pub", "b", "A"], "x\n".repeat(5000).as_bytes()).success();
    expect_headline(&browser, "rdb is 5,000 behind on b", "?stream=b#subscribers");
    node.run(&["cursor", "rm", "b", "rdb"]).success();
    node.run(&["stream", "stop", "a"]).success();
    expect_headline(&browser, "a is stopped", "?stream=a");
    node.run(&["stream", "stop", "b"]).success();
    expect_headline(&browser, "Every stream is stopped", "./#streams");

    node.rewrite("streams: [{name: a}, {name: c, silence: {after: 1s}}]");
    node.run(&["reload"]).success();
    expect_headline(&browser, "c is silent", "?stream=c");
    assert_eq!(browser.text("#verdict"), "c is silent, and 1 other problem");

    node.rewrite("streams: [{name: d, archive: {path: ems.yaml}}]");
    node.run(&["reload"]);
    expect_headline(&browser, "d is degraded", "?stream=d");
    browser.click("#verdict a");
    browser.wait_for_text("#stream .remark", "the archive is stuck");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_quiet_stream_keeps_its_card_a_slow_feed_has_a_rate_and_an_old_error_has_its_age() {
    let node = Node::start(&streams(14, |it| format!("name: s{it}")));
    node.run(&["pub", "s0", "A", "once"]).success();
    let load = |it| {
        ["bench", &format!("s{it}"), "--rate", "5", "--messages", "900", "--force"]
            .map(String::from)
    };
    let _busy =
        Vec::from_iter((1..13).map(|it| Process::spawn(node.command(&[]).args(load(it)), b"")));
    let browser = open(&node);
    browser.wait_for_text("#others", "s12");
    browser.wait_for_text("[data-stream=s0] .flow", "s ago");

    let (input, mut lines) = pipe().unwrap();
    let _slow = Process::spawn_with(
        &mut node.command(&["pub", "s0", "A", "--label", "slow"]),
        input.into(),
    );
    writeln!(lines, "tick").unwrap();
    browser.search("s0");
    browser.wait_for_text("#publishers", "4 s ago\t0.");
    assert!(browser.text("[data-stream=s0] .flow").starts_with("0."));
    node.kill_worker("s0");
    browser.wait_for_text("[data-stream=s0] .remark time", "s ago: ");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn every_failed_stream_gives_its_reason_and_no_figure_that_is_unknown() {
    let taken = [(); 14].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let port = |it: usize| taken[it].local_addr().unwrap().port();
    let node = Node::spawn(&streams(14, |it| format!("name: s{it}, port: {}", port(it))));
    let browser = visit(&node);
    browser.wait_for_text("#verdict", "s0 is failed, and 13 other problems");
    browser.wait_for_text("#others tr.bad:last-child", "s13\tfailed");
    let row = browser.text("#others tbody tr:last-child");
    assert!(row.contains(&port(13).to_string()) && !row.contains("0 B"), "{row}");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_usual_start_is_no_trouble_and_a_long_recovery_is() {
    let mut node = Node::start("streams: [{name: a}, {name: b}]");
    node.stop(Signal::SIGTERM);
    // Opening a pipe waits for its other end, so this recovery lasts as long as the test likes.
    let checkpoint = node.log_path("a").join("checkpoint");
    fs::remove_file(&checkpoint).unwrap();
    nix::unistd::mkfifo(&checkpoint, nix::sys::stat::Mode::S_IRWXU).unwrap();
    node.spawn_again(crate::harness::tpo(&[]));
    let browser = visit(&node);
    expect_headline(&browser, "a is recovering", "?stream=a");
    browser.wait_for_text("[data-stream=a]", "Recovering the log");

    // The moment before a recovery is reported is too short to catch, so it is held still.
    let mut status = node.status();
    status["streams"][0]["recovery"] = json!(null);
    browser.evaluate(&format!(
        "void ([window.real, window.fetch] = [fetch, async () => Response.json({status})])"
    ));
    browser.wait_for_text("#summary.plain #verdict", "Starting: 1 of 2 streams ready");
    browser.evaluate("void (window.fetch = window.real)");
    fs::write(&checkpoint, b"").unwrap();
    browser.wait_for_text("#verdict", "The node is well");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn on_a_phone_names_are_whole_and_the_subscribers_are_near() {
    let node = Node::start(&streams(12, |it| format!("name: s{it}")));
    for end in ["a", "b"] {
        let name = format!("risk-engine-european-equities-primary-{end}");
        node.run(&["sub", "s0", "--name", &name, "--until-end"]).success();
    }
    let browser = open(&node);
    browser.resize(390, 844);
    browser.wait_for_text("nav", "Subscribers");
    let top = browser.evaluate("document.getElementById('subscribers').offsetTop");
    assert!(top.as_u64() < Some(1400), "{top}");
    let is_cut = "[...document.querySelectorAll('#subscribers td:first-child')].map(it => it.scrollWidth > it.clientWidth)";
    assert_eq!(browser.evaluate(is_cut), json!([false, false]));
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 390);
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_route_is_shown_and_a_bus_client_with_its_subjects_and_its_stall() {
    let port = Port::reserve();
    let mut far =
        Node::start(&format!("bus: {{listen: 0, routes: {{listen: {}}}}}", port.number()));
    let neighbour = format!("{{address: '{}', import: '>'}}", port.address());
    let node = Node::start(&format!("bus: {{listen: 0, routes: {{neighbours: [{neighbour}]}}}}"));
    let browser = visit(&node);
    browser.wait_for_text("#links", &format!("{}\tup", port.address()));

    let screen = Process::spawn(
        &mut node.command(&["bus", "sub", "FX.*", "STOCK.>", "--label", "screen"]),
        b"",
    );
    browser.wait_for_text("#clients", "screen\tlistening\tFX.*, STOCK.>");
    signal(screen.pid(), Signal::SIGSTOP);
    node.run(&["bus", "pub", "FX.EUR", "1.08"]).success();
    expect_headline(&browser, "The bus client screen is stalled", "./#clients");
    assert!(node.run(&["status"]).success().contains("(stalled)"));
    signal(screen.pid(), Signal::SIGCONT);
    browser.wait_for_text("#verdict", "The node is well");

    far.stop(Signal::SIGTERM);
    expect_headline(&browser, &format!("The link to {} is down", port.address()), "./#links");
}

#[test]
#[ignore = "needs chromium, chromedriver, curl, iproute2, nftables and util-linux"]
fn the_peers_of_a_bus_on_a_network_are_shown() {
    let lan = Lan::new();
    let [here, there] = lan.hosts().map(Arc::new);
    let (node, _peer) = (here.join(MULTICAST), there.join(MULTICAST));
    // The browser cannot reach that network, so each request is made again from inside it.
    let (listener, inner) = (TcpListener::bind("127.0.0.1:0").unwrap(), node.http_address());
    let (address, host) = (listener.local_addr().unwrap(), Arc::downgrade(&here));
    serve(listener, move |path| {
        let url = format!("http://{inner}{path}");
        let curl =
            host.upgrade().map(|it| run(it.command("curl").args(["-si", "--noproxy", "*", &url])));
        curl.map(|it| it.stdout).unwrap_or_default()
    });
    let browser = Browser::open(&format!("http://{address}/"));
    browser.wait_for_text("#bus h3", "On eth0");
    browser.wait_for_text("#peers", &there.address.to_string());
}

#[test]
#[ignore = "needs chromium, chromedriver and nats-server"]
fn a_standby_is_well_and_says_why_it_has_no_board() {
    let nats = Nats::start(1, "");
    let nodes = [(); 2].map(|()| Node::start(&crate::replicas::yaml(&nats.addresses(), "")));
    let browser = visit(&nodes[1 - crate::replicas::running(&nodes, "s")]);
    browser.wait_for_text("#verdict", "The node is well: 0 streams running, 1 on standby");
    browser.wait_for_text("[data-stream=s]", "Replicated: standby");
    browser.click("[data-stream=s] h3 a");
    browser.wait_for_text("#board", "is not running here: it is standby");
}
