//! The life of links between daemons on loopback, each of which is a network of its own.

use nix::sys::signal::Signal;
use tp_proto::bus::stats::LinkState;

use super::{link_when, neighbours, route_endpoint, wait_for_wants, yaml};
use crate::bus::programs::{Advisories, listening, numbered, publish, stats_when, take};
use crate::harness::{Node, Port, Process, signal, wait_until};

fn callee() -> (Node, String) {
    let node = Node::start(&yaml("listen: 0"));
    let address = route_endpoint(&node);
    (node, address)
}

/// Nodes that each list all the others.
fn mesh<const N: usize>() -> ([Node; N], [Port; N]) {
    let ports = [(); N].map(|()| Port::reserve());
    let addresses = ports.each_ref().map(Port::address);
    let nodes = addresses.each_ref().map(|own| {
        let others = addresses.iter().filter(|it| *it != own).map(String::as_str);
        Node::start(&yaml(&format!("listen: '{own}', {}", neighbours(&Vec::from_iter(others)))))
    });
    (nodes, ports)
}

#[test]
fn a_triangle_of_daemons_that_list_each_other_delivers_once_and_outlives_a_router() {
    let ([first, second, mut third], _ports) = mesh();
    let (subscriber, lines) =
        (listening(&second, &["sub", "A", "--format", "raw"]), numbered(20_000));
    wait_for_wants(&first, 2, 1);
    let (early, late) = lines.split_at(lines.len() / 2);
    publish(&first, "A", early);
    link_when(&third, "the long way", |it| it.counts.sent_messages == 10_000);
    third.stop(Signal::SIGKILL);
    publish(&first, "A", late);
    wait_until("all of it", || subscriber.stdout().len() >= lines.len());
    assert!(subscriber.stdout() == lines.as_bytes());
    assert_eq!(stats_when(&second, "its links", |_| true).links.len(), 2);
}

#[test]
fn the_largest_message_crosses() {
    let (far, address) = callee();
    let (near, line) = (Node::start(&yaml(&neighbours(&[&address]))), "x".repeat(16 << 20) + "\n");
    let mut subscriber = take(&far, "A", 1);
    wait_for_wants(&near, 1, 1);
    publish(&near, "A", &line);
    assert!(subscriber.finish().success() == line);
}

#[test]
fn a_reload_changes_neighbours_and_filters_and_leaves_the_other_link_alone() {
    let [(kept, to_kept), (dropped, to_dropped), (added, to_added)] = [(); 3].map(|()| callee());
    let exporting = |list: [(&String, &str); 2]| {
        let each =
            list.map(|(address, filters)| format!("{{address: '{address}', export: {filters}}}"));
        yaml(&format!("neighbours: [{}]", each.join(", ")))
    };
    let node = Node::start(&exporting([(&to_kept, "'>'"), (&to_dropped, "'>'")]));
    let follow = |node| listening(node, &["sub", ">", "--format", "raw"]);
    let [of_kept, of_dropped, of_added] = [&kept, &dropped, &added].map(follow);
    wait_for_wants(&node, 2, 1);
    let send = |subject| publish(&node, subject, &format!("{subject}\n"));
    let has_printed =
        |it: &Process, text: &str| wait_until(text, || it.stdout() == text.as_bytes());
    send("A");
    has_printed(&of_dropped, "A\n");

    node.rewrite(&exporting([(&to_kept, "[B, END]"), (&to_added, "'>'")]));
    node.run(&["reload"]).success();
    link_when(&node, "the new link", |it| {
        it.neighbour == to_added && it.counts.exported_filters > 0
    });
    ["A", "B", "END"].into_iter().for_each(send);
    has_printed(&of_kept, "A\nB\nEND\n");
    has_printed(&of_added, "A\nB\nEND\n");
    assert_eq!(of_dropped.stdout(), b"A\n");
    wait_until("the loss", || of_dropped.stderr().contains("may have been lost"));
    assert_eq!(link_when(&node, "the link", |it| it.neighbour == to_kept).counts.connections, 1);
    assert!(!of_kept.stderr().contains("lost"), "{}", of_kept.stderr());
}

