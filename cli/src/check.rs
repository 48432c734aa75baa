//! `tpo check`: validates an ems.yaml, and prints the settings in effect as another.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use tp_orchestrator::Config;

use crate::failure::Usage;

#[derive(clap::Args)]
pub struct Args {
    /// The ems.yaml to check
    file: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(&args.file).map_err(Usage::new)?;
    write!(io::stdout(), "{config}")?;
    Ok(ExitCode::SUCCESS)
}
