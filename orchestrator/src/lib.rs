//! A node: its `ems.yaml`, and the supervision of one worker process per stream and a bus daemon.
//!
//! [`Config`] is the checked file. [`Node`] serves discovery and gives each stream and the bus
//! a task, which starts the process, tells discovery what it is doing, and starts it again when it
//! dies. No message passes through the supervisor.

mod acceptor;
mod admin;
mod child;
mod config;
mod forwarding;
mod grpc;
mod handle;
mod http;
mod keeper;
mod node;
mod origin;
mod reload;
mod restart;
mod role;
mod roster;
mod site;
mod status;
mod supervisor;
mod systemd;

pub use config::values::{duration as parse_duration, size as parse_size};
pub use config::{BusConfig, Config, ConfigError, StreamConfig};
pub use node::{Node, NodeError};
pub use status::{BusStatus, NodeStatus, ProcessStatus, State, StreamStatus};
