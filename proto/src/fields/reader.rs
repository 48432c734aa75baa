//! Decodes typed fields from CBOR. It accepts the indefinite lengths and shorter floats that other
//! languages' encoders produce.

use std::borrow::Cow;

use minicbor::Decoder;
use minicbor::data::Type;

use super::tagged::{has_more, take_tagged};
use super::{EXTENDED_TIME, Fields, FieldsError, NANOS_PER_SECOND, Name, Value, deeper, malformed};
use crate::time::Timestamp;
use crate::utf8;

const TRAILING_BYTES: &str = "other bytes follow the fields";

#[doc(hidden)]
impl From<minicbor::decode::Error> for FieldsError {
    fn from(error: minicbor::decode::Error) -> Self {
        malformed(error)
    }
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
    Text(&'a str),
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
            (0x60..=0x7b, length) => {
                Plain::Text(utf8::text(rest.split_off(..usize::try_from(length).ok()?)?)?)
            }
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
            return if is_all { Ok(None) } else { Err(malformed(TRAILING_BYTES)) };
        }
        let name = match input.datatype()? {
            Type::String => input.str()?.into(),
            _ => take_text(input)?.into(),
        };
        let field = match input.datatype()? {
            Type::String => Field::Text(input.str()?),
            _ => Field::Other(take_value(input, 1, &mut Budget::new(usize::MAX))?),
        };
        Ok(Some((name, field)))
    }
}

/// How many values have been read, and how many may be.
struct Budget {
    spent: usize,
    limit: usize,
}

impl Budget {
    fn new(limit: usize) -> Self {
        Self { spent: 0, limit }
    }

    fn spend(&mut self) -> Result<(), FieldsError> {
        self.spent += 1;
        if self.spent <= self.limit { Ok(()) } else { Err(FieldsError::TooMany(self.limit)) }
    }
}

pub(super) fn decode(payload: &[u8], max_values: usize) -> Result<Fields, FieldsError> {
    let mut input = Decoder::new(payload);
    let fields = take_fields(&mut input, 1, &mut Budget::new(max_values))?;
    if input.position() == payload.len() { Ok(fields) } else { Err(malformed(TRAILING_BYTES)) }
}

fn take_fields(
    input: &mut Decoder<'_>,
    depth: usize,
    budget: &mut Budget,
) -> Result<Fields, FieldsError> {
    let (mut left, mut fields) = (input.map()?, Vec::new());
    while has_more(input, &mut left)? {
        fields.push((take_text(input)?.into(), take_value(input, depth, budget)?));
    }
    Ok(Fields(fields))
}

fn take_list(
    input: &mut Decoder<'_>,
    depth: usize,
    budget: &mut Budget,
) -> Result<Vec<Value>, FieldsError> {
    let (mut left, mut values) = (input.array()?, Vec::new());
    while has_more(input, &mut left)? {
        values.push(take_value(input, depth, budget)?);
    }
    Ok(values)
}

fn take_text(input: &mut Decoder<'_>) -> Result<String, FieldsError> {
    match input.datatype()? {
        Type::String => Ok(input.str()?.into()),
        _ => Ok(input.str_iter()?.collect::<Result<_, _>>()?),
    }
}

fn take_value(
    input: &mut Decoder<'_>,
    depth: usize,
    budget: &mut Budget,
) -> Result<Value, FieldsError> {
    budget.spend()?;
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
        Type::Array | Type::ArrayIndef => take_list(input, deeper(depth)?, budget)?.into(),
        Type::Map | Type::MapIndef => take_fields(input, deeper(depth)?, budget)?.into(),
        Type::Tag => take_tagged(input)?,
        other => return Err(malformed(format_args!("no field can hold CBOR's {other}"))),
    })
}

/// Reads one value that a field could hold, with nothing after it.
pub(crate) fn decode_value(bytes: &[u8]) -> Result<Value, FieldsError> {
    let mut input = Decoder::new(bytes);
    let value = take_value(&mut input, 1, &mut Budget::new(usize::MAX))?;
    if input.position() == bytes.len() { Ok(value) } else { Err(malformed("other bytes follow")) }
}
