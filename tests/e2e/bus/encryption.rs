//! A network with a key, and a third host that reads, forges and replays its datagrams.

use std::fs;
use std::io::Write;
use std::path::Path;

use tempfile::{NamedTempFile, tempdir};

use super::lan::{Host, Lan, MULTICAST};
use super::programs::{listening, network_when, numbered, publish, subscribed, take};
use crate::harness::{Node, Process, run, wait_until};

/// Python that keeps in `seen` each UDP packet from host 1, until one comes to port 9.
const RECORD: &str = "
import pickle, sys
tap = socket(AF_PACKET, SOCK_DGRAM, htons(0x800)); tap.setsockopt(SOL_SOCKET, SO_RCVBUF, 1 << 22)
print('subscribed to the wire', file=sys.stderr)
seen = []
while (packet := tap.recv(65536))[22:24] != bytes([0, 9]):
    if packet[9] == 17 and packet[15] == 1: seen.append(packet)
pickle.dump(seen, open(sys.argv[1], 'wb'))";

/// Python that sends what was recorded, as host 1, after `CHANGE` has had each `payload`.
const RESEND: &str = "
import pickle, sys, time
raw = socket(AF_INET, SOCK_RAW, IPPROTO_RAW); raw.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'eth0')
for packet in pickle.load(open(sys.argv[1], 'rb')):
    payload = bytearray(packet[28:]); CHANGE
    raw.sendto(packet[:26] + bytes(2) + payload, (inet_ntoa(packet[16:20]), 0)); time.sleep(0.0005)";

fn write_keys(path: &Path, digits: &str) {
    let lines = digits.chars().map(|it| it.to_string().repeat(64) + "\n");
    fs::write(path, lines.collect::<String>()).unwrap();
}

fn key_file(digits: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    write_keys(file.path(), digits);
    file
}

fn join(host: &Host, keys: &NamedTempFile) -> Node {
    host.start(&format!("network: '{MULTICAST}', keyFile: '{}'", keys.path().display()))
}

/// Records what host 1 sends while `action` runs.
fn record(spy: &Host, action: impl FnOnce()) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut tap = subscribed(spy.stranger(RECORD).arg(file.path()));
    action();
    run(&mut spy.stranger("udp.sendto(b'', ('192.0.2.3', 9))")).success();
    tap.finish().success();
    file
}

fn resend(spy: &Host, recording: &NamedTempFile, change: &str) {
    run(spy.stranger(&RESEND.replace("CHANGE", change)).arg(recording.path())).success();
}

fn holds(recording: &NamedTempFile, text: &str) -> bool {
    fs::read(recording).unwrap().windows(text.len()).any(|it| it == text.as_bytes())
}

