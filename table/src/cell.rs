//! Parses a cell's text as a boolean, a number or a nested JSON value.

use tp_proto::fields::{MAX_DEPTH, Value};

use crate::number::{self, DecimalMark, Number};
use crate::rows::{Cell, CellForm, json};

#[inline]
pub(crate) fn boolean(text: &str) -> Option<bool> {
    let is = |word| text.trim_ascii().eq_ignore_ascii_case(word);
    (is("true") || is("false")).then(|| is("true"))
}

/// A JSON number always has a decimal point, whatever mark the rest of the table uses.
#[inline]
pub(crate) fn number(cell: Cell<'_>, decimal: DecimalMark) -> Option<Number> {
    let decimal = if cell.form == CellForm::Literal { DecimalMark::Point } else { decimal };
    number::parse(cell.text, decimal)
}

#[inline]
pub(crate) fn integer(value: i128) -> Value {
    i64::try_from(value).map_or(Value::UInt(value as u64), Value::Int)
}

/// Parses JSON text as a value that is already nested `depth` levels deep.
pub(crate) fn nested(text: &str, depth: usize) -> Result<Value, String> {
    let text = text.trim_ascii();
    if depth >= MAX_DEPTH && text.starts_with(['[', '{']) {
        return Err(format!("it is nested more than {MAX_DEPTH} deep; flatten it"));
    }
    let inner = |text| nested(text, depth + 1);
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
            // As in a column, what is not a number, or would lose digits as one, stays text.
            _ => text.into(),
        },
    })
}
