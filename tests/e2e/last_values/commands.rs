//! `tpo topics`, `tpo sub --snapshot` and `--conflate`, and the index files that they leave.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Node, wait_until};

fn run(node: &Node, line: &str) -> String {
    node.run(&Vec::from_iter(line.split(' '))).success()
}

fn snapshot(node: &Node) -> String {
    run(node, "sub s --snapshot --until-end --format raw")
}

fn files(node: &Node, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(node.log_path("s")).unwrap().map(|it| it.unwrap().path());
    let mut files =
        Vec::from_iter(all.filter(|it| it.extension().is_some_and(|it| it == extension)));
    files.sort();
    files
}

#[test]
fn topics_and_a_snapshot_give_each_topic_once() {
    let node = Node::start("streams: [{name: s}]");
    assert_eq!(run(&node, "topics s --json"), "{\"topics\":[]}\n");
    assert_eq!(snapshot(&node), "");
    for line in ["pub s T.MSFT m1", "pub s T.IBM i1 i2 i3", "pub s Q.\"é\\ q1", "pub s T.MSFT m2"]
    {
        run(&node, line);
    }
    assert_eq!(snapshot(&node), "i3\nq1\nm2\n");
    assert_eq!(run(&node, "sub s T.* --snapshot --conflate --until-end --format raw"), "i3\nm2\n");
    assert_eq!(run(&node, "sub s --from 5 --conflate --until-end --format raw"), "q1\nm2\n");

    let last = run(&node, "sub s --snapshot --until-end --format json");
    let replayed = run(&node, "sub s --from 4 --until-end --format json");
    assert_eq!(last, replayed);
    let time = |line: usize| {
        serde_json::from_str::<Value>(last.lines().nth(line).unwrap()).unwrap()["time"].take()
    };
    let listed: Value = serde_json::from_str(&run(&node, "topics s --json")).unwrap();
    let expected = json!({"topics": [
        {"topic": "Q.\"é\\", "messages": 1, "position": 5, "time": time(1)},
        {"topic": "T.IBM", "messages": 3, "position": 4, "time": time(0)},
        {"topic": "T.MSFT", "messages": 2, "position": 6, "time": time(2)},
    ]});
    assert_eq!(listed, expected);
    let text = format!(
        "TOPIC  MESSAGES  POSITION  TIME\nT.IBM  3         4         {}\n",
        time(0).as_str().unwrap()
    );
    assert_eq!(run(&node, "topics s T.IBM absent"), text);

    node.run(&["topics", "s", "T..x"]).failure(2, &["T..x"]);
    node.run(&["sub", "s", "--snapshot", "--last", "3"]).failure(2, &["--last"]);
    node.run(&["sub", "s", "--conflate", "--via-bus"]).failure(2, &["--via-bus"]);
}

#[test]
fn a_slow_pipe_gets_few_old_values_and_then_the_last_ones() {
    let node = Node::start("streams: [{name: s}]");
    let mut command =
        node.command(&["sub", "s", "--conflate", "--format", "raw", "--until", "100000"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the subscriber", || node.stream("s")["subscribers"][0].is_object());
    for first in (1..100_000).step_by(1000) {
        let lines = String::from_iter((first..first + 1000).map(|it| format!("{it:01000}\n")));
        node.run_with_input(&["pub", "s", "A"], lines.as_bytes()).success();
    }
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let numbers = Vec::from_iter(lines.map(|it| it.unwrap().parse::<u64>().unwrap()));
    assert!(child.wait().unwrap().success());
    assert!(numbers.len() < 12 && numbers.last() == Some(&100_000), "{numbers:?}");
}

#[test]
fn index_files_are_made_again_and_never_believed_over_the_log() {
    let mut node = Node::start("streams: [{name: s}]");
    for topic in ["A", "B", "C", "D"] {
        run(&node, &format!("pub s {topic} old {topic}"));
        run(&node, "stream roll s");
    }
    let topics = run(&node, "topics s --json");
    let indexes = files(&node, "index");
    let read = || Vec::from_iter(indexes.iter().map(|it| fs::read(it).unwrap_or_default()));
    let original = read();
    assert_eq!(indexes.len(), 4);
    for is_running in [false, true] {
        if !is_running {
            node.stop(Signal::SIGTERM);
        }
        fs::remove_file(&indexes[0]).unwrap();
        fs::write(&indexes[1], &original[1][..20]).unwrap();
        fs::write(&indexes[2], &original[3]).unwrap();
        fs::write(&indexes[3], &original[2]).unwrap();
        if !is_running {
            node.start_again();
        }
        assert_eq!(run(&node, "sub s C --from earliest --until-end --format raw"), "old\nC\n");
        assert_eq!(snapshot(&node), "A\nB\nC\nD\n");
        assert_eq!(run(&node, "topics s --json"), topics);
        assert_eq!(read(), original);
    }
    node.run(&["log", "verify", node.log_path("s").to_str().unwrap()]).success();
}

#[test]
fn a_filtered_replay_and_the_last_few_read_no_segment_that_lacks_their_topics() {
    let mut node = Node::start("streams: [{name: s}]");
    for line in ["pub s A a1 a2", "pub s B unread", "pub s A a3"] {
        run(&node, line);
        run(&node, "stream roll s");
    }
    snapshot(&node);
    node.stop(Signal::SIGTERM);
    let segment = &files(&node, "log")[1];
    let mut bytes = fs::read(segment).unwrap();
    let at = bytes.windows(6).position(|it| it == b"unread").unwrap();
    bytes[at] ^= 1;
    fs::write(segment, bytes).unwrap();
    node.start_again();
    run(&node, "topics s");
    for route in ["", " --no-direct"] {
        let line = format!("sub s A --from earliest --until-end --format raw{route}");
        let outcome = node.run(&Vec::from_iter(line.split(' ')));
        assert_eq!(outcome.stderr.matches("roll: number").count(), 3, "{}", outcome.stderr);
        assert_eq!(outcome.success(), "a1\na2\na3\n");
        assert_eq!(
            run(&node, &format!("sub s A --last 2 --until-end --format raw{route}")),
            "a2\na3\n"
        );
    }
    node.run(&["sub", "s", "B", "--from", "earliest", "--until-end"]).failure(1, &["damaged"]);
}

#[test]
fn past_the_limit_on_topics_publishing_goes_on_and_a_snapshot_is_an_error() {
    let node = Node::start("streams: [{name: s, maxTopics: 2}]");
    run(&node, "pub s A a");
    run(&node, "pub s B b");
    assert_eq!(snapshot(&node), "a\nb\n");
    run(&node, "pub s C c");
    for line in ["topics s", "sub s --snapshot --until-end", "sub s A --conflate"] {
        let outcome = node.run(&Vec::from_iter(line.split(' ')));
        assert!(outcome.stdout.is_empty());
        outcome.failure(1, &["more than 2 topics", "maxTopics"]);
    }
    run(&node, "pub s D d");
    assert_eq!(run(&node, "sub s C D --from earliest --until-end --format raw"), "c\nd\n");
    node.rewrite("streams: [{name: s, maxTopics: 4}]");
    run(&node, "reload");
    assert_eq!(snapshot(&node), "a\nb\nc\nd\n");
}
