//! Bursts that are larger than any queue: who is waited for, who loses, and what status shows.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tp_proto::bus::stats::BusStats;

use super::capture::capture_when;
use super::lan::{Lan, MULTICAST};
use super::programs::{Advisories, listening, network_when, numbered, publish, stats_when};
use super::routes::{route_endpoint, wait_for_wants};
use crate::harness::{Node, Process, is_alive, signal, wait_until};
use crate::metrics::get;

const BUS: &str = "bus: {listen: 0}";

/// Long lines make a burst of 96 MiB cheap, so that a busy machine still reads it briskly.
const LINES: u32 = 1536;
const LINE_BYTES: usize = 64 << 10;

/// The time that a subscriber spends on each line. These are 20 MiB and 1 MiB a second.
const BRISK: Duration = Duration::from_micros(3125);
const SLOW: Duration = Duration::from_micros(62_500);

fn start_burst(node: &Node) -> Process {
    let filling = "x".repeat(LINE_BYTES - 9);
    let lines: String = (0..LINES).map(|number| format!("{number:08}{filling}\n")).collect();
    Process::spawn(&mut node.command(&["bus", "pub", "A"]), lines.as_bytes())
}

/// `tpo bus sub`, with its output going into a pipe.
struct PipedSubscriber(Child);

impl PipedSubscriber {
    fn start(node: &Node) -> Self {
        let mut command = node.command(&["bus", "sub", "A", "--format", "raw", "--timeout", "60s"]);
        let mut it = Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let mut said = BufReader::new(it.0.stderr.as_mut().unwrap()).lines();
        assert!(said.any(|line| line.unwrap().contains("subscribed to")));
        it
    }

    /// Reads to the burst's last line, and gives how many there were. It keeps to the pace for as
    /// long as `is_paced` says.
    fn read(&mut self, pace: Duration, mut is_paced: impl FnMut() -> bool) -> u32 {
        let mut output = BufReader::with_capacity(LINE_BYTES, self.0.stdout.take().unwrap());
        let (mut line, mut count, mut began) = (Vec::new(), 0, None);
        while !line.starts_with(format!("{:08}", LINES - 1).as_bytes()) {
            line.clear();
            assert_eq!(output.read_until(b'\n', &mut line).unwrap(), LINE_BYTES);
            count += 1;
            let due = *began.get_or_insert_with(Instant::now) + pace * count;
            if is_paced() {
                sleep(due.saturating_duration_since(Instant::now()));
            }
        }
        count
    }
}