#[test]
fn a_stopped_neighbour_costs_a_bounded_backlog_and_its_listener_is_told_what_it_lost() {
    const COUNT: usize = 400_000;
    const BOUND: u64 = 4 << 20;
    let (far, address) = callee();
    let routes = neighbours(&[&address]);
    let near = Node::start(&format!(
        "bus: {{listen: 0, reliabilityBytes: {BOUND}, routes: {{{routes}}}}}"
    ));
    let (subscriber, lines) = (listening(&far, &["sub", "A", "--format", "raw"]), numbered(COUNT));
    wait_for_wants(&near, 1, 1);
    // If this took long, a supervisor or a subscriber that went on running would give the daemon up.
    let site = [far.bus_pid(), far.pid(), subscriber.pid()];
    site.iter().rev().for_each(|pid| signal(*pid, Signal::SIGSTOP));
    publish(&near, "A", &lines);
    let counts = link_when(&near, "drops", |it| it.counts.dropped_messages > 0).counts;
    site.iter().for_each(|pid| signal(*pid, Signal::SIGCONT));
    assert!((1..=BOUND).contains(&counts.backlog_bytes), "{counts:?}");
    wait_until("the last", || {
        subscriber.stdout().ends_with(&lines.as_bytes()[lines.len() - 101..])
    });
    let (printed, told) = (String::from_utf8(subscriber.stdout()).unwrap(), subscriber.stderr());
    let counted = told.split_whitespace().collect::<Vec<_>>();
    let lost = counted
        .windows(2)
        .filter(|it| it[1].starts_with("message"))
        .flat_map(|it| it[0].parse::<usize>());
    assert!(printed.lines().is_sorted_by(|one, next| one < next));
    // The count takes in the router's own beacons, of which there is one a second.
    let accounted = printed.lines().count() + lost.sum::<usize>();
    assert!((COUNT..COUNT + 200).contains(&accounted), "{accounted}: {told}");
}

#[test]
fn a_router_that_is_killed_is_a_loss_and_its_successor_takes_up_the_link() {
    let ([near, far], _ports) = mesh();
    wait_for_wants(&far, 1, 0);
    let (advisories, subscriber) =
        (Advisories::of(&far), listening(&far, &["sub", "A", "--format", "raw"]));
    wait_for_wants(&near, 1, 1);
    publish(&near, "A", "before\n");
    wait_until("the first", || !subscriber.stdout().is_empty());
    let old = near.bus_pid();
    signal(old, Signal::SIGKILL);
    assert!(advisories.nth("ERROR.SYSTEM.DATALOSS.INBOUND.ROUTE", 0)["lost"].is_null());
    advisories.nth("WARN.SYSTEM.ROUTE.DOWN", 0);
    advisories.nth("INFO.SYSTEM.ROUTE.UP", 0);
    wait_until("a successor", || near.bus_pid() != old);
    wait_for_wants(&near, 1, 1);
    publish(&near, "A", "after\n");
    wait_until("the second", || subscriber.stdout() == b"before\nafter\n");
}

#[test]
fn callers_that_seem_to_share_an_address_keep_a_link_each() {
    let ((hub, address), port) = (callee(), Port::reserve());
    // Both call from 127.0.0.1 and name one port, as two routers behind one NAT do.
    let callers = ["127.0.0.1", "127.0.0.2"].map(|host| {
        let listen = format!("listen: '{host}:{}'", port.number());
        let node = Node::start(&yaml(&format!("{listen}, {}", neighbours(&[&address]))));
        wait_for_wants(&node, 1, 0);
        node
    });
    let mut subscriber = take(&callers[0], "A", 1);
    wait_for_wants(&callers[1], 1, 1);
    publish(&callers[1], "A", "through\n");
    assert_eq!(subscriber.finish().success(), "through\n");
    let links = stats_when(&hub, "both", |it| it.links.len() == 2).links;
    assert!(
        links.iter().all(|it| it.state == LinkState::Up && it.counts.connections == 1),
        "{links:?}"
    );
}
