//! Reads RVMSG, Rendezvous's self-describing format, without copying. All numbers are big-endian.
//!
//! A message is a 32-bit length that counts itself, [`MAGIC`], and then fields:
//!
//! | Part of a field | Bytes |
//! |---|---|
//! | name | a length byte, then the name, a NUL, and perhaps a 16-bit id. Length 0 means no name |
//! | type | one byte, a [`Kind`] |
//! | size | one byte below 120, or `79` and 16 bits, or `7a` and 32 bits. Those count themselves |
//! | data | a nested message begins at its magic, since the size serves as its length |

use tp_proto::bus::MAX_MESSAGE_BYTES;

use crate::ProtocolError::{self, Malformed};

pub const MAGIC: [u8; 4] = [0x99, 0x55, 0xee, 0xaa];

/// The size of the length and the magic, which is all of an empty message.
pub const HEAD_BYTES: usize = 8;

/// The largest envelope, with the message in it.
pub const MAX_BYTES: usize = MAX_MESSAGE_BYTES;

/// The most levels of messages within an envelope.
pub const MAX_DEPTH: usize = 64;

pub(crate) const MAX_TINY_SIZE: u8 = 119;
pub(crate) const SHORT_SIZE: u8 = 0x79;
pub(crate) const LONG_SIZE: u8 = 0x7a;

/// A field's type. The size gives a number's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    pub const MESSAGE: Self = Self(1);
    pub const SUBJECT: Self = Self(2);
    pub const DATE_TIME: Self = Self(3);
    pub const OPAQUE: Self = Self(7);
    pub const STRING: Self = Self(8);
    pub const BOOL: Self = Self(9);
    /// An IPv4 address or a port.
    pub const IP: Self = Self(10);
    pub const INT: Self = Self(11);
    pub const UINT: Self = Self(12);
    pub const FLOAT: Self = Self(13);
    pub const I64_ARRAY: Self = Self(40);
    pub const U64_ARRAY: Self = Self(41);
    pub const F64_ARRAY: Self = Self(45);
    /// These two begin with a 32-bit count.
    pub const STRING_ARRAY: Self = Self(48);
    pub const MESSAGE_ARRAY: Self = Self(49);

    /// The type and the width of the elements, if it is an array of numbers.
    pub fn element(self) -> Option<(Self, usize)> {
        match self.0 {
            // From i8 and u8 to i64 and u64.
            it @ 34..=41 => Some((Self(Self::INT.0 + it % 2), 1 << ((it - 34) / 2))),
            44 => Some((Self::FLOAT, 4)),
            45 => Some((Self::FLOAT, 8)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field<'a> {
    /// Without its NUL. It is empty for a field with no name.
    pub name: &'a [u8],
    pub id: Option<u16>,
    pub kind: Kind,
    pub data: &'a [u8],
}

impl<'a> Field<'a> {
    /// The bytes of a string, without its NUL.
    #[inline]
    pub fn string(&self) -> Option<&'a [u8]> {
        (self.kind == Kind::STRING).then(|| self.data.strip_suffix(&[0]).unwrap_or(self.data))
    }
}

/// The size of the message that `bytes` begin with, once its head is there.
#[inline]
pub fn size(bytes: &[u8]) -> Result<Option<usize>, ProtocolError> {
    let Some(&[a, b, c, d, ref magic @ ..]) = bytes.first_chunk::<HEAD_BYTES>() else {
        return Ok(None);
    };
    match u32::from_be_bytes([a, b, c, d]) as usize {
        _ if *magic != MAGIC => Err(Malformed("it lacks RVMSG's magic number")),
        ..HEAD_BYTES => Err(Malformed("its length is less than its head's")),
        size @ ..=MAX_BYTES => Ok(Some(size)),
        size => Err(ProtocolError::TooLarge(size)),
    }
}

/// The fields of one message. It ends after an error.
#[derive(Clone, Debug)]
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Reads exactly one whole message.
    #[inline]
    pub fn new(mut message: &'a [u8]) -> Result<Self, ProtocolError> {
        let reader = Self::take(&mut message)?;
        if message.is_empty() { Ok(reader) } else { Err(Malformed("other bytes follow it")) }
    }

    #[inline]
    fn take(input: &mut &'a [u8]) -> Result<Self, ProtocolError> {
        let message = size(input)?.and_then(|size| input.split_off(..size));
        Ok(Self(&message.ok_or(Malformed("it is cut short"))?[HEAD_BYTES..]))
    }

    /// Reads the data of a field that is a message.
    #[inline]
    pub fn nested(data: &'a [u8]) -> Result<Self, ProtocolError> {
        data.strip_prefix(&MAGIC).map(Self).ok_or(Malformed("a nested one lacks the magic number"))
    }

    /// Calls `visit` on each message in the data of a message array.
    pub fn each_of_array<E: From<ProtocolError>>(
        data: &'a [u8],
        mut visit: impl FnMut(Self) -> Result<(), E>,
    ) -> Result<(), E> {
        // An empty array may be written with no count.
        let Some((count, mut rest)) = data.split_first_chunk() else {
            return if data.is_empty() { Ok(()) } else { Err(WRONG_COUNT.into()) };
        };
        (0..u32::from_be_bytes(*count)).try_for_each(|_| visit(Self::take(&mut rest)?))?;
        if rest.is_empty() { Ok(()) } else { Err(WRONG_COUNT.into()) }
    }

    #[inline(always)]
    fn read(&mut self) -> Option<Field<'a>> {
        let input = &mut self.0;
        let length = *input.split_off_first()?;
        let (name, id) = match input.split_off(..length.into())? {
            [name @ .., 0, high, low] => (name, Some(u16::from_be_bytes([*high, *low]))),
            [name @ .., 0] | name => (name, None),
        };
        let &[kind, size] = input.split_off(..2)? else { return None };
        let size = match size {
            ..=MAX_TINY_SIZE => size.into(),
            SHORT_SIZE => unsigned(input.split_off(..2)?).checked_sub(2)?,
            LONG_SIZE => unsigned(input.split_off(..4)?).checked_sub(4)?,
            _ => return None,
        };
        Some(Field { name, id, kind: Kind(kind), data: input.split_off(..size as usize)? })
    }
}

const WRONG_COUNT: ProtocolError = Malformed("an array of messages has the wrong count");

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Field<'a>, ProtocolError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.read();
        if field.is_none() {
            self.0 = &[];
        }
        Some(field.ok_or(Malformed("a field is cut short, or its size is invalid")))
    }
}

/// Checks the structure of the messages within a field, which lies `depth` messages deep.
#[inline]
pub fn check(field: &Field<'_>, depth: usize) -> Result<(), ProtocolError> {
    match field.kind {
        Kind::MESSAGE => check_all(Reader::nested(field.data)?, depth + 1),
        Kind::MESSAGE_ARRAY => Reader::each_of_array(field.data, |it| check_all(it, depth + 1)),
        _ => Ok(()),
    }
}

fn check_all(mut fields: Reader<'_>, depth: usize) -> Result<(), ProtocolError> {
    if depth > MAX_DEPTH {
        return Err(ProtocolError::TooDeep);
    }
    fields.try_for_each(|field| check(&field?, depth))
}

/// The number in up to eight bytes.
#[inline(always)]
pub(crate) fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
