//! What crosses a network of several hosts, and what does not.

use std::collections::BTreeSet;
use std::iter::repeat_with;
use std::process::Stdio;

use super::lan::{BROADCAST, Lan, MULTICAST};
use super::programs::{listening, network_when, numbered, publish, stats_when, take};
use crate::harness::{Node, Process, run, wait_for, wait_until};

const MIB: usize = 1 << 20;

fn noise(bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    repeat_with(|| random.alphanumeric()).take(bytes).collect()
}

/// Every host publishes at once, and every host listens.
fn everything_arrives_in_order_despite_loss(network: &str) {
    const SMALL: usize = 100_000;
    const LARGE: usize = 3;
    let lan = Lan::new();
    let hosts = lan.hosts::<3>();
    hosts.iter().for_each(|host| host.lose(10));
    let nodes = hosts.each_ref().map(|host| host.join(network));
    let subscribers = nodes.each_ref().map(|node| take(node, ">", 3 * (SMALL + LARGE)));

    let (names, filling) = (["a", "b", "c"], noise(MIB));
    let sent = names.map(|name| {
        let mut lines: Vec<_> = (0..SMALL).map(|number| format!("{name}{number}")).collect();
        // The first and the last are large, since a loss at either end is the hardest to notice.
        for place in (0..LARGE).rev().map(|large| large * SMALL / (LARGE - 1)) {
            lines.insert(place, format!("{name}{place}{filling}")[..MIB].to_owned());
        }
        lines
    });
    let publishers = [0, 1, 2].map(|host| {
        let input = sent[host].join("\n") + "\n";
        Process::spawn(&mut nodes[host].command(&["bus", "pub", names[host]]), input.as_bytes())
    });
    for mut publisher in publishers {
        publisher.finish().success();
    }

    for mut subscriber in subscribers {
        let printed = subscriber.finish().success();
        for (name, sent) in names.iter().zip(&sent) {
            let received = printed.lines().filter(|line| line.starts_with(name));
            assert!(received.eq(sent), "the messages from {name} are not as they were sent");
        }
    }
    for (host, node) in hosts.iter().zip(&nodes) {
        assert!(host.dropped() > 300, "{} were dropped", host.dropped());
        stats_when(node, "the total", |it| it.totals.received == 2 * (SMALL + LARGE) as u64);
        let counts = network_when(node, "repairs", |it| it.counts.repairs > 200).counts;
        assert!(counts.naks_sent > 0 && counts.naks_received > 0, "{counts:?}");
        assert!(counts.repairs < counts.sent, "{counts:?}");
        assert_eq!(counts.losses, 0, "{counts:?}");
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn multicast_is_complete_and_in_order_when_every_host_loses_a_tenth() {
    everything_arrives_in_order_despite_loss(MULTICAST);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn broadcast_is_complete_and_in_order_when_every_host_loses_a_tenth() {
    everything_arrives_in_order_despite_loss(BROADCAST);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn one_copy_is_sent_however_many_hosts_listen() {
    const COUNT: usize = 20_000;
    let lines = numbered(COUNT);
    for network in [MULTICAST, BROADCAST] {
        let lan = Lan::new();
        let [sender, others @ ..] = lan.hosts::<4>();
        let (node, mut listeners) = (sender.join(network), Vec::new());
        let [to_one, to_three] = [&others[..1], &others[1..]].map(|joining| {
            listeners.extend(joining.iter().map(|host| host.join(network)));
            let subscribers: Vec<_> = listeners.iter().map(|it| take(it, "A", COUNT)).collect();
            let before = sender.sent_bytes();
            publish(&node, "A", &lines);
            for mut subscriber in subscribers {
                assert!(subscriber.finish().success() == lines);
            }
            sender.sent_bytes() - before
        });
        let payload = 100 * COUNT as u64;
        for sent in [to_one, to_three] {
            assert!((payload..payload * 13 / 10).contains(&sent), "{sent} bytes for {payload}");
        }
        assert!(to_three < to_one * 11 / 10, "{to_three} bytes to three, and {to_one} to one");
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_reply_crosses_to_the_host_that_asked_and_to_no_other() {
    let lan = Lan::new();
    let hosts = lan.hosts::<3>();
    let [asker, answerer, bystander] = hosts.each_ref().map(|host| host.join(MULTICAST));
    let mut overheard = take(&bystander, ">", 1);
    let script = "cat; head -c 1048576 /dev/zero | tr '\\0' x";
    let _server = listening(&answerer, &["reply", "ASK", "--", "sh", "-c", script]);
    let expected = format!("question{}\n", "x".repeat(MIB));
    let ask = || asker.run(&["bus", "request", "ASK", "question", "--timeout", "100s"]).success();

    assert!(ask() == expected);
    assert_eq!(overheard.finish().success(), "question\n");
    assert!(hosts[0].received_bytes() > MIB as u64);

    hosts[..2].iter().for_each(|host| host.lose(10));
    assert!(ask() == expected);
    assert!(hosts[0].dropped() > 0);
    let seen = hosts[2].received_bytes();
    assert!(seen < MIB as u64 / 10, "the third host got {seen} bytes");
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn groups_that_share_a_port_stay_apart_between_hosts_and_on_one() {
    let lan = Lan::new();
    let [first, second, shared, wide] = lan.hosts();
    let (red, blue) = ("eth0;239.1.1.1", "eth0;239.1.1.2");
    let members = [
        (first.join(red), "red 1"),
        (second.join(blue), "blue 1"),
        (shared.join(red), "red 2"),
        (shared.join(blue), "blue 2"),
    ];
    let both = wide.join("eth0;239.1.1.1,239.1.1.2;239.1.1.3");
    let follow = |node: &Node| listening(node, &["sub", ">", "--format", "raw"]);
    let (subscribers, of_both) = (members.each_ref().map(|(node, _)| follow(node)), follow(&both));
    let printed = |subscriber: &Process| -> BTreeSet<_> {
        String::from_utf8(subscriber.stdout()).unwrap().lines().map(String::from).collect()
    };

    // By the end of the second round, any stray from the first has long arrived.
    let mut sent = BTreeSet::new();
    for round in ["early", "late"] {
        for (node, name) in &members {
            sent.insert(format!("{name} {round}"));
            publish(node, "A", &format!("{name} {round}\n"));
        }
        wait_until("the member of both groups", || printed(&of_both) == sent);
        for ((_, name), subscriber) in members.iter().zip(&subscribers) {
            let own = sent.iter().filter(|it| it[..3] == name[..3]).cloned().collect();
            wait_until(name, || printed(subscriber).is_superset(&own));
            assert_eq!(printed(subscriber), own);
        }
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_daemon_with_no_network_sends_nothing_and_hears_nothing() {
    let lan = Lan::new();
    let [private, public] = lan.hosts();
    let (node, other) = (private.start(""), public.join(BROADCAST));
    let (mut subscriber, lines) = (take(&node, ">", 1000), numbered(1000));
    publish(&other, "A", "from outside\n");
    network_when(&other, "the broadcast", |it| it.counts.sent > 0);
    publish(&node, "A", &lines);
    assert_eq!(subscriber.finish().success(), lines);
    assert!(private.received_bytes() > 0);
    assert_eq!(private.sent_bytes(), 0);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_local_subject_never_leaves_its_daemon() {
    const COUNT: usize = 10_000;
    let lan = Lan::new();
    let hosts = lan.hosts::<2>();
    let [here, there] = hosts.each_ref().map(|host| host.join(MULTICAST));
    let (mut near, lines) = (take(&here, "_LOCAL.>", COUNT), numbered(COUNT));
    let mut far = listening(&there, &["sub", "_LOCAL.>", ">", "--format", "raw", "--count", "1"]);
    publish(&here, "_LOCAL.A", &lines);
    publish(&here, "A", "for everyone\n");
    assert!(near.finish().success() == lines);
    assert_eq!(far.finish().success(), "for everyone\n");
    let sent = hosts[0].sent_bytes();
    assert!(sent < lines.len() as u64 / 20, "{sent} bytes were sent");
}

#[test]
#[ignore = "needs iproute2, nftables, util-linux and Python"]
fn garbage_sent_to_the_group_is_counted_and_traffic_goes_on() {
    let lan = Lan::new();
    let [first, second, third] = lan.hosts();
    let nodes = [first.join(MULTICAST), second.join(MULTICAST)];
    let mut subscriber = take(&nodes[1], ">", 2);
    publish(&nodes[0], "A", "before\n");

    // Half of them begin as the bus's own datagrams do. One is empty, and some are fragmented.
    let program = format!(
        "import random; random.seed(1)
udp.setsockopt(IPPROTO_IP, IP_MULTICAST_IF, inet_aton('{}'))
for size in [0, 1, 4, 31, 32, 40, 100, 1468, 1472, 9000]:
    for start in [b'', b'\\xf0TB\\x01']:
        udp.sendto(start + random.randbytes(size), ('239.1.1.1', 7310))",
        third.address
    );
    run(&mut third.stranger(&program)).success();
    for node in &nodes {
        let network = network_when(node, "the rejections", |it| it.counts.rejected >= 20);
        assert_eq!((network.counts.rejected, network.counts.losses), (20, 0));
    }

    publish(&nodes[0], "A", "after\n");
    assert_eq!(subscriber.finish().success(), "before\nafter\n");
}

#[test]
#[ignore = "needs iproute2, nftables, util-linux and Python"]
fn a_taken_port_or_a_wrong_interface_is_named() {
    let lan = Lan::new();
    let [host] = lan.hosts();
    let program = "udp.bind(('', 7555)); print('bound'); input()";
    let owner = Process::spawn_with(&mut host.stranger(program), Stdio::piped());
    wait_until("the port to be taken", || !owner.stdout().is_empty());

    for (keys, named) in [
        ("network: 'eth0;239.1.1.1', service: 7555", "7555"),
        ("network: eth0, service: 7555", "7555"),
        ("network: 'eth9;239.1.1.1'", "eth9"),
        ("network: '198.51.100.0;239.1.1.1'", "198.51.100.0"),
    ] {
        let node = host.spawn(keys);
        let error =
            wait_for("the error", || node.status()["bus"]["lastError"].as_str().map(String::from));
        assert!(error.contains(named), "{error}");
        assert!(node.stderr().contains(named), "{}", node.stderr());
    }
}
