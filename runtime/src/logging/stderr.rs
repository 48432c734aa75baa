//! Writes a server's log lines to standard error on a separate thread, so logging never blocks.
//!
//! A write there can block for ever: on a pipe that nobody reads, a stopped terminal or a stuck
//! journal. The descriptor is shared with other processes, so it cannot be made non-blocking.
//! Instead, lines wait in a bounded [`Queue`], and only the writing thread ever blocks. A command
//! never starts that thread, and writes its lines itself.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::queue::Queue;

/// An ending process gives up on its last lines once one write has taken this long.
const STUCK_TIME: Duration = Duration::from_secs(1);

/// The longest that it waits for a reader that is slow, but not stuck.
const FLUSH_TIME: Duration = Duration::from_secs(3);

const STACK_BYTES: usize = 256 << 10;

#[derive(Default)]
struct State {
    queue: Queue,
    /// When the write in progress began.
    writing: Option<Instant>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static CHANGED: Condvar = Condvar::new();
static HAS_THREAD: AtomicBool = AtomicBool::new(false);
static DROPPED_BY_CHILDREN: AtomicU64 = AtomicU64::new(0);

/// Standard error. Each write must be whole lines, which a server queues or drops together.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if HAS_THREAD.load(Relaxed) {
            state().queue.push(lines);
            CHANGED.notify_all();
        } else {
            io::stderr().write_all(lines)?;
        }
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on, no write to [`Stderr`] waits.
pub(super) fn start_thread() -> io::Result<()> {
    let thread = std::thread::Builder::new().name("tp-stderr".into()).stack_size(STACK_BYTES);
    thread.spawn(write_queued).map(|_| HAS_THREAD.store(true, Relaxed))
}

/// Waits for queued lines to be written, unless standard error is stuck. Call it before exiting.
pub fn flush() {
    let (began, mut state) = (Instant::now(), state());
    while state.writing.is_some() || !state.queue.is_empty() {
        let stuck = state.writing.unwrap_or_else(Instant::now) + STUCK_TIME;
        let deadline = stuck.min(began + FLUSH_TIME);
        let Some(wait) = deadline.checked_duration_since(Instant::now()) else { return };
        state = CHANGED.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
    }
}

/// How many lines this process and its children have dropped.
pub fn dropped_lines() -> u64 {
    state().queue.dropped() + DROPPED_BY_CHILDREN.load(Relaxed)
}

pub(crate) fn count_dropped_by_child(lines: u64) {
    DROPPED_BY_CHILDREN.fetch_add(lines, Relaxed);
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn write_queued() {
    loop {
        if write_all(&next_line()).is_err() {
            state().queue.count_dropped();
            continue;
        }
        let (unannounced, total) = {
            let queue = &mut state().queue;
            (queue.take_unannounced(), queue.dropped())
        };
        let Some(dropped) = unannounced else { continue };
        let pid = std::process::id();
        tracing::error!(dropped, total, pid, "dropped log lines that standard error did not take");
    }
}

fn next_line() -> Vec<u8> {
    let mut state = state();
    state.writing = None;
    CHANGED.notify_all();
    loop {
        if let Some(line) = state.queue.pop() {
            state.writing = Some(Instant::now());
            return line;
        }
        state = CHANGED.wait(state).unwrap_or_else(PoisonError::into_inner);
    }
}

/// This goes around the standard library's lock, so that a blocked write holds up no other thread.
fn write_all(mut bytes: &[u8]) -> Result<(), Errno> {
    let stderr = io::stderr();
    while !bytes.is_empty() {
        match nix::unistd::write(&stderr, bytes) {
            Ok(0) => return Err(Errno::EIO),
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EINTR) => {}
            // Another process that shares the descriptor has made it non-blocking.
            Err(Errno::EAGAIN) => {
                let _ =
                    poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
