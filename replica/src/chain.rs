//! Decides which JetStream entries are part of the log, which fences off a deposed leader. An entry
//! counts only if it links to the last valid one, so all readers come to the same result.
//!
//! An expected sequence is not enough once entries are pipelined: when a deposed worker's entry
//! n + 1 loses to its successor's, its n + 2 still finds the sequence that it expects.

use bytes::Bytes;
use tp_proto::record::Anchor;

use crate::entry::{Committed, Entry, EntryHeader, Link, Term};
use crate::error::ReplicationError::{Fatal, Lost};
use crate::error::Result;

/// The largest snapshot, and the largest batch.
const MAX_UNIT_BYTES: usize = (1 << 30) + (257 << 20);

pub struct Unit {
    /// The header of its last entry.
    pub header: EntryHeader,
    pub first_sequence: u64,
    pub bytes: Bytes,
}

#[derive(Debug, Default)]
pub struct Chain {
    /// The last sequence that has been handled, whether or not its entry was valid.
    pub seen: u64,
    pub tip: Link,
    /// There is none before the first claim.
    pub term: Option<Term>,
    pub committed: Committed,
    /// The oldest segment to keep, which each worker passes on to the next.
    pub keep_from: u64,
    /// The bytes so far of a unit that spans several entries, and its first sequence.
    parts: Vec<u8>,
    first_sequence: u64,
}

impl Chain {
    /// For a stream that holds nothing, and has used the sequences up to `seen`.
    pub fn empty(seen: u64) -> Self {
        Self { seen, ..Self::default() }
    }

    /// Starts after an entry that is known to be committed.
    pub fn after(entry: &Entry) -> Self {
        let mut chain = Self::default();
        chain.accept(&entry.header, entry.link());
        chain
    }

    /// Starts before the stream's oldest entry. Trimming always leaves one that is on the chain.
    pub fn before(entry: &Entry) -> Option<Self> {
        let EntryHeader { sequence, previous: tip, term, committed, .. } = entry.header;
        let EntryHeader { is_first, starts_segment, is_claim, .. } = entry.header;
        let can_begin = (is_first && starts_segment) || (is_claim && tip == Link::default());
        can_begin.then(|| Self { tip, term: Some(term), committed, ..Self::empty(sequence - 1) })
    }

    /// The last record that is committed.
    pub fn last_record(&self) -> Anchor {
        self.committed.log_end.last
    }

    /// Handles the message at the next sequence, and returns any unit that it completes.
    pub fn handle(&mut self, entry: Option<Entry>) -> Result<Option<Unit>> {
        self.seen += 1;
        let Some(entry @ Entry { header, .. }) = entry else { return Ok(None) };
        if header.committed.sequence > self.tip.sequence {
            return Err(Lost("JetStream's entries are not those that were read before".into()));
        }
        let is_same_term = self.term.is_some_and(|it| it.epoch == header.term.epoch);
        if header.previous != self.tip || !(header.is_claim || is_same_term) {
            return Ok(None);
        }
        self.accept(&header, entry.link());
        if header.is_first {
            (self.parts, self.first_sequence) = (Vec::new(), header.sequence);
        }
        let mut bytes = entry.body();
        if !(header.is_first && header.is_last) {
            if self.parts.len() + bytes.len() > MAX_UNIT_BYTES {
                return Err(Fatal("JetStream holds a record that is too large".into()));
            }
            self.parts.extend_from_slice(&bytes);
            bytes =
                if header.is_last { std::mem::take(&mut self.parts).into() } else { Bytes::new() };
        }
        Ok(header.is_last.then_some(Unit { header, first_sequence: self.first_sequence, bytes }))
    }

    /// Advances to an entry that follows the tip. Its writer knows that from JetStream's ack.
    pub fn accept(&mut self, header: &EntryHeader, link: Link) {
        (self.seen, self.tip, self.term) = (link.sequence, link, Some(header.term));
        self.keep_from = header.keep_from;
        if header.is_last {
            self.committed = Committed { sequence: link.sequence, log_end: header.log_end };
        }
    }
}
