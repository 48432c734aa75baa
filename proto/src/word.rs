//! Handles up to eight bytes at once, as a little-endian word.
//!
//! Symbols and numbers differ in length from one row to the next. A loop over their bytes ends where
//! the processor does not expect it to, which costs more than all the work here.

const ONES: u64 = 0x0101_0101_0101_0101;

/// The highest bit of each byte.
pub const HIGH_BITS: u64 = ONES << 7;

/// The least number whose varint is longer than a word.
pub const VARINT_LIMIT: u64 = 1 << 56;

#[inline(always)]
pub fn load(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

#[inline(always)]
pub fn store(bytes: &mut [u8], at: usize, word: u64) -> Option<()> {
    bytes.get_mut(at..)?.first_chunk_mut().map(|it| *it = word.to_le_bytes())
}

/// The first `count` bytes of a word, which are 1 to 8.
#[inline(always)]
pub fn first(word: u64, count: usize) -> u64 {
    word & u64::MAX.wrapping_shr(64_usize.wrapping_sub(8 * count) as u32)
}

/// The first `count` of these bytes, which are 1 to 8.
#[inline(always)]
pub fn gather(bytes: &[u8], count: usize) -> Option<u64> {
    let word = match load(bytes, 0) {
        Some(word) => word,
        None => {
            let (mut word, last) = (0, bytes.len().checked_sub(1)?);
            for at in 0..7 {
                word |= u64::from(bytes[at.min(last)]) << (8 * at);
            }
            word
        }
    };
    Some(first(word, count))
}

/// Whether two texts are the same. Up to 16 bytes, this is quicker than the call that `==` makes.
#[inline(always)]
pub fn same(one: &[u8], other: &[u8]) -> bool {
    fn ends<const N: usize>(text: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (text.first_chunk(), text.last_chunk())
    }
    match one.len() {
        length if length != other.len() => false,
        8..=16 => ends::<8>(one) == ends(other),
        4..8 => ends::<4>(one) == ends(other),
        _ => one == other,
    }
}

/// Marks the first byte below `limit`, which is at most 128, with its highest bit. Later bytes may
/// be marked whatever they are.
#[inline(always)]
pub fn below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & HIGH_BITS
}

/// The same, for the first that equals `byte`.
#[inline(always)]
pub fn equal(word: u64, byte: u8) -> u64 {
    below(word ^ (ONES * u64::from(byte)), 1)
}

/// How many bytes come before the first that is marked, or 8.
#[inline(always)]
pub fn before(marks: u64) -> usize {
    marks.trailing_zeros() as usize / 8
}

/// The value of the decimal digits that begin a word, and their count.
#[inline(always)]
pub fn digits(word: u64) -> (u64, usize) {
    let values = word ^ (ONES * u64::from(b'0'));
    let count = before((values.wrapping_add(ONES * (0x80 - 10)) | values) & HIGH_BITS);
    let aligned = values.unbounded_shl(64 - 8 * count as u32);
    let pairs = aligned.wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32, count)
}

/// The LEB128 varint of a number below [`VARINT_LIMIT`], and its length.
#[inline(always)]
pub fn to_varint(number: u64) -> (u64, usize) {
    let halves = number & 0x0fff_ffff | number << 4 & 0x0fff_ffff << 32;
    let quarters = halves & 0x0000_3fff_0000_3fff | halves << 2 & 0x3fff_0000_3fff_0000;
    let groups = quarters & 0x007f_007f_007f_007f | quarters << 1 & 0x7f00_7f00_7f00_7f00;
    let last = (groups | 1).ilog2() / 8;
    (groups | HIGH_BITS & ((1 << (8 * last)) - 1), last as usize + 1)
}

/// The length of the varint that begins a word, if it ends there.
#[inline(always)]
pub fn varint_length(word: u64) -> Option<usize> {
    let ends = !word & HIGH_BITS;
    (ends != 0).then(|| before(ends) + 1)
}

/// The value of the varint that begins a word, and its length, if it ends there.
#[inline(always)]
pub fn from_varint(word: u64) -> Option<(u64, usize)> {
    let length = varint_length(word)?;
    let groups = first(word, length);
    let quarters = groups & 0x007f_007f_007f_007f | (groups & 0x7f00_7f00_7f00_7f00) >> 1;
    let halves = quarters & 0x0000_3fff_0000_3fff | (quarters & 0x3fff_0000_3fff_0000) >> 2;
    Some((halves & 0x0fff_ffff | (halves & 0x0fff_ffff << 32) >> 4, length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_are_those_of_a_loop() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let number = random.u64(..VARINT_LIMIT) >> random.u32(..57);
            let (mut bytes, mut rest) = (Vec::new(), number);
            while rest >= 0x80 {
                bytes.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            bytes.push(rest as u8);
            let length = bytes.len();
            assert_eq!(to_varint(number), (gather(&bytes, length).unwrap(), length));
            bytes.extend(random.u64(..).to_le_bytes());
            assert_eq!(from_varint(load(&bytes, 0).unwrap()), Some((number, length)));
        }
        assert_eq!(from_varint(u64::MAX), None);
    }

    #[test]
    fn digits_end_at_any_other_byte() {
        for (count, end) in (0..=8).flat_map(|count| (0..=255).map(move |end: u8| (count, end))) {
            let text = &"90817263"[..count];
            let word = load(&[text.as_bytes(), &[end], b"99999999"].concat(), 0).unwrap();
            if !end.is_ascii_digit() {
                assert_eq!(digits(word), (text.parse().unwrap_or(0), count), "{text} {end}");
            }
        }
    }
}
