//! Declaring tables in `ems.yaml` or a q file, changing them, and keeping them through damage.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use super::*;
use crate::harness::{run, tpo, wait_until};

fn publish(node: &Node, row: &str) {
    node.run(&["pub", "s", "trade.F", "--json", row]).success();
}

#[test]
fn a_q_file_gives_tables_that_check_prints_as_a_file_with_the_same_meaning() {
    let node = Node::start("streams: []");
    let folder = node.config_path().parent().unwrap().to_owned();
    let script = b"/ caf\xe9\r\ntrade:([]time:`timespan$();sym:`g#`symbol$();\r\n  price:`real$();cond:())\r\n";
    fs::write(folder.join("sym.q"), script).unwrap();
    reload(&node, "streams: [{name: s, tables: sym.q}]");
    let column = |name, kind| json!({"name": name, "type": kind});
    let columns = [
        column("time", "timespan"),
        column("sym", "symbol"),
        column("price", "float32"),
        column("cond", "any"),
    ];
    let listed: serde_json::Value = node.run(&["tables", "s", "--json"]).success().parse().unwrap();
    assert_eq!(
        listed,
        json!({"tables": [{"name": "trade", "topic": "trade.{sym}", "columns": columns}]})
    );
    publish(&node, r#"{"time": "09:30:00.5", "price": 0.1, "cond": "N"}"#);

    let check = || run(tpo(&["check"]).arg(node.config_path()));
    fs::write(node.config_path(), check().success()).unwrap();
    assert!(check().success().contains("        qTypes:\n          time: n\n"));
    assert!(node.run(&["reload"]).success().contains("nothing has changed"));

    fs::write(folder.join("sym.q"), [&script[..], b"upd:insert\n"].concat()).unwrap();
    node.rewrite("streams: [{name: s, tables: sym.q}]");
    check().failure(2, &["ems.yaml:1:", "sym.q, line 4: found insert"]);
}

#[test]
fn a_bad_declaration_is_refused_by_its_line() {
    let folder = tempfile::tempdir().unwrap();
    for (table, line, fault) in [
        ("columns:\n          a: flaot", 6, "write bool, int8"),
        ("columns: {a: decimal(18,4)}", 5, "in quotes"),
        ("column: {a: bool}", 5, "did you mean \"columns\""),
        ("topic: t", 4, "give it \"columns\""),
        ("columns: {a: bool, a: text}", 5, "given twice"),
        ("{topic: 't.{b}', columns: {a: bool}}", 4, "no such column"),
        ("{topic: u, columns: {a: bool}}\n      u: {columns: {a: bool}}", 6, "would share topics"),
        ("{columns: {a: bool}, qTypes: {a: j}}", 5, "stored as bool"),
    ] {
        let text = format!("streams:\n  - name: s\n    tables:\n      t:\n        {table}\n");
        fs::write(folder.path().join("ems.yaml"), text).unwrap();
        let outcome = run(tpo(&["check", "ems.yaml"]).current_dir(&folder));
        outcome.failure(2, &[&format!("ems.yaml:{line}:"), fault]);
    }
}

#[test]
fn a_table_changes_freely_only_while_the_log_has_none_of_its_rows() {
    let retention = "segmentSize: 4KiB, retention: {size: 16KiB}";
    let mut node = Node::start(&yaml("sym: symbol, a: text", retention));
    reload(&node, &yaml("sym: symbol, a: int8", retention));
    publish(&node, r#"{"a": 1}"#);
    let (pid, retyped) = (node.worker_pid("s"), yaml("sym: symbol, a: int16", retention));
    for (changed, fault) in [
        (&*retyped, r#""a" (int8) cannot become "a" (int16)"#),
        (&yaml("sym: symbol", retention), "cannot be removed"),
        (&yaml("sym: symbol, b: bool, a: int8", retention), "cannot become"),
        ("streams: [{name: s}]", "cannot be removed"),
    ] {
        node.rewrite(changed);
        node.run(&["reload"])
            .failure(2, &["\"trade\" has rows", fault, "another name", "goes on as it was"]);
        assert!(run(tpo(&["check"]).arg(node.config_path())).stderr.contains(fault));
    }
    assert_eq!(node.worker_pid("s"), pid);

    // A file that lacks the table still serves it, and one that contradicts it does not start.
    node.restart(Signal::SIGKILL);
    assert_eq!(payloads(&node, "s"), [r#"{"sym":"F","a":1}"#]);
    node.stop(Signal::SIGTERM);
    node.rewrite(&retyped);
    node.spawn_again(tpo(&[]));
    assert!(
        node.wait_for_state("s", "failed")["lastError"].as_str().unwrap().contains("cannot become")
    );
    reload(&node, &yaml("sym: symbol, a: int8", retention));

    wait_until("retention to remove the row", || {
        node.run(&["pub", "s", "filler", &"x".repeat(4000)]).success();
        node.stream("s")["positions"]["min"].as_u64() > Some(1)
    });
    node.rewrite(&retyped);
    wait_until("the files to go", || node.run(&["reload"]).status.success());
    publish(&node, r#"{"a": 1000}"#);
}

#[test]
fn a_repair_finds_the_tables_that_a_lost_snapshot_declared_and_a_dump_shows_the_rows() {
    let mut node = Node::start(&yaml("sym: symbol, a: text", ""));
    let long = format!(r#"{{"a":"{}"}}"#, "x".repeat(2000));
    publish(&node, &long);
    publish(&node, r#"{"a": "kept"}"#);
    node.stop(Signal::SIGTERM);
    let path = node.log_path("s").join("0000000002-00000000000000000001.log");
    let mut bytes = fs::read(&path).unwrap();
    assert_eq!(bytes[12], 2, "the version of a segment with rows");
    bytes[..1024].fill(0);
    fs::write(&path, bytes).unwrap();
    let log = |verb| run(tpo(&["log", verb]).arg(node.log_path("s")));
    assert!(!log("verify").status.success());
    log("repair").success();
    let dump = log("dump").success();
    assert!(dump.contains(r#"trade on trade.{sym} {"sym": "symbol", "a": "text"}"#), "{dump}");
    assert!(dump.contains(r#""a":"kept""#), "{dump}");
    node.start_again();
    let rest = node.run(&["sub", "s", "--from", "2", "--until-end"]).success();
    assert!(rest.ends_with("{\"sym\":\"F\",\"a\":\"kept\"}\n"), "{rest}");
}
