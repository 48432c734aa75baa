//! What releases stored and said, against the present programs. If one of these fails, the programs
//! have broken a promise: the fixtures are never made again.

mod conversations;
mod datagrams;
mod files;
mod messages;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;

use crate::harness::{Node, run, tpo};

const REPLAY: [&str; 7] = ["sub", "s", "--from", "earliest", "--until-end", "--format", "json"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(fixture(name)).expect(name)
}

/// Each line of a recording of version 1 is a label, a space, and bytes in hex.
fn recording(name: &str) -> Vec<(String, Vec<u8>)> {
    let line = |line: &str| {
        let (label, hex) = line.rsplit_once(' ').unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (label.to_owned(), (0..hex.len()).step_by(2).map(byte).collect())
    };
    text(&format!("v1/{name}")).lines().map(line).collect()
}

fn copy(name: &str, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(fixture(name)).unwrap().flatten() {
        let target = to.join(file.file_name());
        if file.path().is_dir() {
            copy(&format!("{name}/{}", file.file_name().display()), &target);
        } else {
            fs::copy(file.path(), target).unwrap();
        }
    }
}

/// A node whose stream `s` has the released log.
fn released_node() -> Node {
    let mut node = Node::start("streams: [{name: s}]");
    node.stop(Signal::SIGTERM);
    fs::remove_dir_all(node.log_path("s")).unwrap();
    copy("v1/stream", &node.log_path("s"));
    node.start_again();
    node
}

/// Whether `now` has all that `then` had. Objects may have gained keys.
fn covers(now: &serde_json::Value, then: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object};
    match (now, then) {
        (Object(_), Object(then)) => {
            then.iter().all(|(key, it)| now.get(key).is_some_and(|now| covers(now, it)))
        }
        (Array(now), Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

/// Holds JSON lines to those that the release printed.
#[track_caller]
fn assert_prints(now: &str, name: &str) {
    let lines =
        |text: &str| text.lines().map(|it| it.parse::<serde_json::Value>().unwrap()).collect();
    assert!(covers(&lines(now), &lines(&text(name))), "not as in {name}:\n{now}");
}
