//! `tpo import` and `tpo sub --format csv`, against real nodes.

mod advice;
mod files;
mod growing;
mod vendors;

use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Node, Outcome, Process, run, signal, tpo, wait_until};

const TOPIC: &str = "--topic TRADE.{sym}";

fn node() -> Node {
    Node::start("streams: [{name: s}, {name: t}]")
}

fn sample(rows: usize) -> String {
    run(&mut tpo(&["sample", "--rows", &rows.to_string()])).success()
}

fn save(node: &Node, name: &str, text: &str) {
    std::fs::write(node.config_path().with_file_name(name), text).unwrap();
}

fn command(node: &Node, line: &str) -> std::process::Command {
    let mut command = node.command(&Vec::from_iter(line.split_whitespace()));
    command.current_dir(node.config_path().parent().unwrap());
    command
}

fn call(node: &Node, line: &str) -> Outcome {
    run(&mut command(node, line))
}

#[track_caller]
fn says(outcome: Outcome, part: &str) {
    assert!(outcome.stderr.contains(part), "{}", outcome.stderr);
    outcome.success();
}

fn stored(node: &Node, stream: &str, key: &str) -> Vec<Value> {
    let lines = call(node, &format!("sub {stream} --from earliest --until-end --format json"));
    let pick = |line| serde_json::from_str::<Value>(line).unwrap().pointer(key).unwrap().clone();
    lines.success().lines().map(pick).collect()
}

fn count(node: &Node) -> u64 {
    let last = call(node, "sub s --last 1 --until-end").success();
    last.split(' ').next().unwrap().parse().unwrap_or(0)
}

#[test]
fn a_table_comes_back_from_an_export_with_its_topics_times_and_fields() {
    let node = node();
    // Two rows share a time, and the last has no line end.
    save(
        &node,
        "a.csv",
        "time,sym,price,note\n2026-01-15 09:30:00,BRK.B,1,=A1\n2026-01-15 09:30:00,IBM,-2.5,",
    );
    says(call(&node, &format!("import s a.csv {TOPIC} --time-field TIME")), "2 new");
    let time = "2026-01-15T09:30:00.000000000Z";
    assert_eq!(
        stored(&node, "s", "/payload")[0],
        json!({"time": time, "sym": "BRK.B", "price": 1.0, "note": "=A1"})
    );
    let table = call(&node, "sub s --from earliest --until-end --format csv").success();
    let expected = format!(
        "_position,_time,_topic,time,sym,price,note,_other\n\
         1,{time},TRADE.BRK%2EB,{time},BRK.B,1.0,'=A1,\n2,{time},TRADE.IBM,{time},IBM,-2.5,,\n"
    );
    assert_eq!(table, expected);
    node.run_with_input(&["import", "t", "-"], table.as_bytes()).success();
    for key in ["/topic", "/time", "/payload"] {
        assert_eq!(stored(&node, "t", key), stored(&node, "s", key));
    }
    call(&node, "pub s A hello").success();
    says(call(&node, "sub s --from 2 --until-end --format csv"), "1 message had other fields");
    let chosen = call(&node, "sub s --from 1 --count 1 --format csv --columns note --no-escape");
    assert!(chosen.success().ends_with("BRK%2EB,=A1\n"));
    call(&node, "sub s --columns note").failure(2, &["--format csv"]);
}

#[test]
fn an_import_that_is_killed_at_random_and_run_again_leaves_each_row_once() {
    let (node, rows, mut random) = (node(), 20_000, fastrand::Rng::with_seed(1));
    save(&node, "a.csv", &sample(rows));
    let line = format!("import s a.csv {TOPIC} --dedup g");
    for with in [Signal::SIGKILL, Signal::SIGINT, Signal::SIGKILL, Signal::SIGKILL] {
        let goal = count(&node) + random.u64(1..1000);
        let mut import = Process::spawn(&mut command(&node, &format!("{line} --rate 1500")), b"");
        wait_until("some more rows", || count(&node) >= goal);
        signal(import.pid(), with);
        let outcome = import.finish();
        if with == Signal::SIGINT {
            outcome.failure(1, &["interrupted", "published before that"]);
        }
    }
    call(&node, &line).success();
    says(call(&node, &line), "0 new, 20000 duplicates");
    assert_eq!(stored(&node, "s", "/payload/seq"), Vec::from_iter((1..=rows).map(Value::from)));
}

