//! The bus daemon, `tp-bus`, which runs once on each node.
//!
//! A program publishes a batch of messages over its connection (`session`). The `exchange` puts it in the
//! queues of local subscribers (`clients`) and gives it to the reliable multicast [`protocol`],
//! whose datagrams the `network` task encrypts and sends. Batches from other daemons join that path at the
//! queues. `queues` shares messages within queue groups, `routes` and `links` forward between networks, and `bridge` connects the bus to streams.
//! `rendezvous` serves the programs that speak that protocol. One thread does all of the work.

mod advisory;
mod authorization;
mod bridge;
mod clients;
mod context;
mod encryption;
mod exchange;
mod interface;
mod links;
mod lru_map;
mod network;
mod process;
pub mod protocol;
mod queues;
mod rendezvous;
mod routes;
mod session;
mod sockets;
mod subject_set;

pub use process::main;
pub use sockets::check_network;

/// The parts of a daemon that do no I/O, for simulations.
#[doc(hidden)]
pub mod parts {
    pub use crate::authorization::Permissions;
    pub use crate::clients::{Client, NextFrame};
    pub use crate::encryption::Encryption;
    pub use crate::exchange::{Exchange, Rejection};
    pub use crate::routes::{LinkError, LinkHandle, LinkPolicy, Outgoing, Routes};
}
