//! Reads a message's topic, origin and payload out of its batch. Stream messages and bus messages
//! have the same layout, so both use this.

use tp_proto::batch::{Slot, Span};
use tp_proto::utf8;

use crate::{Encoding, Fields, FieldsError};

/// The server has checked that every name is UTF-8.
#[inline]
pub(crate) fn name(span: Span, batch: &[u8]) -> &str {
    utf8::text(span.of(batch)).unwrap_or_default()
}

#[inline]
pub(crate) fn text<'a>(slot: &Slot, batch: &'a [u8]) -> Option<&'a str> {
    (slot.encoding == Encoding::TEXT).then(|| str::from_utf8(slot.payload.of(batch)).ok())?
}

pub(crate) fn fields(slot: &Slot, batch: &[u8]) -> Result<Fields, FieldsError> {
    match slot.encoding {
        Encoding::FIELDS => Fields::decode(slot.payload.of(batch)),
        _ => Err(FieldsError::Malformed("it was published in another encoding".into())),
    }
}
