//! Opens a table: decompresses and decodes the input, detects its format, and reads the column names.

mod delimited;

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

use super::decompress::{Decompressed, Magic};
use super::rows::Rows;
use super::rows::batches::Batches;
use super::rows::buffer::ReadBuffer;
use super::rows::json::Json;
use super::rows::text::{Syntax, TextRows};
use super::{Error, Format, Options, decode};
use crate::arrow::HeaderPart;
use crate::export::{HEADER_COLUMNS, OTHER};

/// How many rows the types are inferred from, when a table is not scanned.
pub(crate) const FIRST_ROWS: usize = 1000;
const HEAD_BYTES: usize = 4 << 20;
const LAYOUT_ROWS: usize = 200;

/// How long to wait for more rows from a slow pipe, after its first.
const HEAD_TIME: Duration = Duration::from_secs(1);

/// An opened table, positioned at its first data row.
pub struct TableFile {
    pub(crate) rows: Rows,
    /// The header as it was written, if there is one.
    pub(crate) header: Vec<u8>,
    pub(crate) header_line: Option<u64>,
    /// Whether spaces stand around the header's names, and so are only there to align the cells.
    pub(crate) is_padded: bool,
    /// What was left out on the way to the first row.
    pub(crate) notes: Vec<String>,
}

impl TableFile {
    /// A `source` with no data yet may return `WouldBlock`, and is then read again.
    pub fn open(source: impl Read + Send + 'static, options: &Options) -> Result<Self, Error> {
        Self::open_file(source, None, options)
    }

    /// A zip, a Parquet file or an Arrow file is read from `file`, which has the same bytes.
    pub fn open_file(
        source: impl Read + Send + 'static,
        file: Option<File>,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut file = Decompressed::open(Box::new(source), file)?;
        let note = file.note.take();
        let batches = |format, open: &dyn Fn(Decompressed) -> Result<Batches, Error>, file| {
            check_options(format, options)?;
            open(file).map(|it| Self::new(Rows::Batches(it.into())))
        };
        let mut table = match file.magic {
            Some(Magic::Unsupported(what)) => Err(Error::Content(format!("it is {what}"))),
            Some(Magic::Parquet) => batches(
                Format::Parquet,
                &|mut it| Batches::parquet(it.take_file("a Parquet file")?, options),
                file,
            ),
            Some(Magic::ArrowFile) => batches(
                Format::Arrow,
                &|mut it| Batches::arrow_file(it.take_file("an Arrow file")?, options),
                file,
            ),
            Some(Magic::ArrowStream) => {
                batches(Format::Arrow, &|it| Batches::arrow_stream(it.source, options), file)
            }
            _ => Self::open_text(file, options),
        }?;
        table.notes.extend(note);
        Ok(table)
    }

    fn new(rows: Rows) -> Self {
        Self { rows, header: Vec::new(), header_line: None, is_padded: false, notes: Vec::new() }
    }

    fn open_text(file: Decompressed, options: &Options) -> Result<Self, Error> {
        let (source, encoding) = decode::open(file, options.encoding)?;
        let mut buffer = ReadBuffer::new(source, options.is_growing);
        read_head(&mut buffer)?;
        let head = buffer.unread();
        if head.trim_ascii().is_empty() {
            return Err(Error::Content("it is empty".into()));
        }
        if head.get(256..262) == Some(b"\0ustar") {
            return Err(Error::Content("it is a tar archive; unpack it".into()));
        }
        // In little-endian UTF-16, the NUL of a line end comes after it.
        let first_line = memchr::memchr2(b'\n', b'\r', head).map_or(head.len(), |end| end + 2);
        decode::refuse_nul(&head[..first_line.min(head.len())], 1)?;
        let is_json = match options.format {
            Some(format @ (Format::Csv | Format::Json)) => format == Format::Json,
            _ => Json::begins(head),
        };
        check_options(if is_json { Format::Json } else { Format::Csv }, options)?;
        if !is_json {
            return delimited::open(buffer, encoding, options);
        }
        let syntax = Syntax::Json(Json::new(head, options).into());
        Ok(Self::new(Rows::Text(TextRows::new(buffer, syntax, encoding).into())))
    }

    /// Whether it has the columns that an export has for each message's header.
    pub fn is_export(&self) -> bool {
        let names = self.rows.names();
        match &self.rows {
            Rows::Text(rows) => rows.separator().is_some() && is_export(names),
            Rows::Batches(_) => names.iter().any(|it| it == HeaderPart::Topic.column()),
        }
    }

    /// The columns of an export that are not fields.
    pub(crate) fn export_columns(&self) -> Vec<usize> {
        let names = self.rows.names();
        let is_header = |it: &usize| match &self.rows {
            Rows::Text(_) => *it < HEADER_COLUMNS.len() || Some(*it) == self.other_column(),
            Rows::Batches(_) => HeaderPart::ALL.iter().any(|part| part.column() == names[*it]),
        };
        (0..if self.is_export() { names.len() } else { 0 }).filter(is_header).collect()
    }

    /// The index of an export's `_other` column, for the fields that have no column of their own.
    pub(crate) fn other_column(&self) -> Option<usize> {
        let Rows::Text(rows) = &self.rows else { return None };
        let names = &rows.names;
        (names.last()? == OTHER && self.is_export()).then(|| names.len() - 1)
    }

    /// Whether later rows may bring more columns.
    pub(crate) fn is_json(&self) -> bool {
        matches!(&self.rows, Rows::Text(rows) if rows.separator().is_none())
    }
}

fn is_export(names: &[String]) -> bool {
    names.iter().take(HEADER_COLUMNS.len()).eq(HEADER_COLUMNS)
}

/// Refuses the options that a file of this format has no use for.
fn check_options(format: Format, options: &Options) -> Result<(), Error> {
    let (is_csv, is_json) = (format == Format::Csv, format == Format::Json);
    let unused = [
        ("--format", options.format.is_some_and(|it| it != format)),
        ("--header-line", options.header_line.is_some() && !is_csv),
        ("--separator", options.separator.is_some() && !is_csv),
        ("--encoding", options.encoding.is_some() && !is_csv && !is_json),
        ("--row", options.row.is_some() && !is_json),
    ];
    let name = ["CSV", "JSON", "Parquet", "Arrow"][format as usize];
    match unused.iter().find(|it| it.1) {
        Some((flag, _)) => Err(Error::Usage(format!("it is {name}, so leave out {flag}"))),
        None => Ok(()),
    }
}

fn read_head(buffer: &mut ReadBuffer) -> Result<(), Error> {
    let (mut feeds, mut returns, mut first_row) = (0, 0, None::<Instant>);
    while !buffer.has_ended && buffer.unread().len() < HEAD_BYTES {
        let before = buffer.unread().len();
        let is_idle = !buffer.fill()?;
        let head = buffer.unread();
        feeds += memchr::memchr_iter(b'\n', &head[before..]).count();
        returns += memchr::memchr_iter(b'\r', &head[before..]).count();
        let lines = feeds.max(returns);
        if lines > usize::from(!Json::begins(head)) {
            let is_late = first_row.get_or_insert_with(Instant::now).elapsed() > HEAD_TIME;
            if lines > FIRST_ROWS + LAYOUT_ROWS || (is_idle && is_late) {
                break;
            }
        }
    }
    Ok(())
}
