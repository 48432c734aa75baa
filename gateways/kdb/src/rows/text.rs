//! Converts between q's text, which is any bytes, and a stream's, which is UTF-8.
//!
//! A byte that is no part of UTF-8 becomes one of the characters [`RAW_BYTES`], and so does each byte
//! of such a character itself. So all bytes come back as they went in.

use std::borrow::Cow;

use tp_proto::table::RAW_BYTES;
use tp_proto::utf8;

/// The first byte of each of those characters in UTF-8.
const RAW_LEAD: u8 = 0xef;

fn raw(byte: u8) -> char {
    char::from_u32(u32::from(*RAW_BYTES.start()) | u32::from(byte)).unwrap_or_default()
}

pub fn from_q(bytes: &[u8]) -> Cow<'_, str> {
    if let Some(text) = utf8::text(bytes).filter(|_| !bytes.contains(&RAW_LEAD)) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match RAW_BYTES.contains(&character) {
                true => text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(raw)),
                false => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(raw));
    }
    text.into()
}

#[inline]
pub fn to_q(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() {
        return text.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match RAW_BYTES.contains(&character) {
            true => bytes.push(u32::from(character) as u8),
            false => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

/// Appends a symbol and its NUL. No symbol can hold another NUL, so that becomes `␀`.
#[inline]
pub fn put_symbol(out: &mut Vec<u8>, text: &str) {
    match text.bytes().all(|it| (1..0x80).contains(&it)) {
        true => out.extend_from_slice(text.as_bytes()),
        false => out.extend_from_slice(&to_q(&text.replace('\0', "␀"))),
    }
    out.push(0);
}
