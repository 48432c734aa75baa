//! Writes the value of an `any` column as JSON that reads back as the same value.
//!
//! Such a column has no type to say what a string stands for. So a value that JSON lacks is an
//! object with one member, whose name says it, as in `{"$date": "2026-01-15"}`. Real fields of that
//! shape are wrapped in `{"$fields": …}`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::ser::{Serialize, Serializer};
use tp_proto::fields::{Fields, Json, Value};

use crate::{cell, json};

pub(crate) struct AnyJson<'a>(pub &'a Value);

struct Members<'a>(&'a Fields);

impl Serialize for AnyJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let tag = match self.0 {
            Value::Float(value) if !value.is_finite() => "$float",
            Value::Bytes(_) => "$bytes",
            Value::Decimal(_) => "$decimal",
            Value::Date(_) => "$date",
            Value::Timespan(_) => "$timespan",
            Value::Timestamp(_) => "$timestamp",
            Value::Uuid(_) => "$uuid",
            Value::List(values) => return serializer.collect_seq(values.iter().map(AnyJson)),
            Value::Fields(fields) if tagged(fields).is_some() => {
                return serializer.collect_map([("$fields", Members(fields))]);
            }
            Value::Fields(fields) => return Members(fields).serialize(serializer),
            plain => return Json(plain).serialize(serializer),
        };
        serializer.collect_map([(tag, Json(self.0))])
    }
}

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, AnyJson(value))))
    }
}

pub(crate) fn to_text(value: &Value) -> String {
    // Only a key that is not text could fail it.
    serde_json::to_string(&AnyJson(value)).unwrap_or_default()
}

/// Anything that is not JSON is taken as text.
pub(crate) fn parse(text: &str) -> Result<Value, String> {
    if !json::is_valid(text) {
        return Ok(text.into());
    }
    // Tags at most double the depth. The row's own limit applies once they are gone.
    cell::nested_exactly(text, 2 * tp_proto::fields::MAX_DEPTH).map(|it| untag(&it))
}

fn tagged(fields: &Fields) -> Option<(&str, &Value)> {
    fields.iter().next().filter(|(name, _)| fields.len() == 1 && name.starts_with('$'))
}

fn untag(value: &Value) -> Value {
    let members = |fields: &Fields| {
        Value::Fields(fields.iter().map(|(name, it)| (name.to_owned(), untag(it))).collect())
    };
    match value {
        Value::List(values) => Value::List(values.iter().map(untag).collect()),
        Value::Fields(fields) => match tagged(fields) {
            Some(("$fields", Value::Fields(inner))) => members(inner),
            Some((tag, Value::Text(text))) => typed(tag, text).unwrap_or_else(|| value.clone()),
            _ => members(fields),
        },
        plain => plain.clone(),
    }
}

fn typed(tag: &str, text: &str) -> Option<Value> {
    Some(match tag {
        "$float" => Value::Float(text.parse().ok()?),
        "$bytes" => Value::Bytes(BASE64_STANDARD.decode(text).ok()?),
        "$decimal" => Value::Decimal(text.parse().ok()?),
        "$date" => Value::Date(text.parse().ok()?),
        "$timespan" => Value::Timespan(text.parse().ok()?),
        "$timestamp" => {
            Value::Timestamp(crate::time::TimeParser::default().read(text, false).ok()?.0)
        }
        "$uuid" => Value::Uuid(text.parse().ok()?),
        _ => return None,
    })
}
