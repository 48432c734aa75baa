//! What a subscriber tells the worker of how far its application has got, for the lag in status.
//!
//! The application stores one number as it takes each message, and the task reads it a few times
//! a second. So neither ever waits for the other, or wakes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tp_proto::position::{Cursor, Position};
use tp_proto::wire::Request;

use super::tracker::Item;

/// The application's side. Each number is a position, or the largest number if there is none.
#[derive(Debug)]
pub(super) struct Taken {
    /// The first that it has yet to be given.
    next: AtomicU64,
    /// The first that it has been given, and has yet to pass on.
    buffered: AtomicU64,
}

impl Default for Taken {
    fn default() -> Self {
        Self { next: u64::MAX.into(), buffered: u64::MAX.into() }
    }
}

impl Taken {
    #[inline]
    pub fn set_next(&self, next: Position) {
        self.next.store(next.get(), Relaxed);
    }

    pub fn set_buffered(&self, first: Option<Position>) {
        self.buffered.store(first.map_or(u64::MAX, Position::get), Relaxed);
    }

    fn get(&self) -> u64 {
        self.next.load(Relaxed).min(self.buffered.load(Relaxed))
    }
}

/// The task's side.
pub(super) struct Progress {
    pub taken: Arc<Taken>,
    received: Cursor,
    /// Where the last record for the application ends. What has come since holds no message.
    records_end: Position,
}

impl Default for Progress {
    fn default() -> Self {
        Self { taken: Arc::default(), received: Cursor::START, records_end: Position::FIRST }
    }
}

impl Progress {
    /// A connection begins at `cursor`, which is earlier than before if the course has changed.
    pub fn handle_subscribed(&mut self, cursor: Cursor) {
        (self.received, self.records_end) = (cursor, self.records_end.min(cursor.next));
    }

    /// An item that reaches `cursor` is on its way to the application.
    pub fn handle_item(&mut self, item: &Item, cursor: Cursor) {
        self.received = cursor;
        if matches!(item, Item::Records(_)) {
            self.records_end = cursor.next;
        }
    }

    pub fn ping(&self) -> Request {
        let behind = Position::new(self.taken.get()).filter(|&next| next < self.records_end);
        Request::Ping(self.received, behind.or(Some(self.received.next)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(next: u64) -> Cursor {
        Cursor::at(Position::new(next).unwrap())
    }

    #[test]
    fn only_records_that_are_untaken_or_buffered_hold_the_report_back() {
        let ping = |received, taken| Request::Ping(at(received), Some(at(taken).next));
        let mut progress = Progress::default();
        progress.handle_subscribed(at(5));
        assert_eq!(progress.ping(), ping(5, 5));
        progress.taken.set_next(at(5).next);
        progress.handle_item(&Item::Records(Vec::new()), at(10));
        progress.handle_item(&Item::Progress(at(90)), at(90));
        assert_eq!(progress.ping(), ping(90, 5));
        progress.taken.set_next(at(10).next);
        assert_eq!(progress.ping(), ping(90, 90));
        progress.taken.set_buffered(Some(at(7).next));
        assert_eq!(progress.ping(), ping(90, 7));
    }
}
