//! The client's side of a dedup group. It checks that a publisher's ids rise, and collects the
//! group's watermarks.
//!
//! The worker cannot always tell another publisher's copy of a message from an id that is repeated
//! by mistake, and might drop both as duplicates. So the publisher remembers its own highest ids,
//! and refuses the mistake.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use tp_proto::admin::{self, MAX_WATERMARKS};
use tp_proto::batch::Entry;
use tp_proto::wire::GroupSpec;

use crate::{Error, ErrorKind, Watermark};

#[derive(Default)]
pub(super) struct DedupMember {
    pub group: GroupSpec,
    /// The group's watermarks as of the first opening.
    pub watermarks: Option<Arc<[Watermark]>>,
    /// Those that the present connection has sent so far.
    pub arriving: Vec<admin::Watermark>,
    /// Each source's index in `highest`. A source is an origin, or an origin, NUL and a topic.
    slots: HashMap<Box<[u8]>, usize, foldhash::fast::RandomState>,
    highest: Vec<u64>,
    /// The source last checked and its slot, which spares a run from one origin any hashing.
    source: Vec<u8>,
    slot: Option<usize>,
}

impl DedupMember {
    pub fn new(group: GroupSpec) -> Self {
        Self { group, ..Self::default() }
    }

    /// Returns whether an id is above the last one accepted from its source. One that is not is
    /// refused, unless the group is reset at each roll, which only the worker sees.
    #[inline]
    pub fn check(&mut self, entry: &Entry<'_>) -> Result<bool, Error> {
        if self.group.per_topic || self.source != entry.origin {
            self.look_up(entry);
        }
        match self.slot.map(|slot| self.highest[slot]) {
            Some(highest) if entry.id <= highest && self.group.reset_at_roll => Ok(false),
            Some(highest) if entry.id <= highest => Err(self.not_rising(entry, highest)),
            _ => Ok(true),
        }
    }

    /// The message last checked, which has this id, has been published.
    #[inline]
    pub fn accept(&mut self, id: u64) {
        match self.slot {
            Some(slot) => self.highest[slot] = id,
            None => self.add_source(id),
        }
    }

    /// Lets every id be published again.
    pub fn forget_ids(&mut self) {
        self.slots.clear();
        self.highest.clear();
        self.slot = None;
    }

    pub fn handle_opened(&mut self) {
        let arrived = take(&mut self.arriving).into_iter().map(Watermark::from_wire);
        self.watermarks.get_or_insert_with(|| arrived.collect());
    }

    fn look_up(&mut self, entry: &Entry<'_>) {
        self.source.clear();
        self.source.extend_from_slice(entry.origin);
        if self.group.per_topic {
            self.source.push(0);
            self.source.extend_from_slice(entry.topic);
        }
        self.slot = self.slots.get(&*self.source).copied();
    }

    fn add_source(&mut self, id: u64) {
        // A stream accepts more sources than this only if it has forgotten earlier ones too.
        if self.highest.len() == MAX_WATERMARKS {
            self.forget_ids();
        }
        self.slot = Some(self.highest.len());
        self.slots.insert(self.source.as_slice().into(), self.highest.len());
        self.highest.push(id);
    }

    #[cold]
    fn not_rising(&self, entry: &Entry<'_>, highest: u64) -> Error {
        let [origin, topic] = [entry.origin, entry.topic].map(String::from_utf8_lossy);
        let (topic, advice) = match self.group.per_topic {
            true => (format!(" on {topic}"), ""),
            false => (String::new(), ", and a per-topic group if they count per topic"),
        };
        ErrorKind::Invalid.because(format_args!(
            "id {} does not rise above id {highest}, which this publisher has already published \
             for origin {origin:?}{topic} in dedup group {:?}; use a new origin or reset_at_roll if \
             the source numbers afresh{advice}",
            entry.id, self.group.name
        ))
    }
}
