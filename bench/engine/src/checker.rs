//! Checks that a subscriber gets its messages once each, unchanged and in each publisher's order,
//! and records their latencies.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use tp_client::Timestamp;

use crate::packing::unpack;
use crate::plan::{Format, Plan, Scratch};

/// Nanoseconds, to three significant figures.
pub type Latencies = Histogram<u64>;

pub fn micros(latencies: &Latencies, quantile: f64) -> f64 {
    latencies.value_at_quantile(quantile) as f64 / 1e3
}

pub struct Checker<'a> {
    plan: &'a Plan,
    /// A lane is the numbers that leave one remainder when divided by this. Each arrives in order.
    stride: u64,
    first_lane: u64,
    /// The number that is expected next in each lane.
    next: Vec<u64>,
    /// The publisher of the last message, which is likely to be that of the next.
    publisher: usize,
    expected: u64,
    pub left: u64,
    pub(crate) latencies: Latencies,
    scratch: Scratch,
}

impl<'a> Checker<'a> {
    /// Expects those of the plan's messages whose numbers lie in `lanes`.
    pub fn new(plan: &'a Plan, stride: u64, lanes: Range<u64>) -> Result<Self> {
        let share = |lane| plan.load.messages.saturating_sub(lane).div_ceil(stride);
        let expected = lanes.clone().map(share).sum();
        Ok(Self {
            plan,
            stride,
            first_lane: lanes.start,
            next: lanes.collect(),
            publisher: 0,
            expected,
            left: expected,
            latencies: Latencies::new(3)?,
            scratch: Scratch::default(),
        })
    }

    pub(crate) fn received(&self) -> u64 {
        self.expected - self.left
    }

    #[inline]
    pub(crate) fn needs_headers(&self) -> bool {
        self.plan.load.format == Format::Headers
    }

    /// Checks a message whose payload carries its number. Probes before the first are ignored.
    #[inline(always)]
    pub fn check(&mut self, topic: &[u8], mut payload: &[u8]) -> Result<()> {
        if !self.plan.load.is_packed {
            return self.check_one(topic, payload);
        }
        while !payload.is_empty() {
            let (topic, payload) = unpack(&mut payload).context("a pack was cut short")?;
            self.check_one(topic, payload)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn check_one(&mut self, topic: &[u8], payload: &[u8]) -> Result<()> {
        if payload.is_empty() && self.received() == 0 {
            return Ok(());
        }
        let number = (self.plan.identify(payload, &mut self.scratch))
            .filter(|&number| topic == self.plan.topic(number).as_bytes())
            .context("a message was received that was never sent")?;
        self.advance(number)?;
        if let Some(due) = self.plan.due(number) {
            self.latencies.record(due.elapsed().as_nanos() as u64)?;
        }
        Ok(())
    }

    /// Checks a message in [`Format::Headers`]. One that is not from this run is ignored.
    #[inline]
    pub(crate) fn check_with_header(
        &mut self,
        (origin, id, time): (&str, u64, Timestamp),
        topic: &str,
        payload: &[u8],
    ) -> Result<()> {
        let plan = self.plan;
        if origin != plan.load.origins[self.publisher] {
            let Some(other) = plan.load.origins.iter().position(|it| it == origin) else {
                return Ok(());
            };
            self.publisher = other;
        }
        let number = plan.number(self.publisher, id);
        ensure!(
            topic == plan.topic(number) && payload == plan.noise(number, 0),
            "what was received is not what was sent: id {id} of {origin} came on {topic}, with {} \
             bytes",
            payload.len()
        );
        self.advance(number)?;
        if plan.is_sampled(id) {
            self.latencies.record(plan.timestamp(Instant::now()).since(time).as_nanos() as u64)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn advance(&mut self, number: u64) -> Result<()> {
        let lane = (number % self.stride).wrapping_sub(self.first_lane);
        let next = self.next.get_mut(lane as usize).context("another topic was received")?;
        ensure!(
            number == *next && number < self.plan.load.messages,
            "what was received is not what was sent: message {number} came, and not {next}"
        );
        *next += self.stride;
        self.left -= 1;
        Ok(())
    }

    /// Skips messages that the subscriber was told it has lost. There must be only one publisher.
    pub fn skip(&mut self, count: u64) -> Result<()> {
        ensure!(self.stride == 1, "a loss does not say which publisher's messages it took");
        ensure!(count <= self.left, "{count} messages were lost, of {} left", self.left);
        self.next[0] += count;
        self.left -= count;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Load;

    fn plan(messages: u64, format: Format) -> Plan {
        let (size, topics, publishers) = (100, 1000, 1);
        Plan::new(Load { messages, format, size, topics, publishers, ..Load::default() })
    }

    #[test]
    fn a_changed_missing_repeated_or_misaddressed_message_is_caught() {
        for format in [Format::Numbered, Format::Ticks] {
            let plan = plan(4, format);
            let left_after = |numbers: &[u64], topic_shift: u64, flip: u8| {
                let mut checker = Checker::new(&plan, 2, 0..2).unwrap();
                for &number in numbers {
                    let mut scratch = Scratch::default();
                    let mut payload = plan.payload(number, &mut scratch).unwrap().1.to_vec();
                    *payload.last_mut().unwrap() ^= flip;
                    checker.check(plan.topic(number + topic_shift).as_bytes(), &payload).ok()?;
                }
                Some(checker.left)
            };
            assert_eq!(left_after(&[1, 0, 2, 3], 0, 0), Some(0));
            assert_eq!(left_after(&[0, 2], 0, 0), Some(2));
            for wrong in [&[2][..], &[0, 0], &[0, 2, 4]] {
                assert_eq!(left_after(wrong, 0, 0), None);
            }
            assert_eq!((left_after(&[0], 1, 0), left_after(&[0], 0, 1)), (None, None));
        }
    }

    #[test]
    fn a_missing_repeated_or_changed_message_is_caught_by_its_header() {
        let mut plan = plan(2, Format::Headers);
        plan.load.origins = vec!["a".into()];
        // Each is an origin, an id, and the numbers whose topic and payload it has.
        let passes = |messages: &[(&str, u64, u64, u64)]| {
            let mut checker = Checker::new(&plan, 1, 0..1).unwrap();
            messages.iter().all(|&(origin, id, topic, payload)| {
                let (topic, payload) = (plan.topic(topic), plan.noise(payload, 0));
                checker.check_with_header((origin, id, plan.started().1), topic, payload).is_ok()
            }) && checker.left == 0
        };
        assert!(passes(&[("a", 1, 0, 0), ("stranger", 7, 7, 7), ("a", 2, 1, 1)]));
        for second in
            [("a", 1, 0, 0), ("a", 3, 2, 2), ("a", 2, 0, 1), ("a", 2, 1, 0), ("b", 2, 1, 1)]
        {
            assert!(!passes(&[("a", 1, 0, 0), second]), "{second:?}");
        }
    }

    #[test]
    fn a_loss_must_be_counted_exactly() {
        let plan = plan(4, Format::Numbered);
        let left_after_losing = |count| {
            let (mut checker, mut scratch) =
                (Checker::new(&plan, 1, 0..1).unwrap(), Scratch::default());
            checker.skip(count).ok()?;
            let payload = plan.payload(2, &mut scratch).unwrap().1;
            checker.check(plan.topic(2).as_bytes(), payload).ok().map(|()| checker.left)
        };
        assert_eq!([1, 2, 3, 5].map(left_after_losing), [None, Some(1), None, None]);
    }
}
