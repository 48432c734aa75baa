//! The application's side of a subscription: turns items into events, one at a time, and keeps the
//! place of the last one given out. There is no I/O here.

use std::vec;

use bytes::Bytes;
use tp_proto::batch::Selector;
use tp_proto::position::{Bookmark, Cursor};
use tp_proto::record::{ENVELOPE_BYTES, Envelope, Record};
use tp_proto::subject::Filters;

use super::tracker::Item;
use crate::error::broken_protocol;
use crate::{Error, Event, Gap, Message, Reset};

pub(super) struct Feed {
    place: Bookmark,
    end: Option<Cursor>,
    filters: Filters,
    selector: Selector,
    batch: Option<(Envelope, Bytes)>,
    records: vec::IntoIter<Record>,
    failure: Option<Error>,
}

impl Feed {
    pub fn new(place: Bookmark) -> Self {
        Self {
            place,
            end: None,
            filters: Filters::default(),
            selector: Selector::default(),
            batch: None,
            records: vec::IntoIter::default(),
            failure: None,
        }
    }

    pub fn place(&self) -> Bookmark {
        self.place
    }

    pub fn is_finished(&self) -> bool {
        self.end.is_some_and(|end| self.place.cursor >= end)
    }

    /// The next message of the records in hand. A failure is given again on every call.
    #[inline]
    pub fn poll_message(&mut self) -> Result<Option<Message>, Error> {
        while self.failure.is_none() && !self.is_finished() {
            let Some((envelope, batch)) = &self.batch else {
                let Some(record) = self.records.next() else { break };
                self.batch = Some((*record.envelope(), record.bytes().slice(ENVELOPE_BYTES..)));
                self.selector.restart();
                continue;
            };
            match self.selector.next(batch, &self.filters) {
                Ok(Some(slot)) => {
                    let position = envelope.position.plus(slot.offset.into());
                    if self.end.is_some_and(|end| position >= end.next) {
                        self.advance(Cursor::at(position.plus(1)));
                    } else if position >= self.place.cursor.next {
                        self.place.cursor = Cursor::at(position.plus(1));
                        let (batch, logged) = (batch.clone(), envelope.logged);
                        return Ok(Some(Message { batch, slot, position, logged }));
                    }
                }
                Ok(None) => {
                    self.advance(Cursor::at(envelope.next()));
                    self.batch = None;
                }
                Err(error) => self.failure = Some(broken_protocol(error)),
            }
        }
        self.failure.clone().map_or(Ok(None), Err)
    }

    /// Takes the next item, once [`Self::poll_message`] has run out, and gives its event if any.
    pub fn handle_item(&mut self, item: Item) -> Option<Event> {
        match item {
            Item::Joined { place, filters, reset, end } => {
                (self.place, self.filters, self.end) = (place, filters, end);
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
            Item::Failed(error) => self.failure = Some(error),
        }
        None
    }

    /// Never passes the end, so that a bookmark taken there misses nothing.
    fn advance(&mut self, cursor: Cursor) {
        self.place.cursor = self.place.cursor.max(self.end.map_or(cursor, |end| cursor.min(end)));
    }
}
