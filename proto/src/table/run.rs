//! Decodes many rows of one table a column at a time, which is several times as quick as reading
//! them a row at a time, since each loop handles one type.

use super::row::GROUP;
use super::schema::Role;
use super::{Cell, Column, ColumnType};
use crate::time::Timestamp;

/// Copies of some rows, which are pushed, then read by columns in order, and then cleared.
#[derive(Default)]
pub struct RowRun {
    bytes: Vec<u8>,
    rows: Vec<Place>,
    columns_read: usize,
    /// The bits that every row's byte for the present group has.
    common: u8,
}

struct Place {
    at: u32,
    end: u32,
    present: u8,
    time: Timestamp,
}

impl RowRun {
    /// Whether it has as much as stays in the processor's cache.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.len() >= 4096 || self.bytes.len() >= 256 << 10
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline]
    pub fn push(&mut self, row: &[u8], time: Timestamp) {
        let at = self.bytes.len() as u32;
        self.bytes.extend_from_slice(row);
        self.rows.push(Place { at, end: self.bytes.len() as u32, present: 0, time });
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.rows.clear();
        self.columns_read = 0;
    }

    /// Visits the cells of the next column, which is `column`, as values of `kind`. That is its type
    /// or one with the same bytes. If it is a constant, no loop has to look at it.
    #[inline(always)]
    pub fn read<'a>(
        &'a mut self,
        column: &Column,
        kind: &'a ColumnType,
        mut visit: impl FnMut(Cell<'a>),
    ) {
        let bit = self.next_bit();
        let Self { bytes, rows, .. } = self;
        if column.role == Role::Time {
            return rows.iter().for_each(|it| {
                visit(if it.present & bit == 0 { Cell::Null } else { it.time.into() })
            });
        }
        for row in rows {
            let mut input = bytes.get(row.at as usize..row.end as usize).unwrap_or_default();
            let cell = if row.present & bit == 0 { None } else { Cell::take(kind, &mut input) };
            row.at = row.end - input.len() as u32;
            visit(cell.unwrap_or(Cell::Null));
        }
    }

    /// For the column that was last read, whether each row has a value. It is `None` if all do.
    pub fn presence(&self) -> Option<impl Iterator<Item = bool>> {
        let bit = 1 << (self.columns_read.wrapping_sub(1) % GROUP);
        (self.common & bit == 0).then(|| self.rows.iter().map(move |it| it.present & bit != 0))
    }

    fn next_bit(&mut self) -> u8 {
        let bit = self.columns_read % GROUP;
        self.columns_read += 1;
        if bit == 0 {
            self.common = u8::MAX;
            for row in &mut self.rows {
                let byte = self.bytes.get(row.at as usize).filter(|_| row.at < row.end);
                (row.present, row.at) = byte.map_or((0, row.at), |it| (*it, row.at + 1));
                self.common &= row.present;
            }
        }
        1 << bit
    }
}
