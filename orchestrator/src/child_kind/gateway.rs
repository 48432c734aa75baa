//! The parts of supervision that are specific to a stream's kdb+ gateway: its start command, its
//! status and its endpoint in discovery.

use std::net::SocketAddr;

use tokio::sync::watch;
use tp_discovery::server::Registry;
use tp_proto::stats::GatewayStats;
use tp_runtime::config::kdb::KdbSettings;
use tp_runtime::control::{ControlCommand, ControlReport, GATEWAY_NAME, KdbAssignment};

use super::ChildKind;
use crate::child::Program;
use crate::node_context::NodeContext;
use crate::{Config, GatewayStatus, ProcessStatus, StreamConfig};

/// All that a gateway needs of `ems.yaml`.
#[derive(Clone, Debug, PartialEq)]
pub struct GatewayConfig {
    pub stream: String,
    pub listen: SocketAddr,
    is_replicated: bool,
    settings: KdbSettings,
}

impl GatewayConfig {
    pub fn of(stream: &StreamConfig, config: &Config) -> Option<Self> {
        let (kdb, roll) = stream.kdb.as_ref().zip(stream.settings.roll.as_ref())?;
        let (log, zone) = (config.log_root.join(&kdb.log), roll.zone.clone());
        let (settings, is_replicated) =
            (KdbSettings { log, zone, is_serving: true }, stream.replication.is_some());
        Some(Self { stream: stream.name.clone(), listen: kdb.listen, is_replicated, settings })
    }
}

pub struct GatewayKind {
    /// As of the last new address. The node's context has the present one.
    config: GatewayConfig,
    /// Holds the last gateway's port, so that the next one keeps it.
    listen: SocketAddr,
}

impl GatewayKind {
    fn settings(&self, context: &NodeContext) -> KdbSettings {
        let all = context.gateways.borrow();
        let config = all.iter().find(|it| it.stream == self.config.stream).unwrap_or(&self.config);
        let is_serving = !config.is_replicated || context.serving.borrow().contains(&config.stream);
        KdbSettings { is_serving, ..config.settings.clone() }
    }
}

impl ChildKind for GatewayKind {
    type Config = GatewayConfig;
    type Status = GatewayStatus;

    const PROGRAM: Program = Program { name: GATEWAY_NAME, noun: "the kdb+ gateway" };

    fn new(config: &GatewayConfig, _: &NodeContext) -> (Self, GatewayStatus) {
        let status = GatewayStatus { stream: config.stream.clone(), ..GatewayStatus::default() };
        (Self { config: config.clone(), listen: config.listen }, status)
    }

    fn configure(&mut self, config: &GatewayConfig, _: &mut GatewayStatus) {
        (self.config, self.listen) = (config.clone(), config.listen);
    }

    fn start_command(&self, context: &NodeContext) -> ControlCommand {
        let (discovery, token) = context.gateway_access.clone();
        ControlCommand::ServeKdb(Box::new(KdbAssignment {
            stream: self.config.stream.clone(),
            listen: self.listen,
            may_move: self.config.listen.port() == 0,
            settings: self.settings(context),
            discovery,
            token,
            security: context.security.borrow().clone(),
            log_group: context.log_group,
        }))
    }

    fn forwarding(&self, context: &NodeContext) -> Option<ControlCommand> {
        Some(ControlCommand::UpdateKdb(self.settings(context).into()))
    }

    fn handle_ready(&mut self, port: u16, _: String, _: &mut GatewayStatus) -> Option<SocketAddr> {
        self.listen.set_port(port);
        Some(self.listen)
    }

    fn handle_report(&mut self, report: ControlReport, status: &mut GatewayStatus) {
        if let ControlReport::GatewayStats(stats) = report {
            status.stats = *stats;
        }
    }

    fn describe(_: &GatewayStatus) -> String {
        "for q's feeds and subscribers".to_owned()
    }

    fn clear_process_state(status: &mut GatewayStatus) {
        status.stats = GatewayStats::default();
    }

    fn process(status: &GatewayStatus) -> &ProcessStatus {
        &status.process
    }

    fn process_mut(status: &mut GatewayStatus) -> &mut ProcessStatus {
        &mut status.process
    }

    async fn update_discovery(status: &watch::Sender<GatewayStatus>, registry: &Registry) {
        let GatewayStatus { stream, process, .. } = status.borrow().clone();
        registry.set_gateway(&stream, process.endpoint).await;
    }
}
