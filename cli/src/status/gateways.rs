//! Formats the kdb+ gateways' part of `tpo status`.

use tp_orchestrator::NodeStatus;

use super::problem;
use super::text::title;
use crate::render::{cells, or_dash, printable, table_if_any};

const COLUMNS: &str = "KDB+ GATEWAY, STATE, ENDPOINT, PID, RESTARTS, FEEDS, SUBSCRIBERS, ROWS IN, \
    ROWS OUT, BAD, LOST";

pub fn table(status: &NodeStatus) -> Option<String> {
    let rows = status.gateways().map(|(stream, gateway)| {
        let (process, stats) = (&gateway.process, &gateway.stats);
        cells![
            stream.name,
            process.state.as_str(),
            or_dash(process.endpoint.as_ref()),
            or_dash(process.pid),
            process.restarts,
            stats.feeds,
            stats.subscribers,
            stats.rows_in,
            stats.rows_out,
            stats.bad_messages,
            stats.lost_rows,
        ]
    });
    table_if_any(COLUMNS, rows)
}

/// A line for each gateway's problem, and for the last thing that it refused.
pub fn remarks(status: &NodeStatus) -> impl Iterator<Item = String> {
    status.gateways().flat_map(|(stream, gateway)| {
        let refusal = gateway.stats.last_refusal.as_ref().map(|it| format!("it last {it}"));
        let remarks = problem("gateway", &gateway.process).into_iter().chain(refusal);
        remarks.map(|it| printable(&format!("the kdb+ gateway of {}: {it}", title(stream))) + "\n")
    })
}
