//! Defines [`Value`], a q value that borrows its serialized bytes.

use std::fmt;

use super::measure::*;
use super::{CodecError, Kind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// Its bytes, which for a symbol have no NUL.
    Atom(Kind, &'a [u8]),
    List(List<'a>),
    Dictionary {
        is_sorted: bool,
        keys: Encoded<'a>,
        values: Encoded<'a>,
    },
    /// The dictionary is from the columns' names to the columns.
    Table {
        attribute: u8,
        dictionary: Encoded<'a>,
    },
    Lambda {
        namespace: &'a [u8],
        source: Encoded<'a>,
    },
    /// The generic null, `::`.
    Nil,
    /// Any other function.
    Function(Encoded<'a>),
    Error(&'a [u8]),
}

/// The bytes of one value, whose structure has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoded<'a>(&'a [u8]);

/// A vector or a general list. As an iterator, it is the items that are left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct List<'a> {
    /// A general list has none.
    pub kind: Option<Kind>,
    pub attribute: u8,
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// Takes the value that begins `input`.
    #[inline(always)]
    pub fn take(input: &mut &'a [u8]) -> Result<Self, CodecError> {
        let end = end_of_value(input, 0, 0)?;
        input.split_off(..end).map(Self).ok_or(CodecError::Short)
    }

    /// Checks that these bytes are one value.
    #[inline]
    pub fn whole(mut bytes: &'a [u8]) -> Result<Self, CodecError> {
        let value = Self::take(&mut bytes)?;
        bytes.is_empty().then_some(value).ok_or(CodecError::Malformed("bytes follow the value"))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn value(self) -> Value<'a> {
        self.read().unwrap_or(Value::Nil)
    }

    #[inline(always)]
    fn read(self) -> Option<Value<'a>> {
        let (number, mut rest) = self.0.split_first().map(|it| (it.0.cast_signed(), it.1))?;
        Some(match (number, Kind::from_number(number.unsigned_abs())) {
            (..0, Some(Kind::Symbol)) => Value::Atom(Kind::Symbol, rest.split_last()?.1),
            (..0, Some(kind)) => Value::Atom(kind, rest),
            (0, kind) | (_, kind @ Some(_)) => {
                let ([attribute, count @ ..], bytes) = rest.split_first_chunk::<5>()?;
                let count = u32::from_le_bytes(*count) as usize;
                Value::List(List { kind, attribute: *attribute, count, bytes })
            }
            (TABLE, _) => Value::Table { attribute: *rest.first()?, dictionary: Self(&rest[1..]) },
            (DICTIONARY | SORTED_DICTIONARY, _) => {
                let keys = Self::take(&mut rest).ok()?;
                Value::Dictionary { is_sorted: number != DICTIONARY, keys, values: Self(rest) }
            }
            (LAMBDA, _) => {
                let (namespace, source) = rest.split_at(symbol_length(rest)?);
                Value::Lambda { namespace, source: Self(&source[1..]) }
            }
            (UNARY, _) if rest == [0] => Value::Nil,
            (ERROR, _) => Value::Error(rest.split_last()?.1),
            _ => Value::Function(self),
        })
    }
}

impl<'a> Value<'a> {
    /// The bytes of a symbol, a string or a char.
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Atom(Kind::Symbol | Kind::Char, bytes) => Some(bytes),
            Self::List(List { kind: Some(Kind::Char), bytes, .. }) => Some(bytes),
            _ => None,
        }
    }

    #[inline]
    pub fn list(self) -> Option<List<'a>> {
        if let Self::List(list) = self { Some(list) } else { None }
    }

    /// The names and the values of a dictionary from symbols, or a table's names and columns.
    pub fn named(self) -> Option<(List<'a>, List<'a>)> {
        match self {
            Self::Table { dictionary, .. } => dictionary.value().named(),
            Self::Dictionary { keys, values, .. } => {
                let (names, values) = keys.value().list().zip(values.value().list())?;
                (names.kind == Some(Kind::Symbol) && names.len() == values.len())
                    .then_some((names, values))
            }
            _ => None,
        }
    }
}

/// Says what sort of value it is.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Atom(kind, _) if f.alternate() => f.write_str(&kind.name()),
            Self::Atom(kind, _) => write!(f, "an atom of type {}", kind.name()),
            Self::List(List { kind: Some(kind), .. }) => {
                write!(f, "a list of type {}", kind.name())
            }
            Self::List(_) => f.write_str("a general list"),
            Self::Dictionary { .. } => f.write_str("a dictionary"),
            Self::Table { .. } => f.write_str("a table"),
            Self::Lambda { .. } | Self::Function(_) => f.write_str("a function"),
            Self::Nil => f.write_str("::"),
            Self::Error(_) => f.write_str("an error"),
        }
    }
}

impl<'a> List<'a> {
    /// The serialized items that are left.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Takes the next item of a general list, if it is an atom. It gives the atom's type, the bytes
    /// from it on, and its length.
    #[inline(always)]
    pub fn next_atom(&mut self) -> Option<(Kind, &'a [u8], usize)> {
        let (number, bytes) = self.bytes.split_first().filter(|_| self.kind.is_none())?;
        let kind = Kind::from_number(number.wrapping_neg())?;
        let (length, ending) = match kind.width() {
            0 => (symbol_length(bytes)?, 1),
            width => (width, 0),
        };
        (self.count, self.bytes) = (self.count.checked_sub(1)?, bytes.get(length + ending..)?);
        Some((kind, bytes, length))
    }
}

impl<'a> Iterator for List<'a> {
    type Item = Value<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        self.count = self.count.checked_sub(1)?;
        Some(match self.kind {
            // The last item ends where the list does, so it need not be measured again.
            None if self.count == 0 => Encoded(std::mem::take(&mut self.bytes)).value(),
            None => Encoded::take(&mut self.bytes).ok()?.value(),
            Some(Kind::Symbol) => {
                let symbol = self.bytes.split_off(..=symbol_length(self.bytes)?)?;
                Value::Atom(Kind::Symbol, symbol.split_last()?.1)
            }
            Some(kind) => Value::Atom(kind, self.bytes.split_off(..kind.width())?),
        })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for List<'_> {}
