//! Reads and prints a stream's `kdb` key, which gives it a kdb+ gateway.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use jiff::civil::Time;
use jiff::tz::TimeZone;
use tp_log::settings::{RollSchedule, StreamSettings};

use super::section::{Error, Section};
use super::values;
use super::yaml::{Value, quote};

#[derive(Clone, Debug, PartialEq)]
pub struct KdbConfig {
    pub listen: SocketAddr,
    /// The path of each day's log, without its date. A relative one starts from the log root.
    pub log: PathBuf,
}

/// Reads the key, and gives the stream the days that a tickerplant has. `tables` is the section that
/// has that key.
pub fn read(
    (stream, name): (&Section, &str),
    tables: &Section,
    folder: &Path,
    settings: &mut StreamSettings,
    listener: impl Fn(&str) -> Result<SocketAddr, String>,
) -> Result<Option<KdbConfig>, Error> {
    let Some(entry) = stream.entry("kdb") else { return Ok(None) };
    let incomplete = || entry.error("needs \"listen\", as in `kdb: {listen: 5010}`");
    let section =
        Section::mapping(entry.node, format!("in \"kdb\" {}", entry.place), incomplete())?;
    section.allow(&["listen", "log"])?;
    let listen = section.get("listen", listener)?.ok_or_else(incomplete)?;
    if settings.tables.is_empty() {
        return Err(entry.error("needs the stream's tables; add `tables: sym.q`"));
    }
    if !settings.tp_pub_ack {
        return Err(
            entry.error("cannot go with `tpPubAck: false`, since a flush waits for the disk")
        );
    }
    if settings.roll.is_none() {
        stream.refuse(
            "roll",
            "a stream with \"kdb\" has days; remove this key, to end them at midnight",
        )?;
        let unnamed = || entry.error("needs `roll`, since this machine's time zone has no name");
        settings.roll =
            Some(RollSchedule { at: Time::MIN, zone: local_zone().ok_or_else(unnamed)? });
    }
    settings.has_q_days = true;
    // kdb+tick names its logs, and so the database, after the schema's file.
    let schema = tables.entry("tables").and_then(|it| match &it.node.value {
        Value::Text(path) => Path::new(path.trim()).file_stem(),
        _ => None,
    });
    let default = || Path::new(&format!("{name}.kdb")).join(schema.unwrap_or(name.as_ref()));
    let log = section.get("log", |text| log_path(text, folder))?.unwrap_or_else(default);
    Ok(Some(KdbConfig { listen, log }))
}

/// A machine that sets no zone is in UTC.
fn local_zone() -> Option<TimeZone> {
    TimeZone::try_system().map_or(Some(TimeZone::UTC), |it| it.iana_name().is_some().then_some(it))
}

fn log_path(text: &str, folder: &Path) -> Result<PathBuf, String> {
    let path = std::path::absolute(values::path(text, folder)?).ok();
    let is_prefix = |it: &PathBuf| it.file_name().is_some() && !text.ends_with('/');
    path.filter(is_prefix).filter(|it| it.to_str().is_some()).ok_or_else(|| {
        "write the path of the day's log without its date, such as /data/sym".to_owned()
    })
}

pub fn show(kdb: &KdbConfig, log_root: &Path) -> String {
    let (listen, log) = (quote(kdb.listen), quote(log_root.join(&kdb.log).display()));
    format!("    kdb:\n      listen: {listen}\n      log: {log}\n")
}
