//! The protocol between a TIBCO Rendezvous library and its daemon, which `tp-bus` serves.
//!
//! [`message`] reads the RVMSG format, and [`writer`] writes it. After a [`handshake`], each side
//! sends [`envelope`]s, which are RVMSG messages too. [`convert`] turns a message into typed fields
//! and back, and [`advisory`] makes the daemon's own messages. None of them does I/O.

pub mod advisory;
pub mod convert;
pub mod envelope;
pub mod handshake;
pub mod message;
pub mod test_client;
pub mod writer;

use message::{MAX_BYTES, MAX_DEPTH};

/// Why a connection must end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("it does not begin as Rendezvous's protocol does; tpo's own clients use another port")]
    Foreign,
    #[error("a message is malformed: {0}")]
    Malformed(&'static str),
    #[error("a message of {0} bytes is over the limit of {MAX_BYTES}; split it")]
    TooLarge(usize),
    #[error("a message is nested more than {MAX_DEPTH} deep; flatten it")]
    TooDeep,
}
