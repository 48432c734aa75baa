//! Streams that are sent on the bus, and subscribers that follow them there.

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::time::timeout;
use tp_client::{Client, Event, Subscriber};
use tp_proto::bus::stats::RepublishStats;

use super::capture::{capture_when, stored};
use super::lan::{Lan, MULTICAST};
use super::programs::{Advisories, listening, numbered, publish, stats_when, subscribed};
use super::routes::{route_endpoint, wait_for_wants};
use crate::harness::{Node, PATIENCE, Process, signal, tpo, wait_until};
use crate::security::site::{ROOT, Site};

fn yaml(keys: &str) -> String {
    format!("bus: {{listen: 0}}\nstreams: [{{name: s, {keys}}}]")
}

#[track_caller]
fn write(node: &Node, topic: &str, lines: &str) {
    node.run_with_input(&["pub", "s", topic], lines.as_bytes()).success();
}

fn follow(node: &Node, options: &str) -> Process {
    subscribed(node.command(&["sub", "s"]).args(options.split_whitespace()))
}

fn republished(node: &Node) -> RepublishStats {
    stats_when(node, "the figures", |it| !it.streams.is_empty())
        .streams
        .remove(0)
        .republish
        .unwrap()
}

fn count_on_bus(node: &Node) -> usize {
    let stream = node.stream("s");
    stream["subscribers"]
        .as_array()
        .map_or(0, |all| all.iter().filter(|it| it["source"] == "bus").count())
}

/// A subscriber moves to the bus only once it has seen a record there.
#[track_caller]
fn write_until_on_bus(node: &Node, count: usize) {
    wait_until("the subscribers to move to the bus", || {
        write(node, "A", "tick\n");
        count_on_bus(node) == count
    });
}

#[track_caller]
fn assert_prints(follower: &Process, wanted: &[u8]) {
    wait_until("the follower", || follower.stdout().len() >= wanted.len());
    assert!(follower.stdout() == wanted, "{}", follower.stderr());
    assert!(!["gap:", "reset:"].iter().any(|it| follower.stderr().contains(it)));
}

#[test]
fn through_kills_rolls_and_what_the_bus_cannot_carry_it_prints_what_any_subscriber_does() {
    let node = Node::start(&yaml("republish: true, maxMessageSize: 20MiB"));
    write(&node, "A", &numbered(1000));
    let options = ["", "B"].map(|filter| format!("{filter} --from earliest --format json"));
    let followers = options.each_ref().map(|it| follow(&node, &format!("{it} --via-bus")));
    let faults: [&dyn Fn(); 5] = [
        &|| _ = node.run(&["stream", "roll", "s"]).success(),
        &|| _ = node.kill_worker("s"),
        &|| {
            let daemon = node.bus_pid();
            signal(daemon, Signal::SIGKILL);
            wait_until("the next daemon", || node.bus_pid() != daemon);
            wait_until("it to republish", || {
                write(&node, "A", "tick\n");
                republished(&node).messages > 0
            });
        },
        &|| write(&node, "_LOCAL.A", "reserved\n"),
        &|| write(&node, "B", &("x".repeat(17 << 20) + "\n")),
    ];
    for fault in faults {
        write_until_on_bus(&node, 2);
        write(&node, "B", &numbered(1000));
        fault();
        write(&node, "B", "after\n");
    }
    for (follower, options) in followers.iter().zip(options) {
        let ordinary = follow(&node, &format!("{options} --until-end")).finish();
        assert_prints(follower, &ordinary.stdout);
        assert_eq!(follower.stderr().matches("roll: number 1").count(), 1);
    }
    wait_until("both to be counted", || republished(&node).skipped_messages == 2);
}

#[test]
fn what_is_skipped_and_a_log_that_is_replaced_are_told_of_in_advisories() {
    let node =
        Node::start(&yaml("republish: true, capture: _RV.ERROR.SYSTEM.DATALOSS.REPUBLISH.>"));
    let advisories = Advisories::of(&node);
    wait_until("it to republish", || {
        write(&node, "A", "tick\n");
        republished(&node).messages > 0
    });
    write(&node, "_LOCAL.A", "one\ntwo\n");
    let told = advisories.nth("ERROR.SYSTEM.DATALOSS.REPUBLISH.s", 0);
    assert_eq!((&told["cause"], &told["lost"]), (&"skipped".into(), &2.into()));
    // The stream captures that advisory, and skipping it must not raise another.
    wait_until("the advisory to be skipped", || republished(&node).skipped_messages == 3);
    write(&node, "_LOCAL.A", "one\ntwo\nthree\nfour\n");
    assert_eq!(advisories.nth("ERROR.SYSTEM.DATALOSS.REPUBLISH.s", 1)["lost"], 4);

    node.run(&["stream", "stop", "s"]).success();
    std::fs::remove_dir_all(node.log_path("s")).unwrap();
    node.run(&["stream", "reset", "s"]).success();
    assert_eq!(advisories.nth("ERROR.SYSTEM.DATALOSS.REPUBLISH.s", 2)["cause"], "reset");
}

