//! This is the server half of discovery, for the supervisor: the registry and its gRPC services.

mod caller;
mod health;
mod registry;
mod service;

pub use caller::{Caller, bearer};
pub use registry::Registry;
pub use service::routes;
