//! Spawns one child process, exchanges messages with it over its control channel,
//! and stops or kills it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio::process::{self, Command};
use tokio::time::timeout;
use tp_runtime::control::{self, Receiver, Sender};
use tp_runtime::control::{ControlCommand, ControlReport, LOG_ROOT_VARIABLE, SUPERVISED_FLAG};
use tp_runtime::logging::{FORMAT_VARIABLE, Format};

/// How long a worker has to drain, sync and checkpoint, and a daemon to serve its last repairs.
const STOP_TIME: Duration = Duration::from_secs(20);

/// How long a child has to take a command that does not fit in its socket.
const SEND_TIME: Duration = Duration::from_secs(10);

/// How long a killed child has to go. One that is stuck in the kernel may never.
const KILL_TIME: Duration = Duration::from_secs(5);

/// The program that this binary acts as when it is spawned as a child.
#[derive(Clone, Copy)]
pub struct Program {
    /// Its `argv[0]`.
    pub name: &'static str,
    /// What messages call it.
    pub noun: &'static str,
}

/// Dropping this closes the channel, and the process then stops by itself.
pub struct Child {
    process: process::Child,
    noun: &'static str,
    commands: Sender<ControlCommand>,
    reports: Receiver<ControlReport>,
}

/// How a process ended.
pub struct Exit {
    pub clean: bool,
    pub description: String,
    /// The last stats that it sent while stopping.
    pub stats: Option<ControlReport>,
}

impl Child {
    pub fn spawn(program: Program, log_root: &Path, log_format: Format) -> io::Result<Self> {
        let (commands, reports, their_end) = control::pair().map_err(add_advice)?;
        // Unlike the binary's path, this link still runs the same version after an upgrade.
        let process = Command::new("/proc/self/exe")
            .arg0(program.name)
            .arg(SUPERVISED_FLAG)
            .env(LOG_ROOT_VARIABLE, log_root)
            .env(FORMAT_VARIABLE, log_format.to_string())
            .env_remove("NOTIFY_SOCKET")
            .env_remove(tp_net::TOKEN_VARIABLE)
            .stdin(their_end)
            .stdout(Stdio::null())
            // Ctrl-C then reaches only the supervisor, which does not take the exits for crashes.
            .process_group(0)
            .spawn()
            .map_err(add_advice)?;
        Ok(Self { process, noun: program.noun, commands, reports })
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.id()
    }

    /// A child that has gone shows as the end of its reports. One that is too hung to take a command
    /// is killed, since it might otherwise wake up and go on without it.
    pub async fn send(&mut self, command: &ControlCommand) {
        if timeout(SEND_TIME, self.commands.send(command)).await.is_err() {
            let _ = self.process.start_kill();
        }
    }

    /// The next report, or `None` once the child has gone. Cancelling loses nothing.
    pub async fn receive(&mut self) -> Option<ControlReport> {
        self.reports.receive().await.unwrap_or_else(|error| {
            tracing::error!("cannot read from {}: {error}", self.noun);
            None
        })
    }

    /// Kills a process that is too hung to read a stop command.
    pub async fn kill(mut self) {
        let _ = timeout(KILL_TIME, self.process.kill()).await;
    }

    /// Ends the process, by force if asking does not do it. It may have ended already.
    pub async fn stop(mut self) -> Exit {
        self.send(&ControlCommand::Stop).await;
        let (noun, mut failure, mut stats) = (self.noun, None, None);
        let exit = async {
            while let Some(report) = self.receive().await {
                match report {
                    ControlReport::Failed { reason } => failure = Some(reason),
                    ControlReport::Stats(_) => stats = Some(report),
                    _ => {}
                }
            }
            self.process.wait().await
        };
        let (clean, description) = match timeout(STOP_TIME, exit).await {
            Ok(Ok(status)) => (status.success(), describe(noun, status)),
            Ok(Err(error)) => (false, format!("cannot wait for {noun}: {error}")),
            Err(_) => {
                self.kill().await;
                (false, format!("{noun} did not stop within {STOP_TIME:?}, and was killed"))
            }
        };
        Exit { clean, description: failure.unwrap_or(description), stats }
    }
}

/// The soft limit on open files has been raised already, so only the hard one can be in the way.
fn add_advice(error: io::Error) -> io::Error {
    if error.raw_os_error() != Some(Errno::EMFILE as i32) {
        return error;
    }
    io::Error::other(format!(
        "{error}; the node needs two for each stream, so raise its hard limit, with `ulimit -Hn` or \
         LimitNOFILE"
    ))
}

fn describe(noun: &str, status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("{noun} exited with status {code}"),
        (_, Some(Ok(signal))) => format!("{noun} was killed by {signal}"),
        _ => format!("{noun} ended with {status}"),
    }
}
