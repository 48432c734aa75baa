//! A private network, on which multicast and broadcast can reach nothing else.
//!
//! Each host is a network namespace whose `eth0` is plugged into a bridge in another. One user
//! namespace owns them all, so no privilege is needed. Each lasts as long as a process that waits
//! for the end of a pipe from the test, so none outlives even a test that is killed.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::harness::{Namespaces, Node, Process, is_alive, run, tpo_in, wait_until};

/// Values of `network`.
pub const MULTICAST: &str = "eth0;239.1.1.1";
pub const BROADCAST: &str = "eth0";

pub struct Lan {
    switch: Holder,
    hosts: Cell<u8>,
}

impl Lan {
    pub fn new() -> Self {
        Self::around(Holder::new(Command::new("unshare").args(["--map-root-user", "--net"])))
    }

    /// A network apart from this one, whose hosts can be [wired](Host::wire_to) to this one's.
    pub fn another(&self) -> Self {
        Self::around(Holder::new(self.switch.namespaces().command("unshare").arg("--net")))
    }

    fn around(switch: Holder) -> Self {
        switch.shell(
            "ip link add name br0 type bridge mcast_snooping 0
             ip link set dev br0 addrgenmode none
             ip link set dev br0 up",
        );
        Self { switch, hosts: Cell::new(0) }
    }

    pub fn hosts<const N: usize>(&self) -> [Host; N] {
        std::array::from_fn(|_| self.host())
    }

    fn host(&self) -> Host {
        self.hosts.update(|count| count + 1);
        let number = self.hosts.get();
        let holder = Holder::new(self.switch.namespaces().command("unshare").arg("--net"));
        let (pid, address) = (holder.0.pid(), Ipv4Addr::new(192, 0, 2, number));
        // With segmentation left to it, a veth carries a whole run of datagrams as one packet, which
        // rules and counters would take for one. Without IPv6 addresses, an idle link is silent.
        self.switch.shell(&format!(
            "ip link add name port{number} type veth peer name eth0 netns {pid}
             ip link set dev port{number} mtu 9000 gso_max_segs 1 addrgenmode none
             ip link set dev port{number} master br0 up"
        ));
        holder.shell(&format!(
            "ip link set dev lo up
             ip link set dev eth0 gso_max_segs 1 addrgenmode none
             ip address add {address}/24 broadcast + dev eth0
             ip link set dev eth0 up
             nft add table ip faults
             nft add chain ip faults input '{{ type filter hook input priority 0; }}'"
        ));
        let port = format!("bridge link show dev port{number}");
        wait_until("the link", || self.switch.shell(&port).contains("state forwarding"));
        Host { holder, address }
    }
}

pub struct Host {
    holder: Holder,
    pub address: Ipv4Addr,
}

impl Host {
    /// Starts a node with only a bus, and waits until that runs.
    #[track_caller]
    pub fn join(&self, network: &str) -> Node {
        self.start(&format!("network: '{network}'"))
    }

    /// As [`join`](Self::join), with any keys of `bus` in flow style.
    #[track_caller]
    pub fn start(&self, keys: &str) -> Node {
        let node = self.spawn(keys);
        node.wait_for_bus("running");
        node
    }

    pub fn spawn(&self, keys: &str) -> Node {
        Node::spawn_in(self.holder.namespaces(), &format!("bus: {{listen: 0, {keys}}}"))
    }

    /// Starts a node from a whole file, and waits until its bus runs.
    #[track_caller]
    pub fn run(&self, yaml: &str) -> Node {
        let node = Node::spawn_in(self.holder.namespaces(), yaml);
        node.wait_for_bus("running");
        node
    }

    pub fn command(&self, program: &str) -> Command {
        self.holder.namespaces().command(program)
    }

    /// `tpo ARGS` on this host.
    pub fn tpo(&self, args: &[&str]) -> Command {
        tpo_in(Some(self.holder.namespaces()), args)
    }

    /// It is 1,500 at first, and the switch carries up to 9,000.
    pub fn set_mtu(&self, mtu: u16) {
        self.holder.shell(&format!("ip link set dev eth0 mtu {mtu}"));
    }

    /// Joins two hosts by a line of their own, and gives the other's address on it.
    pub fn wire_to(&self, other: &Self) -> Ipv4Addr {
        let pid = other.holder.0.pid();
        self.holder.shell(&format!("ip link add name wan0 type veth peer name wan0 netns {pid}"));
        for (host, number) in [(self, 1), (other, 2)] {
            let address = format!("ip address add 198.51.100.{number}/30 dev wan0");
            host.holder.shell(&format!("{address}; ip link set dev wan0 up"));
        }
        Ipv4Addr::new(198, 51, 100, 2)
    }

    /// Gives this nftables verdict on all TCP that comes by that line, but for resets.
    pub fn cut_wire(&self, verdict: &str) {
        let rule = format!("iifname wan0 tcp flags '&' rst == 0 {verdict}");
        self.holder.shell(&format!("nft add rule ip faults input {rule}"));
    }

    /// Drops everything that arrives from the network.
    pub fn cut_off(&self) {
        self.holder.shell("nft add rule ip faults input iifname eth0 drop");
    }

    /// How advisories name it.
    pub fn hex(&self) -> String {
        format!("{:08X}", self.address.to_bits())
    }

    /// A Python program with a UDP socket named `udp`, to stand for some other program on the host.
    pub fn stranger(&self, program: &str) -> Command {
        let mut command = self.holder.namespaces().command("python3");
        let opening = "from socket import *; udp = socket(AF_INET, SOCK_DGRAM)";
        command.args(["-u", "-c", &format!("{opening}\n{program}")]);
        command
    }

    /// Drops this share of the UDP datagrams that arrive, at random.
    pub fn lose(&self, percent: u8) {
        self.holder.shell(&format!(
            "nft add rule ip faults input iifname eth0 meta l4proto udp \
             numgen random mod 100 '<=' {} counter drop",
            percent - 1
        ));
    }

    pub fn lose_nothing(&self) {
        self.holder.shell("nft flush chain ip faults input");
    }

    /// How many datagrams [`lose`](Self::lose) has dropped.
    pub fn dropped(&self) -> u64 {
        let rules = self.holder.shell("nft list chain ip faults input");
        let counter = rules.split_once("counter packets ").expect(&rules).1;
        counter.split(' ').next().unwrap().parse().unwrap()
    }

    /// What its interface has counted.
    pub fn sent_bytes(&self) -> u64 {
        self.interface_bytes("tx")
    }

    pub fn received_bytes(&self) -> u64 {
        self.interface_bytes("rx")
    }

    fn interface_bytes(&self, direction: &str) -> u64 {
        let links = self.holder.shell("ip -json -statistics link show dev eth0");
        let links: Value = serde_json::from_str(&links).unwrap();
        links[0]["stats64"][direction]["bytes"].as_u64().unwrap()
    }
}

/// The process that keeps a namespace.
struct Holder(Process);

impl Holder {
    /// Until it speaks it may still be on the real network, so nothing enters it before that.
    fn new(unshare: &mut Command) -> Self {
        let command = unshare.args(["sh", "-c", "echo inside; exec cat"]);
        let process = Process::spawn_with(command, Stdio::piped());
        wait_until("a network namespace", || {
            assert!(is_alive(process.pid()), "cannot make a namespace: {}", process.stderr());
            !process.stdout().is_empty()
        });
        Self(process)
    }

    fn namespaces(&self) -> Namespaces {
        Namespaces(self.0.pid())
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        run(self.namespaces().command("sh").args(["-e", "-c", script])).success()
    }
}