#[tokio::test(flavor = "multi_thread")]
async fn on_the_bus_a_subscriber_can_pause_and_change_its_filters() {
    let node = Node::start(&yaml("republish: true"));
    let client = Client::new(&node.address()).unwrap();
    let builder = client.subscriber("s").filter("B").via_bus(client.bus());
    let mut subscriber = builder.connect().await.unwrap();
    let next = async |subscriber: &mut Subscriber| loop {
        match timeout(PATIENCE, subscriber.next()).await.unwrap().unwrap().unwrap() {
            Event::Message(message) => break message.text().unwrap().to_owned(),
            event => assert!(matches!(event, Event::CaughtUp), "{event:?}"),
        }
    };
    write_until_on_bus(&node, 1);
    write(&node, "B", "1\n2\n");
    assert_eq!(next(&mut subscriber).await, "1");
    subscriber.pause();
    write(&node, "C", "3\n");
    subscriber.resume();
    assert_eq!(next(&mut subscriber).await, "2");
    subscriber.set_filters(["C"]).unwrap();
    assert_eq!(next(&mut subscriber).await, "3");
    write_until_on_bus(&node, 1);
    write(&node, "B", "4\n");
    write(&node, "C", "5\n");
    assert_eq!(next(&mut subscriber).await, "5");
}

#[test]
fn a_subscriber_goes_back_to_the_worker_when_republishing_ends_and_says_so() {
    let node = Node::start(&yaml("republish: true"));
    let follower = follow(&node, "--via-bus --name rdb --format raw");
    write_until_on_bus(&node, 1);
    node.rewrite(&yaml("republish: false"));
    node.run(&["reload"]).success();
    write(&node, "A", "last\n");
    assert_prints(&follower, stored(&node, "s").as_bytes());
    wait_until("the warning", || {
        write(&node, "A", "tick\n");
        follower.stderr().contains("republish: true")
    });
}

#[test]
fn on_the_bus_it_ends_at_a_time_though_the_stream_is_idle() {
    let node = Node::start(&yaml("republish: true"));
    let until = jiff::Timestamp::now() + Duration::from_secs(8);
    let mut follower = follow(&node, &format!("--via-bus --until {until} --format raw"));
    write_until_on_bus(&node, 1);
    let printed = follower.finish().success();
    assert_eq!(
        printed,
        follow(&node, &format!("--from earliest --until {until} --format raw")).finish().success()
    );
}

#[test]
fn a_node_with_no_bus_is_an_error_but_a_daemon_that_is_down_is_not_waited_for() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let bus = format!("bus: {{listen: '{}'}}", taken.local_addr().unwrap());
    let node = Node::spawn(&format!("{bus}\nstreams: [{{name: s, republish: true}}]"));
    write(&node, "A", "one\n");
    let mut follower = follow(&node, "--via-bus --from earliest --count 1 --format raw");
    assert_eq!(follower.finish().success(), "one\n");
    Node::start("streams: [{name: s}]").run(&["sub", "s", "--via-bus"]).failure(1, &["bus"]);
}

#[test]
fn a_stream_that_captures_everything_and_republishes_feeds_neither_itself_nor_another() {
    let both = "capture: '>', republish: true";
    let far = Node::start(&format!(
        "bus: {{listen: 0, routes: {{listen: 0}}}}\nstreams: [{{name: s, {both}}}]"
    ));
    let neighbour = format!("{{address: '{}', import: '>', export: '>'}}", route_endpoint(&far));
    let streams = format!("streams: [{{name: s, {both}}}, {{name: t, {both}}}]");
    let node = Node::start(&format!(
        "bus: {{listen: 0, routes: {{neighbours: [{neighbour}]}}}}\n{streams}"
    ));
    let heard = listening(&node, &["sub", "A", "--format", "raw"]);
    wait_for_wants(&node, 1, 1);
    wait_for_wants(&far, 1, 2);
    for (node, stream) in [(&node, "s"), (&node, "t"), (&far, "s")] {
        wait_until("the daemon", || !node.stream(stream)["subscribers"][0].is_null());
    }
    // Each comes from its publisher, and then from three streams. Any echo of the first would be
    // stored before the second.
    for (word, count) in [("one\n", 1), ("two\n", 2)] {
        publish(&node, "A", word);
        wait_until("the copies", || heard.stdout().len() >= 4 * 4 * count);
    }
    assert_eq!(heard.stdout(), ["one\n".repeat(4), "two\n".repeat(4)].concat().as_bytes());
    assert_eq!([stored(&node, "s"), stored(&node, "t"), stored(&far, "s")], ["one\ntwo\n"; 3]);
    assert_eq!(capture_when(&node, |it| it.messages == 2).losses, 0);
}

