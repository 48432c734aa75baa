//! The [paths](super::paths) of all sources, within one bound on what they hold.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tp_proto::bus::DaemonId;
use tp_proto::bus::route::RouteFragment;

use super::Edge;
use super::paths::{Paths, Turn};
use super::recent::Recent;
use super::subjects::Subjects;

const HELD_BYTES: usize = 20 << 20;

#[derive(Default)]
pub(super) struct Merge {
    /// Those that hold nothing, and so can be forgotten.
    settled: Recent<DaemonId, Paths>,
    waiting: BTreeMap<DaemonId, Paths>,
    held_bytes: usize,
}

impl Merge {
    pub fn get(&self, source: DaemonId) -> Option<&Paths> {
        self.waiting.get(&source).or_else(|| self.settled.get(&source))
    }

    pub fn push(
        &mut self,
        edge: Edge,
        subjects: Rc<Subjects>,
        piece: RouteFragment,
        turn: &mut Turn<'_>,
    ) {
        let others =
            self.held_bytes - self.waiting.get(&piece.source).map_or(0, |it| it.held_bytes);
        self.step(piece.source, |paths| {
            paths.push(edge, subjects, piece, turn);
            while paths.held_bytes > 0 && others + paths.held_bytes > HELD_BYTES {
                paths.relieve(turn);
            }
        });
    }

    pub fn close(&mut self, edge: Edge) {
        self.waiting.values_mut().chain(self.settled.values_mut()).for_each(|it| it.close(edge));
    }

    pub fn handle_doubt(&mut self, edge: Edge, trail: &[DaemonId]) {
        self.waiting.values_mut().for_each(|it| it.handle_doubt(edge, trail));
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.waiting.values().filter_map(Paths::deadline).min()
    }

    /// The sources in which a takeover is due.
    pub fn due(&self, now: Duration) -> Vec<DaemonId> {
        let is_due = |paths: &Paths| paths.deadline().is_some_and(|due| due <= now);
        self.waiting.iter().filter(|(_, it)| is_due(it)).map(|(&source, _)| source).collect()
    }

    pub fn advance(&mut self, source: DaemonId, turn: &mut Turn<'_>) {
        self.step(source, |paths| paths.advance(turn));
    }

    fn step(&mut self, source: DaemonId, action: impl FnOnce(&mut Paths)) {
        let paths = self.settled.entry(source, Paths::default);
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
