//! A link's send queue, which keeps each fragment until the other end has confirmed it.
//!
//! Fragments that are dropped leave one loss marker for each source, which is sent in their place.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{FragmentContent, RouteFragment};

use super::ingress::MAX_LANES;
use crate::subject_set::SubjectSet;

/// What an entry takes beyond its fragment's bytes.
const OVERHEAD_BYTES: usize = 320;

/// With more loss markers than this, one report of an unknown loss replaces them all.
const MAX_LOSSES: usize = 4096;

#[derive(Clone)]
pub(super) struct Entry {
    pub fragment: RouteFragment,
    /// The subjects of its lane, if it has one.
    pub lane: Option<Rc<SubjectSet>>,
    pub queued: Duration,
}

#[derive(Default)]
pub(super) struct Backlog {
    entries: VecDeque<Entry>,
    /// The number of the first entry, and of the next to be sent.
    first: u64,
    next: u64,
    losses: BTreeMap<(DaemonId, Option<DaemonId>, Option<u64>), Entry>,
    /// The subjects of their lanes, by id.
    lanes: BTreeMap<u64, u64>,
    pub bytes: usize,
    pub messages: u64,
}

impl Backlog {
    pub fn push(&mut self, entry: Entry) {
        self.bytes += entry.fragment.bytes() + OVERHEAD_BYTES;
        self.messages += u64::from(entry.fragment.count());
        self.entries.push_back(entry);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.losses.is_empty()
    }

    pub fn oldest(&self) -> Option<Duration> {
        self.entries.front().map(|it| it.queued)
    }

    /// Releases the entries that the other end has received, counted from the session's start.
    pub fn confirm(&mut self, received: u64) {
        if received >= self.first {
            self.forget_losses();
        }
        while self.first < received.min(self.next) && self.pop().is_some() {}
    }

    /// As [`Self::confirm`], for a new connection, on which sending resumes from there.
    pub fn rewind(&mut self, received: u64) {
        self.confirm(received);
        self.next = self.next.min(received);
    }

    /// Replaces the oldest entry with a loss marker. Returns how many messages it held.
    pub fn drop_oldest(&mut self) -> u64 {
        let Some(mut entry) = self.pop() else { return 0 };
        let (count, fragment) = (entry.fragment.count(), &mut entry.fragment);
        if self.losses.len() >= MAX_LOSSES || self.lanes.len() >= MAX_LANES / 2 {
            self.forget_losses();
            (fragment.to, fragment.content, entry.lane) = (None, FragmentContent::Unknown, None);
        }
        let lane = (fragment.content != FragmentContent::Unknown).then_some(fragment.lane);
        let key = (fragment.source, fragment.to, lane);
        if lane.is_some() {
            fragment.content = FragmentContent::Lost;
            fragment.from = self.losses.get(&key).map_or(fragment.from, |it| it.fragment.from);
        }
        self.share_lane(&entry);
        self.losses.insert(key, entry);
        count.into()
    }

    /// The loss markers are sent together, so they must agree on their lanes, even across a reload.
    fn share_lane(&mut self, entry: &Entry) {
        let Some(subjects) = &entry.lane else { return };
        if self.lanes.insert(entry.fragment.lane, subjects.id).is_some_and(|it| it != subjects.id) {
            let alike =
                self.losses.values_mut().filter(|it| it.fragment.lane == entry.fragment.lane);
            alike.filter_map(|it| it.lane.as_mut()).for_each(|it| *it = subjects.clone());
        }
    }

    fn forget_losses(&mut self) {
        self.losses.clear();
        self.lanes.clear();
    }

    pub fn revise(&mut self, mut change: impl FnMut(&mut Entry)) {
        (self.bytes, self.messages) = (0, 0);
        for mut entry in std::mem::take(&mut self.entries) {
            change(&mut entry);
            self.push(entry);
        }
    }

    /// The loss markers, if they are what is to be sent next.
    pub fn losses(&self) -> Option<impl Iterator<Item = &Entry>> {
        (self.next < self.first).then(|| self.losses.values())
    }

    /// What follows any loss markers.
    pub fn unsent(&self) -> impl Iterator<Item = &Entry> {
        self.entries.range(self.next.saturating_sub(self.first) as usize..)
    }

    /// Records that any loss markers and this many entries have been sent. Returns the total sent.
    pub fn mark_sent(&mut self, entries: usize) -> u64 {
        self.next = self.next.max(self.first) + entries as u64;
        self.next
    }

    fn pop(&mut self) -> Option<Entry> {
        let entry = self.entries.pop_front()?;
        if self.entries.capacity() > 4 * self.entries.len().max(256) {
            self.entries.shrink_to(2 * self.entries.len());
        }
        self.first += 1;
        self.bytes -= entry.fragment.bytes() + OVERHEAD_BYTES;
        self.messages -= u64::from(entry.fragment.count());
        Some(entry)
    }
}
