//! Defines [`Cell`], a borrowed value on its way into a row or out of one, and reads one from a
//! row's bytes.

use std::fmt;

use super::ColumnType;
use crate::calendar::{Date, Timespan};
use crate::decimal::Decimal;
use crate::fields::{Field, Fields, FieldsError, Plain, Uuid, Value, Writer, decode_value};
use crate::time::Timestamp;
use crate::{utf8, varint};

/// The value of one column in one row. It is a [`Value`] that owns no memory.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Cell<'a> {
    Null,
    Bool(bool),
    /// Any integer column gives this, unless the value is above `i64::MAX`.
    Int(i64),
    UInt(u64),
    Float(f64),
    Decimal(Decimal),
    /// Text, or a symbol.
    Text(&'a str),
    Bytes(&'a [u8]),
    Uuid(Uuid),
    Date(Date),
    Timespan(Timespan),
    Timestamp(Timestamp),
    List(List<'a>),
    /// Nested fields, or whatever a column of the type `any` holds.
    Any(Nested<'a>),
}

/// The items of a list in a [`Cell`].
#[derive(Clone, Copy)]
pub struct List<'a>(Items<'a>);

#[derive(Clone, Copy)]
enum Items<'a> {
    Cells(&'a [Cell<'a>]),
    Values(&'a [Value]),
    /// The items of a stored list, which have been checked.
    Stored(&'a ColumnType, &'a [u8]),
}

/// A value in a [`Cell`] that has yet to be decoded or copied.
#[derive(Clone, Copy)]
pub struct Nested<'a>(Source<'a>);

#[derive(Clone, Copy)]
enum Source<'a> {
    Fields(&'a Fields),
    Cbor(&'a [u8]),
}

impl<'a> Cell<'a> {
    /// Copies it.
    pub fn to_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::UInt(value) => value.into(),
            Self::Float(value) => value.into(),
            Self::Decimal(value) => value.into(),
            Self::Text(value) => value.into(),
            Self::Bytes(value) => value.into(),
            Self::Uuid(value) => value.into(),
            Self::Date(value) => value.into(),
            Self::Timespan(value) => value.into(),
            Self::Timestamp(value) => value.into(),
            Self::List(items) => Value::List(items.map(Cell::to_value).collect()),
            Self::Any(Nested(Source::Fields(fields))) => fields.clone().into(),
            // The worker has decoded it before.
            Self::Any(Nested(Source::Cbor(bytes))) => decode_value(bytes).unwrap_or(Value::Null),
        }
    }

    /// Encodes it as a field's value.
    #[doc(hidden)]
    #[inline]
    pub fn write(self, out: &mut Writer<'_>) -> Result<(), FieldsError> {
        match self {
            Self::Text(text) => out.text(text),
            Self::Int(value) => out.int(value),
            Self::Float(value) => out.float(value),
            Self::Timestamp(time) => out.time(time),
            other => out.value(&other.to_value())?,
        }
        Ok(())
    }

    /// The value, if it is an integer that fits.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value),
            Self::UInt(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// The value, if it is an integer that is not negative.
    #[inline]
    pub fn as_u64(self) -> Option<u64> {
        match self {
            Self::Int(value) => value.try_into().ok(),
            Self::UInt(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is a float.
    #[inline]
    pub fn as_f64(self) -> Option<f64> {
        if let Self::Float(value) = self { Some(value) } else { None }
    }

    /// The value, if it is a decimal.
    #[inline]
    pub fn as_decimal(self) -> Option<Decimal> {
        if let Self::Decimal(value) = self { Some(value) } else { None }
    }

    /// The value, if it is text or a symbol.
    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }

    /// The value, if it is a timestamp.
    #[inline]
    pub fn as_timestamp(self) -> Option<Timestamp> {
        if let Self::Timestamp(value) = self { Some(value) } else { None }
    }

    /// Takes a value of this type off `input`, and checks all of it but the CBOR of an `any`.
    #[inline(always)]
    pub(super) fn take(kind: &'a ColumnType, input: &mut &'a [u8]) -> Option<Self> {
        use ColumnType as Type;
        let signed = |input: &mut &[u8], least: i64| {
            varint::take_signed(input).filter(|it| (least..=!least).contains(it)).map(Self::Int)
        };
        let unsigned = |input: &mut &[u8], most: u64| {
            varint::take(input).filter(|it| *it <= most).map(Self::from)
        };
        Some(match kind {
            Type::Bool => Self::Bool(take_flag(input)?),
            Type::Int8 => signed(input, i8::MIN.into())?,
            Type::Int16 => signed(input, i16::MIN.into())?,
            Type::Int32 => signed(input, i32::MIN.into())?,
            Type::Int64 => Self::Int(varint::take_signed(input)?),
            Type::UInt8 => unsigned(input, u8::MAX.into())?,
            Type::UInt16 => unsigned(input, u16::MAX.into())?,
            Type::UInt32 => unsigned(input, u32::MAX.into())?,
            Type::UInt64 => unsigned(input, u64::MAX)?,
            Type::Float32 => f32::from_le_bytes(take_array(input)?).into(),
            Type::Float64 => f64::from_le_bytes(take_array(input)?).into(),
            Type::Decimal(digits, scale) => {
                let decimal = Decimal::new(varint::take_wide(input)?, *scale).ok();
                decimal.filter(|it| it.has_at_most(*digits))?.into()
            }
            Type::Text | Type::Symbol => Self::Text(utf8::text(take_bytes(input)?)?),
            Type::Bytes => Self::Bytes(take_bytes(input)?),
            Type::Uuid => Uuid::from_bytes(take_array(input)?).into(),
            Type::Date => Date::from_days(varint::take_signed(input)?)?.into(),
            Type::Timespan => Timespan::from_nanos(varint::take_signed(input)?).into(),
            Type::Timestamp => Timestamp::from_nanos(i64::from_le_bytes(take_array(input)?)).into(),
            Type::List(item) => {
                let (list, rest) = take_list(item, input)?;
                *input = rest;
                Self::List(list)
            }
            Type::Any => Self::Any(Nested(Source::Cbor(take_bytes(input)?))),
        })
    }
}

#[inline(always)]
fn take_flag(input: &mut &[u8]) -> Option<bool> {
    input.split_off_first().filter(|it| **it <= 1).map(|it| *it == 1)
}

#[inline(always)]
fn take_array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

#[inline(always)]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint::take(input)?.try_into().ok()?;
    input.split_off(..length)
}

/// Also returns what follows the list.
#[inline(never)]
fn take_list<'a>(item: &'a ColumnType, mut input: &'a [u8]) -> Option<(List<'a>, &'a [u8])> {
    let count = varint::take(&mut input)?;
    let items = input;
    for _ in 0..count {
        take_item(item, &mut input)?;
    }
    Some((List(Items::Stored(item, &items[..items.len() - input.len()])), input))
}

