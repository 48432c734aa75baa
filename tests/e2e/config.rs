//! `ems.yaml`, as `tpo check` and `tpo start` take it.

use std::fs;
use std::process::Stdio;

use tempfile::TempDir;

use crate::harness::{run, tpo};

fn folder_with(yaml: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("ems.yaml"), yaml).unwrap();
    dir
}

#[test]
fn a_bad_file_exits_2_with_its_line_and_the_right_spelling_and_starts_nothing() {
    let dir = folder_with("streams:\n  - name: trades\n    bufersize: 10\n");
    let message =
        r#"ems.yaml:3: unknown key "bufersize" in stream "trades"; did you mean "bufferSize"?"#;
    for verb in ["check", "start"] {
        run(tpo(&[verb, "ems.yaml"]).current_dir(&dir)).failure(2, &[message]);
    }
    assert!(!dir.path().join("tpo-data").exists());
}

#[test]
fn a_missing_file_exits_2_and_is_named() {
    let dir = TempDir::new().unwrap();
    run(tpo(&["start", "absent.yaml"]).current_dir(&dir)).failure(2, &["absent.yaml: cannot read"]);
}

#[test]
fn check_prints_the_settings_in_effect() {
    let dir = folder_with("defaults: {bufferBytes: 1 Mi}\nstreams: [{name: trades}]");
    let shown = run(tpo(&["check"]).arg(dir.path().join("ems.yaml"))).success();
    let root = format!("logRoot: {}/tpo-data\n", dir.path().display());
    for line in [&root, "listen: 127.0.0.1:7300\n", "bufferBytes: 1MiB\n", "checkpointFreq: 5s\n"] {
        assert!(shown.contains(line), "no {line:?} in:\n{shown}");
    }
}

#[test]
fn the_environment_gives_the_log_root_when_the_file_does_not() {
    let dir = folder_with("streams: [{name: trades}]");
    let mut check = tpo(&["check", "ems.yaml"]);
    let shown = run(check.current_dir(&dir).env("RT_LOG_PATH", "/srv/logs")).success();
    assert!(shown.starts_with("logRoot: /srv/logs\n"), "{shown}");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let dir = folder_with("streams: [{name: trades}]");
    let (_, closed) = std::io::pipe().unwrap();
    let mut check = tpo(&["check", "ems.yaml"]);
    let output = check.current_dir(&dir).stdout(closed).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
fn every_example_in_the_reference_is_valid() {
    let page = include_str!("../../docs/reference/configuration.md");
    let examples: Vec<_> = page.split("```yaml\n").skip(1).collect();
    assert!(!examples.is_empty());
    let ca = rcgen::generate_simple_self_signed(["london".to_owned()]).unwrap().cert.pem();
    for example in examples {
        let dir = folder_with(example.split_once("```").unwrap().0);
        fs::write(dir.path().join("london.token"), "london-token-0123456789").unwrap();
        fs::write(dir.path().join("london-ca.pem"), &ca).unwrap();
        fs::write(dir.path().join("sym.q"), "trade:([] time:`timespan$(); sym:`symbol$())")
            .unwrap();
        run(tpo(&["check", "ems.yaml"]).current_dir(&dir)).success();
    }
}
