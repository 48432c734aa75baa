//! Days, ranges of header times, and the Parquet archive.

mod archive;
mod between;
mod days;
mod faults;
mod formats;

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;
use tp_client::arrow::RecordBatch;
use tp_client::arrow::array::cast::AsArray;

use crate::harness::{Node, wait_for, wait_until};

const ARCHIVED: &str = "streams: [{name: s, archive: {path: hdb}}]";
const TRIM_ALL: &[&str] = &["stream", "trim", "s", "--before", "9999-01-01"];

fn folder(node: &Node) -> PathBuf {
    node.config_path().with_file_name("hdb")
}

/// Waits for one to run, since a child that has been killed several times is not replaced at once.
fn archiver_pid(node: &Node) -> u32 {
    let running = || Some(node.stream("s")["archive"].take()).filter(|it| it["state"] == "running");
    wait_for("the archiver", running)["pid"].as_u64().unwrap() as u32
}

/// Publishes each number as its own payload.
fn publish(node: &Node, numbers: RangeInclusive<u64>) {
    let lines: String = numbers.map(|it| format!("{it}\n")).collect();
    node.run_with_input(&["pub", "s", "A"], lines.as_bytes()).success();
}

fn roll(node: &Node) {
    node.run(&["stream", "roll", "s"]).success();
}

fn days(node: &Node) -> Vec<Value> {
    days_of(node, "s")
}

fn days_of(node: &Node, stream: &str) -> Vec<Value> {
    let listed: Value = node.run(&["days", stream, "--json"]).success().parse().unwrap();
    listed["days"].as_array().unwrap().clone()
}

pub fn wait_for_archive(node: &Node) {
    wait_for_archive_of(node, "s");
}

pub fn wait_for_archive_of(node: &Node, stream: &str) {
    wait_until("the archive", || {
        days_of(node, stream).iter().rev().skip(1).all(|day| day["archived"] == true)
    });
}

/// Every file that a query for `*/*/*.parquet` would find.
pub fn files(root: &Path) -> Vec<PathBuf> {
    let children =
        |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
    let files = children(root).flat_map(|it| children(&it)).flat_map(|it| children(&it));
    let mut files = Vec::from_iter(files.filter(|it| it.extension() == Some("parquet".as_ref())));
    files.sort();
    files
}

pub fn read(path: &Path) -> Vec<RecordBatch> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap());
    builder.unwrap().build().unwrap().map(Result::unwrap).collect()
}

/// The numbers that are the archive's payloads, sorted. It fails if any file is incomplete.
pub fn numbers(root: &Path) -> Vec<u64> {
    let mut numbers = Vec::new();
    for batch in files(root).iter().flat_map(|it| read(it)) {
        let payloads = batch["payload"].as_binary::<i64>().iter().flatten();
        numbers.extend(payloads.map(|it| str::from_utf8(it).unwrap().parse::<u64>().unwrap()));
    }
    numbers.sort_unstable();
    numbers
}
