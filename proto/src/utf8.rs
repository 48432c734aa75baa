//! Reads the short texts that each message has, such as its topic and its symbols.

/// As [`str::from_utf8`], and several times as quick for a few bytes of ASCII.
#[inline]
pub fn text(bytes: &[u8]) -> Option<&str> {
    if is_ascii(bytes) {
        #[expect(unsafe_code)]
        // SAFETY: ASCII is UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}

/// The last word overlaps the one before, so that no loop goes over single bytes.
#[inline]
fn is_ascii(bytes: &[u8]) -> bool {
    let Some(&last) = bytes.last_chunk() else {
        return bytes.iter().fold(0, |all, byte| all | byte) < 0x80;
    };
    let (mut all, mut rest) = (u64::from_ne_bytes(last), bytes);
    while let Some((&word, more)) = rest.split_first_chunk().filter(|_| all & TOP_BITS == 0) {
        (all, rest) = (all | u64::from_ne_bytes(word), more);
    }
    all & TOP_BITS == 0
}

const TOP_BITS: u64 = u64::from_ne_bytes([0x80; 8]);

#[cfg(test)]
mod tests {
    #[test]
    fn a_bad_byte_is_found_at_any_place_in_any_length() {
        for (length, at) in (1..40).flat_map(|length| (0..length).map(move |at| (length, at))) {
            let mut bytes = vec![b'a'; length];
            assert!(super::text(&bytes).is_some());
            bytes[at] = 0x80;
            assert_eq!(super::text(&bytes), None);
        }
    }
}
