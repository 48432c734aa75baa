//! The application's side of a stream subscription. It decodes and filters the records that the
//! task has read ahead, returns them as events one at a time, and keeps the bookmark of the last
//! one. It does no I/O.

use std::sync::{Arc, OnceLock};
use std::vec;

use tp_proto::batch::{Selector, Slot};
use tp_proto::days::Between;
use tp_proto::position::{Bookmark, Cursor};
use tp_proto::record::{ENVELOPE_BYTES, Envelope, Kind, Record};
use tp_proto::subject::Filters;
use tp_proto::table::{Catalog, TableFinder};
use tp_proto::wire::{self, Start};

use super::lag_report::Consumed;
use super::snapshot::Snapshot;
use super::tracker::Item;
use crate::error::broken_protocol;
use crate::{Error, Event, Gap, Message, Position, Reset, Roll};

pub(crate) struct EventReader {
    bookmark: Bookmark,
    /// A copy of the bookmark's position, which the task reports to the worker.
    pub(super) consumed: Arc<Consumed>,
    end: Option<Cursor>,
    pub filters: Filters,
    pub between: Option<Between>,
    selector: Selector,
    pub tables: Catalog,
    finder: TableFinder,
    batch: Option<Batch>,
    records: vec::IntoIter<Record>,
    failure: Option<Error>,
    is_paused: bool,
    pub(super) snapshot: Snapshot,
    /// A reset at the very start, with the start that led to it. It is kept here until it has been
    /// given out, since asking again from `bookmark` would not bring it back.
    opening_reset: Option<(Event, Start)>,
}

/// The next thing in a stream, with batches left whole.
#[derive(Debug)]
pub enum Step {
    /// A batch or a roll, and the bookmark just before it.
    Record(Bookmark, Record),
    /// Anything else.
    Event(Event),
}

/// The batch that is being read.
struct Batch {
    first: Position,
    next: Position,
    /// Holds the batch's bytes, and stands for each of its messages in turn.
    message: Message,
}

impl EventReader {
    /// Starts from the first connection's [`Item::Subscribed`], which is at `bookmark`.
    pub(super) fn new(
        start: Start,
        bookmark: Bookmark,
        first: Item,
        consumed: Arc<Consumed>,
    ) -> Self {
        let mut reader = Self {
            bookmark,
            consumed,
            end: None,
            filters: Filters::default(),
            between: None,
            selector: Selector::default(),
            tables: Catalog::default(),
            finder: TableFinder::default(),
            batch: None,
            records: vec::IntoIter::default(),
            failure: None,
            is_paused: false,
            snapshot: Snapshot::new(start),
            opening_reset: None,
        };
        reader.opening_reset = reader.handle_item(first).map(|reset| (reset, start));
        reader
    }

    /// The application's bookmark. One that it started from is kept until it has seen any reset.
    pub fn bookmark(&self) -> Bookmark {
        match self.opening_reset {
            Some((_, Start::Bookmark(given))) => given,
            _ => self.bookmark,
        }
    }

    /// The position from which messages are still to be given out.
    pub fn next_position(&self) -> Position {
        self.bookmark.next()
    }

    /// The bookmark to commit, unless that would hide a reset from the name's next user.
    pub fn bookmark_to_commit(&self) -> Option<Bookmark> {
        (!matches!(self.opening_reset, Some((_, Start::Committed)))).then(|| self.bookmark())
    }

    /// Drops the records that are held, and returns the bookmark and the end to resubscribe with.
    pub fn rewind(&mut self, is_paused: bool) -> (Bookmark, Option<Cursor>) {
        (self.batch, self.records, self.is_paused) = (None, vec::IntoIter::default(), is_paused);
        (self.bookmark, self.end)
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.opening_reset.is_none() && self.end.is_some_and(|end| self.bookmark.cursor >= end)
    }

    /// The next event in the records that are held. A failure is returned again on every call.
    #[inline]
    pub fn poll_event(&mut self) -> Result<Option<Event>, Error> {
        if self.opening_reset.is_some() && !self.is_paused {
            return Ok(self.opening_reset.take().map(|(reset, _)| reset));
        }
        while self.failure.is_none() && !self.is_finished() {
            if let Some(message) = self.poll_message() {
                return Ok(Some(Event::Message(message.clone())));
            }
            if self.failure.is_none() && !self.is_finished() {
                let Some(record) = self.records.next() else { break };
                if let Some(event) = self.handle_record(&record) {
                    return Ok(Some(event));
                }
            }
        }
        self.failure.clone().map_or(Ok(None), Err)
    }

    /// As [`Self::poll_event`], a record at a time.
    pub fn poll_step(&mut self) -> Result<Option<Step>, Error> {
        let is_whole = |it: &&Record| it.envelope().kind != Kind::Hole;
        let next = self.records.as_slice().first().filter(is_whole).cloned();
        if let Some(record) = next.filter(|_| self.opening_reset.is_none()) {
            let before = self.bookmark;
            self.records.next();
            record.envelope().end().inspect(|&end| self.advance(end));
            return Ok(Some(Step::Record(before, record)));
        }
        Ok(self.poll_event()?.map(Step::Event))
    }

