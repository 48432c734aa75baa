//! The errors of reading a table: those that end the read, and those that affect only one row.

use std::{fmt, io};

/// Why a table cannot be read any further.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read it: {0}")]
    Read(io::Error),
    /// The options do not suit this table.
    #[error("{0}")]
    Usage(String),
    /// The input is not a table, or has an ambiguity that a flag must resolve.
    #[error("{0}")]
    Content(String),
}

/// A row that cannot be converted to a message. The rows after it can still be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRow {
    /// What `line` counts: lines of text, or rows of Parquet or Arrow.
    pub unit: &'static str,
    /// The line on which it begins, counting from 1.
    pub line: u64,
    /// The index and the name of the column at fault.
    pub column: Option<(usize, String)>,
    pub cause: String,
}

impl fmt::Display for BadRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.unit, self.line)?;
        if let Some((index, name)) = &self.column {
            write!(f, ", column {} ({})", index + 1, name.escape_debug())?;
        }
        write!(f, ": {}", self.cause)
    }
}

/// The cause of a bad row, before it is given a line and a column's name.
#[derive(Debug)]
pub(crate) struct RowError {
    pub column: Option<usize>,
    pub cause: String,
}

impl RowError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { column: None, cause: cause.to_string() }
    }

    pub fn at(column: usize, cause: impl fmt::Display) -> Self {
        Self { column: Some(column), ..Self::new(cause) }
    }

    pub fn locate(self, unit: &'static str, line: u64, names: &[String]) -> BadRow {
        let column = self.column.and_then(|index| Some((index, names.get(index)?.clone())));
        BadRow { unit, line, column, cause: self.cause }
    }
}
