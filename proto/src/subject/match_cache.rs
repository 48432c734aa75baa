//! A cache of the subject trie's results, so that a repeated subject costs a single hash lookup.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The cache is cleared when it reaches either limit.
const MAX_SUBJECTS: usize = 16_384;
const MAX_OWNERS: usize = 1 << 18;

struct CacheEntry {
    text: Range<u32>,
    owners: Range<u32>,
}

/// It is keyed by the whole subject, and must be cleared whenever a filter comes or goes.
#[derive(Default)]
pub(super) struct MatchCache {
    known: HashTable<CacheEntry>,
    texts: Vec<u8>,
    owners: Vec<u32>,
    hasher: RandomState,
}

impl MatchCache {
    /// The owners for a subject. If it is not known, `search` appends them.
    #[inline]
    pub fn owners(&mut self, subject: &[u8], search: impl FnOnce(&mut Vec<u32>)) -> &[u32] {
        let hash = self.hasher.hash_one(subject);
        let found = self.known.find(hash, |it| part(&self.texts, &it.text) == subject);
        if let Some(owners) = found.map(|it| it.owners.clone()) {
            return part(&self.owners, &owners);
        }
        if self.known.len() >= MAX_SUBJECTS || self.owners.len() >= MAX_OWNERS {
            self.clear();
        }
        let starts = (self.texts.len() as u32, self.owners.len() as u32);
        self.texts.extend_from_slice(subject);
        search(&mut self.owners);
        let text = starts.0..self.texts.len() as u32;
        let known = CacheEntry { text, owners: starts.1..self.owners.len() as u32 };
        let rehash = |it: &CacheEntry| self.hasher.hash_one(part(&self.texts, &it.text));
        self.known.insert_unique(hash, known, rehash);
        &self.owners[starts.1 as usize..]
    }

    pub fn clear(&mut self) {
        self.known.clear();
        self.texts.clear();
        self.owners.clear();
    }
}

#[inline]
fn part<'a, T>(all: &'a [T], range: &Range<u32>) -> &'a [T] {
    &all[range.start as usize..range.end as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_searches_once_for_each_subject_and_stays_within_its_bounds() {
        let mut cache = MatchCache::default();
        for number in 0..3 * MAX_SUBJECTS as u32 {
            let subject = number.to_string();
            assert_eq!(cache.owners(subject.as_bytes(), |it| it.push(number)), [number]);
            assert_eq!(cache.owners(subject.as_bytes(), |_| panic!("searched again")), [number]);
            assert!(cache.known.len() <= MAX_SUBJECTS);
        }
    }
}
