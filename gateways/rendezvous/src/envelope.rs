//! Reads and writes envelopes: the messages that a library and its daemon exchange.
//!
//! | `mtype` | Other fields | Meaning |
//! |---|---|---|
//! | `I`, `R` | | Steps of the [handshake](crate::handshake) |
//! | `L`, `C` | `sub` | Listen to a filter, or cancel one such listen |
//! | `D` | `sub`, `data`, perhaps `return` | A program's message, and the subject for replies to it |

use crate::ProtocolError::{self, Malformed};
use crate::message::{self, Field, Kind, Reader};
use crate::writer::Writer;

/// The longest element of a subject that the format can hold.
pub const MAX_ELEMENT_BYTES: usize = 253;

/// What a library asks of its daemon once it is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Listen,
    Cancel,
    Data,
}

/// An envelope whose structure is valid throughout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    pub verb: Verb,
    pub reply: Option<&'a [u8]>,
    /// It is nearly always a message.
    pub data: Option<Field<'a>>,
}

impl<'a> Envelope<'a> {
    /// Reads a whole envelope, and leaves its dotted subject in `subject`. An empty envelope, which
    /// means nothing, gives `None`.
    #[inline]
    pub fn parse(bytes: &'a [u8], subject: &mut Vec<u8>) -> Result<Option<Self>, ProtocolError> {
        let (mut letter, mut elements, mut reply, mut data) = (None, None, None, None);
        for field in Reader::new(bytes)? {
            let field = field?;
            message::check(&field, 0)?;
            let slot = match field.name {
                b"mtype" => &mut letter,
                b"sub" => &mut elements,
                b"return" => &mut reply,
                b"data" => &mut data,
                _ => continue,
            };
            // A library might read the other of the two, which no grant has been checked against.
            if slot.replace(field).is_some() {
                return Err(Malformed("its envelope has a field twice"));
            }
        }
        let verb = match letter.and_then(|it| it.string()) {
            Some(b"D") => Verb::Data,
            Some(b"L") => Verb::Listen,
            Some(b"C") => Verb::Cancel,
            _ if bytes.len() == message::HEAD_BYTES => return Ok(None),
            _ => return Err(Malformed("its `mtype` is not D, L or C")),
        };
        let elements = elements.filter(|it| it.kind == Kind::SUBJECT);
        elements
            .and_then(|it| read_subject(it.data, subject))
            .ok_or(Malformed("its `sub` is missing, or is not a subject"))?;
        let reply = reply.and_then(|it| it.string()).filter(|it| !it.is_empty());
        Ok(Some(Self { verb, reply, data }))
    }
}

/// Reads a subject's data: a count, and for each element a length byte, the text and a NUL.
#[inline]
pub(crate) fn read_subject(mut data: &[u8], text: &mut Vec<u8>) -> Option<()> {
    let count = *data.split_off_first()?;
    text.resize(data.len(), 0);
    let (mut out, mut has_dot) = (&mut text[..], false);
    for _ in 0..count {
        let [_, element @ .., 0] = data.split_off(..usize::from(*data.first()?))? else {
            return None;
        };
        let (dot, copy) = out.split_off_mut(..=element.len())?.split_last_mut()?;
        for (to, &byte) in copy.iter_mut().zip(element) {
            (*to, has_dot) = (byte, has_dot | (byte == b'.'));
        }
        *dot = b'.';
    }
    let unused = out.len();
    text.truncate((text.len() - unused).checked_sub(1)?);
    (data.is_empty() && !has_dot).then_some(())
}

/// Whether [`begin`] can write this valid subject of the bus.
pub fn can_hold(subject: &[u8]) -> bool {
    subject.len() <= MAX_ELEMENT_BYTES || subject.contains(&b'.')
}

/// Begins the envelope of a message. The caller adds `data`.
#[inline]
pub fn begin<'a>(out: &'a mut Vec<u8>, subject: &[u8], reply: Option<&[u8]>) -> Writer<'a> {
    let mut envelope = Writer::new(out);
    envelope.subject("sub", subject).put("mtype", Kind::STRING, b"D\0");
    if let Some(reply) = reply {
        envelope.string("return", reply);
    }
    envelope
}

/// Appends a copy of a valid envelope that has another subject.
pub fn readdress(bytes: &[u8], subject: &[u8], out: &mut Vec<u8>) -> Result<(), ProtocolError> {
    let mut envelope = Writer::new(out);
    envelope.subject("sub", subject);
    for field in Reader::new(bytes)?.flatten().filter(|it| it.name != b"sub") {
        envelope.field(field);
    }
    match envelope.buffered() {
        ..=message::MAX_BYTES => Ok(()),
        size => Err(ProtocolError::TooLarge(size)),
    }
}
