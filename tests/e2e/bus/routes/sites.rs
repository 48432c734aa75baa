//! Two multicast networks, each of a router and a host that knows nothing of the route.

use std::io::{Write, pipe};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{link_when, wait_for_wants};
use crate::bus::lan::{Host, Lan, MULTICAST};
use crate::bus::programs::{listening, network_when, numbered, publish, take};
use crate::harness::{Node, Process, signal, wait_until};

/// Everything is west first, and east second. West calls.
struct Sites {
    programs: [Node; 2],
    routers: [Node; 2],
    /// The routers' hosts.
    gateways: [Host; 2],
    _rest: ([Host; 2], [Lan; 2]),
}

impl Sites {
    fn start() -> Self {
        Self::with_groups("[]")
    }

    fn with_groups(groups: &str) -> Self {
        let west = Lan::new();
        let lans = [west.another(), west];
        let [gateways, others] =
            [(); 2].map(|()| lans.each_ref().map(|it| it.hosts::<1>()).map(|[it]| it));
        let far = gateways[0].wire_to(&gateways[1]);
        let link = format!("import: '>', export: '>', groups: {groups}");
        let keys = [
            format!("neighbours: [{{address: '{far}:7311', {link}}}]"),
            format!("listen: '{far}:7311', {link}"),
        ];
        let routers = [0, 1].map(|site| {
            let bus = format!("listen: 0, network: '{MULTICAST}', routes: {{{}}}", keys[site]);
            gateways[site].run(&format!("insecure: true\nbus: {{{bus}}}"))
        });
        let programs = others.each_ref().map(|host| host.join(MULTICAST));
        for node in programs.iter().chain(&routers) {
            network_when(node, "the other host", |it| it.peers.len() == 1);
        }
        routers.iter().for_each(|router| wait_for_wants(router, 1, 0));
        Self { programs, routers, gateways, _rest: (others, lans) }
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn messages_requests_and_replies_cross_both_ways() {
    const COUNT: usize = 20_000;
    let (sites, lines) = (Sites::start(), numbered(COUNT));
    for (from, to) in [(0, 1), (1, 0)] {
        let (subject, question) = (format!("TO.{to}"), format!("ASK.{to}"));
        let mut subscriber = take(&sites.programs[to], &subject, COUNT);
        let _server = listening(&sites.programs[to], &["reply", &question, "answer"]);
        wait_for_wants(&sites.routers[from], 1, 2);
        publish(&sites.programs[from], &subject, &lines);
        let asked =
            sites.programs[from].run(&["bus", "request", &question, "?", "--timeout", "100s"]);
        assert_eq!(asked.success(), "answer\n");
        assert!(subscriber.finish().success() == lines);
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_certified_listener_beyond_the_route_gets_what_was_sent_before_it_came() {
    let (sites, dir, lines) = (Sites::start(), TempDir::new().unwrap(), numbered(5000));
    let [desk, books] = ["desk", "books"].map(|it| dir.path().join(it).display().to_string());
    let send =
        ["bus", "pub", "ORDER", "--certified", "desk", "--listener", "books", "--ledger", &desk];
    let mut sender = Process::spawn(&mut sites.programs[0].command(&send), lines.as_bytes());
    wait_until("the sender to wait", || sender.stderr().contains("books"));
    let hear = ["bus", "sub", "ORDER", "--certified", "books", "--ledger", &books];
    let heard =
        sites.programs[1].run(&[&hear[..], &["--format", "raw", "--count", "5000"]].concat());
    assert!(heard.success() == lines);
    sender.finish().success();
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_group_that_both_ends_list_has_one_active_member_across_the_route() {
    let sites = Sites::with_groups("g");
    let member = |site: usize, weight| {
        let script = "echo start; trap 'echo stop; exit' TERM; sleep 600 & wait";
        let args = ["bus", "ft", "g", "--weight", weight, "--", "sh", "-c", script];
        Process::spawn(&mut sites.programs[site].command(&args), b"")
    };
    let has_printed = |member: &Process, text: &str| {
        wait_until(text, || member.stdout() == text.as_bytes());
    };
    let standby = member(1, "1");
    has_printed(&standby, "start\n");
    let active = member(0, "2");
    has_printed(&active, "start\n");
    has_printed(&standby, "start\nstop\n");
    signal(active.pid(), Signal::SIGKILL);
    has_printed(&standby, "start\nstop\nstart\n");
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_cut_of_five_seconds_at_twenty_thousand_messages_a_second_loses_nothing() {
    const RATE: usize = 20_000;
    const SECONDS: usize = 14;
    let (sites, lines) = (Sites::start(), numbered(RATE * SECONDS));
    let mut subscriber = take(&sites.programs[1], "A", RATE * SECONDS);
    wait_for_wants(&sites.routers[0], 1, 1);
    let (stdin, mut input) = pipe().unwrap();
    let mut command = sites.programs[0].command(&["bus", "pub", "A"]);
    let mut publisher = Process::spawn_with(&mut command, stdin.into());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let began = Instant::now();
            for (tick, some) in (0..).zip(lines.as_bytes().chunks(lines.len() / SECONDS / 100)) {
                sleep((Duration::from_millis(10) * tick).saturating_sub(began.elapsed()));
                input.write_all(some).unwrap();
            }
            drop(input);
        });
        // The first breaks the connection, and the second only stalls it.
        for verdict in ["reject with tcp reset", "drop"] {
            sleep(Duration::from_millis(1500));
            sites.gateways.iter().for_each(|it| it.cut_wire(verdict));
            sleep(Duration::from_secs(5));
            let backlog =
                link_when(&sites.routers[0], "the link", |_| true).counts.backlog_messages;
            assert!(backlog > RATE as u64, "the link was not cut: {backlog} messages wait");
            sites.gateways.iter().for_each(Host::lose_nothing);
        }
    });
    publisher.finish().success();
    assert!(subscriber.finish().success() == lines);
    let counts = link_when(&sites.routers[0], "the link", |_| true).counts;
    assert!(counts.connections > 1 && counts.dropped_messages == 0, "{counts:?}");
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn with_no_listener_on_the_far_side_the_link_carries_only_keep_alives() {
    const COUNT: usize = 50_000;
    /// A frame that holds a small count.
    const KEEP_ALIVE_BYTES: u64 = 9;
    let (sites, lines) = (Sites::start(), numbered(COUNT));
    let near = take(&sites.routers[0], "A", COUNT + 1);
    wait_for_wants(&sites.routers[1], 1, 1);
    let counts = || link_when(&sites.routers[0], "the link", |_| true).counts;
    let (began, before) = (Instant::now(), counts());
    publish(&sites.programs[0], "A", &lines);
    wait_until("the router to have all", || near.stdout().len() == lines.len());
    wait_until("keep-alives", || counts().sent_bytes > before.sent_bytes + KEEP_ALIVE_BYTES);
    let (after, beats) = (counts(), began.elapsed().as_secs() + 1);
    assert!(
        after.sent_bytes - before.sent_bytes <= beats * KEEP_ALIVE_BYTES,
        "{before:?} {after:?}"
    );
    assert_eq!(after.sent_messages, 0);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn an_inbox_that_is_named_in_a_message_can_be_reached_from_the_other_site() {
    let sites = Sites::start();
    let [near, far] = &sites.programs;
    let mut inbox = listening(near, &["sub", "--inbox", "--format", "raw", "--count", "1"]);
    let mut told = take(far, "WHERE", 1);
    wait_for_wants(&sites.routers[0], 1, 1);
    publish(near, "WHERE", inbox.stderr().split_whitespace().last().unwrap());
    publish(far, told.finish().success().trim(), "found\n");
    assert_eq!(inbox.finish().success(), "found\n");
}
