//! Writes the Prometheus metrics of the bus's links, and of what it captures and republishes. The
//! daemon limits the number of links, so every link gets series.

use std::fmt;

use tp_proto::bus::stats::{BusStats, CaptureStats, LinkCounts, LinkState, RepublishStats};

use super::{Metric, Writer};

const LINK_STATES: [LinkState; 3] = [LinkState::Connecting, LinkState::Up, LinkState::Failed];

#[rustfmt::skip]
const LINK_METRICS: &[Metric<LinkCounts>] = &[
    ("bus_link_connections_total", "Times that it has come up.", |l| l.connections),
    ("bus_link_backlog_messages", "Messages yet to be confirmed.", |l| l.backlog_messages),
    ("bus_link_backlog_bytes", "Bytes yet to be confirmed.", |l| l.backlog_bytes),
    ("bus_link_sent_messages_total", "Messages sent.", |l| l.sent_messages),
    ("bus_link_received_messages_total", "Messages received.", |l| l.received_messages),
    ("bus_link_sent_bytes_total", "Bytes sent, keep-alives included.", |l| l.sent_bytes),
    ("bus_link_received_bytes_total", "Bytes received, keep-alives included.", |l| l.received_bytes),
    ("bus_link_dropped_messages_total", "Messages that left the backlog unconfirmed.",
        |l| l.dropped_messages),
    ("bus_link_exported_filters", "Filters that the other end asks for.", |l| l.exported_filters),
    ("bus_link_imported_filters", "Filters that this end asks for.", |l| l.imported_filters),
];

#[rustfmt::skip]
const CAPTURE_METRICS: &[Metric<CaptureStats>] = &[
    ("bus_capture_messages_total", "Messages that the stream has acknowledged.", |c| c.messages),
    ("bus_capture_losses_total", "Places at which messages are missing or may be.", |c| c.losses),
    ("bus_capture_lost_messages_total", "Messages in the losses of known size.",
        |c| c.lost_messages),
    ("bus_capture_held_up", "1 while capture cannot go on.", |c| c.error.is_some().into()),
];

#[rustfmt::skip]
const REPUBLISH_METRICS: &[Metric<RepublishStats>] = &[
    ("bus_republish_messages_total", "Messages sent on the bus.", |r| r.messages),
    ("bus_republish_skipped_messages_total", "Messages that could not be sent on the bus.",
        |r| r.skipped_messages),
    ("bus_republish_held_up", "1 while republishing cannot go on.", |r| r.error.is_some().into()),
];

pub(super) fn write(out: &mut Writer, stats: &BusStats) -> fmt::Result {
    let (links, streams) = (stats.links.iter(), stats.streams.iter());
    let states = links.clone().flat_map(|link| {
        LINK_STATES.map(|it| {
            ([("neighbour", &*link.neighbour), ("state", it.as_str())], u64::from(link.state == it))
        })
    });
    out.family("bus_link_state", "1 for the state that the link is in.", states)?;
    write_each(out, "neighbour", LINK_METRICS, links.map(|it| (&*it.neighbour, &it.counts)))?;
    let captures = streams.clone().filter_map(|it| Some((&*it.name, it.capture.as_ref()?)));
    write_each(out, "stream", CAPTURE_METRICS, captures)?;
    let republished = streams.filter_map(|it| Some((&*it.name, it.republish.as_ref()?)));
    write_each(out, "stream", REPUBLISH_METRICS, republished)
}

fn write_each<'a, T: 'a>(
    out: &mut Writer,
    label: &'static str,
    metrics: &[Metric<T>],
    rows: impl Iterator<Item = (&'a str, &'a T)> + Clone,
) -> fmt::Result {
    metrics.iter().try_for_each(|(name, help, read)| {
        out.family(name, help, rows.clone().map(|(row, stats)| ([(label, row)], read(stats))))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tp_proto::bus::stats::{BridgeStats, LinkStats};

    use super::*;
    use crate::NodeStatus;

    #[test]
    fn each_link_has_series_and_a_stream_has_them_only_for_what_it_does() {
        let counts = LinkCounts { backlog_bytes: 2, sent_bytes: 3, ..LinkCounts::default() };
        let (neighbour, state) = ("a:1".into(), LinkState::Failed);
        let capture = CaptureStats { losses: 4, error: Some("full".into()), ..Default::default() };
        let republish = RepublishStats { messages: 5, ..RepublishStats::default() };
        let mut status = NodeStatus::default();
        status.bus.get_or_insert_default().stats = BusStats {
            links: vec![LinkStats { neighbour, state, counts, ..LinkStats::default() }],
            streams: vec![
                BridgeStats { name: "in".into(), capture: Some(capture), republish: None },
                BridgeStats { name: "out".into(), capture: None, republish: Some(republish) },
            ],
            ..BusStats::default()
        };
        let text = super::super::render(Arc::new(status)).unwrap();
        for line in [
            r#"tpo_bus_link_state{neighbour="a:1",state="up"} 0"#,
            r#"tpo_bus_link_state{neighbour="a:1",state="failed"} 1"#,
            r#"tpo_bus_link_backlog_bytes{neighbour="a:1"} 2"#,
            r#"tpo_bus_link_sent_bytes_total{neighbour="a:1"} 3"#,
            r#"tpo_bus_capture_losses_total{stream="in"} 4"#,
            r#"tpo_bus_capture_held_up{stream="in"} 1"#,
            r#"tpo_bus_republish_messages_total{stream="out"} 5"#,
        ] {
            assert!(text.lines().any(|it| it == line), "no {line} in:\n{text}");
        }
        assert!(!text.contains(r#"tpo_bus_capture_messages_total{stream="out"}"#), "{text}");
    }
}
