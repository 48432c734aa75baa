//! A node's status as text.

use bytesize::ByteSize;
use tp_orchestrator::{NodeStatus, ProcessStatus, State, StreamStatus};
use tp_proto::stats::{
    GroupStats, MAX_LISTED_GROUPS, PublisherStats, Recovery, Source, SubscriberStats,
};

use super::bus;
use crate::render::{printable, table};

const STREAM_COLUMNS: [&str; 13] = [
    "STREAM",
    "STATE",
    "ENDPOINT",
    "PID",
    "RESTARTS",
    "MIN",
    "CURRENT",
    "DURABLE",
    "MSG/S",
    "ACK P50",
    "ACK P99",
    "LOG",
    "PUBLISHERS",
];

const SUBSCRIBER_COLUMNS: [&str; 8] =
    ["SUBSCRIBER", "STREAM", "ADDRESS", "POSITION", "COMMITTED", "LAG", "SOURCE", "DISCONNECTS"];

const GROUP_COLUMNS: [&str; 9] = [
    "GROUP",
    "STREAM",
    "IDS PER",
    "WATERMARKS",
    "SKIPPED",
    "DUPLICATES",
    "LATE",
    "UNVERIFIABLE",
    "DISAGREEMENTS",
];

const PUBLISHER_COLUMNS: [&str; 6] =
    ["PUBLISHER", "STREAM", "ADDRESS", "GROUP", "STORED", "DUPLICATES"];

