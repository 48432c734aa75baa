//! The watchdog process, `tp-keeper`, runs the user's command for `tpo bus ft`. It kills the
//! command if the group member dies or stalls, so that it does not run beside its successor.
//!
//! | When | The command, and all that it started, get |
//! |---|---|
//! | The member says [`STOP`], or the watchdog gets SIGTERM | SIGTERM to its process group, and SIGKILL after the grace |
//! | The member's socket closes, since it has died | SIGKILL, since its successor is starting |
//! | No [`RENEW`] comes for the lease, since the member is stalled | SIGKILL, and the member is told [`LEASE_EXPIRED`] |
//! | The command exits | SIGKILL, and the watchdog exits with the command's status |

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{sleep, timeout};

use super::descendants::Descendants;
use crate::failure::report;

/// The program name under which `tpo` runs as the watchdog.
pub const NAME: &str = "tp-keeper";

pub(super) const RENEW: u8 = b'r';
pub(super) const STOP: u8 = b's';
pub(super) const LEASE_EXPIRED: u8 = b'l';

/// Started by `tpo bus ft`, and of no use by itself.
#[derive(Parser)]
#[command(name = NAME)]
struct Args {
    #[arg(value_parser = clap::value_parser!(RawFd).range(3..))]
    socket_fd: RawFd,
    lease_millis: u64,
    grace_millis: u64,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// The entry point of the watchdog process.
pub fn main() -> ExitCode {
    run(&Args::parse()).unwrap_or_else(|error| report(&error))
}

fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // Started as /proc/self/exe, it would otherwise show in `ps` as "exe".
    let _ = prctl::set_name(c"tp-keeper");
    let socket = inherit(args.socket_fd)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut socket = UnixStream::from_std(socket)?;
        let terminations = unix::signal(SignalKind::terminate())?;
        let mut tree = ProcessTree::start(&args.command)?;
        let status = supervise(&mut tree, &mut socket, terminations, args).await;
        tree.kill();
        Ok(status)
    })
}

fn inherit(socket_fd: RawFd) -> anyhow::Result<std::os::unix::net::UnixStream> {
    let is_open = std::fs::symlink_metadata(format!("/proc/self/fd/{socket_fd}")).is_ok();
    ensure!(is_open, "{NAME} is started by `tpo bus ft`; run that");
    // SAFETY: it is open and is no standard stream, and this process has opened nothing yet. So it
    // was inherited, and has no other owner.
    #[expect(unsafe_code)]
    let socket = unsafe { std::os::unix::net::UnixStream::from_raw_fd(socket_fd) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Returns when it is time to kill whatever is still running.
async fn supervise(
    tree: &mut ProcessTree,
    socket: &mut UnixStream,
    mut terminations: unix::Signal,
    args: &Args,
) -> ExitCode {
    let [lease, grace] = [args.lease_millis, args.grace_millis].map(Duration::from_millis);
    loop {
        tokio::select! {
            biased;
            _ = terminations.recv() => break,
            byte = socket.read_u8() => match byte {
                Ok(RENEW) => {}
                Ok(_) => break,
                Err(_) => return ExitCode::FAILURE,
            },
            status = tree.exited() => return status,
            () = sleep(lease) => {
                let _ = socket.write_u8(LEASE_EXPIRED).await;
                return ExitCode::FAILURE;
            }
        }
    }
    tree.signal(Signal::SIGTERM);
    let member_exit = async { while socket.read_u8().await.is_ok() {} };
    tokio::select! {
        _ = timeout(grace, member_exit) => ExitCode::from(128 + Signal::SIGKILL as u8),
        status = tree.all_exited() => status,
    }
}

/// The user's command and all its descendants.
struct ProcessTree {
    command: Child,
    descendants: Descendants,
    child_exits: unix::Signal,
}

impl ProcessTree {
    fn start(argv: &[OsString]) -> anyhow::Result<Self> {
        let (descendants, child_exits) =
            (Descendants::adopt()?, unix::signal(SignalKind::child())?);
        let (program, arguments) = argv.split_first().context("there is no command")?;
        let mut command = Command::new(program);
        command.args(arguments).process_group(0);
        // Outside the terminal's foreground group, a read would suspend the command for good.
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        // This is the only safeguard if the member and the watchdog are killed together.
        // SAFETY: between the fork and the exec it makes one system call, and allocates nothing.
        #[expect(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        let command = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
        Ok(Self { command, descendants, child_exits })
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.command.id() as i32)
    }

    /// Signals the command's process group, unless it was reaped and its id may have been reused.
    fn signal(&mut self, signal: Signal) {
        if matches!(self.command.try_wait(), Ok(None)) {
            let _ = killpg(self.pid(), signal);
        }
    }

    fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.descendants.kill();
    }

    /// Waits for the command, and returns its status as a shell would. This is cancel-safe.
    async fn exited(&mut self) -> ExitCode {
        loop {
            if let Ok(Some(status)) = self.command.try_wait() {
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8));
            }
            self.child_exits.recv().await;
            self.descendants.reap(Some(self.pid()));
        }
    }

    /// Also waits for the descendants. A shell dies of SIGTERM at once, while the program that it
    /// runs may still be cleaning up.
    async fn all_exited(&mut self) -> ExitCode {
        let status = self.exited().await;
        while !self.descendants.reap(None).is_empty() {
            self.child_exits.recv().await;
        }
        status
    }
}
