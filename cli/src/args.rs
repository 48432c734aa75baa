//! Command-line options that several commands share, and the parsers of dates, durations and sizes.

use std::time::Duration;

use clap::Args;
use jiff::civil;
use tp_client::{Admin, Client, Date};
pub use tp_orchestrator::parse_duration;

use crate::failure::classify;
use crate::node::NodeArgs;
use crate::render::clip;

/// This leaves room in a label for the command and the pid.
const MAX_SOURCE_CHARS: usize = 38;

#[derive(Args, Clone, Debug)]
pub struct StreamArgs {
    /// The stream's name
    #[arg(value_name = "STREAM")]
    pub name: String,

    #[command(flatten)]
    node: NodeArgs,

    /// Skip discovery, and talk to a tp-worker that serves one directory alone
    #[arg(long, value_name = "HOST:PORT")]
    worker: Option<String>,
}

impl StreamArgs {
    pub fn client(&self) -> anyhow::Result<Client> {
        self.client_called("")
    }

    /// A client whose default label names its source, as in `tpo pub nyse[4242]`.
    pub fn feed_client(&self, command: &str, source: &str) -> anyhow::Result<Client> {
        let source = clip(source, MAX_SOURCE_CHARS);
        self.client_called(&format!("tpo {command} {source}[{}]", std::process::id()))
    }

    fn client_called(&self, default_label: &str) -> anyhow::Result<Client> {
        let client = match &self.worker {
            Some(endpoint) => Client::for_worker(endpoint),
            None => Client::new(&self.node.discovery),
        };
        Ok(self.node.configure(client.map_err(classify)?, default_label)?)
    }
}

/// The options of a command that sends an admin request to a stream's worker.
#[derive(Args, Clone, Debug)]
pub struct AdminArgs {
    #[command(flatten)]
    stream: StreamArgs,

    /// How long to wait for an absent worker
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
}

impl AdminArgs {
    pub fn admin(&self) -> anyhow::Result<Admin> {
        Ok(self.stream.client()?.admin(&self.stream.name).timeout(self.timeout))
    }
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    tp_orchestrator::parse_size(text, 0..=usize::MAX as u64).map(|bytes| bytes as usize)
}

const WRITE_A_DATE: &str = "write a date such as 2026-01-15";

/// It also takes q's spelling, with dots.
pub fn parse_civil_date(text: &str) -> Result<civil::Date, &'static str> {
    civil::Date::strptime("%Y-%m-%d", text.replace('.', "-")).map_err(|_| WRITE_A_DATE)
}

pub fn parse_date(text: &str) -> Result<Date, &'static str> {
    let date = parse_civil_date(text)?;
    Date::new(date.year(), date.month(), date.day()).ok_or(WRITE_A_DATE)
}
