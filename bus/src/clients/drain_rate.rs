//! Decides whether a subscriber drains its queue fast enough for publishers to wait for it.
//!
//! While anything waits for it, a subscriber must take a quota of bytes or of messages within a
//! time limit, again and again. One that does is *brisk*. One that misses the limit is *slow*,
//! until it meets a quota in time or empties its queue. If publishers were waiting for it when it
//! missed, it also stays slow for a probation, so that it cannot hold them up over and over.
//!
//! A program shows no progress while it works on one message. So a frame that is larger than the
//! quota buys it time in proportion.

use std::time::Duration;

/// Taking either amount meets the quota.
const QUOTA_BYTES: usize = 4 << 20;
const QUOTA_MESSAGES: u64 = 50_000;

/// The time limit, which is also the longest that a slow subscriber makes a publisher wait. A
/// capture has longer, because its progress pauses for each sync of its stream.
pub(crate) const PROGRAM_LIMIT: Duration = Duration::from_millis(500);
pub(crate) const CAPTURE_LIMIT: Duration = Duration::from_millis(1500);

const PROBATION: Duration = Duration::from_secs(5);

pub(crate) struct DrainRate {
    limit: Duration,
    /// When it began on the present quota, and what it has taken since.
    began: Duration,
    bytes: usize,
    messages: u64,
    has_missed: bool,
    probation_ends: Duration,
    /// Until this time, the subscriber may still be working on a large frame.
    busy_until: Duration,
}

impl Default for DrainRate {
    fn default() -> Self {
        Self::new(PROGRAM_LIMIT)
    }
}

impl DrainRate {
    pub fn new(limit: Duration) -> Self {
        let (began, probation_ends, busy_until) = Default::default();
        Self { limit, began, bytes: 0, messages: 0, has_missed: false, probation_ends, busy_until }
    }

    /// Starts a new quota. Call it when something arrives in an empty queue.
    pub fn restart(&mut self, now: Duration) {
        (self.began, self.bytes, self.messages, self.has_missed) = (now, 0, 0, false);
    }

    pub fn record(&mut self, bytes: usize, messages: u64, now: Duration) {
        (self.bytes, self.messages) = (self.bytes + bytes, self.messages + messages);
        if self.bytes >= QUOTA_BYTES || self.messages >= QUOTA_MESSAGES {
            self.restart(now);
        }
    }

    /// Records that the last of a frame of this size has been written.
    pub fn handle_frame(&mut self, bytes: usize, now: Duration) {
        if bytes > QUOTA_BYTES {
            self.busy_until = now + PROGRAM_LIMIT.mul_f64(bytes as f64 / QUOTA_BYTES as f64);
        }
    }

    /// Applies the time limit. `is_full` says whether publishers would wait for this queue now.
    pub fn review(&mut self, is_full: bool, now: Duration) {
        if now >= self.busy_until.max(self.began + self.limit) {
            self.restart(now);
            self.has_missed = true;
            if is_full {
                self.probation_ends = now + PROBATION;
            }
        }
    }

    /// Gives a brisk subscriber its whole time again, after a stall that was not its own.
    pub fn excuse(&mut self, now: Duration) {
        if !self.has_missed {
            self.began = now;
        }
    }

    /// Whether the subscriber was brisk at the last review.
    pub fn is_brisk(&self, now: Duration) -> bool {
        !self.has_missed && now >= self.probation_ends
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For how many of these milliseconds a full queue is waited for, at this drain rate.
    fn waited(rate: &mut DrainRate, span: std::ops::Range<u64>, bytes: usize, count: u64) -> usize {
        let is_brisk = |now: &Duration| {
            rate.record(bytes, count, *now);
            rate.review(true, *now);
            rate.is_brisk(*now)
        };
        span.map(Duration::from_millis).filter(is_brisk).count()
    }

    #[test]
    fn either_rate_is_brisk_for_ever_and_just_under_both_is_waited_for_only_once() {
        for (bytes, count, expected) in
            [(8500, 0, 60_000), (0, 101, 60_000), (8300, 99, 500), (0, 0, 500)]
        {
            assert_eq!(waited(&mut DrainRate::default(), 0..60_000, bytes, count), expected);
        }
    }

    #[test]
    fn a_large_frame_buys_time_at_the_brisk_rate() {
        let mut rate = DrainRate::default();
        rate.handle_frame(12 << 20, Duration::ZERO);
        assert_eq!(waited(&mut rate, 0..5000, 0, 0), 1500);
    }

    #[test]
    fn only_one_that_has_held_publishers_up_serves_a_probation() {
        let mut rate = DrainRate::default();
        rate.review(false, PROGRAM_LIMIT);
        assert!(!rate.is_brisk(PROGRAM_LIMIT));
        rate.restart(PROGRAM_LIMIT);
        assert_eq!(waited(&mut rate, 500..1001, 0, 0), 500);
        assert_eq!(waited(&mut rate, 1001..6000, 1 << 20, 0), 0);
        assert_eq!(waited(&mut rate, 6000..7000, 1 << 20, 0), 1000);
    }
}
