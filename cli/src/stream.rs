//! The options that say which stream a command publishes to or reads.

use std::time::Duration;

use clap::Args;
use tp_client::{Client, ErrorKind};

use crate::failure::Usage;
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
        match &self.worker {
            Some(endpoint) => Client::for_worker(endpoint),
            None => Client::new(&self.node.discovery),
        }
        .map_err(classify)
    }
}

/// Makes a fault in what was typed exit with 2.
pub fn classify(error: tp_client::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Invalid => Usage::new(error).into(),
        _ => error.into(),
    }
}

/// Reads a duration above zero, such as `500ms` or `1m 30s`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok().filter(|it| it.is_positive());
    duration
        .map(|duration| duration.unsigned_abs())
        .ok_or_else(|| "write a time above zero with its unit, such as 500ms, 30s or 2h".into())
}
