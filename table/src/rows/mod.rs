//! Buffers decoded input and splits it into rows of cells, as CSV or JSON, while counting lines.
//! The buffer holds little more than the longest row.

pub(crate) mod delimited;
pub(crate) mod json;

use std::fmt::Display;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use encoding_rs::Encoding;

use self::delimited::Delimited;
use self::json::Json;
use crate::Error;
use crate::decode::{Source, invalidate_replacements};
use crate::error::{RowError, quote};

pub(crate) const MAX_COLUMNS: usize = 16_384;
const MAX_ROW_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 256 << 10;

/// What a cell's syntax says about its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CellForm {
    Null,
    /// It could be of any type.
    Any,
    /// It is text.
    Text,
    /// It is a JSON string, so text or a time.
    String,
    /// It is a JSON number or boolean.
    Literal,
    /// It is a JSON array or object.
    Nested,
}

#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub column: usize,
    pub text: Range<usize>,
    pub form: CellForm,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell<'a> {
    pub column: usize,
    pub text: &'a str,
    pub form: CellForm,
}

impl Cell<'_> {
    /// An error that quotes this cell, and goes on with `cause`.
    #[cold]
    pub fn error(self, cause: impl Display) -> RowError {
        RowError::at(self.column, format_args!("{} {cause}", quote(self.text)))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Row {
    pub line: u64,
    pub text: String,
    pub spans: Vec<Span>,
}

impl Row {
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.spans.iter().map(|span| self.cell_at(span))
    }

    /// A column that a JSON object lacks is null.
    #[inline]
    pub fn cell(&self, column: usize) -> Cell<'_> {
        let is_it = |span: &&Span| span.column == column;
        let span = self.spans.get(column).filter(is_it).or_else(|| self.spans.iter().find(is_it));
        span.map_or(Cell { column, text: "", form: CellForm::Null }, |span| self.cell_at(span))
    }

    #[inline]
    fn cell_at(&self, span: &Span) -> Cell<'_> {
        let text = self.text.get(span.text.clone()).unwrap_or_default();
        Cell { column: span.column, text, form: span.form }
    }
}

/// What the front of the input holds.
pub(crate) enum Split {
    /// More input is needed.
    More,
    /// This many bytes that are not a row, such as blank lines.
    Skip(usize),
    /// A row of this many bytes.
    Row(usize, Result<(), RowError>),
}

#[derive(Clone)]
pub(crate) enum Syntax {
    Delimited(Box<Delimited>),
    Json(Json),
}

pub(crate) enum Step {
    /// The next row is in [`RowReader::row`]. After an error, only its line number is valid.
    Row(Result<(), RowError>),
    /// The source has no data yet.
    Idle,
    End,
}

/// Input that has been read and not yet split.
pub(crate) struct ReadBuffer {
    source: Source,
    bytes: Vec<u8>,
    unread: Range<usize>,
    pub has_ended: bool,
}

impl ReadBuffer {
    pub fn new(source: Source) -> Self {
        Self { source, bytes: Vec::new(), unread: 0..0, has_ended: false }
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }

    /// Reads more input. Returns false if the source has no data yet.
    pub fn fill(&mut self) -> Result<bool, Error> {
        if self.unread.start > 0 {
            self.bytes.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let room = self.unread.end..self.unread.end + READ_BYTES;
        self.bytes.resize(self.bytes.len().max(room.end), 0);
        match self.source.read(&mut self.bytes[room]) {
            Ok(0) => self.has_ended = true,
            Ok(length) => self.unread.end += length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(Error::Read(error)),
        }
        Ok(true)
    }

    /// Copies the unread bytes into a buffer that never gets any more.
    pub fn preview(&self) -> Self {
        self.with_bytes(self.unread().to_vec())
    }

    /// Like [`Self::preview`], but with invalid UTF-8 replaced. It is only for measuring rows.
    pub fn lossy_preview(&self) -> Self {
        self.with_bytes(String::from_utf8_lossy(self.unread()).into_owned().into())
    }

    fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self { source: Box::new(NoMoreInput), unread: 0..bytes.len(), bytes, ..*self }
    }
}

struct NoMoreInput;

impl Read for NoMoreInput {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}

