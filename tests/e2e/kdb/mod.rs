//! The kdb+ gateway, on real nodes. `python/tests/test_kdb.py` has the tests with others' clients.

pub mod connection;
mod day_log;
mod feeds;
mod files;
mod node;
#[path = "../../../gateways/kdb/tests/kdb/q.rs"]
pub mod q;
mod subscribers;

use serde_json::Value;

use self::connection::*;
use self::q::*;
use crate::harness::{Node, wait_for, wait_until};

pub const TABLES: &str = "tables: {trade: {columns: {time: timespan, sym: symbol, n: int64}}, \
                          quote: {columns: {time: timestamp, sym: symbol, n: int64}}}";

/// A stream `s` with those tables, a gateway, and these other keys.
fn yaml(keys: &str) -> String {
    format!("streams: [{{name: s, {TABLES}, kdb: {{listen: 0}}, {keys}}}]")
}

fn reload(node: &Node, yaml: &str) -> String {
    node.rewrite(yaml);
    node.run(&["reload"]).success()
}

/// Its status, once it is running.
pub fn gateway(node: &Node) -> Value {
    wait_for("the gateway", || {
        Some(node.stream("s")["kdb"].clone()).filter(|it| it["state"] == "running")
    })
}

/// A call that publishes these numbers under one sym.
pub fn upd(table: &str, sym: &str, numbers: impl IntoIterator<Item = i64>) -> Q {
    let numbers = Vec::from_iter(numbers);
    call(".u.upd", [symbol(table), list([symbols(vec![sym; numbers.len()]), longs(numbers)])])
}

/// The numbers of all the rows in the stream.
fn stored(node: &Node) -> Vec<i64> {
    let number = |row: &String| serde_json::from_str::<Value>(row).unwrap()["n"].as_i64().unwrap();
    crate::tables::payloads(node, "s").iter().map(number).collect()
}
