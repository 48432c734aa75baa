//! Defines what the bus daemon forwards: its routes to other networks, and the streams that it
//! captures into or republishes. A reload changes these settings, and the network's keys, in a
//! running daemon.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tp_net::access::ANY;
use tp_proto::token::Token;

use super::bus::BusKey;

/// The port of a neighbour's address that names none.
pub const DEFAULT_ROUTE_PORT: u16 = 7311;

/// The most neighbours in a file, and the most links of one daemon, callers included.
pub const MAX_LINKS: usize = 64;

/// The most entries in each list of a [`LinkFilters`].
pub const MAX_LINK_FILTERS_ENTRIES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForwardingConfig {
    pub keys: Vec<BusKey>,
    pub routes: RouteSettings,
    /// Absent if no stream captures or republishes.
    pub bridge: Option<BridgeSettings>,
}

/// `bus.routes`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteSettings {
    /// A change of this takes effect only when the daemon restarts.
    pub listen: Option<SocketAddr>,
    /// The filters for an incoming link that is not from one of the neighbours.
    pub callers: LinkFilters,
    pub neighbours: Vec<Neighbour>,
    /// Whether a neighbour beyond loopback may be called without TLS and a token.
    pub insecure: bool,
}

impl Default for RouteSettings {
    fn default() -> Self {
        let all = vec![">".to_owned()];
        let callers = LinkFilters { import: all.clone(), export: all, ..LinkFilters::default() };
        Self { listen: None, callers, neighbours: Vec::new(), insecure: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Neighbour {
    /// `HOST:PORT`. No two neighbours have the same.
    pub address: String,
    pub link_filters: LinkFilters,
    pub token: Option<Token>,
    /// The certificates to trust, in PEM. With none, the call is in plain text.
    pub ca: Option<String>,
}

/// What this end allows over one link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkFilters {
    /// Filters, none of them reserved except for Rendezvous programs.
    pub import: Vec<String>,
    pub export: Vec<String>,
    /// The certified names and the groups whose control messages may cross it, in either direction.
    pub names: Vec<String>,
    pub groups: Vec<String>,
}

impl Default for LinkFilters {
    fn default() -> Self {
        // Two sites often have groups of one name, which must not merge unasked.
        Self { import: Vec::new(), export: Vec::new(), names: vec![ANY.into()], groups: Vec::new() }
    }
}

/// How the daemon reaches its node's streams, and what it does for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BridgeSettings {
    /// Where the node's discovery can be reached from the node itself.
    pub discovery: String,
    /// A credential for just these streams. A node ignores it for as long as it has no users.
    pub token: Token,
    pub streams: Vec<BridgedStream>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BridgedStream {
    pub name: String,
    /// Filters. Empty if it captures nothing.
    pub capture: Vec<String>,
    pub republish: bool,
    /// Whether its log predates this run of the node, and so missed the bus's messages in between.
    pub had_log: bool,
    /// If so, the daemon bridges it only while this node runs it.
    pub is_replicated: bool,
}
