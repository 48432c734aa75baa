//! Runs real nodes and commands in temporary directories, and ends all that it started.
//!
//! Everything here blocks. An async test whose tasks must go on meanwhile needs the multi-thread
//! runtime.

use std::fs;
use std::io::{Read, Seek, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use tokio::net::TcpSocket;

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` gives a value, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else { panic!("gave up waiting for {what}") };
    value
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(1);
    while Instant::now() < deadline {
        if let Some(value) = probe() {
            return Some(value);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    None
}

/// A loopback port that no other test is given while this lives.
///
/// The socket is bound but does not listen. So connections are refused until a server binds the
/// same port, which `SO_REUSEADDR` allows, and the port stays ours while that server is down.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number())
    }
}

/// `tpo ARGS`, shielded from the developer's environment.
pub fn tpo(args: &[&str]) -> Command {
    tpo_in(None, args)
}

/// The same, on another network if one is given.
pub fn tpo_in(namespaces: Option<Namespaces>, args: &[&str]) -> Command {
    let program = env!("CARGO_BIN_EXE_tpo");
    let mut command = namespaces.map_or_else(|| Command::new(program), |it| it.command(program));
    command.args(args).env_remove("RT_LOG_PATH").env_remove("RUST_LOG");
    for variable in ["TPO_DISCOVERY", "TPO_TOKEN", "TPO_CA", "TPO_INSECURE"] {
        command.env_remove(variable);
    }
    command
}

/// The user and network namespaces of the process with this pid.
#[derive(Clone, Copy)]
pub struct Namespaces(pub u32);

impl Namespaces {
    /// `nsenter` becomes the program, so the command's pid is the program's.
    pub fn command(self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.0.to_string(), "--user", "--net"]);
        command.args(["--preserve-credentials", "--", program]);
        command
    }
}

/// A command in the background. Its output goes to files, so it never blocks on a pipe. It is
/// killed when this is dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts a command whose standard input holds `input`.
    pub fn spawn(command: &mut Command, input: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).unwrap();
        file.rewind().unwrap();
        Self::spawn_with(command, file.into())
    }

    pub fn spawn_with(command: &mut Command, stdin: Stdio) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What it has written so far.
    pub fn stdout(&self) -> Vec<u8> {
        fs::read(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// Waits for the exit.
    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let status = poll(|| self.child.try_wait().unwrap());
        let (stdout, stderr) = (self.stdout(), self.stderr());
        let Some(status) = status else { panic!("the command did not end:\n{stderr}") };
        assert!(!stderr.contains("panicked"), "{stderr}");
        Outcome { status, stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // A stopped supervisor neither reaps nor replaces its workers, so these pids hold.
            let _ = kill(Pid::from_raw(self.pid() as i32), Signal::SIGSTOP);
            poll(|| is_stopped(self.pid()).then_some(()));
            let children = children_of(self.pid());
            children.iter().for_each(|child| signal(*child, Signal::SIGKILL));
            let _ = self.child.kill();
            let _ = self.child.wait();
            poll(|| (!children.iter().copied().any(is_alive)).then_some(()));
        }
    }
}

/// How a command ended.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    /// Checks that it succeeded, and gives its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{}:\n{}", self.status, self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    /// Checks the exit status, and that standard error holds each of `parts`.
    #[track_caller]
    pub fn failure(self, code: i32, parts: &[&str]) {
        assert_eq!(self.status.code(), Some(code), "{}", self.stderr);
        for part in parts {
            assert!(self.stderr.contains(part), "no {part:?} in:\n{}", self.stderr);
        }
    }
}

/// `tpo`, with some functions of libc replaced by those in this C source, built as `library`.
pub fn tpo_with_shim(library: &Path, source: &str) -> Command {
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(library);
    Process::spawn(&mut compile, source.as_bytes()).finish().success();
    let mut command = tpo(&[]);
    command.env("LD_PRELOAD", library);
    command
}

/// Runs a command to its end, with no input.
#[track_caller]
pub fn run(command: &mut Command) -> Outcome {
    Process::spawn(command, b"").finish()
}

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

/// Signals a process that the test started, directly or through a node.
///
/// SIGSTOP takes hold only once the main thread has had a core, and the other threads work on until
/// then. So this waits for all of them to stop.
pub fn signal(pid: u32, signal: Signal) {
    if kill(Pid::from_raw(pid as i32), signal).is_ok() && signal == Signal::SIGSTOP {
        wait_until("every thread to stop", || is_stopped(pid));
    }
}

fn is_stopped(pid: u32) -> bool {
    let mut threads = ids_in(&format!("/proc/{pid}/task")).filter_map(state_and_parent);
    threads.all(|(state, _)| matches!(state.as_str(), "T" | "Z"))
}

/// A process that has exited is not alive, even if nobody has reaped it.
pub fn is_alive(pid: u32) -> bool {
    state_and_parent(pid).is_some_and(|(state, _)| state != "Z")
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

fn children_of(parent: u32) -> Vec<u32> {
    let pids = ids_in("/proc");
    pids.filter(|pid| state_and_parent(*pid).is_some_and(|(_, its)| its == parent)).collect()
}

/// The processes or threads that a directory of /proc lists. A process that has gone has none.
fn ids_in(directory: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn state_and_parent(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}
