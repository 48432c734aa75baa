//! The figures of a run.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::Args;
use super::load::Latencies;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    messages: u64,
    size: usize,
    topics: u32,
    publishers: u16,
    subscribers: u16,
    rate: Option<u64>,
    acknowledged: bool,
    seconds: f64,
    messages_per_second: f64,
    payload_bytes_per_second: f64,
    /// What the latency runs to.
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
    pub fn new(args: &Args, acknowledged: bool, took: Duration, latencies: &Latencies) -> Self {
        let messages_per_second = args.messages() as f64 / took.as_secs_f64();
        let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0]
            .map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1e3);
        Self {
            messages: args.messages(),
            size: args.size,
            topics: args.topics,
            publishers: args.publishers,
            subscribers: args.subscribers,
            rate: args.rate,
            acknowledged,
            seconds: took.as_secs_f64(),
            messages_per_second,
            payload_bytes_per_second: messages_per_second * args.size as f64,
            latency_to: match (args.subscribers, acknowledged) {
                (0, true) => "acknowledgement",
                (0, false) => "socket",
                _ => "delivery",
            },
            latency_micros: Percentiles { p50, p99, p999, max },
        }
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { messages, size, topics, publishers, subscribers, seconds, .. } = self;
        let fate = if self.acknowledged { "synced" } else { "not acknowledged" };
        writeln!(out, "messages  {messages} of {size} bytes, {fate}, in {seconds:.3} s")?;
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