impl Drop for PipedSubscriber {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn stopped_subscriber(node: &Node) -> Process {
    let subscriber = listening(node, &["sub", "A", "--format", "raw"]);
    signal(subscriber.pid(), Signal::SIGSTOP);
    subscriber
}

/// A subscriber on `to` that is slower than the publisher gets it all, while a stopped one loses.
fn assert_burst_arrives_whole(from: &Node, to: &Node, wait_for_path: impl FnOnce()) {
    let (mut brisk, _stopped) = (PipedSubscriber::start(to), stopped_subscriber(to));
    wait_for_path();
    let mut publisher = start_burst(from);
    assert_eq!(brisk.read(BRISK, || true), LINES);
    publisher.finish().success();
    stats_when(to, "the stopped one's loss", |it| it.totals.dropped > 0);
}

#[test]
fn a_local_publisher_waits_for_a_brisk_subscriber_and_not_for_a_stopped_one() {
    let node = Node::start(BUS);
    assert_burst_arrives_whole(&node, &node, || ());
}

#[test]
fn a_route_waits_for_a_brisk_subscriber_and_not_for_a_stopped_one() {
    let far = Node::start("bus: {listen: 0, routes: {listen: 0}}");
    let routes = format!("{{neighbours: [{{address: '{}', import: A}}]}}", route_endpoint(&far));
    let near = Node::start(&format!("bus: {{listen: 0, routes: {routes}}}"));
    assert_burst_arrives_whole(&far, &near, || wait_for_wants(&far, 1, 1));
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn another_host_waits_for_a_brisk_subscriber_and_does_not_isolate_its_daemon() {
    let lan = Lan::new();
    let hosts = lan.hosts::<2>();
    hosts.iter().for_each(|host| host.set_mtu(9000));
    let [sender, receiver] = hosts.each_ref().map(|host| host.join(MULTICAST));
    let advisories = Advisories::of(&sender);
    assert_burst_arrives_whole(&sender, &receiver, || {
        network_when(&sender, "the receiver", |it| !it.peers.is_empty());
    });
    let isolated = advisories.on(&format!("WARN.SYSTEM.RECEIVER.ISOLATED.{}", hosts[1].hex()));
    assert!(isolated.is_empty(), "{isolated:?}");
}

#[test]
fn a_subscriber_that_reads_steadily_but_slowly_does_not_set_the_pace() {
    let node = Node::start(BUS);
    let (mut slow, mut publisher) = (PipedSubscriber::start(&node), start_burst(&node));
    assert!(slow.read(SLOW, || is_alive(publisher.pid())) < LINES);
    publisher.finish().success();
}

#[test]
fn a_publisher_waits_for_a_capture_whose_worker_pauses() {
    let node = Node::start(&format!("{BUS}\nstreams: [{{name: s, capture: A}}]"));
    publish(&node, "A", "connected\n");
    capture_when(&node, |it| it.messages == 1);
    let (worker, mut publisher) = (node.worker_pid("s"), start_burst(&node));
    signal(worker, Signal::SIGSTOP);
    // This stands for one slow sync. It waits on nothing, as a slow answer would make it a stall.
    sleep(Duration::from_millis(500));
    signal(worker, Signal::SIGCONT);
    publisher.finish().success();
    let stats = capture_when(&node, |it| it.messages + it.lost_messages > u64::from(LINES));
    assert_eq!((stats.messages, stats.losses), (u64::from(LINES) + 1, 0));
}

#[test]
fn the_lag_of_a_stopped_subscriber_includes_what_is_in_its_socket() {
    const COUNT: usize = 200;
    let node = Node::start(BUS);
    let subscriber = stopped_subscriber(&node);
    publish(&node, "A", &numbered(COUNT));
    let only = |it: &BusStats| it.clients.len() == 1;
    let stats = stats_when(&node, "the writes", |it| only(it) && it.queued_bytes == 0);
    assert_eq!(stats.clients[0].lag, Some(COUNT as u64));
    let text = node.run(&["status"]).success();
    assert!(text.contains("  LAG\n") && text.ends_with(&format!("  {COUNT}\n")), "{text}");
    let series = format!("\ntpo_bus_client_lag_messages{{client=\"tpo\"}} {COUNT}\n");
    wait_until("the metric", || get(&node.http_address(), "/metrics").unwrap().1.contains(&series));

    signal(subscriber.pid(), Signal::SIGCONT);
    stats_when(&node, "it to catch up", |it| it.clients[0].lag == Some(0));
}

#[test]
fn what_a_blocked_command_has_yet_to_print_is_lag() {
    let node = Node::start(BUS);
    let _blocked = PipedSubscriber::start(&node);
    // This is more than its pipe holds, but not more than its own buffer does as well.
    publish(&node, "A", &format!("{}\n", "x".repeat(999)).repeat(100));
    // One that has its message later has reported it, so the first has had time to as well.
    let _later = listening(&node, &["sub", "B"]);
    publish(&node, "B", "x\n");
    let lags = |it: &BusStats| Vec::from_iter(it.clients.iter().map(|it| it.lag));
    stats_when(&node, "one of the two to lag", |it| {
        it.totals.delivered == 101
            && matches!(lags(it)[..], [Some(35..), Some(0)] | [Some(0), Some(35..)])
    });
}

#[test]
fn a_publisher_says_that_it_waits_for_a_hung_daemon_and_gives_up_at_its_timeout() {
    let node = Node::start(BUS);
    let mut command = node.command(&["bus", "pub", "A", "--timeout", "3s"]);
    let (input, mut lines) = std::io::pipe().unwrap();
    let mut publisher = Process::spawn_with(&mut command, input.into());
    stats_when(&node, "the publisher", |it| it.clients.len() == 1);
    signal(node.bus_pid(), Signal::SIGSTOP);
    lines.write_all(b"one\n").unwrap();
    publisher.finish().failure(1, &["waiting for the bus daemon", "within 3s"]);
}
