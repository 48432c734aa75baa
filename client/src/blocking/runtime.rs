//! Starts one tokio runtime for each process, and stops a forked child from using its parent's
//! connections.
//!
//! A forked child has copies of those connections, but none of the threads behind them. Even
//! dropping one would disturb the parent, with which it shares its sockets and their poller.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, EnterGuard, Handle, Runtime as TokioRuntime};

use super::wakers::unparker;

/// One thread can be busy with a replay while the other sends heartbeats.
const THREADS: usize = 2;

static FORKS: AtomicU64 = AtomicU64::new(0);

/// A forked child has used something of its parent's.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "this connection belongs to the process that made it, and cannot be used after a fork; make a \
     new client in the child"
)]
pub struct Forked;

/// A binding must have this called in each forked child.
pub fn after_fork() {
    FORKS.fetch_add(1, Relaxed);
}

#[derive(Clone, Copy)]
pub struct Runtime {
    tokio: &'static TokioRuntime,
    forks: u64,
}

impl Runtime {
    /// This process's runtime, which is started if need be. No other thread may fork meanwhile.
    pub fn current() -> io::Result<Self> {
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

    /// False once this thread's locals have been destroyed, as they are before `atexit` handlers run.
    pub fn can_be_entered() -> bool {
        !Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed())
    }

    pub fn enter(self) -> EnterGuard<'static> {
        self.tokio.enter()
    }

    /// Polls a future once, on this thread.
    pub fn poll<F: Future + ?Sized>(self, future: Pin<&mut F>, waker: &Waker) -> Poll<F::Output> {
        let _entered = self.enter();
        future.poll(&mut Context::from_waker(waker))
    }

    /// Polls a future once. If it is pending, waits until it is woken, or for at most `longest`.
    pub fn poll_or_park<F: Future + ?Sized>(
        self,
        future: Pin<&mut F>,
        longest: Duration,
    ) -> Poll<F::Output> {
        let polled = self.poll(future, &unparker());
        if polled.is_pending() && !longest.is_zero() {
            thread::park_timeout(longest);
        }
        polled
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
    pub fn get(&self) -> Result<&T, Forked> {
        self.value.as_ref().filter(|_| self.runtime.is_current()).ok_or(Forked)
    }

    #[inline]
    pub fn get_mut(&mut self) -> Result<&mut T, Forked> {
        self.value.as_mut().filter(|_| self.runtime.is_current()).ok_or(Forked)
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
