//! Writes the Prometheus metrics of the streams' publishers, and the time of each stream's last message.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use tp_proto::stats::PublisherStats;
use tp_proto::time::Timestamp;

use super::{Metric, Writer, label, program};
use crate::status::StreamStatus;

/// How many publishers of one stream get series.
const MAX_PUBLISHERS: usize = 100;

/// The publishers of one stream that share a label and a user.
#[derive(Default)]
struct Merged {
    connected: u64,
    rate: f64,
    stored: u64,
    duplicates: u64,
    disagreements: u64,
    last_message: Option<Timestamp>,
}

/// These are gauges, since they fall when one of several publishers is no longer listed.
#[rustfmt::skip]
const METRICS: &[Metric<Merged>] = &[
    ("publisher_connected", "How many of this label are connected.", |p| p.connected),
    ("publisher_stored_messages", "Their messages that were stored.", |p| p.stored),
    ("publisher_duplicate_messages", "Their messages that were duplicates.", |p| p.duplicates),
    ("publisher_disagreements", "Their duplicates unlike the stored message.", |p| p.disagreements),
];

pub(super) fn write(out: &mut Writer, streams: &[StreamStatus]) -> fmt::Result {
    let seconds = |time: Timestamp| (time.as_nanos() / 1_000_000) as f64 / 1e3;
    let times = streams.iter().filter_map(|s| Some(([label(s)], seconds(s.stats.last_message?))));
    out.family_of("stream_last_message_timestamp_seconds", "When its newest was logged.", times)?;
    let listed = Vec::from_iter(streams.iter().flat_map(|s| {
        let labels = move |(name, user)| [label(s), ("publisher", name), ("user", user)];
        merge(&s.stats.publishers).into_iter().map(move |(key, merged)| (labels(key), merged))
    }));
    for (name, help, read) in METRICS {
        out.family(name, help, listed.iter().map(|(labels, it)| (*labels, read(it))))?;
    }
    let rates = listed.iter().map(|(labels, it)| (*labels, it.rate));
    out.family_of("publisher_messages_per_second", "What they send, duplicates included.", rates)?;
    let times = listed.iter().filter_map(|(labels, it)| Some((*labels, seconds(it.last_message?))));
    out.family_of("publisher_last_message_timestamp_seconds", "When they last sent one.", times)
}

/// Those that are connected come first, and ties go by name, so that the choice holds still.
fn merge(publishers: &[PublisherStats]) -> Vec<((&str, &str), Merged)> {
    let mut all = BTreeMap::<_, Merged>::new();
    for it in publishers {
        let merged =
            all.entry((program(&it.name), it.user.as_deref().unwrap_or_default())).or_default();
        merged.connected += u64::from(it.left.is_none());
        merged.rate += it.rate;
        merged.stored += it.stored;
        merged.duplicates += it.duplicates;
        merged.disagreements += it.disagreements;
        merged.last_message = merged.last_message.max(it.last_message);
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, merged)| Reverse(merged.connected > 0));
    all.truncate(MAX_PUBLISHERS);
    all
}
