//! Writes the Prometheus metrics of the bus daemon, its clients and its peers. There can be any
//! number of clients and peers, so only the worst of each get series.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use tp_proto::bus::stats::{NetworkStats, RendezvousStats};

use super::{Metric, STATES, Writer, program};
use crate::BusStatus;

/// How many client names get series, and how many peers.
const MAX_LISTED: usize = 100;

#[rustfmt::skip]
const DAEMON_METRICS: &[Metric<BusStatus>] = &[
    ("bus_stale", "1 if the daemon did not give fresh figures.", |b| b.process.stale.into()),
    ("bus_restarts_total", "Daemons replaced.", |b| b.process.restarts.into()),
    ("bus_published_messages_total", "Messages published on this node.", |b| b.stats.totals.published),
    ("bus_received_messages_total", "Messages from other daemons.", |b| b.stats.totals.received),
    ("bus_delivered_messages_total", "Messages given to subscribers.", |b| b.stats.totals.delivered),
    ("bus_dropped_messages_total", "Messages dropped for slow subscribers.", |b| b.stats.totals.dropped),
    ("bus_undeliverable_messages_total", "Replies for a daemon or a session that is not known.",
        |b| b.stats.totals.undeliverable),
    ("bus_queue_losses_total", "Reports of messages that reached no member of their queue group.",
        |b| b.stats.totals.queue_losses),
    ("bus_unconverted_messages_total", "Messages lost between Rendezvous and native programs.",
        |b| b.stats.totals.unconverted),
    ("bus_queued_bytes", "The memory held for subscribers.", |b| b.stats.queued_bytes),
    ("bus_clients", "Programs connected.", |b| b.stats.clients.len() as u64),
];

#[rustfmt::skip]
const NETWORK_METRICS: &[Metric<NetworkStats>] = &[
    ("bus_sent_datagrams_total", "Data datagrams sent for the first time.", |n| n.counts.sent),
    ("bus_received_datagrams_total", "Datagrams from other daemons.", |n| n.counts.received),
    ("bus_rejected_datagrams_total", "Malformed, foreign or forged datagrams.",
        |n| n.counts.rejected),
    ("bus_wrong_key_datagrams_total", "Datagrams under another key or none, or altered.",
        |n| n.counts.wrong_key),
    ("bus_replayed_datagrams_total", "Encrypted datagrams that came again.", |n| n.counts.replayed),
    ("bus_send_errors_total", "Sends that the kernel refused.", |n| n.counts.send_errors),
    ("bus_naks_sent_total", "Requests for repairs sent.", |n| n.counts.naks_sent),
    ("bus_naks_received_total", "Requests for repairs received.", |n| n.counts.naks_received),
    ("bus_repairs_total", "Datagrams sent again.", |n| n.counts.repairs),
    ("bus_repairs_refused_total", "Repairs asked for beyond the budget.",
        |n| n.counts.repairs_refused),
    ("bus_losses_total", "Gaps that could not be repaired.", |n| n.counts.losses),
    ("bus_lost_messages_total", "Messages in the gaps of known size.", |n| n.counts.lost_messages),
    ("bus_kept_bytes", "What is kept for repairs.", |n| n.kept_bytes),
    ("bus_backlog_bytes", "What receivers have no room for yet.", |n| n.backlog_bytes),
    ("bus_receive_buffer_bytes", "What the kernel gave each socket.", |n| n.receive_buffer_bytes),
    ("bus_datagram_bytes", "The size of a full datagram.", |n| n.datagram_bytes),
    ("bus_peers", "Other daemons known.", |n| n.peers.len() as u64),
];

#[rustfmt::skip]
const RENDEZVOUS_METRICS: &[Metric<RendezvousStats>] = &[
    ("bus_rendezvous_sessions", "Rendezvous programs connected.", |r| r.sessions),
    ("bus_rendezvous_failed_connections_total", "Connections refused, or ended for a fault.",
        |r| r.failed_connections),
    ("bus_rendezvous_refused_subjects_total", "Messages and listens refused for their subjects.",
        |r| r.refused_subjects),
];

/// The name and help text of each stat of a client or a peer, in the order that ranks them.
type Columns<const N: usize> = [(&'static str, &'static str); N];

const CLIENT_METRICS: Columns<2> = [
    ("bus_client_queued_bytes", "What waits for this client."),
    ("bus_client_dropped_messages", "Messages dropped because this client was slow."),
];

const LAG_METRICS: Columns<1> = [("bus_client_lag_messages", "What this client has yet to take.")];

