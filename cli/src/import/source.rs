//! Holds what the publishing task knows of one file: its next rows, its origin, and its notes.

use std::sync::Arc;

use tp_proto::table::Catalog;

use super::dedup_check::DedupCheck;
use super::file::{FileImport, Plan};
use super::growing::LastLine;
use super::kdb::Records;
use super::pace::TimeOrder;
use super::read_ahead::{self, Chunk, Chunks, Row};
use super::rejects::Rejects;
use super::rows::OnBadRow;
use crate::progress::Progress;

const CHUNKS_AHEAD: usize = 16;

pub struct Source<'a> {
    pub file: FileImport<'a>,
    plan: Plan,
    rejects: Option<Rejects>,
    progress: Progress,
    pub chunks: Option<Chunks>,
    pub chunk: Arc<Chunk>,
    /// The index in the chunk of the next row to publish.
    pub next: usize,
    /// How the file ends, once its last chunk has come.
    pub end: Option<anyhow::Result<()>>,
    pub notes: Vec<String>,
    pub unit: &'static str,
    pub order: TimeOrder,
    pub origin: String,
    /// Compare rows with the stream before they are published, and after.
    pub check: Option<DedupCheck>,
    pub recheck: Option<DedupCheck>,
    /// Compares them with the rows that earlier runs read from lines with no end.
    pub open_check: Option<DedupCheck>,
}

impl<'a> Source<'a> {
    pub fn new(
        file: FileImport<'a>,
        plan: Plan,
        origin: String,
        (rejects, progress): (Option<Rejects>, Progress),
    ) -> Self {
        let (chunks, chunk, next, end, notes, open_check, order, check, recheck) =
            Default::default();
        Self {
            file,
            plan,
            rejects,
            progress,
            chunks,
            chunk,
            next,
            end,
            notes,
            unit: "record",
            open_check,
            order,
            origin,
            check,
            recheck,
        }
    }

    /// Starts reading the rows to publish.
    pub fn start(&mut self, catalog: Catalog) -> anyhow::Result<()> {
        let (file, ahead) = (&self.file, if self.file.args.is_merged() { 1 } else { CHUNKS_AHEAD });
        let Some(schema) = self.plan.schema.take() else {
            let mut log = Records::open(file, catalog)?;
            self.chunks = Some(read_ahead::spawn(ahead, move |memory| log.read(memory))?);
            return Ok(());
        };
        let table = self.plan.unread.take().map_or_else(|| file.begin(None), Ok)?;
        let policy = self.rejects.clone().map_or(OnBadRow::Stop, OnBadRow::Keep);
        let mut rows = file.rows(table, schema, policy, self.progress.clone())?;
        self.unit = rows.messages.unit();
        let table = file.options.table.clone();
        let read = move |memory| Chunk::read(&mut rows, table.as_ref(), memory);
        self.chunks = Some(read_ahead::spawn(ahead, read)?);
        Ok(())
    }

    pub fn replace_chunk(&mut self, mut chunk: Chunk) {
        (self.notes, self.end, self.next) = (std::mem::take(&mut chunk.notes), chunk.end.take(), 0);
        let spent = std::mem::replace(&mut self.chunk, chunk.into());
        self.reuse(spent);
    }

    /// Lets a later chunk have this one's memory, unless it is still in use.
    pub fn reuse(&self, chunk: Arc<Chunk>) {
        if let Some((chunk, chunks)) = Arc::into_inner(chunk).zip(self.chunks.as_ref()) {
            chunks.reuse(chunk.messages);
        }
    }

    /// Frees all that was needed only to publish it.
    pub fn finish(&mut self) {
        self.plan.total = Some(self.chunk.count);
        (self.chunks, self.chunk, self.next, self.check, self.open_check) = Default::default();
    }

    /// The index of a row in this chunk whose line may yet go on.
    pub fn open_row(&self) -> Option<usize> {
        self.chunk.open_row.filter(|_| self.file.last_line == LastLine::Unterminated)
    }

    pub fn next_row(&self) -> Option<Row<'_>> {
        self.chunk.row(self.next)
    }

    /// How many rows it has, exactly or at a guess.
    pub fn total(&self) -> Option<u64> {
        let guess = || Some((self.chunk.count as f64 / self.file.input.share_read()?) as u64);
        self.plan.total.or_else(|| self.chunks.as_ref().and_then(|_| guess()))
    }

    /// Prints a note above the progress bar.
    pub fn warn(&self, text: impl std::fmt::Display) {
        self.progress.suspend(|| self.file.input.warn(text));
    }

    pub fn place(&self, line: u64) -> String {
        format!("{}: {} {line}", self.file.input.name, self.unit)
    }
}
