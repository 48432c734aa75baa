//! Fuzzes q's decompression. It gives just the length asked for, or an error, and never more than the
//! expansion that a frame's header is held to.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((length, body)) = input.split_first_chunk() else { return };
    let length = usize::from(u16::from_le_bytes(*length));
    if let Ok(expanded) = tp_kdb::codec::decompress(body, length) {
        assert!(expanded.len() == length && length <= 121 * body.len());
    }
});
