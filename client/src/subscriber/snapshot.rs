//! Tracks how much of its snapshot a subscriber has, so that it can go on from there after a
//! reconnection, a pause or a change of filters. The read-ahead task and the application's side each
//! keep one, as they each keep a cursor.
//!
//! The worker sends any backfill first. So that is complete once anything has moved the cursor.

use tp_proto::position::{Cursor, Position};
use tp_proto::subject::Filter;
use tp_proto::wire::{Backfill, SnapshotProgress, Start};

/// It is empty for a subscriber that did not begin with a snapshot.
#[derive(Clone, Debug, Default)]
pub(super) struct Snapshot(pub Option<SnapshotProgress>);

impl Snapshot {
    pub fn new(start: Start) -> Self {
        Self((start == Start::Snapshot).then(SnapshotProgress::default))
    }

    pub fn is_under_way(&self) -> bool {
        self.0.as_ref().is_some_and(|it| !it.is_finished)
    }

    /// After a reset, the worker sends a new snapshot.
    pub fn handle_reset(&mut self) {
        self.0.iter_mut().for_each(|it| *it = SnapshotProgress::default());
    }

    pub fn handle_caught_up(&mut self) {
        self.0
            .iter_mut()
            .for_each(|it| *it = SnapshotProgress { is_finished: true, backfill: None });
    }

    /// The cursor is at `cursor`, and something has come that reaches `end`.
    pub fn handle_progress(&mut self, cursor: Cursor, end: Cursor) {
        if let Some(progress) = self.0.as_mut().filter(|_| end > cursor) {
            progress.backfill = None;
        }
    }

    /// Whether a message before the cursor is a last value that is owed. If so, it no longer is.
    pub fn take_backfill(&mut self, position: Position) -> bool {
        let backfill = self.0.as_mut().and_then(|it| it.backfill.as_mut());
        backfill.filter(|it| it.from <= position).map(|it| it.from = position.plus(1)).is_some()
    }

    /// The same after a change from the filters `old`. If the backfill for those is unfinished, only
    /// the topics that they share with the filters before them are known to be up to date.
    pub fn after_change(&self, old: &[String]) -> Self {
        Self(self.0.clone().map(|it| {
            let except = it.backfill.map_or_else(|| old.to_vec(), |it| shared(&it.except, old));
            SnapshotProgress { backfill: Some(Backfill { from: Position::FIRST, except }), ..it }
        }))
    }

    /// The earlier filters that go in a request.
    pub fn old_filters(&self) -> &[String] {
        self.0.as_ref().and_then(|it| it.backfill.as_ref()).map_or(&[], |it| &it.except)
    }
}

/// Filters for the topics that both lists match. It is never longer than the first, since one that
/// is left out only repeats some values.
fn shared(first: &[String], second: &[String]) -> Vec<String> {
    let parse = |texts: &[String]| Vec::from_iter(texts.iter().flat_map(|it| it.parse::<Filter>()));
    let (first, second) = (parse(first), parse(second));
    let both = first.iter().flat_map(|one| second.iter().filter_map(|other| one.intersect(other)));
    both.take(first.len()).map(|it| it.as_str().to_owned()).collect()
}
