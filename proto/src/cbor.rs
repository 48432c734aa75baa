//! Encodes and decodes protocol messages as CBOR.

use minicbor::{Decode, Encode};

/// Whether a field that was added to a structure can be left off its end.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Appends `value` to `out` as CBOR.
pub fn encode_into(value: &impl Encode<()>, out: &mut Vec<u8>) {
    // Only the writer can fail a derived encoder, and a vector does not.
    let _ = minicbor::encode(value, out);
}

/// Reads one CBOR value.
pub fn decode<T: for<'a> Decode<'a, ()>>(bytes: &[u8]) -> Result<T, minicbor::decode::Error> {
    minicbor::decode(bytes)
}
