//! Detects that a worker is connected but cannot write, as on a full disk, and applies the
//! publisher's timeout to that wait. The worker's heartbeats carry the reason.

use std::time::{Duration, Instant};

use tp_proto::wire::Reply;

use crate::{Error, ErrorKind};

/// How long a publisher has been kept waiting, and why.
#[derive(Default)]
pub(super) struct Stall {
    since: Option<Instant>,
    /// The last reason that was logged.
    reason: Option<String>,
}

impl Stall {
    /// Takes each reply. It fails once a publisher that `is_waiting` has done so for `timeout`.
    pub fn handle_reply(
        &mut self,
        reply: &Reply,
        is_waiting: impl FnOnce() -> bool,
        timeout: Option<Duration>,
    ) -> Result<(), Error> {
        match reply {
            Reply::Heartbeat(Some(reason)) if is_waiting() => {
                if self.reason.as_ref() != Some(reason) {
                    tracing::warn!("waiting for the stream: {reason}");
                    self.reason = Some(reason.clone());
                }
                let waited = self.since.get_or_insert_with(Instant::now).elapsed();
                let passed = timeout.filter(|&limit| waited >= limit);
                return passed.and_then(|limit| self.timed_out(limit)).map_or(Ok(()), Err);
            }
            Reply::Heartbeat(_) => *self = Self::default(),
            _ => self.since = None,
        }
        Ok(())
    }

    /// The error for a wait of `limit`, if the worker has given a reason for it.
    pub fn timed_out(&self, limit: Duration) -> Option<Error> {
        let reason = self.reason.as_ref()?;
        let message = format!("the stream has stored nothing for {limit:?}: {reason}");
        Some(ErrorKind::TimedOut.because(message))
    }
}
