//! A bounded map that evicts its least recently used entry. It iterates in order of use, so the
//! simulations do not depend on its hasher.

use std::borrow::Borrow;
use std::hash::Hash;
use std::num::NonZeroUsize;

use foldhash::fast::RandomState;
use lru::LruCache;

const MAX_ENTRIES: usize = 16_384;

pub(crate) struct LruMap<K, V>(LruCache<K, V, RandomState>);

impl<K: Hash + Eq, V> Default for LruMap<K, V> {
    fn default() -> Self {
        // `with_hasher` would allocate for every entry at once, and each link has one of these.
        let mut entries = LruCache::unbounded_with_hasher(RandomState::default());
        entries.resize(const { NonZeroUsize::new(MAX_ENTRIES).unwrap() });
        Self(entries)
    }
}

impl<K: Hash + Eq, V> LruMap<K, V> {
    /// This does not count as a use.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.peek(key)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    /// Returns the entry, inserting it if need be, and counts it as used.
    pub fn entry(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        self.0.get_or_insert_mut(key, make)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_keeps_what_is_in_use() {
        let mut table = LruMap::default();
        for key in 1..3 * MAX_ENTRIES {
            table.entry(key, || 0);
            *table.entry(0, || 0) += 1;
        }
        assert!(table.0.len() <= MAX_ENTRIES && table.get(&1).is_none());
        assert_eq!(table.get(&0), Some(&(3 * MAX_ENTRIES - 1)));
    }
}