#[test]
fn a_table_is_known_though_renamed_resaved_or_grown_and_another_is_never_taken_for_it() {
    let node = node();
    let import = |name: &str, text: &str, more: &str| {
        save(&node, name, text);
        call(&node, &format!("import s {name} {TOPIC} --dedup g {more}"))
    };
    says(import("a.csv", "sym,n\nA,1\nB,2\n", ""), "2 new");
    says(import("b.csv", "sym;n\r\nA;1\r\nB;2\r\nC;3\r\n", ""), "1 new, 2 duplicates");
    says(import("a.csv", "sym,n\nX,1\nY,2\n", ""), "2 new");
    let alike = "sym,n\nA,1\nZ,2\n";
    import("c.csv", alike, "").failure(1, &["line 3", "position 2", "--origin"]);
    says(import("c.csv", alike, "--origin c"), "2 new");
    import("d.csv", "sym,n\nD,1\n", "--origin c").failure(1, &["line 2", "differs"]);
    assert_eq!(stored(&node, "s", "/payload/sym"), ["A", "B", "C", "X", "Y", "A", "Z"]);
}

#[test]
fn ids_from_a_field_let_tables_overlap_but_not_collide() {
    let node = node();
    let pipe = |text: &str, more: &str| {
        Process::spawn(&mut command(&node, &format!("import s - {TOPIC} {more}")), text.as_bytes())
            .finish()
    };
    pipe("sym,n\nA,1\n", "--dedup g").failure(2, &["--id-field"]);
    let flags = "--dedup g --id-field n --per-topic";
    says(pipe("sym,n,p\nA,1,5\nB,1,6\nA,2,7\n", flags), "3 new");
    let outcome = pipe("sym,n,p\nA,2,7\nB,1,6\nB,2,8\n", flags);
    assert_eq!(outcome.stderr, "3 messages acknowledged: 1 new, 2 duplicates\n");
    pipe("sym,n,p\nB,1,9\n", flags).failure(1, &["differs", "--trust-ids"]);
    says(pipe("sym,n,p\nB,1,9\n", &format!("{flags} --trust-ids")), "1 duplicates");
}

#[test]
fn rows_are_compared_with_those_stored_late_and_by_their_times_too() {
    let node = node();
    let pipe = |text: &str, more: &str| {
        let line = format!("import s - --topic A --dedup g --id-field n {more}");
        Process::spawn(&mut command(&node, &line), text.as_bytes()).finish()
    };
    says(pipe("n,p\n10,1\n", ""), "1 new");
    says(pipe("n,p\n1,7\n2,8\n", ""), "2 late");
    assert!(pipe("n,p\n1,7\n2,8\n10,1\n", "").stderr.starts_with("3 messages acknowledged: 0 new"));
    pipe("n,p\n1,70\n", "").failure(1, &["position 2: p is Int(70), and was Int(7)"]);
    let timed = "n,d,t\n11,20260115,0D09:30:00\n";
    says(pipe(timed, "--time-field d+t"), "1 new");
    pipe(timed, "--time-field d+t --zone -05:00").failure(1, &["its time was 2026-01-15T09:30"]);
}

#[test]
fn a_table_is_known_though_its_first_rows_have_been_mended() {
    let (node, line) = (node(), format!("import s a.csv {TOPIC} --dedup g --rejects bad.csv"));
    let rows = |first: &str| format!("sym,n\n{}B,2\n", format!("{first},1\n").repeat(200));
    save(&node, "a.csv", &rows(""));
    says(call(&node, &line), "1 new");
    save(&node, "a.csv", &rows("A"));
    says(call(&node, &line), "200 new, 1 duplicates");
}

#[test]
fn rows_that_cannot_be_compared_are_counted() {
    let node = Node::start("streams: [{name: s, retention: {age: 1s}}]");
    save(&node, "a.csv", "sym,n\nA,1\nB,2\n");
    let line = format!("import s a.csv {TOPIC} --dedup g");
    call(&node, &line).success();
    call(&node, "stream roll s").success();
    wait_until("retention", || node.stream("s")["positions"]["min"] == 3);
    says(call(&node, &line), "2 rows were dropped as duplicates by id alone");
}

