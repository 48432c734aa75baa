//! Decides when the index rests, so that on a host with no core to spare a burst of publishing does
//! not have to share one with it. It does no I/O. A question never waits for a rest.

use std::time::{Duration, Instant};

/// Steps are judged together until they have taken this long, since a short one is seldom preempted.
const WINDOW: Duration = Duration::from_millis(10);

/// Steps that ran for less than this share of their time were waiting for a core, or for the disk.
const FREE_SHARE: f64 = 0.8;

/// A rest is this many times as long as the work before it.
const REST_FACTOR: u32 = 60;
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Once the index has been behind for this long, it does not rest until it has caught up.
const LONGEST_LAG: Duration = Duration::from_secs(30);

/// How long a step took, and for how much of that its thread ran.
#[derive(Clone, Copy, Default)]
pub(super) struct Effort {
    pub elapsed: Duration,
    pub running: Duration,
}

#[derive(Default)]
pub(super) struct Pacer {
    window: Effort,
    behind_since: Option<Instant>,
}

impl Pacer {
    /// Returns how long to rest after a step, which may have brought the index up to date.
    pub fn rest(&mut self, step: Effort, is_done: bool, now: Instant) -> Option<Duration> {
        self.behind_since = (!is_done).then(|| self.behind_since.unwrap_or(now));
        self.window.elapsed += step.elapsed;
        self.window.running += step.running;
        if self.window.elapsed < WINDOW {
            return None;
        }
        let Effort { elapsed, running } = std::mem::take(&mut self.window);
        let is_overdue = self.behind_since.is_some_and(|since| now - since >= LONGEST_LAG);
        let is_contended = running < elapsed.mul_f64(FREE_SHARE);
        (is_contended && !is_overdue).then(|| (running * REST_FACTOR).min(LONGEST_REST))
    }
}

#[test]
fn it_rests_only_while_it_shares_a_core_and_is_not_long_behind() {
    let (mut pacer, start, millis) = (Pacer::default(), Instant::now(), Duration::from_millis);
    let mut step = |running, is_done, second| {
        let effort = Effort { elapsed: millis(12), running: millis(running) };
        pacer.rest(effort, is_done, start + Duration::from_secs(second))
    };
    assert_eq!(step(11, true, 0), None);
    assert_eq!(step(6, false, 1), Some(millis(360)));
    assert_eq!(step(6, false, 30), Some(millis(360)));
    assert_eq!(step(6, false, 31), None);
    assert_eq!(step(6, true, 40), Some(millis(360)));
}
