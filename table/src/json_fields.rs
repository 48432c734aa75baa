//! Reads one JSON object as fields. A table's columns say what its strings and numbers stand for.

use tp_proto::fields::{Fields, MAX_DEPTH, Value};
use tp_proto::table::{ColumnType, Misfit, Table};

use crate::number::{self, DecimalMark};
use crate::time::TimeParser;
use crate::{any_json, cell, json};

/// A value that is not in the form of its column's type is left as it is, for the table to refuse.
pub fn json_fields(text: &str, table: Option<&Table>) -> Result<Fields, String> {
    if !text.trim_ascii_start().starts_with('{') {
        return Err(r#"it is not a JSON object, such as {"price": 231.4}"#.into());
    }
    let time_parser = TimeParser::default();
    let field = |(name, text): (std::borrow::Cow<'_, str>, &str)| {
        let value = match table.and_then(|it| Some((it, it.columns().get(it.index_of(&name)?)?))) {
            Some((table, column)) => typed_value(column.kind(), text, &time_parser)
                .map_err(|why| Misfit::in_column(table, &name, why).to_string()),
            None => cell::nested_exactly(text, MAX_DEPTH - 1),
        };
        Ok((name.into_owned(), value?))
    };
    json::members(text)?.into_iter().map(field).collect()
}

pub(crate) fn typed_value(
    kind: &ColumnType,
    text: &str,
    times: &TimeParser,
) -> Result<Value, String> {
    let text = text.trim_ascii();
    let number = |text: &str| cell::exact_number(kind, number::parse(text, DecimalMark::Point)?);
    let typed = match (kind, text.as_bytes().first()) {
        (ColumnType::Any, _) => Some(any_json::parse(text)?),
        (ColumnType::List(item), Some(b'[')) => {
            let items = json::items(text)?.into_iter().map(|it| typed_value(item, it, times));
            Some(Value::List(items.collect::<Result<_, _>>()?))
        }
        (_, Some(b'"')) => match (kind, &*json::string(text)?) {
            (ColumnType::Decimal(..), text) => text.parse().ok().map(Value::Decimal),
            (ColumnType::Float32 | ColumnType::Float64, text @ ("NaN" | "inf" | "-inf")) => {
                number(text)
            }
            (ColumnType::Timestamp, text) => times.read(text, false).ok().map(|it| it.0.into()),
            (_, text) => cell::parse_exported(kind, text),
        },
        // As a float it might lose the very digits that do not fit.
        (_, Some(b'-' | b'0'..=b'9')) => {
            Some(number(text).ok_or_else(|| format!("{text:.60} does not fit its type, {kind}"))?)
        }
        _ => None,
    };
    typed.map_or_else(|| cell::nested_exactly(text, MAX_DEPTH - 1), Ok)
}
