//! Deduplicates messages by id. Publishers in one dedup group, such as redundant (twin) feeds,
//! share a record of which ids have been stored.
//!
//! A group has one watermark for each origin, or for each origin and topic. Ids are classified so:
//!
//! | The id is | Verdict |
//! |---|---|
//! | above the watermark, or the first of its kind | stored; any ids jumped over become a skipped range |
//! | inside a skipped range, or below all that are stored | stored, as late |
//! | at or below a skipped range that has been forgotten | dropped, as unverifiable |
//! | otherwise | dropped, as a duplicate |
//!
//! Only a stored message changes a watermark or a range. So recovery, which sees only those, comes
//! to the same state by running the same code. Before any of that, a batch is [compared](compare)
//! with what is stored under its ids.

mod compare;
mod fingerprint;
mod group;
mod skipped;

use std::collections::BTreeMap;

use foldhash::HashSet;
use minicbor::{Decode, Decoder, Encode, decode};
use tp_proto::admin::MAX_WATERMARKS;
use tp_proto::batch::{BatchDecoder, Slot, Span};
use tp_proto::stats::GroupStats;
use tp_proto::table::Catalog;
use tp_proto::time::Timestamp;
use tp_proto::wire::{Code, GroupSpec, Refusal};

pub(crate) use self::compare::Agreement;
use self::fingerprint::{Fingerprint, RecentFingerprints, source_hash};
pub(crate) use self::group::Group;
use self::group::Verdict;

/// The most groups in a stream.
const MAX_GROUPS: usize = 16_384;

/// How many skipped ranges a group remembers. Once the stream's total is at its limit, a group
/// cannot grow beyond its present count, or `MIN_RANGES` if that is more.
const MIN_RANGES: usize = 64;
const MAX_RANGES: usize = 65_536;
const MAX_RANGES_IN_ALL: usize = 32 * MAX_RANGES;

/// The most bytes in the origins and topics of a stream's watermarks. This keeps a snapshot within
/// a segment's 32-bit offsets.
const MAX_KEY_BYTES: usize = 512 << 20;
const LONGEST_KEY_BYTES: usize = 255 + 1 + 255;

/// Past this many sampled fingerprints in a stream, a source has only its first and its last.
const MAX_SAMPLES: usize = 1 << 18;

/// Upper bounds on the snapshot bytes for each item, not counting a watermark's key.
const GROUP_BYTES: usize = 330;
const WATERMARK_BYTES: usize = 50;
const RANGE_BYTES: usize = 34;
const SAMPLE_BYTES: usize = 20;

#[derive(Debug, Default, Encode)]
pub(crate) struct Groups {
    #[n(0)]
    by_name: BTreeMap<String, Group>,
    /// Over all groups.
    #[n(1)]
    watermarks: usize,
    #[n(2)]
    ranges: usize,
    #[cbor(skip)]
    samples: usize,
    #[cbor(skip)]
    key_bytes: usize,
    #[cbor(skip)]
    recent: RecentFingerprints,
}

/// The totals are counted afresh, so that they cannot disagree with the groups.
impl<'b, C> Decode<'b, C> for Groups {
    fn decode(input: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        #[derive(Decode)]
        struct Stored(#[n(0)] BTreeMap<String, Group>);

        let Stored(by_name) = input.decode_with(context)?;
        let mut groups = Self { by_name, ..Self::default() };
        groups.recount();
        Ok(groups)
    }
}

/// Which messages of one batch were dropped or late, with scratch buffers that are reused.
#[derive(Default)]
pub(crate) struct DedupOutcome {
    /// The offsets of the messages that were dropped, in order.
    pub dropped: Vec<u16>,
    pub unverifiable: u16,
    pub late: u16,
    pub decoder: BatchDecoder,
    key: Vec<u8>,
    origin: Option<Span>,
    /// The watermarks found for that origin, by topic number.
    found: Vec<Option<WatermarkRef>>,
}

/// A watermark's index in its group, and its [`source_hash`].
#[derive(Clone, Copy)]
struct WatermarkRef {
    index: usize,
    hash: u64,
}

impl DedupOutcome {
    pub fn clear(&mut self) {
        self.dropped.clear();
        (self.unverifiable, self.late) = (0, 0);
        self.decoder.restart();
        self.origin = None;
    }

