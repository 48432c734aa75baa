//! Runs the two ends of a benchmark on a thread each, and stops both when one fails or stalls.

use std::cell::Cell;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow};

use crate::plan::{Load, Plan};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("the other end of the run failed")]
pub(crate) struct Aborted;

/// Runs one thread's work, and fails it if it is not fed for the plan's stall timeout.
pub struct Watchdog<'a> {
    plan: &'a Plan,
    /// What the error says about a stall.
    stall: &'static str,
    was_fed: Cell<bool>,
}

impl<'a> Watchdog<'a> {
    pub fn new(plan: &'a Plan, stall: &'static str) -> Self {
        Self { plan, stall, was_fed: Cell::new(false) }
    }

    #[inline]
    pub fn feed(&self) {
        self.was_fed.set(true);
    }

    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async {
            tokio::select! {
                biased;
                result = work => result,
                error = self.expired() => Err(error),
            }
        });
        // A paced publisher may have left a thread asleep.
        runtime.shutdown_background();
        result.inspect_err(|_| self.plan.fail())
    }

    async fn expired(&self) -> Error {
        let Load { stall_timeout, stall_advice, .. } = self.plan.load;
        let mut fed = Instant::now();
        while !self.plan.has_failed() {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if self.was_fed.take() {
                fed = Instant::now();
            } else if fed.elapsed() >= stall_timeout {
                return anyhow!("{} within {stall_timeout:?}; {stall_advice}", self.stall);
            }
        }
        Aborted.into()
    }
}

/// Runs `work`, all of which must end within the plan's stall timeout.
pub fn block_on<T>(plan: &Plan, work: impl Future<Output = Result<T>>) -> Result<T> {
    Watchdog::new(plan, "the run did not end").block_on(work)
}

/// Runs `receive` on a new thread, and `send` on this one once `receive` has called its argument
/// to say that it is ready.
pub fn both_ends<R: Send, S>(
    plan: &Plan,
    receive: impl FnOnce(&dyn Fn()) -> Result<R> + Send,
    send: impl FnOnce() -> Result<S>,
) -> Result<(R, S)> {
    thread::scope(|scope| {
        let (ready, is_ready) = mpsc::channel();
        let receiving = scope.spawn(move || {
            plan.load.receiver_setup.iter().try_for_each(|setup| setup())?;
            receive(&|| _ = ready.send(()))
        });
        let sent = is_ready.recv().ok().map(|()| send());
        match (receiving.join().map_err(|_| anyhow!("a subscriber panicked"))?, sent) {
            (Err(error), Some(Err(cause))) if error.is::<Aborted>() => Err(cause),
            (received, sent) => Ok((received?, sent.context("the subscribers never started")??)),
        }
    })
}
