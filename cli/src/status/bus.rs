//! The bus's part of a status, as text.

use std::time::Duration;

use bytesize::ByteSize;
use tp_orchestrator::{BusStatus, NodeStatus};
use tp_proto::bus::stats::{ClientStats, NetworkStats, PeerStats};

use super::forwarding;
use super::table::trouble;
use crate::render::{printable, table};

const BUS_COLUMNS: [&str; 10] = [
    "BUS",
    "STATE",
    "ENDPOINT",
    "PID",
    "RESTARTS",
    "MSG/S",
    "PUBLISHED",
    "RECEIVED",
    "DELIVERED",
    "DROPPED",
];

const NETWORK_COLUMNS: [&str; 9] = [
    "INTERFACE",
    "ADDRESS",
    "SENDS TO",
    "RELIABILITY",
    "KEPT",
    "SENT",
    "REPAIRS",
    "LOSSES",
    "REJECTED",
];

const PEER_COLUMNS: [&str; 7] =
    ["PEER", "DAEMON", "RECEIVED", "LOST", "LAG", "REPAIRS", "ISOLATED"];

const CLIENT_COLUMNS: [&str; 8] =
    ["BUS CLIENT", "ADDRESS", "FILTERS", "PUBLISHED", "DELIVERED", "DROPPED", "QUEUED", "LAG"];

/// The tables of each bus in turn, but none that would be empty.
pub fn tables(status: &NodeStatus) -> Vec<String> {
    let mut parts = Vec::new();
    for bus in status.buses() {
        parts.push(table(BUS_COLUMNS, [bus_row(bus)].into_iter()));
        if let Some(network) = &bus.stats.network {
            parts.push(table(NETWORK_COLUMNS, [network_row(network)].into_iter()));
            let mut peers: Vec<_> = network.peers.iter().collect();
            peers.sort_by_key(|peer| (peer.isolated.is_none(), &peer.address));
            if !peers.is_empty() {
                parts.push(table(PEER_COLUMNS, peers.into_iter().map(peer_row)));
            }
        }
        parts.extend(forwarding::tables(&bus.stats));
        if !bus.stats.clients.is_empty() {
            let rows = bus.stats.clients.iter().map(|it| client_row(it, bus.process.stale));
            parts.push(table(CLIENT_COLUMNS, rows));
        }
    }
    parts
}

/// What a bus is called. Among several, that is by its node.
pub fn name(bus: &BusStatus) -> String {
    bus.node.as_ref().map_or_else(|| "the bus".to_owned(), |node| format!("the bus of {node}"))
}

/// A line on each thing that is wrong with the bus, or last was.
pub fn remarks(bus: &BusStatus) -> impl Iterator<Item = String> {
    let troubles =
        trouble("daemon", &bus.process).into_iter().chain(forwarding::troubles(&bus.stats));
    troubles.map(|it| printable(&format!("{}: {it}", name(bus))) + "\n")
}

fn bus_row(bus: &BusStatus) -> [String; 10] {
    let (process, stats) = (&bus.process, &bus.stats);
    let figure = |it: u64| if bus.id.is_some() { it.to_string() } else { "-".to_owned() };
    let reach = match &stats.network {
        Some(_) => "network",
        None if process.stale => "-",
        None if stats.route_endpoint.is_some() || !stats.links.is_empty() => "routes",
        None => "this host",
    };
    [
        bus.node.clone().unwrap_or_else(|| reach.to_owned()),
        process.state.as_str().to_owned(),
        process.endpoint.clone().unwrap_or_else(|| "-".to_owned()),
        process.pid.map_or_else(|| "-".to_owned(), |pid| pid.to_string()),
        process.restarts.to_string(),
        figure(stats.messages_per_second),
        figure(stats.totals.published),
        figure(stats.totals.received),
        figure(stats.totals.delivered),
        figure(stats.totals.dropped),
    ]
}

fn network_row(network: &NetworkStats) -> [String; 9] {
    [
        network.interface.clone(),
        network.address.clone(),
        network.sends_to.clone(),
        format!("{:?}", Duration::from_millis(network.reliability_millis)),
        ByteSize(network.kept_bytes).to_string(),
        network.counts.sent.to_string(),
        network.counts.repairs.to_string(),
        network.counts.losses.to_string(),
        network.counts.rejected.to_string(),
    ]
}

fn peer_row(peer: &PeerStats) -> [String; 7] {
    [
        peer.address.clone(),
        peer.id.clone(),
        peer.received.to_string(),
        peer.lost.to_string(),
        peer.lag.to_string(),
        peer.repairs.to_string(),
        peer.isolated.clone().unwrap_or_else(|| "-".to_owned()),
    ]
}

fn client_row(client: &ClientStats, is_stale: bool) -> [String; 8] {
    [
        client.name.clone(),
        client.address.clone(),
        client.filters.to_string(),
        client.published.to_string(),
        client.delivered.to_string(),
        client.dropped.to_string(),
        ByteSize(client.queued_bytes).to_string(),
        client.lag.filter(|_| !is_stale).map_or_else(|| "unknown".to_owned(), |it| it.to_string()),
    ]
}

#[cfg(test)]
mod tests {
    use super::super::table::render;
    use super::*;

    #[test]
    fn the_interval_in_effect_is_shown_and_an_isolated_peer_comes_first_with_its_reason() {
        let peer = |address: &str, isolated: Option<&str>| PeerStats {
            id: "id".into(),
            address: address.into(),
            isolated: isolated.map(String::from),
            ..PeerStats::default()
        };
        let mut bus = BusStatus::default();
        bus.stats.network = Some(NetworkStats {
            reliability_millis: 2500,
            peers: vec![peer("a:1", None), peer("b:1", Some("it lags"))],
            ..NetworkStats::default()
        });
        let text = render(&NodeStatus { bus: Some(bus), ..NodeStatus::default() });
        let lines: Vec<_> = text.lines().collect();
        assert!(lines[0].starts_with("BUS ") && lines[4].contains(" 2.5s "), "{text}");
        let peers = [
            "PEER  DAEMON  RECEIVED  LOST  LAG  REPAIRS  ISOLATED",
            "b:1   id      0         0     0    0        it lags",
            "a:1   id      0         0     0    0        -",
        ];
        assert_eq!(lines[6..], peers);
    }
}
