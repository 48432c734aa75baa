//! Fuzzes the parser of q's requests, as source text and as values. A refusal must stay short.

#![no_main]

use tp_kdb::codec::{Encoded, Kind, write};
use tp_kdb::request::Request;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut string = Vec::new();
    write::vector(&mut string, Kind::Char, input);
    for message in [input, &string].into_iter().flat_map(Encoded::whole) {
        match Request::of(message.value()) {
            Ok(Request::Query(query)) => assert!(query.parts().len() <= 2 * input.len() + 10),
            Ok(Request::Update { .. }) => {}
            Err(unknown) => assert!(unknown.to_string().len() < 700),
        }
    }
});
