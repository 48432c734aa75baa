//! Holds one dedup group's watermarks, the highest id stored for each source, and classifies each
//! incoming id as new, late, duplicate or unverifiable.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use tp_proto::admin::Watermark;
use tp_proto::stats::GroupStats;
use tp_proto::time::Timestamp;
use tp_proto::wire::GroupSpec;

use super::fingerprint::{Fingerprint, is_sampled};
use super::skipped::SkippedRanges;

/// Between the origin and the topic in a key. Neither can hold a control character.
pub(super) const SEPARATOR: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    New,
    Late,
    Duplicate,
    Unverifiable,
}

#[derive(Debug, Default, Encode, Decode)]
pub(crate) struct Group {
    #[n(0)]
    pub per_topic: bool,
    #[n(1)]
    entries: Watermarks,
    /// Refers to watermarks by their index in `entries`.
    #[n(2)]
    skipped: SkippedRanges,
    #[n(3)]
    pub duplicates: u64,
    #[n(4)]
    pub late: u64,
    #[n(5)]
    pub unverifiable: u64,
    /// The fingerprints of some ids, by their watermark's index and the id.
    #[n(6)]
    #[cbor(default)]
    samples: BTreeMap<(usize, u64), Fingerprint>,
    #[n(7)]
    #[cbor(default)]
    pub resets_at_roll: bool,
    /// A dropped message leaves no payload in the log, so recovery could not count these again.
    #[cbor(skip)]
    pub disagreements: u64,
}

#[derive(Debug, Default)]
struct Watermarks(IndexMap<Box<[u8]>, Entry, foldhash::fast::RandomState>);

/// One source's watermark, `id`.
#[derive(Debug, Encode, Decode)]
struct Entry {
    #[n(0)]
    id: u64,
    #[n(1)]
    updated: Timestamp,
    /// The highest id of any skipped range that has been forgotten.
    #[n(2)]
    forgotten: Option<u64>,
    /// The lowest id stored. Those below it count as skipped, without using up a range.
    #[n(3)]
    lowest: u64,
    /// The fingerprints of the messages with the ids `lowest` and `id`.
    #[n(4)]
    first: Option<Fingerprint>,
    #[n(5)]
    last: Option<Fingerprint>,
}

impl Group {
    pub(super) fn new(spec: &GroupSpec) -> Self {
        Self { per_topic: spec.per_topic, resets_at_roll: spec.reset_at_roll, ..Self::default() }
    }

    pub fn watermark_count(&self) -> usize {
        self.entries.0.len()
    }

    pub(super) fn range_count(&self) -> usize {
        self.skipped.len()
    }

    pub(super) fn sample_count(&self) -> usize {
        self.samples.len()
    }

    pub(super) fn key_bytes(&self) -> usize {
        self.entries.0.keys().map(|key| key.len()).sum()
    }

    /// The lowest and the highest id that the watermark at `index` has stored.
    #[inline]
    pub(super) fn ids(&self, index: usize) -> (u64, u64) {
        let entry = &self.entries.0[index];
        (entry.lowest, entry.id)
    }

    /// Keeps the fingerprint of a message that has just been stored, if its id is one to remember.
    #[inline]
    pub(super) fn remember(&mut self, index: usize, id: u64, hash: Fingerprint, may_sample: bool) {
        let entry = &mut self.entries.0[index];
        if id == entry.id {
            entry.last = Some(hash);
        }
        if id == entry.lowest {
            entry.first = Some(hash);
        } else if may_sample && is_sampled(id - entry.lowest) {
            self.samples.insert((index, id), hash);
        }
    }

    pub(super) fn forget_last_fingerprints(&mut self) {
        self.entries.0.values_mut().for_each(|entry| entry.last = None);
    }

