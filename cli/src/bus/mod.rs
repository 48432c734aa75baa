//! `tpo bus` groups the commands that use the message bus. This file dispatches them, and has the
//! options that select a bus daemon.

mod bench;
mod certified;
pub mod ft;
mod printer;
mod publish;
mod reply;
mod reply_command;
mod request;
mod stall;
mod subscribe;

use std::process::ExitCode;
use std::time::Duration;

use clap::Subcommand;
use futures_util::FutureExt;
use tp_client::Client;
use tp_client::bus::BusBuilder;
use tp_proto::bus::{MAX_MESSAGE_BYTES, Scope};
use tp_proto::subject::Subject;

use crate::failure::{Usage, classify};
use crate::node::NodeArgs;
use crate::publish::input::SizeLimit;

#[derive(Subcommand)]
pub enum Action {
    /// Publish each argument, or else each line of standard input
    Pub(publish::Args),
    /// Print the messages that match, from now on
    Sub(subscribe::Args),
    /// Send a request, and print the reply
    Request(request::Args),
    /// Answer requests with a text, or with what a command prints
    Reply(reply::Args),
    /// Show who has yet to confirm what in a certified ledger, with no node
    Ledger(certified::ledger::Args),
    /// Run a command only while this member of a fault-tolerant group is active
    Ft(ft::Args),
    /// Measure the daemon's rate and latency
    Bench(bench::Args),
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    let done = match action {
        Action::Pub(args) => publish::run(args).boxed_local().await,
        Action::Sub(args) => subscribe::run(args).boxed_local().await,
        Action::Request(args) => request::run(args).boxed_local().await,
        Action::Reply(args) => reply::run(args).boxed_local().await,
        Action::Ledger(args) => certified::ledger::run(&args),
        Action::Ft(args) => return ft::run(args).boxed_local().await,
        Action::Bench(args) => bench::run(args).boxed_local().await,
    };
    done.map(|()| ExitCode::SUCCESS)
}

/// The options that say which daemon a command talks to.
#[derive(clap::Args)]
struct DaemonArgs {
    #[command(flatten)]
    node: NodeArgs,

    /// Skip discovery, and talk to the bus daemon at this address
    #[arg(long, value_name = "HOST:PORT")]
    daemon: Option<String>,
}

impl DaemonArgs {
    /// With no `timeout`, the client waits for an absent daemon for ever.
    fn builder(&self, timeout: Option<Duration>) -> anyhow::Result<BusBuilder> {
        Ok(bus_builder(&self.client()?, self.daemon.as_deref(), timeout))
    }

    fn client(&self) -> anyhow::Result<Client> {
        self.client_called("")
    }

    fn client_called(&self, default_label: &str) -> anyhow::Result<Client> {
        let client = Client::new(&self.node.discovery).map_err(classify)?;
        Ok(self.node.configure(client, default_label)?)
    }
}

pub fn bus_builder(client: &Client, daemon: Option<&str>, timeout: Option<Duration>) -> BusBuilder {
    let mut builder = client.bus();
    if let Some(daemon) = daemon {
        builder = builder.daemon(daemon);
    }
    if let Some(timeout) = timeout {
        builder = builder.timeout(timeout);
    }
    builder
}

/// Refuses a subject that cannot be published to, before anything is read or sent.
fn check_subject(subject: &str) -> Result<(), Usage> {
    Subject::check(subject.as_bytes()).map_err(Usage::new)?;
    Scope::of(subject.as_bytes()).map(drop).map_err(Usage::new)
}

fn size_limit() -> SizeLimit {
    let description = format!("the bus's limit of {MAX_MESSAGE_BYTES} bytes; split it");
    SizeLimit { bytes: MAX_MESSAGE_BYTES, description }
}
