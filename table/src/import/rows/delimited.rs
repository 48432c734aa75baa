//! Splits CSV and other delimited text into rows of cells.
//!
//! `csv_core` accepts any input, even with malformed quotes. So it is given one cell at a time, and
//! a cell with malformed quotes makes its row bad.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use encoding_rs::Encoding;

use super::text::Split;
use super::{CellForm, MAX_COLUMNS, Row, Span};
use crate::escape;
use crate::import::Options;
use crate::import::decode::check_row;
use crate::import::error::RowError;

pub(crate) struct Delimited {
    reader: Reader,
    pub dialect: Dialect,
    /// Where `reader` puts cells.
    scratch: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Dialect {
    pub separator: u8,
    has_quotes: bool,
    has_escapes: bool,
    nulls: Vec<String>,
    /// Whether quotes mark text, as they do in an export.
    pub quotes_text: bool,
    /// How many cells a row must have, once the header has been read.
    pub width: Option<usize>,
    /// What to do about a row that has more.
    pub advice_if_wider: String,
    /// For each column, whether the spaces around an unquoted cell are part of it.
    pub keeps_spaces: Vec<bool>,
}

/// `Reader::clone` does not copy the parser's state tables, so build a new one.
impl Clone for Delimited {
    fn clone(&self) -> Self {
        Self::in_dialect(self.dialect.clone())
    }
}

impl Delimited {
    pub fn new(separator: u8, options: &Options) -> Self {
        Self::in_dialect(Dialect {
            separator,
            has_quotes: !options.no_quotes,
            has_escapes: !options.no_escape,
            nulls: options.nulls.clone(),
            quotes_text: false,
            width: None,
            advice_if_wider: "put quotes around a cell that holds the separator".into(),
            keeps_spaces: Vec::new(),
        })
    }

    fn in_dialect(dialect: Dialect) -> Self {
        let reader =
            ReaderBuilder::new().delimiter(dialect.separator).quoting(dialect.has_quotes).build();
        Self { reader, dialect, scratch: Vec::new() }
    }

    pub fn split(
        &mut self,
        input: &[u8],
        is_eof: bool,
        encoding: &'static Encoding,
        row: &mut Row,
    ) -> Split {
        let is_blank = |byte: &u8| matches!(byte, b'\r' | b'\n') || self.is_padding(*byte);
        let blanks = input.iter().take_while(|it| is_blank(it)).count();
        match input[..blanks].iter().rposition(|&it| it != b' ') {
            Some(end) => return Split::Skip(end + 1),
            None if blanks == input.len() => return Split::More,
            None => {}
        }
        let Some((length, mut result)) = self.split_cells(input, is_eof, row) else {
            return Split::More;
        };
        result = check_row(&input[..length], encoding).and(result);
        if result.is_ok() {
            let text = &self.scratch[..row.spans.last().map_or(0, |it| it.text.end)];
            row.text.push_str(str::from_utf8(text).unwrap_or_default());
            let is_blank = |it| it == b'\t' || (it == b' ' && !input[..length].contains(&b'"'));
            if row.text.bytes().all(is_blank) {
                return Split::Skip(length);
            }
            result = self.dialect.finish(row);
        }
        Split::Row(length, result)
    }

    fn is_padding(&self, byte: u8) -> bool {
        byte == b' ' && self.dialect.separator != b' '
    }

    /// Finds the cells of the row at the start of `input`, and returns its length if it is
    /// complete. A quoted cell is marked as text until [`Dialect::finish`].
    fn split_cells(
        &mut self,
        input: &[u8],
        is_eof: bool,
        row: &mut Row,
    ) -> Option<(usize, Result<(), RowError>)> {
        self.scratch.resize(self.scratch.len().max(input.len() + 1), 0);
        self.reader.reset();
        row.clear();
        let (mut read, mut written, mut result) = (0, 0, Ok(()));
        loop {
            let column = row.spans.len();
            let padding = input[read..].iter().take_while(|&&it| self.is_padding(it)).count();
            let is_quoted = self.dialect.has_quotes && input.get(read + padding) == Some(&b'"');
            let is_trimmed = is_quoted || self.dialect.keeps_spaces.get(column) != Some(&true);
            read += if is_trimmed { padding } else { 0 };
            let (rest, out) = (&input[read..], &mut self.scratch[written..]);
            let (is_last, mut raw, mut length) = match self.reader.read_field(rest, out) {
                (ReadFieldResult::Field { record_end }, taken @ 1.., length) => {
                    read += taken;
                    (record_end, &rest[..taken - 1], length)
                }
                (_, taken, length) if is_eof => {
                    read += taken;
                    (true, &rest[..taken], length)
                }
                _ => return None,
            };
            while is_trimmed && let [before @ .., b' '] = raw {
                (raw, length) = (before, length.saturating_sub(1));
            }
            if is_quoted && let Err(why) = check_quotes(raw, &out[..length]) {
                result = result.and(Err(RowError::at(column, why)));
                // The lines that a stray quote has swallowed are rows of their own.
                if let Some(end) = memchr::memchr2(b'\n', b'\r', raw) {
                    return Some((input.len() - rest.len() + end + 1, result));
                }
            }
            if column < MAX_COLUMNS {
                let form = if is_quoted { CellForm::Text } else { CellForm::Any };
                row.spans.push(Span {
                    column,
                    text: written..written + length,
                    form,
                    is_field: true,
                });
                written += length;
            } else {
                result = Err(RowError::new(format_args!("it has over {MAX_COLUMNS} cells")));
            }
            if is_last {
                return Some((read, result));
            }
        }
    }
}

/// A valid quoted cell exceeds its text by the two outer quotes, and by one for each quote within.
fn check_quotes(raw: &[u8], text: &[u8]) -> Result<(), &'static str> {
    let within = memchr::memchr_iter(b'"', text).count();
    if raw.ends_with(b"\"") && raw.len() == text.len() + within + 2 {
        return Ok(());
    }
    Err("its quote is not closed at the end of the cell; double any quote within quotes, or \
         pass --no-quotes if the file does not use them")
}

impl Dialect {
    /// Whether no text stands for null, and quotes do not affect a cell's type.
    pub fn allows_fast_path(&self) -> bool {
        self.has_quotes && self.nulls.is_empty() && !self.quotes_text
    }

    /// Sets each cell's form, and checks the number of cells.
    fn finish(&self, row: &mut Row) -> Result<(), RowError> {
        for span in &mut row.spans {
            let text = row.text.get(span.text.clone()).unwrap_or_default();
            span.form = if self.has_escapes && escape::is_escaped(text) {
                span.text.start += 1;
                CellForm::Text
            } else if span.form == CellForm::Text && self.quotes_text {
                CellForm::Text
            } else if text.is_empty()
                || self.nulls.iter().any(|it| it == text || it == text.trim_matches(' '))
            {
                CellForm::Null
            } else {
                CellForm::Any
            };
        }
        let (Some(width), cells) = (self.width, row.spans.len()) else { return Ok(()) };
        let counts = || format!("the row has {cells} cells, and the header has {width}");
        if cells < width {
            return Err(RowError::at(cells, format_args!("it is missing: {}", counts())));
        }
        if row.spans.drain(width..).any(|it| !it.text.is_empty()) {
            let advice = &self.advice_if_wider;
            let cause = format!("column {} is one too many: {}; {advice}", width + 1, counts());
            return Err(RowError::new(cause));
        }
        Ok(())
    }
}
