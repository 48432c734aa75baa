//! Checks a publisher's rows against their tables, so that no reader of the log has to.

use std::array::from_fn;

use super::catalog::TableFinder;
use super::quick::{MAX_HOLES, is_row_like};
use super::row::Cells;
use super::row_writer::wrong_topic;
use super::schema::{MAX_TOPIC_COLUMNS, Role};
use super::{Catalog, Cell, Column, Misfit, Table};
use crate::batch::{Encoding, Slot};
use crate::fields::{Value, decode_value};
use crate::position::Position;
use crate::template::{NULL_ELEMENT, push_cell};
use crate::time::Timestamp;

/// Checks one batch after another, keeping its memory.
#[derive(Default)]
pub struct RowChecker {
    finder: TableFinder,
    topic: String,
    /// By topic number, where the topic's values begin in a row that has passed.
    known: Vec<Option<[u32; MAX_HOLES]>>,
}

impl RowChecker {
    /// Gets ready for another batch.
    #[inline]
    pub fn restart(&mut self) {
        self.finder.restart();
        self.known.clear();
    }

    /// Checks that a message is a row, if a table owns its topic.
    #[inline]
    pub fn check(&mut self, catalog: &Catalog, slot: &Slot, batch: &[u8]) -> Result<(), Misfit> {
        let Some(index) = self.finder.find(catalog, Position::LAST, slot, batch) else {
            return Ok(());
        };
        let (table, topic) = (&catalog.declared()[usize::from(index)].table, slot.topic.of(batch));
        if slot.encoding != Encoding::ROW {
            let fault = format_args!(
                "it owns {}, and the message is not a row; a client of release 0.1 cannot publish \
                 rows, so upgrade it",
                String::from_utf8_lossy(topic)
            );
            return Err(Misfit::new(table, fault));
        }
        let (number, bytes, end) =
            (usize::from(slot.topic_number), slot.payload.of(batch), slot.payload.end());
        if let Some(Some(holes)) = self.known.get(number)
            && is_row_like(table, batch, end - bytes.len()..end, holes).is_some()
        {
            return Ok(());
        }
        let holes = self.find_holes(table, topic, bytes)?;
        self.known.resize(self.known.len().max(number + 1), None);
        let is_whole = holes.iter().take(table.0.holes.len()).all(|it| !it.is_empty());
        self.known[number] = is_whole.then(|| from_fn(|it| (end - holes[it].len()) as u32));
        Ok(())
    }

    /// Checks that `bytes` are a row of `table`, whose values make `topic`.
    pub fn check_row(&mut self, table: &Table, topic: &[u8], bytes: &[u8]) -> Result<(), Misfit> {
        self.find_holes(table, topic, bytes).map(drop)
    }

    /// The same. For each of the topic's values that is not null, it gives the row from there on.
    #[inline(never)]
    fn find_holes<'a>(
        &mut self,
        table: &'a Table,
        topic: &[u8],
        bytes: &'a [u8],
    ) -> Result<[&'a [u8]; MAX_TOPIC_COLUMNS], Misfit> {
        let mut cells = Cells::new(table, bytes, Timestamp::default());
        let mut holes = [&[][..]; MAX_TOPIC_COLUMNS];
        for column in table.columns() {
            // The columns that are left are null, and a wide table may have many.
            if cells.is_spent() {
                break;
            }
            let start = cells.next_value();
            match (cells.read(column), column.role) {
                (None, _) => return Err(malformed(table, column, start)),
                (Some(Cell::Null), _) => {}
                (Some(cell), _) if !is_value(column, cell) => {
                    return Err(malformed(table, column, start));
                }
                (_, Role::Topic(hole)) => holes[usize::from(hole) % MAX_TOPIC_COLUMNS] = start,
                _ => {}
            }
        }
        if !cells.is_spent() {
            return Err(Misfit::new(table, "a row has more than the table's columns"));
        }
        self.topic.clear();
        for ((before, index), mut bytes) in table.0.holes.iter().zip(holes) {
            self.topic.push_str(before);
            match Cell::take(&table.columns()[*index].kind, &mut bytes) {
                Some(cell) => _ = push_cell(&mut self.topic, cell),
                None => self.topic.push_str(NULL_ELEMENT),
            }
        }
        if !table.0.tail.is_empty() {
            self.topic.push_str(&table.0.tail);
        }
        match self.topic.as_bytes() == topic {
            true => Ok(holes),
            false => Err(wrong_topic(table, &self.topic, &String::from_utf8_lossy(topic))),
        }
    }
}

/// The length of the column's value that begins `bytes`, if one does.
#[inline(never)]
pub(super) fn value_length(column: &Column, bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    is_value(column, Cell::take(&column.kind, &mut rest)?).then_some(bytes.len() - rest.len())
}

/// Checks what [`Cell::take`] does not. A null is a clear bit, so that each row has one spelling.
#[inline]
fn is_value(column: &Column, cell: Cell<'_>) -> bool {
    let Cell::Any(nested) = cell else { return column.admits(cell) };
    nested.stored().is_some_and(|it| decode_value(it).is_ok_and(|it| !matches!(it, Value::Null)))
}

#[cold]
fn malformed(table: &Table, column: &Column, bytes: &[u8]) -> Misfit {
    let (start, kind) = (bytes[..bytes.len().min(20)].escape_ascii(), column.kind());
    let fault = format_args!("the bytes that begin b\"{start}\" are no value of its type, {kind}");
    Misfit::in_column(table, column.name(), fault)
}