fn take_item<'a>(kind: &'a ColumnType, input: &mut &'a [u8]) -> Option<Cell<'a>> {
    if take_flag(input)? { Cell::take(kind, input) } else { Some(Cell::Null) }
}

impl<'a> Iterator for List<'a> {
    type Item = Cell<'a>;

    fn next(&mut self) -> Option<Cell<'a>> {
        match &mut self.0 {
            Items::Cells(cells) => cells.split_off_first().copied(),
            Items::Values(values) => values.split_off_first().map(Cell::from),
            Items::Stored(kind, bytes) => take_item(kind, bytes),
        }
    }
}

impl PartialEq for List<'_> {
    fn eq(&self, other: &Self) -> bool {
        Iterator::eq(*self, *other)
    }
}

impl fmt::Debug for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}

impl<'a> Nested<'a> {
    /// Its CBOR, if it is from a row.
    pub(super) fn stored(self) -> Option<&'a [u8]> {
        if let Source::Cbor(bytes) = self.0 { Some(bytes) } else { None }
    }
}

impl PartialEq for Nested<'_> {
    fn eq(&self, other: &Self) -> bool {
        Cell::Any(*self).to_value() == Cell::Any(*other).to_value()
    }
}

impl fmt::Debug for Nested<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Cell::Any(*self).to_value().fmt(f)
    }
}

macro_rules! cell_from {
    ($($source:ty => $variant:ident),* $(,)?) => {$(
        impl<'a> From<$source> for Cell<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

cell_from!(
    bool => Bool, i8 => Int, i16 => Int, i32 => Int, i64 => Int, u8 => Int, u16 => Int, u32 => Int,
    f32 => Float, f64 => Float, Decimal => Decimal, &'a str => Text, &'a [u8] => Bytes,
    Uuid => Uuid, Date => Date, Timespan => Timespan, Timestamp => Timestamp,
);

impl From<u64> for Cell<'_> {
    #[inline]
    fn from(value: u64) -> Self {
        i64::try_from(value).map_or(Self::UInt(value), Self::Int)
    }
}

impl<'a> From<&'a String> for Cell<'a> {
    #[inline]
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [Cell<'a>]> for Cell<'a> {
    fn from(items: &'a [Cell<'a>]) -> Self {
        Self::List(List(Items::Cells(items)))
    }
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<'a> From<&'a Value> for Cell<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Int(value) => Self::Int(*value),
            Value::UInt(value) => (*value).into(),
            Value::Float(value) => Self::Float(*value),
            Value::Decimal(value) => Self::Decimal(*value),
            Value::Text(value) => Self::Text(value),
            Value::Bytes(value) => Self::Bytes(value),
            Value::Uuid(value) => Self::Uuid(*value),
            Value::Date(value) => Self::Date(*value),
            Value::Timespan(value) => Self::Timespan(*value),
            Value::Timestamp(value) => Self::Timestamp(*value),
            Value::List(values) => Self::List(List(Items::Values(values))),
            Value::Fields(fields) => Self::Any(Nested(Source::Fields(fields))),
        }
    }
}

#[doc(hidden)]
impl<'a> From<&'a Field<'_>> for Cell<'a> {
    #[inline]
    fn from(field: &'a Field<'_>) -> Self {
        match field {
            Field::Text(text) => Self::Text(text),
            Field::Other(value) => value.into(),
        }
    }
}

#[doc(hidden)]
impl<'a> From<Plain<'a>> for Cell<'a> {
    #[inline]
    fn from(plain: Plain<'a>) -> Self {
        match plain {
            Plain::Int(value) => value.into(),
            Plain::Float(value) => value.into(),
            Plain::Time(value) => value.into(),
            Plain::Text(text) => text.into(),
        }
    }
}
