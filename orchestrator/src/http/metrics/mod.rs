//! Writes a node's status in Prometheus's text format. `docs/reference/metrics.md` lists every
//! metric.
//!
//! Nothing is kept between scrapes, so a series ends with the stream, group or subscriber that it
//! describes. Clients choose the names of the last two, so only a bounded number get series.

mod archives;
mod bus;
mod forwarding;
mod gateways;
mod publishers;
mod replicas;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use tp_proto::latency::{BOUNDS_MICROS, Latency};
use tp_proto::stats::{GroupStats, Source, SubscriberStats};

use crate::status::{NodeStatus, State, StreamStatus};

/// Every scraper reads this format, while `promtool check metrics` cannot read OpenMetrics.
pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// How many subscriber names of one stream get series. The rest count only in the stream's own.
const MAX_SUBSCRIBERS: usize = 100;

const STATES: [State; 7] = [
    State::Starting,
    State::Running,
    State::Standby,
    State::Degraded,
    State::Restarting,
    State::Stopped,
    State::Failed,
];
const SOURCES: [Source; 9] = [
    Source::Live,
    Source::Ring,
    Source::Disk,
    Source::Snapshot,
    Source::Conflated,
    Source::Bus,
    Source::Paused,
    Source::Away,
    Source::Unknown,
];

/// A name, its help text, and how to read it. Counters are those whose names end in `_total`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const STREAM_METRICS: &[Metric<StreamStatus>] = &[
    ("stream_stale", "1 if the worker did not give fresh figures.", |s| s.process.stale.into()),
    ("stream_restarts_total", "Workers replaced.", |s| s.process.restarts.into()),
    ("stream_messages_total", "Messages stored.", |s| s.stats.totals.messages),
    ("stream_bytes_total", "Bytes stored.", |s| s.stats.totals.bytes),
    ("stream_duplicates_total", "Messages dropped as duplicates.", |s| s.stats.totals.duplicates),
    ("stream_unverifiable_total", "Messages dropped that may not have been duplicates.",
        |s| s.stats.totals.unverifiable),
    ("stream_disconnects_total", "Times a subscriber was cut off from the ring.",
        |s| s.stats.disconnects),
    ("stream_min_position", "The oldest position on disk.", |s| s.stats.positions.min),
    ("stream_current_position", "The newest position written.", |s| s.stats.positions.current),
    ("stream_durable_position", "The newest position synced.", |s| s.stats.positions.durable),
    ("stream_publishers", "Publishers connected.", |s| s.stats.connected_publishers()),
    ("stream_silent", "1 if it has had no message for too long.", |s| s.stats.silent.into()),
    ("ring_messages", "Messages in the ring.", |s| s.stats.ring.messages),
    ("ring_bytes", "Bytes in the ring.", |s| s.stats.ring.bytes),
    ("ring_max_messages", "The stream's bufferSize.", |s| s.stats.ring.max_messages),
    ("ring_max_bytes", "The stream's bufferBytes.", |s| s.stats.ring.max_bytes),
    ("log_bytes", "The size of the segment files.", |s| s.stats.log_bytes),
];

const GROUP_METRICS: &[Metric<GroupStats>] = &[
    ("dedup_duplicates_total", "Messages dropped as duplicates.", |g| g.duplicates),
    ("dedup_late_total", "Messages stored out of id order.", |g| g.late),
    ("dedup_unverifiable_total", "Drops that may not have been duplicates.", |g| g.unverifiable),
    ("dedup_disagreements_total", "Duplicates unlike the stored message.", |g| g.disagreements),
    ("dedup_watermarks", "Watermarks held.", |g| g.watermarks),
];

pub(super) fn render(status: Arc<NodeStatus>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("tpo");
    registry.register_collector(Box::new(Scrape(status)));
    let mut body = String::new();
    text::encode_registry(&mut body, &registry)?;
    Ok(body)
}

#[derive(Debug)]
struct Scrape(Arc<NodeStatus>);

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (out, streams) = (&mut Writer(encoder), self.0.streams.as_slice());
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        out.family("build_info", "The supervisor's version.", [(version, 1)])?;
        let help = "Log lines that standard error did not take.";
        out.single("stderr_dropped_lines_total", help, tp_runtime::logging::dropped_lines())?;
        write_streams(out, streams)?;
        publishers::write(out, streams)?;
        write_groups(out, streams)?;
        write_subscribers(out, streams)?;
        gateways::write(out, &self.0)?;
        archives::write(out, &self.0)?;
        let Some(bus) = &self.0.bus else { return Ok(()) };
        bus::write(out, bus)?;
        forwarding::write(out, &bus.stats)
    }
}

fn label(stream: &StreamStatus) -> (&'static str, &str) {
    ("stream", &stream.name)
}

