//! Gathers rows into calls of `upd`, for a subscriber or for a log.
//!
//! Rows of one table that follow each other share a call, so all rows stay in their order.

use tp_proto::table::{Row, Table};

use super::shape::Shape;
use super::text;
use crate::codec::frame::{self, Call};
use crate::codec::{Kind, write};

/// A call ends once it has this much.
const CALL_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// Each call is a frame, and its data is a table.
    Subscriber,
    /// Each call is a record, and its data is a list of columns.
    Log,
}

pub struct UpdateWriter {
    destination: Destination,
    tables: Vec<Target>,
    /// The index of the table whose rows are held.
    current: usize,
    columns: Vec<Vec<u8>>,
    rows: usize,
    bytes: usize,
    calls: u64,
}

struct Target {
    table: Table,
    shapes: Vec<Shape>,
    /// All of a call that comes before its first column.
    opening: Vec<u8>,
    rows: u64,
}

impl UpdateWriter {
    /// It writes the columns that these tables have now, however many their rows come to have.
    pub fn new(destination: Destination, tables: impl IntoIterator<Item = Table>) -> Self {
        let (all, current, columns, rows, bytes, calls) = Default::default();
        let mut writer = Self { destination, tables: all, current, columns, rows, bytes, calls };
        tables.into_iter().for_each(|it| _ = writer.add_table(it));
        writer
    }

    /// Gives its index.
    pub fn add_table(&mut self, table: Table) -> usize {
        let mut opening = Vec::new();
        write::list(&mut opening, None, 3);
        write::symbol(&mut opening, "upd");
        write::symbol(&mut opening, table.name());
        if self.destination == Destination::Subscriber {
            put_names(&mut opening, &table);
        }
        write::list(&mut opening, None, table.columns().len());
        let shapes = Vec::from_iter(table.columns().iter().map(Shape::of));
        self.columns.resize(self.columns.len().max(shapes.len()), Vec::new());
        self.tables.push(Target { table, shapes, opening, rows: 0 });
        self.tables.len() - 1
    }

    /// The index of a table for which `is_it` holds.
    #[inline]
    pub fn find(&self, is_it: impl Fn(&Table) -> bool) -> Option<usize> {
        let is_current = self.tables.get(self.current).is_some_and(|it| is_it(&it.table));
        if is_current {
            Some(self.current)
        } else {
            self.tables.iter().position(|it| is_it(&it.table))
        }
    }

    /// Adds a row of the table at `index`. Any call that this ends is appended to `out`.
    pub fn push(&mut self, index: usize, row: &Row<'_>, out: &mut Vec<u8>) {
        if index != self.current {
            self.flush(out);
            self.current = index;
        }
        let shapes = self.tables[index].shapes.iter();
        for ((shape, column), cell) in shapes.zip(&mut self.columns).zip(row.cells()) {
            let before = column.len();
            shape.put(column, cell);
            self.bytes += column.len() - before;
        }
        self.rows += 1;
        if self.bytes >= CALL_BYTES {
            self.flush(out);
        }
    }

    /// Appends the call for the rows that it holds, if there are any.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        let Some(target) = self.tables.get_mut(self.current).filter(|_| self.rows > 0) else {
            return;
        };
        let mut put_call = |out: &mut Vec<u8>| {
            out.extend_from_slice(&target.opening);
            for (shape, column) in target.shapes.iter().zip(&mut self.columns) {
                let start = out.len();
                write::list(out, shape.kind(), self.rows);
                out.append(column);
                column.shrink_to(CALL_BYTES);
                if *shape == Shape::Untyped {
                    write::collapse(out, start);
                }
            }
        };
        match self.destination {
            Destination::Subscriber => frame::write(out, Call::Async, put_call),
            Destination::Log => put_call(out),
        }
        target.rows += self.rows as u64;
        (self.rows, self.bytes, self.calls) = (0, 0, self.calls + 1);
    }

    /// How many calls it has appended.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// Each table, with how many of its rows are in those calls.
    pub fn tables(&self) -> impl ExactSizeIterator<Item = (&Table, u64)> {
        self.tables.iter().map(|it| (&it.table, it.rows))
    }
}

fn put_names(out: &mut Vec<u8>, table: &Table) {
    write::table(out);
    write::list(out, Some(Kind::Symbol), table.columns().len());
    table.columns().iter().for_each(|it| text::put_symbol(out, it.name()));
}

/// Appends the table with no rows. r.q keeps its index on `sym` only if it finds the attribute there.
pub fn put_schema(out: &mut Vec<u8>, table: &Table) {
    put_names(out, table);
    write::list(out, None, table.columns().len());
    for column in table.columns() {
        let attribute = if column.name() == "sym" { write::GROUPED } else { 0 };
        write::list_with(out, Shape::of(column).kind(), attribute, 0);
    }
}
