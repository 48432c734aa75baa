//! The bus daemon, one to a node.
//!
//! A message goes one way: a program's socket (`session`), the `exchange`, and from there to the
//! queues of local subscribers (`clients`) and into the [`protocol`], whose datagrams the `network`
//! task sends. A parcel from another daemon joins that way at those queues. One thread does it all.

mod advisory;
mod bridge;
mod clients;
mod drain_rate;
mod exchange;
mod hub;
mod interface;
mod links;
mod matcher;
mod memo;
mod network;
mod process;
pub mod protocol;
mod queue;
mod rights;
mod routes;
mod session;
mod sockets;

pub use process::main;
pub use sockets::check_network;

/// The parts of a daemon that do no I/O, for simulations.
#[doc(hidden)]
pub mod parts {
    pub use crate::clients::Client;
    pub use crate::exchange::{Exchange, Rejection};
    pub use crate::queue::Next;
    pub use crate::rights::Granted;
    pub use crate::routes::{Breach, Outgoing, Routes, Shared, Terms};
}
