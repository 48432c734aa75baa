//! Command-line options that several commands share, and the parsers of dates, durations and sizes.

use std::time::Duration;

use clap::Args;
use tp_client::{Admin, Client, Date};
pub use tp_orchestrator::parse_duration;

use crate::failure::classify;
use crate::node::NodeArgs;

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
        let client = match &self.worker {
            Some(endpoint) => Client::for_worker(endpoint),
            None => Client::new(&self.node.discovery),
        };
        Ok(client.map_err(classify)?.credentials(self.node.credentials()?))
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

pub fn parse_date(text: &str) -> Result<Date, &'static str> {
    text.parse().ok().filter(|it: &Date| it.is_finite()).ok_or("write a date such as 2026-01-15")
}
