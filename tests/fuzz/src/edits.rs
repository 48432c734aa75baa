//! Turns the fuzzer's input into mutations of valid bytes.

use libfuzzer_sys::arbitrary::{Result, Unstructured};

/// The largest number in CBOR, which takes the place of a small one to provoke an overflow.
const HUGE: [u8; 9] = [0x1b, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];

/// Makes one change to `bytes`, which may change their length.
pub fn edit(input: &mut Unstructured<'_>, bytes: &mut Vec<u8>) -> Result<()> {
    let at = usize::from(input.arbitrary::<u16>()?) % (bytes.len() + 1);
    let (how, length) = (input.arbitrary::<u8>()?, input.int_in_range(1..=16)?.min(input.len()));
    let (removed, added) = match how % 8 {
        0 => (0, input.bytes(length)?),
        1 => (length, &[][..]),
        2 => (bytes.len(), &[][..]),
        3 => (1, &HUGE[..]),
        4 => (length, input.bytes(length)?),
        _ => (1, input.bytes(1)?),
    };
    bytes.splice(at..bytes.len().min(at + removed), added.iter().copied());
    Ok(())
}
