//! `tpo import --format kdb` and `tpo sub --format kdb`.

use std::fs;

use super::*;
use crate::harness::{Outcome, Process};

const HOUR: i64 = 3_600_000_000_000;

fn log() -> Vec<u8> {
    let record = |table, data| list([symbol("upd"), symbol(table), data]);
    let columns = list([vector(16, [HOUR.to_le_bytes(); 2]), symbols(["F", ""]), longs([2, 3])]);
    let records = [
        record("trade", list([timespan(9 * HOUR), symbol("F"), long(1)])),
        record("trade", columns),
        record("quote", table("n sym time", [longs([4]), symbols(["F"]), vector(12, [[0; 8]])])),
    ];
    [b"\xff\x01\0\0\0\0\0\0".to_vec(), records.concat()].concat()
}

fn import(node: &Node, name: &str, bytes: &[u8], options: &str) -> Outcome {
    let path = node.config_path().with_file_name(name);
    fs::write(&path, bytes).unwrap();
    let line = ["import", "s", path.to_str().unwrap(), "--format", "kdb"];
    node.run(&[&line[..], &Vec::from_iter(options.split_whitespace())].concat())
}

#[test]
fn a_log_is_imported_with_the_date_in_its_name_and_exported_with_the_same_rows() {
    let node = Node::start(&yaml(""));
    let counted = import(&node, "a", &log(), "--dry-run").success();
    assert_eq!(counted, "format: kdb+ log\nrecords: 3\nrows:\n  quote: 1\n  trade: 3\n");
    import(&node, "sym2026.01.15", &log(), "--zone America/New_York").success();
    node.run(&["pub", "s", "news", "none"]).success();
    let all = ["sub", "s", "--from", "earliest", "--until-end"];
    let text = node.run(&all).success();
    assert!(text.starts_with("1 2026-01-15T14:00:00.000000000Z trade.F "), "{text}");
    assert!(text.contains("2000-01-01T00:00:00.000000000Z quote.F "), "{text}");

    let export = node.run(&[&all[..], &["--format", "kdb"]].concat());
    assert!(export.status.success() && export.stderr.contains("1 of the messages are in no table"));
    let other = Node::start(&yaml(""));
    other
        .run_with_input(&["import", "s", "--format", "kdb", "--date", "2026-01-15"], &export.stdout)
        .success();
    assert_eq!(crate::tables::payloads(&other, "s"), crate::tables::payloads(&node, "s")[..4]);
}

#[test]
fn a_torn_log_is_read_up_to_its_tear_and_a_second_run_adds_only_the_rest() {
    let (node, log) = (Node::start(&yaml("")), log());
    let torn = import(&node, "old", &log[..log.len() - 3], "--dedup history");
    torn.failure(1, &["after 2 whole records, it is torn", "3 rows were published", "--date"]);
    assert_eq!(stored(&node), [1, 2, 3]);
    assert!(import(&node, "old", &log, "--dedup history").stderr.contains("1 new, 3 duplicates"));
    assert_eq!(stored(&node), [1, 2, 3, 4]);
}

#[test]
fn a_file_or_a_record_that_cannot_be_imported_says_why() {
    let node = Node::start(
        "streams: [{name: s, tables: {quote: {columns: {time: timestamp, sym: symbol, n: int8}}}}]",
    );
    import(&node, "a", &log(), "").failure(1, &["record 1", "no table \"trade\"", "--table"]);
    import(&node, "a", b"sym,n\nF,1\n", "").failure(1, &["not a kdb+ log"]);
    import(&node, "a", &[&log()[..8], &string("exit 0")].concat(), "")
        .failure(1, &["record 1", "runs no q"]);
    import(&node, "a", &log(), "--topic T").failure(2, &["--topic does not apply"]);
    node.run_with_input(&["import", "s", "--topic", "T"], &log()).failure(1, &["--format kdb"]);
    let misfit = list([symbol("upd"), symbol("quote"), list([symbols(["F"; 2]), longs([5, 500])])]);
    import(&node, "a", &[log(), misfit].concat(), "--table quote")
        .failure(1, &["record 4", "500 does not fit"]);
    assert_eq!(stored(&node), [4]);
}

#[test]
fn a_gzipped_log_is_imported_only_if_its_checksum_holds() {
    let node = Node::start(&yaml(""));
    let mut gzip = Process::spawn(&mut std::process::Command::new("gzip"), &log());
    let good = gzip.finish().stdout;
    let mut bad = good.clone();
    bad[good.len() - 6] ^= 1;
    import(&node, "a.gz", &bad, "").failure(1, &["checksum", "0 rows were published"]);
    for name in ["sym2026.01.15.gz", "sym2026.01.16.gz", "sym2026.01.15.gz"] {
        import(&node, name, &good, "--dedup history").success();
    }
    assert_eq!(stored(&node), [1, 2, 3, 4, 1, 2, 3, 4]);
    node.run_with_input(&["import", "s", "--format", "kdb"], &bad).failure(1, &["checksum"]);
}

#[test]
fn times_of_day_are_in_the_zone_of_the_streams_roll_unless_another_is_given() {
    let node = Node::start(&yaml("roll: {at: '17:00', zone: America/New_York}"));
    import(&node, "sym2026.01.15", &log(), "").success();
    import(&node, "sym2026.01.15", &log(), "--zone Asia/Tokyo").success();
    let text = node.run(&["sub", "s", "--from", "earliest", "--until-end"]).success();
    assert!(text.starts_with("1 2026-01-15T14:00:00.000000000Z trade.F "), "{text}");
    assert!(text.contains("\n5 2026-01-15T00:00:00.000000000Z trade.F "), "{text}");
}
