//! Decodes a small text file, such as `ems.yaml`, a token or a certificate.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytes;

/// The bytes on this line, counting from 1, are not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not UTF-8 text; save it as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// Accepts UTF-8, or the encoding that a byte-order mark names.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    let decoded = to_utf8(bytes);
    let text = String::from_utf8_lossy(&decoded);
    match text.split_once(char::REPLACEMENT_CHARACTER) {
        Some((before, _)) => Err(NotText { line: before.split('\n').count() }),
        None => Ok(text.into_owned()),
    }
}

/// Transcodes bytes that begin with a byte-order mark, and passes any others through unchecked.
pub(crate) fn to_utf8(bytes: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::new();
    DecodeReaderBytes::new(bytes).read_to_end(&mut decoded).expect("reading a slice cannot fail");
    decoded
}
