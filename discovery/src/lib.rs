//! This crate lets clients find the address of a stream's worker, or of the bus daemon.
//!
//! A supervisor keeps a registry of its streams and serves it over gRPC, with the `server` feature.
//! A client asks one or more nodes through a [`Resolver`], and from then on talks to the worker
//! alone: no message passes through here.

mod address;
mod commands;
mod error;
pub mod grpc;
mod resolution;
mod resolver;
#[cfg(feature = "server")]
pub mod server;

pub use crate::grpc::discovery::{BusEntry, StreamEntry};
pub use address::{NodeAddress, NodeChannel};
pub use commands::{NodeAdmin, Responses};
pub use error::{NoAnswer, ResolveError, StreamOwner};
pub use resolution::Resolved;
pub use resolver::Resolver;

/// Where a node serves discovery, and clients look for it, unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7300";

/// The environment variable that holds a client's discovery addresses.
pub const ADDRESS_VARIABLE: &str = "TPO_DISCOVERY";
