//! `tpo stream` stops, starts, restarts, resets, rolls or trims one stream of a running node.

use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;
use tonic::Code;
use tp_client::Date;
use tp_discovery::NodeAdmin;
use tp_discovery::grpc::admin::{
    ResetStreamRequest, RestartStreamRequest, StartStreamRequest, StopStreamRequest,
};
use tp_orchestrator::StreamStatus;

use crate::args::{AdminArgs, parse_date};
use crate::failure::note;
use crate::node::{NodeArgs, command_all, report_state};
use crate::status::gather;

#[derive(Subcommand)]
pub enum Action {
    /// Stop the stream's worker, until `tpo stream start` or a restart of the node
    Stop(Target),
    /// Start a stream that is stopped, or try a failed one again now
    Start(Target),
    /// Stop the stream's worker cleanly, and start another
    Restart(Target),
    /// Let a stream whose log has gone begin an empty one. It never removes a file
    Reset(Target),
    /// End the stream's day now
    Roll(AdminArgs),
    /// Remove the earlier days from the log. It refuses any that the stream's archive lacks
    Trim {
        #[command(flatten)]
        stream: AdminArgs,

        /// The first date to keep, such as 2026-01-15
        #[arg(long, value_name = "DATE", value_parser = parse_date)]
        before: Date,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The stream's name
    stream: String,
    #[command(flatten)]
    node: NodeArgs,
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    let (stream, node) = match &action {
        Action::Stop(it) | Action::Restart(it) => (&it.stream, it.without_standbys().await?),
        Action::Start(it) | Action::Reset(it) => (&it.stream, it.node.clone()),
        Action::Roll(stream) => {
            let rolled = stream.admin()?.roll().await?;
            let (number, next) = (rolled.number, rolled.next);
            note(format_args!("roll {number}: the new day starts at position {next}"));
            return Ok(ExitCode::SUCCESS);
        }
        Action::Trim { stream, before } => {
            match stream.admin()?.trim(*before).await? {
                none if none.is_empty() => note(format_args!("the log has no day before {before}")),
                some => {
                    note(format_args!("removed positions {} to {}", some.start, some.end.before()))
                }
            }
            return Ok(ExitCode::SUCCESS);
        }
    };
    let resolver = node.resolver()?;
    // This refuses an unknown name, and one that means different streams on two nodes.
    resolver.resolve(stream).await?;
    let call = async |mut node: NodeAdmin| {
        let name = stream.clone();
        match action {
            Action::Stop(_) => node.stop_stream(StopStreamRequest { name }).await,
            Action::Start(_) => node.start_stream(StartStreamRequest { name }).await,
            Action::Restart(_) => node.restart_stream(RestartStreamRequest { name }).await,
            Action::Reset(_) => node.reset_stream(ResetStreamRequest { name }).await,
            Action::Roll(_) | Action::Trim { .. } => {
                unreachable!("it is sent to the worker, above")
            }
        }
    };
    let mut worst = None;
    for (prefix, response) in command_all(&resolver, &call).await?.0 {
        match response {
            Ok(stream) => worst = worst.max(Some(report_state(&prefix, &stream))),
            Err(status) if status.code() == Code::NotFound => {}
            Err(status) => anyhow::bail!("{prefix}{}", status.message()),
        }
    }
    worst.map(ExitCode::from).context("the stream's node has gone; see `tpo status`")
}

impl Target {
    /// If several of the nodes share a replicated stream, selects only the one that runs it.
    async fn without_standbys(&self) -> anyhow::Result<NodeArgs> {
        let (resolver, mut nodes) = (self.node.resolver()?, self.node.clone());
        if resolver.nodes().len() > 1 {
            let (status, _) = gather(&resolver, Some(&self.stream)).await?;
            let runs_it =
                |it: &StreamStatus| it.stats.replica.is_some() && it.process.endpoint.is_some();
            if let Some(node) = status.streams.into_iter().find(runs_it).and_then(|it| it.node) {
                note(format_args!("{} is replicated, and runs on {node}", self.stream));
                nodes.discovery = node;
            }
        }
        Ok(nodes)
    }
}
