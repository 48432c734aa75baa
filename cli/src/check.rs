//! `tpo check` validates an `ems.yaml`, and prints the settings in effect in the same format.

use std::io::{self, Write};
use std::path::PathBuf;

use tp_orchestrator::Config;

use crate::failure::{Usage, note};

#[derive(clap::Args)]
pub struct Args {
    /// The ems.yaml to check
    file: PathBuf,

    /// The file is for another host, so do not look for the bus's interface on this one
    #[arg(long)]
    other_host: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let config = Config::load(&args.file).map_err(Usage::new)?;
    if let Some(bus) = config.bus.as_ref().filter(|_| !args.other_host) {
        tp_bus::check_network(&bus.settings).map_err(|error| {
            let file = args.file.display();
            Usage(format!(
                "{file}: bus.network: {error:#}. If the file is for another host, add --other-host"
            ))
        })?;
    }
    for refusal in config.streams.iter().filter_map(|stream| config.refuse_tables(stream)) {
        note(format_args!("tpo: note: a reload would be refused: {refusal}"));
    }
    Ok(write!(io::stdout(), "{config}")?)
}
