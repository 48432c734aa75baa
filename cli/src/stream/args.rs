//! The options that say which stream a command works on.

use std::time::Duration;

use clap::Args;
use tp_client::{Admin, Client, ErrorKind};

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
        let client = match &self.worker {
            Some(endpoint) => Client::for_worker(endpoint),
            None => Client::new(&self.node.discovery),
        };
        Ok(client.map_err(classify)?.credentials(self.node.credentials()?))
    }
}

/// The options of a command that puts a question to a stream's worker.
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
