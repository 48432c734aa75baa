//! What the supervisor, the workers and the bus daemon all need in order to run as servers: process
//! start-up, logging, accepting connections, and the control channel with the settings sent over it.

pub mod allocator;
pub mod config;
pub mod control;
pub mod logging;
mod open_files;
pub mod process;
pub mod server;

pub use open_files::raise_open_file_limit;
