//! The formats of a stream's archive, which is a folder of Parquet files.
//!
//! A [`Part`] is what was written at once for one day: a file for each table, and a manifest that says
//! which messages they hold. A [`Sorter`] puts a day's messages in order of table, topic and position,
//! a [`TableWriter`] makes one file of them, and [`read_between`] reads a range of times back.

mod part;
mod read;
mod sort;
mod write;

use tp_proto::batch::Encoding;
use tp_proto::time::Timestamp;

pub use self::part::{MESSAGES, Part, PartFile, STATE_FOLDER};
pub use self::read::{Found, Query, read_between};
pub use self::sort::{Sorter, TableKey};
pub use self::write::TableWriter;
use crate::arrow::StoredMessage;
use crate::print::Content;

/// A message on its way to or from the archive, which does not keep its `logged` time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArchivedMessage<'a> {
    pub position: u64,
    pub time: Timestamp,
    pub topic: &'a str,
    pub origin: &'a str,
    pub id: u64,
    pub encoding: Encoding,
    pub payload: &'a [u8],
}

/// A message, and the table that it is a row of.
struct InTable<'a>(&'a ArchivedMessage<'a>, Option<&'a tp_proto::table::Table>);

impl StoredMessage for InTable<'_> {
    fn position(&self) -> u64 {
        self.0.position
    }

    fn time(&self) -> Timestamp {
        self.0.time
    }

    fn topic(&self) -> &str {
        self.0.topic
    }

    fn origin(&self) -> &str {
        self.0.origin
    }

    fn id(&self) -> u64 {
        self.0.id
    }

    fn logged(&self) -> Option<Timestamp> {
        None
    }

    #[inline]
    fn content(&self) -> Content<'_> {
        let Self(ArchivedMessage { time, encoding, payload, .. }, table) = *self;
        let row = table.map(|table| tp_proto::table::Row::new(table, payload, *time));
        row.map_or(Content::Payload(*encoding, payload), Content::Row)
    }
}
