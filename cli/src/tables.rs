//! `tpo tables` lists the tables that a stream's log has.

use std::io::{self, Write};

use tp_client::{Table, print};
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

/// Suggests the filter that was meant, for one that has a value with a dot where a table's topic has
/// one element.
pub fn escaped_filter(filter: &str, tables: &[Table]) -> Option<String> {
    if tables.iter().any(|table| table.overlaps(filter)) {
        return None;
    }
    tables.iter().find_map(|table| {
        let (before, after) = table.filter().split_once('*')?;
        let value = filter.strip_prefix(before)?;
        let value = value.rsplitn(after.matches('.').count() + 1, '.').last()?;
        let mut meant = before.to_owned();
        tp_proto::template::push_text(&mut meant, value);
        meant += &filter[before.len() + value.len()..];
        (!value.contains(['*', '>']) && table.overlaps(&meant)).then_some(meant)
    })
}
