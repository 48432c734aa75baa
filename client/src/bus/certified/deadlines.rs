//! Tracks the time limits of a certified sender's messages, as runs of message numbers, and tells
//! which have expired.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use crate::Timestamp;

/// A sender with this many runs takes no more messages that have a limit.
const MAX_RUNS: usize = 65_536;

/// Neighbours share a run if that delays the earlier's limit by no more than this, or than this
/// part of the time that it has left.
const SLACK: Duration = Duration::from_millis(10);
const SLACK_PARTS: u32 = 1000;

/// Runs of numbers, which never overlap.
#[derive(Default)]
pub(super) struct Deadlines {
    /// By first number, each with its end.
    passed: BTreeMap<u64, u64>,
    /// When each falls due, with its first number and its end.
    pending: BTreeSet<(Timestamp, u64, u64)>,
    /// The same runs by first number, each with its end and when it falls due.
    by_number: BTreeMap<u64, (u64, Timestamp)>,
    /// The earliest deadline in the last of those.
    earliest: Timestamp,
}

impl Deadlines {
    pub fn is_full(&self) -> bool {
        self.passed.len() + self.by_number.len() >= MAX_RUNS
    }

    /// Adds numbers that follow all others.
    pub fn push(&mut self, numbers: Range<u64>, deadline: Timestamp, now: Timestamp) {
        let slack = SLACK.max(deadline.since(now) / SLACK_PARTS);
        let (mut first, mut due) = (numbers.start, deadline);
        match self.by_number.last_key_value().map(|(&first, &rest)| (first, rest)) {
            Some((start, (end, was_due)))
                if end == first && (self.earliest..=self.earliest.plus(slack)).contains(&due) =>
            {
                self.pending.remove(&(was_due, start, end));
                (first, due) = (start, due.max(was_due));
            }
            _ => self.earliest = deadline,
        }
        self.pending.insert((due, first, numbers.end));
        self.by_number.insert(first, (numbers.end, due));
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.pending.first().map(|&(due, ..)| due)
    }

    /// Returns a run whose limit has just passed.
    pub fn poll_passed(&mut self, now: Timestamp) -> Option<Range<u64>> {
        self.next_due().filter(|&due| due <= now)?;
        let (_, first, end) = self.pending.pop_first()?;
        self.by_number.remove(&first);
        // Which deadline is the earliest in what is now the last run is not known.
        if self.by_number.last_key_value().is_none_or(|(&last, _)| last < first) {
            self.earliest = Timestamp::from_nanos(i64::MIN);
        }
        self.pass(first..end);
        Some(first..end)
    }

    /// Marks numbers that are in no run as past their limit.
    pub fn pass(&mut self, Range { start, end }: Range<u64>) {
        let end = self.passed.remove(&end).unwrap_or(end);
        let before = self.passed.range(..start).next_back().filter(|&(_, &it)| it == start);
        self.passed.insert(before.map_or(start, |(&first, _)| first), end);
    }

    /// The numbers from this one on that are past their limit, in order.
    pub fn passed_from(&self, number: u64) -> impl Iterator<Item = Range<u64>> {
        let start = self.passed.range(..=number).next_back().map_or(number, |(&first, _)| first);
        let runs = self.passed.range(start..).map(move |(&first, &end)| first.max(number)..end);
        runs.filter(|run| !run.is_empty())
    }

    /// The first number from this one on that is not past its limit.
    pub fn first_live(&self, number: u64) -> u64 {
        self.passed_from(number).next().filter(|it| it.start == number).map_or(number, |it| it.end)
    }

    /// Forgets the runs that end by this number.
    pub fn forget_before(&mut self, number: u64) {
        while let Some(run) = self.passed.first_entry().filter(|it| *it.get() <= number) {
            run.remove();
        }
        while let Some(run) = self.by_number.first_entry().filter(|it| it.get().0 <= number) {
            let (first, (end, due)) = run.remove_entry();
            self.pending.remove(&(due, first, end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_passes_early_or_much_late_whatever_the_order_of_the_limits() {
        let (mut random, mut deadlines) = (fastrand::Rng::with_seed(9), Deadlines::default());
        let at = |millis: u64| Timestamp::from_nanos(millis as i64 * 1_000_000);
        let (mut limits, mut reported) = (Vec::new(), Vec::new());
        for now in 0..600 {
            let limit = [None, Some(0), Some(5), Some(5), Some(200)][random.usize(..5)];
            limits.push(limit.map(|it| now + it));
            limit.inspect(|it| deadlines.push(now..now + 1, at(now + it), at(now)));
            reported.extend(std::iter::from_fn(|| deadlines.poll_passed(at(now))).flatten());
            let passed: Vec<_> = deadlines.passed_from(0).flatten().collect();
            for (number, limit) in (0..).zip(&limits) {
                let is_passed = passed.binary_search(&number).is_ok();
                assert_eq!(deadlines.first_live(number) > number, is_passed);
                assert!(if is_passed {
                    limit.unwrap() <= now
                } else {
                    limit.is_none_or(|it| it + 10 > now)
                });
            }
            reported.sort_unstable();
            assert_eq!(reported, passed);
        }
        deadlines.forget_before(600);
        assert!(deadlines.next_due().is_none() && deadlines.passed_from(0).next().is_none());
    }
}
