//! Reads the short texts that each message has, such as its topic and its symbols.

/// As [`str::from_utf8`], and several times as quick for a few bytes of ASCII.
#[inline]
pub fn text(bytes: &[u8]) -> Option<&str> {
    if bytes.iter().fold(0, |all, byte| all | byte) < 0x80 {
        #[expect(unsafe_code)]
        // SAFETY: ASCII is UTF-8.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}
