//! `tpo bus ledger` prints the state of a certified sender's or listener's ledger. It reads the
//! files directly, and needs neither a running node nor the ledger's lock.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::bail;
use bytesize::ByteSize;
use serde_json::{Value, json};
use tp_log::Directory;
use tp_log::ledger::{Contents, Summary, examine};

use super::remove_listener::remove_listener;
use crate::render::{cells, table_if_any};

const LISTENER_COLUMNS: &str = "LISTENER, UNCONFIRMED, NEXT, UPDATED";
const SENDER_COLUMNS: &str = "SENDER, LEDGER ID, CONFIRMED TO, UPDATED";

#[derive(clap::Args)]
pub struct Args {
    /// The directory that a sender or a listener was given as its ledger
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    directory: PathBuf,

    /// First drop this listener, so that nothing more is kept for it. The sender must not be running
    #[arg(long, value_name = "NAME")]
    remove_listener: Option<String>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut ledger = read(&args.directory)?;
    if let Some(listener) = &args.remove_listener {
        remove_listener(&args.directory, ledger.owner, listener)?;
        ledger = read(&args.directory)?;
    }
    let text = match (args.json, ledger.owner.is_sender) {
        (true, true) => format!("{}\n", senders_json(&ledger)),
        (true, false) => format!("{}\n", listeners_json(&ledger)),
        (false, true) => senders_text(&ledger),
        (false, false) => listeners_text(&ledger),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn read(path: &Path) -> anyhow::Result<Summary> {
    let what = match path.metadata() {
        Err(error) => format!("cannot be opened: {error}"),
        Ok(metadata) if !metadata.is_dir() => "is a file".into(),
        Ok(_) => match examine(&Directory::new(path))? {
            Contents::Ledger(ledger) => return Ok(ledger),
            Contents::Stream => "holds a stream, which `tpo log` can show".into(),
            Contents::Blank => "holds no ledger yet".into(),
            Contents::Other => "holds other files, and no ledger".into(),
        },
    };
    bail!("{} {what}; give the directory that --ledger named", path.display())
}

fn senders_text(ledger: &Summary) -> String {
    let Summary { owner, id, oldest, next, bytes, places } = ledger;
    let kept = match oldest < next {
        true => format!("{oldest} to {}", next.before()),
        false => format!("none; next is {next}"),
    };
    let rows = places.iter().map(|(name, at, updated)| cells![name, next.since(*at), at, updated]);
    let listeners =
        table_if_any(LISTENER_COLUMNS, rows).unwrap_or("no listener is registered\n".into());
    let (name, size) = (owner.name.escape_debug(), ByteSize(*bytes));
    format!(
        "sender     {name}\nledger id  {id}\nmessages   {kept}\nsize       {size}\n\n{listeners}"
    )
}

fn listeners_text(ledger: &Summary) -> String {
    let rows = ledger.places.iter().map(|(key, place, updated)| {
        let (sender, id) = split_key(key);
        cells![sender, id, place.before(), updated]
    });
    let senders = table_if_any(SENDER_COLUMNS, rows).unwrap_or("nothing is confirmed yet\n".into());
    format!("listener   {}\n\n{senders}", ledger.owner.name.escape_debug())
}

fn senders_json(ledger: &Summary) -> Value {
    let listeners = ledger.places.iter().map(|(name, place, updated)| {
        json!({
            "name": name, "unconfirmed": ledger.next.since(*place), "next": place.get(),
            "updated": updated.to_string(),
        })
    });
    json!({
        "role": "sender", "name": ledger.owner.name, "ledgerId": ledger.id.to_string(),
        "oldest": ledger.oldest.get(), "next": ledger.next.get(), "bytes": ledger.bytes,
        "listeners": Value::from_iter(listeners),
    })
}

fn listeners_json(ledger: &Summary) -> Value {
    let senders = ledger.places.iter().map(|(key, place, updated)| {
        let (name, id) = split_key(key);
        json!({
            "name": name, "ledgerId": id, "confirmedTo": place.before(),
            "updated": updated.to_string(),
        })
    });
    json!({"role": "listener", "name": ledger.owner.name, "senders": Value::from_iter(senders)})
}

/// Undoes [`tp_log::ledger::sender_key`].
fn split_key(key: &str) -> (&str, &str) {
    key.rsplit_once(' ').unwrap_or((key, ""))
}
