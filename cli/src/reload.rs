//! `tpo reload` asks each listed node to read its `ems.yaml` again, and prints what changed.

use std::io::{self, Write};
use std::process::ExitCode;

use tonic::Code;
use tp_discovery::NodeAdmin;
use tp_discovery::grpc::admin::{ReloadRequest, StreamState};

use crate::failure::note;
use crate::node::{NodeArgs, command_all, report_state};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    node: NodeArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let resolver = args.node.resolver()?;
    let reload = |mut admin: NodeAdmin| async move { admin.reload(ReloadRequest {}).await };
    let (responses, all_answered) = command_all(&resolver, reload).await?;
    let mut worst = u8::from(!all_answered);
    for (prefix, response) in responses {
        match response {
            Ok(reloaded) => {
                for line in &reloaded.changes {
                    // Ignore a closed standard output, so that the exit status is still reported.
                    let _ = writeln!(io::stdout(), "{prefix}{line}");
                }
                let name = "the bus".into();
                let bus =
                    reloaded.bus.map(|it| StreamState { name, state: it.state, error: it.error });
                let touched = reloaded.streams.iter().chain(&bus);
                for state in touched.filter(|it| it.state != "running" || it.error.is_some()) {
                    worst = worst.max(report_state(&prefix, state));
                }
            }
            Err(status) => {
                note(format_args!("tpo: {prefix}{}", status.message()));
                worst = worst.max(if status.code() == Code::FailedPrecondition { 2 } else { 1 });
            }
        }
    }
    Ok(worst.into())
}
