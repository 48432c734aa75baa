//! The fast path for simple CSV rows, which nearly all are. It parses the cells straight from the
//! input bytes in one pass.
//!
//! It gives up at anything unusual, and the general parser then reads the row. For any row that it
//! accepts, both produce the same message.

use std::ops::Range;

use tp_proto::table::{Cell, ColumnType};
use tp_proto::time::Timestamp;
use tp_proto::{utf8, word};

use super::{CellType, Schema};
use crate::number::{self, DecimalMark, ShortNumber};
use crate::time::TimeParser;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The length of `2026-01-15T09:30:`.
const MINUTE_BYTES: usize = 17;

/// Since 1980, every zone's clock has changed only on a whole minute.
const REGULAR_NANOS: i64 = 315_532_800 * NANOS_PER_SECOND;

/// A cell's value, which borrows nothing from the input.
#[derive(Clone)]
enum ParsedCell {
    Text(Range<usize>),
    Other(Cell<'static>),
}

#[derive(Clone, Copy)]
enum Parser {
    Text,
    Int,
    Float,
    Decimal,
    Bool,
    Time,
    Date,
    Timespan,
    Uuid,
}

struct Column {
    parser: Parser,
    is_declared: bool,
    minute: Minute,
}

/// Caches the last parsed time without its seconds, as the next is probably in the same minute.
#[derive(Default)]
struct Minute {
    before: [u8; MINUTE_BYTES],
    after: Vec<u8>,
    nanos: Option<i64>,
}

pub(crate) struct FastPath {
    columns: Vec<Column>,
    pub separator: u8,
    mark: Option<u8>,
    time_parser: TimeParser,
    found: Vec<ParsedCell>,
}

impl FastPath {
    /// Returns `None` if the separator could be part of a value, or a column's type is unknown or has
    /// no fast path.
    pub fn new(schema: &Schema, separator: u8) -> Option<Self> {
        let column = |it: &super::schema::Column| {
            let parser = match (&it.exact, it.kind?) {
                (Some(ColumnType::Decimal(..)), _) => Parser::Decimal,
                (Some(ColumnType::Date), _) => Parser::Date,
                (Some(ColumnType::Timespan), _) => Parser::Timespan,
                (Some(ColumnType::Uuid), _) => Parser::Uuid,
                (Some(ColumnType::Float32 | ColumnType::Bytes), _) | (_, CellType::Json) => {
                    return None;
                }
                (_, CellType::Text) => Parser::Text,
                // The topic needs its spelling, which a later row may not keep.
                (_, CellType::Float | CellType::Bool) if it.is_in_topic && !it.is_declared => {
                    return None;
                }
                (_, CellType::Int) => Parser::Int,
                (_, CellType::Float) => Parser::Float,
                (_, CellType::Bool) => Parser::Bool,
                (_, CellType::Time) => Parser::Time,
            };
            Some(Column { parser, is_declared: it.is_declared, minute: Minute::default() })
        };
        let columns: Vec<_> = schema.columns.iter().map(column).collect::<Option<_>>()?;
        let mark = match schema.decimal {
            Some(DecimalMark::Comma) => Some(b',').filter(|it| *it != separator),
            decimal => Some(b'.').filter(|_| decimal.is_some() || !schema.has_ambiguous_points),
        };
        super::sniff::SEPARATORS.contains(&separator).then(|| Self {
            found: vec![ParsedCell::Other(Cell::Null); columns.len()],
            columns,
            separator,
            mark,
            time_parser: schema.time_parser.clone(),
        })
    }

    /// A cell of the row that was last read, given the same `input`.
    #[inline(always)]
    pub fn cell<'a>(&self, column: usize, input: &'a [u8]) -> Option<Cell<'a>> {
        match self.found.get(column)? {
            ParsedCell::Text(text) => utf8::text(input.get(text.clone())?).map(Cell::Text),
            ParsedCell::Other(cell) => Some(*cell),
        }
    }

    /// Parses the row at the start of `input`, and returns its length including the line end.
    #[inline]
    pub fn read(&mut self, input: &[u8]) -> Option<usize> {
        let (mut at, mut has_value) = (0, false);
        for column in 0..self.width() {
            let rest = input.get(at..)?;
            let (found, length) = if self.is_empty(rest)? {
                (ParsedCell::Other(Cell::Null), 0)
            } else if let Parser::Text = self.columns[column].parser {
                let (text, length) = text(rest, self.separator)?;
                (ParsedCell::Text(at + text.start..at + text.end), length)
            } else {
                let (cell, length) = self.parse_other(column, rest)?;
                (ParsedCell::Other(cell), length)
            };
            (self.found[column], has_value) = (found, has_value || self.is_data(column, length));
            at += length + self.delimiter(column, rest.get(length..)?)?;
        }
        has_value.then_some(at)
    }

    /// How many columns the file has.
    #[inline]
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Whether a cell of this length shows that its line is a row. One with only a first cell may be
    /// a trailer.
    #[inline(always)]
    pub fn is_data(&self, column: usize, length: usize) -> bool {
        length > 0 && (column > 0 || self.width() == 1)
    }

    /// Whether the cell that begins `rest` is.
    #[inline(always)]
    pub fn is_empty(&self, rest: &[u8]) -> Option<bool> {
        rest.first().map(|first| [self.separator, b'\n', b'\r'].contains(first))
    }

    /// The length of what ends a cell of this column.
    #[inline(always)]
    pub fn delimiter(&self, column: usize, rest: &[u8]) -> Option<usize> {
        match (rest, column + 1 == self.width()) {
            ([byte, ..], false) if *byte == self.separator => Some(1),
            ([b'\n', ..], true) => Some(1),
            ([b'\r', b'\n', ..], true) => Some(2),
            _ => None,
        }
    }

    /// The value that begins `rest`, and its length.
    pub fn parse<'a>(&mut self, column: usize, rest: &'a [u8]) -> Option<(Cell<'a>, usize)> {
        let Parser::Text = self.columns.get(column)?.parser else {
            return self.parse_other(column, rest);
        };
        let (text, length) = text(rest, self.separator)?;
        Some((utf8::text(&rest[text])?.into(), length))
    }

    #[inline(always)]
    fn parse_other(&mut self, column: usize, rest: &[u8]) -> Option<(Cell<'static>, usize)> {
        match self.columns.get(column)?.parser {
            Parser::Int => self.number(rest).and_then(|it| Some((it.0.int()?.into(), it.1))),
            Parser::Float => self.number(rest).map(|it| (it.0.float().into(), it.1)),
            Parser::Decimal => {
                self.number(rest).and_then(|it| Some((it.0.decimal()?.into(), it.1)))
            }
            Parser::Time => self.time(column, rest).map(|it| (it.0.into(), it.1)),
            parser => {
                let (text, length) = text(rest, self.separator).filter(|it| it.0.start == 0)?;
                Some((parse_word(parser, utf8::text(&rest[text])?)?, length))
            }
        }
    }

    #[inline(always)]
    pub fn number(&self, rest: &[u8]) -> Option<(ShortNumber, usize)> {
        number::parse_short(rest, self.mark)
    }

    #[inline(always)]
    pub fn time(&mut self, column: usize, rest: &[u8]) -> Option<(Timestamp, usize)> {
        let column = self.columns.get_mut(column)?;
        column
            .minute
            .read(rest)
            .or_else(|| column.read_time(rest, self.separator, &self.time_parser))
    }
}