/// The streams, their clients, the bus, and anything that is wrong.
pub fn render(status: &NodeStatus) -> String {
    let mut parts = vec![stream_table(status, STREAM_COLUMNS, stream_row)];
    parts.extend(clients(status));
    parts.extend(bus::tables(status));
    parts.push(remarks(status));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// Empty for a node that has only a bus.
pub(super) fn stream_table<const N: usize>(
    status: &NodeStatus,
    columns: [&str; N],
    row: impl Fn(&StreamStatus) -> [String; N],
) -> String {
    if status.streams.is_empty() && status.bus.is_some() {
        return String::new();
    }
    table(columns, status.streams.iter().map(row))
}

/// A table each, unless it would be empty, of the subscribers with the worst lag first, the
/// publishers and the groups.
pub(super) fn clients(status: &NodeStatus) -> Vec<String> {
    let (mut subscribers, mut publishers, mut groups) = (Vec::new(), Vec::new(), Vec::new());
    for stream in &status.streams {
        subscribers.extend(stream.stats.subscribers.iter().map(|stats| (stream, stats)));
        publishers.extend(stream.stats.publishers.iter().map(|it| publisher_row(stream, it)));
        groups.extend(stream.stats.groups.iter().map(|stats| group_row(stream, stats)));
    }
    subscribers.sort_by_key(|(_, stats)| std::cmp::Reverse(stats.severity()));
    let mut parts = Vec::new();
    if !subscribers.is_empty() {
        parts.push(table(SUBSCRIBER_COLUMNS, subscribers.into_iter().map(subscriber_row)));
    }
    if !publishers.is_empty() {
        parts.push(table(PUBLISHER_COLUMNS, publishers.into_iter()));
    }
    if !groups.is_empty() {
        let mut text = table(GROUP_COLUMNS, groups.into_iter());
        if status.streams.iter().any(|stream| stream.stats.groups.len() >= MAX_LISTED_GROUPS) {
            text += "there may be more groups; `tpo dedup ls STREAM` lists them all\n";
        }
        parts.push(text);
    }
    parts
}

fn stream_row(stream: &StreamStatus) -> [String; 13] {
    let stats = &stream.stats;
    // Positions count from 1, so these are zero only if no worker has given figures yet.
    let figure = |text: String| if stats.positions.next == 0 { "-".to_owned() } else { text };
    [
        stream.name.clone(),
        stream.process.state.as_str().to_owned(),
        stream.process.endpoint.clone().unwrap_or_else(|| "-".to_owned()),
        stream.process.pid.map_or_else(|| "-".to_owned(), |pid| pid.to_string()),
        stream.process.restarts.to_string(),
        figure(stats.positions.min.to_string()),
        figure(stats.positions.current.to_string()),
        figure(stats.positions.durable.to_string()),
        figure(stats.messages_per_second.to_string()),
        latency(stats.ack_latency.p50_micros),
        latency(stats.ack_latency.p99_micros),
        figure(ByteSize(stats.log_bytes).to_string()),
        figure(stats.publishers.len().to_string()),
    ]
}

pub(super) fn latency(micros: Option<u64>) -> String {
    match micros {
        None => "-".to_owned(),
        Some(micros @ ..1_000) => format!("{micros}us"),
        Some(micros @ ..1_000_000) => format!("{:.1}ms", micros as f64 / 1e3),
        Some(micros) => format!("{:.1}s", micros as f64 / 1e6),
    }
}

fn publisher_row(stream: &StreamStatus, publisher: &PublisherStats) -> [String; 6] {
    [
        publisher.name.clone(),
        stream.name.clone(),
        publisher.address.clone(),
        publisher.group.clone().unwrap_or_else(|| "-".to_owned()),
        publisher.stored.to_string(),
        publisher.duplicates.to_string(),
    ]
}

fn subscriber_row((stream, subscriber): (&StreamStatus, &SubscriberStats)) -> [String; 8] {
    let source = match (subscriber.source, subscriber.direct) {
        (Source::Disk, true) => "disk (direct)",
        (Source::Disk, false) => "disk (served)",
        (source, _) => source.as_str(),
    };
    [
        subscriber.name.clone(),
        stream.name.clone(),
        if subscriber.address.is_empty() { "-" } else { &subscriber.address }.to_owned(),
        subscriber.position.to_string(),
        subscriber.committed.map_or_else(|| "-".to_owned(), |position| position.to_string()),
        match (subscriber.lag_known, subscriber.lag) {
            (true, lag) => lag.to_string(),
            (false, 0) => "unknown".to_owned(),
            (false, lag) if stream.process.stale => format!("unknown (was {lag})"),
            (false, lag) => format!("unknown (at least {lag})"),
        },
        source.to_owned(),
        subscriber.disconnects.to_string(),
    ]
}

fn group_row(stream: &StreamStatus, group: &GroupStats) -> [String; 9] {
    [
        group.name.clone(),
        stream.name.clone(),
        if group.per_topic { "topic" } else { "origin" }.to_owned(),
        group.watermarks.to_string(),
        group.skipped.to_string(),
        group.duplicates.to_string(),
        group.late.to_string(),
        group.unverifiable.to_string(),
        group.disagreements.to_string(),
    ]
}

/// A line for each bus and stream with which something is wrong, or last was.
pub(super) fn remarks(status: &NodeStatus) -> String {
    let buses = status.buses().flat_map(bus::remarks);
    buses
        .chain(status.streams.iter().flat_map(|it| replica(it).into_iter().chain(remark(it))))
        .collect()
}

fn title(stream: &StreamStatus) -> String {
    let name = &stream.name;
    stream.node.as_ref().map_or_else(|| name.clone(), |node| format!("{name} on {node}"))
}

fn replica(stream: &StreamStatus) -> Option<String> {
    let replica = stream.stats.replica?;
    let detail = match replica.upload {
        Some(it) => format!("{} of {}", ByteSize(it.done_bytes), ByteSize(it.total_bytes)),
        None => format!("lag {}", replica.lag),
    };
    Some(format!("{}: replicated; {}, {detail}\n", title(stream), replica.role.as_str()))
}

fn remark(stream: &StreamStatus) -> Option<String> {
    let remark = stream.recovery.map(progress).or_else(|| trouble("worker", &stream.process))?;
    Some(printable(&format!("{}: {remark}", title(stream))) + "\n")
}

pub(super) fn trouble(noun: &str, process: &ProcessStatus) -> Option<String> {
    match (process.state, &process.last_error) {
        (State::Running, _) if process.stale => {
            Some(format!("the {noun} did not answer in time, so its figures are old"))
        }
        (State::Running | State::Standby, Some(error)) => Some(format!("last error: {error}")),
        (state, Some(error)) => Some(format!("{}: {error}", state.as_str())),
        (_, None) => None,
    }
}

fn progress(Recovery { done_bytes, total_bytes }: Recovery) -> String {
    match total_bytes {
        0 => "recovering the log".to_owned(),
        _ => format!("recovering the log: {} of {}", ByteSize(done_bytes), ByteSize(total_bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscriber(name: &str, lag: u64, source: Source) -> SubscriberStats {
        SubscriberStats {
            user: None,
            name: name.to_owned(),
            address: if source == Source::Away { "" } else { "h:1" }.to_owned(),
            position: 9 - lag,
            committed: (lag > 0).then_some(1),
            lag,
            lag_known: true,
            source,
            direct: true,
            disconnects: 2,
        }
    }

    #[test]
    fn subscribers_line_up_with_the_worst_lag_first_and_no_control_characters() {
        let mut stream = StreamStatus { name: "trades".into(), ..StreamStatus::default() };
        stream.stats.subscribers = vec![
            subscriber("a\u{202e}\x1b[2J", 0, Source::Live),
            subscriber("rdb", 7, Source::Disk),
            subscriber("hdb", 8, Source::Away),
        ];
        let text = render(&NodeStatus { streams: vec![stream], ..NodeStatus::default() });
        let expected = [
            "SUBSCRIBER  STREAM  ADDRESS  POSITION  COMMITTED  LAG  SOURCE         DISCONNECTS",
            "hdb         trades  -        1         1          8    away           2",
            "rdb         trades  h:1      2         1          7    disk (direct)  2",
            "a\u{fffd}\u{fffd}[2J      trades  h:1      9         -          0    live           2",
        ];
        assert_eq!(text.lines().skip(3).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_long_recovery_is_shown_as_progress() {
        let recovery = Some(Recovery { done_bytes: 1 << 30, total_bytes: 4 << 30 });
        let stream = StreamStatus { name: "trades".into(), recovery, ..StreamStatus::default() };
        let text = render(&NodeStatus { streams: vec![stream], ..NodeStatus::default() });
        assert_eq!(text.lines().last(), Some("trades: recovering the log: 1.0 GiB of 4.0 GiB"));
    }

    #[test]
    fn groups_are_listed_with_their_counts() {
        let mut stream = StreamStatus { name: "trades".into(), ..StreamStatus::default() };
        stream.stats.groups = vec![GroupStats {
            name: "nyse".into(),
            per_topic: true,
            watermarks: 1,
            skipped: 2,
            duplicates: 3,
            late: 4,
            unverifiable: 5,
            disagreements: 6,
        }];
        let text = render(&NodeStatus { streams: vec![stream], ..NodeStatus::default() });
        let expected = [
            "GROUP  STREAM  IDS PER  WATERMARKS  SKIPPED  DUPLICATES  LATE  UNVERIFIABLE  DISAGREEMENTS",
            "nyse   trades  topic    1           2        3           4     5             6",
        ];
        assert_eq!(text.lines().skip(3).collect::<Vec<_>>(), expected);
    }
}
