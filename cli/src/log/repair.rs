//! `tpo log repair` repairs a stopped stream's log, and reports the damage and what was lost.

use std::io::{self, Write};
use std::path::Path;

use anyhow::anyhow;
use tp_log::ledger::{Contents, examine};
use tp_log::{Directory, LogError, Repaired};

use super::owner::become_owner;
use super::{explain, span};
use crate::failure::note;
use crate::progress::Progress;

pub fn run(path: &Path) -> anyhow::Result<()> {
    let mut directory = Directory::new(path);
    let _lock = directory.lock().map_err(|error| match error {
        LogError::Locked(_) => in_use(path),
        error => explain(error, path),
    })?;
    become_owner(path, "log repair")?;

    let progress = Progress::new("repairing");
    let repaired = tp_log::repair(&directory, &mut |done, all| progress.update(done, all))
        .map_err(|error| explain(error, path))?;
    drop(progress);

    for warning in &repaired.warnings {
        note(format_args!("warning: {warning}"));
    }
    let is_ledger = matches!(examine(&directory), Ok(Contents::Ledger(_)));
    Ok(report(&mut io::stdout().lock(), &repaired, is_ledger)?)
}

fn in_use(path: &Path) -> anyhow::Error {
    let shown = path.display();
    if let Ok(Contents::Ledger(ledger)) = examine(&Directory::new(path)) {
        return anyhow!("{shown} is in use by {}; stop that, and try again", ledger.owner);
    }
    let whole = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let stream = whole.file_name().map_or("STREAM".into(), |name| name.to_string_lossy());
    anyhow!(
        "{shown} is in use by a worker or another repair; run `tpo stream stop {stream}`, or stop \
         the node, and try again"
    )
}

fn report(out: &mut impl Write, repaired: &Repaired, is_ledger: bool) -> io::Result<()> {
    let (told, next) = match is_ledger {
        true => ("both sides are told of as expired", "the ledger can be used"),
        false => ("subscribers get as a gap", "the stream can be started"),
    };
    if repaired.damage.is_empty() {
        return writeln!(out, "the log has no damage, so nothing was changed");
    }
    for damage in &repaired.damage {
        writeln!(out, "found  {}", damage.what())?;
    }
    for hole in &repaired.holes {
        writeln!(out, "lost   {}, which {told}", span(hole))?;
    }
    for file in &repaired.kept {
        writeln!(out, "kept   {}", file.display())?;
    }
    let holes = if repaired.holes.is_empty() { " with no new hole" } else { "" };
    writeln!(out, "the log is repaired{holes}, and {next}")
}