#[test]
fn a_stream_is_followed_across_a_route() {
    let source =
        Node::start("bus: {listen: 0, routes: {listen: 0}}\nstreams: [{name: s, republish: true}]");
    let neighbour = format!("{{address: '{}', import: '>'}}", route_endpoint(&source));
    let far = Node::start(&format!("bus: {{listen: 0, routes: {{neighbours: [{neighbour}]}}}}"));
    let nodes = format!("{},{}", far.address(), source.address());
    let follower = follow(&far, &format!("--via-bus --format raw --discovery {nodes}"));
    write_until_on_bus(&source, 1);
    write(&source, "B", &numbered(10_000));
    assert_prints(&follower, stored(&source, "s").as_bytes());
    stats_when(&far, "the traffic", |it| it.links[0].counts.received_messages > 10_000);
}

#[test]
fn a_user_whose_bus_grant_covers_part_of_a_stream_still_gets_all_and_the_bus_gives_no_more() {
    let users = [("part", "subscribe: {s: '>'}, bus: {subscribe: A}")];
    let site = Site::with_settings(&yaml("republish: true"), &users, None, tpo(&[]));
    let follower = subscribed(&mut site.command("part", "sub s --via-bus --format raw"));
    let marks = subscribed(&mut site.command("part", "bus sub _STREAM.s"));
    let mut written = String::new();
    let mut write = |topic: &str| {
        site.run(ROOT, &format!("pub s {topic} {topic}")).success();
        written += &format!("{topic}\n");
    };
    wait_until("the move to the bus", || {
        write("A");
        count_on_bus(&site.node) == 1
    });
    ["SECRET", "A"].into_iter().for_each(&mut write);
    assert_prints(&follower, written.as_bytes());
    let heard = || String::from_utf8_lossy(&marks.stdout()).into_owned();
    wait_until("a mark with nothing before it", || {
        heard().matches(" _STREAM.s ").count() > heard().matches(" A A\n").count()
    });
    assert!(heard().contains(" A A\n") && !heard().contains("SECRET"), "{}", heard());
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn three_hosts_that_lose_a_tenth_end_with_the_whole_stream_though_one_is_late_and_one_cut_off() {
    const COUNT: usize = 50_000;
    let lan = Lan::new();
    let [home, hosts @ ..] = lan.hosts::<4>();
    let bus = format!("bus: {{listen: 0, network: '{MULTICAST}', reliability: 2s}}");
    let open = format!("host: 0.0.0.0\nadvertise: {}\ninsecure: true", home.address);
    let source = home.run(&format!("{open}\n{bus}\nstreams: [{{name: s, republish: true}}]"));
    source.wait_for_state("s", "running");
    hosts.iter().for_each(|host| host.lose(10));
    let nodes = hosts.each_ref().map(|host| host.join(MULTICAST));
    let there = source.address().replace("127.0.0.1", &home.address.to_string());
    let join = |node: &Node| {
        let options = "--via-bus --from earliest --no-direct --format raw";
        follow(node, &format!("{options} --discovery {},{there}", node.address()))
    };
    let (lines, mut followers) = (numbered(COUNT), vec![join(&nodes[0]), join(&nodes[1])]);
    write_until_on_bus(&source, 2);
    write(&source, "A", &lines);

    hosts[1].cut_off();
    write(&source, "B", &lines);
    followers.push(join(&nodes[2]));
    std::thread::sleep(Duration::from_secs(4));
    write(&source, "C", &lines);
    // Ending the cut starts its count afresh.
    let earlier = [0, hosts[1].dropped(), 0];
    hosts[1].lose_nothing();
    hosts[1].lose(10);
    let content = stored(&source, "s");
    followers.iter().for_each(|it| assert_prints(it, content.as_bytes()));
    stats_when(&nodes[1], "the loss", |it| it.network.iter().any(|it| it.counts.losses > 0));

    // A follower that a busy machine stalls may be served by the worker, so this can take some tries.
    wait_until("three hosts to cost less than two copies", || {
        write_until_on_bus(&source, 3);
        let (before, some) = (home.sent_bytes(), &lines[..lines.len() / 5]);
        write(&source, "D", some);
        let content = stored(&source, "s");
        followers.iter().for_each(|it| assert_prints(it, content.as_bytes()));
        home.sent_bytes() - before < 2 * some.len() as u64
    });
    assert!(hosts.iter().zip(earlier).all(|(host, earlier)| earlier + host.dropped() > 100));
}
