//! The rows of a file as cells, whether it is CSV, JSON, or Arrow batches.

pub(crate) mod batches;
pub(crate) mod buffer;
pub(crate) mod delimited;
pub(crate) mod json;
pub(crate) mod non_data;
mod parquet;
pub(crate) mod text;

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use tp_proto::fields::Value;

use self::batches::Batches;
use self::text::TextRows;
use super::Error;
use super::error::RowError;
use crate::cell::{is_q_null, quote};
use crate::number::{self, DecimalMark, Number};
use crate::time::{TimeError, TimeParser};

pub(crate) const MAX_COLUMNS: usize = 16_384;

/// What a cell's syntax says about its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellForm {
    Null,
    /// It could be of any type.
    Any,
    /// It is text.
    Text,
    /// It is a JSON or Arrow string, so text or a time.
    String,
    /// It is a JSON number or boolean, or an Arrow value.
    Literal,
    /// It is a JSON array or object.
    Nested,
}

#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub column: usize,
    pub text: Range<usize>,
    pub form: CellForm,
    /// False for a value that a JSON path has fetched only for the header.
    pub is_field: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell<'a> {
    pub column: usize,
    pub text: &'a str,
    pub form: CellForm,
    /// Its value, if the file has types of its own and this is not text.
    pub value: Option<&'a Value>,
}

impl Cell<'_> {
    /// A literal always has a decimal point, whatever mark the rest of the table uses.
    #[inline]
    pub fn number(self, decimal: DecimalMark) -> Option<Number> {
        let decimal = if self.form == CellForm::Literal { DecimalMark::Point } else { decimal };
        number::parse(self.text, decimal)
    }

    #[inline]
    pub fn is_q_null(self) -> bool {
        self.form == CellForm::Any && is_q_null(self.text)
    }

    /// An error that quotes this cell, and goes on with `cause`.
    #[cold]
    pub fn error(self, cause: impl Display) -> RowError {
        RowError::at(self.column, format_args!("{} {cause}", quote(self.text)))
    }

    #[cold]
    pub fn time_error(self, parser: &TimeParser, error: TimeError) -> RowError {
        self.error(parser.explain(self.text, error))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Row {
    pub line: u64,
    pub text: String,
    pub spans: Vec<Span>,
    /// By column. It is empty for a file of text.
    pub values: Vec<Option<Value>>,
}

impl Row {
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> + Clone {
        self.spans.iter().map(|span| self.cell_at(span))
    }

    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = Cell<'_>> + Clone {
        self.spans.iter().filter(|it| it.is_field).map(|span| self.cell_at(span))
    }

    /// A column that a JSON object lacks is null.
    #[inline]
    pub fn cell(&self, column: usize) -> Cell<'_> {
        let is_it = |span: &&Span| span.column == column;
        let span = self.spans.get(column).filter(is_it).or_else(|| self.spans.iter().find(is_it));
        let null = Cell { column, text: "", form: CellForm::Null, value: None };
        span.map_or(null, |span| self.cell_at(span))
    }

    #[inline]
    fn cell_at(&self, span: &Span) -> Cell<'_> {
        let text = self.text.get(span.text.clone()).unwrap_or_default();
        let value = self.values.get(span.column).and_then(Option::as_ref);
        Cell { column: span.column, text, form: span.form, value }
    }

    fn clear(&mut self) {
        self.text.clear();
        self.spans.clear();
        self.values.clear();
    }

    fn push(&mut self, column: usize, text: &str, form: CellForm, is_field: bool) {
        let start = self.text.len();
        self.text.push_str(text);
        self.spans.push(Span { column, text: start..self.text.len(), form, is_field });
    }
}

pub(crate) enum Step {
    /// The next row has been read. After an error, only its line number is valid.
    Row(Result<(), RowError>),
    /// The source has no data yet.
    Idle,
    End,
}

pub(crate) enum Rows {
    Text(Box<TextRows>),
    Batches(Box<Batches>),
}

impl Rows {
    pub fn next(&mut self) -> Result<Step, Error> {
        match self {
            Self::Text(rows) => rows.next(),
            Self::Batches(rows) => rows.next(),
        }
    }

    pub fn row(&self) -> &Row {
        match self {
            Self::Text(rows) => &rows.row,
            Self::Batches(rows) => &rows.row,
        }
    }

    /// For JSON, the list grows as new keys are seen.
    pub fn names(&self) -> &[String] {
        match self {
            Self::Text(rows) => &rows.names,
            Self::Batches(rows) => &rows.names,
        }
    }

    /// The last row as it was written, or as JSON if the file is not text.
    pub fn raw(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Text(rows) => without_line_end(rows.raw()).into(),
            Self::Batches(rows) => rows.to_json().into(),
        }
    }

    /// What [`Row::line`] counts.
    pub fn unit(&self) -> &'static str {
        if let Self::Text(_) = self { "line" } else { "row" }
    }
}

pub(crate) fn without_line_end(raw: &[u8]) -> &[u8] {
    let raw = raw.strip_suffix(b"\n").unwrap_or(raw);
    raw.strip_suffix(b"\r").unwrap_or(raw)
}
