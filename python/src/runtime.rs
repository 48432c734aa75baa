//! Starts one tokio runtime for each process, and stops a forked child from using its parent's
//! connections.
//!
//! A forked child has copies of those connections, but none of the threads behind them. Even
//! dropping one would disturb the parent, with which it shares its sockets and their poller.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tokio::runtime::{Builder, EnterGuard, Runtime as TokioRuntime};

use crate::error::CallError;

/// One thread can be busy with a replay while the other sends heartbeats.
const THREADS: usize = 2;

static FORKS: AtomicU64 = AtomicU64::new(0);

/// Python calls this in a forked child, through `os.register_at_fork`.
#[pyfunction]
pub fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
}

#[derive(Clone, Copy)]
pub struct Runtime {
    tokio: &'static TokioRuntime,
    forks: u64,
}

impl Runtime {
    /// Holding the GIL keeps any other thread from forking while the lock is held.
    pub fn current(_: Python<'_>) -> PyResult<Self> {
        static CURRENT: Mutex<Option<Runtime>> = Mutex::new(None);
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = current.filter(|it| it.is_current()) {
            return Ok(runtime);
        }
        let tokio = Builder::new_multi_thread()
            .worker_threads(THREADS)
            .thread_name("tpo")
            .enable_all()
            .build()?;
        Ok(*current.insert(Self { tokio: Box::leak(Box::new(tokio)), forks: FORKS.load(Relaxed) }))
    }

    #[inline]
    fn is_current(self) -> bool {
        self.forks == FORKS.load(Relaxed)
    }

    pub fn enter(self) -> EnterGuard<'static> {
        self.tokio.enter()
    }

    pub fn bind<T>(self, value: T) -> ProcessLocal<T> {
        ProcessLocal { runtime: self, value: Some(value) }
    }
}

/// Something that only the process that made it may use or drop.
pub struct ProcessLocal<T> {
    pub runtime: Runtime,
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    #[inline]
    pub fn get(&self) -> Result<&T, CallError> {
        self.value.as_ref().filter(|_| self.runtime.is_current()).ok_or(CallError::Forked)
    }

    pub fn get_mut(&mut self) -> Result<&mut T, CallError> {
        self.value.as_mut().filter(|_| self.runtime.is_current()).ok_or(CallError::Forked)
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.runtime.is_current() {
            let _entered = self.runtime.enter();
            self.value = None;
        } else {
            std::mem::forget(self.value.take());
        }
    }
}