fn write_streams(out: &mut Writer, streams: &[StreamStatus]) -> fmt::Result {
    let states = streams.iter().flat_map(|s| {
        STATES.map(|state| {
            ([label(s), ("state", state.as_str())], u64::from(s.process.state == state))
        })
    });
    out.family("stream_state", "1 for the state that the stream is in.", states)?;
    replicas::write(out, streams)?;
    for (name, help, read) in STREAM_METRICS {
        out.family(name, help, streams.iter().map(|s| ([label(s)], read(s))))?;
    }
    let disks = streams.iter().filter_map(|s| Some(([label(s)], s.stats.disk?)));
    let free = disks.clone().map(|(labels, disk)| (labels, disk.free_bytes));
    out.family("disk_free_bytes", "Free space on the log's file system.", free)?;
    let size = disks.map(|(labels, disk)| (labels, disk.size_bytes));
    out.family("disk_size_bytes", "The size of the log's file system.", size)?;
    let help = "How long each sync took.";
    out.histograms("sync_duration_seconds", help, streams, |s| &s.stats.sync_latency)?;
    let help = "How long each batch took from arriving to being synced.";
    out.histograms("ack_duration_seconds", help, streams, |s| &s.stats.ack_latency)
}

/// The worker bounds the list of groups.
fn write_groups(out: &mut Writer, streams: &[StreamStatus]) -> fmt::Result {
    for (name, help, read) in GROUP_METRICS {
        let series = streams.iter().flat_map(|s| {
            s.stats.groups.iter().map(move |g| ([label(s), ("group", g.name.as_str())], read(g)))
        });
        out.family(name, help, series)?;
    }
    Ok(())
}

fn write_subscribers(out: &mut Writer, streams: &[StreamStatus]) -> fmt::Result {
    let counts = streams.iter().flat_map(|s| {
        let count = |source| s.stats.subscribers.iter().filter(|it| it.source == source).count();
        SOURCES.map(|source| ([label(s), ("source", source.as_str())], count(source) as u64))
    });
    out.family("stream_subscribers", "Subscribers, by where their messages come from.", counts)?;
    let worst_lags = streams.iter().filter_map(|s| {
        let (lag, is_unknown) = without_browsers(&s.stats.subscribers)
            .map(|it| it.severity())
            .max()
            .unwrap_or_default();
        Some(([label(s)], reported_lag(lag, is_unknown || s.process.stale)?))
    });
    out.family("stream_max_lag_messages", "The worst lag of any subscriber.", worst_lags)?;

    let listed: Vec<_> = (streams.iter())
        .flat_map(|s| worst(&s.stats.subscribers).into_iter().map(move |named| (s, named)))
        .map(|(s, (name, merged))| ([label(s), ("subscriber", name)], merged))
        .collect();
    let lags = (listed.iter())
        .filter_map(|(labels, it)| Some((*labels, reported_lag(it.lag, it.is_lag_unknown)?)));
    out.family("subscriber_lag_messages", "How many positions it has yet to take.", lags)?;
    let unknown = listed.iter().map(|(labels, it)| (*labels, it.is_lag_unknown.into()));
    out.family("subscriber_lag_unknown", "1 if its lag may be more than is shown.", unknown)?;
    // A gauge: it falls when one of several subscribers of a name leaves.
    let disconnects = listed.iter().map(|(labels, merged)| (*labels, merged.disconnects));
    out.family("subscriber_disconnects", "Times it was cut off from the ring.", disconnects)?;
    let sources = listed.iter().flat_map(|([stream, name], merged)| {
        let counts = SOURCES.into_iter().zip(merged.by_source);
        counts.map(|(source, count)| ([*stream, *name, ("source", source.as_str())], count))
    });
    out.family("subscriber_source", "How many of this name read from each source.", sources)
}

/// An unknown lag is never reported as 0. A known lower bound is, so that its alert still fires.
fn reported_lag(lag: u64, is_unknown: bool) -> Option<u64> {
    (lag > 0 || !is_unknown).then_some(lag)
}

/// The subscribers of one stream that share a name.
#[derive(Debug, Default)]
struct Merged {
    lag: u64,
    is_lag_unknown: bool,
    disconnects: u64,
    by_source: [u64; SOURCES.len()],
}

/// A slow reader over HTTP skips ahead or is dropped, so its lag is no cause for an alert.
fn without_browsers(subscribers: &[SubscriberStats]) -> impl Iterator<Item = &SubscriberStats> {
    subscribers.iter().filter(|it| it.name != super::streams::LABEL || it.committed.is_some())
}

