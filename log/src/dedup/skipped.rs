//! Tracks the gaps in a dedup group's ids, so that a late message can still fill one. Gaps are
//! indexed by watermark for lookup, and by age so that the oldest can be evicted.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

/// A watermark's index, and a range's first id.
type Start = (usize, u64);

#[derive(Clone, Copy, Debug, Encode, Decode)]
struct Range {
    #[n(0)]
    last: u64,
    /// Rises with each jump. The two parts of a range that has been split share it.
    #[n(1)]
    age: u64,
}

#[derive(Debug, Default)]
pub(super) struct SkippedRanges {
    ranges: BTreeMap<Start, Range>,
    by_age: BTreeSet<(u64, Start)>,
}

impl SkippedRanges {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn add(&mut self, index: usize, first: u64, last: u64) {
        let age = self.by_age.last().map_or(0, |(newest, _)| newest.saturating_add(1));
        self.insert((index, first), Range { last, age });
    }

    /// Takes `id` out of the range that holds it. Returns false if none does.
    pub fn fill(&mut self, index: usize, id: u64) -> bool {
        let found = self.ranges.range(..=(index, id)).next_back();
        let Some((&start, &range)) = found.filter(|(start, it)| start.0 == index && id <= it.last)
        else {
            return false;
        };
        self.ranges.remove(&start);
        self.by_age.remove(&(range.age, start));
        if start.1 < id {
            self.insert(start, Range { last: id - 1, ..range });
        }
        if id < range.last {
            self.insert((index, id + 1), range);
        }
        true
    }

    /// If there are more than `limit`, forgets one, and returns its watermark's index and last id.
    pub fn forget_oldest_beyond(&mut self, limit: usize) -> Option<(usize, u64)> {
        if self.len() <= limit {
            return None;
        }
        let (_, start) = self.by_age.pop_first()?;
        self.ranges.remove(&start).map(|range| (start.0, range.last))
    }

    /// Updates the watermark indexes after a removal, and drops the ranges of removed watermarks.
    pub fn renumber(&mut self, new_indexes: &[Option<usize>]) {
        for ((index, first), range) in std::mem::take(self).ranges {
            if let Some(&Some(index)) = new_indexes.get(index) {
                self.insert((index, first), range);
            }
        }
    }

    fn insert(&mut self, start: Start, range: Range) {
        self.ranges.insert(start, range);
        self.by_age.insert((range.age, start));
    }
}

/// Only `ranges` is stored.
impl<C> Encode<C> for SkippedRanges {
    fn encode<W: encode::Write>(
        &self,
        out: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        self.ranges.encode(out, context)
    }
}

impl<'b, C> Decode<'b, C> for SkippedRanges {
    fn decode(input: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let ranges: BTreeMap<Start, Range> = input.decode_with(context)?;
        let by_age = ranges.iter().map(|(&start, range)| (range.age, start)).collect();
        Ok(Self { ranges, by_age })
    }
}
