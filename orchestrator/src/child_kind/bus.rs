//! The parts of supervision that are specific to the bus daemon: its start command, its status and
//! its entry in discovery.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::watch;
use tp_discovery::BusEntry;
use tp_discovery::server::Registry;
use tp_proto::bus::BUS_NAME;
use tp_proto::bus::stats::BusStats;
use tp_runtime::control::{BusAssignment, ControlCommand, ControlReport};

use super::ChildKind;
use crate::child::Program;
use crate::node_context::NodeContext;
use crate::{BusConfig, BusStatus, ProcessStatus};

pub struct BusKind {
    config: BusConfig,
    host: IpAddr,
    /// Holds the last daemon's port, so that the next one keeps it.
    listen: SocketAddr,
    has_run: Arc<AtomicBool>,
}

impl ChildKind for BusKind {
    type Config = BusConfig;
    type Status = BusStatus;

    const PROGRAM: Program = Program { name: BUS_NAME, noun: "the bus daemon" };

    fn new(bus: &BusConfig, context: &NodeContext) -> (Self, BusStatus) {
        let (host, has_run) = (context.network.host, context.bus_has_run.clone());
        let kind = Self { config: bus.clone(), host, listen: bus.address(host), has_run };
        (kind, BusStatus::default())
    }

    fn configure(&mut self, bus: &BusConfig, _: &mut BusStatus) {
        if bus.listen != self.config.listen {
            self.listen = bus.address(self.host);
        }
        self.config = bus.clone();
    }

    fn start_command(&self, context: &NodeContext) -> ControlCommand {
        ControlCommand::ServeBus(Box::new(BusAssignment {
            listen: self.listen,
            may_move: self.config.listen.is_none_or(|listen| listen.port() == 0),
            settings: self.config.settings.clone(),
            rendezvous: self.config.rendezvous.clone(),
            forwarding: context.current_forwarding(),
            is_restart: self.has_run.load(Ordering::Relaxed),
            security: context.security.borrow().clone(),
        }))
    }

    fn forwarding(&self, context: &NodeContext) -> Option<ControlCommand> {
        Some(ControlCommand::UpdateForwarding(Box::new(context.current_forwarding())))
    }

    fn handle_ready(
        &mut self,
        port: u16,
        id: String,
        status: &mut BusStatus,
    ) -> Option<SocketAddr> {
        status.id = Some(id);
        self.has_run.store(true, Ordering::Relaxed);
        self.listen.set_port(port);
        Some(self.listen)
    }

    fn handle_report(&mut self, report: ControlReport, status: &mut BusStatus) {
        if let ControlReport::BusStats(stats) = report {
            status.stats = *stats;
        }
    }

    fn describe(status: &BusStatus) -> String {
        format!("as daemon {}", status.id.as_deref().unwrap_or_default())
    }

    fn clear_process_state(status: &mut BusStatus) {
        (status.id, status.stats) = (None, BusStats::default());
    }

    fn process(status: &BusStatus) -> &ProcessStatus {
        &status.process
    }

    fn process_mut(status: &mut BusStatus) -> &mut ProcessStatus {
        &mut status.process
    }

    async fn update_discovery(status: &watch::Sender<BusStatus>, registry: &Registry) {
        let status = status.borrow();
        let ProcessStatus { state, pid, restarts, endpoint, last_error, .. } =
            status.process.clone();
        let (state, id) = (state.as_str().to_owned(), status.id.clone());
        registry.set_bus(Some(BusEntry { state, endpoint, pid, restarts, last_error, id }));
    }
}

#[cfg(test)]
mod tests {
    use tp_runtime::logging::Format;

    use super::*;
    use crate::config::fixture::Folder;
    use crate::forwarding::BridgeCredentials;

    #[test]
    fn a_daemon_gets_the_present_forwarding_and_is_a_restart_once_any_other_has_been_ready() {
        let config = Folder::new().load("bus:");
        let credentials = BridgeCredentials::generate(config.network.discovery, &config).unwrap();
        let context = NodeContext::new(&config, &credentials, Format::default());
        let new_kind = || BusKind::new(&BusConfig::default(), &context);
        let assignment = |kind: &BusKind| match kind.start_command(&context) {
            ControlCommand::ServeBus(assignment) => assignment,
            other => panic!("{other:?}"),
        };
        let (mut kind, mut status) = new_kind();
        assert!(!assignment(&kind).is_restart && !assignment(&kind).is_restart);

        kind.handle_ready(9, "id".into(), &mut status);
        context.forwarding.send_modify(|forwarding| forwarding.routes.callers.import.clear());
        for next in [assignment(&kind), assignment(&new_kind().0)] {
            assert!(next.is_restart && next.forwarding.routes.callers.import.is_empty());
        }
    }
}
