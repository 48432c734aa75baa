//! Buffers the leader's log chunks until JetStream has committed them, and packs them into entries.
//! After a failure it rewinds, so that they are retransmitted.

use std::collections::VecDeque;

use tp_log::LogChunk;

use crate::chain::Chain;
use crate::entry::{Entry, EntryHeader, Link, LogEnd, Term};

pub struct Outbox {
    term: Term,
    /// The most of the log that one entry holds.
    limit_bytes: usize,
    chunks: VecDeque<LogChunk>,
    bytes: usize,
    /// How many chunks have been sent completely, and how many bytes of the next.
    sent: usize,
    sent_bytes: usize,
    /// The chain as it will be if all that has been sent is committed.
    tip: Link,
    sequence: u64,
    log_end: LogEnd,
    /// The oldest segment to keep, and what the last entry said of that.
    pub keep_from: u64,
    sent_keep_from: u64,
}

impl Outbox {
    pub fn new(term: Term, limit_bytes: usize, chain: &Chain) -> Self {
        Self {
            term,
            limit_bytes,
            chunks: VecDeque::new(),
            bytes: 0,
            sent: 0,
            sent_bytes: 0,
            tip: chain.tip,
            sequence: chain.seen,
            log_end: chain.committed.log_end,
            keep_from: chain.keep_from,
            sent_keep_from: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, chunk: LogChunk) {
        self.bytes += chunk.len();
        self.chunks.push_back(chunk);
    }

    /// Drops the chunks that are committed, and returns their size.
    pub fn release_committed(&mut self, chain: &Chain) -> usize {
        let before = self.bytes;
        while let Some(chunk) = self.chunks.pop_front_if(|it| it.last <= chain.last_record()) {
            (self.bytes, self.sent) = (self.bytes - chunk.len(), self.sent.saturating_sub(1));
        }
        before - self.bytes
    }

    /// Resumes from the end of `chain` after a failure. Call [`Self::release_committed`] first.
    pub fn rewind(&mut self, chain: &Chain) {
        (self.sent, self.sent_bytes, self.sent_keep_from) = (0, 0, 0);
        (self.tip, self.sequence, self.log_end) = (chain.tip, chain.seen, chain.committed.log_end);
    }

    pub fn claim(&mut self, chain: &Chain) -> Entry {
        let header = EntryHeader { is_claim: true, ..self.header(chain) };
        self.record_sent(Entry::new(header, &[]))
    }

    /// The next entry to send. It links to the last one sent, whether or not that is acknowledged.
    pub fn poll_entry(&mut self, chain: &Chain) -> Option<Entry> {
        let mut header = self.header(chain);
        let Some(first) = self.chunks.get(self.sent) else {
            return (self.sent_keep_from < self.keep_from)
                .then(|| self.record_sent(Entry::new(header, &[])));
        };
        let (mut count, mut size) = (1, first.len());
        // A segment begins a unit, so that JetStream can be trimmed to there.
        for chunk in self.chunks.range(self.sent + 1..).take_while(|it| !it.starts_segment) {
            if size + chunk.len() > self.limit_bytes {
                break;
            }
            (count, size) = (count + 1, size + chunk.len());
        }
        let last = &self.chunks[self.sent + count - 1];
        let range = self.sent_bytes..size.min(self.sent_bytes + self.limit_bytes);
        header.log_end = LogEnd { last: last.last, positions: last.next.before() };
        (header.starts_segment, header.is_first, header.is_last) =
            (first.starts_segment, range.start == 0, range.end == size);
        let (mut body, mut at) = (Vec::new(), 0);
        for part in self.chunks.range(self.sent..self.sent + count).flat_map(|it| it.parts()) {
            let within = |offset: usize| offset.clamp(at, at + part.len()) - at;
            body.push(&part[within(range.start)..within(range.end)]);
            at += part.len();
        }
        let entry = Entry::new(header, &body);
        (self.sent, self.sent_bytes) =
            if header.is_last { (self.sent + count, 0) } else { (self.sent, range.end) };
        Some(self.record_sent(entry))
    }

    /// The header for an empty unit at the next sequence.
    fn header(&self, chain: &Chain) -> EntryHeader {
        EntryHeader {
            sequence: self.sequence + 1,
            previous: self.tip,
            term: self.term,
            is_claim: false,
            is_first: true,
            is_last: true,
            starts_segment: false,
            log_end: self.log_end,
            committed: chain.committed,
            keep_from: self.keep_from,
        }
    }

    fn record_sent(&mut self, entry: Entry) -> Entry {
        (self.tip, self.sequence, self.sent_keep_from) =
            (entry.link(), entry.header.sequence, self.keep_from);
        if entry.header.is_last {
            self.log_end = entry.header.log_end;
        }
        entry
    }
}
