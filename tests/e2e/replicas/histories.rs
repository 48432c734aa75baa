//! Logs that are older, longer or other than JetStream's.

use super::nats::{Nats, Valve};
use super::*;
use crate::harness::run;

const ALONE: &str = "streams: [{name: s, segmentSize: 256KiB}]";

#[test]
#[ignore = "needs nats-server"]
fn an_upload_resumes_keeps_positions_and_id_and_can_be_undone() {
    // Small entries make it long, and put every batch in chunks.
    let nats = Nats::start(1, "max_payload: 1024");
    let (valve, mut first) = (Valve::before(&nats.addresses()), Node::start(ALONE));
    publish(&first, 1..=60_000);
    let id = first.stream("s")["streamId"].clone();
    first.rewrite(&yaml(&valve.addresses, ""));
    signal(first.pid(), Signal::SIGHUP);
    nats.ask(async |it| {
        while !it.get_stream("tpo_s").await.is_ok_and(|it| it.cached_info().state.messages > 1500) {
        }
    });
    valve.set_shut(true);
    wait_until("the progress", || {
        first.stream("s")["replica"]["upload"]["doneBytes"].as_u64() > Some(0)
    });
    first.stop(Signal::SIGTERM);
    let second = Node::spawn(&yaml(&nats.addresses(), ""));
    wait_until("the refusal", || {
        second.stream("s")["lastError"].as_str().is_some_and(|it| it.contains("only a part"))
    });
    valve.set_shut(false);
    first.start_again();
    assert_eq!(first.wait_for_state("s", "running")["streamId"], id);
    publish(&first, 60_001..=60_010);
    wait_for_copy(&first, &second);
    let bytes =
        nats.ask(async |it| it.get_stream("tpo_s").await.unwrap().cached_info().state.bytes);
    assert!(bytes < 3 * first.stream("s")["logBytes"].as_u64().unwrap() / 2, "it began again");

    reload(&second, ALONE);
    assert!(stored(&second) == lines(1..=60_010));
    run(crate::harness::tpo(&["log", "verify"]).arg(second.log_path("s"))).success();
}

#[test]
#[ignore = "needs nats-server"]
fn a_log_with_another_history_is_refused_and_left_alone() {
    let nats = Nats::start(1, "");
    let replicated = yaml(&nats.addresses(), "");
    let (leader, stray, stranger) =
        (Node::start(&replicated), Node::start(&replicated), Node::start(ALONE));
    publish(&leader, 1..=5);
    wait_for_copy(&leader, &stray);
    reload(&stray, ALONE);
    publish(&stray, 100..=120);
    publish(&leader, 6..=9);
    for node in [&stray, &stranger] {
        node.run(&["stream", "stop", "s"]).success();
        reload(node, &replicated);
        let before = segments(node);
        node.run(&["stream", "start", "s"]).failure(1, &["another history", "left alone"]);
        assert!(segments(node) == before);
    }
    assert_eq!(stored(&leader), lines(1..=9));
}

#[test]
#[ignore = "needs nats-server"]
fn a_forks_error_names_the_positions_that_only_this_log_has_and_saves_them() {
    let mut nats = Nats::start(1, "");
    let [old, heir] = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), "")));
    publish(&old, 1..=5);
    wait_for_copy(&old, &heir);
    heir.run(&["stream", "stop", "s"]).success();
    // A power cut takes NATS back to what it had synced, while the standby is behind.
    nats.kill(0);
    let synced = nats.store(0).with_extension("old");
    run(std::process::Command::new("cp").arg("-r").arg(nats.store(0)).arg(&synced)).success();
    nats.restart(0);
    (6..=9).for_each(|it| publish(&old, it..=it));
    old.run(&["stream", "stop", "s"]).success();
    nats.kill(0);
    fs::remove_dir_all(nats.store(0)).unwrap();
    fs::rename(&synced, nats.store(0)).unwrap();
    nats.restart(0);
    heir.run(&["stream", "start", "s"]).success();
    publish(&heir, 106..=107);

    old.run(&["stream", "start", "s"]);
    let failed = old.wait_for_state("s", "failed");
    let error = failed["lastError"].as_str().unwrap();
    assert!(error.contains("Positions 6 to 9 are only in this log"), "{error}");
    let command = error.split("`tpo ").nth(1).unwrap().split(" > ").next().unwrap();
    let saved = run(&mut crate::harness::tpo(&Vec::from_iter(command.split(' ')))).success();
    let is_saved = |number| saved.contains(lines(number..=number).trim());
    assert!((6..=9).all(is_saved) && !is_saved(5), "{saved}");
}

