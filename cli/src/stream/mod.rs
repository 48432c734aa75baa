//! `tpo stream`: acts on one stream of a running node. Other verbs share its ways of naming one.

mod args;

use std::process::ExitCode;

use clap::Subcommand;

pub use self::args::{AdminArgs, StreamArgs, classify, parse_duration};
use crate::failure::note;

#[derive(Subcommand)]
pub enum Action {
    /// End the stream's day now
    Roll(AdminArgs),
}

pub async fn run(action: Action) -> anyhow::Result<ExitCode> {
    match action {
        Action::Roll(stream) => {
            let rolled = stream.admin()?.roll().await?;
            note(format_args!(
                "roll {}: the new day starts at position {}",
                rolled.number, rolled.next
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}
