//! `tpo man` writes a manual page for each subcommand, for packagers.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use crate::Cli;

#[derive(clap::Args)]
pub struct Args {
    /// Where the pages go. It is created if it is missing
    directory: PathBuf,
}

pub fn run(Args { directory }: Args) -> anyhow::Result<()> {
    fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &directory))
        .with_context(|| format!("cannot write the manual pages to {}", directory.display()))
}
