//! `tpo log` groups the commands that verify, dump and repair a stream's log files with no server.
//! This file dispatches them, and has their shared error messages.

mod dump;
mod dump_format;
pub mod owner;
mod repair;
mod verify;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use tp_log::LogError;
use tp_proto::position::Position;

use crate::render::counted;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Check every record of a stream's log, and change nothing
    Verify(Target),
    /// Print the records of a stream's log, and the messages in them
    Dump(dump::Args),
    /// Set a stopped stream's damaged files aside, and keep all that is intact in them
    Repair(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The stream's directory, which is logRoot/STREAM, or a certified ledger
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    directory: PathBuf,
}

pub fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::Verify(target) => verify::run(&target.directory),
        Action::Dump(args) => dump::run(&args),
        Action::Repair(target) => repair::run(&target.directory),
    }
}

/// Adds what was probably meant, when the path is a log root or one file of a log.
fn explain(error: LogError, path: &Path) -> anyhow::Error {
    let shown = path.display();
    if path.is_file() {
        return anyhow!("{shown} is a file; give the stream's directory, which is logRoot/STREAM");
    }
    if matches!(error, LogError::NoLog(_)) {
        let is_segment = |file: PathBuf| file.extension() == Some("log".as_ref());
        if let Some(stream) = entries(path).filter(|it| entries(it).any(is_segment)).min() {
            let stream = stream.display();
            return anyhow!("{shown} is a log root; give one stream's directory, such as {stream}");
        }
    }
    error.into()
}

/// Lists a directory, ignoring errors.
fn entries(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Formats a range, such as `4 to 6 (3 positions)`.
fn span(range: &Range<Position>) -> String {
    let count = counted(range.end.since(range.start), "position");
    format!("{} to {} ({count})", range.start, range.end.before())
}

/// The final error of a command that has found damage, which says what to do about it.
fn damaged(path: &Path, places: u64) -> anyhow::Error {
    let (path, places) = (path.display(), counted(places, "place"));
    anyhow!(
        "the log is damaged in {places}; restore it from a backup, or stop the stream and run \
         `tpo log repair {path}` to keep what is intact. A certified sender's ledger must be \
         repaired, and never restored"
    )
}
