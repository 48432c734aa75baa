//! The public [`Event`] and [`Message`] types that a stream subscriber returns.

use std::fmt;
use std::sync::OnceLock;

use bytes::Bytes;
use tp_proto::batch::Slot;
use tp_proto::table::Catalog;

use crate::{Encoding, Fields, FieldsError, Position, Row, Timestamp, content};

/// What a [`Subscriber`](crate::Subscriber) returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A message that matches the filters.
    Message(Message),
    /// The replay has ended, and what follows is live. It comes again after each later replay,
    /// such as the one that follows a reconnection.
    CaughtUp,
    /// Some messages are no longer in the log.
    Gap(Gap),
    /// The log is not the one that was being read, so what was built from it should be rebuilt.
    Reset(Reset),
    /// A day has ended. It comes whatever the filters, live and in a replay.
    Roll(Roll),
}

/// The marker between two days. It takes no position.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Roll {
    /// Its number among the stream's rolls, from 1.
    pub number: u64,
    /// The day that it ends, as `2026-01-05` in the schedule's zone. A roll by hand has none,
    /// unless the stream has a kdb+ gateway.
    pub date: Option<String>,
    /// The date under which that day is [listed](crate::Admin::days), for a roll by hand too. A roll
    /// that a repair has put back, or that stands in for a removed one, has none.
    pub day: Option<crate::Date>,
    /// The position of the new day's first message.
    pub next: Position,
    /// When the worker logged it.
    pub time: Timestamp,
}

impl fmt::Display for Roll {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, date, next, time, .. } = self;
        let day = date.as_deref().unwrap_or("the day");
        write!(f, "number {number} ended {day} at {time}; next is position {next}")
    }
}

/// Positions that cannot be delivered. Whether their messages matched the filters is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The first that is missing.
    pub first: Position,
    /// The last that is missing.
    pub last: Position,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "positions {} to {} are no longer in the log", self.first, self.last)
    }
}

/// A change of history, as when the stream's directory is wiped or restored from a backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reset {
    /// Where the subscription continues. Messages already seen from this position on may be gone,
    /// or be different.
    pub next: Position,
    /// Why the subscriber's bookmark does not match the log.
    pub reason: String,
}

impl fmt::Display for Reset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; going on from position {}", self.reason, self.next)
    }
}

/// One message.
///
/// It shares the memory that its batch arrived in, so it costs no allocation, but keeping it keeps
/// that memory, which can be a megabyte or more. Copy out what is to be kept for long.
#[derive(Clone)]
pub struct Message {
    pub(super) batch: Bytes,
    pub(super) slot: Slot,
    pub(super) position: Position,
    pub(super) logged: Timestamp,
    pub(super) tables: Catalog,
    /// If it is a row, the index of its table.
    pub(super) table: Option<u8>,
    /// A row as fields, once its payload has been asked for.
    pub(super) as_fields: OnceLock<Box<[u8]>>,
}

impl Message {
    /// Its position in the stream.
    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    /// The subject that it was published to.
    #[inline]
    pub fn topic(&self) -> &str {
        content::name(self.slot.topic, &self.batch)
    }

    /// The name of its source.
    #[inline]
    pub fn origin(&self) -> &str {
        content::name(self.slot.origin, &self.batch)
    }

    /// Those two, for a binding that has no need to check them again.
    #[doc(hidden)]
    #[inline]
    pub fn topic_and_origin_bytes(&self) -> (&[u8], &[u8]) {
        (self.slot.topic.of(&self.batch), self.slot.origin.of(&self.batch))
    }

    /// Its number within its origin.
    #[inline]
    pub fn id(&self) -> u64 {
        self.slot.id
    }

    /// When its publisher says that it was made.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.slot.time
    }

    /// When the worker logged it. This never runs backwards.
    #[inline]
    pub fn logged(&self) -> Timestamp {
        self.logged
    }

    /// How to read the payload. For a row of a table, that is as fields.
    #[inline]
    pub fn encoding(&self) -> Encoding {
        if self.table.is_some() { Encoding::FIELDS } else { self.slot.encoding }
    }

    /// The payload's bytes, whatever its encoding. A row is encoded as fields for this, so
    /// [`Self::row`] is much quicker.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        if self.table.is_some() {
            self.encode_as_fields()
        } else {
            self.slot.payload.of(&self.batch)
        }
    }

    fn encode_as_fields(&self) -> &[u8] {
        self.as_fields.get_or_init(|| {
            let mut fields = Vec::with_capacity(256);
            self.row().inspect(|row| row.encode_fields(&mut fields));
            fields.into()
        })
    }

    /// The row that it holds, if a table owned its topic when it was stored.
    ///
    /// ```no_run
    /// # fn turnover(message: &tp_client::Message, price: usize, size: usize) -> Option<f64> {
    /// let row = message.row()?;
    /// Some(row.get(price).as_f64()? * row.get(size).as_i64()? as f64)
    /// # }
    /// ```
    #[inline]
    pub fn row(&self) -> Option<Row<'_>> {
        let table = &self.tables.declared().get(usize::from(self.table?))?.table;
        Some(Row::new(table, self.slot.payload.of(&self.batch), self.slot.time))
    }

    /// The payload, if it was published as text and is UTF-8.
    #[inline]
    pub fn text(&self) -> Option<&str> {
        content::text(&self.slot, &self.batch)
    }

    /// Decodes the payload, which must have been published as fields. A row has a field for each
    /// column of its table.
    pub fn fields(&self) -> Result<Fields, FieldsError> {
        self.row().map_or_else(|| content::fields(&self.slot, &self.batch), |it| Ok(it.to_fields()))
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("position", &self.position.get())
            .field("topic", &self.topic())
            .field("origin", &self.origin())
            .field("id", &self.id())
            .field("payload_bytes", &self.payload().len())
            .finish_non_exhaustive()
    }
}
