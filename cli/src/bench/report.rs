//! Prints the throughput and latency of a `tpo bench` or `tpo bus bench` run, as text or as JSON.

use std::io::{self, Write};

use serde::Serialize;
use tp_bench::{Load, Outcome, micros};

/// What the server has confirmed about the messages by the end of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AckKind {
    Synced,
    /// Nothing, since the stream does not acknowledge.
    Sent,
    /// The bus daemon has them.
    Accepted,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    messages: u64,
    size: usize,
    topics: u32,
    publishers: u32,
    subscribers: u32,
    rate: Option<u64>,
    #[serde(skip)]
    ack: AckKind,
    acknowledged: bool,
    seconds: f64,
    messages_per_second: f64,
    payload_bytes_per_second: f64,
    /// The event at which the latency ends.
    latency_to: &'static str,
    latency_micros: Percentiles,
}

#[derive(Serialize)]
struct Percentiles {
    p50: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub fn new(load: &Load, ack: AckKind, outcome: &Outcome) -> Self {
        let messages_per_second = load.messages as f64 / outcome.seconds;
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| micros(&outcome.latencies, quantile));
        Self {
            messages: load.messages,
            size: load.size,
            topics: load.topics,
            publishers: load.publishers,
            subscribers: load.subscribers,
            rate: load.rate,
            ack,
            acknowledged: ack != AckKind::Sent,
            seconds: outcome.seconds,
            messages_per_second,
            payload_bytes_per_second: messages_per_second * load.size as f64,
            latency_to: match (load.subscribers, ack) {
                (0, AckKind::Synced | AckKind::Accepted) => "acknowledgement",
                (0, AckKind::Sent) => "socket",
                _ => "delivery",
            },
            latency_micros: Percentiles { p50, p99, p999, max },
        }
    }

    pub fn print(&self, as_json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        match as_json {
            true => writeln!(out, "{}", serde_json::to_string(self)?),
            false => self.write_text(&mut out),
        }
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { messages, size, topics, publishers, subscribers, seconds, .. } = self;
        let ack = match self.ack {
            AckKind::Synced => "synced",
            AckKind::Sent => "not acknowledged",
            AckKind::Accepted => "on the bus",
        };
        writeln!(out, "messages  {messages} of {size} bytes, {ack}, in {seconds:.3} s")?;
        writeln!(
            out,
            "load      publishers {publishers}, subscribers {subscribers}, topics {topics}"
        )?;
        let (rate, megabytes) = (self.messages_per_second, self.payload_bytes_per_second / 1e6);
        writeln!(out, "rate      {rate:.0} messages/s, {megabytes:.1} MB/s of payload")?;
        let Percentiles { p50, p99, p999, max } = self.latency_micros;
        let caveat =
            if self.rate.is_some() { "" } else { ", mostly queueing; pace it with --rate" };
        writeln!(
            out,
            "latency   p50 {p50:.0}, p99 {p99:.0}, p99.9 {p999:.0}, max {max:.0} µs to {}{caveat}",
            self.latency_to
        )
    }
}
