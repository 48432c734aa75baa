//! Checks a publisher's rows against their tables, so that no reader of the log has to.

use super::catalog::TableFinder;
use super::row::Cells;
use super::row_writer::wrong_topic;
use super::schema::{MAX_TOPIC_COLUMNS, Role};
use super::{Catalog, Cell, Column, Misfit, Table};
use crate::batch::{Encoding, Slot};
use crate::fields::{Value, decode_value};
use crate::position::Position;
use crate::template::push_cell;
use crate::time::Timestamp;

/// Checks one batch after another, keeping its memory.
#[derive(Default)]
pub struct RowChecker {
    finder: TableFinder,
    topic: String,
}

impl RowChecker {
    /// Gets ready for another batch.
    #[inline]
    pub fn restart(&mut self) {
        self.finder.restart();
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
        self.check_row(table, topic, slot.payload.of(batch))
    }

    /// Checks that `bytes` are a row of `table`, whose values make `topic`.
    #[inline]
    pub fn check_row(&mut self, table: &Table, topic: &[u8], bytes: &[u8]) -> Result<(), Misfit> {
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
                (Some(Cell::Any(nested)), _) if !is_value(nested.stored()) => {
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
            Cell::take(&table.columns()[*index].kind, &mut bytes)
                .map(|it| push_cell(&mut self.topic, it));
        }
        if !table.0.tail.is_empty() {
            self.topic.push_str(&table.0.tail);
        }
        match self.topic.as_bytes() == topic {
            true => Ok(()),
            false => Err(wrong_topic(table, &self.topic, &String::from_utf8_lossy(topic))),
        }
    }
}

/// A null is a clear bit, so that each row has one spelling.
fn is_value(cbor: Option<&[u8]>) -> bool {
    cbor.is_some_and(|it| decode_value(it).is_ok_and(|value| !matches!(value, Value::Null)))
}

#[cold]
fn malformed(table: &Table, column: &Column, bytes: &[u8]) -> Misfit {
    let (start, kind) = (bytes[..bytes.len().min(20)].escape_ascii(), column.kind());
    let fault = format_args!("the bytes that begin b\"{start}\" are no value of its type, {kind}");
    Misfit::in_column(table, column.name(), fault)
}
