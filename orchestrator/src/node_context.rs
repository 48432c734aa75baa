//! The node-wide state that all child monitors share: fixed settings, the discovery registry, the
//! current security and forwarding config, and the node's clock.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::watch;
use tp_discovery::server::Registry;
use tp_log::clock::Clock;
use tp_net::access::Security;
use tp_proto::token::Token;
use tp_proto::wire::HEARTBEAT;
use tp_runtime::config::forwarding::ForwardingConfig;
use tp_runtime::logging::Format;

use crate::Config;
use crate::child_kind::GatewayConfig;
use crate::config::Network;
use crate::forwarding::BridgeCredentials;

/// The settings that come before `security` are fixed while the node runs.
pub struct NodeContext {
    pub log_root: PathBuf,
    pub network: Network,
    pub registry: Registry,
    pub log_format: Format,
    pub log_group: Option<u32>,
    pub security: watch::Sender<Security>,
    pub forwarding: watch::Sender<ForwardingConfig>,
    pub gateways: watch::Sender<Vec<GatewayConfig>>,
    /// The address of discovery, and the token, with which a gateway reaches its stream.
    pub gateway_access: (String, Token),
    pub archiver_access: (String, Token),
    /// The streams that run on this node.
    pub serving: watch::Sender<BTreeSet<String>>,
    /// Whether any bus daemon has become ready. It outlasts a bus that a reload removes.
    pub bus_has_run: Arc<AtomicBool>,
    clock: Mutex<Clock>,
}

impl NodeContext {
    pub fn new(config: &Config, credentials: &BridgeCredentials, log_format: Format) -> Self {
        Self {
            log_root: config.log_root.clone(),
            network: config.network.clone(),
            registry: Registry::default(),
            log_format,
            log_group: config.log_group,
            security: watch::Sender::new(credentials.security(config)),
            forwarding: watch::Sender::new(credentials.forwarding(config)),
            gateways: watch::Sender::default(),
            gateway_access: credentials.gateway_access(),
            archiver_access: credentials.archiver_access(),
            serving: watch::Sender::default(),
            bus_has_run: Arc::default(),
            clock: Mutex::new(Clock::new(tp_log::now())),
        }
    }

    /// Updates the node's clock and gives a copy. A new worker starts from this, so that it does
    /// not trust a wall clock that has just jumped.
    pub fn read_clock(&self) -> Clock {
        let mut clock = self.clock.lock().unwrap_or_else(PoisonError::into_inner);
        clock.read(tp_log::now());
        *clock
    }

    /// Reads the clock often enough to time each jump, until the context is dropped.
    pub async fn watch_clock(context: Weak<Self>) {
        while context.upgrade().map(|context| context.read_clock()).is_some() {
            tokio::time::sleep(HEARTBEAT).await;
        }
    }

    /// Only the node that runs a replicated stream captures into it, or republishes it.
    pub fn current_forwarding(&self) -> ForwardingConfig {
        let (mut forwarding, serving) = (self.forwarding.borrow().clone(), self.serving.borrow());
        if let Some(bridge) = &mut forwarding.bridge {
            bridge.streams.retain(|it| !it.is_replicated || serving.contains(&it.name));
        }
        forwarding
    }
}
