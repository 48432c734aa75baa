//! Formats the tables of `tpo status` for a bus daemon, its network, its peers and its clients.

use std::time::Duration;

use bytesize::ByteSize;
use tp_orchestrator::{BusStatus, NodeStatus};
use tp_proto::bus::stats::{ClientStats, KeyMismatch, NetworkStats, PeerStats, RendezvousStats};

use super::{forwarding, problem};
use crate::render::{cells, counted, or_dash, printable, table, table_if_any};

const BUS_COLUMNS: &str =
    "BUS, STATE, ENDPOINT, PID, RESTARTS, MSG/S, PUBLISHED, RECEIVED, DELIVERED, DROPPED";

const NETWORK_COLUMNS: &str =
    "INTERFACE, ADDRESS, SENDS TO, RELIABILITY, KEPT, SENT, REPAIRS, LOSSES, REJECTED, KEYS";

const PEER_COLUMNS: &str = "PEER, DAEMON, RECEIVED, LOST, LAG, REPAIRS, ISOLATED";

const RENDEZVOUS_COLUMNS: &str =
    "RENDEZVOUS, SERVICE, SESSIONS, FAILED CONNECTIONS, REFUSED SUBJECTS, UNCONVERTED";

const CLIENT_COLUMNS: &str =
    "BUS CLIENT, ADDRESS, FILTERS, PUBLISHED, DELIVERED, DROPPED, QUEUED, LAG";

/// Returns the non-empty tables of each bus.
pub fn tables(status: &NodeStatus) -> Vec<String> {
    let mut parts = Vec::new();
    for bus in status.buses() {
        parts.push(table(BUS_COLUMNS, [bus_row(bus)].into_iter()));
        if let Some(network) = &bus.stats.network {
            parts.push(table(NETWORK_COLUMNS, [network_row(network)].into_iter()));
            let mut peers: Vec<_> = network.peers.iter().collect();
            peers.sort_by_key(|peer| (peer.isolated.is_none(), &peer.address));
            parts.extend(table_if_any(PEER_COLUMNS, peers.into_iter().map(peer_row)));
        }
        let listener = bus.stats.rendezvous.iter();
        let rows = listener.map(|it| rendezvous_row(it, bus.stats.totals.unconverted));
        parts.extend(table_if_any(RENDEZVOUS_COLUMNS, rows));
        parts.extend(forwarding::tables(&bus.stats));
        let rows = bus.stats.clients.iter().map(|it| client_row(it, bus.process.stale));
        parts.extend(table_if_any(CLIENT_COLUMNS, rows));
    }
    parts
}

/// Names a bus, by its node if there are several.
pub fn name(bus: &BusStatus) -> String {
    bus.node.as_ref().map_or_else(|| "the bus".to_owned(), |node| format!("the bus of {node}"))
}

/// Returns a line for each current problem of the bus, or its last error.
pub fn remarks(bus: &BusStatus) -> impl Iterator<Item = String> {
    let problems =
        problem("daemon", &bus.process).into_iter().chain(forwarding::problems(&bus.stats));
    let mismatches = bus.stats.network.iter().flat_map(|it| &it.key_mismatches);
    let problems = problems.chain(mismatches.map(|KeyMismatch { address, reason, datagrams }| {
        let dropped = counted(*datagrams, "datagram");
        format!(
            "dropped {dropped} from {address}, as {reason}; compare bus.keyFile on the two nodes"
        )
    }));
    problems.map(|it| printable(&format!("{}: {it}", name(bus))) + "\n")
}

fn bus_row(bus: &BusStatus) -> [String; 10] {
    let (process, stats) = (&bus.process, &bus.stats);
    let stat = |it: u64| or_dash(bus.id.is_some().then_some(it));
    let reach = match &stats.network {
        Some(_) => "network",
        None if process.stale => "-",
        None if stats.route_endpoint.is_some() || !stats.links.is_empty() => "routes",
        None => "this host",
    };
    cells![
        bus.node.as_deref().unwrap_or(reach),
        process.state.as_str(),
        or_dash(process.endpoint.as_ref()),
        or_dash(process.pid),
        process.restarts,
        stat(stats.messages_per_second),
        stat(stats.totals.published),
        stat(stats.totals.received),
        stat(stats.totals.delivered),
        stat(stats.totals.dropped),
    ]
}

fn network_row(network: &NetworkStats) -> [String; 10] {
    let NetworkStats { interface, address, sends_to, keys, counts, .. } = network;
    let reliability = format!("{:?}", Duration::from_millis(network.reliability_millis));
    let (kept, sent) = (ByteSize(network.kept_bytes), counts.sent);
    let (repairs, losses) = (counts.repairs, counts.losses);
    let rejected = counts.rejected + counts.wrong_key + counts.replayed;
    cells![interface, address, sends_to, reliability, kept, sent, repairs, losses, rejected, keys]
}

fn rendezvous_row(listener: &RendezvousStats, unconverted: u64) -> [String; 6] {
    let RendezvousStats { endpoint, service, sessions, failed_connections, refused_subjects } =
        listener;
    cells![endpoint, service, sessions, failed_connections, refused_subjects, unconverted]
}

fn peer_row(peer: &PeerStats) -> [String; 7] {
    let PeerStats { address, id, received, lost, lag, repairs, isolated, .. } = peer;
    cells![address, id, received, lost, lag, repairs, or_dash(isolated.as_ref())]
}

fn client_row(client: &ClientStats, is_stale: bool) -> [String; 8] {
    let ClientStats { name, address, filters, published, delivered, dropped, .. } = client;
    let lag = client.lag.filter(|_| !is_stale).map_or("unknown".into(), |it| it.to_string());
    let lag = if client.stalled && !is_stale { format!("{lag} (stalled)") } else { lag };
    let queued = ByteSize(client.queued_bytes);
    let name = match (&client.queue, &client.rendezvous_session) {
        (Some(queue), _) => format!("{name} (queue {queue})"),
        (None, Some(session)) => format!("{name} (RV {session})"),
        (None, None) => name.clone(),
    };
    cells![name, address, filters, published, delivered, dropped, queued, lag]
}

#[cfg(test)]
mod tests {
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
        let text = tables(&NodeStatus { bus: Some(bus), ..NodeStatus::default() }).join("\n");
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
