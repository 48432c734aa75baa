//! Runs a node: reads its `ems.yaml`, and supervises one worker process per stream and a bus
//! daemon.
//!
//! [`Config`] is the validated file. [`Node`] serves discovery, the admin service and HTTP. It
//! gives each stream and the bus a monitor task, which starts the process, reports its state to
//! discovery, and restarts it when it dies. No message passes through the supervisor.

mod acceptor;
mod admin;
mod child;
mod child_kind;
mod child_monitor;
mod config;
mod cross_origin;
mod forwarding;
mod grpc;
mod http;
mod monitor_handle;
mod monitor_table;
mod node;
mod node_context;
mod reload;
mod restart_policy;
mod status;
mod supervisor;
mod systemd;

pub use config::values::{duration as parse_duration, size as parse_size};
pub use config::{BusConfig, Config, ConfigError, StreamConfig, show_tables};
pub use node::{Node, NodeError};
pub use status::{
    ArchiveStatus, BusStatus, GatewayStatus, NodeStatus, ProcessStatus, State, StreamStatus,
};
