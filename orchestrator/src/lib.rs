//! A node: its `ems.yaml`, and the supervision of one worker process per stream.
//!
//! [`Config`] is the checked file. [`Node`] serves discovery and gives each stream a task, which
//! starts the worker, tells discovery what it is doing, and starts it again when it dies. No
//! message passes through the supervisor.

mod admin;
mod config;
mod grpc;
mod handle;
mod http;
mod keeper;
mod node;
mod origin;
mod reload;
mod restart;
mod status;
mod streams;
mod supervisor;
mod systemd;
mod worker;

pub use config::{Config, ConfigError, StreamConfig};
pub use node::{Node, NodeError};
pub use status::{NodeStatus, State, StreamStatus};
