//! Reads and writes the varints in batches and rows, which are LEB128, and zigzag coded if they are signed.

use crate::word;

#[inline(always)]
pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)).cast_unsigned()
}

#[inline(always)]
pub fn unzigzag(coded: u64) -> i64 {
    (coded >> 1).cast_signed() ^ -(coded & 1).cast_signed()
}

#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline(always)]
pub fn put_signed(out: &mut Vec<u8>, number: i64) {
    put(out, zigzag(number));
}

#[inline(always)]
pub fn put_wide(out: &mut Vec<u8>, number: i128) {
    let mut coded = ((number << 1) ^ (number >> 127)).cast_unsigned();
    while coded > u64::MAX.into() {
        out.push(coded as u8 | 0x80);
        coded >>= 7;
    }
    put(out, coded as u64);
}

/// Refuses a number that has more bits than its type.
macro_rules! take {
    ($input:ident, $number:ty) => {{
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = *$input.split_off_first()?;
            if shift + 7 > <$number>::BITS && byte >> (<$number>::BITS - shift) != 0 {
                return None;
            }
            number |= <$number>::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break number;
            }
            shift += 7;
        }
    }};
}

#[inline(always)]
pub fn take(input: &mut &[u8]) -> Option<u64> {
    if let Some(first) = input.first().filter(|it| **it >= 0x80).and(word::load(input, 0))
        && let Some((number, length)) = word::from_varint(first)
    {
        return input.split_off(..length).map(|_| number);
    }
    Some(take!(input, u64))
}

#[inline(always)]
pub fn take_signed(input: &mut &[u8]) -> Option<i64> {
    take(input).map(unzigzag)
}

#[inline(always)]
pub fn take_wide(input: &mut &[u8]) -> Option<i128> {
    let whole = *input;
    take_signed(input).map(i128::from).or_else(|| {
        *input = whole;
        let coded: u128 = take!(input, u128);
        Some((coded >> 1).cast_signed() ^ -(coded & 1).cast_signed())
    })
}
