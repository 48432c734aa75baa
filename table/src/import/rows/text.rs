//! Splits CSV or JSON into rows of cells, while counting lines and leaving out those that are no data.

use std::ops::Range;

use encoding_rs::Encoding;

use super::buffer::{READ_BYTES, ReadBuffer};
use super::delimited::Delimited;
use super::json::Json;
use super::non_data::{LeftOut, MAX_TRAILER_LINES, NonData};
use super::{Row, Step};
use crate::import::Error;
use crate::import::decode::{BYTE_ORDER_MARK, invalidate_replacements};
use crate::import::error::RowError;
use crate::json;

const MAX_ROW_BYTES: usize = 16 << 20;

/// What the front of the input holds.
pub(crate) enum Split {
    /// More input is needed.
    More,
    /// This many bytes that are not a row, such as blank lines.
    Skip(usize),
    /// A row of this many bytes.
    Row(usize, Result<(), RowError>),
    /// One of the rows in a JSON value of this many bytes, which has more.
    Part(usize, Result<(), RowError>),
    /// A JSON value of this many bytes that has nothing at `--row`.
    NoRow(usize),
}

#[derive(Clone)]
pub(crate) enum Syntax {
    Delimited(Box<Delimited>),
    Json(Box<Json>),
}

pub(crate) struct TextRows {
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
    /// A CSV file has this once its header has been read.
    pub non_data: Option<NonData>,
    pub left_out: LeftOut,
}

impl TextRows {
    pub fn new(buffer: ReadBuffer, syntax: Syntax, encoding: &'static Encoding) -> Self {
        let (names, row, raw, is_after_return, non_data, left_out) = Default::default();
        Self {
            buffer,
            syntax,
            encoding,
            names,
            row,
            raw,
            line: 1,
            is_after_return,
            non_data,
            left_out,
        }
    }

    /// Returns a reader of the buffered rows, without consuming them from this one.
    pub fn preview(&self) -> Self {
        let (buffer, syntax, names) =
            (self.buffer.preview(), self.syntax.clone(), self.names.clone());
        let (non_data, (row, raw, left_out)) = (self.non_data.clone(), Default::default());
        Self { buffer, syntax, names, row, raw, non_data, left_out, ..*self }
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

    /// The buffered input, unless it begins with a line that only [`Self::next`] can judge.
    #[inline(always)]
    pub fn plain_input(&self) -> Option<&[u8]> {
        let input = self.buffer.unread();
        self.non_data.as_ref().is_none_or(|it| !it.may_begin(input)).then_some(input)
    }

    /// Returns `None` for JSON.
    pub fn separator(&self) -> Option<u8> {
        match &self.syntax {
            Syntax::Delimited(syntax) => Some(syntax.dialect.separator),
            Syntax::Json(_) => None,
        }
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
                Split::NoRow(length) => {
                    self.left_out.without_row.add(self.line, &self.buffer.unread()[..length]);
                    self.consume(length);
                }
                Split::Part(length, result) => {
                    self.raw = self.buffer.unread.start..self.buffer.unread.start + length;
                    return Ok(Step::Row(result));
                }
                Split::Row(length, result) => {
                    let unread = self.buffer.unread();
                    let length = length
                        + usize::from(unread[length.saturating_sub(1)..].starts_with(b"\r\n"));
                    match self.is_data(length, result.is_ok())? {
                        Some(true) => return Ok(self.take_row(length, result)),
                        Some(false) => self.consume(length),
                        None if self.read_more()? => {}
                        None => return Ok(Step::Idle),
                    }
                }
                Split::More if self.buffer.has_ended => {
                    let rest = self.buffer.unread().trim_ascii();
                    if !rest.is_empty() {
                        self.left_out.unfinished.add(self.line, rest);
                    }
                    return Ok(Step::End);
                }
                Split::More if self.read_more()? => {}
                Split::More => return Ok(Step::Idle),
            }
        }
    }

    fn take_row(&mut self, length: usize, result: Result<(), RowError>) -> Step {
        self.consume(length);
        if result.is_err() {
            invalidate_replacements(&mut self.buffer.bytes[self.raw.clone()], self.encoding);
        }
        Step::Row(result)
    }

    fn split(&mut self) -> Result<Split, Error> {
        let Self { buffer, syntax, encoding, names, row, line, .. } = self;
        let input = buffer.unread();
        // JSON shows its own end, even in a file that is growing.
        let is_last_value = || {
            matches!(syntax, Syntax::Json(_))
                && memchr::memchr2(b'\n', b'\r', input).is_none()
                && input.starts_with(b"{")
                && str::from_utf8(input).is_ok_and(json::is_valid)
        };
        let is_eof = buffer.is_complete() || (buffer.has_ended && is_last_value());
        match syntax {
            _ if input.starts_with(BYTE_ORDER_MARK) => Ok(Split::Skip(BYTE_ORDER_MARK.len())),
            Syntax::Delimited(syntax) => Ok(syntax.split(input, is_eof, encoding, row)),
            Syntax::Json(syntax) => syntax
                .split(input, is_eof, encoding, names, row)
                .map_err(|cause| Error::Content(format!("line {line}: {cause}"))),
        }
    }

    /// Judges the row that has been split and not yet consumed. `None` means that this depends on
    /// lines that have yet to be read.
    fn is_data(&mut self, length: usize, is_valid: bool) -> Result<Option<bool>, Error> {
        let Self {
            buffer, syntax: Syntax::Delimited(syntax), non_data: Some(non_data), row, ..
        } = self
        else {
            return Ok(Some(true));
        };
        let (raw, mut rest) = buffer.unread().split_at(length);
        if non_data.is_repeat(row) {
            self.left_out.repeats.add(row.line, raw);
            return Ok(Some(false));
        }
        if non_data.is_reordered_header(row) {
            return Err(Error::Content(format!(
                "line {}: it is another header, with the columns in another order; import the \
                 files that were joined one by one",
                row.line
            )));
        }
        if !non_data.may_be_trailer(raw, row, is_valid) {
            return Ok(Some(true));
        }
        // It is a trailer only if no data follows it in its own file.
        let (mut later, mut lines) = (Row::default(), 1);
        loop {
            rest = rest.strip_prefix(BYTE_ORDER_MARK).unwrap_or(rest);
            match syntax.split(rest, buffer.is_complete(), self.encoding, &mut later) {
                Split::Skip(length) => rest = &rest[length..],
                Split::Row(..) if non_data.is_repeat(&later) => break,
                Split::Row(length, result)
                    if lines < MAX_TRAILER_LINES
                        && non_data.may_be_trailer(&rest[..length], &later, result.is_ok()) =>
                {
                    (rest, lines) = (&rest[length..], lines + 1)
                }
                Split::More if buffer.has_ended => break,
                Split::More => return Ok(None),
                _ => return Ok(Some(true)),
            }
        }
        self.left_out.trailers.add(row.line, raw);
        Ok(Some(false))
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
