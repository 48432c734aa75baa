//! Tracks why a capture or a republisher is stalled, and since when, for the daemon's status.

use std::time::Duration;

/// A worker's restart takes less than this, and is no reason to alarm anybody.
const GRACE_TIME: Duration = Duration::from_secs(2);

/// How long to wait after an error before connecting again.
pub(super) const RETRY_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Stall(Option<(Duration, String)>);

impl Stall {
    /// Begins a stall, or gives the present one a better reason.
    pub fn explain(&mut self, reason: impl ToString, now: Duration) {
        self.0 = Some((self.0.as_ref().map_or(now, |it| it.0), reason.to_string()));
    }

    /// Begins a stall unless there is one already, or ends it.
    pub fn set_waiting(&mut self, is_waiting: bool, now: Duration) {
        if !is_waiting {
            self.0 = None;
        } else if self.0.is_none() {
            self.explain("it is waiting for the stream's worker; see the stream's state", now);
        }
    }

    pub fn reason(&self, now: Duration) -> Option<String> {
        self.0.clone().filter(|it| now >= it.0 + GRACE_TIME).map(|it| it.1)
    }
}
