//! Decodes a small text file, such as `ems.yaml`, a token or a certificate.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The bytes on this line, counting from 1, are not text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not UTF-8 text; save it as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// Accepts UTF-8, or the encoding that a byte-order mark names.
pub fn decode_text(bytes: &[u8]) -> Result<String, NotText> {
    let decoded = to_utf8(bytes);
    let valid = decoded.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    // Transcoding puts a replacement character where the input was malformed.
    let is_transcoded = !bytes.ends_with(&decoded);
    let end = valid.find(char::REPLACEMENT_CHARACTER).filter(|_| is_transcoded);
    match &valid[..end.unwrap_or(valid.len())] {
        text if text.len() == decoded.len() => Ok(text.to_owned()),
        before => Err(NotText { line: before.split('\n').count() }),
    }
}

/// Transcodes bytes that begin with a byte-order mark, and passes any others through unchecked.
pub(crate) fn to_utf8(bytes: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::new();
    let mut reader =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    reader.read_to_end(&mut decoded).expect("reading a slice cannot fail");
    decoded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_character_is_text_only_if_the_file_really_has_one() {
        assert_eq!(decode_text("\u{feff}a \u{fffd}".as_bytes()).unwrap(), "a \u{fffd}");
        assert_eq!(decode_text(b"\xef\xbb\xbfa\n\xb3"), Err(NotText { line: 2 }));
        assert_eq!(decode_text(b"\xff\xfea\0\n\0\0\xd8"), Err(NotText { line: 2 }));
    }
}
