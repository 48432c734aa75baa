//! What the gateway's tasks share.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{Mutex, watch};
use tp_client::Client;
use tp_net::access::Security;
use tp_net::{Authenticator, Credentials, PinnedCertificates};
use tp_proto::stats::GatewayStats;
use tp_proto::token::Token;
use tp_runtime::config::kdb::KdbSettings;
use tp_runtime::control::{GATEWAY_NAME, KdbAssignment};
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
    /// Absent on a node without TLS.
    certificates: Option<PinnedCertificates>,
}

impl Context {
    pub fn new(assignment: KdbAssignment, port: u16) -> Result<Rc<Self>> {
        let KdbAssignment { stream, settings, discovery, token, security, log_group, .. } =
            assignment;
        let context = Self {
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
            certificates: security.tls.as_ref().map(|_| PinnedCertificates::default()),
        };
        context.update_security(&security).map(|()| context.into())
    }

    pub fn update_security(&self, security: &Security) -> Result<()> {
        self.authenticator.replace(security)?;
        let both = self.certificates.as_ref().zip(security.tls.as_ref());
        Ok(both.map_or(Ok(()), |(certificates, identity)| certificates.add(identity))?)
    }

    /// A client of this node.
    pub fn client(&self, token: Option<Token>, label: &str) -> Result<Client> {
        let mut credentials = Credentials::default();
        // The token goes only to this node, which has TLS unless its file says `insecure`.
        (credentials.token, credentials.insecure) = (token, true);
        if let Some(certificates) = &self.certificates {
            credentials.trust_pinned(certificates)?;
        }
        Ok(Client::new(&self.discovery)?.label(label).credentials(credentials))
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
