//! Reads a simple CSV row whose columns are in its table's order, as that row is being encoded.

use tp_proto::table::{Cell, CellSource};
use tp_proto::time::Timestamp;

use super::fast_path::{FastPath, text};

pub(crate) struct CsvCells<'a> {
    fast_path: &'a mut FastPath,
    /// For each column of the table, the file's.
    sources: &'a [Option<usize>],
    input: &'a [u8],
    /// The file's column that is next, and where it begins.
    column: usize,
    pub at: usize,
    has_value: bool,
}

impl<'a> CsvCells<'a> {
    #[inline(always)]
    pub fn new(fast_path: &'a mut FastPath, sources: &'a [Option<usize>], input: &'a [u8]) -> Self {
        Self { fast_path, sources, input, column: 0, at: 0, has_value: false }
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        self.input.get(self.at..).unwrap_or_default()
    }

    /// Passes the cell that held a value, given its length.
    #[inline(always)]
    fn pass<T>(&mut self, (value, length): (T, usize)) -> Option<T> {
        self.has_value |= self.fast_path.is_data(self.column, length);
        self.at += length;
        self.at += self.fast_path.delimiter(self.column, self.rest())?;
        self.column += 1;
        Some(value)
    }
}

impl CellSource for CsvCells<'_> {
    #[inline(always)]
    fn is_null(&mut self, column: usize) -> Option<bool> {
        if self.sources.get(column)?.is_none() {
            return Some(true);
        }
        if !self.fast_path.is_empty(self.rest())? {
            return Some(false);
        }
        // A line that has no value is no row.
        self.pass((true, 0)).filter(|_| self.has_value || self.column < self.fast_path.width())
    }

    #[inline]
    fn cell(&mut self, _: usize) -> Option<Cell<'_>> {
        let parsed = self.fast_path.parse(self.column, self.rest())?;
        self.pass(parsed)
    }

    #[inline(always)]
    fn int(&mut self, _: usize) -> Option<i64> {
        self.pass(self.fast_path.number(self.rest())?)?.int()
    }

    #[inline(always)]
    fn float(&mut self, _: usize) -> Option<f64> {
        Some(self.pass(self.fast_path.number(self.rest())?)?.float())
    }

    #[inline(always)]
    fn decimal(&mut self, _: usize) -> Option<(i64, u8)> {
        Some(self.pass(self.fast_path.number(self.rest())?)?.units_and_scale())
    }

    #[inline(always)]
    fn timestamp(&mut self, _: usize) -> Option<Timestamp> {
        let parsed = self.fast_path.time(self.column, self.rest())?;
        self.pass(parsed)
    }

    #[inline(always)]
    fn text(&mut self, _: usize) -> Option<(&[u8], usize)> {
        let rest = self.rest();
        let text = self.pass(text(rest, self.fast_path.separator)?)?;
        Some((rest.get(text.start..)?, text.len()))
    }
}
