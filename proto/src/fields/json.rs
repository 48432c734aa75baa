//! Serializes typed fields as JSON, for people and for programs that have no CBOR. Bytes are
//! base64, and decimals, times, dates, timespans and UUIDs are their usual text.

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, Serializer};

use super::{Fields, Value};

/// The JSON form of something.
pub struct Json<'a, T: ?Sized>(pub &'a T);

impl Serialize for Json<'_, [u8]> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &BASE64_STANDARD))
    }
}

impl Serialize for Json<'_, Fields> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, Json(value))))
    }
}

impl Serialize for Json<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(value) => serializer.serialize_bool(*value),
            Value::Int(value) => serializer.serialize_i64(*value),
            Value::UInt(value) => serializer.serialize_u64(*value),
            Value::Float(value) if value.is_finite() => serializer.serialize_f64(*value),
            // JSON has no such numbers, and null would hide which it was.
            Value::Float(value) => serializer.collect_str(value),
            Value::Text(value) => serializer.serialize_str(value),
            Value::Bytes(value) => Json(value.as_slice()).serialize(serializer),
            Value::Timestamp(value) => serializer.collect_str(value),
            Value::Decimal(value) => serializer.collect_str(value),
            Value::Date(value) => serializer.collect_str(value),
            Value::Timespan(value) => serializer.collect_str(value),
            Value::Uuid(value) => serializer.collect_str(value),
            Value::List(values) => serializer.collect_seq(values.iter().map(Json)),
            Value::Fields(fields) => Json(fields).serialize(serializer),
            Value::Null => serializer.serialize_none(),
        }
    }
}
