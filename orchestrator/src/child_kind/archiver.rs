//! The parts of supervision that are specific to a stream's archiver, which has no port.

use std::net::SocketAddr;
use std::path::PathBuf;

use tokio::sync::watch;
use tp_discovery::server::Registry;
use tp_runtime::control::{ARCHIVER_NAME, ArchiveAssignment, ControlCommand, ControlReport};

use super::ChildKind;
use crate::child::Program;
use crate::node_context::NodeContext;
use crate::{ArchiveStatus, ProcessStatus, StreamConfig};

/// All that an archiver needs of `ems.yaml`.
#[derive(Clone, Debug, PartialEq)]
pub struct ArchiverKind {
    pub stream: String,
    path: PathBuf,
    is_replicated: bool,
}

impl ArchiverKind {
    pub fn of(stream: &StreamConfig) -> Option<Self> {
        let (path, is_replicated) =
            (stream.settings.archive.clone()?, stream.replication.is_some());
        Some(Self { stream: stream.name.clone(), path, is_replicated })
    }

    fn is_serving(&self, context: &NodeContext) -> bool {
        !self.is_replicated || context.serving.borrow().contains(&self.stream)
    }
}

impl ChildKind for ArchiverKind {
    type Config = Self;
    type Status = ArchiveStatus;

    const PROGRAM: Program = Program { name: ARCHIVER_NAME, noun: "the archiver" };

    fn new(config: &Self, _: &NodeContext) -> (Self, ArchiveStatus) {
        let (stream, path) = (config.stream.clone(), config.path.display().to_string());
        (config.clone(), ArchiveStatus { stream, path, ..ArchiveStatus::default() })
    }

    fn configure(&mut self, config: &Self, status: &mut ArchiveStatus) {
        (*self, status.path) = (config.clone(), config.path.display().to_string());
    }

    fn start_command(&self, context: &NodeContext) -> ControlCommand {
        let (discovery, token) = context.archiver_access.clone();
        ControlCommand::ServeArchive(Box::new(ArchiveAssignment {
            stream: self.stream.clone(),
            path: self.path.clone(),
            is_replicated: self.is_replicated,
            is_serving: self.is_serving(context),
            discovery,
            token,
            security: context.security.borrow().clone(),
            log_group: context.log_group,
        }))
    }

    fn forwarding(&self, context: &NodeContext) -> Option<ControlCommand> {
        Some(ControlCommand::UpdateServing(self.is_serving(context)))
    }

    fn handle_ready(&mut self, _: u16, _: String, _: &mut ArchiveStatus) -> Option<SocketAddr> {
        None
    }

    fn handle_report(&mut self, report: ControlReport, status: &mut ArchiveStatus) {
        if let ControlReport::ArchiveStats(stats) = report {
            status.stats = *stats;
        }
    }

    fn describe(status: &ArchiveStatus) -> String {
        format!("with its archive in {}", status.path)
    }

    fn clear_process_state(status: &mut ArchiveStatus) {
        status.stats.working_on = None;
    }

    fn process(status: &ArchiveStatus) -> &ProcessStatus {
        &status.process
    }

    fn process_mut(status: &mut ArchiveStatus) -> &mut ProcessStatus {
        &mut status.process
    }

    async fn update_discovery(_: &watch::Sender<ArchiveStatus>, _: &Registry) {}
}
