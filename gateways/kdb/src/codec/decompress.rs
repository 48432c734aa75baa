//! Expands the body of a compressed frame.
//!
//! It is groups of a flag byte and eight items, each a literal byte or a copy of earlier output. A
//! copy names its source by the XOR of that source's first two bytes, so both ends keep a table of
//! where each such pair was last seen.

use super::CodecError;

/// The output grows only as the input fills it, whatever `length` says.
pub fn decompress(mut input: &[u8], length: usize) -> Result<Vec<u8>, CodecError> {
    let mut next = || input.split_off_first().copied().ok_or(CodecError::Short);
    let (mut out, mut pairs, mut entered) = (Vec::new(), [usize::MAX; 256], 0);
    // The bits that are left of the flag byte, below one that marks their end.
    let mut flags = 1;
    while out.len() < length {
        if flags == 1 {
            flags = u16::from(next()?) | 1 << 8;
        }
        let (is_copy, start) = (flags & 1 == 1, out.len());
        flags >>= 1;
        if is_copy {
            let (source, count) = (pairs[usize::from(next()?)], usize::from(next()?) + 2);
            if source >= start || start + count > length {
                return Err(CodecError::Malformed("a compressed message copies what is not there"));
            }
            // A copy may overlap its own output.
            (source..source + count).for_each(|at| out.push(out[at]));
        } else {
            out.push(next()?);
        }
        // Of a copy, only the first pair is entered.
        for at in entered..start + usize::from(is_copy) {
            pairs[usize::from(out[at] ^ out[at + 1])] = at;
        }
        entered = if is_copy { out.len() } else { start };
    }
    Ok(out)
}
