//! The fast path for simple CSV rows, which nearly all are. It parses the cells straight from the
//! input bytes in one pass.
//!
//! It gives up at anything unusual, and the general parser then reads the row. For any row that it
//! accepts, both produce the same message.

use std::ops::Range;

use tp_proto::table::{Cell, ColumnType};
use tp_proto::time::Timestamp;
use tp_proto::utf8;

use crate::number::{self, DecimalMark};
use crate::time::TimeParser;
use crate::{CellType, Schema};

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
    separator: u8,
    mark: Option<u8>,
    time_parser: TimeParser,
    /// Whether the fast path accepts each byte in a text cell.
    is_simple: [bool; 256],
    found: Vec<ParsedCell>,
}

impl FastPath {
    /// Returns `None` if the separator could be part of a value, or a column's type is unknown or has
    /// no fast path.
    pub fn new(schema: &Schema, separator: u8) -> Option<Self> {
        let column = |it: &crate::schema::Column| {
            let parser = match (&it.exact, it.kind?) {
                (Some(ColumnType::Decimal(..)), _) => Parser::Decimal,
                (Some(ColumnType::Date), _) => Parser::Date,
                (Some(ColumnType::Timespan), _) => Parser::Timespan,
                (Some(ColumnType::Uuid), _) => Parser::Uuid,
                (Some(ColumnType::Float32 | ColumnType::Bytes), _) | (_, CellType::Json) => {
                    return None;
                }
                (_, CellType::Text) => Parser::Text,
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
        let is_simple =
            |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'"' && byte != separator;
        crate::sniff::SEPARATORS.contains(&separator).then(|| Self {
            found: vec![ParsedCell::Other(Cell::Null); columns.len()],
            columns,
            separator,
            mark,
            time_parser: schema.time_parser.clone(),
            is_simple: std::array::from_fn(|byte| is_simple(byte as u8)),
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
        let Self { columns, separator, mark, time_parser, is_simple, found } = self;
        let (mut at, mut has_value, last) = (0, false, columns.len().checked_sub(1)?);
        for (index, (column, found)) in columns.iter_mut().zip(found).enumerate() {
            let rest = input.get(at..)?;
            let first = *rest.first()?;
            if first == *separator || first == b'\n' || first == b'\r' {
                *found = ParsedCell::Other(Cell::Null);
            } else {
                has_value = true;
                at += match column.parser {
                    Parser::Int | Parser::Float | Parser::Decimal => {
                        let (number, length) = number::parse_short(rest, *mark)?;
                        *found = ParsedCell::Other(match column.parser {
                            Parser::Int => number.int()?.into(),
                            Parser::Float => number.float().into(),
                            _ => number.decimal()?.into(),
                        });
                        length
                    }
                    Parser::Time => {
                        let (time, length) = (column.minute.read(rest))
                            .or_else(|| column.read_time(rest, is_simple, time_parser))?;
                        *found = ParsedCell::Other(time.into());
                        length
                    }
                    Parser::Text => {
                        let (text, length) = text(rest, is_simple)?;
                        *found = ParsedCell::Text(at + text.start..at + text.end);
                        length
                    }
                    parser => {
                        let (text, length) = text(rest, is_simple).filter(|it| it.0.start == 0)?;
                        *found = ParsedCell::Other(parse_word(parser, utf8::text(&rest[text])?)?);
                        length
                    }
                };
            }
            at += match input.get(at..)? {
                [byte, ..] if index < last && byte == separator => 1,
                [b'\n', ..] if index == last => 1,
                [b'\r', b'\n', ..] if index == last => 2,
                _ => return None,
            };
        }
        has_value.then_some(at)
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
#[inline]
fn text(input: &[u8], is_simple: &[bool; 256]) -> Option<(Range<usize>, usize)> {
    let quotes = usize::from(input.first() == Some(&b'"'));
    let end = quotes + input[quotes..].iter().position(|it| !is_simple[usize::from(*it)])?;
    match input[quotes..end] {
        [] | [b' ' | b'\'', ..] | [.., b' '] => None,
        _ => (quotes == 0 || input[end] == b'"').then_some((quotes..end, end + quotes)),
    }
}

impl Column {
    fn read_time(
        &mut self,
        input: &[u8],
        is_simple: &[bool; 256],
        time_parser: &TimeParser,
    ) -> Option<(Timestamp, usize)> {
        let (range, length) = text(input, is_simple)?;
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
    #[inline]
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
#[inline]
fn seconds(input: &[u8]) -> Option<(i64, usize)> {
    let [tens @ b'0'..=b'5', ones @ b'0'..=b'9', rest @ ..] = input else { return None };
    let whole = i64::from((tens - b'0') * 10 + (ones - b'0')) * NANOS_PER_SECOND;
    let [b'.', rest @ ..] = rest else { return Some((whole, 2)) };
    let (fraction, places) = number::digits(rest, 0);
    let scale = number::POWERS_OF_TEN.get(9usize.checked_sub(places)?).filter(|_| places > 0)?;
    Some((whole + fraction as i64 * *scale as i64, 3 + places))
}
