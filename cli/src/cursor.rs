//! `tpo cursor` lists a stream's named subscribers and their positions, and removes them.

use std::io::{self, Write};

use clap::Subcommand;
use serde_json::{Value, json};
use tp_client::NamedSubscriber;

use crate::args::AdminArgs;
use crate::failure::{classify, note};
use crate::render::{cells, table};

const COLUMNS: &str = "NAME, NEXT, LAG, CONNECTED, UPDATED";

#[derive(Subcommand)]
pub enum Action {
    /// List the named subscribers, and where each would start
    Ls {
        #[command(flatten)]
        stream: AdminArgs,

        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Forget a named subscriber that is not connected
    Rm {
        #[command(flatten)]
        stream: AdminArgs,

        /// The subscriber's name
        #[arg(value_name = "NAME")]
        subscriber: String,
    },
}

pub async fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Ls { stream, json } => {
            let names = stream.admin()?.names().await?;
            let text = match json {
                true => {
                    format!("{}\n", json!({"names": Value::from_iter(names.iter().map(object))}))
                }
                false => table(COLUMNS, names.iter().map(row)),
            };
            io::stdout().write_all(text.as_bytes())?;
        }
        Action::Rm { stream, subscriber } => {
            stream.admin()?.remove_name(&subscriber).await.map_err(classify)?;
            note(format_args!("removed {subscriber:?}"));
        }
    }
    Ok(())
}

fn row(named: &NamedSubscriber) -> [String; 5] {
    let NamedSubscriber { name, next, lag, is_connected, updated, .. } = named;
    cells![name, next, lag, if *is_connected { "yes" } else { "no" }, updated]
}

fn object(named: &NamedSubscriber) -> Value {
    json!({
        "name": named.name,
        "next": named.next.get(),
        "lag": named.lag,
        "connected": named.is_connected,
        "updated": named.updated.to_string(),
    })
}
