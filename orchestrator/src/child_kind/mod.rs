//! The trait for what differs between supervising a stream's worker, its gateway, its archiver and
//! the bus daemon. The [child monitor](crate::child_monitor) has all that they share.

mod archiver;
mod bus;
mod gateway;
mod stream;

use std::net::SocketAddr;

use tokio::sync::watch;
use tp_discovery::server::Registry;
use tp_runtime::control::{ControlCommand, ControlReport};

pub use self::archiver::ArchiverKind;
pub use self::bus::BusKind;
pub use self::gateway::{GatewayConfig, GatewayKind};
pub use self::stream::StreamKind;
use crate::ProcessStatus;
use crate::child::Program;
use crate::node_context::NodeContext;

/// A kind of child process. A value holds the state that passes from one process to the next.
pub trait ChildKind: Send + Sync + Sized + 'static {
    /// Its part of `ems.yaml`.
    type Config: Send;
    type Status: Clone + Send + Sync;

    const PROGRAM: Program;

    fn new(config: &Self::Config, context: &NodeContext) -> (Self, Self::Status);

    /// Takes new settings, while there is no process.
    fn configure(&mut self, config: &Self::Config, status: &mut Self::Status);

    fn start_command(&self, context: &NodeContext) -> ControlCommand;

    /// Lets the next process begin an empty log, if the last one's log has gone.
    fn reset(&mut self) {}

    /// Lets the next process serve a log that the operator has restored in place of the last one.
    fn accept_restore(&mut self) {}

    /// Records how far the child has synced its log.
    fn handle_durable(&mut self, _position: u64) {}

    /// The command to send when the node's streams, or the set of those running, have changed.
    fn forwarding(&self, _context: &NodeContext) -> Option<ControlCommand> {
        None
    }

    /// Keeps the port for the next process, and gives the address that this one listens on, if any.
    fn handle_ready(
        &mut self,
        port: u16,
        id: String,
        status: &mut Self::Status,
    ) -> Option<SocketAddr>;

    /// Takes stats, and any other report that only this kind of process makes.
    fn handle_report(&mut self, report: ControlReport, status: &mut Self::Status);

    /// Tells the rest of the node of a new status.
    fn update_context(_status: &Self::Status, _context: &NodeContext) {}

    /// Ends the log line that says where a process is running.
    fn describe(status: &Self::Status) -> String;

    /// Clears the parts of the status that are true only while the process runs.
    fn clear_process_state(status: &mut Self::Status);

    fn process(status: &Self::Status) -> &ProcessStatus;

    fn process_mut(status: &mut Self::Status) -> &mut ProcessStatus;

    fn update_discovery(
        status: &watch::Sender<Self::Status>,
        registry: &Registry,
    ) -> impl Future<Output = ()> + Send;
}
