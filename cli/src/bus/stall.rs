//! Notices when a publishing command has stopped making progress, and says so.

use std::cell::Cell;
use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep};

use crate::failure::note;

const CHECK_PAUSE: Duration = Duration::from_millis(250);

/// A shorter wait is ordinary backpressure.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// Counts the calls that may wait for the daemon. They read no clock, since each line is one.
#[derive(Default)]
pub struct StallWatch {
    calls: Cell<u64>,
    is_in_call: Cell<bool>,
}

impl StallWatch {
    pub async fn time<T>(&self, call: impl Future<Output = T>) -> T {
        self.calls.update(|count| count + 1);
        self.is_in_call.set(true);
        let outcome = call.await;
        self.is_in_call.set(false);
        outcome
    }

    /// Says when a call is taking long. It ends only once one has taken `timeout`.
    pub async fn run(&self, timeout: Option<Duration>) -> anyhow::Error {
        let (mut seen, mut since, mut has_told) = (0, Instant::now(), false);
        loop {
            sleep(CHECK_PAUSE).await;
            if !self.is_in_call.get() || seen != self.calls.get() {
                (seen, since, has_told) = (self.calls.get(), Instant::now(), false);
            } else if let Some(limit) = timeout.filter(|&it| since.elapsed() >= it + CHECK_PAUSE) {
                // The extra pause lets the library speak first, as it knows why a daemon is absent.
                return anyhow!(
                    "the bus daemon has not taken the messages within {limit:?}, and some may be \
                     lost; see `tpo status`, or raise --timeout"
                );
            } else if since.elapsed() >= QUIET_TIME && !std::mem::replace(&mut has_told, true) {
                note(
                    "waiting for the bus daemon to take the messages; `tpo status` shows whether it \
                     is running, and which receivers are behind",
                );
            }
        }
    }
}
