//! The server half of discovery, which only the supervisor needs.

mod caller;
mod health;
mod registry;
mod service;

pub use caller::{Caller, bearer};
pub use registry::Registry;
pub use service::routes;
