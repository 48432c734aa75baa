//! Runs commands, and keeps what they print.

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::pids::{children_of, is_alive, is_stopped, signal};
use super::poll;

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
