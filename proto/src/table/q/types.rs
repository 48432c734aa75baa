//! Says what each of q's types is stored as, and which of those values it holds.

use std::ops::RangeInclusive;

use crate::table::{Cell, ColumnType};

/// Each type's letter and name in q, and what it is stored as.
pub(super) const TYPES: [(char, &str, ColumnType); 18] = [
    ('b', "boolean", ColumnType::Bool),
    ('g', "guid", ColumnType::Uuid),
    ('x', "byte", ColumnType::UInt8),
    ('h', "short", ColumnType::Int16),
    ('i', "int", ColumnType::Int32),
    ('j', "long", ColumnType::Int64),
    ('e', "real", ColumnType::Float32),
    ('f', "float", ColumnType::Float64),
    ('c', "char", ColumnType::Text),
    ('s', "symbol", ColumnType::Symbol),
    ('p', "timestamp", ColumnType::Timestamp),
    ('m', "month", ColumnType::Date),
    ('d', "date", ColumnType::Date),
    ('z', "datetime", ColumnType::Timestamp),
    ('n', "timespan", ColumnType::Timespan),
    ('u', "minute", ColumnType::Timespan),
    ('v', "second", ColumnType::Timespan),
    ('t', "time", ColumnType::Timespan),
];

/// Characters for private use, which stand for the bytes 0x80 to 0xFF where q's text is not UTF-8.
pub const RAW_BYTES: RangeInclusive<char> = '\u{f780}'..='\u{f7ff}';

/// The type that a column is stored as, given the letter of its type in q.
pub fn of_q_type(letter: char) -> Option<ColumnType> {
    TYPES.iter().find(|it| it.0 == letter).map(|it| it.2.clone())
}

/// What a type holds, if that is less than the type that it is stored as.
pub fn describe(letter: char) -> Option<&'static str> {
    Some(match letter {
        'c' => "q's char, which holds one ASCII character",
        'm' => "q's month, which holds the first day of one",
        'u' => "q's minute, which holds whole minutes",
        'v' => "q's second, which holds whole seconds, up to 68 years",
        't' => "q's time, which holds whole milliseconds, up to 24 days",
        _ => return None,
    })
}

pub fn is_narrow(letter: char) -> bool {
    describe(letter).is_some()
}

/// Whether a type holds a value of the type that it is stored as.
pub fn holds((letter, cell): (char, Cell<'_>)) -> bool {
    let counts = |nanos: i64, unit: i64| {
        nanos.unsigned_abs() == i64::MAX.unsigned_abs()
            || (nanos % unit == 0 && (nanos / unit).abs() < i32::MAX.into())
    };
    match (letter, cell) {
        ('c', Cell::Text(text)) => {
            text.len() == 1 || text.parse().is_ok_and(|it: char| RAW_BYTES.contains(&it))
        }
        ('m', Cell::Date(date)) => !date.is_finite() || date.civil().day() == 1,
        ('u', Cell::Timespan(span)) => counts(span.as_nanos(), 60_000_000_000),
        ('v', Cell::Timespan(span)) => counts(span.as_nanos(), 1_000_000_000),
        ('t', Cell::Timespan(span)) => counts(span.as_nanos(), 1_000_000),
        _ => true,
    }
}
