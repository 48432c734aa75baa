//! A stream's directory, ledgers, entries in JetStream, and `ems.yaml`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::*;
use crate::harness::Process;
use crate::replicas::nats::Nats;

#[test]
fn the_log_is_whole_and_has_every_kind_of_record() {
    run(tpo(&["log", "verify"]).arg(fixture("v1/stream"))).success();
    let dump = run(tpo(&["log", "dump", "--format", "json"]).arg(fixture("v1/stream"))).success();
    let lines = dump.lines().map(|it| it.parse::<Value>().unwrap());
    let kinds = BTreeSet::from_iter(lines.filter_map(|it| it["kind"].as_str().map(String::from)));
    assert_eq!(
        Vec::from_iter(kinds),
        ["batch", "change", "end", "hole", "mark", "roll", "snapshot"]
    );
}

#[test]
fn the_stream_has_its_messages_watermarks_and_names_and_goes_on() {
    for has_checkpoint in [true, false] {
        let mut node = released_node();
        if !has_checkpoint {
            node.stop(Signal::SIGTERM);
            fs::remove_file(node.log_path("s").join("checkpoint")).unwrap();
            node.start_again();
        }
        for route in [&[][..], &["--no-direct"]] {
            let replay = node.run(&[&REPLAY, route].concat());
            assert_prints(str::from_utf8(&replay.stdout).unwrap(), "v1/stream.jsonl");
            replay.failure(1, &["gap:", "roll:"]);
        }
        assert_prints(&node.run(&["dedup", "ls", "s", "--json"]).success(), "v1/groups.json");
        assert_prints(&node.run(&["cursor", "ls", "s", "--json"]).success(), "v1/names.json");
        // Of these ids, 2 is stored, and 3 and 4 were skipped.
        let twin =
            node.run(&["pub", "s", "A", "2", "3", "4", "--dedup", "feed", "--first-id", "2"]);
        assert!(twin.stderr.contains("2 new, 1 duplicates"), "{}", twin.stderr);
        let rest = node.run(&["sub", "s", "--name", "rdb", "--until-end", "--format", "raw"]);
        assert_eq!(rest.success(), "last\n3\n4\n");
    }
}

#[test]
fn the_ledgers_deliver_what_was_owed_and_nothing_that_was_confirmed() {
    let (node, folder) = (Node::start("bus: {listen: 0}"), tempfile::tempdir().unwrap());
    for name in ["sender", "listener"] {
        copy(&format!("v1/{name}"), &folder.path().join(name));
    }
    let start = |line: &str| {
        let mut command = node.command(&Vec::from_iter(line.split(' ')));
        Process::spawn(command.current_dir(&folder), b"")
    };
    let mut listener = start("bus sub --certified gate --ledger listener --count 3 --format raw");
    start("bus pub ORDER five --certified desk --ledger sender").finish().success();
    assert_eq!(listener.finish().success(), "three\nfour\nfive\n");
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_takes_over_from_the_entries_and_the_lease_in_jetstream() {
    let nats = Nats::start(1, "");
    let servers =
        format!("jetstream: {{servers: {:?}, allowUnsynced: true, lease: 1s}}", nats.addresses());
    nats.ask(async |jetstream| {
        for (subject, bytes) in recording("jetstream.hex") {
            let (name, subjects, max_messages_per_subject) = match &*subject {
                "tpo.s" => ("tpo_s".into(), vec!["tpo.s".into()], 0),
                _ => ("KV_tpo_s".into(), vec!["$KV.tpo_s.>".into()], 1),
            };
            let config = async_nats::jetstream::stream::Config {
                name,
                subjects,
                max_messages_per_subject,
                ..Default::default()
            };
            jetstream.get_or_create_stream(config).await.unwrap();
            jetstream.publish(subject, bytes.into()).await.unwrap().await.unwrap();
        }
    });
    let node = Node::start(&format!("{servers}\nstreams: [{{name: s, replicas: 1}}]"));
    node.wait_for_state("s", "running");
    assert_prints(str::from_utf8(&node.run(&REPLAY).stdout).unwrap(), "v1/stream.jsonl");
}

#[test]
fn a_file_with_every_setting_is_valid_once_its_network_has_the_key_that_it_is_told_to_add() {
    let folder = tempfile::tempdir().unwrap();
    run(tpo(&["init", "--secure"]).arg(folder.path())).success();
    let group = nix::unistd::Gid::effective().to_string();
    let check = |yaml: &str| {
        fs::write(folder.path().join("ems.yaml"), yaml.replace("GROUP", &group)).unwrap();
        run(tpo(&["check", "--other-host", "ems.yaml"]).current_dir(&folder))
    };
    check(&text("v1/ems.yaml")).failure(2, &["add `keyFile: bus.key`"]);
    let shown =
        check(&text("v1/ems.yaml").replace("service:", "keyFile: bus.key, service:")).success();
    assert!(shown.contains("bufferPurgeRatio: 0.5"), "{shown}");
}

#[test]
fn the_stream_takes_a_table_on_topics_that_it_has_and_serves_its_messages_unchanged() {
    let mut node = released_node();
    node.rewrite(
        "streams: [{name: s, tables: {TRADE: {columns: {sym: symbol, price: 'decimal(9,2)'}}}}]",
    );
    node.run(&["reload"]).success();
    let replay = node.run(&REPLAY).stdout;
    assert_prints(str::from_utf8(&replay).unwrap(), "v1/stream.jsonl");
    node.run(&["pub", "s", "TRADE.IBM", "--json", r#"{"price": 1.5}"#]).success();
    node.restart(Signal::SIGKILL);
    for route in [&[][..], &["--no-direct"]] {
        let all = node.run(&[&REPLAY, route].concat()).stdout;
        let row: Value = serde_json::from_slice(all.strip_prefix(&*replay).unwrap()).unwrap();
        assert_eq!(row["payload"], serde_json::json!({"sym": "IBM", "price": "1.50"}));
    }
    for file in fs::read_dir(fixture("v1/stream")).unwrap().flatten() {
        let now = fs::read(node.log_path("s").join(file.file_name())).unwrap_or_default();
        let is_segment = file.path().extension() == Some("log".as_ref());
        assert!(!is_segment || now.starts_with(&fs::read(file.path()).unwrap()));
    }
}
