//! Decides how long to wait before restarting a child process, with exponential back-off, and when
//! to show it as failed.

use std::time::{Duration, Instant};

/// A worker that served this long is not part of a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(2);

const CRASH_BACK_OFF: BackOff =
    BackOff { first: Duration::from_millis(25), longest: Duration::from_secs(5) };

/// A failure that a worker reports usually needs an operator, so retries are slower.
const FAILURE_BACK_OFF: BackOff =
    BackOff { first: Duration::from_millis(500), longest: Duration::from_secs(10) };

/// This many deaths in a row, none of them after serving, mean that the worker cannot start.
const MAX_FAILED_STARTS: u32 = 5;

/// How a worker ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitKind {
    /// It exited without reporting a reason, as when a signal kills it.
    Crashed,
    /// It said that it could not start or go on.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    pub after: Duration,
    /// Whether the stream shows as `failed` meanwhile, rather than `restarting`.
    pub failed: bool,
}

/// The recent starts and exits of one stream's workers, or of the bus daemons.
#[derive(Debug, Default)]
pub struct RestartPolicy {
    ready_at: Option<Instant>,
    crashes: u32,
    failures: u32,
    failed_starts: u32,
}

impl RestartPolicy {
    pub fn handle_ready(&mut self, now: Instant) {
        self.ready_at = Some(now);
    }

    pub fn handle_exit(&mut self, exit: ExitKind, now: Instant) -> Retry {
        match self.ready_at.take() {
            Some(ready_at) if now.duration_since(ready_at) >= STABLE_AFTER => {
                *self = Self::default();
            }
            Some(_) => self.failed_starts = 0,
            None => self.failed_starts = self.failed_starts.saturating_add(1),
        }
        if exit == ExitKind::Failed || self.failed_starts >= MAX_FAILED_STARTS {
            let after = FAILURE_BACK_OFF.delay(self.failures);
            self.failures = self.failures.saturating_add(1);
            return Retry { after, failed: true };
        }
        let after = self.crashes.checked_sub(1).map_or(Duration::ZERO, |n| CRASH_BACK_OFF.delay(n));
        self.crashes = self.crashes.saturating_add(1);
        Retry { after, failed: after == CRASH_BACK_OFF.longest }
    }
}

struct BackOff {
    first: Duration,
    longest: Duration,
}

impl BackOff {
    fn delay(&self, doublings: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(doublings)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crash_after(policy: &mut RestartPolicy, served: Duration) -> u128 {
        let start = Instant::now();
        policy.handle_ready(start);
        let retry = policy.handle_exit(ExitKind::Crashed, start + served);
        assert_eq!(retry.failed, retry.after == CRASH_BACK_OFF.longest);
        retry.after.as_millis()
    }

    #[test]
    fn the_first_restart_is_immediate_and_later_ones_back_off_to_a_limit() {
        let mut policy = RestartPolicy::default();
        let delays: Vec<_> = (0..100).map(|_| crash_after(&mut policy, Duration::ZERO)).collect();
        assert_eq!(delays[..5], [0, 25, 50, 100, 200]);
        assert_eq!(delays[99], 5000);
    }

    #[test]
    fn serving_for_a_while_clears_the_back_off() {
        let mut policy = RestartPolicy::default();
        for _ in 0..10 {
            crash_after(&mut policy, Duration::ZERO);
        }
        assert_eq!(crash_after(&mut policy, STABLE_AFTER), 0);
    }

    #[test]
    fn a_reported_failure_is_retried_slowly() {
        let (mut policy, now) = (RestartPolicy::default(), Instant::now());
        for millis in [500, 1000, 2000, 4000, 8000, 10_000, 10_000] {
            let retry = Retry { after: Duration::from_millis(millis), failed: true };
            assert_eq!(policy.handle_exit(ExitKind::Failed, now), retry);
        }
    }

    #[test]
    fn a_worker_that_keeps_dying_before_it_serves_has_failed() {
        let (mut policy, now) = (RestartPolicy::default(), Instant::now());
        let failed = [(); 5].map(|()| policy.handle_exit(ExitKind::Crashed, now).failed);
        assert_eq!(failed, [false, false, false, false, true]);
    }
}
