//! `tpo start` loads the configuration and runs a node in the foreground.

use std::path::{Path, PathBuf};

use tp_orchestrator::{Config, Node};
use tp_runtime::logging::{FORMAT_VARIABLE, Format};

use crate::failure::{Usage, note};

const FIRST_STEPS: &str = "\
Running one stream named \"default\" and a bus for this host, as no file was given.
Try them from another terminal:
  tpo pub default GREETING.EN hello
  tpo sub default --from earliest
  tpo status
The bus keeps nothing, so listen in one terminal, and then publish in another:
  tpo bus sub 'GREETING.>'
  tpo bus pub GREETING.EN hello
In a source checkout, write `cargo run --release --` for `tpo`. Ctrl-C stops the node.";

#[derive(clap::Args)]
pub struct Args {
    /// The node's ems.yaml. Without one, it runs a stream named "default" and a bus for this host
    file: Option<PathBuf>,

    /// How to write log lines, which RUST_LOG filters
    #[arg(long, value_name = "text|json", env = FORMAT_VARIABLE, default_value_t)]
    pub log_format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.file.as_deref().map_or_else(Config::without_file, Config::load);
    let config = config.map_err(Usage::new)?;
    let node = Node::bind(config).await?;
    if args.file.is_none() && args.log_format == Format::Text {
        note(FIRST_STEPS);
        if Path::new("ems.yaml").exists() {
            note(
                "The ems.yaml in this directory is not in use. For that, run `tpo start ems.yaml`.",
            );
        }
    }
    node.run(args.file, args.log_format).await?;
    Ok(())
}