    /// Finds a message's watermark. If it has none, `key` is left as the one that it would have.
    #[inline]
    fn find(
        &mut self,
        group: &Group,
        spec: &GroupSpec,
        slot: &Slot,
        batch: &[u8],
    ) -> Option<WatermarkRef> {
        if self.origin.replace(slot.origin) != Some(slot.origin) {
            self.found.clear();
        }
        let number = if spec.per_topic { usize::from(slot.topic_number) } else { 0 };
        if number >= self.found.len() {
            self.found.resize(number + 1, None);
        }
        if self.found[number].is_none() {
            make_key(&mut self.key, slot, batch, spec.per_topic);
            self.found[number] = group.find(&self.key).map(|index| WatermarkRef::new(spec, index));
        }
        self.found[number]
    }
}

impl WatermarkRef {
    fn new(spec: &GroupSpec, index: usize) -> Self {
        Self { index, hash: source_hash(&spec.name, index) }
    }
}

impl Groups {
    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Group> {
        self.by_name.get_mut(name)
    }

    pub fn stats(&self) -> impl Iterator<Item = GroupStats> {
        self.by_name.iter().map(|(name, group)| group.stats(name))
    }

    pub fn watermark_count(&self) -> usize {
        self.watermarks
    }

    /// An upper bound on the groups' size in a snapshot.
    pub fn max_bytes(&self) -> u64 {
        let watermarks = self.key_bytes + self.watermarks * WATERMARK_BYTES;
        let ids = self.ranges * RANGE_BYTES + self.samples * SAMPLE_BYTES;
        (self.by_name.len() * GROUP_BYTES + watermarks + ids) as u64
    }

    /// Whether a publisher may use this group.
    pub fn check(&self, spec: &GroupSpec) -> Result<(), Refusal> {
        let name = &spec.name;
        match self.get(name) {
            Some(group) if group.per_topic != spec.per_topic => {
                let unit = if group.per_topic { "origin and topic" } else { "origin" };
                Err(Code::INVALID.because(format!(
                    "group {name:?} counts ids per {unit}; do the same, or use another group"
                )))
            }
            Some(group) if group.resets_at_roll != spec.reset_at_roll => {
                let habit = if group.resets_at_roll { "is" } else { "is not" };
                Err(Code::INVALID.because(format!(
                    "group {name:?} {habit} reset at each roll; set reset_at_roll (--reset-at-roll) \
                     to match, or first clear the group with `tpo dedup reset`"
                )))
            }
            None if self.by_name.len() >= MAX_GROUPS => Err(over_limit(MAX_GROUPS, "dedup groups")),
            _ => Ok(()),
        }
    }

    /// Whether the limits allow all of a valid batch of `count` messages.
    pub fn check_batch(&self, spec: &GroupSpec, batch: &[u8], count: u16) -> Result<(), Refusal> {
        self.check(spec)?;
        let room = MAX_WATERMARKS.saturating_sub(self.watermarks);
        let room_bytes = MAX_KEY_BYTES.saturating_sub(self.key_bytes);
        if usize::from(count) <= room.min(room_bytes / LONGEST_KEY_BYTES) {
            return Ok(());
        }
        let (mut decoder, mut key, mut new) = <(BatchDecoder, _, HashSet<_>)>::default();
        let group = self.get(&spec.name);
        while let Ok(Some(slot)) = decoder.next(batch) {
            make_key(&mut key, &slot, batch, spec.per_topic);
            if group.and_then(|group| group.find(&key)).is_none() && !new.contains(&key) {
                new.insert(key.clone());
            }
        }
        if new.len() > room {
            return Err(over_limit(MAX_WATERMARKS, "watermarks"));
        }
        if new.iter().map(Vec::len).sum::<usize>() > room_bytes {
            return Err(over_limit(MAX_KEY_BYTES, "bytes in its watermarks' origins and topics"));
        }
        Ok(())
    }

