//! What the gateway's tasks share.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{Mutex, watch};
use tp_client::Client;
use tp_net::Authenticator;
use tp_net::access::Security;
use tp_proto::stats::GatewayStats;
use tp_proto::token::Token;
use tp_runtime::config::kdb::KdbSettings;
use tp_runtime::control::{GATEWAY_NAME, KdbAssignment};
use tp_runtime::own_node::OwnNode;
use tp_runtime::server::MemoryBudget;

use super::day_log::DayLog;

/// For all the long frames that are being read, beyond one.
const FRAME_BUDGET_BYTES: usize = 64 << 20;

pub(super) struct Context {
    pub stream: String,
    pub port: u16,
    pub settings: RefCell<KdbSettings>,
    pub authenticator: Authenticator,
    pub frames: MemoryBudget,
    pub stats: RefCell<GatewayStats>,
    pub day_log: Mutex<DayLog>,
    /// Feeds that begin or end take turns, so that the rows of one that reconnects stay in order.
    pub feed_turn: Arc<Mutex<()>>,
    pub is_stopping: watch::Sender<bool>,
    discovery: String,
    token: Token,
    node: OwnNode,
}

impl Context {
    pub fn new(assignment: KdbAssignment, port: u16) -> Result<Rc<Self>> {
        let KdbAssignment { stream, settings, discovery, token, security, log_group, .. } =
            assignment;
        Ok(Rc::new(Self {
            stream,
            port,
            settings: settings.into(),
            authenticator: Authenticator::new(&security)?,
            frames: MemoryBudget::new(FRAME_BUDGET_BYTES),
            stats: RefCell::default(),
            day_log: DayLog::new(log_group).into(),
            feed_turn: Arc::default(),
            is_stopping: watch::Sender::new(false),
            discovery,
            token,
            node: OwnNode::new(&security)?,
        }))
    }

    pub fn update_security(&self, security: &Security) -> Result<()> {
        self.authenticator.replace(security)?;
        self.node.update_security(security)
    }

    /// A client of this node.
    pub fn client(&self, token: Option<Token>, label: &str) -> Result<Client> {
        Ok(Client::new(&self.discovery)?.label(label).credentials(self.node.credentials(token)?))
    }

    /// A client that may read the whole stream.
    pub fn own_client(&self) -> Result<Client> {
        self.client(Some(self.token.clone()), GATEWAY_NAME)
    }

    pub fn count(&self, change: impl FnOnce(&mut GatewayStats)) {
        change(&mut self.stats.borrow_mut());
    }
}

/// Adds one to a gauge for as long as it lives.
pub(super) struct Counted(Rc<Context>, fn(&mut GatewayStats) -> &mut u64);

impl Counted {
    pub fn new(context: &Rc<Context>, gauge: fn(&mut GatewayStats) -> &mut u64) -> Self {
        context.count(|it| *gauge(it) += 1);
        Self(context.clone(), gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.count(|it| *self.1(it) -= 1);
    }
}
