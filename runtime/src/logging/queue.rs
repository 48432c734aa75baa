//! Buffers the log lines that wait for standard error, and counts those dropped when it is full.

use std::collections::VecDeque;

/// How much may wait. A single line that is larger is still taken when nothing else waits.
const MAX_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Queue {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    dropped: u64,
    /// How many of the dropped lines have been reported in the log.
    announced: u64,
}

impl Queue {
    /// Takes a line, or drops and counts it. The oldest are kept, as they tell how a fault began.
    pub fn push(&mut self, line: &[u8]) {
        if self.bytes + line.len() > MAX_BYTES && !self.is_empty() {
            return self.count_dropped();
        }
        self.bytes += line.len();
        self.lines.push_back(line.to_vec());
    }

    pub fn pop(&mut self) -> Option<Vec<u8>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn count_dropped(&mut self) {
        self.dropped += 1;
    }

    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// How many lines have been dropped since this last gave a number, once the backlog is written.
    pub fn take_unannounced(&mut self) -> Option<u64> {
        (self.is_empty() && self.dropped > self.announced)
            .then(|| self.dropped - std::mem::replace(&mut self.announced, self.dropped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_past_the_bound_are_counted_and_announced_once_the_backlog_is_written() {
        let mut queue = Queue::default();
        (0..10).for_each(|number| queue.push(&vec![number; MAX_BYTES / 4]));
        assert_eq!((queue.dropped(), queue.take_unannounced()), (6, None));
        assert!(std::iter::from_fn(|| queue.pop()).map(|line| line[0]).eq(0..4));
        assert_eq!([queue.take_unannounced(), queue.take_unannounced()], [Some(6), None]);
    }
}