pub(crate) struct RowReader {
    buffer: ReadBuffer,
    pub syntax: Syntax,
    pub encoding: &'static Encoding,
    /// The names of the columns. For JSON, the list grows as new keys are seen.
    pub names: Vec<String>,
    pub row: Row,
    /// Where the row is in the buffer.
    raw: Range<usize>,
    pub line: u64,
    /// Whether the last byte was a carriage return, with which a line feed makes one line end.
    is_after_return: bool,
}

impl RowReader {
    pub fn new(buffer: ReadBuffer, syntax: Syntax, encoding: &'static Encoding) -> Self {
        let (names, row) = Default::default();
        Self { buffer, syntax, encoding, names, row, raw: 0..0, line: 1, is_after_return: false }
    }

    /// Returns a reader of the buffered rows, without consuming them from this one.
    pub fn preview(&self) -> Self {
        let (buffer, syntax, names) =
            (self.buffer.preview(), self.syntax.clone(), self.names.clone());
        Self { buffer, syntax, names, row: Row::default(), raw: 0..0, ..*self }
    }

    /// The row as it was written.
    pub fn raw(&self) -> &[u8] {
        &self.buffer.bytes[self.raw.clone()]
    }

    /// Skips the buffered input before `line`, whatever it holds.
    pub fn skip_to(&mut self, line: u64) {
        while self.line < line && !self.buffer.unread.is_empty() {
            self.consume(1);
        }
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        self.buffer.unread()
    }

    /// Consumes a one-line row that the caller has parsed, and returns its line number.
    #[inline]
    pub fn pass_line(&mut self, length: usize) -> u64 {
        self.raw = self.buffer.unread.start..self.buffer.unread.start + length;
        (self.buffer.unread.start, self.is_after_return) = (self.raw.end, false);
        self.line += 1;
        self.line - 1
    }

    pub fn next(&mut self) -> Result<Step, Error> {
        loop {
            self.row.line = self.line;
            match self.split()? {
                Split::Skip(length) => self.consume(length),
                Split::Row(length, result) => {
                    let unread = self.buffer.unread();
                    let length = length
                        + usize::from(unread[length.saturating_sub(1)..].starts_with(b"\r\n"));
                    self.consume(length);
                    if result.is_err() {
                        let raw = &mut self.buffer.bytes[self.raw.clone()];
                        invalidate_replacements(raw, self.encoding);
                    }
                    return Ok(Step::Row(result));
                }
                Split::More if self.buffer.has_ended => return Ok(Step::End),
                Split::More if self.read_more()? => {}
                Split::More => return Ok(Step::Idle),
            }
        }
    }

    fn split(&mut self) -> Result<Split, Error> {
        let Self { buffer, syntax, encoding, names, row, line, .. } = self;
        match syntax {
            Syntax::Delimited(syntax) => {
                Ok(syntax.split(buffer.unread(), buffer.has_ended, encoding, row))
            }
            Syntax::Json(syntax) => syntax
                .split(buffer.unread(), buffer.has_ended, encoding, names, row)
                .map_err(|cause| Error::Content(format!("line {line}: {cause}"))),
        }
    }

    /// A row is split from its start after each read. To keep that linear, a long row's buffered
    /// part is doubled before the next try.
    fn read_more(&mut self) -> Result<bool, Error> {
        let held = self.buffer.unread.len();
        if held > MAX_ROW_BYTES {
            return Err(Error::Content(format!(
                "line {}: the row is over 16 MiB; look for a quote that is never closed",
                self.line
            )));
        }
        let wanted = if held < READ_BYTES { held } else { (2 * held).min(MAX_ROW_BYTES) };
        while self.buffer.unread.len() <= wanted && !self.buffer.has_ended && self.buffer.fill()? {}
        Ok(self.buffer.unread.len() > held || self.buffer.has_ended)
    }

    fn consume(&mut self, length: usize) {
        self.raw = self.buffer.unread.start..self.buffer.unread.start + length;
        self.buffer.unread.start += length;
        let raw = &self.buffer.bytes[self.raw.clone()];
        for at in memchr::memchr2_iter(b'\n', b'\r', raw) {
            let follows_return = if at == 0 { self.is_after_return } else { raw[at - 1] == b'\r' };
            self.line += u64::from(raw[at] == b'\r' || !follows_return);
        }
        self.is_after_return = raw.last() == Some(&b'\r');
    }
}