    /// Classifies each message of a valid batch, and records the ids that are to be stored.
    pub fn dedup(
        &mut self,
        spec: &GroupSpec,
        batch: &[u8],
        tables: &Catalog,
        logged: Timestamp,
        out: &mut DedupOutcome,
    ) {
        if !batch.is_empty() && !self.by_name.contains_key(&spec.name) {
            self.by_name.insert(spec.name.clone(), Group::new(spec));
        }
        let Some(group) = self.by_name.get_mut(&spec.name) else { return };
        let others = (self.watermarks - group.watermark_count(), self.ranges - group.range_count());
        let max_ranges = MAX_RANGES_IN_ALL
            .saturating_sub(others.1)
            .max(group.range_count())
            .clamp(MIN_RANGES, MAX_RANGES);
        let other_samples = self.samples - group.sample_count();
        while let Ok(Some(slot)) = out.decoder.next(batch) {
            let (source, verdict) = match out.find(group, spec, &slot, batch) {
                Some(source) => (source, group.classify(source.index, slot.id, logged, max_ranges)),
                None => {
                    self.key_bytes += out.key.len();
                    (WatermarkRef::new(spec, group.begin(&out.key, slot.id, logged)), Verdict::New)
                }
            };
            if matches!(verdict, Verdict::New | Verdict::Late) {
                let fingerprint = Fingerprint::of_message(&slot, batch, tables);
                let may_sample = other_samples + group.sample_count() < MAX_SAMPLES;
                group.remember(source.index, slot.id, fingerprint, may_sample);
                self.recent.insert(source.hash, slot.id, fingerprint);
            }
            match verdict {
                Verdict::New => {}
                Verdict::Late => out.late += 1,
                Verdict::Duplicate | Verdict::Unverifiable => {
                    out.dropped.push(slot.offset);
                    out.unverifiable += u16::from(verdict == Verdict::Unverifiable);
                }
            }
        }
        group.late = group.late.saturating_add(out.late.into());
        self.watermarks = others.0 + group.watermark_count();
        self.ranges = others.1 + group.range_count();
        self.samples = other_samples + group.sample_count();
    }

    /// Clears a group's watermarks, or those of one origin.
    pub fn reset(&mut self, name: &str, origin: Option<&str>) {
        if let Some(group) = self.get_mut(name) {
            group.retain(|its, _| origin.is_some_and(|origin| origin.as_bytes() != its));
        }
        self.recount();
    }

    /// Clears the groups that start afresh at each roll.
    pub fn reset_at_roll(&mut self) {
        if self.by_name.values().any(|group| group.resets_at_roll) {
            self.by_name.retain(|_, group| !group.resets_at_roll);
            self.recount();
        }
    }

    /// Whether any watermark was last used before `time`.
    pub fn any_before(&self, time: Timestamp) -> bool {
        self.by_name.values().any(|group| group.count(|_, updated| updated < time) > 0)
    }

    /// Clears the watermarks that were last used before `time`.
    pub fn expire(&mut self, time: Timestamp) {
        self.by_name.values_mut().for_each(|group| group.retain(|_, updated| updated >= time));
        self.recount();
    }

    fn recount(&mut self) {
        self.by_name.retain(|_, group| group.watermark_count() > 0);
        self.watermarks = self.by_name.values().map(Group::watermark_count).sum();
        self.ranges = self.by_name.values().map(Group::range_count).sum();
        self.samples = self.by_name.values().map(Group::sample_count).sum();
        self.key_bytes = self.by_name.values().map(Group::key_bytes).sum();
        // The cache is keyed by watermark index, and those may have changed.
        self.recent = RecentFingerprints::default();
    }
}

fn make_key(key: &mut Vec<u8>, slot: &Slot, batch: &[u8], per_topic: bool) {
    slot.origin.of(batch).clone_into(key);
    if per_topic {
        key.push(group::SEPARATOR);
        key.extend_from_slice(slot.topic.of(batch));
    }
}

fn over_limit(limit: usize, what: &str) -> Refusal {
    Code::LIMIT.because(format!(
        "the stream is at its limit of {limit} {what}; clear some with `tpo dedup reset`, or set \
         dedupExpiry in ems.yaml"
    ))
}
