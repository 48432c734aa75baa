//! Remembers the rows that `tpo import --dedup` has published as new, until they are known to be.
//!
//! Another publisher, or a file that is merged with this one, may store a row's id after the import has
//! read the watermarks. The worker then drops more rows than were compared beforehand. From that
//! moment the ids are *contested*, and every row is compared with the stream after it is published.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tp_client::Totals;

use super::read_ahead::Chunk;

/// Beyond either, the import waits for its acknowledgements.
const MAX_ROWS: usize = 1 << 18;
const MAX_RUNS: usize = 1 << 14;

/// Consecutive rows of one chunk.
pub struct Run {
    pub source: usize,
    pub chunk: Arc<Chunk>,
    pub rows: Range<usize>,
    /// How many rows had been published by its end, and how many of those had been compared.
    published: u64,
    compared: u64,
}

#[derive(Default)]
pub struct Recheck {
    runs: VecDeque<Run>,
    rows: usize,
    published: u64,
    compared: u64,
    pub is_contested: bool,
}

impl Recheck {
    /// Counts a row that was compared before it was published.
    pub fn add_compared(&mut self) {
        (self.published, self.compared) = (self.published + 1, self.compared + 1);
    }

    /// Counts a row that is new under an origin of its own.
    pub fn add_open(&mut self) {
        self.published += 1;
    }

    pub fn add_new(&mut self, source: usize, chunk: &Arc<Chunk>, rows: Range<usize>) {
        (self.rows, self.published) = (self.rows + rows.len(), self.published + rows.len() as u64);
        let joined =
            self.runs.pop_back_if(|it| Arc::ptr_eq(&it.chunk, chunk) && it.rows.end == rows.start);
        let rows = joined.map_or(rows.start, |it| it.rows.start)..rows.end;
        let Self { published, compared, .. } = *self;
        self.runs.push_back(Run { source, chunk: Arc::clone(chunk), rows, published, compared });
    }

    /// Takes the oldest run, if all its rows are known to have been stored.
    pub fn pop_stored(&mut self, totals: &Totals) -> Option<Run> {
        // A row that was compared is either dropped, or stored late.
        let not_new = totals.duplicates + totals.unverifiable + totals.late;
        self.is_contested |= not_new > self.compared;
        let is_stored = |it: &Run| {
            it.published <= totals.acknowledged
                && (not_new <= it.compared || totals.acknowledged == self.published)
        };
        self.runs.front().filter(|it| !self.is_contested && is_stored(it))?;
        self.pop()
    }

    pub fn pop(&mut self) -> Option<Run> {
        self.runs.pop_front().inspect(|it| self.rows -= it.rows.len())
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MAX_ROWS || self.runs.len() >= MAX_RUNS
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }
}