    /// The next message of the current batch. After `None`, there is no current batch.
    #[inline]
    pub fn poll_message(&mut self) -> Option<&Message> {
        let reached = loop {
            let Batch { first, next, message } = self.batch.as_mut()?;
            let slot = match self.selector.next(&message.batch, &self.filters) {
                Ok(Some(slot)) => slot,
                Ok(None) => break *next,
                Err(error) => {
                    self.failure = Some(broken_protocol(error));
                    break *first;
                }
            };
            let position = first.plus(slot.offset.into());
            if self.end.is_some_and(|end| position >= end.next) {
                break position.plus(1);
            }
            if self.between.is_some_and(|times| !times.contains(slot.time)) {
                continue;
            }
            if position >= self.bookmark.cursor.next {
                self.bookmark.cursor = Cursor::at(position.plus(1));
                let is_last = slot.payload.end() == message.batch.len();
                self.consumed.set_next(if is_last { *next } else { self.bookmark.cursor.next });
            } else if !self.snapshot.take_backfill(position) {
                continue;
            }
            (message.slot, message.position) = (slot, position);
            if !self.tables.is_empty() {
                message.table = self.finder.find(&self.tables, position, &slot, &message.batch);
                message.as_fields.take();
            }
            return self.batch.as_ref().map(|batch| &batch.message);
        };
        self.advance(Cursor::at(reached));
        self.batch = None;
        None
    }

    /// Starts reading a batch, or returns the event for any other record.
    fn handle_record(&mut self, record: &Record) -> Option<Event> {
        let envelope = *record.envelope();
        self.snapshot.handle_progress(self.bookmark.cursor, envelope.end()?);
        match envelope.kind {
            Kind::Roll => self.pass_roll(record).map(Event::Roll),
            Kind::Hole => {
                self.handle_item(Item::Gap { from: envelope.position, until: envelope.end()? })
            }
            _ => {
                let Envelope { position, logged, .. } = envelope;
                let batch = record.bytes().slice(ENVELOPE_BYTES..);
                let (tables, table, as_fields) = (self.tables.clone(), None, OnceLock::new());
                let slot = Slot::default();
                let message = Message { batch, slot, position, logged, tables, table, as_fields };
                self.batch = Some(Batch { first: position, next: envelope.next(), message });
                self.selector.restart();
                self.finder.restart();
                None
            }
        }
    }

    /// Returns the roll, unless it lies beyond the end.
    fn pass_roll(&mut self, record: &Record) -> Option<Roll> {
        let Envelope { number, position: next, logged: time, .. } = *record.envelope();
        let after = record.envelope().end()?;
        let body = wire::decode::<tp_proto::record::Roll>(record.body());
        let body = body.map_err(|error| self.failure = Some(broken_protocol(error))).ok()?;
        let (day, date) = (body.day(), body.date);
        self.advance(after);
        (self.bookmark.cursor == after).then_some(Roll { number, date, day, next, time })
    }

    /// Takes the next item, once [`Self::poll_event`] has run out, and returns its event if any.
    pub(super) fn handle_item(&mut self, item: Item) -> Option<Event> {
        match item {
            Item::Subscribed { bookmark, filters, tables, reset, end } => {
                self.tables = tables;
                if reset.is_some() {
                    self.snapshot.handle_reset();
                }
                (self.bookmark, self.filters, self.end) = (bookmark, filters, end);
                self.consumed.set_next(bookmark.next());
                return reset.map(|reason| Event::Reset(Reset { next: bookmark.next(), reason }));
            }
            Item::Records(records) => self.records = records.into_iter(),
            Item::Progress(cursor) => self.advance(cursor),
            Item::Conflated(cursor, taken) => {
                self.advance(cursor);
                let _ = taken.send(());
            }
            Item::CaughtUp(cursor) => {
                self.snapshot.handle_caught_up();
                self.advance(cursor);
                return Some(Event::CaughtUp);
            }
            Item::Gap { from, until } => {
                let first = from.max(self.bookmark.next());
                self.advance(until);
                let next = self.bookmark.next();
                return (first < next).then(|| Event::Gap(Gap { first, last: next.minus(1) }));
            }
            Item::End => self.end = Some(self.bookmark.cursor),
            Item::Failed(error) => self.failure = Some(error),
        }
        None
    }

    /// Never passes the end, so that a bookmark taken there misses nothing.
    fn advance(&mut self, cursor: Cursor) {
        self.snapshot.handle_progress(self.bookmark.cursor, cursor);
        self.bookmark.cursor =
            self.bookmark.cursor.max(self.end.map_or(cursor, |end| cursor.min(end)));
        self.consumed.set_next(self.bookmark.next());
    }
}
