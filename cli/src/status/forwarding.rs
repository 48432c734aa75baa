//! Formats the forwarding part of `tpo status`: a bus daemon's links to other daemons, and the
//! streams that it captures into or republishes.

use bytesize::ByteSize;
use tp_proto::bus::stats::{BridgeStats, BusStats, LinkState, LinkStats};

use crate::render::{cells, or_dash, table_if_any};

const LINK_COLUMNS: &str = "LINK, STATE, BACKLOG, SENT, RECEIVED, DROPPED, CONNECTIONS, DAEMON";

const STREAM_COLUMNS: &str = "BUS STREAM, CAPTURED, LOSSES, LOST, REPUBLISHED, SKIPPED";

/// Returns the non-empty tables. Failed links come first, then the others that are down.
pub fn tables(stats: &BusStats) -> Vec<String> {
    let mut links: Vec<_> = stats.links.iter().collect();
    links.sort_by_key(|link| (link.state != LinkState::Failed, link.state == LinkState::Up));
    let rows = links.into_iter().map(link_row);
    let mut routes = table_if_any(LINK_COLUMNS, rows);
    if let Some(endpoint) = &stats.route_endpoint {
        *routes.get_or_insert_default() += &format!("listening for routes on {endpoint}\n");
    }
    let streams = table_if_any(STREAM_COLUMNS, stats.streams.iter().map(stream_row));
    routes.into_iter().chain(streams).collect()
}

/// Describes why each link is down, and why each capture or republishing is blocked.
pub fn problems(stats: &BusStats) -> impl Iterator<Item = String> {
    let links = stats.links.iter().filter_map(|link| {
        Some(format!("link {}: {}: {}", link.neighbour, link.state.as_str(), link.error.as_ref()?))
    });
    let streams = stats.streams.iter().flat_map(bridge_errors);
    links.chain(streams.map(|(what, error)| format!("{what}: {error}")))
}

/// Like [`problems`], but without the causes, for the one-line health summary.
pub fn short_problems(stats: &BusStats) -> impl Iterator<Item = String> {
    let down = stats.links.iter().filter(|link| link.state != LinkState::Up);
    let links = down.map(|link| format!("link {} is {}", link.neighbour, link.state.as_str()));
    links.chain(stats.streams.iter().flat_map(bridge_errors).map(|(what, _)| what))
}

fn bridge_errors(stream: &BridgeStats) -> impl Iterator<Item = (String, &String)> {
    let errors = [
        ("capture into", stream.capture.as_ref().and_then(|it| it.error.as_ref())),
        ("republishing", stream.republish.as_ref().and_then(|it| it.error.as_ref())),
    ];
    let name = &stream.name;
    errors
        .into_iter()
        .filter_map(move |(what, it)| Some((format!("{what} {name} is held up"), it?)))
}

fn link_row(link: &LinkStats) -> [String; 8] {
    let amount = |messages, bytes| format!("{messages} ({})", ByteSize(bytes));
    let counts = &link.counts;
    cells![
        link.neighbour,
        link.state.as_str(),
        amount(counts.backlog_messages, counts.backlog_bytes),
        amount(counts.sent_messages, counts.sent_bytes),
        amount(counts.received_messages, counts.received_bytes),
        counts.dropped_messages,
        counts.connections,
        or_dash(link.daemon.as_ref()),
    ]
}

fn stream_row(stream: &BridgeStats) -> [String; 6] {
    let (capture, republish) = (stream.capture.as_ref(), stream.republish.as_ref());
    [
        stream.name.clone(),
        or_dash(capture.map(|it| it.messages)),
        or_dash(capture.map(|it| it.losses)),
        or_dash(capture.map(|it| it.lost_messages)),
        or_dash(republish.map(|it| it.messages)),
        or_dash(republish.map(|it| it.skipped_messages)),
    ]
}

#[cfg(test)]
mod tests {
    use tp_orchestrator::NodeStatus;
    use tp_proto::bus::stats::{CaptureStats, LinkCounts};

    use super::super::snapshot;
    use super::*;

    #[test]
    fn links_and_streams_are_shown_with_the_failed_link_first_and_each_reason_made_printable() {
        let counts = LinkCounts {
            backlog_messages: 1,
            backlog_bytes: 2,
            sent_messages: 3,
            sent_bytes: 4096,
            received_messages: 5,
            received_bytes: 6,
            dropped_messages: 7,
            connections: 8,
            ..LinkCounts::default()
        };
        let link = |neighbour: &str, state, error: Option<&str>| LinkStats {
            neighbour: neighbour.into(),
            state,
            error: error.map(String::from),
            counts,
            ..LinkStats::default()
        };
        let error = Some("the disk is full".to_owned());
        let capture = Some(CaptureStats { messages: 9, losses: 1, lost_messages: 2, error });
        let mut status = NodeStatus::default();
        status.bus.get_or_insert_default().stats = BusStats {
            route_endpoint: Some("c:1".into()),
            links: vec![
                link("a:1", LinkState::Up, None),
                link("b:1", LinkState::Failed, Some("no\x1b")),
            ],
            streams: vec![BridgeStats { name: "s".into(), capture, republish: None }],
            ..BusStats::default()
        };
        let wanted = [
            "LINK  STATE   BACKLOG  SENT         RECEIVED  DROPPED  CONNECTIONS  DAEMON",
            "b:1   failed  1 (2 B)  3 (4.0 KiB)  5 (6 B)   7        8            -",
            "a:1   up      1 (2 B)  3 (4.0 KiB)  5 (6 B)   7        8            -",
            "listening for routes on c:1",
            "",
            "BUS STREAM  CAPTURED  LOSSES  LOST  REPUBLISHED  SKIPPED",
            "s           9         1       2     -            -",
            "",
            "the bus: link b:1: failed: no\u{fffd}",
            "the bus: capture into s is held up: the disk is full",
        ];
        let text = snapshot(&status, false).unwrap();
        assert_eq!(text.lines().skip(3).collect::<Vec<_>>(), wanted);
        assert!(text.lines().nth(1).unwrap().starts_with("routes "), "{text}");
    }
}
