//! Remembers in which rounds the local programs had each filter, to decide when a new subscriber
//! may begin to get a subject from other networks.
//!
//! It could be given messages that are on their way for another subscriber, who then leaves before
//! the new interest has reached the sender. It would silently miss what follows. So a subject is
//! delivered only if local programs have wanted it ever since a round that the fragment's whole
//! path had applied.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tp_proto::bus::visit_matches;
use tp_proto::subject::{Filter, SubjectTrie};

/// How many filters that have gone are remembered, since each may have overlapped a newer one.
const MAX_RETIRED: usize = 4096;

/// The rounds in which one filter was listened to.
type Span = std::ops::Range<u64>;

#[derive(Default)]
pub(super) struct InterestHistory {
    /// Each filter's owner is the number of its span.
    trie: SubjectTrie,
    spans: BTreeMap<u32, Span>,
    last_span: u32,
    live: BTreeMap<Filter, u32>,
    retired: VecDeque<(Filter, u32)>,
    /// The last round that added a filter.
    pub grown: u64,
}

impl InterestHistory {
    pub fn set(&mut self, filters: &BTreeSet<&Filter>, round: u64) {
        for (filter, number) in self.live.extract_if(.., |filter, _| !filters.contains(filter)) {
            self.spans.entry(number).and_modify(|span| span.end = round);
            self.retired.push_back((filter, number));
        }
        for (filter, number) in self.retired.drain(..self.retired.len().saturating_sub(MAX_RETIRED))
        {
            self.trie.remove(filter.as_str(), number);
            self.spans.remove(&number);
        }
        for &filter in filters {
            if !self.live.contains_key(filter) {
                while self.spans.contains_key(&self.last_span) {
                    self.last_span = self.last_span.wrapping_add(1);
                }
                self.spans.insert(self.last_span, round..u64::MAX);
                self.trie.insert(filter.as_str(), self.last_span);
                self.live.insert(filter.clone(), self.last_span);
                self.grown = round;
            }
        }
    }

    /// Whether a subject has been wanted without a break from this round until now.
    pub fn is_wanted_since(&mut self, subject: &[u8], mut round: u64) -> bool {
        let mut spans = Vec::new();
        visit_matches(&mut self.trie, subject, &mut |number| spans.extend(self.spans.get(&number)));
        while let Some(span) = spans.iter().find(|it| it.contains(&round)) {
            round = span.end;
        }
        round == u64::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_passes_only_while_it_has_been_wanted_without_a_break() {
        let mut history = InterestHistory::default();
        for (filters, round) in ["A.> B", "A.X", "A.X B"].into_iter().zip(1..) {
            let filters: Vec<Filter> = filters.split(' ').map(|it| it.parse().unwrap()).collect();
            history.set(&filters.iter().collect(), round);
        }
        let stood = |history: &mut InterestHistory, round| {
            [&b"A.X"[..], b"A.Y", b"B"].map(|it| history.is_wanted_since(it, round))
        };
        assert_eq!(stood(&mut history, 0), [false; 3]);
        assert_eq!(stood(&mut history, 1), [true, false, false]);
        assert_eq!(stood(&mut history, 3), [true, false, true]);
    }
}
