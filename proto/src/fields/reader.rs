//! Decodes typed fields from CBOR. It accepts the indefinite lengths and shorter floats that other
//! languages' encoders produce.

use std::borrow::Cow;

use minicbor::Decoder;
use minicbor::data::Type;

use super::Name;
use super::{
    EXTENDED_TIME, Fields, FieldsError, NANOS_KEY, NANOS_PER_SECOND, SECONDS_KEY, Value, deeper,
};
use crate::time::Timestamp;

const MILLIS_KEY: i64 = -3;
const MICROS_KEY: i64 = -6;

#[doc(hidden)]
impl From<minicbor::decode::Error> for FieldsError {
    fn from(error: minicbor::decode::Error) -> Self {
        malformed(error)
    }
}

fn malformed(reason: impl ToString) -> FieldsError {
    FieldsError::Malformed(reason.to_string())
}

/// A field's value, with its text borrowed from the payload.
#[derive(Debug)]
pub enum Field<'a> {
    Text(&'a str),
    /// Any other type, or text of indefinite length.
    Other(Value),
}

/// A value of one of the commonest types.
#[derive(Clone, Copy, Debug)]
pub enum Plain<'a> {
    Int(i64),
    Float(f64),
    Time(Timestamp),
    Ascii(&'a [u8]),
}

#[doc(hidden)]
impl From<Plain<'_>> for Value {
    fn from(plain: Plain<'_>) -> Self {
        match plain {
            Plain::Int(value) => value.into(),
            Plain::Float(value) => value.into(),
            Plain::Time(value) => value.into(),
            Plain::Ascii(text) => String::from_utf8_lossy(text).into_owned().into(),
        }
    }
}

/// An item's first byte, and the number that it holds or that follows it.
#[inline(always)]
fn take_head(input: &mut &[u8]) -> Option<(u8, u64)> {
    #[inline(always)]
    fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
        input.split_off(..N)?.try_into().ok()
    }
    let [first] = take(input)?;
    let number = match first & 0x1f {
        small @ ..24 => small.into(),
        24 => u8::from_be_bytes(take(input)?).into(),
        25 => u16::from_be_bytes(take(input)?).into(),
        26 => u32::from_be_bytes(take(input)?).into(),
        27 => u64::from_be_bytes(take(input)?),
        _ => return None,
    };
    Some((first, number))
}

/// Returns a payload's fields one at a time, for a caller that has no use for a [`Fields`].
pub struct Reader<'a> {
    input: Decoder<'a>,
    left: Option<u64>,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(payload: &'a [u8]) -> Result<Self, FieldsError> {
        let mut input = Decoder::new(payload);
        Ok(Self { left: input.map()?, input })
    }

    /// The next field's value, if it has this name and is a plain one in the spelling that
    /// [`Writer`](super::Writer) gives. Otherwise nothing is read. This is several times as quick.
    #[inline]
    pub fn read_plain(&mut self, name: &Name) -> Option<Plain<'a>> {
        let (all, left) = (self.input.input(), self.left.as_mut().filter(|it| **it > 0)?);
        let mut rest = name.strip_from(all.get(self.input.position()..)?)?;
        let value = match take_head(&mut rest)? {
            (0x00..=0x1b, number) => Plain::Int(number.try_into().ok()?),
            (0x20..=0x3b, number) => Plain::Int(!i64::try_from(number).ok()?),
            (0x60..=0x7b, length) => Plain::Ascii(
                rest.split_off(..usize::try_from(length).ok()?).filter(|it| it.is_ascii())?,
            ),
            (0xfb, bits) => Plain::Float(f64::from_bits(bits)),
            (0xd9, EXTENDED_TIME) => {
                let mut part = |key: &[u8]| {
                    rest = rest.strip_prefix(key)?;
                    i64::try_from(take_head(&mut rest).filter(|it| it.0 <= 0x1b)?.1).ok()
                };
                // A map of two, with the keys 1 and -9.
                let (seconds, nanos) = (part(&[0xa2, 0x01])?, part(&[0x28])?);
                let nanos = seconds.checked_mul(NANOS_PER_SECOND)?.checked_add(nanos)?;
                Plain::Time(Timestamp::from_nanos(nanos))
            }
            _ => return None,
        };
        *left -= 1;
        self.input.set_position(all.len() - rest.len());
        Some(value)
    }

    /// The next field's name and value.
    #[inline]
    pub fn read(&mut self) -> Result<Option<(Cow<'a, str>, Field<'a>)>, FieldsError> {
        let Self { input, left } = self;
        if !has_more(input, left)? {
            *left = Some(0);
            let is_all = input.position() == input.input().len();
            return if is_all { Ok(None) } else { Err(malformed("other bytes follow the fields")) };
        }
        let name = match input.datatype()? {
            Type::String => input.str()?.into(),
            _ => take_text(input)?.into(),
        };
        let field = match input.datatype()? {
            Type::String => Field::Text(input.str()?),
            _ => Field::Other(take_value(input, 1)?),
        };
        Ok(Some((name, field)))
    }
}

