//! The records that are not yet known to be committed, and cutting them into entries.

use std::collections::VecDeque;

use tp_log::LogChunk;

use crate::chain::Chain;
use crate::entry::{Entry, Heading, Link, Reach, Term};

pub struct Outbox {
    term: Term,
    /// The most of the log that one entry holds.
    limit_bytes: usize,
    pieces: VecDeque<LogChunk>,
    bytes: usize,
    /// How many pieces have been sent whole, and how many bytes of the next.
    sent: usize,
    sent_bytes: usize,
    /// The chain as it will be if all that has been sent is committed.
    tip: Link,
    sequence: u64,
    reach: Reach,
    /// The oldest segment to keep, and what the last entry said of that.
    pub keep_from: u64,
    told: u64,
}

impl Outbox {
    pub fn new(term: Term, limit_bytes: usize, chain: &Chain) -> Self {
        Self {
            term,
            limit_bytes,
            pieces: VecDeque::new(),
            bytes: 0,
            sent: 0,
            sent_bytes: 0,
            tip: chain.tip,
            sequence: chain.seen,
            reach: chain.settled.reach,
            keep_from: chain.keep_from,
            told: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, piece: LogChunk) {
        self.bytes += piece.len();
        self.pieces.push_back(piece);
    }

    /// Lets go of what the chain has, and gives its size.
    pub fn settle(&mut self, chain: &Chain) -> usize {
        let before = self.bytes;
        while let Some(piece) = self.pieces.pop_front_if(|it| it.last <= chain.settled.reach.last) {
            (self.bytes, self.sent) = (self.bytes - piece.len(), self.sent.saturating_sub(1));
        }
        before - self.bytes
    }

    /// After a failure, goes on from what has been read back and settled.
    pub fn rewind(&mut self, chain: &Chain) {
        (self.sent, self.sent_bytes, self.told) = (0, 0, 0);
        (self.tip, self.sequence, self.reach) = (chain.tip, chain.seen, chain.settled.reach);
    }

    pub fn claim(&mut self, chain: &Chain) -> Entry {
        let heading = Heading { is_claim: true, ..self.heading(chain) };
        self.note(Entry::new(heading, &[]))
    }

    /// The next entry to send, which follows the last whether or not that has been answered.
    pub fn poll_entry(&mut self, chain: &Chain) -> Option<Entry> {
        let mut heading = self.heading(chain);
        let Some(first) = self.pieces.get(self.sent) else {
            return (self.told < self.keep_from).then(|| self.note(Entry::new(heading, &[])));
        };
        let (mut count, mut size) = (1, first.len());
        // A segment begins a unit, so that JetStream can be trimmed to there.
        for piece in self.pieces.range(self.sent + 1..).take_while(|it| !it.opens) {
            if size + piece.len() > self.limit_bytes {
                break;
            }
            (count, size) = (count + 1, size + piece.len());
        }
        let (last, range) = (
            &self.pieces[self.sent + count - 1],
            self.sent_bytes..size.min(self.sent_bytes + self.limit_bytes),
        );
        heading.reach = Reach { last: last.last, positions: last.next.before() };
        (heading.opens, heading.is_first, heading.is_last) =
            (first.opens, range.start == 0, range.end == size);
        let (mut body, mut at) = (Vec::new(), 0);
        for part in self.pieces.range(self.sent..self.sent + count).flat_map(|it| it.parts()) {
            let within = |offset: usize| offset.clamp(at, at + part.len()) - at;
            body.push(&part[within(range.start)..within(range.end)]);
            at += part.len();
        }
        let entry = Entry::new(heading, &body);
        (self.sent, self.sent_bytes) =
            if heading.is_last { (self.sent + count, 0) } else { (self.sent, range.end) };
        Some(self.note(entry))
    }

    /// That of an empty unit.
    fn heading(&self, chain: &Chain) -> Heading {
        Heading {
            sequence: self.sequence + 1,
            previous: self.tip,
            term: self.term,
            is_claim: false,
            is_first: true,
            is_last: true,
            opens: false,
            reach: self.reach,
            settled: chain.settled,
            keep_from: self.keep_from,
        }
    }

    fn note(&mut self, entry: Entry) -> Entry {
        (self.tip, self.sequence, self.told) =
            (entry.link(), entry.heading.sequence, self.keep_from);
        if entry.heading.is_last {
            self.reach = entry.heading.reach;
        }
        entry
    }
}
