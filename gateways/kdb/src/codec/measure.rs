//! Finds where a serialized value ends, and checks its structure on the way.

use super::{CodecError, Kind};

/// The most lists, dictionaries and the like that may lie one within another.
pub const MAX_DEPTH: usize = 32;

pub(super) const TABLE: i8 = 98;
pub(super) const DICTIONARY: i8 = 99;
pub(super) const LAMBDA: i8 = 100;
pub(super) const UNARY: i8 = 101;
pub(super) const SORTED_DICTIONARY: i8 = 127;
pub(super) const ERROR: i8 = -128;

/// Bytes in one order or the other.
pub(super) trait Input {
    fn bytes(&self) -> &[u8];

    /// Makes the numbers of this `width` in this range little-endian.
    fn swap_bytes(&mut self, start: usize, end: usize, width: usize);
}

impl Input for &[u8] {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self
    }

    #[inline]
    fn swap_bytes(&mut self, _: usize, _: usize, _: usize) {}
}

struct BigEndian<'a>(&'a mut [u8]);

impl Input for BigEndian<'_> {
    fn bytes(&self) -> &[u8] {
        self.0
    }

    fn swap_bytes(&mut self, start: usize, end: usize, width: usize) {
        // A guid is in the order of its text.
        if (2..=8).contains(&width) {
            self.0[start..end].chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
    }
}

/// Rewrites the big-endian value that begins these bytes.
pub fn to_little_endian(bytes: &mut [u8]) -> Result<(), CodecError> {
    end_of_value(&mut BigEndian(bytes), 0, 0).map(drop)
}

/// Most values are atoms, which cost no call.
#[inline(always)]
pub(super) fn end_of_value(
    input: &mut impl Input,
    at: usize,
    depth: usize,
) -> Result<usize, CodecError> {
    let number = input.bytes().get(at).ok_or(CodecError::Short)?.cast_signed();
    match Kind::from_number(number.unsigned_abs()) {
        Some(kind) if number < 0 => end_of_items(input, at + 1, kind, 1),
        _ => end_of_compound(input, at, depth),
    }
}

fn end_of_compound(input: &mut impl Input, at: usize, depth: usize) -> Result<usize, CodecError> {
    let number = input.bytes().get(at).ok_or(CodecError::Short)?.cast_signed();
    let (at, kind) = (at + 1, Kind::from_number(number.unsigned_abs()));
    let values = |input: &mut _, at, count| match depth < MAX_DEPTH {
        true => (0..count).try_fold(at, |at, _| end_of_value(input, at, depth + 1)),
        false => Err(CodecError::TooDeep),
    };
    match (number, kind) {
        (_, Some(kind)) => {
            let count = count(input, at + 1)?;
            end_of_items(input, at + 5, kind, count)
        }
        (0, _) => count(input, at + 1).and_then(|count| values(input, at + 5, count)),
        (TABLE, _) => values(input, at + 1, 1),
        (DICTIONARY | SORTED_DICTIONARY, _) => values(input, at, 2),
        (LAMBDA, _) => end_of_items(input, at, Kind::Symbol, 1).and_then(|at| values(input, at, 1)),
        // The primitives, then projections and compositions, then functions with an iterator.
        (UNARY..=103, _) => end_of_items(input, at, Kind::Byte, 1),
        (104 | 105, _) => count(input, at).and_then(|count| values(input, at + 4, count)),
        (106..=111, _) => values(input, at, 1),
        // q raises an error as it reads one, so none can be part of another value.
        (ERROR, _) if depth == 0 => end_of_items(input, at, Kind::Symbol, 1),
        _ => Err(CodecError::Type(number)),
    }
}

#[inline]
fn count(input: &mut impl Input, at: usize) -> Result<usize, CodecError> {
    end_of_items(input, at, Kind::Int, 1)?;
    let bytes = input.bytes()[at..].first_chunk().ok_or(CodecError::Short)?;
    let count = usize::try_from(i32::from_le_bytes(*bytes));
    count.map_err(|_| CodecError::Malformed("a list's count is negative"))
}

#[inline(always)]
pub(super) fn end_of_items(
    input: &mut impl Input,
    at: usize,
    kind: Kind,
    count: usize,
) -> Result<usize, CodecError> {
    let rest = input.bytes().get(at..).ok_or(CodecError::Short)?;
    let length = match kind.width() {
        0 if count == 1 => symbol_length(rest).map(|it| it + 1),
        0 => length_of_symbols(rest, count),
        width => count.checked_mul(width).filter(|it| *it <= rest.len()),
    };
    let end = at + length.ok_or(CodecError::Short)?;
    input.swap_bytes(at, end, kind.width());
    Ok(end)
}

fn length_of_symbols(bytes: &[u8], mut count: usize) -> Option<usize> {
    const BLOCK: usize = 64;
    let mut at = 0;
    // Whole blocks are counted several times as quickly as their symbols are found.
    while count > BLOCK {
        let block = bytes.get(at..)?.first_chunk::<BLOCK>()?;
        count -= usize::from(block.iter().map(|it| u8::from(*it == 0)).sum::<u8>());
        at += BLOCK;
    }
    (0..count).try_fold(at, |at, _| Some(at + symbol_length(bytes.get(at..)?)? + 1))
}

/// How many bytes come before the first NUL.
#[inline(always)]
pub(super) fn symbol_length(bytes: &[u8]) -> Option<usize> {
    use tp_proto::word;
    match word::load(bytes, 0).map(|it| word::equal(it, 0)) {
        Some(marks @ 1..) => Some(word::before(marks)),
        _ => bytes.iter().position(|it| *it == 0),
    }
}
