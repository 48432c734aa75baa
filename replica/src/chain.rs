//! Which entries count. Every reader that goes through them in order comes to the same answer.
//!
//! An expected sequence is not enough once entries are pipelined: when a deposed worker's entry
//! n + 1 loses to its successor's, its n + 2 still finds the sequence that it expects.

use bytes::Bytes;

use crate::ReplicationError;
use crate::entry::{Entry, Heading, Link, Settled, Term};

/// The largest snapshot, and the largest batch.
const MAX_UNIT_BYTES: usize = (1 << 30) + (257 << 20);

pub struct Unit {
    /// That of its last entry.
    pub heading: Heading,
    pub first_sequence: u64,
    pub bytes: Bytes,
}

#[derive(Debug, Default)]
pub struct Chain {
    /// The last sequence that has been judged.
    pub seen: u64,
    pub tip: Link,
    /// There is none before the first claim.
    pub term: Option<Term>,
    pub settled: Settled,
    /// The oldest segment to keep, which each worker passes on to the next.
    pub keep_from: u64,
    /// What has come of the present unit, and where that began.
    parts: Vec<u8>,
    first_sequence: u64,
}

impl Chain {
    /// For a stream that holds nothing, and has used the sequences up to `seen`.
    pub fn empty(seen: u64) -> Self {
        Self { seen, ..Self::default() }
    }

    /// Stands after an entry that is known to be settled.
    pub fn after(entry: &Entry) -> Self {
        let mut chain = Self::default();
        chain.accept(&entry.heading, entry.link());
        chain
    }

    /// Stands before the stream's oldest entry. Trimming leaves one that is on the chain.
    pub fn before(entry: &Entry) -> Option<Self> {
        let Heading { sequence, previous: tip, term, settled, is_first, opens, is_claim, .. } =
            entry.heading;
        let can_begin = (is_first && opens) || (is_claim && tip == Link::default());
        can_begin.then(|| Self {
            seen: sequence - 1,
            tip,
            term: Some(term),
            settled,
            ..Self::default()
        })
    }

    /// Judges whatever is at the next sequence, and gives any unit that it completes.
    pub fn handle(&mut self, entry: Option<Entry>) -> Result<Option<Unit>, ReplicationError> {
        self.seen += 1;
        let Some(entry @ Entry { heading, .. }) = entry else { return Ok(None) };
        if heading.settled.sequence > self.tip.sequence {
            return Err(ReplicationError::Lost(
                "JetStream's entries are not those that were read before".into(),
            ));
        }
        let is_same_term = self.term.is_some_and(|it| it.epoch == heading.term.epoch);
        if heading.previous != self.tip || !(heading.is_claim || is_same_term) {
            return Ok(None);
        }
        self.accept(&heading, entry.link());
        if heading.is_first {
            (self.parts, self.first_sequence) = (Vec::new(), heading.sequence);
        }
        let mut bytes = entry.body();
        if !(heading.is_first && heading.is_last) {
            if self.parts.len() + bytes.len() > MAX_UNIT_BYTES {
                return Err(ReplicationError::Fatal(
                    "JetStream holds a record that is too large".into(),
                ));
            }
            self.parts.extend_from_slice(&bytes);
            bytes =
                if heading.is_last { std::mem::take(&mut self.parts).into() } else { Bytes::new() };
        }
        Ok(heading.is_last.then_some(Unit { heading, first_sequence: self.first_sequence, bytes }))
    }

    /// Moves on to an entry that follows the tip. Its writer knows that from JetStream's answer.
    pub fn accept(&mut self, heading: &Heading, link: Link) {
        (self.seen, self.tip, self.term) = (link.sequence, link, Some(heading.term));
        self.keep_from = heading.keep_from;
        if heading.is_last {
            self.settled = Settled { sequence: link.sequence, reach: heading.reach };
        }
    }
}
