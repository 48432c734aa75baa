//! Reads the cells of a stored row without copying them.

use std::{cell, fmt};

use super::schema::Role;
use super::{Cell, Column, Table};
use crate::fields::{Fields, Writer};
use crate::time::Timestamp;

/// How many columns share a byte that says which of them are null.
pub(super) const GROUP: usize = 8;

/// One row of a table, borrowed from its message.
#[derive(Clone)]
pub struct Row<'a> {
    table: &'a Table,
    bytes: &'a [u8],
    /// Where the last `get` ended, so that taking the columns in order reads the row once.
    rest: cell::Cell<Cells<'a>>,
}

/// The cells of a [`Row`], one for each column.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    columns: &'a [Column],
    input: &'a [u8],
    /// The bits that are left of this group's byte, below a bit that marks their end.
    present: u32,
    time: Timestamp,
}

impl<'a> Row<'a> {
    #[doc(hidden)]
    #[inline]
    pub fn new(table: &'a Table, bytes: &'a [u8], time: Timestamp) -> Self {
        Self { table, bytes, rest: Cells::new(table, bytes, time).into() }
    }

    /// Its table, with any columns that have been added since it was stored.
    #[inline]
    pub fn table(&self) -> &'a Table {
        self.table
    }

    #[doc(hidden)]
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[doc(hidden)]
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.rest.get().time
    }

    /// Whether the header's time is the value of one of its columns.
    #[doc(hidden)]
    #[inline]
    pub fn has_time(&self) -> bool {
        let index = self.table.columns().iter().position(|it| it.role == Role::Time);
        index.is_some_and(|it| !matches!(self.get(it), Cell::Null))
    }

    /// The cell of the column at `index`, or null if there is no such column.
    #[inline]
    pub fn get(&self, index: usize) -> Cell<'a> {
        let mut rest = self.rest.get();
        let passed = self.table.columns().len() - rest.len();
        let skip = index.checked_sub(passed).unwrap_or_else(|| {
            rest = self.cells();
            index
        });
        let cell = rest.nth(skip).unwrap_or(Cell::Null);
        self.rest.set(rest);
        cell
    }

    /// Every column's cell, in order.
    #[inline]
    pub fn cells(&self) -> Cells<'a> {
        Cells::new(self.table, self.bytes, self.time())
    }

    /// Copies it, with a field for every column.
    pub fn to_fields(&self) -> Fields {
        self.named().map(|(name, cell)| (name.to_owned(), cell.to_value())).collect()
    }

    /// Appends it as the CBOR of [`Self::to_fields`].
    #[doc(hidden)]
    pub fn encode_fields(&self, out: &mut Vec<u8>) {
        let mut writer = Writer::new(out, self.table.columns().len());
        for (name, cell) in self.named() {
            writer.text(name);
            // No type of column lets a value be nested too deeply.
            let _ = cell.write(&mut writer);
        }
    }

    fn named(&self) -> impl Iterator<Item = (&'a str, Cell<'a>)> + use<'a> {
        self.table.columns().iter().map(Column::name).zip(self.cells())
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.named()).finish()
    }
}

impl<'a> Cells<'a> {
    #[inline]
    pub(super) fn new(table: &'a Table, input: &'a [u8], time: Timestamp) -> Self {
        Self { columns: table.columns(), input, present: 1, time }
    }

    /// The next cell, which is of `column`. It is `None` if the bytes are no value of that type.
    #[inline(always)]
    pub(super) fn read(&mut self, column: &'a Column) -> Option<Cell<'a>> {
        if self.present == 1 {
            self.present = u32::from(*self.input.split_off_first().unwrap_or(&0)) | 1 << GROUP;
        }
        let is_present = self.present & 1 == 1;
        self.present >>= 1;
        match column.role {
            _ if !is_present => Some(Cell::Null),
            Role::Time => Some(Cell::Timestamp(self.time)),
            _ => Cell::take(&column.kind, &mut self.input),
        }
    }

    /// The bytes from the next cell's value on.
    #[inline(always)]
    pub(super) fn next_value(&self) -> &'a [u8] {
        self.input.get(usize::from(self.present == 1)..).unwrap_or_default()
    }

    /// Whether the row has no byte and no bit beyond the cells taken.
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.input.is_empty() && self.present.is_power_of_two()
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Cell<'a>> {
        let column = self.columns.split_off_first()?;
        // The worker has checked every stored row.
        Some(self.read(column).unwrap_or(Cell::Null))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.columns.len(), Some(self.columns.len()))
    }
}

impl ExactSizeIterator for Cells<'_> {}

impl fmt::Debug for Cells<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}