/// Ties go by name, so that the choice holds still on a quiet stream.
fn worst(subscribers: &[SubscriberStats]) -> Vec<(&str, Merged)> {
    let mut names = BTreeMap::<_, Merged>::new();
    for subscriber in without_browsers(subscribers) {
        let merged = names.entry(lasting_name(subscriber)).or_default();
        merged.lag = merged.lag.max(subscriber.lag);
        merged.is_lag_unknown |= !subscriber.lag_known;
        merged.disconnects = merged.disconnects.saturating_add(subscriber.disconnects);
        for (source, count) in SOURCES.into_iter().zip(&mut merged.by_source) {
            *count += u64::from(source == subscriber.source);
        }
    }
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_by_key(|(_, merged)| {
        Reverse((merged.lag, merged.is_lag_unknown, merged.disconnects))
    });
    names.truncate(MAX_SUBSCRIBERS);
    names
}

fn lasting_name(subscriber: &SubscriberStats) -> &str {
    if subscriber.committed.is_some() { &subscriber.name } else { program(&subscriber.name) }
}

/// An unnamed client calls itself `PROGRAM[PID]`, which would be a new series with every run.
fn program(name: &str) -> &str {
    match name.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')) {
        Some((program, pid)) if pid.parse::<u32>().is_ok() => program,
        _ => name,
    }
}

fn kind(name: &str) -> MetricType {
    if name.ends_with("_total") { Counter } else { Gauge }
}

/// The encoder escapes label values.
struct Writer<'a>(DescriptorEncoder<'a>);

impl Writer<'_> {
    fn family<'l, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'static str, &'l str); N], u64)>,
    ) -> fmt::Result {
        self.family_of(name, help, series)
    }

    /// The same for any type of value.
    fn family_of<'l, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'static str, &'l str); N], impl EncodeGaugeValue)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind(name))?;
        // This format declares a counter by its full name, and `encode_counter` would add a suffix.
        (series.into_iter())
            .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    /// A metric with no labels.
    fn single(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, kind(name))?.encode_gauge(&value)
    }

    fn histograms(
        &mut self,
        name: &str,
        help: &str,
        streams: &[StreamStatus],
        read: fn(&StreamStatus) -> &Latency,
    ) -> fmt::Result {
        let seconds = |micros: u64| micros as f64 / 1e6;
        let mut family = self.0.encode_descriptor(name, help, None, Histogram)?;
        for stream in streams {
            let Latency { counts, sum_micros, .. } = *read(stream);
            let bounds = BOUNDS_MICROS.into_iter().map(seconds).chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(counts).collect();
            let (sum, count) = (seconds(sum_micros), counts.iter().sum());
            let labels = [label(stream)];
            let mut series = family.encode_family(&labels)?;
            series.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscriber(name: &str, lag: u64, committed: Option<u64>) -> SubscriberStats {
        SubscriberStats {
            user: None,
            name: name.to_owned(),
            address: String::new(),
            position: 0,
            committed,
            lag,
            lag_known: true,
            source: Source::Live,
            direct: false,
            disconnects: 1,
        }
    }

    fn scrape(subscribers: impl IntoIterator<Item = SubscriberStats>) -> String {
        let mut stream = StreamStatus { name: "s".to_owned(), ..StreamStatus::default() };
        stream.stats.subscribers.extend(subscribers);
        render(Arc::new(NodeStatus { streams: vec![stream], ..NodeStatus::default() })).unwrap()
    }

    #[test]
    fn runs_of_one_program_share_a_series_and_a_chosen_name_is_kept_whole() {
        let runs = [subscriber("rdb[7]", 3, None), subscriber("rdb[8]", 5, None)];
        let text = scrape(runs.into_iter().chain([subscriber("desk[1]", 2, Some(0))]));
        for line in [
            r#"tpo_subscriber_lag_messages{stream="s",subscriber="rdb"} 5"#,
            r#"tpo_subscriber_disconnects{stream="s",subscriber="rdb"} 2"#,
            r#"tpo_subscriber_source{stream="s",subscriber="rdb",source="live"} 2"#,
            r#"tpo_subscriber_lag_messages{stream="s",subscriber="desk[1]"} 2"#,
        ] {
            assert!(text.lines().any(|it| it == line), "no {line} in:\n{text}");
        }
    }

    #[test]
    fn only_the_worst_subscribers_get_series_but_all_are_counted() {
        let text = scrape((0..1000).map(|n| subscriber(&format!("n{n}"), n, Some(0))));
        assert_eq!(text.matches("\ntpo_subscriber_lag_messages{").count(), MAX_SUBSCRIBERS);
        assert!(text.contains("\"n900\"") && !text.contains("\"n899\""));
        assert!(text.contains("tpo_stream_subscribers{stream=\"s\",source=\"live\"} 1000\n"));
    }
}
