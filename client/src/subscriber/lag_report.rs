//! Tracks how far the application has read, and builds the pings that report it to the worker. That
//! is the subscriber's lag in `tpo status`.
//!
//! The application stores one number as it takes each message, and the task reads it a few times a
//! second. So neither ever waits for the other, or wakes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tp_proto::position::{Cursor, Position};
use tp_proto::wire::Request;

use super::tracker::Item;

/// The application's side. Each number is a position, or the largest number if there is none.
#[derive(Debug)]
pub(super) struct Consumed {
    /// The first message that it has not read.
    next: AtomicU64,
    /// The first message that it has read, but still holds in an output buffer.
    buffered: AtomicU64,
}

impl Default for Consumed {
    fn default() -> Self {
        Self { next: u64::MAX.into(), buffered: u64::MAX.into() }
    }
}

impl Consumed {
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
pub(super) struct LagReport {
    pub consumed: Arc<Consumed>,
    received: Cursor,
    /// Where the last record for the application ends. What has come since holds no message.
    records_end: Position,
}

impl Default for LagReport {
    fn default() -> Self {
        Self { consumed: Arc::default(), received: Cursor::START, records_end: Position::FIRST }
    }
}

impl LagReport {
    /// A connection begins at `cursor`, which may be earlier than before after a pause or a change
    /// of filters.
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
        let behind = Position::new(self.consumed.get()).filter(|&next| next < self.records_end);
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
        let ping = |received, consumed| Request::Ping(at(received), Some(at(consumed).next));
        let mut lag_report = LagReport::default();
        lag_report.handle_subscribed(at(5));
        assert_eq!(lag_report.ping(), ping(5, 5));
        lag_report.consumed.set_next(at(5).next);
        lag_report.handle_item(&Item::Records(Vec::new()), at(10));
        lag_report.handle_item(&Item::Progress(at(90)), at(90));
        assert_eq!(lag_report.ping(), ping(90, 5));
        lag_report.consumed.set_next(at(10).next);
        assert_eq!(lag_report.ping(), ping(90, 90));
        lag_report.consumed.set_buffered(Some(at(7).next));
        assert_eq!(lag_report.ping(), ping(90, 7));
    }
}
