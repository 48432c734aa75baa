//! Recomputes the checksums of mutated log files, so that the mutations reach the parsers.

use tp_proto::record::{ENVELOPE_BYTES, Envelope, checksum, envelope_checksum};

const LENGTH_AT: usize = 4;
const BODY_CHECKSUM_AT: usize = 48;
const PREVIOUS_AT: usize = 52;
const PLACE_AT: usize = 56;

/// A segment's header, which is as long as an envelope, and then each of its records.
pub fn split(segment: &[u8]) -> Vec<Vec<u8>> {
    let (header, mut rest) = segment.split_at(ENVELOPE_BYTES);
    let mut parts = vec![header.to_vec()];
    while let Ok(envelope) = Envelope::decode(rest) {
        parts.push(rest.split_off(..envelope.record_bytes()).unwrap().to_vec());
    }
    parts
}

/// Joins what [`split`] gave into a segment in which each record is chained and in its place.
pub fn segment(mut parts: Vec<Vec<u8>>) -> Vec<u8> {
    let mut bytes = parts.remove(0);
    bytes.resize(ENVELOPE_BYTES, 0);
    let place_key = checksum(&bytes[16..32]);
    let mut previous = leading_checksum(&mut bytes);
    for mut part in parts {
        part.resize(part.len().max(ENVELOPE_BYTES), 0);
        put(&mut part, PREVIOUS_AT, previous);
        put(&mut part, PLACE_AT, place_key ^ bytes.len() as u32);
        record(&mut part);
        previous = envelope_checksum(&part);
        bytes.extend(part);
    }
    bytes
}

/// Sets a record's length and both of its checksums.
pub fn record(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().max(ENVELOPE_BYTES), 0);
    let (envelope, body) = bytes.split_at_mut(ENVELOPE_BYTES);
    put(envelope, LENGTH_AT, body.len() as u32);
    put(envelope, BODY_CHECKSUM_AT, checksum(body));
    leading_checksum(envelope);
}

/// Sets the checksum that a header, an envelope or a checkpoint begins with, and gives it.
pub fn leading_checksum(bytes: &mut [u8]) -> u32 {
    let Some((head, rest)) = bytes.split_first_chunk_mut() else { return 0 };
    *head = checksum(rest).to_le_bytes();
    u32::from_le_bytes(*head)
}

fn put(bytes: &mut [u8], at: usize, value: u32) {
    bytes[at..][..4].copy_from_slice(&value.to_le_bytes());
}
