//! The group member's side of the [watchdog](super::watchdog). It spawns the watchdog process for
//! one run of the user's command, renews its lease, and stops it.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use tokio::process::{Child, Command};

use super::descendants::Descendants;
use super::watchdog::{self, LEASE_EXPIRED, RENEW, STOP};
use crate::failure::note;

#[derive(Clone, Copy)]
pub struct Timing {
    /// How long the command may run after the member last renewed the lease.
    lease: Duration,
    /// The time from SIGTERM to SIGKILL.
    grace: Duration,
}

impl Timing {
    /// The other members time this one out from its last heartbeat, and a stall may begin a whole
    /// interval after that. The lease expires before their timeout, unless that would make it very
    /// short.
    pub fn new(heartbeat: Duration, activation: Duration) -> Self {
        let lease = (activation.saturating_sub(heartbeat) / 10 * 9).max(activation / 3);
        Self { lease, grace: activation / 2 }
    }

    pub fn renewal_interval(self) -> Duration {
        self.lease / 8
    }

    /// How long the watchdog has to stop the command.
    pub fn stop_timeout(self) -> Duration {
        self.grace + self.grace / 2
    }
}

pub enum CommandEnd {
    /// The command exited, with the status that a shell would report.
    Exited(u8),
    /// The lease expired, and the watchdog killed the command.
    LeaseExpired,
}

/// A running watchdog. Dropping this kills every process that the command started.
pub struct WatchdogHandle {
    watchdog: Child,
    socket: UnixStream,
    /// The processes that the watchdog leaves behind if it is killed.
    descendants: Descendants,
    timing: Timing,
}

impl WatchdogHandle {
    pub fn start(command: &[OsString], timing: Timing) -> anyhow::Result<Self> {
        note("active: starting the command");
        Self::spawn(command, timing).context("cannot start the command's watchdog")
    }

    fn spawn(command: &[OsString], timing: Timing) -> anyhow::Result<Self> {
        let descendants = Descendants::adopt()?;
        let (socket, far_end) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        fcntl(&far_end, FcntlArg::F_SETFD(FdFlag::empty()))?;
        // In its own process group, the watchdog survives a signal to the member's group.
        let watchdog = (Command::new("/proc/self/exe").arg0(watchdog::NAME).process_group(0))
            .arg(far_end.as_raw_fd().to_string())
            .args([timing.lease, timing.grace].map(|time| time.as_millis().to_string()))
            .arg("--")
            .args(command)
            .spawn()?;
        Ok(Self { watchdog, socket, descendants, timing })
    }

    /// Write errors are ignored, because [`Self::ended`] reports a watchdog that has exited.
    pub fn renew(&mut self) {
        let _ = self.socket.write(&[RENEW]);
    }

    /// Waits for the watchdog to exit. This is cancel-safe.
    pub async fn ended(&mut self) -> anyhow::Result<CommandEnd> {
        let status =
            self.watchdog.wait().await.context("cannot wait for the command's watchdog")?;
        let mut byte = [0];
        if self.socket.read_exact(&mut byte).is_ok() && byte == [LEASE_EXPIRED] {
            return Ok(CommandEnd::LeaseExpired);
        }
        match status.code() {
            Some(code) => Ok(CommandEnd::Exited(code as u8)),
            None => bail!("{} was killed ({status}), so the command was too", watchdog::NAME),
        }
    }

    pub async fn stop(mut self) {
        let _ = self.socket.write(&[STOP]);
        if tokio::time::timeout(self.timing.stop_timeout(), self.watchdog.wait()).await.is_err() {
            let _ = self.watchdog.kill().await;
        }
    }
}

impl Drop for WatchdogHandle {
    fn drop(&mut self) {
        self.descendants.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_and_a_stop_both_end_before_the_group_gives_the_member_up() {
        for intervals in [[500, 3000], [10, 30], [100, 200], [1000, 3_600_000]] {
            let [heartbeat, activation] = intervals.map(Duration::from_millis);
            let timing = Timing::new(heartbeat, activation);
            assert!(heartbeat + timing.lease < activation, "{intervals:?}");
            assert!(timing.grace < timing.stop_timeout() && timing.stop_timeout() < activation);
        }
    }
}
