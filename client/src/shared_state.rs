//! The lock and the wake-ups between a handle's callers and its background task.
//!
//! Callers put messages into a buffer under the lock, and the task sends from it. When the buffer is
//! full they wait here, which is how backpressure reaches the application.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use tokio::task::yield_now;

/// What a send buffer did with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// The message joined others in the open batch, which the task already knows about.
    Joined,
    /// The message began a new batch.
    Began,
    /// The message did not fit in the open batch, which is now sealed, so push it again. This lets
    /// a caller yield to the task at a point where it can still be cancelled.
    Sealed,
    /// The message was not taken, because the buffer is full.
    NoRoom,
}

pub(crate) struct SharedState<S> {
    state: Mutex<S>,
    /// Wakes the task.
    pub work: Notify,
    /// Wakes every caller that is waiting for room or for a result.
    pub progress: Notify,
}

impl<S> SharedState<S> {
    pub fn new(state: S) -> Self {
        Self { state: Mutex::new(state), work: Notify::new(), progress: Notify::new() }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, S> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and wakes the callers that are waiting.
    pub fn change<T>(&self, change: impl FnOnce(&mut S) -> T) -> T {
        let result = change(&mut self.lock());
        self.progress.notify_waiters();
        result
    }

    /// Calls `ready` now, and again after each change, until it returns something.
    pub async fn wait_for<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        loop {
            let changed = self.progress.notified();
            if let Some(result) = ready() {
                return result;
            }
            changed.await;
        }
    }

    /// Calls `push` until the buffer has taken the message.
    #[inline]
    pub async fn push_when_possible<E>(
        &self,
        mut push: impl FnMut() -> Result<Pushed, E>,
    ) -> Result<(), E> {
        match push()? {
            Pushed::Joined | Pushed::Began => Ok(()),
            // Boxing this keeps the future small, since callers make and move one for each message.
            other => Box::pin(self.push_again(other, push)).await,
        }
    }

    /// Goes on from a first try that gave `pushed`.
    pub async fn push_again<E>(
        &self,
        mut pushed: Pushed,
        mut push: impl FnMut() -> Result<Pushed, E>,
    ) -> Result<(), E> {
        loop {
            pushed = match pushed {
                Pushed::Joined | Pushed::Began => return Ok(()),
                // The task may be waiting for this very thread.
                Pushed::Sealed => {
                    yield_now().await;
                    push()?
                }
                Pushed::NoRoom => {
                    let with_room = || Some(push()).filter(|it| !matches!(it, Ok(Pushed::NoRoom)));
                    self.wait_for(with_room).await?
                }
            };
        }
    }
}

/// Pushes a message without waiting, and returns whether there was room.
#[inline]
pub(crate) fn push_now<E>(mut push: impl FnMut() -> Result<Pushed, E>) -> Result<bool, E> {
    loop {
        match push()? {
            Pushed::Joined | Pushed::Began => return Ok(true),
            Pushed::Sealed => {}
            Pushed::NoRoom => return Ok(false),
        }
    }
}
