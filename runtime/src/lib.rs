//! This crate holds what the supervisor, the workers and the bus daemon all need to run as servers:
//! process start-up, logging, accepting connections, and the control channel with its settings.

pub mod allocator;
pub mod config;
pub mod control;
pub mod logging;
pub mod own_node;
pub mod process;
pub mod server;

pub use process::raise_open_file_limit;
