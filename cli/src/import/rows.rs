//! Iterates over the rows of `tpo import`, and handles a bad row by stopping, counting it, or
//! writing it to the `--rejects` file.

use anyhow::bail;
use tp_table::import::{BadRow, Messages, Next};

use super::input::Input;
use super::rejects::Rejects;
use crate::progress::Progress;

/// How many bad rows are reported, when they do not stop the import.
const MAX_REPORTED_ROWS: u64 = 100;

pub enum OnBadRow {
    Stop,
    Count,
    Keep(Rejects),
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
    /// The last line that was written to the `--rejects` file.
    rejected: (u64, Vec<u8>),
}

impl Rows {
    pub fn new(messages: Messages, input: &Input, policy: OnBadRow, progress: Progress) -> Self {
        Self {
            messages,
            good: 0,
            bad: 0,
            input: input.clone(),
            policy,
            progress,
            rejected: Default::default(),
        }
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
                // With --row, a line may hold many rows. It is written once.
                let raw = self.messages.raw_row();
                if (row.line, &*raw) != (self.rejected.0, &self.rejected.1) {
                    rejects.write(self.messages.raw_header(), &raw)?;
                    self.rejected = (row.line, raw.into());
                }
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
        let mut notes = self.messages.notes();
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
