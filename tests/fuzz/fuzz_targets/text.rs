//! Fuzzes the decoder of small text files and the `HOST:PORT` parser. Text must decode the same
//! from UTF-8 and from UTF-16, and an accepted address must parse the same once displayed.

#![no_main]

use tp_net::{HostPort, decode_text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = decode_text(bytes) else { return };
    // A second byte-order mark is not text that a file would begin with, and in UTF-16 a
    // replacement character is refused.
    if !text.starts_with('\u{feff}') && !text.contains(char::REPLACEMENT_CHARACTER) {
        let marked = format!("\u{feff}{text}");
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode_text(&utf16).as_ref(), Ok(&text));
        assert_eq!(decode_text(marked.as_bytes()).as_ref(), Ok(&text));
    }
    for address in [None, Some(7311)].into_iter().flat_map(|port| HostPort::parse(&text, port)) {
        assert_eq!(HostPort::parse(&address.to_string(), None), Ok(address));
    }
});
