//! Makes calls from Rust into Python code safe while the interpreter exits.
//!
//! An exiting interpreter ends a daemon thread by unwinding it, which aborts the process if there
//! are Rust frames on its stack. So the exit waits for such calls, and other threads may start no
//! more.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

const DRAIN_TIME: Duration = Duration::from_secs(1);

static CALLS: AtomicUsize = AtomicUsize::new(0);
static EXITING: OnceLock<ThreadId> = OnceLock::new();

pub fn in_python<T>(py: Python<'_>, call: impl FnOnce() -> T) -> T {
    while EXITING.get().is_some_and(|it| *it != thread::current().id()) {
        py.detach(thread::park);
    }
    CALLS.fetch_add(1, SeqCst);
    let result = call();
    CALLS.fetch_sub(1, SeqCst);
    result
}

/// Python calls this through `atexit`.
#[pyfunction]
pub fn before_exit(py: Python<'_>) {
    let (_, began) = (EXITING.set(thread::current().id()), Instant::now());
    while CALLS.load(SeqCst) > 0 && began.elapsed() < DRAIN_TIME {
        py.detach(|| thread::sleep(Duration::from_millis(1)));
    }
}
