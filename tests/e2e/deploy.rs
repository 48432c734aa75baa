//! What the package ships: the unit, the sample `ems.yaml`, completions and manual pages.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Node, Outcome, run, tpo, wait_until};

const UNIT: &str = include_str!("../../deploy/tpo.service");
const SAMPLE: &str = include_str!("../../deploy/ems.yaml");

/// The settings in effect, by `tpo check`.
fn settings(yaml: &str) -> String {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("ems.yaml"), yaml).unwrap();
    run(tpo(&["check", "--other-host", "ems.yaml"])
        .current_dir(&dir)
        .env("RT_LOG_PATH", "/var/lib/tpo"))
    .success()
}

/// Runs `systemd-analyze` on the unit, pointed at programs that exist on this machine.
fn analyze(args: &[&str]) -> Outcome {
    let dir = TempDir::new().unwrap();
    let unit = dir.path().join("tpo.service");
    fs::write(&unit, UNIT.replace("/usr/bin/tpo", env!("CARGO_BIN_EXE_tpo"))).unwrap();
    run(Command::new("systemd-analyze").args(args).arg(unit))
}

fn back_up(source: &Path, copy: &Path) -> Outcome {
    run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/backup.sh")).args([source, copy]))
}

#[test]
fn the_sample_file_sets_only_the_defaults() {
    // An http address that is left out is printed differently from one that is given.
    let bare = "http: {listen: 7380}\nstreams: [{name: default}]";
    assert_eq!(settings(SAMPLE), settings(bare));
}

#[test]
fn the_sample_file_is_valid_with_its_examples_on_and_then_has_every_key() {
    let switch_on = |line: &str| match line.trim_start().strip_prefix('#') {
        Some(rest) if !rest.is_empty() && !rest.starts_with(' ') => line.replacen('#', "", 1),
        _ => line.to_owned(),
    };
    let yaml = SAMPLE.lines().map(switch_on).collect::<Vec<_>>().join("\n");
    let settings = settings(&yaml);
    for value in
        ["/srv/tpo", "node1.example.com", "trades", "7401", "America/New_York", "239.1.1.1"]
    {
        assert!(settings.contains(value), "no {value} in:\n{settings}");
    }
    for (key, _) in settings.lines().filter_map(|line| line.split_once(':')) {
        let key = key.trim_start_matches([' ', '-']);
        assert!(yaml.contains(&format!("{key}:")), "the sample lacks {key}");
    }
}

#[test]
fn completions_know_the_verbs_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&mut tpo(&["completions", shell])).success();
        for word in ["status", "cursor", "until-end"] {
            assert!(script.contains(word), "no {word} for {shell}");
        }
    }
    run(&mut tpo(&["completions", "csh"])).failure(2, &["csh", "bash"]);
}

#[test]
fn each_visible_verb_gets_a_manual_page() {
    let dir = TempDir::new().unwrap();
    run(tpo(&["man", "man1"]).current_dir(&dir)).success();
    let page = |name: &str| fs::read_to_string(dir.path().join("man1").join(name));
    assert!(page("tpo.1").unwrap().contains("tickerplant"));
    assert!(page("tpo-sub.1").unwrap().contains(r"\-\-until\-end"));
    assert!(page("tpo-dedup-reset.1").unwrap().contains("watermarks"));
    assert!(page("tpo-man.1").is_err());
    run(tpo(&["man", "man1/tpo.1"]).current_dir(&dir)).failure(1, &["man1/tpo.1"]);
}

#[test]
#[ignore = "needs rsync"]
fn a_backup_of_a_running_stream_is_served_by_another_node() {
    let node = Node::start("streams: [{name: trades, segmentSize: 4KiB}]");
    let lines: String = (0..200).map(|n| format!("{n:0100}\n")).collect();
    let root = TempDir::new().unwrap();
    let back_up = |stream: &str| back_up(&node.log_path(stream), &root.path().join("logs/trades"));
    for _ in 0..2 {
        node.run_with_input(&["pub", "trades", "A"], lines.as_bytes()).success();
        back_up("trades").success();
    }
    back_up("absent").failure(1, &["holds no log"]);

    let yaml =
        format!("logRoot: {}\nstreams: [{{name: trades}}]", root.path().join("logs").display());
    let replay = ["sub", "trades", "--from", "earliest", "--until-end", "--format", "raw"];
    assert_eq!(Node::start(&yaml).run(&replay).success(), lines.repeat(2));
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_the_unit() {
    let outcome = analyze(&["verify", "--man=no"]);
    // A key that systemd does not know draws only a warning.
    assert_eq!(outcome.stderr, "");
    assert_eq!(outcome.success(), "");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_exposure_of_the_unit_is_at_most_2() {
    let report = analyze(&["security", "--offline=true"]).success();
    let (_, verdict) = report.split_once("exposure level for tpo.service: ").expect(&report);
    let exposure: f64 = verdict.split(' ').next().unwrap().parse().expect(verdict);
    assert!(exposure <= 2.0, "{report}");
}

#[test]
#[ignore = "needs rsync"]
fn a_backup_is_never_overwritten_by_another_log_or_by_one_that_has_gone_backwards() {
    let node = Node::start("streams: [{name: s, segmentSize: 4KiB}, {name: other}]");
    let folder = TempDir::new().unwrap();
    let back_up = |source: &Path, copy: &str| back_up(source, &folder.path().join(copy));
    let dump = || run(tpo(&["log", "dump"]).arg(folder.path().join("good"))).success();
    for (text, copy) in [("a".repeat(4000), "oldest"), ("b".into(), "older"), ("c".into(), "good")]
    {
        node.run(&["pub", "s", "A", &text]).success();
        back_up(&node.log_path("s"), copy).success();
    }
    let good = dump();
    back_up(&node.log_path("other"), "good").failure(1, &["another log"]);
    for earlier in ["oldest", "older"] {
        back_up(&folder.path().join(earlier), "good").failure(1, &["gone backwards"]);
    }

    // A restored log that has since grown past the copy has another history.
    node.run(&["stream", "stop", "s"]).success();
    fs::remove_dir_all(node.log_path("s")).unwrap();
    fs::rename(folder.path().join("older"), node.log_path("s")).unwrap();
    node.run(&["stream", "start", "s"]).success();
    node.run(&["pub", "s", "A", &"d".repeat(1000)]).success();
    back_up(&node.log_path("s"), "good").failure(1, &["gone backwards"]);
    assert_eq!(dump(), good);
}

#[test]
#[ignore = "needs rsync"]
fn a_backup_follows_retention() {
    let node = Node::start("streams: [{name: s, retention: {age: 200ms}}]");
    let copy = TempDir::new().unwrap();
    for next in [2, 3] {
        node.run(&["pub", "s", "A", "one"]).success();
        wait_until("retention", || node.stream("s")["positions"]["min"] == next);
        back_up(&node.log_path("s"), copy.path()).success();
    }
    assert!(!copy.path().join("0000000001-00000000000000000001.log").exists());
    run(tpo(&["log", "verify"]).arg(copy.path())).success();
}
