//! Streams that record the bus.

use nix::sys::signal::Signal;
use tp_client::{Client, Event, Fields, Header, Start, Timestamp};
use tp_proto::bus::stats::CaptureStats;

use super::programs::{Advisories, numbered, publish, stats_when};
use super::routes::{route_endpoint, wait_for_wants};
use crate::harness::{Node, run, signal, tpo, wait_until};
use crate::security::certificates::{Authority, FUTURE, LOOPBACK};
use crate::security::site::{ROOT, Site, token, write_private};

fn yaml(keys: &str) -> String {
    format!("bus: {{listen: 0}}\nstreams: [{{name: s, {keys}}}]")
}

#[track_caller]
pub fn capture_when(node: &Node, is_met: impl Fn(&CaptureStats) -> bool) -> CaptureStats {
    let first = |it: &tp_proto::bus::stats::BusStats| it.streams.first()?.capture.clone();
    first(&stats_when(node, "the capture", |it| first(it).is_some_and(|it| is_met(&it)))).unwrap()
}

#[track_caller]
pub fn stored(node: &Node, stream: &str) -> String {
    node.run(&["sub", stream, "--from", "earliest", "--until-end", "--format", "raw"]).success()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_captured_message_keeps_its_header_and_its_fields() {
    let node = Node::start(&yaml("capture: [STOCK.>]"));
    let client = Client::new(&node.address()).unwrap();
    let (bus, time) = (client.bus().connect().await.unwrap(), Timestamp::from_nanos(123_456_789));
    let fields = Fields::new().with("price", 212.5).with("size", 100).with("at", time);
    bus.publish("FX.EUR", "not wanted").await.unwrap();
    let header = Header::new().origin("nyse").id(77).time(time);
    bus.publish_with("STOCK.IBM", &fields, header).await.unwrap();
    bus.flush().await.unwrap();
    let mut subscriber = client.subscriber("s").start(Start::Earliest).connect().await.unwrap();
    let message = loop {
        if let Some(Event::Message(message)) = subscriber.next().await.unwrap() {
            break message;
        }
    };
    let header = (message.topic(), message.origin(), message.id(), message.time());
    assert_eq!((header, message.fields().unwrap()), (("STOCK.IBM", "nyse", 77, time), fields));
    assert_eq!(capture_when(&node, |it| it.messages == 1).losses, 0);
}

#[test]
fn capture_outlasts_a_killed_worker_a_stopped_stream_and_a_change_of_filters() {
    let (node, lines) = (Node::start(&yaml("capture: [A, B]")), numbered(30_000));
    let mut parts = lines.as_bytes().chunks(lines.len() / 3).map(|it| str::from_utf8(it).unwrap());
    publish(&node, "A", parts.next().unwrap());
    node.kill_worker("s");
    publish(&node, "B", parts.next().unwrap());
    node.run(&["stream", "stop", "s"]).success();
    publish(&node, "A", parts.next().unwrap());
    assert!(capture_when(&node, |it| it.error.is_some()).error.unwrap().contains("worker"));
    node.rewrite(&yaml("capture: [A, C]"));
    node.run(&["reload"]).success();
    node.run(&["stream", "start", "s"]).success();
    publish(&node, "B", "no longer\n");
    publish(&node, "C", "now\n");
    let stats = capture_when(&node, |it| it.messages > 30_000 && it.error.is_none());
    assert!(stored(&node, "s") == lines + "now\n" && stats.losses == 0);
}

#[test]
fn what_the_stream_cannot_take_is_counted_exactly_and_reported() {
    const COUNT: usize = 600_000;
    let node = Node::start(&yaml("capture: A, maxMessageSize: 1KiB"));
    let advisories = Advisories::of(&node);
    publish(&node, "A", &format!("{}\nsmall\n", "x".repeat(2000)));
    let told = advisories.nth("ERROR.SYSTEM.DATALOSS.CAPTURE.s", 0);
    assert_eq!((&told["cause"], &told["lost"]), (&"tooLarge".into(), &1.into()));

    node.run(&["stream", "stop", "s"]).success();
    publish(&node, "A", &numbered(COUNT));
    assert_eq!(advisories.nth("ERROR.SYSTEM.DATALOSS.CAPTURE.s", 1)["cause"], "overflow");
    node.run(&["stream", "start", "s"]).success();
    let stats = capture_when(&node, |it| it.messages + it.lost_messages == COUNT as u64 + 2);
    assert!(stats.lost_messages > 1000, "{stats:?}");
    assert_eq!(stored(&node, "s").lines().count() as u64, stats.messages);
}

#[test]
fn the_time_that_the_daemon_or_the_node_was_down_is_a_loss_and_a_clean_stop_stores_all() {
    let (mut node, lines) = (Node::start(&yaml("capture: A")), numbered(5000));
    assert_eq!(capture_when(&node, |_| true).losses, 0);
    signal(node.bus_pid(), Signal::SIGKILL);
    capture_when(&node, |it| it.losses == 1);
    publish(&node, "A", &lines);
    node.restart(Signal::SIGTERM);
    assert_eq!(capture_when(&node, |it| it.losses == 1).lost_messages, 0);
    wait_until("the log", || node.stderr().contains("missed messages: the daemon was down"));
    assert!(stored(&node, "s") == lines);
}

#[test]
fn with_tls_and_users_the_daemon_reaches_just_its_streams_even_after_a_renewal() {
    let streams = "streams: [{name: trades, capture: A, republish: true}, {name: orders}]";
    let users = [("feed", "bus: {publish: A}"), ("desk", "bus: {subscribe: B}")];
    let settings = format!("{streams}\nbus: {{listen: 0}}");
    let site = Site::with_settings(&settings, &users, Some(Authority::new()), tpo(&[]));
    site.run("feed", "pub trades A refused").failure(1, &[]);
    site.run("feed", "bus pub A one").success();
    capture_when(&site.node, |it| it.messages == 1);
    let signed_in = |stream| {
        ["publishers", "subscribers"].map(|it| site.node.stream(stream)[it][0]["user"].clone())
    };
    wait_until("the daemon to sign in", || signed_in("trades") == ["tp-bus", "tp-bus"]);
    assert!(signed_in("orders").iter().all(|it| it.is_null()));
    site.run("desk", "bus sub _STREAM.trades").failure(1, &["may not"]);

    site.authority.as_ref().unwrap().issue(LOOPBACK, FUTURE);
    site.reload(&users);
    site.node.kill_worker("trades");
    site.run("feed", "bus pub A two").success();
    assert_eq!(capture_when(&site.node, |it| it.messages == 2).losses, 0);
    let replay = site.run(ROOT, "sub trades --from earliest --until-end --format raw");
    assert_eq!(replay.success(), "one\ntwo\n");
}

#[test]
fn a_loss_on_the_bus_is_counted_and_can_be_kept_in_the_stream() {
    let mut far = Node::start("bus: {listen: 0, routes: {listen: 0}}");
    let routes = format!("{{neighbours: [{{address: '{}', import: A}}]}}", route_endpoint(&far));
    let stream = "{name: s, capture: [A, _RV.ERROR.SYSTEM.DATALOSS.CAPTURE.>]}";
    let node = Node::start(&format!("bus: {{listen: 0, routes: {routes}}}\nstreams: [{stream}]"));
    wait_for_wants(&far, 1, 1);
    publish(&far, "A", "before\n");
    capture_when(&node, |it| it.messages == 1);
    far.stop(Signal::SIGTERM).success();
    assert_eq!(capture_when(&node, |it| it.messages == 2).losses, 1);
    let last = node.run(&["sub", "s", "--last", "1", "--count", "1"]).success();
    assert!(last.contains(r#"{"stream":"s","cause":"network","lost":null}"#), "{last}");
}

#[test]
fn capture_goes_on_when_a_reload_gives_the_node_its_first_user() {
    let node = Node::start(&yaml("capture: A"));
    publish(&node, "A", "one\n");
    capture_when(&node, |it| it.messages == 1);
    let file = node.config_path().with_file_name("feed.token");
    write_private(&file, &token("feed"));
    let user = format!("name: feed, tokenFile: {file:?}, subscribe: {{s: A}}, bus: {{publish: A}}");
    node.rewrite(&format!("{}\nusers: [{{{user}}}]", yaml("capture: A")));
    signal(node.pid(), Signal::SIGHUP);
    wait_until("the reload", || node.stderr().contains("reloaded"));
    let as_feed = |line: &str| {
        let mut command = node.command(&Vec::from_iter(line.split(' ')));
        run(command.env("TPO_TOKEN", token("feed"))).success()
    };
    as_feed("bus pub A two");
    assert_eq!(as_feed("sub s A --from earliest --count 2 --format raw"), "one\ntwo\n");
}
