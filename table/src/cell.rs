//! Parses a cell's text as a boolean, a number, a nested JSON value or one of a table's types.

use base64::prelude::{BASE64_STANDARD, Engine};
use tp_proto::fields::{MAX_DEPTH, Value};
use tp_proto::table::ColumnType;

use crate::json;
use crate::number::{self, DecimalMark, Number};
use crate::time::{TimeError, TimeParser};

#[inline]
pub(crate) fn boolean(text: &str) -> Option<bool> {
    let is = |word| text.trim_ascii().eq_ignore_ascii_case(word);
    (is("true") || is("false")).then(|| is("true"))
}

/// Whether `text` could be read as anything but text.
pub(crate) fn looks_typed(text: &str) -> bool {
    let is_number = |decimal| number::parse(text, decimal).is_some_and(|it| !it.is_code);
    is_number(DecimalMark::Point)
        || is_number(DecimalMark::Comma)
        || is_q_null(text)
        || boolean(text).is_some()
        || TimeParser::default().read(text, false) != Err(TimeError::Unknown)
}

/// Whether it is one of q's nulls, such as `0N`, `0n` or `0Np`.
#[inline]
pub(crate) fn is_q_null(text: &str) -> bool {
    match text.as_bytes() {
        b"0N" | b"0n" => true,
        [b'0', b'N', kind] => b"ghijefpmdznuvt".contains(kind),
        _ => false,
    }
}

/// Whether it is a word that often stands for a missing value. That is only ever a hint, since some
/// are tickers too.
pub(crate) fn means_missing(text: &str) -> bool {
    const WORDS: [&str; 11] =
        ["n/a", "#n/a", "na", "null", "none", "nan", "nat", "-", "--", "?", r"\N"];
    text.len() <= 4 && WORDS.iter().any(|it| it.eq_ignore_ascii_case(text))
}

/// Quotes a cell's text, and shortens it for an error message.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[inline]
pub(crate) fn integer(value: i128) -> Value {
    i64::try_from(value).map_or(Value::UInt(value as u64), Value::Int)
}

/// A number as the column's type holds it, if that keeps every digit.
pub(crate) fn exact_number(kind: &ColumnType, number: Number) -> Option<Value> {
    let cell = match kind {
        ColumnType::Float32 => number.float32()?.into(),
        ColumnType::Float64 => number.is_exact.then_some(number.float)?.into(),
        // q's infinity is the greatest integer of its column's width.
        _ if number.int.is_some() && number.float.is_infinite() => {
            let most = kind.range().filter(|it| it.0 < 0)?.1 as i64;
            (if number.float < 0.0 { -most } else { most }).into()
        }
        _ => number.decimal?.into(),
    };
    kind.convert(cell).map(|it| it.to_value())
}

/// Parses the text that an export writes for a type which JSON lacks, other than a number.
pub(crate) fn parse_exported(kind: &ColumnType, text: &str) -> Option<Value> {
    Some(match kind {
        ColumnType::Bytes => BASE64_STANDARD.decode(text).ok()?.into(),
        ColumnType::Uuid => Value::Uuid(text.parse().ok()?),
        ColumnType::Date => Value::Date(text.parse().ok()?),
        ColumnType::Timespan => Value::Timespan(text.parse().ok()?),
        _ => return None,
    })
}

/// Parses JSON text as a value that is already nested `depth` levels deep.
pub(crate) fn nested(text: &str, depth: usize) -> Result<Value, String> {
    // As in a column, what is not a number, or would lose digits as one, stays text.
    nested_within(text, MAX_DEPTH - depth, |text| Ok(text.into()))
}

/// Parses JSON text of at most so many `levels`, in which a number must stay a number.
pub(crate) fn nested_exactly(text: &str, levels: usize) -> Result<Value, String> {
    nested_within(text, levels, |text| {
        let decimal = number::parse(text, DecimalMark::Point).and_then(|it| it.decimal);
        let why = || format!("no number holds every digit of {text:.60}; put it in quotes");
        decimal.map(Value::Decimal).ok_or_else(why)
    })
}

/// `otherwise` takes a literal that is neither an integer of 64 bits nor a float.
fn nested_within(
    text: &str,
    levels: usize,
    otherwise: fn(&str) -> Result<Value, String>,
) -> Result<Value, String> {
    let text = text.trim_ascii();
    if levels == 0 && text.starts_with(['[', '{']) {
        return Err(format!("it is nested more than {MAX_DEPTH} deep; flatten it"));
    }
    let inner = |text| nested_within(text, levels - 1, otherwise);
    Ok(match text.as_bytes().first() {
        Some(b'"') => json::string(text)?.into_owned().into(),
        Some(b'[') => {
            Value::List(json::items(text)?.into_iter().map(inner).collect::<Result<_, _>>()?)
        }
        Some(b'{') => {
            let member = |(name, text)| Ok((String::from(name), inner(text)?));
            Value::Fields(
                json::members(text)?.into_iter().map(member).collect::<Result<_, String>>()?,
            )
        }
        _ if text == "null" => Value::Null,
        _ => match (boolean(text), number::parse(text, DecimalMark::Point)) {
            (Some(value), _) => value.into(),
            (_, Some(Number { int: Some(value), is_code: false, .. })) => integer(value),
            (_, Some(Number { float, is_exact: true, is_code: false, .. })) => float.into(),
            _ => otherwise(text)?,
        },
    })
}
