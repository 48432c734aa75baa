//! Defines typed fields, the self-describing form of a message's payload.
//!
//! [`Fields`] are named [`Value`]s, kept in order. They are encoded as one standard CBOR map
//! (RFC 8949) with text keys, so that any language can read them. Timestamps, timespans,
//! dates, decimals and UUIDs have their standard tags.

mod json;
mod reader;
mod tagged;
mod writer;

use std::borrow::Cow;

pub use uuid::Uuid;

pub use self::json::Json;
pub(crate) use self::reader::decode_value;
pub use self::reader::{Field, Plain, Reader};
pub use self::writer::{Name, Writer};
use crate::calendar::{Date, Timespan};
use crate::decimal::Decimal;
use crate::time::Timestamp;

/// The most levels of lists and fields in one payload, counting the outermost.
pub const MAX_DEPTH: usize = 32;

// The tags, from RFC 8949, RFC 8943, RFC 9581 and IANA's registry.
const POSITIVE_BIGNUM: u64 = 2;
const NEGATIVE_BIGNUM: u64 = 3;
const DECIMAL_FRACTION: u64 = 4;
const BINARY_UUID: u64 = 37;
const EPOCH_DAYS: u64 = 100;
const EXTENDED_TIME: u64 = 1001;
const DURATION: u64 = 1002;
const FULL_DATE: u64 = 1004;

const SECONDS_KEY: i64 = 1;
const NANOS_KEY: i64 = -9;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

fn deeper(depth: usize) -> Result<usize, FieldsError> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(FieldsError::TooDeep) }
}

fn malformed(reason: impl ToString) -> FieldsError {
    FieldsError::Malformed(reason.to_string())
}

/// One field's value.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// An integer above `i64::MAX`. CBOR has one integer type, so a smaller one is read back as
    /// [`Value::Int`], which is also what `From<u64>` makes of it.
    UInt(u64),
    /// A floating-point number.
    Float(f64),
    /// Text.
    Text(String),
    /// Any bytes.
    Bytes(Vec<u8>),
    /// A time, to the nanosecond.
    Timestamp(Timestamp),
    /// Values of any types, in order.
    List(Vec<Value>),
    /// Nested fields.
    Fields(Fields),
    /// An exact number, such as a price.
    Decimal(Decimal),
    /// A day, in no zone.
    Date(Date),
    /// A length of time, to the nanosecond.
    Timespan(Timespan),
    /// A UUID.
    Uuid(Uuid),
}

impl Value {
    /// The value, if it is a boolean.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = *self { Some(value) } else { None }
    }

    /// The value, if it is an integer that fits.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Int(value) => Some(value),
            Self::UInt(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// The value, if it is an integer that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Int(value) => value.try_into().ok(),
            Self::UInt(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is a float.
    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Float(value) = *self { Some(value) } else { None }
    }

    /// The value, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }

    /// The value, if it is a timestamp.
    pub fn as_timestamp(&self) -> Option<Timestamp> {
        if let Self::Timestamp(value) = *self { Some(value) } else { None }
    }

    /// The value, if it is a decimal.
    pub fn as_decimal(&self) -> Option<Decimal> {
        if let Self::Decimal(value) = *self { Some(value) } else { None }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(
    bool => Bool, i32 => Int, u32 => Int, i64 => Int, f32 => Float, f64 => Float, &str => Text,
    String => Text, &[u8] => Bytes, Vec<u8> => Bytes, Timestamp => Timestamp, Vec<Value> => List,
    Fields => Fields, Decimal => Decimal, Date => Date, Timespan => Timespan, Uuid => Uuid,
);

impl From<u64> for Value {
    #[inline]
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or(Self::UInt(value), Self::Int)
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Named values, in the order in which they were first set.
///
/// A name that is a literal is not copied, and setting a name again keeps its place, so one
/// `Fields` can be filled for message after message without allocating.
///
/// ```
/// # use tp_proto::fields::{Fields, Value};
/// let mut trade = Fields::new().with("sym", "IBM").with("size", 100).with("odd", false);
/// trade.set("size", -5);
/// assert_eq!(trade.get("size").and_then(Value::as_i64), Some(-5));
/// assert_eq!(trade.get("odd").and_then(Value::as_bool), Some(false));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(Vec<(Cow<'static, str>, Value)>);

impl Fields {
    /// No fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`Self::set`], for chaining.
    #[must_use]
    pub fn with(mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Value>) -> Self {
        self.set(name, value);
        self
    }

    /// Replaces the value of `name`, or adds it at the end.
    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        let name = name.into();
        match self.get_mut(&name) {
            Some(old) => *old = value.into(),
            None => self.0.push((name, value.into())),
        }
    }

    /// The value of the first field called `name`.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// As [`Self::get`], to change the value in place.
    #[inline]
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.0.iter_mut().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// The names and values, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    #[inline]
    pub(crate) fn at(&self, index: usize) -> (&str, &Value) {
        (&self.0[index].0, &self.0[index].1)
    }

    /// How many fields there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Appends the CBOR to `out`. An error leaves `out` as it was.
    #[inline]
    pub fn encode_into(&self, out: &mut Vec<u8>) -> Result<(), FieldsError> {
        let length = out.len();
        Writer::new(out, self.len()).pairs(self, 1).inspect_err(|_| out.truncate(length))
    }

    /// Reads a payload. Memory is taken for the values that are there, never for a claimed length.
    pub fn decode(payload: &[u8]) -> Result<Self, FieldsError> {
        reader::decode(payload, usize::MAX)
    }

    /// As [`Self::decode`], for a server that must bound its memory by the number of values.
    #[doc(hidden)]
    pub fn decode_at_most(payload: &[u8], max_values: usize) -> Result<Self, FieldsError> {
        reader::decode(payload, max_values)
    }
}

/// Takes the pairs as they come, without looking for a name that is used twice.
impl<N: Into<Cow<'static, str>>, V: Into<Value>> FromIterator<(N, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Why fields cannot be encoded or decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FieldsError {
    /// They are nested past [`MAX_DEPTH`].
    #[error("lists and fields are nested more than {MAX_DEPTH} deep; flatten them")]
    TooDeep,
    /// They hold more values than a server will convert.
    #[doc(hidden)]
    #[error("it has more than {0} fields and elements of lists; split it")]
    TooMany(usize),
    /// The payload is something else, or holds a CBOR type that no [`Value`] stands for.
    #[error("the payload is not typed fields: {0}")]
    Malformed(String),
}

#[cfg(test)]
mod tests;
