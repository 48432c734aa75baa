//! Runs a node, asks for its status, and stops or restarts its processes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::commands::{Namespaces, Outcome, Process, run, tpo, tpo_in};
use super::pids::{children_of, is_alive, signal};
use super::{PATIENCE, Port, poll, wait_for, wait_until};

/// A `tpo start` with its own directory and discovery port.
pub struct Node {
    supervisor: Process,
    /// The workers of killed supervisors, which stop by themselves.
    orphans: Vec<u32>,
    /// The environment with which the node's status is asked for.
    credentials: Vec<(&'static str, String)>,
    /// Where the node and its commands run, if not beside the test.
    namespaces: Option<Namespaces>,
    port: Port,
    dir: TempDir,
}

impl Node {
    /// Starts a node and waits until every stream and any bus runs. `yaml` is an `ems.yaml` in
    /// block style with no `discovery` key, such as `streams: [{name: trades}]`. A bus needs
    /// `listen: 0`, or it takes the default port from whatever else runs on this machine.
    pub fn start(yaml: &str) -> Self {
        Self::launch(yaml, tpo(&[]))
    }

    /// As [`start`](Self::start), but waits only for discovery.
    pub fn spawn(yaml: &str) -> Self {
        Self::spawn_as(yaml, tpo(&[]))
    }

    /// As [`spawn`](Self::spawn), on another network. Only the node's commands can reach it.
    pub fn spawn_in(namespaces: Namespaces, yaml: &str) -> Self {
        let mut node = Self::spawn_as(yaml, tpo_in(Some(namespaces), &[]));
        node.namespaces = Some(namespaces);
        node
    }

    /// As [`start`](Self::start), with a `tpo` command that has yet to be given its arguments.
    pub fn launch(yaml: &str, command: Command) -> Self {
        let node = Self::spawn_as(yaml, command);
        node.wait_until_running();
        node
    }

    /// As [`launch`](Self::launch), for a node that gives its status only to one with these
    /// variables, such as `TPO_TOKEN`. Other commands do not get them.
    pub fn launch_closed(
        yaml: &str,
        command: Command,
        credentials: Vec<(&'static str, String)>,
    ) -> Self {
        let mut node = Self::spawn_as(yaml, command);
        node.credentials = credentials;
        node.wait_until_running();
        node
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir.path().join("ems.yaml")
    }

    /// Replaces the node's `ems.yaml`, and does not tell it.
    pub fn rewrite(&self, yaml: &str) {
        fs::write(self.config_path(), with_listeners(yaml, &self.port)).unwrap();
    }

    fn spawn_as(yaml: &str, command: Command) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve());
        fs::write(dir.path().join("ems.yaml"), with_listeners(yaml, &port)).unwrap();
        let supervisor = start_supervisor(command, dir.path());
        Self {
            supervisor,
            orphans: Vec::new(),
            credentials: Vec::new(),
            namespaces: None,
            port,
            dir,
        }
    }

    /// The present supervisor's pid.
    pub fn pid(&self) -> u32 {
        self.supervisor.pid()
    }

    /// The discovery address.
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// The `HOST:PORT` of the present supervisor's status page, metrics and health check.
    #[track_caller]
    pub fn http_address(&self) -> String {
        wait_for("the status page", || {
            let log = self.stderr();
            let rest = log.split_once("the status page is at ")?.1.split_once("://")?.1;
            Some(rest.split_once('/')?.0.to_owned())
        })
    }

    /// Where the streams' directories are, unless the YAML sets `logRoot`.
    pub fn log_root(&self) -> PathBuf {
        self.dir.path().join("tpo-data")
    }

    pub fn log_path(&self, stream: &str) -> PathBuf {
        self.log_root().join(stream)
    }

