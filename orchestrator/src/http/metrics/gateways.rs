//! Writes the Prometheus metrics of the streams' kdb+ gateways.

use std::fmt;

use super::{Metric, STATES, Writer, label};
use crate::status::{GatewayStatus, NodeStatus};

#[rustfmt::skip]
const METRICS: &[Metric<GatewayStatus>] = &[
    ("kdb_restarts_total", "Gateways replaced.", |g| g.process.restarts.into()),
    ("kdb_connections", "q connections.", |g| g.stats.connections),
    ("kdb_feeds", "q connections that have published.", |g| g.stats.feeds),
    ("kdb_subscribers", "q connections that subscribe.", |g| g.stats.subscribers),
    ("kdb_received_rows_total", "Rows taken from feeds.", |g| g.stats.rows_in),
    ("kdb_sent_rows_total", "Rows sent to subscribers.", |g| g.stats.rows_out),
    ("kdb_bad_messages_total", "Updates and frames refused.", |g| g.stats.bad_messages),
    ("kdb_unknown_requests_total", "Requests not recognised.", |g| g.stats.unknown_requests),
    ("kdb_refused_connections_total", "Connections not let in.", |g| g.stats.refused_connections),
    ("kdb_lost_rows_total", "Rows taken that the worker did not acknowledge.", |g| g.stats.lost_rows),
];

pub(super) fn write(out: &mut Writer, status: &NodeStatus) -> fmt::Result {
    let states = status.gateways().flat_map(|(s, g)| {
        STATES.map(|it| ([label(s), ("state", it.as_str())], u64::from(g.process.state == it)))
    });
    out.family("kdb_state", "1 for the state that the gateway is in.", states)?;
    METRICS.iter().try_for_each(|(name, help, read)| {
        out.family(name, help, status.gateways().map(|(s, g)| ([label(s)], read(g))))
    })
}
