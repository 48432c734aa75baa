//! The application's side of a subscription: turns items into events, one at a time, and keeps the
//! place of the last one given out. There is no I/O here.

use std::sync::Arc;
use std::vec;

use tp_proto::batch::{Selector, Slot};
use tp_proto::position::{Bookmark, Cursor};
use tp_proto::record::{ENVELOPE_BYTES, Envelope, Kind, Record};
use tp_proto::subject::Filters;
use tp_proto::wire::{self, Start};

use super::progress::Taken;
use super::tracker::Item;
use crate::error::broken_protocol;
use crate::{Error, Event, Gap, Message, Position, Reset, Roll};

pub(super) struct Feed {
    place: Bookmark,
    /// Follows `place`, for the task to report.
    pub taken: Arc<Taken>,
    end: Option<Cursor>,
    filters: Filters,
    selector: Selector,
    batch: Option<Batch>,
    records: vec::IntoIter<Record>,
    failure: Option<Error>,
    is_paused: bool,
    /// A reset at the very start, with the start that led to it. It is kept here until it has been
    /// given out, since asking again from `place` would not bring it back.
    opening_reset: Option<(Event, Start)>,
}

/// What comes next in a stream, with no batch taken apart.
#[derive(Debug)]
pub enum Step {
    /// A batch or a roll, and the place before it.
    Record(Bookmark, Record),
    /// Anything else.
    Event(Event),
}

/// The batch in hand.
struct Batch {
    first: Position,
    next: Position,
    /// Holds the batch's bytes, and stands for each of its messages in turn.
    message: Message,
}

impl Feed {
    /// Begins with the first connection's [`Item::Joined`], whose place is `place`.
    pub fn new(start: Start, place: Bookmark, joined: Item, taken: Arc<Taken>) -> Self {
        let mut feed = Self {
            place,
            taken,
            end: None,
            filters: Filters::default(),
            selector: Selector::default(),
            batch: None,
            records: vec::IntoIter::default(),
            failure: None,
            is_paused: false,
            opening_reset: None,
        };
        feed.opening_reset = feed.handle_item(joined).map(|reset| (reset, start));
        feed
    }

    /// The application's place. A bookmark that it gave stands until it has seen any reset.
    pub fn place(&self) -> Bookmark {
        match self.opening_reset {
            Some((_, Start::Bookmark(given))) => given,
            _ => self.place,
        }
    }

    /// The position from which messages are still to be given out.
    pub fn next_position(&self) -> Position {
        self.place.next()
    }

    /// The place to store under a name, unless that would hide a reset from the name's next user.
    pub fn place_to_commit(&self) -> Option<Bookmark> {
        (!matches!(self.opening_reset, Some((_, Start::Committed)))).then(|| self.place())
    }

    /// Drops the records in hand, and gives the place and the end to ask for them again with.
    pub fn rewind(&mut self, is_paused: bool) -> (Bookmark, Option<Cursor>) {
        (self.batch, self.records, self.is_paused) = (None, vec::IntoIter::default(), is_paused);
        (self.place, self.end)
    }

    pub fn is_finished(&self) -> bool {
        self.opening_reset.is_none() && self.end.is_some_and(|end| self.place.cursor >= end)
    }

    /// The next event of the records in hand. A failure is given again on every call.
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
            let before = self.place;
            self.records.next();
            record.envelope().end().inspect(|&end| self.advance(end));
            return Ok(Some(Step::Record(before, record)));
        }
        Ok(self.poll_event()?.map(Step::Event))
    }

    /// The next message of the batch in hand. After `None`, there is no batch in hand.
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
            if position >= self.place.cursor.next {
                self.place.cursor = Cursor::at(position.plus(1));
                let is_last = slot.payload.end() == message.batch.len();
                self.taken.set_next(if is_last { *next } else { self.place.cursor.next });
                (message.slot, message.position) = (slot, position);
                return self.batch.as_ref().map(|batch| &batch.message);
            }
        };
        self.advance(Cursor::at(reached));
        self.batch = None;
        None
    }

    /// Takes up a batch, or gives the event that another record stands for.
    fn handle_record(&mut self, record: &Record) -> Option<Event> {
        let envelope = *record.envelope();
        match envelope.kind {
            Kind::Roll => self.pass_roll(record).map(Event::Roll),
            Kind::Hole => {
                self.handle_item(Item::Gap { from: envelope.position, until: envelope.end()? })
            }
            _ => {
                let Envelope { position, logged, .. } = envelope;
                let batch = record.bytes().slice(ENVELOPE_BYTES..);
                let message = Message { batch, slot: Slot::default(), position, logged };
                self.batch = Some(Batch { first: position, next: envelope.next(), message });
                self.selector.restart();
                None
            }
        }
    }

    /// Gives the roll, unless it lies beyond the end.
    fn pass_roll(&mut self, record: &Record) -> Option<Roll> {
        let Envelope { number, position: next, logged: time, .. } = *record.envelope();
        let after = record.envelope().end()?;
        match wire::decode::<tp_proto::record::Roll>(record.body()) {
            Ok(body) => {
                self.advance(after);
                (self.place.cursor == after).then_some(Roll { number, date: body.date, next, time })
            }
            Err(error) => {
                self.failure = Some(broken_protocol(error));
                None
            }
        }
    }

    /// Takes the next item, once [`Self::poll_event`] has run out, and gives its event if any.
    pub fn handle_item(&mut self, item: Item) -> Option<Event> {
        match item {
            Item::Joined { place, filters, reset, end } => {
                (self.place, self.filters, self.end) = (place, filters, end);
                self.taken.set_next(place.next());
                return reset.map(|reason| Event::Reset(Reset { next: place.next(), reason }));
            }
            Item::Records(records) => self.records = records.into_iter(),
            Item::Progress(cursor) => self.advance(cursor),
            Item::CaughtUp(cursor) => {
                self.advance(cursor);
                return Some(Event::CaughtUp);
            }
            Item::Gap { from, until } => {
                let first = from.max(self.place.next());
                self.advance(until);
                let next = self.place.next();
                return (first < next).then(|| Event::Gap(Gap { first, last: next.minus(1) }));
            }
            Item::End => self.end = Some(self.place.cursor),
            Item::Failed(error) => self.failure = Some(error),
        }
        None
    }

    /// Never passes the end, so that a bookmark taken there misses nothing.
    fn advance(&mut self, cursor: Cursor) {
        self.place.cursor = self.place.cursor.max(self.end.map_or(cursor, |end| cursor.min(end)));
        self.taken.set_next(self.place.next());
    }
}
