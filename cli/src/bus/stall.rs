//! Detects that `tpo bus pub` is blocked on the bus daemon. It warns the user, and fails the
//! command once `--timeout` has passed.

use std::cell::Cell;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep};

use crate::failure::note;

const CHECK_PAUSE: Duration = Duration::from_millis(250);

/// A shorter wait is ordinary backpressure.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// Counts the calls that may wait for the daemon. Each line makes one, so they read no clock.
#[derive(Default)]
pub struct StallDetector {
    calls: Cell<u64>,
    is_in_call: Cell<bool>,
}

impl StallDetector {
    pub async fn time<T>(&self, call: impl Future<Output = T>) -> T {
        self.calls.update(|count| count + 1);
        self.is_in_call.set(true);
        let outcome = call.await;
        self.is_in_call.set(false);
        outcome
    }

    /// Warns when a call is slow. It returns only once a call has taken `timeout`.
    pub async fn run(&self, timeout: Option<Duration>) -> anyhow::Error {
        let (mut seen, mut since, mut has_warned) = (0, Instant::now(), false);
        loop {
            sleep(CHECK_PAUSE).await;
            if !self.is_in_call.get() || seen != self.calls.get() {
                (seen, since, has_warned) = (self.calls.get(), Instant::now(), false);
            } else if let Some(limit) = timeout.filter(|&it| since.elapsed() >= it + CHECK_PAUSE) {
                // The extra pause lets the client fail first, as it knows why a daemon is absent.
                return anyhow!(
                    "the bus daemon has not taken the messages within {limit:?}, and some may be \
                     lost; see `tpo status`, or raise --timeout"
                );
            } else if since.elapsed() >= QUIET_TIME && !std::mem::replace(&mut has_warned, true) {
                note(
                    "waiting for the bus daemon to take the messages; `tpo status` shows whether it \
                     is running, and which receivers are behind",
                );
            }
        }
    }
}
