//! Defines the [`Catalog`] of a stream's tables, and finds the table that a message belongs to.

use std::sync::Arc;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{Row, Table};
use crate::batch::{Encoding, Entry, Slot};
use crate::position::Position;

/// The most tables in a stream, and the most columns in all of them.
pub const MAX_TABLES: usize = 256;
const MAX_COLUMNS_IN_ALL: usize = 8192;

/// A table, and the position from which the messages on its topics are its rows.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Declared {
    #[n(0)]
    pub table: Table,
    #[n(1)]
    pub since: Position,
    /// How many columns it had then.
    #[n(2)]
    pub first_width: usize,
}

impl Declared {
    pub fn new(table: Table, since: Position) -> Self {
        Self { first_width: table.columns().len(), table, since }
    }
}

/// A stream's tables, of which no two share a name or a topic. Its clones share it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog(Option<Arc<Vec<Declared>>>);

impl Catalog {
    pub fn new(all: Vec<Declared>) -> Result<Self, String> {
        for (index, Declared { table, .. }) in all.iter().enumerate() {
            Self::check_next(all[..index].iter().map(|it| &it.table), table)?;
        }
        Ok(Self((!all.is_empty()).then(|| all.into())))
    }

    /// Checks that a stream which has the `earlier` tables can also have `table`.
    pub fn check_next<'a>(
        earlier: impl IntoIterator<Item = &'a Table>,
        table: &Table,
    ) -> Result<(), String> {
        let (name, mut tables, mut columns) = (table.name(), 1, table.columns().len());
        for other in earlier {
            if other.name() == name {
                return Err(format!("two tables are named {name:?}; rename one"));
            }
            if other.overlaps(table.filter()) {
                return Err(format!(
                    "the tables {:?} and {name:?} would share topics, as {} and {}; give {name:?} \
                     a topic of its own",
                    other.name(),
                    other.topic(),
                    table.topic()
                ));
            }
            (tables, columns) = (tables + 1, columns + other.columns().len());
        }
        (tables <= MAX_TABLES && columns <= MAX_COLUMNS_IN_ALL).then_some(()).ok_or_else(|| {
            format!(
                "a stream has at most {MAX_TABLES} tables, with {MAX_COLUMNS_IN_ALL} columns in \
                 all; move some to another stream"
            )
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn declared(&self) -> &[Declared] {
        self.0.as_ref().map_or(&[], |all| all)
    }

    pub fn tables(&self) -> impl ExactSizeIterator<Item = &Table> {
        self.declared().iter().map(|it| &it.table)
    }

    pub fn get(&self, name: &str) -> Option<&Table> {
        self.tables().find(|it| it.name() == name)
    }

    /// Only the tables that are `wanted`.
    #[must_use]
    pub fn only(&self, wanted: impl Fn(&Table) -> bool) -> Self {
        let all = Vec::from_iter(self.declared().iter().filter(|it| wanted(&it.table)).cloned());
        Self((!all.is_empty()).then(|| all.into()))
    }

    /// The index of the table that owns a topic.
    #[inline]
    pub fn index_of(&self, topic: &[u8]) -> Option<usize> {
        self.declared().iter().position(|it| it.table.owns(topic))
    }

    /// The table that owns a topic.
    #[inline]
    pub fn owner(&self, topic: &[u8]) -> Option<&Table> {
        self.tables().find(|it| it.owns(topic))
    }

    /// A stored message as a row, if it is one.
    pub fn row<'a>(&'a self, position: Position, entry: &Entry<'a>) -> Option<Row<'a>> {
        let Declared { table, since, .. } = &self.declared()[self.index_of(entry.topic)?];
        (entry.encoding == Encoding::ROW && position >= *since)
            .then(|| Row::new(table, entry.payload, entry.time))
    }
}

impl<C> Encode<C> for Catalog {
    fn encode<W: encode::Write>(
        &self,
        out: &mut Encoder<W>,
        context: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        self.declared().encode(out, context)
    }
}

impl<'b, C> Decode<'b, C> for Catalog {
    fn decode(input: &mut Decoder<'b>, context: &mut C) -> Result<Self, decode::Error> {
        Self::new(Vec::decode(input, context)?).map_err(decode::Error::message)
    }
}

/// Finds the tables of one batch's messages, looking each of its topics up once.
#[derive(Default)]
pub struct TableFinder {
    /// By topic number. The outer `None` is a topic that has not been looked up.
    found: Vec<Option<Option<u8>>>,
}

impl TableFinder {
    /// Gets ready for another batch, keeping its memory.
    #[inline]
    pub fn restart(&mut self) {
        self.found.clear();
    }

    /// The index of the table that owned the message's topic at `position`. Tables are declared
    /// between batches, so any position in the batch will do.
    #[inline]
    pub fn find(
        &mut self,
        catalog: &Catalog,
        position: Position,
        slot: &Slot,
        batch: &[u8],
    ) -> Option<u8> {
        let number = usize::from(slot.topic_number);
        if number >= self.found.len() {
            self.found.resize(number + 1, None);
        }
        *self.found[number].get_or_insert_with(|| {
            let index = catalog.index_of(slot.topic.of(batch))?;
            u8::try_from(index).ok().filter(|_| catalog.declared()[index].since <= position)
        })
    }
}
