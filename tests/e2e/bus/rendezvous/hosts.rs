//! Rendezvous programs on several hosts, and on both sides of a route.

use nix::sys::signal::Signal;
use tp_rendezvous::test_client;

use super::messages::every_type;
use super::program::{Program, Style, envelope};
use super::{LISTENER, listener_when};
use crate::bus::lan::{Lan, MULTICAST};
use crate::bus::programs::{listening, network_when};
use crate::bus::routes::{route_endpoint, wait_for_wants};
use crate::harness::{Node, Process, signal, wait_until};

/// Sends a message, requests of each kind, and a heartbeat of fault tolerance between two nodes.
fn exchange([near, far]: [&Node; 2], [asker, replier]: [&mut Program; 2], settle: impl Fn()) {
    ["T", "RV", "_RVFT.*.g"].into_iter().for_each(|it| replier.listen(it));
    let _native = listening(far, &["reply", "NATIVE", "pong"]);
    settle();
    let (bytes, inbox) = (every_type("T").0, asker.inbox(5));
    asker.write(&bytes);
    assert_eq!(replier.next().bytes, bytes);
    asker.send("RV", Some(&inbox), "a");
    replier.answer("!");
    assert_eq!(asker.expect(&inbox).text("DATA"), "a!");
    asker.send("NATIVE", Some(&inbox), "b");
    assert_eq!(asker.expect(&inbox).text("DATA"), "pong");
    let mut request =
        Process::spawn(&mut near.command(&["bus", "request", "RV", "c", "--format", "json"]), b"");
    replier.answer("!");
    assert!(request.finish().success().contains("c!"));
    asker.send("_RVFT.ACTIVE_HB.g", Some(&inbox), "d");
    replier.answer("!");
    assert_eq!(asker.expect(&inbox).text("DATA"), "d!");
}

#[test]
#[ignore = "needs iproute2, nftables and util-linux"]
fn programs_on_two_hosts_exchange_everything_and_hear_of_hosts_listens_and_losses() {
    let lan = Lan::new();
    let hosts = lan.hosts::<2>();
    let keys = format!("network: '{MULTICAST}', reliability: 2s, {LISTENER}");
    let near = hosts[0].start(&keys);
    let [mut asker, mut watcher, quiet] =
        [(); 3].map(|()| Program::connect_on(&hosts[0], &near, Style::Version6));
    [
        "_RV.INFO.SYSTEM.HOST.START.>",
        "_RV.INFO.SYSTEM.HOST.STOP.>",
        "_RV.INFO.SYSTEM.LISTEN.START.T",
    ]
    .into_iter()
    .for_each(|it| watcher.listen(it));
    let far = hosts[1].start(&keys);
    let started = watcher.expect(&format!("_RV.INFO.SYSTEM.HOST.START.{}", hosts[1].hex()));
    assert_eq!(started.text("hostaddr"), hosts[1].address.to_string());
    network_when(&far, "the other host", |it| it.peers.len() == 1);

    // This session began before the far daemon did, and has sent nothing.
    let (mut quiet, mut replier) = (quiet, Program::connect_on(&hosts[1], &far, Style::Version5));
    wait_until("the session to be known", || {
        replier.send(&quiet.inbox(2), None, "found");
        // A reply subject puts this in a later batch, so it follows any advisory of that one's loss.
        replier.send(&replier.inbox(1), Some(&replier.inbox(1)), "");
        let is_known = replier.next().subject == replier.inbox(1);
        if !is_known {
            replier.next();
        }
        is_known
    });
    assert_eq!(quiet.next().text("DATA"), "found");

    exchange([&near, &far], [&mut asker, &mut replier], || {});
    assert_eq!(watcher.expect("_RV.INFO.SYSTEM.LISTEN.START.T").text("id"), replier.session);
    hosts[0].cut_off();
    signal(far.bus_pid(), Signal::SIGSTOP);
    let loss = asker.expect("_RV.ERROR.SYSTEM.DATALOSS.INBOUND.BCAST");
    assert_eq!(loss.text("host"), hosts[1].address.to_string());
    let stopped = format!("_RV.INFO.SYSTEM.HOST.STOP.{}", hosts[1].hex());
    wait_until("the host's end", || watcher.next().subject == stopped);
    signal(far.bus_pid(), Signal::SIGCONT);
}

#[test]
fn a_route_carries_messages_and_replies_and_of_the_reserved_subjects_only_those_that_it_lists() {
    let start = |routes: &str| {
        Node::start(&format!("bus: {{listen: 0, {LISTENER}, routes: {{{routes}}}}}"))
    };
    let link = "import: ['>', '_RVFT.*.g', '_RVD.>'], export: ['>', '_RVFT.*.g', '_RVD.>']";
    let far = start(&format!("listen: 0, {link}"));
    let near = start(&format!("neighbours: [{{address: '{}', {link}}}]", route_endpoint(&far)));
    let [mut asker, mut watcher] = [(); 2].map(|()| Program::connect(&near));
    let mut replier = Program::connect(&far);
    watcher.listen("_RV.INFO.SYSTEM.LISTEN.START.RV");
    wait_for_wants(&far, 1, 1);
    replier.listen("_RVCM.>");
    exchange([&near, &far], [&mut asker, &mut replier], || wait_for_wants(&near, 1, 4));
    assert_eq!(watcher.expect("_RV.INFO.SYSTEM.LISTEN.START.RV").text("id"), replier.session);

    // Both have a reserved subject last, which must not be taken for a control message's.
    let subjects = ["_RVCM.X", "T", "_RVFT.STOP.h", "UNWANTED", "_RVFT.STOP.g"];
    asker.write(&subjects.map(|it| envelope(it, None, |_| {})).concat());
    assert_eq!([(); 2].map(|()| replier.next().subject), ["T", "_RVFT.STOP.g"]);

    // A name that is known from the other site is taken, and its owner keeps it when it reconnects.
    let session = asker.session.clone();
    let mut impostor = Program::unopened(&far);
    impostor.ask_for("7500");
    impostor.write(&test_client::init("impostor", "7500", Some(&session)));
    impostor.expect_close();
    drop(asker);
    listener_when(&near, "its end", |it| it.sessions == 1);
    let mut again = Program::unopened(&near);
    again.ask_for("7500");
    let mut again = again.join(session);
    replier.send(&again.inbox(9), None, "found");
    assert_eq!(again.next().text("DATA"), "found");
}
