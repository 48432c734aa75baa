//! A log in format version 2, which has tables, with its index files and its archive.

use tp_client::arrow::array::cast::AsArray;
use tp_client::arrow::array::types::Int64Type;

use super::*;
use crate::history::{files, read, wait_for_archive};

const SNAPSHOT: [&str; 6] = ["sub", "s", "--snapshot", "--until-end", "--format", "json"];

/// A node that has the log and the archive, less the log's files whose names end in `left_out`.
fn node_without(left_out: &[&str]) -> (Node, PathBuf) {
    let mut node = Node::start(&text("v2/ems.yaml"));
    node.stop(Signal::SIGTERM);
    let (log, archive) = (node.log_path("s"), node.config_path().with_file_name("hdb"));
    fs::remove_dir_all(&log).unwrap();
    copy("v2/stream", &log);
    copy("v2/hdb", &archive);
    for file in fs::read_dir(&log).unwrap().flatten() {
        if left_out.iter().any(|it| file.file_name().to_string_lossy().ends_with(it)) {
            fs::remove_file(file.path()).unwrap();
        }
    }
    node.start_again();
    (node, archive)
}

#[test]
fn the_stream_has_its_rows_last_values_tables_and_days() {
    run(tpo(&["log", "verify"]).arg(fixture("v2/stream"))).success();
    for left_out in [&[][..], &[".index", "checkpoint"]] {
        let (node, _) = node_without(left_out);
        for route in [&[][..], &["--no-direct"]] {
            assert_prints(&node.run(&[&REPLAY, route].concat()).success(), "v2/stream.jsonl");
        }
        assert_prints(&node.run(&SNAPSHOT).success(), "v2/last.jsonl");
        assert_prints(&node.run(&["tables", "s", "--json"]).success(), "v2/tables.json");
        assert_prints(&node.run(&["days", "s", "--json"]).success(), "v2/days.json");
    }
}

#[test]
fn the_archive_gains_the_open_day_and_keeps_its_files() {
    let (node, archive) = node_without(&[]);
    node.run(&["stream", "roll", "s"]).success();
    wait_for_archive(&node);
    let mut positions = Vec::<i64>::new();
    for batch in files(&archive).iter().flat_map(|it| read(it)) {
        positions.extend(batch["_position"].as_primitive::<Int64Type>().values());
    }
    positions.sort_unstable();
    assert_eq!(positions, Vec::from_iter(1..=12));
    let released = fixture("v2/hdb");
    assert_eq!(files(&released).len(), 8);
    for file in files(&released) {
        let now = fs::read(archive.join(file.strip_prefix(&released).unwrap())).unwrap();
        assert!(now == fs::read(&file).unwrap(), "{file:?} has changed");
    }
}
