//! Formats the text output of `tpo status`: the tables of streams, subscribers, publishers and
//! dedup groups, followed by the bus and any problems.

use bytesize::ByteSize;
use tp_orchestrator::{NodeStatus, StreamStatus};
use tp_proto::stats::{
    GroupStats, MAX_LISTED_GROUPS, PublisherStats, Recovery, Source, SubscriberStats,
};
use tp_proto::time::Timestamp;

use super::{archives, bus, gateways, problem};
use crate::render::{cells, or_dash, printable, table, table_if_any};

const STREAM_COLUMNS: &str = "STREAM, STATE, ENDPOINT, PID, RESTARTS, MIN, CURRENT, \
    DURABLE, MSG/S, ACK P50, ACK P99, LOG, PUBLISHERS, LAST MSG";

const SUBSCRIBER_COLUMNS: &str =
    "SUBSCRIBER, STREAM, ADDRESS, POSITION, COMMITTED, LAG, SOURCE, DISCONNECTS";

const GROUP_COLUMNS: &str =
    "GROUP, STREAM, IDS PER, WATERMARKS, SKIPPED, DUPLICATES, LATE, UNVERIFIABLE, DISAGREEMENTS";

const PUBLISHER_COLUMNS: &str = "PUBLISHER, STREAM, ADDRESS, USER, STATE, MSG/S, LAST MSG, GROUP, STORED, \
    DUPLICATES, DISAGREEMENTS";

