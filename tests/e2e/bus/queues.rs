//! Queue groups, through the library and the commands, on one host and on three.

use std::time::Duration;

use tp_client::bus::{Event, LossCause};
use tp_client::{Client, ErrorKind};
use tp_proto::bus::stats::ClientStats;

use super::lan::{Lan, MULTICAST};
use super::programs::{
    Advisories, listening, local_bus, next_event, next_message, numbered, publish, stats_when, take,
};
use super::routes::route_endpoint;
use crate::harness::{Node, PATIENCE, Process, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn a_busy_member_is_passed_over_and_each_queue_and_each_ordinary_subscriber_gets_all() {
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let join = async |queue| bus.subscribe_queue(queue, ["JOB.*"]).await.unwrap();
    let (mut busy, mut free, mut apart) = (join("q").await, join("q").await, join("r").await);
    let mut ordinary = bus.subscribe(["JOB.*"]).await.unwrap();
    for number in 0..1000 {
        bus.publish("JOB.A", &number.to_string()).await.unwrap();
    }
    assert_eq!(next_message(&mut busy).await.text(), Some("0"));
    for (subscriber, first) in [(&mut free, 1), (&mut apart, 0), (&mut ordinary, 0)] {
        for number in first..1000 {
            assert_eq!(next_message(subscriber).await.text(), Some(&*number.to_string()));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_leaves_with_a_message_is_reported_and_one_that_has_finished_is_not() {
    let (node, builder) = local_bus();
    let (bus, advisories) = (builder.connect().await.unwrap(), Advisories::of(&node));
    let join = async || bus.subscribe_queue("q", ["JOB"]).await.unwrap();
    let mut finished = join().await;
    bus.publish("JOB", "done").await.unwrap();
    next_message(&mut finished).await;
    let mut unfinished = join().await;
    finished.close().await;
    stats_when(&node, "one member", |it| it.clients.iter().flat_map(|it| &it.queue).count() == 1);
    for text in ["stranded", "waiting"] {
        bus.publish("JOB", text).await.unwrap();
    }
    bus.flush().await.unwrap();
    let mut heir = join().await;
    assert_eq!(next_message(&mut heir).await.text(), Some("waiting"));
    assert_eq!(advisories.on("ERROR.SYSTEM.DATALOSS.QUEUE").len(), 0);
    assert_eq!(next_message(&mut unfinished).await.text(), Some("stranded"));
    drop(unfinished);
    let Event::Loss(loss) = next_event(&mut heir).await else { panic!() };
    assert_eq!((loss.cause, loss.count), (LossCause::Queue, None));
    assert_eq!(advisories.nth("ERROR.SYSTEM.DATALOSS.QUEUE", 0)["queue"], "q");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_overflows_while_every_member_is_busy_is_counted_exactly() {
    const COUNT: u64 = 4000;
    let (_node, builder) = local_bus();
    let bus = builder.connect().await.unwrap();
    let mut member = bus.subscribe_queue("q", ["JOB"]).await.unwrap();
    for _ in 0..COUNT {
        bus.publish("JOB", &[0; 10_000][..]).await.unwrap();
    }
    bus.flush().await.unwrap();
    let (mut given, mut lost) = (0, 0);
    while given + lost < COUNT {
        match next_event(&mut member).await {
            Event::Loss(loss) => lost += loss.count.unwrap(),
            _ => given += 1,
        }
    }
    assert!(given + lost == COUNT && given > 1000 && lost > 1000, "{given} {lost}");
    bus.publish("JOB", "last").await.unwrap();
    assert_eq!(next_message(&mut member).await.text(), Some("last"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_name_a_reserved_filter_and_too_many_filters_are_refused() {
    let (_node, builder) = local_bus();
    let many = |prefix, count| Vec::from_iter((0..count).map(|it| format!("{prefix}{it}")));
    let _first = builder.clone().subscribe_queue("q", many("A", 200)).await.unwrap();
    let _alike = builder.clone().subscribe_queue("q", many("A", 256)).await.unwrap();
    for (queue, filters, kind, advice) in [
        ("a b", vec!["A".to_owned()], ErrorKind::Invalid, "a b"),
        ("q", vec!["_LOCAL.A".into()], ErrorKind::Refused, "reserved"),
        ("r", many("A", 257), ErrorKind::Refused, "use wildcards"),
        ("q", many("B", 1), ErrorKind::Refused, "use wildcards"),
    ] {
        let error = builder.clone().subscribe_queue(queue, filters).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(advice), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_one_replier_of_a_queue_answers_and_they_take_turns() {
    let (node, builder) = local_bus();
    let _repliers = ["a", "b"].map(|it| listening(&node, &["reply", "ASK", it, "--queue", "q"]));
    let (bus, mut answers) = (builder.connect().await.unwrap(), String::new());
    for _ in 0..20 {
        answers += bus.request("ASK", "?", PATIENCE).await.unwrap().text().unwrap();
    }
    assert!(answers.contains('a') && answers.contains('b'), "{answers}");
    let mut replies = bus.request_many("ASK", "?", Duration::from_secs(2)).await.unwrap();
    assert!(replies.next().await.unwrap().is_some() && replies.next().await.unwrap().is_none());
}

/// A member that takes this many seconds over each request, and answers with its name.
fn worker(node: &Node, name: &str, seconds: &str) -> Process {
    let script = format!("sleep {seconds}; echo {name}");
    listening(node, &["reply", "JOB", "--queue", "q", "--", "sh", "-c", &script])
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn three_hosts_share_a_burst_evenly_and_a_slow_member_gets_less() {
    const COUNT: usize = 120;
    let lan = Lan::new();
    let hosts = lan.hosts::<3>();
    let nodes = hosts.each_ref().map(|host| host.join(MULTICAST));
    let shares = |seconds: [&str; 3], publisher: usize| {
        let _workers = [0, 1, 2].map(|it| worker(&nodes[it], &it.to_string(), seconds[it]));
        let inbox = listening(&nodes[0], &["sub", "--inbox", "--format", "raw"]);
        let subject = inbox.stderr().split_whitespace().last().unwrap().to_owned();
        let mut ordinary = take(&nodes[2], "JOB", COUNT);
        let args = ["bus", "pub", "JOB", "--reply-to", &subject];
        nodes[publisher].run_with_input(&args, numbered(COUNT).as_bytes()).success();
        let answers = || String::from_utf8(inbox.stdout()).unwrap();
        wait_until("every answer", || answers().split_whitespace().count() == COUNT);
        assert_eq!(ordinary.finish().success(), numbered(COUNT));
        ["0", "1", "2"].map(|name| answers().matches(name).count())
    };
    let even = shares(["0.05"; 3], 0);
    assert!(even.iter().all(|it| (30..=50).contains(it)), "{even:?}");
    let [one, other, slow] = shares(["0.05", "0.05", "0.5"], 1);
    assert!(slow > 0 && 2 * slow < one.min(other), "{one} {other} {slow}");
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn members_on_three_hosts_get_each_message_of_a_flood_once_despite_loss() {
    const COUNT: usize = 100_000;
    let lan = Lan::new();
    let hosts = lan.hosts::<3>();
    let nodes = hosts.each_ref().map(|host| host.join(MULTICAST));
    let args = ["sub", "JOB", "--queue", "q", "--format", "raw"];
    let members = nodes.each_ref().map(|node| listening(node, &args));
    hosts.iter().for_each(|host| host.lose(5));
    let lines = numbered(COUNT);
    publish(&nodes[0], "JOB", &lines);
    let printed = || members.each_ref().map(Process::stdout);
    wait_until("every message", || printed().concat().len() >= lines.len());
    assert!(printed().iter().all(|it| !it.is_empty()));
    let all = String::from_utf8(printed().concat()).unwrap();
    let mut all = Vec::from_iter(all.lines());
    all.sort_unstable();
    assert!(all.into_iter().eq(lines.lines()));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_limit_on_members_counts_those_of_every_node() {
    let start = |keys: &str| Node::start(&format!("bus: {{listen: 0, routes: {{{keys}}}}}"));
    let link = "import: '>', export: '>', groups: [q]";
    let far = start(&format!("listen: 0, {link}"));
    let near = start(&format!("neighbours: [{{address: '{}', {link}}}]", route_endpoint(&far)));
    let join = async |node: &Node, filter| {
        Client::new(&node.address()).unwrap().bus().subscribe_queue("q", [filter]).await
    };
    let mut members = Vec::new();
    for _ in 0..255 {
        members.push(join(&far, "JOB").await.unwrap());
    }
    members.push(join(&far, "LAST").await.unwrap());
    let knows_all = |it: &ClientStats| it.subjects.iter().any(|it| it == "LAST");
    stats_when(&near, "the members", |it| it.clients.iter().any(knows_all));
    let error = join(&near, "JOB").await.unwrap_err();
    assert!(error.to_string().contains("256 members"), "{error}");
}