    /// The fingerprint of a stored message, if it was kept.
    pub(super) fn fingerprint(&self, index: usize, id: u64) -> Option<Fingerprint> {
        match &self.entries.0[index] {
            entry if id == entry.lowest => entry.first,
            entry if id == entry.id => entry.last,
            _ => self.samples.get(&(index, id)).copied(),
        }
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<usize> {
        self.entries.0.get_index_of(key)
    }

    /// Creates the watermark for a source's first id, and returns its index.
    pub(super) fn begin(&mut self, key: &[u8], id: u64, now: Timestamp) -> usize {
        let entry =
            Entry { id, updated: now, forgotten: None, lowest: id, first: None, last: None };
        self.entries.0.insert_full(key.into(), entry).0
    }

    /// Classifies an id and updates its watermark, keeping at most `ranges` skipped ranges.
    #[inline]
    pub(super) fn classify(
        &mut self,
        index: usize,
        id: u64,
        now: Timestamp,
        ranges: usize,
    ) -> Verdict {
        let entry = &mut self.entries.0[index];
        let verdict = if id > entry.id {
            let expected = std::mem::replace(&mut entry.id, id) + 1;
            entry.updated = now;
            if id == expected {
                return Verdict::New;
            }
            self.skipped.add(index, expected, id - 1);
            Verdict::New
        } else if id < entry.lowest {
            let above = std::mem::replace(&mut entry.lowest, id);
            entry.updated = now;
            if id + 1 < above {
                self.skipped.add(index, id + 1, above - 1);
            }
            Verdict::Late
        } else if self.skipped.fill(index, id) {
            entry.updated = now;
            Verdict::Late
        } else if entry.forgotten >= Some(id) {
            return Verdict::Unverifiable;
        } else {
            return Verdict::Duplicate;
        };
        self.forget_beyond(ranges);
        verdict
    }

    fn forget_beyond(&mut self, ranges: usize) {
        while let Some((index, last)) = self.skipped.forget_oldest_beyond(ranges) {
            if let Some((_, entry)) = self.entries.0.get_index_mut(index) {
                entry.forgotten = entry.forgotten.max(Some(last));
            }
        }
    }

    /// How many watermarks pass a test of their origin and the time that they were last used.
    pub fn count(&self, test: impl Fn(&[u8], Timestamp) -> bool) -> usize {
        self.entries.0.iter().filter(|(key, entry)| test(split(key).0, entry.updated)).count()
    }

    /// Keeps the watermarks that pass such a test, with their skipped ranges.
    pub(super) fn retain(&mut self, test: impl Fn(&[u8], Timestamp) -> bool) {
        let (mut new_indexes, mut kept) = (Vec::new(), 0..);
        self.entries.0.retain(|key, entry| {
            let keep = test(split(key).0, entry.updated);
            new_indexes.push(if keep { kept.next() } else { None });
            keep
        });
        self.entries.0.shrink_to_fit();
        self.skipped.renumber(&new_indexes);
        let renumber = |((index, id), hash): ((usize, u64), _)| {
            Some((((*new_indexes.get(index)?)?, id), hash))
        };
        self.samples = std::mem::take(&mut self.samples).into_iter().filter_map(renumber).collect();
    }

    /// The watermarks from the `start`th on, in the order in which they were made.
    pub fn watermarks(&self, start: usize) -> impl Iterator<Item = Watermark> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.entries.0.get_range(start..).into_iter().flatten().map(move |(key, entry)| {
            let (origin, topic) = split(key);
            let Entry { id, updated, .. } = *entry;
            Watermark { origin: text(origin), topic: topic.map(text), id, updated }
        })
    }

    pub(super) fn stats(&self, name: &str) -> GroupStats {
        GroupStats {
            name: name.to_owned(),
            per_topic: self.per_topic,
            watermarks: self.watermark_count() as u64,
            skipped: self.range_count() as u64,
            duplicates: self.duplicates,
            late: self.late,
            unverifiable: self.unverifiable,
            disagreements: self.disagreements,
        }
    }
}

fn split(key: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = key.splitn(2, |&byte| byte == SEPARATOR);
    (parts.next().unwrap_or_default(), parts.next())
}

/// A CBOR map from byte strings, whose order matters.
impl<C> Encode<C> for Watermarks {
    fn encode<W: encode::Write>(
        &self,
        out: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        out.map(self.0.len() as u64)?;
        self.0.iter().try_for_each(|(key, entry)| entry.encode(out.bytes(key)?, context))
    }
}

impl<'b, C> Decode<'b, C> for Watermarks {
    fn decode(input: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        let count = input.map()?.ok_or(decode::Error::message("a map has no length"))?;
        let entries = (0..count).map(|_| {
            let (key, entry): (_, Entry) = (input.bytes()?.into(), input.decode_with(context)?);
            if entry.lowest > entry.id {
                return Err(decode::Error::message("a watermark is below its lowest id"));
            }
            Ok((key, entry))
        });
        entries.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const NOW: Timestamp = Timestamp::from_nanos(0);

    fn offer(group: &mut Group, key: &[u8], id: u64, ranges: usize) -> Verdict {
        match group.find(key) {
            Some(index) => group.classify(index, id, NOW, ranges),
            None => {
                group.begin(key, id, NOW);
                Verdict::New
            }
        }
    }

    #[test]
    fn an_id_is_stored_once_and_is_called_a_duplicate_only_if_it_was_stored() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let ranges = [3, 1000][seed as usize % 2];
            let (mut group, mut stored) = (Group::default(), BTreeSet::new());
            for step in 0..400 {
                let (key, id) = ([random.u8(1..4)], random.u64(..step / 4 + 10));
                match offer(&mut group, &key, id, ranges) {
                    Verdict::New | Verdict::Late => assert!(stored.insert((key, id)), "{seed}"),
                    Verdict::Duplicate => assert!(stored.contains(&(key, id)), "{seed}"),
                    Verdict::Unverifiable => assert_eq!(ranges, 3, "{seed}"),
                }
                assert!(group.range_count() <= ranges);
                match random.u8(..50) {
                    0 => group = minicbor::decode(&minicbor::to_vec(&group).unwrap()).unwrap(),
                    1 => {
                        group.retain(|origin, _| origin != key);
                        stored.retain(|&(origin, _)| origin != key);
                    }
                    _ => {}
                }
            }
        }
    }

    #[test]
    fn a_stored_watermark_below_its_lowest_id_is_refused() {
        let reread = |group: &Group| minicbor::decode::<Group>(&minicbor::to_vec(group).unwrap());
        let mut group = Group::default();
        group.begin(b"feed", 5, NOW);
        assert_eq!(reread(&group).unwrap().ids(0), (5, 5));
        group.entries.0[0].lowest = 6;
        assert!(reread(&group).unwrap_err().to_string().contains("below its lowest id"));
    }

    #[test]
    fn the_oldest_range_is_forgotten_first() {
        let mut group = Group::default();
        let verdicts = [0, 10, 20, 30, 5, 10, 11, 21, u64::MAX, u64::MAX];
        let verdicts = verdicts.map(|id| offer(&mut group, b"feed", id, 2));
        use Verdict::*;
        assert_eq!(verdicts[4..], [Unverifiable, Duplicate, Late, Late, New, Duplicate]);
    }
}