    /// The status code with which `/healthz` answers.
    pub fn health(&self) -> String {
        let (address, mut answer) = (self.http_address(), String::new());
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .write_all(format!("GET /healthz HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())
            .unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer.split(' ').nth(1).unwrap().to_owned()
    }

    /// What the present supervisor and its workers have logged.
    pub fn stderr(&self) -> String {
        self.supervisor.stderr()
    }

    /// `tpo ARGS`, pointed at this node.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tpo_in(self.namespaces, args);
        command.env("TPO_DISCOVERY", self.address());
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Outcome {
        self.run_with_input(args, b"")
    }

    #[track_caller]
    pub fn run_with_input(&self, args: &[&str], input: &[u8]) -> Outcome {
        Process::spawn(&mut self.command(args), input).finish()
    }

    /// The whole of `tpo status --json`.
    #[track_caller]
    pub fn status(&self) -> Value {
        let outcome = run(self.command(&["status", "--json"]).envs(self.credentials.clone()));
        serde_json::from_slice(&outcome.stdout).expect(&outcome.stderr)
    }

    /// One stream's part of the status.
    #[track_caller]
    pub fn stream(&self, name: &str) -> Value {
        let status = self.status();
        let found = status["streams"].as_array().unwrap().iter().find(|s| s["name"] == name);
        found.expect("no such stream").clone()
    }

    /// Waits for a state, and gives the stream's status in it.
    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) -> Value {
        let found = poll(|| Some(self.stream(name)).filter(|stream| stream["state"] == state));
        let Some(stream) = found else { panic!("never {state}: {}", self.stream(name)) };
        stream
    }

    /// The pid of the stream's worker, once one is running.
    #[track_caller]
    pub fn worker_pid(&self, name: &str) -> u32 {
        self.wait_for_state(name, "running")["pid"].as_u64().unwrap() as u32
    }

    /// Sends SIGKILL to the running worker, waits for the supervisor to notice, and gives its pid.
    #[track_caller]
    pub fn kill_worker(&self, name: &str) -> u32 {
        let pid = self.worker_pid(name);
        signal(pid, Signal::SIGKILL);
        wait_until("the death to be noticed", || self.stream(name)["pid"] != pid);
        pid
    }

    /// Waits for a state, and gives the bus's status in it.
    #[track_caller]
    pub fn wait_for_bus(&self, state: &str) -> Value {
        wait_for(state, || Some(self.status()["bus"].take()).filter(|bus| bus["state"] == state))
    }

    /// The pid of the bus daemon, once one is running.
    #[track_caller]
    pub fn bus_pid(&self) -> u32 {
        self.wait_for_bus("running")["pid"].as_u64().unwrap() as u32
    }

    /// Signals the supervisor and waits for its exit. After SIGKILL its workers may still be going.
    #[track_caller]
    pub fn stop(&mut self, with: Signal) -> Outcome {
        let workers = children_of(self.supervisor.pid());
        signal(self.supervisor.pid(), with);
        let outcome = self.supervisor.finish();
        self.orphans.extend(workers.into_iter().filter(|pid| is_alive(*pid)));
        outcome
    }

    /// Stops the supervisor, and at once starts another with the same file, logs and port.
    #[track_caller]
    pub fn restart(&mut self, with: Signal) {
        self.stop(with);
        self.start_again();
    }

    /// Starts a new supervisor after [`stop`](Self::stop), and waits until everything runs.
    #[track_caller]
    pub fn start_again(&mut self) {
        self.spawn_again(tpo_in(self.namespaces, &[]));
        self.wait_until_running();
    }

    /// The same with a `tpo` command that has no arguments yet, and it waits only for discovery.
    pub fn spawn_again(&mut self, command: Command) {
        self.supervisor = start_supervisor(command, self.dir.path());
    }

    #[track_caller]
    fn wait_until_running(&self) {
        wait_until("every stream and any bus to run", || {
            let status = self.status();
            let bus = Some(&status["bus"]).filter(|bus| !bus.is_null());
            status["streams"]
                .as_array()
                .unwrap()
                .iter()
                .chain(bus)
                .all(|s| s["state"] == "running" || s["state"] == "standby")
        });
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        poll(|| (!self.orphans.iter().copied().any(is_alive)).then_some(()));
        if std::thread::panicking() {
            eprintln!("--- the log of the node at {} ---\n{}", self.address(), self.stderr());
        } else {
            assert!(!self.stderr().contains("panicked"), "{}", self.stderr());
        }
    }
}

/// Adds the keys that keep one test's node off another's ports.
fn with_listeners(yaml: &str, discovery: &Port) -> String {
    let sets_http = yaml.lines().any(|line| line.starts_with("http:"));
    let http = if sets_http { "" } else { "http: {listen: 0}\n" };
    format!("{yaml}\ndiscovery: {{listen: {}}}\n{http}", discovery.number())
}

fn start_supervisor(mut command: Command, dir: &Path) -> Process {
    let supervisor = Process::spawn(command.arg("start").arg(dir.join("ems.yaml")), b"");
    wait_until("discovery", || {
        assert!(is_alive(supervisor.pid()), "the node did not start:\n{}", supervisor.stderr());
        supervisor.stderr().contains("discovery is listening")
    });
    supervisor
}
