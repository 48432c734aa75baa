//! Reads one file of `tpo import`, as often as it must be read.
//!
//! Publishing cannot be undone, so a file of text is read three times: to infer its types, to check
//! for bad rows, and to publish. A pipe, or a file whose types are all given, is read once.

use anyhow::bail;
use tp_log::settings::MAX_MESSAGE_SIZE_RANGE;
use tp_table::import::{Messages, Options, Schema, TableFile};

use super::Args;
use super::args::FileArgs;
use super::growing::LastLine;
use super::input::Input;
use super::rows::{OnBadRow, Rows, Step};
use crate::failure::Usage;
use crate::progress::Progress;

pub struct FileImport<'a> {
    pub args: &'a Args,
    pub input: Input,
    pub last_line: LastLine,
    pub table: Option<String>,
    pub origin: Option<String>,
    pub options: Options,
    pub limit_bytes: usize,
}

/// What has been found out about a file before it is published.
#[derive(Default)]
pub struct Plan {
    /// A kdb+ log has none.
    pub schema: Option<Schema>,
    /// A pipe's table, which cannot be opened again.
    pub unread: Option<TableFile>,
    /// How many rows there are, if they have been counted.
    pub total: Option<u64>,
}

impl<'a> FileImport<'a> {
    pub fn new(args: &'a Args, file: FileArgs<'_>, input: Input) -> Result<Self, Usage> {
        let FileArgs { table, origin, mut options, .. } = file;
        if options.dedup && options.id_field.is_none() && input.size.is_none() {
            let why = "since a pipe may begin at another row each time";
            return Err(Usage(format!("--dedup needs --id-field with {}, {why}", input.name)));
        }
        let last_line = if args.is_kdb() { LastLine::Terminated } else { input.last_line() };
        options.is_growing = last_line == LastLine::StillGrowing;
        let limit_bytes = *MAX_MESSAGE_SIZE_RANGE.end() as usize;
        Ok(Self { args, input, last_line, table, origin, options, limit_bytes })
    }

    pub fn plan(&self) -> anyhow::Result<Plan> {
        if self.args.is_kdb() {
            return Ok(Plan::default());
        }
        let (schema, unread) = self.infer_schema(None)?;
        let mut total = None;
        if unread.is_none() {
            let progress = Progress::new("checking");
            let table = self.begin(Some(progress.clone()))?;
            let mut rows = self.rows(table, schema.clone(), OnBadRow::Stop, progress)?;
            total = rows.messages.total();
            if !schema.is_given() && self.args.rejects.is_none() {
                while !matches!(rows.next()?, Step::End) {}
                total = Some(rows.good);
            }
        }
        Ok(Plan { schema: Some(schema), unread, total })
    }

    /// Also returns the table, if it is a pipe's.
    pub fn infer_schema(
        &self,
        progress: Option<Progress>,
    ) -> anyhow::Result<(Schema, Option<TableFile>)> {
        let (table, is_pipe) = (self.begin(progress)?, self.input.size.is_none());
        let (schema, unread) = match Schema::from_first_rows(&table, &self.options) {
            Ok(schema) if is_pipe || schema.is_given() => (schema, is_pipe.then_some(table)),
            Err(error) if is_pipe => return Err(self.input.explain(error)),
            // Later rows may resolve what is ambiguous in the first ones.
            _ => {
                drop(table);
                let table = self.begin(Some(Progress::new("scanning")))?;
                (Schema::scan(table, &self.options).map_err(|it| self.input.explain(it))?, None)
            }
        };
        schema.notes().iter().for_each(|text| self.input.warn(text));
        Ok((schema, unread))
    }

    pub fn begin(&self, progress: Option<Progress>) -> anyhow::Result<TableFile> {
        self.input.begin(&self.options, progress)
    }

    pub fn rows(
        &self,
        table: TableFile,
        schema: Schema,
        policy: OnBadRow,
        progress: Progress,
    ) -> anyhow::Result<Rows> {
        let messages = Messages::new(table, schema, &self.options, self.limit_bytes);
        let messages = messages.map_err(|error| self.input.explain(error))?;
        if self.args.speed.is_some() && !messages.has_times() {
            let name = &self.input.name;
            bail!(Usage(format!(
                "{name}: --speed needs the rows' times; name their column with --time-field"
            )));
        }
        Ok(Rows::new(messages, &self.input, policy, progress))
    }
}
