//! How clients find a stream, or the bus.
//!
//! A supervisor keeps a [`Registry`] of its streams and serves it over gRPC with [`routes`]. A
//! client asks one or more nodes through a [`Resolver`], and from then on talks to the worker
//! alone: no message passes through here.

mod address;
mod answers;
mod error;
mod health;
mod registry;
mod resolver;
mod service;
mod visitor;

pub use address::{NodeAddress, NodeChannel};
pub use answers::Resolved;
pub use error::{Claim, ResolveError, Silence};
pub use registry::Registry;
pub use resolver::Resolver;
pub use service::routes;
pub use tp_proto::grpc::discovery::{BusEntry, StreamEntry};
pub use visitor::{Visitor, bearer};

/// Where a node serves discovery, and clients look for it, unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7300";

/// The environment variable that holds a client's discovery addresses.
pub const ADDRESS_VARIABLE: &str = "TPO_DISCOVERY";