const PEER_METRICS: Columns<3> = [
    ("bus_peer_isolated", "1 if this peer is no longer waited for."),
    ("bus_peer_lost_messages", "Its messages that were lost here."),
    ("bus_peer_lag_datagrams", "Datagrams that it has yet to confirm."),
];

pub(super) fn write(out: &mut Writer, bus: &BusStatus) -> fmt::Result {
    let states = STATES.map(|it| ([("state", it.as_str())], u64::from(bus.process.state == it)));
    out.family("bus_state", "1 for the state that the bus is in.", states)?;
    for (name, help, read) in DAEMON_METRICS {
        out.single(name, help, read(bus))?;
    }
    // Zeros with no network, so that a counter has a series before its first rise.
    let none = NetworkStats::default();
    let network = bus.stats.network.as_ref().unwrap_or(&none);
    for (name, help, read) in NETWORK_METRICS {
        out.single(name, help, read(network))?;
    }
    let rendezvous = bus.stats.rendezvous.clone().unwrap_or_default();
    for (name, help, read) in RENDEZVOUS_METRICS {
        out.single(name, help, read(&rendezvous))?;
    }
    let seconds = network.reliability_millis as f64 / 1e3;
    out.single("bus_reliability_seconds", "The reliability interval in effect.", seconds)?;
    let clients = bus.stats.clients.iter();
    let clients = clients.map(|it| (program(&it.name), [it.queued_bytes, it.dropped]));
    write_worst(out, "client", CLIENT_METRICS, clients)?;
    // A lag that is unknown has no series, since 0 would say that all is well.
    let clients = bus.stats.clients.iter().filter(|_| !bus.process.stale);
    let lags = clients.filter_map(|it| Some((program(&it.name), [it.lag?])));
    write_worst(out, "client", LAG_METRICS, lags)?;
    let peers = network.peers.iter();
    let peers = peers.map(|it| (&*it.address, [it.isolated.is_some().into(), it.lost, it.lag]));
    write_worst(out, "peer", PEER_METRICS, peers)
}

/// Rows of one name share series, which have the highest of their values.
fn write_worst<'a, const N: usize>(
    out: &mut Writer,
    label: &'static str,
    columns: Columns<N>,
    rows: impl Iterator<Item = (&'a str, [u64; N])>,
) -> fmt::Result {
    let mut merged = BTreeMap::new();
    for (name, values) in rows {
        let highest = merged.entry(name).or_insert(values);
        *highest = std::array::from_fn(|at| highest[at].max(values[at]));
    }
    let mut worst: Vec<_> = merged.into_iter().collect();
    worst.sort_by_key(|(_, values)| Reverse(*values));
    worst.truncate(MAX_LISTED);
    for (at, (name, help)) in columns.into_iter().enumerate() {
        out.family(name, help, worst.iter().map(|(row, values)| ([(label, *row)], values[at])))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tp_proto::bus::stats::{ClientStats, PeerStats};

    use super::*;
    use crate::NodeStatus;

    #[test]
    fn only_the_worst_clients_and_peers_get_series_but_all_are_counted() {
        let client = |n| ClientStats {
            name: format!("c{}[{n}]", n / 2),
            queued_bytes: n,
            ..ClientStats::default()
        };
        let peer = |n| PeerStats {
            address: format!("p{n}"),
            lag: n,
            isolated: (n == 0).then(String::new),
            ..PeerStats::default()
        };
        let mut bus = BusStatus::default();
        bus.stats.clients = (0..1000).map(client).collect();
        let peers = (0..1000).map(peer).collect();
        bus.stats.network =
            Some(NetworkStats { peers, reliability_millis: 1500, ..NetworkStats::default() });
        let status = NodeStatus { bus: Some(bus), ..NodeStatus::default() };
        let text = super::super::render(Arc::new(status)).unwrap();
        for series in ["\ntpo_bus_client_dropped_messages{", "\ntpo_bus_peer_isolated{"] {
            assert_eq!(text.matches(series).count(), MAX_LISTED);
        }
        for line in [
            "tpo_bus_clients 1000",
            "tpo_bus_peers 1000",
            "tpo_bus_reliability_seconds 1.5",
            r#"tpo_bus_client_queued_bytes{client="c499"} 999"#,
            r#"tpo_bus_peer_isolated{peer="p0"} 1"#,
        ] {
            assert!(text.lines().any(|it| it == line), "no {line} in:\n{text}");
        }
    }
}
