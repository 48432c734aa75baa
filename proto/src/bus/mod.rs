//! Defines the bus's formats and messages.
//!
//! A program sends its daemon [bus batches](bus_batch) and [requests](wire) over TCP. Daemons lay
//! the batches end to end, and cut them into [datagrams](datagram). A subject's [scope](Scope) says
//! how far its messages travel.

pub mod bus_batch;
pub mod control_message;
pub mod datagram;
pub mod participant;
pub mod queue;
pub mod rendezvous;
pub mod republished;
pub mod route;
mod scope;
pub mod stats;
pub mod wire;

use std::fmt;

pub use scope::{
    ADVISORY_PREFIX, Inbox, ListenError, Reserved, Scope, is_control, is_reserved, speaker,
    visit_matches,
};

/// The name that the daemon runs under, which is also the origin of the messages that it makes.
pub const BUS_NAME: &str = "tp-bus";

/// The largest payload.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// What a client gives as the stream's name in its hello to a daemon. No stream can have it.
pub const HELLO_NAME: &str = "@bus";

/// Random, and new at each start of a daemon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DaemonId(pub u64);

impl fmt::Display for DaemonId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
