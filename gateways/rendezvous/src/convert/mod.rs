//! Converts between Rendezvous messages and typed fields, for programs of the other kind.
//! `docs/reference/rendezvous.md` has the rules.

mod from_fields;
mod to_fields;

use tp_proto::fields::FieldsError;

pub use self::from_fields::to_envelope;
pub(crate) use self::from_fields::write_fields;
pub use self::to_fields::to_fields;
use crate::ProtocolError;
use crate::envelope::MAX_ELEMENT_BYTES;
use crate::message::MAX_BYTES;
use crate::writer::MAX_NAME_BYTES;

/// The most fields and array elements in a converted message, and the most bytes in all of a
/// Rendezvous message's names. These bound the memory that a conversion takes.
pub const MAX_VALUES: usize = 250_000;
const MAX_NAMES_BYTES: usize = 1 << 20;

/// The field that holds a payload which is not a message. Rendezvous's own tools use this name.
const DATA: &str = "DATA";

/// The field that maps the names of its neighbours to their ids.
const IDS: &str = "rvIds";

/// The two fields that stand for a value with no counterpart.
const TYPE: &str = "rvType";
const BYTES: &str = "rvData";

/// Joins a repeated name to its number, as in `leg#2`.
const REPEAT: char = '#';

/// Why a message has no form that the other kind of program could read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConvertError {
    #[error(transparent)]
    Message(#[from] ProtocolError),
    #[error(transparent)]
    Fields(#[from] FieldsError),
    #[error("it would take more than {MAX_BYTES} bytes; split it")]
    TooLarge,
    #[error("a field's name holds a NUL, or has more than {MAX_NAME_BYTES} bytes; rename it")]
    Name,
    #[error("its fields' names take more than {MAX_NAMES_BYTES} bytes in all; split it")]
    Names,
    #[error("its subject is one element of more than {MAX_ELEMENT_BYTES} bytes; shorten it")]
    Subject,
    #[error(
        "it answers a request whose reply subject is forgotten, or is an inbox that cannot be reached"
    )]
    ReplySubject,
}
