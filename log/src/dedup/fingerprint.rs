//! Hashes stored messages, so that deduplication can tell a reused id from a true duplicate.
//!
//! Snapshots hold the fingerprints of each source's lowest and highest id, and a sample of those
//! between, so these survive restarts and retention. Recent ones are also cached in memory.

use std::num::NonZeroU32;

use minicbor::{Decode, Encode};
use tp_proto::batch::{Encoding, Slot};
use tp_proto::table::{Catalog, Row};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const RECENT_BITS: u32 = 17;

/// A hash of a message's topic and payload. The header's time is left out, since each twin sets its
/// own, unless it is a row's `time` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub(super) struct Fingerprint(#[n(0)] NonZeroU32);

impl Fingerprint {
    #[inline]
    pub fn of_message(slot: &Slot, batch: &[u8], tables: &Catalog) -> Self {
        let (topic, payload) = (slot.topic.of(batch), slot.payload.of(batch));
        let table = (slot.encoding == Encoding::ROW).then(|| tables.owner(topic)).flatten();
        let has_time = table.is_some_and(|it| Row::new(it, payload, slot.time).has_time());
        Self::of(topic, payload, if has_time { slot.time.as_nanos().cast_unsigned() } else { 0 })
    }

    #[inline]
    fn of(topic: &[u8], payload: &[u8], seed: u64) -> Self {
        let hash = xxh3_64_with_seed(payload, seed) ^ xxh3_64(topic).rotate_left(32);
        Self(NonZeroU32::new(hash as u32).unwrap_or(NonZeroU32::MIN))
    }
}

/// Whether to keep the fingerprint of an id that lies this far above its source's lowest. That is so
/// for the first 16, and then for 8 in each doubling.
#[inline]
pub(super) fn is_sampled(distance: u64) -> bool {
    distance.leading_zeros() + distance.trailing_zeros() >= u64::BITS - 4
}

/// Identifies a watermark within the stream. It is valid until any watermark is cleared.
pub(super) fn source_hash(group: &str, index: usize) -> u64 {
    xxh3_64_with_seed(group.as_bytes(), index as u64)
}

/// The fingerprints of the stream's recent messages, in 1 MiB. Consecutive ids of a source take
/// consecutive slots, and a newer message overwrites an older.
#[derive(Debug, Default)]
pub(super) struct RecentFingerprints(Vec<Option<(u32, Fingerprint)>>);

impl RecentFingerprints {
    #[inline]
    pub fn insert(&mut self, source: u64, id: u64, fingerprint: Fingerprint) {
        if self.0.is_empty() {
            self.0.resize(1 << RECENT_BITS, None);
        }
        let (slot, tag) = locate(source, id);
        self.0[slot] = Some((tag, fingerprint));
    }

    #[inline]
    pub fn get(&self, source: u64, id: u64) -> Option<Fingerprint> {
        let (slot, tag) = locate(source, id);
        self.0.get(slot)?.filter(|it| it.0 == tag).map(|it| it.1)
    }
}

/// Returns a message's slot, and the tag that distinguishes it from others in that slot.
#[inline]
fn locate(source: u64, id: u64) -> (usize, u32) {
    let sum = source.wrapping_add(id);
    let tag = (sum >> RECENT_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (sum as usize % (1 << RECENT_BITS), tag as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// They are stored, so the function must never change.
    #[test]
    fn a_fingerprint_follows_from_the_published_hash_of_nothing() {
        assert_eq!(Fingerprint::of(b"", b"", 0).0.get(), 0x38d3_94c2 ^ 0x2d06_8005);
        assert_ne!(Fingerprint::of(b"A", b"B", 0), Fingerprint::of(b"B", b"A", 0));
    }

    #[test]
    fn no_id_is_more_than_an_eighth_short_of_a_sampled_one() {
        let sampled = Vec::from_iter((1..=1 << 20).filter(|&it| is_sampled(it)));
        assert_eq!(sampled.len(), 16 + 16 * 8);
        assert!(sampled.windows(2).all(|it| it[1] - it[0] <= (it[0] / 8).max(1)));
    }
}
