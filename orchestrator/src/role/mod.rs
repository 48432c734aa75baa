//! What sets a stream's worker and the bus daemon apart. A [keeper](crate::keeper) does the rest.

mod bus;
mod stream;

use std::net::SocketAddr;

use tokio::sync::watch;
use tp_discovery::server::Registry;
use tp_runtime::control::{ControlCommand, ControlReport};

pub use self::bus::BusRole;
pub use self::stream::StreamRole;
use crate::ProcessStatus;
use crate::child::Program;
use crate::site::Site;

/// A job that one process after another is started to do.
pub trait Role: Send + Sync + Sized + 'static {
    /// Its part of `ems.yaml`.
    type Config: Send;
    type Status: Clone + Send + Sync;

    const PROGRAM: Program;

    fn new(config: &Self::Config, site: &Site) -> (Self, Self::Status);

    /// Takes new settings, while there is no process.
    fn configure(&mut self, config: &Self::Config, status: &mut Self::Status);

    fn first_order(&self, site: &Site) -> ControlCommand;

    /// Lets the next process begin afresh, if what the last one stored has gone.
    fn reset(&mut self) {}

    /// Lets the next process serve what the operator has put in the place of that.
    fn accept_restore(&mut self) {}

    /// What it is told when the node's streams, or which of them serve, have changed.
    fn forwarding(_site: &Site) -> Option<ControlCommand> {
        None
    }

    /// Keeps the port for the next process, and gives the address that this one listens on.
    fn handle_ready(&mut self, port: u16, id: String, status: &mut Self::Status) -> SocketAddr;

    /// Takes figures, and any other report that only this kind of process makes.
    fn handle_report(&mut self, report: ControlReport, status: &mut Self::Status);

    /// Tells the rest of the node of a new status.
    fn share(_status: &Self::Status, _site: &Site) {}

    /// Ends the log line that says where a process is running.
    fn describe(status: &Self::Status) -> String;

    /// Drops all that does not outlast a process.
    fn forget(status: &mut Self::Status);

    fn process(status: &Self::Status) -> &ProcessStatus;

    fn process_mut(status: &mut Self::Status) -> &mut ProcessStatus;

    /// Brings discovery up to date.
    fn announce(
        status: &watch::Sender<Self::Status>,
        registry: &Registry,
    ) -> impl Future<Output = ()> + Send;
}
