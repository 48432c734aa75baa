//! Estimates a rate of messages that is of use for a slow feed as well as for a fast one.

use std::time::{Duration, Instant};

/// The average covers between one and two of these.
const WINDOW: Duration = Duration::from_secs(30);

/// Below this average, one second says too little.
const SLOW_PER_SECOND: f64 = 2.0;

/// A count of messages, and when it was taken.
type Sample = (u64, Instant);

pub(crate) struct Rate {
    latest: Sample,
    /// The starts of the last window and of the present one.
    windows: [Sample; 2],
    per_second: f64,
}

impl Rate {
    pub fn new(count: u64, now: Instant) -> Self {
        Self { latest: (count, now), windows: [(count, now); 2], per_second: 0.0 }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now - self.latest.1 >= Duration::from_secs(1)
    }

    /// Call it once it is due.
    pub fn update(&mut self, count: u64, now: Instant) {
        let since =
            |(then, at): Sample| count.saturating_sub(then) as f64 / (now - at).as_secs_f64();
        let (average, recent) = (since(self.windows[0]), since(self.latest));
        let estimate = if average < SLOW_PER_SECOND { average } else { recent };
        self.per_second = if recent > 0.0 { estimate } else { estimate.min(self.per_second) };
        self.latest = (count, now);
        if now - self.windows[1].1 >= WINDOW {
            self.windows = [self.windows[1], self.latest];
        }
    }

    /// To three decimals.
    pub fn per_second(&self) -> f64 {
        (self.per_second * 1e3).round() / 1e3
    }
}

#[test]
fn a_slow_feed_has_a_steady_rate_and_a_fast_one_that_freezes_has_none() {
    let rates = |count_at: fn(u64) -> u64| {
        let start = Instant::now();
        let mut rate = Rate::new(0, start);
        Vec::from_iter((1..200).map(|second| {
            rate.update(count_at(second), start + Duration::from_secs(second));
            rate.per_second()
        }))
    };
    assert!(rates(|it| it / 4)[30..].iter().all(|it| (0.22..0.28).contains(it)));
    let frozen = rates(|it| it.min(35) * 10);
    assert!(frozen[..35].iter().all(|it| *it == 10.0) && frozen[35..].iter().all(|it| *it == 0.0));
}