#[test]
fn a_bad_row_stops_the_import_or_is_set_aside_and_can_be_mended() {
    let node = node();
    let text = "sym,n\nA,1\n,2\nC,3\n";
    save(&node, "a.csv", text);
    let line = format!("import s a.csv {TOPIC} --dedup g");
    call(&node, &line).failure(1, &["a.csv: line 3, column 1 (sym)", "0 rows were published"]);
    call(&node, &format!("{line} --types text,int")).failure(1, &["line 3", "1 row was published"]);
    assert_eq!(count(&node), 1);
    call(&node, &format!("{line} --rejects a.csv")).failure(2, &["--rejects"]);
    says(call(&node, &format!("{line} --rejects bad.csv")), "1 row was rejected");
    let rejects = std::fs::read_to_string(node.config_path().with_file_name("bad.csv"));
    assert_eq!(rejects.unwrap(), "sym,n\n,2\n");
    save(&node, "a.csv", &text.replace(",2", "B,2"));
    says(call(&node, &line), "1 new, 2 duplicates");
    assert_eq!(stored(&node, "s", "/payload/sym"), ["A", "C", "B"]);
}

#[test]
fn a_dry_run_needs_no_node_and_checks_every_row() {
    let folder = tempfile::tempdir().unwrap();
    let dry_run = |text: &[u8]| {
        std::fs::write(folder.path().join("a.csv"), text).unwrap();
        let arguments = ["import", "s", "a.csv", "--topic", "T.{sym}", "--dry-run"];
        run(tpo(&arguments).current_dir(folder.path()))
    };
    assert_eq!(
        dry_run("sym;price\r\ncafé;1,5\r\n".as_bytes()).success(),
        "encoding: UTF-8\nformat: CSV\nseparator: semicolon (;)\nheader: line 1\n\
         decimal mark: comma\ncolumns:\n  sym: text\n  price: float\nfirst messages:\n  \
         1 T.café {\"sym\":\"café\",\"price\":1.5}\nrows: 1 good, 0 bad\n\
         tables:\n  T:\n    topic: \"T.{sym}\"\n    columns:\n      sym: symbol\n      price: float64\n"
    );
    dry_run((sample(5000) + "x,y\n").as_bytes()).failure(1, &["line 5002", "--rejects"]);
    dry_run(b"a,b\n1,2\n").failure(2, &["--topic", r#"the columns are "a", "b""#]);
}

#[test]
fn a_polish_file_is_refused_until_its_encoding_is_named() {
    let (node, polish) = (node(), b"sym,city\nA,\xa3\xf3d\x9f\n");
    let import = ["import", "s", "--topic", "T", "--encoding", "windows-1250"];
    node.run_with_input(&import[..4], polish).failure(1, &["line 2", "--encoding"]);
    node.run_with_input(&import, polish).success();
    assert_eq!(stored(&node, "s", "/payload/city"), ["Łódź"]);
}

#[test]
fn rejected_rows_keep_their_text_when_imported_with_the_same_encoding() {
    let (node, polish) = (node(), b"n,city\n1,Opole\n2x,\xa3\xf3d\x9f\n");
    let path = node.config_path().with_file_name("bad.csv");
    let import = ["import", "s", "--topic", "T", "--encoding", "windows-1250"];
    node.run_with_input(
        &[&import[..], &["--types", "n=int", "--rejects", path.to_str().unwrap()]].concat(),
        polish,
    );
    let mended = std::fs::read_to_string(path).unwrap().replace("2x", "2");
    node.run_with_input(&import, mended.as_bytes()).success();
    assert_eq!(stored(&node, "s", "/payload/city"), ["Opole", "Łódź"]);
}

#[test]
fn rows_from_a_pipe_are_published_as_they_come() {
    let (node, (reader, mut writer)) = (node(), std::io::pipe().unwrap());
    let mut import =
        Process::spawn_with(&mut command(&node, &format!("import s {TOPIC}")), Stdio::from(reader));
    for (number, text) in (1..).zip(["sym,n\nA,1\n", "B,2\nC,"]) {
        writer.write_all(text.as_bytes()).unwrap();
        wait_until("the row", || count(&node) == number);
    }
    writer.write_all(b"x\n").unwrap();
    import.finish().failure(1, &["line 4, column 2 (n)", "2 rows were published"]);
}

#[test]
fn paced_rows_are_never_early() {
    let node = node();
    save(
        &node,
        "a.csv",
        "sym,t\nA,2026-01-15 09:30:00\nB,2026-01-15 09:29:00\nC,2026-01-15 09:30:30\n",
    );
    for pace in ["--rate 4", "--time-field t --speed 60"] {
        let began = Instant::now();
        says(call(&node, &format!("import s a.csv {TOPIC} {pace}")), "3 new");
        assert!(began.elapsed() >= Duration::from_millis(500));
    }
    call(&node, &format!("import s a.csv {TOPIC} --speed 2")).failure(2, &["--time-field"]);
}
