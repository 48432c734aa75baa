//! Reads and writes q's serialized values, and the frames and logs that hold them.
//!
//! A [`Value`] borrows the bytes that it was read from, so reading allocates nothing, whatever count
//! those bytes state. All that is read or written is little-endian: a big-endian frame has its
//! bytes swapped in place first.

mod decompress;
pub mod frame;
pub mod handshake;
mod kind;
pub mod log;
mod measure;
mod value;
pub mod write;

pub use self::decompress::decompress;
pub use self::kind::Kind;
pub use self::measure::{MAX_DEPTH, to_little_endian};
pub use self::value::{Encoded, List, Value};

/// Why some bytes are not what they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("a value is cut short")]
    Short,
    #[error("a value has the type {0}, which is not one that q sends")]
    Type(i8),
    #[error("a value is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a message of {0} bytes is over the limit of 64 MiB; send fewer rows in each call")]
    TooLong(u64),
    #[error("{0}")]
    Malformed(&'static str),
}
