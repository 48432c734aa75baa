//! Hosts that come, go, die and are cut off, and what the others are told.

use nix::sys::signal::Signal;

use super::lan::{Lan, MULTICAST};
use super::programs::{Advisories, network_when, numbered, publish, stats_when, take};
use crate::harness::{signal, wait_for, wait_until};

const FORGETFUL: &str = "network: 'eth0;239.1.1.1', reliability: 1s";

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_host_cut_off_for_too_long_is_told_how_many_it_lost_and_resumes() {
    const LOST: u64 = 1234;
    let lan = Lan::new();
    let [sending, cut_off] = lan.hosts();
    let (sender, receiver) = (sending.start(FORGETFUL), cut_off.start(FORGETFUL));
    let (mut subscriber, advisories) = (take(&receiver, ">", 2), Advisories::of(&receiver));
    publish(&sender, "A", "before\n");
    wait_until("the first message", || subscriber.stdout() == b"before\n");

    cut_off.lose(100);
    publish(&sender, "A", &numbered(LOST as usize));
    stats_when(&sender, "the sender to forget", |it| {
        let network = it.network.as_ref().unwrap();
        it.totals.published == 1 + LOST && network.backlog_bytes + network.kept_bytes == 0
    });
    cut_off.lose_nothing();

    // While the sender was silent, nobody could say how many were missing.
    let counted = wait_for("a loss with a count", || {
        let losses = advisories.on("ERROR.SYSTEM.DATALOSS.INBOUND.BCAST");
        losses.into_iter().find(|it| !it["lost"].is_null())
    });
    assert_eq!(counted["lost"], LOST);
    assert!(counted["address"].as_str().unwrap().starts_with(&sending.address.to_string()));

    publish(&sender, "A", "after\n");
    let outcome = subscriber.finish();
    assert_eq!(outcome.stdout, b"before\nafter\n");
    outcome.failure(1, &["loss: ", &format!("{LOST} messages"), &sending.address.to_string()]);
    let network = network_when(&receiver, "the count", |it| it.counts.lost_messages > 0);
    assert_eq!(network.counts.lost_messages, LOST);
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_killed_receiver_is_named_and_the_others_finish() {
    // More than the receiver had room for, so the sender cannot finish while it waits for it.
    const COUNT: usize = 100_000;
    let lan = Lan::new();
    let hosts = lan.hosts::<3>();
    let [sender, survivor, victim] = hosts.each_ref().map(|host| host.join(MULTICAST));
    let (advisories, mut greeted) = (Advisories::of(&sender), take(&victim, "HELLO", 1));
    publish(&sender, "HELLO", "hello\n");
    greeted.finish().success();
    drop(victim);

    let (mut subscriber, lines) = (take(&survivor, "A", COUNT), numbered(COUNT));
    publish(&sender, "A", &lines);
    assert!(subscriber.finish().success() == lines);

    let advisory = advisories.nth(&format!("WARN.SYSTEM.RECEIVER.ISOLATED.{}", hosts[2].hex()), 0);
    assert!(advisory["reason"].as_str().unwrap().contains("silent"), "{advisory}");
    network_when(&sender, "the status to name it", |network| {
        let mut isolated = network.peers.iter().filter(|peer| peer.isolated.is_some());
        isolated.any(|peer| peer.address == format!("{}:7310", hosts[2].address))
    });
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn a_host_is_announced_when_it_starts_and_however_it_ends() {
    let lan = Lan::new();
    let [watching, watched] = lan.hosts();
    let watcher = watching.join(MULTICAST);
    let advisories = Advisories::of(&watcher);
    let about =
        |what, index| advisories.nth(&format!("INFO.SYSTEM.HOST.{what}.{}", watched.hex()), index);
    let ends = |index, reason: &str| {
        let (start, stop) = (about("START", index), about("STOP", index));
        assert_eq!((&stop["daemon"], &stop["reason"]), (&start["daemon"], &reason.into()));
    };

    let mut node = watched.join(MULTICAST);
    let start = about("START", 0);
    assert!(start["address"].as_str().unwrap().starts_with(&watched.address.to_string()));
    node.stop(Signal::SIGTERM).success();
    ends(0, "stopped");
    assert!(advisories.on("ERROR.SYSTEM.DATALOSS.INBOUND.BCAST").is_empty());

    node.start_again();
    assert_ne!(about("START", 1)["daemon"], start["daemon"]);
    signal(node.bus_pid(), Signal::SIGKILL);
    ends(1, "replaced");
    node.stop(Signal::SIGTERM).success();
    ends(2, "stopped");

    let node = watched.start(FORGETFUL);
    about("START", 3);
    drop(node);
    ends(3, "silent");
}
