//! Programs that are refused, misbehave or stall.

use std::fs;

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tp_proto::bus::stats::ClientStats;
use tp_rendezvous::message::{Kind, MAX_BYTES, MAX_DEPTH};
use tp_rendezvous::test_client;
use tp_rendezvous::writer::Writer;

use super::program::{Program, envelope};
use super::{listener_when, start};
use crate::bus::grants::write_secret;
use crate::bus::programs::stats_when;
use crate::harness::{Node, run, signal, tpo, wait_until};

fn nest(writer: &mut Writer<'_>, depth: usize) {
    if depth > 0 {
        nest(&mut writer.message("m", None), depth - 1);
    }
}

#[test]
fn a_fault_ends_only_its_own_connection_after_the_messages_before_it_and_is_logged() {
    let (node, _) = start();
    let mut listener = Program::connect(&node);
    listener.listen("A");
    let too_large = [(MAX_BYTES as u32 + 1).to_be_bytes(), *b"\x99\x55\xee\xaa"].concat();
    for (bytes, reason) in [
        (too_large, "over the limit of 16777216"),
        (envelope("A", None, |it| nest(it, MAX_DEPTH)), "nested more than 64 deep"),
        (b"\0\0\0\x09\x99\x55\xee\xaa\x05".to_vec(), "a field is cut short"),
        (b"not a message".to_vec(), "magic number"),
    ] {
        let mut program = Program::connect(&node);
        program.write(&[envelope("A", None, |it| _ = it.string("DATA", reason)), bytes].concat());
        program.expect_close();
        assert_eq!(listener.next().text("DATA"), reason);
        let is_logged = |line: &str| line.contains(reason) && line.contains(&program.session);
        wait_until(reason, || node.stderr().lines().any(is_logged));
    }
    listener_when(&node, "the count", |it| (it.failed_connections, it.sessions) == (4, 1));
}

#[test]
fn another_service_and_a_session_that_is_taken_are_refused() {
    let (node, _) = start();
    let (mut first, [mut other, mut twin]) =
        (Program::connect(&node), [(); 2].map(|()| Program::unopened(&node)));
    let refusal = other.ask_for("7501");
    assert_eq!(test_client::data_field(&refusal, "error").unwrap().data, [0, 0, 0, 18]);
    other.expect_close();
    twin.ask_for("7500");
    twin.write(&test_client::init("twin", "7500", Some(&first.session)));
    twin.expect_close();
    first.sync();
    for reason in ["asks for the service \"7501\"", "is connected already"] {
        wait_until(reason, || node.stderr().contains(reason));
    }
}

#[test]
fn the_largest_message_passes_and_a_sender_that_leaves_at_once_loses_nothing() {
    let (node, _) = start();
    let (mut listener, mut sender) = (Program::connect(&node), Program::connect(&node));
    listener.listen("A");
    let sized = |size| envelope("A", None, |it| _ = it.put("x", Kind::OPAQUE, &vec![7; size]));
    let overhead = sized(30_000).len() - 30_000;
    let all = [5000, 200_000, MAX_BYTES - overhead, 0].map(sized);
    let sent = all.concat();
    let sending = std::thread::spawn(move || sender.write(&sent));
    for bytes in all {
        assert!(listener.next().bytes == bytes);
    }
    sending.join().unwrap();
}

#[test]
fn a_stalled_listener_is_told_exactly_what_it_lost_and_the_daemon_keeps_its_bound() {
    let (node, _) = start();
    let [mut stalled, mut sender] = [(); 2].map(|()| Program::connect(&node));
    stalled.listen("A");
    for (size, count) in [(1000, 200_000), (300_000, 700)] {
        let padding = vec![0; size];
        for number in 0..count {
            let fill =
                |it: &mut Writer<'_>| _ = it.int("n", number).put("x", Kind::OPAQUE, &padding);
            sender.write(&envelope("A", None, fill));
        }
        sender.sync();
        let (mut next, mut dropped) = (0, 0);
        while next < count as u64 {
            let received = stalled.next();
            if received.subject == "A" {
                assert_eq!(received.number("n"), next);
                next += 1;
            } else {
                assert_eq!(received.subject, "_RV.ERROR.SYSTEM.CLIENT.SLOWCONSUMER");
                (next, dropped) =
                    (next + received.number("dropped"), dropped + received.number("dropped"));
            }
        }
        assert!(dropped > count as u64 / 2, "{dropped}");
    }
    // One more was its own, to learn that its listen was in effect.
    let is_counted = |it: &ClientStats| it.delivered + it.dropped == 200_701;
    stats_when(&node, "the counts", |it| it.clients.iter().any(is_counted));
    let status = fs::read_to_string(format!("/proc/{}/status", node.bus_pid())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<u64>().unwrap() < 96 << 10, "{peak} KiB, of 400 MB sent");
}

#[test]
fn programs_have_their_users_grant_and_lose_it_at_a_reload() {
    let files = TempDir::new().unwrap();
    let token = |name: &str| format!("{name}-0123456789abcdef");
    let [root, legacy] = ["root", "legacy"].map(|name| {
        write_secret(&files.path().join(name), &token(name));
        files.path().join(name)
    });
    let yaml = |subjects: &str| {
        format!(
            "bus: {{listen: 0, rendezvous: {{listen: 0, user: legacy}}}}\nusers:\n\
             - {{name: root, tokenFile: {root:?}, admin: true}}\n\
             - {{name: legacy, tokenFile: {legacy:?}, bus: {{publish: {subjects}, subscribe: [A.B, _RVFT.>]}}}}"
        )
    };
    let signed = vec![("TPO_TOKEN", token("root"))];
    let node = Node::launch_closed(&yaml("[A.>, _RVFT.>]"), tpo(&[]), signed.clone());
    let mut program = Program::connect(&node);
    ["A.*", "_RVFT.>", "_RV.>"].into_iter().for_each(|it| program.listen(it));
    let _unannounced = Program::connect(&node);
    ["A.C", "A.B", "_RVFT.START.g", "_RVCM.X"]
        .into_iter()
        .for_each(|it| program.send(it, None, ""));
    let mut got = [(); 3].map(|()| program.next().subject);
    got.sort();
    assert_eq!(got, ["A.B", "_RV.ERROR.SYSTEM.CLIENT.ILLEGAL_PUBLISH", "_RVFT.START.g"]);
    program.write(&test_client::listen("L", "B"));
    let reason = program.expect("_RV.ERROR.SYSTEM.CLIENT.ILLEGAL_LISTEN").text("ADV_DESC");
    assert!(reason.contains("user \"legacy\" may not subscribe"), "{reason}");

    node.rewrite(&yaml("[B]"));
    run(node.command(&["reload"]).envs(signed)).success();
    program.expect_close();
}

#[test]
fn a_daemon_that_stops_first_sends_what_it_holds_even_to_a_program_that_is_sending() {
    let (node, _) = start();
    let [mut listener, mut sender] = [(); 2].map(|()| Program::connect(&node));
    listener.listen("A");
    let last = envelope("A", None, |it| _ = it.put("x", Kind::OPAQUE, &[0; 900]));
    sender.write(&last.repeat(1000));
    sender.sync();
    signal(node.pid(), Signal::SIGTERM);
    sender.expect_close();
    listener.send("HEARTBEAT", None, "");
    (0..1000).for_each(|_| assert!(listener.next().bytes == last));
    listener.expect_close();
}
