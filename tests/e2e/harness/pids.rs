//! Signals processes by pid, and reads their state from /proc.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::wait_until;

/// Signals a process that the test started, directly or through a node.
///
/// SIGSTOP takes hold only once the main thread has had a core, and the other threads work on until
/// then. So this waits for all of them to stop.
pub fn signal(pid: u32, signal: Signal) {
    if kill(Pid::from_raw(pid as i32), signal).is_ok() && signal == Signal::SIGSTOP {
        wait_until("every thread to stop", || is_stopped(pid));
    }
}

pub fn is_stopped(pid: u32) -> bool {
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

pub fn children_of(parent: u32) -> Vec<u32> {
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
