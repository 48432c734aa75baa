//! `tpo who` says who published the message at a position.

use std::io::{self, Write};

use serde_json::json;
use tp_client::{Position, PublisherInfo};

use crate::args::AdminArgs;
use crate::render::{cells, or_dash, table, write_escaped_json};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: AdminArgs,

    /// The message's position, as `tpo sub` prints it
    position: Position,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { stream, position, json }: Args) -> anyhow::Result<()> {
    let PublisherInfo { label, address, user, group, .. } =
        stream.admin()?.publisher_at(position).await?;
    let out = &mut io::stdout().lock();
    if json {
        let object = json!({
            "position": position.get(), "label": label, "user": user, "address": address, "group": group
        });
        write_escaped_json(out, &object.to_string())?;
        return Ok(writeln!(out)?);
    }
    let row = cells![position, or_dash(label), or_dash(user), or_dash(address), or_dash(group)];
    let text = table("POSITION, PUBLISHER, USER, ADDRESS, GROUP", [row].into_iter());
    Ok(out.write_all(text.as_bytes())?)
}
