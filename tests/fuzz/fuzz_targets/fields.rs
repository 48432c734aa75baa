//! Fuzzes typed fields. Any payload that decodes must encode, and decode to the same again.

#![no_main]

use tp_proto::fields::Fields;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    let Ok(fields) = Fields::decode(payload) else { return };
    let mut encoded = Vec::new();
    fields.encode_into(&mut encoded).unwrap();
    let again = Fields::decode(&encoded).unwrap();
    // A NaN is not equal to itself, but prints the same.
    assert!(again == fields || format!("{again:?}") == format!("{fields:?}"));
});
