//! Packs many messages into one payload, for a server that is slow to take them one at a time.
//! Each has a length byte and its topic, and then a 32-bit length and its payload.

pub fn pack(out: &mut Vec<u8>, topic: &str, payload: &[u8]) {
    out.push(topic.len() as u8);
    out.extend_from_slice(topic.as_bytes());
    out.extend_from_slice(&(payload.len() as u32).to_le_bytes());
    out.extend_from_slice(payload);
}

/// Takes the first topic and payload off `packed`.
pub(crate) fn unpack<'a>(packed: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let length = *packed.split_off_first()?;
    let topic = packed.split_off(..usize::from(length))?;
    let length = u32::from_le_bytes(packed.split_off(..4)?.try_into().ok()?);
    Some((topic, packed.split_off(..length as usize)?))
}