pub(super) fn decode(payload: &[u8]) -> Result<Fields, FieldsError> {
    let (mut reader, mut fields) = (Reader::new(payload)?, Vec::new());
    while let Some((name, field)) = reader.read()? {
        let value = match field {
            Field::Text(text) => text.into(),
            Field::Other(value) => value,
        };
        fields.push((name.into_owned().into(), value));
    }
    Ok(Fields(fields))
}

/// Whether a list or a map has another item. `left` is `None` if its length is indefinite.
#[inline]
fn has_more(input: &mut Decoder<'_>, left: &mut Option<u64>) -> Result<bool, FieldsError> {
    match left {
        Some(0) => return Ok(false),
        Some(left) => *left -= 1,
        None if input.datatype()? == Type::Break => {
            input.set_position(input.position() + 1);
            return Ok(false);
        }
        None => {}
    }
    Ok(true)
}

fn take_fields(input: &mut Decoder<'_>, depth: usize) -> Result<Fields, FieldsError> {
    let (mut left, mut fields) = (input.map()?, Vec::new());
    while has_more(input, &mut left)? {
        fields.push((take_text(input)?.into(), take_value(input, depth)?));
    }
    Ok(Fields(fields))
}

fn take_list(input: &mut Decoder<'_>, depth: usize) -> Result<Vec<Value>, FieldsError> {
    let (mut left, mut values) = (input.array()?, Vec::new());
    while has_more(input, &mut left)? {
        values.push(take_value(input, depth)?);
    }
    Ok(values)
}

fn take_text(input: &mut Decoder<'_>) -> Result<String, FieldsError> {
    Ok(input.str_iter()?.collect::<Result<_, _>>()?)
}

fn take_value(input: &mut Decoder<'_>, depth: usize) -> Result<Value, FieldsError> {
    Ok(match input.datatype()? {
        Type::Null => input.null().map(|()| Value::Null)?,
        Type::Bool => input.bool()?.into(),
        Type::U8 | Type::U16 | Type::U32 | Type::U64 => input.u64()?.into(),
        Type::I8 | Type::I16 | Type::I32 | Type::I64 | Type::Int => input.i64()?.into(),
        Type::F16 | Type::F32 | Type::F64 => input.f64()?.into(),
        Type::String | Type::StringIndef => take_text(input)?.into(),
        Type::Bytes | Type::BytesIndef => {
            let mut bytes = Vec::new();
            for chunk in input.bytes_iter()? {
                bytes.extend_from_slice(chunk?);
            }
            bytes.into()
        }
        Type::Array | Type::ArrayIndef => take_list(input, deeper(depth)?)?.into(),
        Type::Map | Type::MapIndef => take_fields(input, deeper(depth)?)?.into(),
        Type::Tag => take_time(input)?.into(),
        other => return Err(malformed(format_args!("no field can hold CBOR's {other}"))),
    })
}

/// Any other key could change the meaning, as a time scale does, so it is refused.
fn take_time(input: &mut Decoder<'_>) -> Result<Timestamp, FieldsError> {
    let tag = input.tag()?;
    if tag.as_u64() != EXTENDED_TIME {
        return Err(malformed(format_args!("it holds tag {tag}, and only 1001 is known")));
    }
    let (mut left, mut seconds, mut fraction) = (input.map()?, None, None);
    while has_more(input, &mut left)? {
        let (part, nanos_each) = match input.i64()? {
            SECONDS_KEY => (&mut seconds, NANOS_PER_SECOND),
            MILLIS_KEY => (&mut fraction, 1_000_000),
            MICROS_KEY => (&mut fraction, 1_000),
            NANOS_KEY => (&mut fraction, 1),
            key => return Err(malformed(format_args!("a timestamp has the unknown key {key}"))),
        };
        if part.replace(i128::from(input.i64()?) * i128::from(nanos_each)).is_some() {
            return Err(malformed("a timestamp gives its seconds or their fraction twice"));
        }
    }
    let seconds = seconds.ok_or_else(|| malformed("a timestamp has no seconds"))?;
    i64::try_from(seconds + fraction.unwrap_or(0))
        .map(Timestamp::from_nanos)
        .map_err(|_| malformed("a timestamp is outside the years 1677 to 2262"))
}