#[test]
#[ignore = "needs nats-server"]
fn a_jetstream_that_has_gone_backwards_is_refilled_from_the_longest_log() {
    let mut nats = Nats::start(1, "");
    let [short, long] = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), "")));
    publish(&short, 1..=5);
    short.run(&["stream", "stop", "s"]).success();
    long.wait_for_state("s", "running");
    nats.kill(0);
    let backup = nats.store(0).with_extension("old");
    run(std::process::Command::new("cp").arg("-r").arg(nats.store(0)).arg(&backup)).success();
    nats.restart(0);
    publish(&long, 6..=9);
    for (is_wiped, last) in [(false, 10), (true, 11)] {
        nats.kill(0);
        fs::remove_dir_all(nats.store(0)).unwrap();
        if !is_wiped {
            fs::rename(&backup, nats.store(0)).unwrap();
        }
        nats.restart(0);
        publish(&long, last..=last);
        assert_eq!(stored(&long), lines(1..=last));
    }
    // With JetStream wiped again, the shorter log is ready first.
    long.run(&["stream", "stop", "s"]).success();
    nats.ask(async |it| it.delete_stream("tpo_s").await.unwrap());
    let mut starting = Process::spawn(&mut short.command(&["stream", "start", "s"]), b"");
    nats.ask(async |it| while it.get_stream("tpo_s").await.is_err() {});
    long.run(&["stream", "start", "s"]);
    starting.finish();
    long.wait_for_state("s", "running");
    assert_eq!(stored(&long), lines(1..=11));
    wait_for_copy(&long, &short);
}

#[test]
#[ignore = "needs nats-server"]
fn retention_trims_jetstream_and_new_and_old_standbys_start_from_its_snapshot() {
    let nats = Nats::start(1, "");
    let yaml = yaml(&nats.addresses(), "retention: {size: 2MiB}");
    let [leader, absent] = [(); 2].map(|()| Node::start(&yaml));
    leader.run(&["pub", "s", "A", "x", "--dedup", "g"]).success();
    wait_for_copy(&leader, &absent);
    absent.run(&["stream", "stop", "s"]).success();
    publish(&leader, 1..=100_000);
    wait_until("JetStream to be trimmed", || {
        nats.ask(async |it| it.get_stream("tpo_s").await.unwrap().cached_info().state.bytes)
            < 3 << 20
    });
    let fresh = Node::start(&yaml);
    absent.run(&["stream", "start", "s"]).success();
    publish(&leader, 100_001..=120_000);
    [&absent, &fresh].into_iter().for_each(|it| wait_for_copy(&leader, it));
    for node in [&absent, &leader] {
        node.run(&["stream", "stop", "s"]).success();
    }
    assert!(stored(&fresh).ends_with(&lines(119_000..=120_000)));
    assert!(
        fresh.run(&["pub", "s", "A", "x", "--dedup", "g"]).stderr.contains("0 new, 1 duplicates")
    );
}

#[test]
#[ignore = "needs nats-server"]
fn a_message_of_many_entries_is_copied_whole_and_strays_among_the_entries_are_passed_over() {
    let nats = Nats::start(1, "");
    let [leader, standby] = [(); 2].map(|()| Node::start(&yaml(&nats.addresses(), "")));
    nats.ask(async |it| it.publish("tpo.s", "a stray".into()).await.unwrap().await.unwrap());
    let large = "x".repeat(15 << 20) + "\n";
    leader.run_with_input(&["pub", "s", "A"], large.as_bytes()).success();
    leader.run(&["stream", "stop", "s"]).success();
    assert!(stored(&standby) == large);
}

#[test]
#[ignore = "needs nats-server"]
fn an_idle_worker_refills_a_deleted_stream_before_a_shorter_standby_can() {
    let nats = Nats::start(1, "");
    let yaml = yaml(&nats.addresses(), "").replace("2s", "10m");
    let [long, short] = [(); 2].map(|()| Node::start(&yaml));
    publish(&long, 1..=5);
    wait_for_copy(&long, &short);
    short.run(&["stream", "stop", "s"]).success();
    publish(&long, 6..=9);
    nats.ask(async |it| it.delete_stream("tpo_s").await.unwrap());
    short.run(&["stream", "start", "s"]);
    wait_for_copy(&long, &short);
    assert_eq!(stored(&long), lines(1..=9));
}

#[test]
#[ignore = "needs nats-server"]
fn only_a_node_with_retention_gives_up_what_another_has_expired() {
    let nats = Nats::start(1, "");
    let leader = Node::start(&yaml(&nats.addresses(), "retention: {size: 2MiB}"));
    let [keeper, heir, absent] =
        ["", "", "retention: {size: 2MiB}"].map(|keys| Node::start(&yaml(&nats.addresses(), keys)));
    publish(&leader, 1..=5);
    for node in [&keeper, &absent] {
        wait_for_copy(&leader, node);
        node.run(&["stream", "stop", "s"]).success();
    }
    let before = segments(&keeper);
    publish(&leader, 6..=100_000);
    wait_until("JetStream to be trimmed", || {
        nats.ask(async |it| it.get_stream("tpo_s").await.unwrap().cached_info().state.bytes)
            < 3 << 20
    });
    wait_until("the copy", || heir.stream("s")["positions"]["current"] == 100_000);
    leader.run(&["stream", "stop", "s"]).success();
    publish(&heir, 100_001..=100_001);
    absent.run(&["stream", "start", "s"]).success();
    wait_until("the copy", || absent.stream("s")["positions"]["current"] == 100_001);
    keeper.run(&["stream", "start", "s"]);
    keeper.wait_for_state("s", "failed");
    assert!(segments(&keeper) == before);
}