fn parse_word(parser: Parser, text: &str) -> Option<Cell<'static>> {
    match parser {
        Parser::Date => text.parse().ok().map(Cell::Date),
        Parser::Timespan => text.parse().ok().map(Cell::Timespan),
        Parser::Uuid => text.parse().ok().map(Cell::Uuid),
        _ => crate::cell::boolean(text).map(Cell::Bool),
    }
}

/// Returns the range of the text in the cell at the start of `input`, and the cell's length.
#[inline(always)]
pub(crate) fn text(input: &[u8], separator: u8) -> Option<(Range<usize>, usize)> {
    let quotes = usize::from(input.first() == Some(&b'"'));
    let mut end = quotes;
    loop {
        let rest = input.get(end..)?;
        let next = word::gather(rest, rest.len().min(8))?;
        let is = |byte| word::equal(next, byte);
        let unusual = word::below(next, b' ') | next & word::HIGH_BITS | is(0x7f);
        let marks = unusual | is(b'"') | is(separator);
        if marks != 0 {
            end += word::before(marks);
            break;
        }
        end += 8;
    }
    match input.get(quotes..end)? {
        [] | [b' ' | b'\'', ..] | [.., b' '] => None,
        _ => (quotes == 0 || input.get(end) == Some(&b'"')).then_some((quotes..end, end + quotes)),
    }
}

impl Column {
    #[inline(never)]
    fn read_time(
        &mut self,
        input: &[u8],
        separator: u8,
        time_parser: &TimeParser,
    ) -> Option<(Timestamp, usize)> {
        let (range, length) = text(input, separator)?;
        let (time, _) =
            time_parser.read(str::from_utf8(&input[range]).ok()?, self.is_declared).ok()?;
        if let Some((before, rest)) = input[..length].split_first_chunk::<MINUTE_BYTES>()
            && let ([.., b':', _, _, b':'], Some((nanos, taken))) = (before, seconds(rest))
            && time.as_nanos() > REGULAR_NANOS
            && time_parser.format.is_none()
            && rest.get(taken).is_none_or(|it| !it.is_ascii_digit() && *it != b',')
        {
            let (after, nanos) = (rest[taken..].to_vec(), Some(time.as_nanos() - nanos));
            self.minute = Minute { before: *before, after, nanos };
        }
        Some((time, length))
    }
}

impl Minute {
    #[inline(always)]
    fn read(&self, input: &[u8]) -> Option<(Timestamp, usize)> {
        let (before, rest) = input.split_first_chunk::<MINUTE_BYTES>()?;
        let (nanos, taken) = seconds(rest).filter(|_| *before == self.before)?;
        let after = rest.get(taken..taken + self.after.len())?;
        let is_alike = after.iter().zip(&self.after).all(|(it, known)| it == known);
        let time = Timestamp::from_nanos(self.nanos?.checked_add(nanos)?);
        is_alike.then_some((time, MINUTE_BYTES + taken + after.len()))
    }
}

/// Parses leading seconds such as `59` or `59.25`. Returns the nanoseconds and the length.
#[inline(always)]
fn seconds(input: &[u8]) -> Option<(i64, usize)> {
    let [tens @ b'0'..=b'5', ones @ b'0'..=b'9', rest @ ..] = input else { return None };
    let whole = i64::from((tens - b'0') * 10 + (ones - b'0')) * NANOS_PER_SECOND;
    let [b'.', rest @ ..] = rest else { return Some((whole, 2)) };
    let (fraction, places) = number::digits(rest, 0);
    let scale = number::POWERS_OF_TEN.get(9usize.checked_sub(places)?).filter(|_| places > 0)?;
    Some((whole + fraction as i64 * *scale as i64, 3 + places))
}
