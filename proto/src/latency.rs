//! Provides a latency histogram with fixed buckets, small enough to go in every status report.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The upper bounds of the buckets, in microseconds. One more bucket holds all that is slower.
pub const BOUNDS_MICROS: [u64; 22] = [
    25, 50, 100, 150, 200, 300, 500, 750, 1_000, 1_500, 2_500, 5_000, 10_000, 25_000, 50_000,
    100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// How long something has taken, since the worker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    /// How many fell into each bucket. They are not cumulative.
    pub counts: [u64; BOUNDS_MICROS.len() + 1],
    pub sum_micros: u64,
    /// Estimates for the last whole second, if anything happened in it.
    pub p50_micros: Option<u64>,
    pub p99_micros: Option<u64>,
}

impl Latency {
    pub fn record(&mut self, took: Duration) {
        let micros = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        self.counts[BOUNDS_MICROS.partition_point(|&bound| bound < micros)] += 1;
        self.sum_micros = self.sum_micros.saturating_add(micros);
    }

    /// Sets the percentiles to those of what has been recorded since `earlier` was copied.
    pub fn summarise_since(&mut self, earlier: &Self) {
        let counts = std::array::from_fn(|at| self.counts[at].saturating_sub(earlier.counts[at]));
        (self.p50_micros, self.p99_micros) = (quantile(counts, 0.5), quantile(counts, 0.99));
    }
}

/// Takes the values in a bucket to be evenly spread, as Prometheus does.
fn quantile(counts: [u64; BOUNDS_MICROS.len() + 1], share: f64) -> Option<u64> {
    let mut rank = share * counts.iter().sum::<u64>() as f64;
    let mut lower = 0;
    for (index, count) in counts.into_iter().enumerate() {
        let upper = BOUNDS_MICROS.get(index).copied().unwrap_or(lower);
        if count > 0 && rank <= count as f64 {
            return Some(lower + ((upper - lower) as f64 * rank / count as f64) as u64);
        }
        (rank, lower) = (rank - count as f64, upper);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_cover_only_what_is_recent() {
        let mut latency = Latency::default();
        latency.record(Duration::MAX);
        let earlier = latency;
        latency.summarise_since(&earlier);
        assert_eq!(latency.p50_micros, None);
        (0..98).for_each(|_| latency.record(Duration::from_micros(300)));
        (0..2).for_each(|_| latency.record(Duration::from_millis(8)));
        latency.summarise_since(&earlier);
        assert_eq!((latency.p50_micros, latency.p99_micros), (Some(251), Some(7500)));
    }
}
