//! The table of [path selectors](super::path_selector), one for each source daemon. It bounds the
//! memory of the fragments that they hold.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::RouteFragment;

use super::Edge;
use super::path_selector::{PathSelector, StepContext};
use crate::lru_map::LruMap;
use crate::subject_set::SubjectSet;

const HELD_BYTES: usize = 20 << 20;

#[derive(Default)]
pub(super) struct PathTable {
    /// The selectors that hold no fragments, and so may be evicted.
    settled: LruMap<DaemonId, PathSelector>,
    waiting: BTreeMap<DaemonId, PathSelector>,
    held_bytes: usize,
}

impl PathTable {
    pub fn get(&self, source: DaemonId) -> Option<&PathSelector> {
        self.waiting.get(&source).or_else(|| self.settled.get(&source))
    }

    pub fn push(
        &mut self,
        edge: Edge,
        subjects: Rc<SubjectSet>,
        fragment: RouteFragment,
        cx: &mut StepContext<'_>,
    ) {
        let others =
            self.held_bytes - self.waiting.get(&fragment.source).map_or(0, |it| it.held_bytes);
        self.step(fragment.source, |paths| {
            paths.push(edge, subjects, fragment, cx);
            while paths.held_bytes > 0 && others + paths.held_bytes > HELD_BYTES {
                paths.free_memory(cx);
            }
        });
    }

    pub fn close(&mut self, edge: Edge) {
        self.waiting.values_mut().chain(self.settled.values_mut()).for_each(|it| it.close(edge));
    }

    pub fn handle_report(&mut self, edge: Edge, trail: &[DaemonId]) {
        self.waiting.values_mut().for_each(|it| it.handle_report(edge, trail));
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.waiting.values().filter_map(PathSelector::deadline).min()
    }

    /// The sources in which a takeover is due.
    pub fn due(&self, now: Duration) -> Vec<DaemonId> {
        let is_due = |paths: &PathSelector| paths.deadline().is_some_and(|due| due <= now);
        self.waiting.iter().filter(|(_, it)| is_due(it)).map(|(&source, _)| source).collect()
    }

    pub fn advance(&mut self, source: DaemonId, cx: &mut StepContext<'_>) {
        self.step(source, |paths| paths.advance(cx));
    }

    fn step(&mut self, source: DaemonId, action: impl FnOnce(&mut PathSelector)) {
        let paths = self.settled.entry(source, PathSelector::default);
        if let Some(waiting) = self.waiting.remove(&source) {
            self.held_bytes -= waiting.held_bytes;
            *paths = waiting;
        }
        action(paths);
        if paths.held_bytes > 0 {
            self.held_bytes += paths.held_bytes;
            self.waiting.insert(source, std::mem::take(paths));
        }
    }
}
