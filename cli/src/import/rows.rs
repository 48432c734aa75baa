//! Iterates over the rows of `tpo import`, and handles a bad row by stopping, counting it, or
//! writing it to the `--rejects` file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tp_table::{BadRow, Messages, Next};

use super::input::Input;
use crate::failure::Usage;
use crate::progress::Progress;

/// How many bad rows are reported, when they do not stop the import.
const MAX_REPORTED_ROWS: u64 = 100;

pub enum OnBadRow {
    Stop,
    Count,
    Keep(Rejects),
}

/// The `--rejects` file. It holds the header and the bad rows as they were written, so that they
/// can be fixed and imported.
pub struct Rejects {
    path: PathBuf,
    file: File,
    /// The file is UTF-8. A byte-order mark keeps it so if it is imported with the same `--encoding`.
    needs_bom: bool,
}

impl Rejects {
    pub fn create(path: &Path, input: &Input, needs_bom: bool) -> anyhow::Result<Self> {
        if input.is_at(path) {
            bail!(Usage::new("--rejects names the file that is imported; name another"));
        }
        let file = File::create(path)
            .map_err(|error| Usage(format!("cannot create {}: {error}", path.display())))?;
        Ok(Self { path: path.into(), file, needs_bom })
    }

    fn write(&mut self, line: &[u8]) -> anyhow::Result<()> {
        // A bare I/O error would be mistaken for a closed standard output.
        let written = self.file.write_all(&[line, b"\n"].concat()).map_err(anyhow::Error::msg);
        written.with_context(|| format!("cannot write to {}", self.path.display()))
    }
}

pub enum Step {
    Message,
    Idle,
    End,
}

pub struct Rows {
    pub messages: Messages,
    pub good: u64,
    pub bad: u64,
    input: Input,
    policy: OnBadRow,
    progress: Progress,
}

impl Rows {
    pub fn new(messages: Messages, input: &Input, policy: OnBadRow, progress: Progress) -> Self {
        Self { messages, good: 0, bad: 0, input: input.clone(), policy, progress }
    }

    #[inline]
    pub fn next(&mut self) -> anyhow::Result<Step> {
        loop {
            match self.messages.read().map_err(|error| self.input.explain(error))? {
                Next::Message => {
                    self.good += 1;
                    return Ok(Step::Message);
                }
                Next::Bad(row) => self.reject(&row)?,
                Next::Idle => return Ok(Step::Idle),
                Next::End => return Ok(Step::End),
            }
        }
    }

    fn reject(&mut self, row: &BadRow) -> anyhow::Result<()> {
        let name = &self.input.name;
        match &mut self.policy {
            OnBadRow::Stop => {
                bail!("{name}: {row}. With --rejects FILE, bad rows are set aside")
            }
            OnBadRow::Count => {}
            OnBadRow::Keep(rejects) => {
                if self.bad == 0 && rejects.needs_bom {
                    rejects.file.write_all("\u{feff}".as_bytes()).map_err(anyhow::Error::msg)?;
                }
                if self.bad == 0 && !self.messages.raw_header().is_empty() {
                    rejects.write(self.messages.raw_header())?;
                }
                rejects.write(self.messages.raw_row())?;
            }
        }
        self.bad += 1;
        if self.bad <= MAX_REPORTED_ROWS {
            self.progress.note(format_args!("bad row: {name}: {row}"));
        }
        Ok(())
    }

    /// Warnings about the rows so far.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.messages.notes());
        if let (OnBadRow::Keep(rejects), 1..) = (&self.policy, self.bad) {
            let path = rejects.path.display();
            notes.push(format!("{} rejected, and written to {path}", rows_were(self.bad)));
        }
        notes
    }
}

pub fn rows_were(count: u64) -> String {
    if count == 1 { "1 row was".into() } else { format!("{count} rows were") }
}
