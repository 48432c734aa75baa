//! A node whose standard error is a pipe that nobody reads.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{PATIENCE, Port, Process, run, signal, tpo, wait_for, wait_until};
use crate::metrics::{get, value};
use crate::wire::Wire;

const DROPPED: &str = "tpo_stderr_dropped_lines_total";

struct Scene {
    supervisor: Process,
    /// Both ends of the pipe. Unlike the node's end, it never blocks.
    pipe: File,
    discovery: Port,
    http: Port,
    _dir: TempDir,
}

impl Scene {
    /// The pipe is full before the node's first line.
    fn start() -> Self {
        let (dir, discovery, http) = (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
        let path = dir.path().join("pipe");
        nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(nix::libc::O_NONBLOCK);
        let mut pipe = options.open(path).unwrap();
        let full = std::iter::repeat_with(|| pipe.write(&[b'\n'; 4096])).find_map(Result::err);
        assert_eq!(full.unwrap().kind(), ErrorKind::WouldBlock);

        let (discovery_port, http_port) = (discovery.number(), http.number());
        let yaml = format!(
            "streams: [{{name: s}}]\nbus: {{listen: 0}}\n\
             discovery: {{listen: {discovery_port}}}\nhttp: {{listen: {http_port}}}"
        );
        std::fs::write(dir.path().join("ems.yaml"), yaml).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "exec \"$0\" start ems.yaml 2>pipe", env!("CARGO_BIN_EXE_tpo")]);
        command
            .current_dir(&dir)
            .env_remove("RT_LOG_PATH")
            .env("RUST_LOG", "info,tp_runtime=debug");
        let scene = Self {
            supervisor: Process::spawn(&mut command, b""),
            pipe,
            discovery,
            http,
            _dir: dir,
        };
        scene.running();
        scene
    }

    fn tpo(&self, line: &str) -> Command {
        let mut command = tpo(&Vec::from_iter(line.split(' ')));
        command.env("TPO_DISCOVERY", self.discovery.address());
        command
    }

    /// Gives the status once the stream and the bus run.
    fn running(&self) -> Value {
        wait_for("the stream and the bus", || {
            let status: Value =
                serde_json::from_slice(&run(&mut self.tpo("status --json")).stdout).ok()?;
            let is_up =
                [&status["streams"][0], &status["bus"]].iter().all(|it| it["state"] == "running");
            is_up.then_some(status)
        })
    }

    fn dropped(&self) -> Option<f64> {
        value(&get(&self.http.address(), "/metrics").unwrap().1, DROPPED)
    }
}

#[test]
fn data_flows_a_worker_is_replaced_and_the_node_stops_while_nothing_can_be_logged() {
    let mut scene = Scene::start();
    let worker = scene.running()["streams"][0]["pid"].clone();
    run(&mut scene.tpo("pub s A one")).success();
    signal(worker.as_u64().unwrap() as u32, Signal::SIGKILL);
    wait_until("another worker", || scene.running()["streams"][0]["pid"] != worker);
    run(&mut scene.tpo("pub s A two")).success();
    run(&mut scene.tpo("bus pub A three")).success();
    let stored = run(&mut scene.tpo("sub s --from earliest --until-end --format raw"));
    assert_eq!(stored.success(), "one\ntwo\n");
    assert_eq!(get(&scene.http.address(), "/healthz").unwrap().0, 200);

    signal(scene.supervisor.pid(), Signal::SIGTERM);
    scene.supervisor.finish().success();
}

#[test]
fn dropped_lines_are_counted_in_a_metric_and_in_the_log_once_it_is_read_again() {
    const LINES: usize = 200;
    let mut scene = Scene::start();
    assert_eq!(scene.dropped(), Some(0.0));
    let endpoint = scene.running()["streams"][0]["endpoint"].clone();
    // The worker logs the name that each of these asks for.
    let unknown = "x".repeat(3000);
    for _ in 0..LINES {
        let socket = TcpStream::connect(endpoint.as_str().unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Wire(socket).say_hello(&unknown, None).refusal();
    }
    run(&mut scene.tpo("pub s A x")).success();
    wait_until("the count", || scene.dropped() > Some(0.0));

    let mut log = Vec::new();
    let announced: f64 = wait_for("the line about it", || {
        let _ = scene.pipe.read_to_end(&mut log);
        let log = String::from_utf8_lossy(&log);
        log.split_once("did not take dropped=")?.1.split_once(' ')?.0.parse().ok()
    });
    let written = String::from_utf8_lossy(&log).matches(&unknown).count();
    assert!(written > 0 && written + announced as usize >= LINES, "{written} and {announced}");
    wait_until("the same count", || scene.dropped() == Some(announced));
}

#[test]
fn last_words_are_written_when_standard_error_is_healthy() {
    let dir = TempDir::new().unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let mut worker = Command::new(env!("CARGO_BIN_EXE_tp-worker"));
    worker.arg(dir.path().join("s")).args(["--listen", &address]).env_remove("RUST_LOG");
    run(&mut worker).failure(1, &["the port is in use"]);
    std::fs::write(dir.path().join("ems.yaml"), format!("discovery: {{listen: '{address}'}}"))
        .unwrap();
    run(tpo(&["start", "ems.yaml"]).current_dir(&dir)).failure(1, &["already in use"]);
}
