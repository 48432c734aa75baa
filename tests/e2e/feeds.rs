//! Publishers' labels and stats, finding a message's sender, and silence.

use std::io::{Write, pipe};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Node, Process, run, signal, tpo, wait_for, wait_until};
use crate::metrics::{scrape, value, wait_for_value};
use crate::publish::ONE_STREAM;
use crate::security::site::{ROOT, Site};

fn publisher(node: &Node, name: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    wait_for(name, || {
        let all = node.stream("s")["publishers"].take();
        let is_it = |it: &&Value| it["name"].as_str().unwrap().starts_with(name) && is_ready(it);
        all.as_array().unwrap().iter().find(is_it).cloned()
    })
}

fn who(node: &Node, position: u64) -> Value {
    node.run(&["who", "s", &position.to_string(), "--json"]).success().parse().unwrap()
}

#[test]
fn each_twin_shows_its_flow_and_disagreements_and_stays_listed_once_it_has_left() {
    let node = Node::start(ONE_STREAM);
    assert_eq!(node.stream("s")["lastMessage"], Value::Null);
    let twin = ["pub", "s", "A", "--origin", "nyse", "--dedup", "g"];
    node.run_with_input(&twin, b"1\n2\n3\n4\n").success();
    let (input, mut lines) = pipe().unwrap();
    let mut second =
        Process::spawn_with(node.command(&twin).env("TPO_LABEL", "backup"), input.into());
    lines.write_all(b"1\n2\nother\n4\n").unwrap();

    let stats =
        publisher(&node, "backup", |it| it["duplicates"] == 4 && it["rate"].as_f64() > Some(0.0));
    assert_eq!(
        [&stats["stored"], &stats["disagreements"], &stats["left"]],
        [&json!(0), &json!(1), &Value::Null]
    );
    let first = publisher(&node, "tpo pub nyse[", |it| it["left"].is_string());
    assert_eq!(
        (&first["stored"], &first["lastMessage"]),
        (&json!(4), &node.stream("s")["lastMessage"])
    );
    assert!(stats["lastMessage"].as_str() > first["lastMessage"].as_str());
    let text = wait_for_value(&node, r#"tpo_stream_publishers{stream="s"}"#, 1.0);
    for (name, label, wanted) in
        [("disagreements", "backup", 1.0), ("connected", "tpo pub nyse", 0.0)]
    {
        let series = format!(r#"tpo_publisher_{name}{{stream="s",publisher="{label}",user=""}}"#);
        assert_eq!(value(&text, &series), Some(wanted), "{text}");
    }

    signal(second.pid(), Signal::SIGKILL);
    second.finish();
    publisher(&node, "backup", |it| it["left"].is_string() && it["disagreements"] == 1);
    assert_eq!(node.run(&["status"]).success().matches("  left ").count(), 2);
    for line in
        ["a publisher has connected client=\"backup\"", "left without closing client=\"backup\""]
    {
        wait_until(line, || node.stderr().contains(line));
    }
}

#[test]
fn a_position_leads_to_its_sender_in_any_segment_and_after_a_restart() {
    let mut node = Node::start(ONE_STREAM);
    let (input, mut lines) = pipe().unwrap();
    let mut command = node.command(&["pub", "s", "A", "--label", "lasting", "--dedup", "g"]);
    let mut lasting = Process::spawn_with(&mut command, input.into());
    for round in 0..3 {
        writeln!(lines, "tick").unwrap();
        wait_until("the tick", || node.stream("s")["positions"]["current"] == 3 * round + 1);
        node.run(&["pub", "s", "A", "x", "y", "--label", &format!("brief {round}")]).success();
        node.run(&["stream", "roll", "s"]).success();
    }
    drop(lines);
    lasting.finish().success();
    let last_message = node.stream("s")["lastMessage"].take();
    node.restart(Signal::SIGKILL);
    assert_eq!(node.stream("s")["lastMessage"], last_message);
    for position in 1..=9 {
        let (label, group) = match position % 3 {
            1 => ("lasting".to_owned(), json!("g")),
            _ => (format!("brief {}", (position - 1) / 3), Value::Null),
        };
        let sender = who(&node, position);
        assert_eq!((&sender["label"], &sender["group"]), (&json!(label), &group), "{position}");
        assert!(sender["address"].as_str().unwrap().starts_with("127.0.0.1:"));
    }
    node.run(&["who", "s", "10"]).failure(1, &["the log has 1 to 9"]);
    node.run(&["who", "s", "0"]).failure(2, &["from 1"]);
}

#[test]
fn only_its_own_user_or_an_operator_learns_who_sent_a_message() {
    let users = [("feed", "publish: {trades: ['>']}"), ("desk", "subscribe: {trades: ['>']}")];
    let site = Site::plain(&users);
    site.run("feed", "pub trades A x").success();
    for user in ["feed", ROOT] {
        assert!(site.run(user, "who trades 1 --json").success().contains(r#""user":"feed""#));
    }
    site.run("desk", "who trades 1").failure(1, &["monitor"]);
}

#[test]
fn a_label_stays_text_in_metrics_and_logs() {
    let mut node = Node::start(ONE_STREAM);
    node.run(&["pub", "s", "A", "x", "--label", "<b>\"} 1\nforged \\\x1b[2J"]).success();
    assert_eq!(who(&node, 1)["label"], "<b>\"} 1forged \\[2J");
    let series =
        r#"tpo_publisher_stored_messages{stream="s",publisher="<b>\"} 1forged \\[2J",user=""}"#;
    wait_until("the series", || value(&scrape(&node), series) == Some(1.0));
    let log = node.stop(Signal::SIGTERM).stderr;
    assert_eq!(log.matches(r#"client="<b>\"} 1forged \\[2J""#).count(), 2, "{log}");
}

#[test]
fn silence_is_a_fault_only_in_its_hours_and_ends_with_a_message() {
    let hour = |ahead| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(ahead)).strftime("%H:%M")
    };
    let keys = |from, until| {
        format!(
            "silence: {{after: 3s, from: '{}', until: '{}', zone: UTC}}",
            hour(from),
            hour(until)
        )
    };
    let node = Node::start(&format!(
        "streams: [{{name: s, {}}}, {{name: closed, {}}}]",
        keys(-1, 1),
        keys(2, 3)
    ));
    let text = wait_for_value(&node, r#"tpo_stream_silent{stream="s"}"#, 1.0);
    assert_eq!(value(&text, r#"tpo_stream_silent{stream="closed"}"#), Some(0.0));
    let status = node.run(&["status"]);
    assert!(
        !status.status.success()
            && String::from_utf8_lossy(&status.stdout).contains("s: silent for too long")
    );
    assert_eq!(node.health(), "200");
    wait_until("a message to end it", || {
        node.run(&["pub", "s", "A", "x"]).success();
        node.run(&["status"]).status.success()
    });
}

#[test]
fn a_silence_that_is_not_whole_is_refused_and_a_whole_one_prints_as_it_reads() {
    let folder = tempfile::tempdir().unwrap();
    let check = |yaml: &str| {
        std::fs::write(folder.path().join("ems.yaml"), yaml).unwrap();
        run(tpo(&["check", "ems.yaml"]).current_dir(&folder))
    };
    let with = |silence: &str| check(&format!("streams: [{{name: s, silence: {silence}}}]"));
    for (silence, advice) in [
        ("30s", "{after: 30s}"),
        ("{zone: UTC}", "needs \"after\""),
        ("{after: 1s, from: '09:30', zone: UTC}", "\"until\""),
        ("{after: 8h, from: '09:30', until: '16:00', zone: UTC}", "never reach"),
        ("{after: 1s, days: [mon]}", "\"zone\""),
        ("{after: 1s, days: [monday], zone: UTC}", "mon, tue"),
    ] {
        with(silence).failure(2, &["ems.yaml:1", advice]);
    }
    let shown = with("{after: 90s, days: [Fri, mon], zone: Asia/Tokyo}").success();
    assert!(shown.contains("days: [mon, fri]") && check(&shown).success() == shown, "{shown}");
}
