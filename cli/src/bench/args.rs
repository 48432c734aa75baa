//! The command-line options that `tpo bench` and `tpo bus bench` share, which say what load to
//! apply.

use std::time::Duration;

use clap::value_parser;
use tp_bench::{Format, Load};

use crate::args::parse_size;

/// A run fails if it makes no progress for this long.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);

const DEFAULT_MESSAGES: u64 = 1_000_000;
const DEFAULT_PACED_SECONDS: u64 = 10;

/// What all publishers together may buffer.
const BUFFER_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct LoadArgs {
    /// How many messages to send in all [default: 1000000, or at most 10 seconds' worth of --rate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40))]
    messages: Option<u64>,

    /// The size of each payload, such as 100 or 1KiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = parse_size)]
    pub size: usize,

    /// How many publishers share the messages
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=256))]
    pub publishers: u16,

    /// How many subscribers each receive and check every message
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(..=256))]
    pub subscribers: u16,

    /// How many topics the messages are spread over
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub topics: u32,

    /// Send this many messages a second in all, and time each from when it was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,

    /// Print the figures as JSON
    #[arg(long)]
    pub json: bool,
}

impl LoadArgs {
    pub fn load(&self) -> Load {
        let paced = self.rate.map_or(u64::MAX, |rate| rate.saturating_mul(DEFAULT_PACED_SECONDS));
        let run = fastrand::u32(..);
        Load {
            messages: self.messages.unwrap_or(paced.min(DEFAULT_MESSAGES)),
            format: Format::Headers,
            size: self.size,
            topics: self.topics,
            publishers: self.publishers.into(),
            origins: (0..self.publishers).map(|it| format!("bench-{run:08x}-{it}")).collect(),
            subscribers: self.subscribers.into(),
            rate: self.rate,
            stall_timeout: STALL_TIMEOUT,
            stall_advice: "look at `tpo status`",
            ..Load::default()
        }
    }

    /// What each publisher may buffer.
    pub fn buffer_bytes(&self) -> usize {
        BUFFER_BYTES / usize::from(self.publishers).max(4)
    }
}
