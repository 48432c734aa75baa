//! Finds and kills every descendant of this process, even those that have left its process group.
//!
//! This process is a subreaper, so it inherits orphaned descendants, and killing its children until
//! it has none reaches them all. Only unreaped children are signalled, so a pid cannot have been
//! reused.

use std::fs;
use std::time::Duration;

use anyhow::Context;
use nix::errno::Errno;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::failure::note;

pub struct Descendants {
    /// Earlier children, such as those of a shell that exec'd this program, are left alone.
    preexisting: Vec<Pid>,
}

impl Descendants {
    /// Tracks the processes that are started from now on.
    pub fn adopt() -> anyhow::Result<Self> {
        set_child_subreaper(true).context("cannot adopt the command's processes")?;
        Ok(Self { preexisting: Self { preexisting: Vec::new() }.reap(None) })
    }

    /// Reaps the children that have exited, and returns the others. It ignores `except`.
    pub fn reap(&self, except: Option<Pid>) -> Vec<Pid> {
        loop {
            let (mut living, mut has_reaped) = (Vec::new(), false);
            for pid in
                all_pids().filter(|pid| except != Some(*pid) && !self.preexisting.contains(pid))
            {
                match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
                    Err(Errno::ECHILD) => {}
                    Ok(WaitStatus::StillAlive) => living.push(pid),
                    _ => has_reaped = true,
                }
            }
            // A child that exited during the scan may have left orphans that the scan missed.
            if !has_reaped {
                return living;
            }
        }
    }

    /// Returns once all have exited, except any that this user may not signal.
    pub fn kill(&self) {
        loop {
            let living = self.reap(None);
            if living.iter().filter(|pid| kill(**pid, Signal::SIGKILL).is_ok()).count() == 0 {
                for pid in living {
                    note(format_args!("tpo: warning: cannot kill process {pid} of another user's"));
                }
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Lists every process, because not every kernel is built to list a process's own children.
fn all_pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}
