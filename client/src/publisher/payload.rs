//! The arguments of a `publish` call: a message's [`Payload`], and its optional [`Header`].

use tp_proto::table::{Misfit, RowWriter};

use crate::{Encoding, Fields, FieldsError, Table, Timestamp};

/// A message's content. Text, bytes and [`Fields`] all convert into it, by reference.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a>(Content<'a>);

#[derive(Clone, Copy, Debug)]
enum Content<'a> {
    Encoded(Encoding, &'a [u8]),
    Fields(&'a Fields),
}

impl<'a> Payload<'a> {
    /// Bytes that are in `encoding` already, such as those of a message that is being passed on.
    #[inline]
    pub fn encoded(encoding: Encoding, bytes: &'a [u8]) -> Self {
        Self(Content::Encoded(encoding, bytes))
    }

    /// Returns the encoding and the bytes. Only fields need the `scratch` buffer.
    #[inline]
    pub(crate) fn encode(
        self,
        scratch: &'a mut Vec<u8>,
    ) -> Result<(Encoding, &'a [u8]), FieldsError> {
        match self.0 {
            Content::Encoded(encoding, bytes) => Ok((encoding, bytes)),
            Content::Fields(fields) => {
                scratch.clear();
                fields.encode_into(scratch)?;
                Ok((Encoding::FIELDS, scratch))
            }
        }
    }
}

impl Payload<'_> {
    /// Encodes it as a row of the table that owns `topic`.
    #[inline]
    pub(crate) fn write_row(
        self,
        writer: &mut RowWriter,
        table: &Table,
        topic: &str,
    ) -> Result<(), Misfit> {
        match self.0 {
            Content::Encoded(encoding, bytes) => {
                writer.write_payload(table, topic, encoding, bytes)
            }
            Content::Fields(fields) => writer.write_fields(table, topic, fields),
        }
    }
}

impl<'a> From<&'a str> for Payload<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self::encoded(Encoding::TEXT, text.as_bytes())
    }
}

impl<'a> From<&'a String> for Payload<'a> {
    #[inline]
    fn from(text: &'a String) -> Self {
        text.as_str().into()
    }
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self::encoded(Encoding::RAW, bytes)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        bytes.as_slice().into()
    }
}

impl<'a> From<&'a Vec<u8>> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a Vec<u8>) -> Self {
        bytes.as_slice().into()
    }
}

impl<'a> From<&'a Fields> for Payload<'a> {
    #[inline]
    fn from(fields: &'a Fields) -> Self {
        Self(Content::Fields(fields))
    }
}

/// The parts of a message's header that the caller sets. The publisher fills in the rest.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Header<'a> {
    pub(crate) origin: Option<&'a str>,
    pub(crate) id: Option<u64>,
    pub(crate) time: Option<Timestamp>,
}

impl<'a> Header<'a> {
    /// A header with every part left to its default.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the source of the message. The default is the publisher's origin.
    #[inline]
    pub fn origin(self, origin: &'a str) -> Self {
        Self { origin: Some(origin), ..self }
    }

    /// Sets the message's sequence number within its origin. The default is one above the
    /// publisher's highest so far. In a dedup group there is no default, and each id must be above
    /// the one before.
    #[inline]
    pub fn id(self, id: u64) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Sets when the message was made. The default is now. In a table, a `timestamp` column named
    /// `time` takes its place, unless that is null.
    #[inline]
    pub fn time(self, time: Timestamp) -> Self {
        Self { time: Some(time), ..self }
    }
}