/// Sends 200 lines from one node to the other.
fn exchange(from: &Node, to: &Node) {
    let (mut subscriber, lines) = (take(to, "SECRET.PLAN", 200), numbered(200));
    publish(from, "SECRET.PLAN", &lines);
    assert_eq!(subscriber.finish().success(), lines);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn the_wire_shows_subjects_and_payloads_only_without_a_key() {
    let (lan, keys) = (Lan::new(), key_file("a"));
    let [a, b, spy] = lan.hosts();
    for has_key in [false, true] {
        let [from, to] =
            [&a, &b].map(|it| if has_key { join(it, &keys) } else { it.join(MULTICAST) });
        let recording = record(&spy, || exchange(&from, &to));
        assert!(fs::metadata(&recording).unwrap().len() > 20_000);
        assert_eq!(holds(&recording, "SECRET.PLAN"), !has_key);
        assert_eq!(holds(&recording, &"0".repeat(16)), !has_key);
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn forged_altered_and_replayed_datagrams_deliver_nothing_even_after_a_restart() {
    let (lan, keys) = (Lan::new(), key_file("a"));
    let [a, b, spy] = lan.hosts();
    let plain = {
        let [from, to] = [&a, &b].map(|it| it.join(MULTICAST));
        record(&spy, || exchange(&from, &to))
    };
    let [from, to] = [&a, &b].map(|it| join(it, &keys));
    let recording = record(&spy, || exchange(&from, &to));

    let mut subscriber = take(&to, ">", 1);
    resend(&spy, &plain, "pass");
    let forged = network_when(&to, "forgeries", |it| it.counts.wrong_key >= 14).counts.wrong_key;
    resend(&spy, &recording, "payload[len(payload) // 2] ^= 1");
    network_when(&to, "altered datagrams", |it| it.counts.wrong_key >= forged + 14);
    resend(&spy, &recording, "pass");
    network_when(&to, "replays", |it| it.counts.replayed >= 14);
    publish(&from, "END", "end\n");
    assert_eq!(subscriber.finish().success(), "end\n");

    // The next daemon has never seen these datagrams, and their sender still keeps them.
    drop(to);
    let mute =
        "table ip mute { chain out { type filter hook output priority 0; oif eth0 drop; }; }";
    run(a.command("nft").arg(mute)).success();
    let to = join(&b, &keys);
    let subscriber = listening(&to, &["sub", ">", "--format", "raw"]);
    resend(&spy, &recording, "pass");
    network_when(&to, "the replays alone", |it| it.counts.received >= 14);
    run(a.command("nft").arg("delete table ip mute")).success();
    publish(&from, "END", "end\n");
    wait_until("the last message", || subscriber.stdout().ends_with(b"end\n"));
    assert_eq!(subscriber.stdout(), b"end\n");
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn status_names_a_node_that_has_another_key_or_none() {
    let (lan, keys) = (Lan::new(), [key_file("a"), key_file("b")]);
    let [a, b, c] = lan.hosts();
    let nodes = [join(&a, &keys[0]), join(&b, &keys[1]), c.join(MULTICAST)];
    let network = network_when(&nodes[0], "both", |it| it.key_mismatches.len() == 2);
    assert_eq!((network.keys, network.peers.len()), (1, 0));
    let status =
        |node: &Node| String::from_utf8(node.command(&["status"]).output().unwrap().stdout);
    let text = status(&nodes[0]).unwrap();
    assert!(text.contains("from 192.0.2.2:7310, as it has another key"), "{text}");
    assert!(text.contains("from 192.0.2.3:7310, as it has no key"), "{text}");
    wait_until("the reverse", || status(&nodes[2]).unwrap().contains("this node has none"));
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_change_of_key_under_load_drops_no_datagram_and_restarts_nothing() {
    const LINES: usize = 50_000;
    let (lan, folder) = (Lan::new(), tempdir().unwrap());
    let (hosts, keys) = (lan.hosts::<2>(), [key_file("a"), key_file("a")]);
    let nodes = [0, 1].map(|it| join(&hosts[it], &keys[it]));
    let (mut subscriber, lines) = (take(&nodes[1], "A", 6 * LINES), numbered(6 * LINES));
    let pipe = folder.path().join("lines");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut input = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    let stdin = fs::File::open(&pipe).unwrap().into();
    let mut publisher = Process::spawn_with(&mut nodes[0].command(&["bus", "pub", "A"]), stdin);
    let steps = ["ab", "ba", "b"].into_iter().flat_map(|digits| [(0, digits), (1, digits)]);
    for ((host, digits), part) in steps.zip(lines.as_bytes().chunks(lines.len() / 6)) {
        std::thread::scope(|scope| {
            scope.spawn(|| input.write_all(part).unwrap());
            write_keys(keys[host].path(), digits);
            assert_eq!(nodes[host].run(&["reload"]).success(), "changed the bus's keys\n");
        });
    }
    drop(input);
    publisher.finish().success();
    assert!(subscriber.finish().success() == lines);
    for node in &nodes {
        let counts = network_when(node, "one key", |it| it.keys == 1).counts;
        assert_eq!((counts.wrong_key, counts.losses), (0, 0));
        assert_eq!(node.status()["bus"]["restarts"], 0);
    }
}
