//! `tpo stream`: acts on one stream of a running node.

use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;
use tonic::{Code, Response, Status};
use tp_discovery::grpc::admin::{
    ResetStreamRequest, RestartStreamRequest, StartStreamRequest, StopStreamRequest, StreamState,
};
use tp_orchestrator::StreamStatus;

use crate::args::AdminArgs;
use crate::failure::note;
use crate::node::{Admin, NodeArgs, command_all, report_state};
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
}

#[derive(clap::Args)]
pub struct Target {
    /// The stream's name
    stream: String,
    #[command(flatten)]
    node: NodeArgs,
}

pub async fn run(mut action: Action) -> anyhow::Result<ExitCode> {
    if let Action::Stop(target) | Action::Restart(target) = &mut action {
        target.spare_standbys().await?;
    }
    match action {
        Action::Stop(it) => {
            it.direct(async |mut node, name| node.stop_stream(StopStreamRequest { name }).await)
                .await
        }
        Action::Start(it) => {
            it.direct(async |mut node, name| node.start_stream(StartStreamRequest { name }).await)
                .await
        }
        Action::Restart(it) => {
            it.direct(async |mut node, name| {
                node.restart_stream(RestartStreamRequest { name }).await
            })
            .await
        }
        Action::Reset(it) => {
            it.direct(async |mut node, name| node.reset_stream(ResetStreamRequest { name }).await)
                .await
        }
        Action::Roll(stream) => {
            let rolled = stream.admin()?.roll().await?;
            note(format_args!(
                "roll {}: the new day starts at position {}",
                rolled.number, rolled.next
            ));
            Ok(ExitCode::SUCCESS)
        }
    }
}

impl Target {
    /// Of several nodes that share a replicated stream, leaves only the one that runs it.
    async fn spare_standbys(&mut self) -> anyhow::Result<()> {
        let resolver = self.node.resolver()?;
        if resolver.nodes().len() > 1 {
            let (status, _) = gather(&resolver, Some(&self.stream)).await?;
            let runs_it =
                |it: &StreamStatus| it.stats.replica.is_some() && it.process.endpoint.is_some();
            if let Some(node) = status.streams.into_iter().find(runs_it).and_then(|it| it.node) {
                note(format_args!("{} is replicated, and runs on {node}", self.stream));
                self.node.discovery = node;
            }
        }
        Ok(())
    }

    async fn direct(
        self,
        call: impl AsyncFn(Admin, String) -> Result<Response<StreamState>, Status>,
    ) -> anyhow::Result<ExitCode> {
        let resolver = self.node.resolver()?;
        // This refuses an unknown name, and one that means different streams on two nodes.
        resolver.resolve(&self.stream).await?;
        let (answers, _) = command_all(&resolver, |node| call(node, self.stream.clone())).await?;
        let mut worst = None;
        for (prefix, answer) in answers {
            match answer {
                Ok(stream) => worst = worst.max(Some(report_state(&prefix, &stream))),
                Err(status) if status.code() == Code::NotFound => {}
                Err(status) => anyhow::bail!("{prefix}{}", status.message()),
            }
        }
        worst.map(ExitCode::from).context("the stream's node has gone; see `tpo status`")
    }
}