/// The streams, their clients, the bus, and anything that is wrong.
pub fn render(status: &NodeStatus) -> String {
    let mut parts = vec![stream_table(status, STREAM_COLUMNS, stream_row)];
    parts.extend(clients(status));
    parts.extend(bus::tables(status));
    parts.push(remarks(status));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// Returns an empty string for a node that has only a bus.
pub(super) fn stream_table<const N: usize>(
    status: &NodeStatus,
    columns: &str,
    row: impl Fn(&StreamStatus) -> [String; N],
) -> String {
    if status.streams.is_empty() && status.bus.is_some() {
        return String::new();
    }
    table(columns, status.streams.iter().map(row))
}

/// Returns the non-empty tables of gateways, archives, subscribers (worst lag first), publishers and dedup groups.
pub(super) fn clients(status: &NodeStatus) -> Vec<String> {
    let (mut subscribers, mut publishers, mut groups) = (Vec::new(), Vec::new(), Vec::new());
    for stream in &status.streams {
        subscribers.extend(stream.stats.subscribers.iter().map(|stats| (stream, stats)));
        publishers.extend(stream.stats.publishers.iter().map(|it| publisher_row(stream, it)));
        groups.extend(stream.stats.groups.iter().map(|stats| group_row(stream, stats)));
    }
    subscribers.sort_by_key(|(_, stats)| std::cmp::Reverse(stats.severity()));
    let subscribers = table_if_any(SUBSCRIBER_COLUMNS, subscribers.into_iter().map(subscriber_row));
    let mut groups = table_if_any(GROUP_COLUMNS, groups);
    if status.streams.iter().any(|stream| stream.stats.groups.len() >= MAX_LISTED_GROUPS) {
        let more = "there may be more groups; `tpo dedup ls STREAM` lists them all\n";
        groups = groups.map(|text| text + more);
    }
    [
        gateways::table(status),
        archives::table(status),
        subscribers,
        table_if_any(PUBLISHER_COLUMNS, publishers),
        groups,
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn stream_row(stream: &StreamStatus) -> [String; 14] {
    let stats = &stream.stats;
    // Positions count from 1, so this is zero only if no worker has reported stats yet.
    let has_stats = stats.positions.next != 0;
    let stat = |it: u64| or_dash(has_stats.then_some(it));
    cells![
        stream.name,
        stream.process.state.as_str(),
        or_dash(stream.process.endpoint.as_ref()),
        or_dash(stream.process.pid),
        stream.process.restarts,
        stat(stats.positions.min),
        stat(stats.positions.current),
        stat(stats.positions.durable),
        or_dash(has_stats.then(|| rate(stats.rate))),
        latency(stats.ack_latency.p50_micros),
        latency(stats.ack_latency.p99_micros),
        or_dash(has_stats.then_some(ByteSize(stats.log_bytes))),
        stat(stats.connected_publishers()),
        age(stats.last_message)
    ]
}

/// A slow rate keeps two decimals.
pub(super) fn rate(per_second: f64) -> String {
    let is_slow = per_second > 0.0 && per_second < 2.0;
    format!("{per_second:.*}", if is_slow { 2 } else { 0 })
}

/// How long ago, in the largest unit that gives at least 2.
fn age(time: Option<Timestamp>) -> String {
    or_dash(time.map(|time| {
        let seconds = Timestamp::now().since(time).as_secs();
        let units = [(86_400, "d"), (3600, "h"), (60, "m")];
        let (size, unit) = units.into_iter().find(|it| seconds >= 2 * it.0).unwrap_or((1, "s"));
        format!("{}{unit}", seconds / size)
    }))
}

pub(super) fn latency(micros: Option<u64>) -> String {
    match micros {
        None => "-".to_owned(),
        Some(micros @ ..1_000) => format!("{micros}us"),
        Some(micros @ ..1_000_000) => format!("{:.1}ms", micros as f64 / 1e3),
        Some(micros) => format!("{:.1}s", micros as f64 / 1e6),
    }
}

fn publisher_row(stream: &StreamStatus, publisher: &PublisherStats) -> [String; 11] {
    let PublisherStats { name, address, user, group, stored, duplicates, .. } = publisher;
    let state =
        publisher.left.map_or("connected".into(), |it| format!("left {} ago", age(Some(it))));
    cells![
        name,
        stream.name,
        address,
        or_dash(user.as_ref()),
        state,
        rate(publisher.rate),
        age(publisher.last_message),
        or_dash(group.as_ref()),
        stored,
        duplicates,
        publisher.disagreements
    ]
}

fn subscriber_row((stream, subscriber): (&StreamStatus, &SubscriberStats)) -> [String; 8] {
    let source = match (subscriber.source, subscriber.direct) {
        (Source::Disk, true) => "disk (direct)",
        (Source::Disk, false) => "disk (served)",
        (source, _) => source.as_str(),
    };
    let lag = match (subscriber.lag_known, subscriber.lag) {
        (true, lag) => lag.to_string(),
        (false, 0) => "unknown".to_owned(),
        (false, lag) if stream.process.stale => format!("unknown (was {lag})"),
        (false, lag) => format!("unknown (at least {lag})"),
    };
    let SubscriberStats { name, address, position, committed, disconnects, .. } = subscriber;
    let address = if address.is_empty() { "-" } else { address };
    cells![name, stream.name, address, position, or_dash(*committed), lag, source, disconnects]
}

fn group_row(stream: &StreamStatus, group: &GroupStats) -> [String; 9] {
    let GroupStats { name, watermarks, skipped, duplicates, late, unverifiable, .. } = group;
    let (stream, disagreements) = (&stream.name, group.disagreements);
    let per = if group.per_topic { "topic" } else { "origin" };
    cells![name, stream, per, watermarks, skipped, duplicates, late, unverifiable, disagreements]
}

/// Returns a line for each current problem or last error of a bus or stream, and for each replica.
pub(super) fn remarks(status: &NodeStatus) -> String {
    let buses = status.buses().flat_map(bus::remarks);
    buses
        .chain(
            status.streams.iter().flat_map(|it| [replica(it), remark(it), silence(it)]).flatten(),
        )
        .chain(gateways::remarks(status))
        .collect()
}

pub(super) fn title(stream: &StreamStatus) -> String {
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

fn silence(stream: &StreamStatus) -> Option<String> {
    let since = stream.stats.last_message.map_or("it has never had a message".into(), |time| {
        format!("its last message was at {time}")
    });
    stream.stats.silent.then(|| format!("{}: silent for too long; {since}\n", title(stream)))
}

fn remark(stream: &StreamStatus) -> Option<String> {
    let remark = stream.recovery.map(progress).or_else(|| problem("worker", &stream.process))?;
    Some(printable(&format!("{}: {remark}", title(stream))) + "\n")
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
    fn a_slow_rate_keeps_two_decimals() {
        assert_eq!([0.0, 0.5, 7.2].map(rate), ["0", "0.50", "7"]);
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
