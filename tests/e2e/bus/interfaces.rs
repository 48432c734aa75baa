//! How `network` names an interface, the TTL, and an MTU that changes under a running daemon.

use std::fs;

use tempfile::TempDir;

use super::lan::{Host, Lan, MULTICAST};
use super::programs::{network_when, publish, take};
use crate::harness::{Node, Outcome, Process, run, wait_until};

/// A line that is several datagrams long at any MTU.
fn long_line() -> String {
    "0123456789".repeat(5000) + "\n"
}

/// Sends a long line from one node to the other, and gives how many datagrams that took.
#[track_caller]
fn datagrams_for_a_line(from: &Node, to: &Node) -> u64 {
    let sent = || network_when(from, "the figures", |_| true).counts.sent;
    let (before, mut subscriber) = (sent(), take(to, "A", 1));
    publish(from, "A", &long_line());
    assert!(subscriber.finish().success() == long_line());
    sent() - before
}

fn pair(hosts: &[Host; 2], mtu: u16) -> [Node; 2] {
    hosts.iter().for_each(|host| host.set_mtu(mtu));
    let nodes = hosts.each_ref().map(|host| host.join(MULTICAST));
    network_when(&nodes[0], "the receiver", |it| !it.peers.is_empty());
    nodes
}

/// Lowers the MTU of the sender, which is host 0, or of the receiver, while a repair is owed.
fn assert_nothing_is_lost_on_lowering(lowered: &[usize]) {
    let lan = Lan::new();
    let hosts = lan.hosts();
    let [sender, receiver] = pair(&hosts, 9000);
    assert_eq!(datagrams_for_a_line(&sender, &receiver), 6);

    let mut subscriber = take(&receiver, "A", 2);
    hosts[1].cut_off();
    publish(&sender, "A", &long_line());
    network_when(&sender, "the lost datagrams", |it| it.counts.sent == 12);
    lowered.iter().for_each(|&host| hosts[host].set_mtu(1500));
    publish(&sender, "A", &long_line());
    hosts[1].lose_nothing();
    assert!(subscriber.finish().success() == long_line().repeat(2));

    network_when(&sender, "the smaller size", |it| it.datagram_bytes == 1472);
    assert_eq!(datagrams_for_a_line(&sender, &receiver), 35);
    assert_eq!(sender.status()["bus"]["restarts"], 0);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_lower_mtu_is_taken_up_and_datagrams_of_the_old_size_are_still_repaired() {
    for lowered in [&[0][..], &[1], &[0, 1]] {
        assert_nothing_is_lost_on_lowering(lowered);
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_higher_mtu_is_taken_up_once_every_receiver_has_it() {
    let lan = Lan::new();
    let hosts = lan.hosts();
    let [sender, receiver] = pair(&hosts, 1500);
    hosts[0].set_mtu(9000);
    wait_until("the sender to notice", || sender.stderr().contains("datagrams of 8972 bytes"));
    assert_eq!(datagrams_for_a_line(&sender, &receiver), 35);

    hosts[1].set_mtu(9000);
    network_when(&sender, "the larger size", |it| it.datagram_bytes == 8972);
    assert_eq!(datagrams_for_a_line(&sender, &receiver), 6);
}

/// Runs `tpo check` on a host, whose namespace has no route to any name server.
fn check(host: &Host, network: &str, options: &[&str]) -> Outcome {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("ems.yaml"), format!("bus: {{network: '{network}'}}")).unwrap();
    run(host.tpo(&["check", "ems.yaml"]).args(options).current_dir(&dir))
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_short_network_number_or_a_host_name_names_an_interface() {
    let lan = Lan::new();
    let [host] = lan.hosts();
    for (network, interface) in [("192.0.2;239.1.1.1", "eth0"), ("localhost;239.1.1.1", "lo")] {
        check(&host, network, &[]).success();
        let nodes = [host.join(network), host.join(network)];
        assert_eq!(
            network_when(&nodes[0], "a peer", |it| !it.peers.is_empty()).interface,
            interface
        );
        assert!(datagrams_for_a_line(&nodes[0], &nodes[1]) > 0);
    }
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn check_refuses_a_network_that_the_bus_would_fail_on_unless_it_is_for_another_host() {
    let lan = Lan::new();
    let [host] = lan.hosts();
    for (network, reason) in [
        ("eth9;239.1.1.1", "no interface \"eth9\""),
        ("198.51.100", "eth0 (192.0.2.1)"),
        (";239.1.1.1", "no route leads to the group"),
    ] {
        check(&host, network, &[]).failure(2, &["ems.yaml: bus.network", reason]);
        check(&host, network, &["--other-host"]).success();
    }
    check(&host, "192.0.300", &["--other-host"]).failure(2, &["ems.yaml:1", "192.0.300"]);
}

#[test]
#[ignore = "needs iproute2, nftables, util-linux and Python"]
fn multicast_has_the_ttl_that_is_set() {
    let lan = Lan::new();
    let [host, observer] = lan.hosts();
    let program = format!(
        "udp.setsockopt(IPPROTO_IP, IP_ADD_MEMBERSHIP, inet_aton('239.1.1.1') + inet_aton('{}'))
raw = socket(AF_INET, SOCK_RAW, IPPROTO_UDP)
print(raw.recv(100)[8])",
        observer.address
    );
    for (keys, ttl) in [("", "1\n"), ("ttl: 16", "16\n")] {
        let _node = host.start(&format!("network: '{MULTICAST}', {keys}"));
        assert_eq!(Process::spawn(&mut observer.stranger(&program), b"").finish().success(), ttl);
    }
}
