//! `tpo tables` lists the tables that a stream's log has.

use std::io::{self, Write};

use tp_client::print;
use tp_orchestrator::show_tables;

use crate::args::AdminArgs;
use crate::failure::note;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: AdminArgs,

    /// Print one JSON object, and not the form of ems.yaml
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let tables = args.stream.admin()?.tables().await?;
    if args.json {
        writeln!(io::stdout(), "{}", print::tables(&tables))?;
    } else if tables.is_empty() {
        note("the stream has no tables; declare them under `tables` in ems.yaml");
    } else {
        write!(io::stdout(), "{}", show_tables(&tables, 0))?;
    }
    Ok(())
}
