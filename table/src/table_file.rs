//! Opens a table: decodes the input, detects whether it is CSV or JSON, and reads the column names.

use std::io::Read;
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8};

use crate::decode;
use crate::error::quote;
use crate::export::{HEADER_COLUMNS, OTHER};
use crate::rows::delimited::Delimited;
use crate::rows::json::Json;
use crate::rows::{ReadBuffer, RowReader, Step, Syntax};
use crate::sniff::{self, SEPARATORS, Shape};
use crate::{Error, Format, Options};

/// How many rows the types are inferred from, when a table is not scanned.
pub(crate) const FIRST_ROWS: usize = 1000;
const HEAD_BYTES: usize = 4 << 20;
const LAYOUT_ROWS: usize = 200;

/// How long to wait for more rows from a slow pipe, after its first.
const HEAD_TIME: Duration = Duration::from_secs(1);

/// An opened table, positioned at its first data row.
pub struct TableFile {
    pub(crate) rows: RowReader,
    /// The header as it was written, if there is one.
    pub(crate) header: Vec<u8>,
    pub(crate) header_line: Option<u64>,
    /// Whether lines above the detected header were skipped.
    pub(crate) has_title: bool,
}

impl TableFile {
    /// A `source` with no data yet may return `WouldBlock`, and is then read again.
    pub fn open(source: impl Read + Send + 'static, options: &Options) -> Result<Self, Error> {
        let (source, encoding) = decode::open(Box::new(source), options.encoding)?;
        let mut buffer = ReadBuffer::new(source);
        read_head(&mut buffer)?;
        let head = buffer.unread();
        if head.trim_ascii().is_empty() {
            return Err(Error::Content("it is empty".into()));
        }
        // In little-endian UTF-16, the NUL of a line end comes after it.
        let first_line = memchr::memchr2(b'\n', b'\r', head).map_or(head.len(), |end| end + 2);
        decode::refuse_nul(&head[..first_line.min(head.len())], 1)?;
        if options.format.map_or_else(|| Json::begins(head), |it| it == Format::Json) {
            if !options.columns.is_empty()
                || options.header_line.is_some()
                || options.separator.is_some()
            {
                return Err(Error::Usage(
                    "it is JSON, and --columns, --header-line and --separator are for CSV".into(),
                ));
            }
            let syntax = Syntax::Json(Json::new(head, options));
            let rows = RowReader::new(buffer, syntax, encoding);
            return Ok(Self { rows, header: Vec::new(), header_line: None, has_title: false });
        }
        Self::open_delimited(buffer, encoding, options)
    }

    fn open_delimited(
        buffer: ReadBuffer,
        encoding: &'static Encoding,
        options: &Options,
    ) -> Result<Self, Error> {
        let hint = separator_line(buffer.unread());
        let first_line = options.header_line.unwrap_or(1 + u64::from(hint.is_some()));
        let rows_from = |buffer, separator, line| {
            let syntax = Syntax::Delimited(Box::new(Delimited::new(separator, options)));
            let mut rows = RowReader::new(buffer, syntax, encoding);
            rows.skip_to(line);
            rows
        };
        let is_export = buffer.unread().starts_with(HEADER_COLUMNS.join(",").as_bytes());
        let given = options.separator.or(hint).or(is_export.then_some(b','));
        let separators = given.map_or(SEPARATORS.to_vec(), |it| vec![it]);
        let trial = |it| (it, shapes(rows_from(buffer.lossy_preview(), it, first_line)));
        let trials: Vec<_> = separators.into_iter().map(trial).collect();
        let is_placed = is_export || options.header_line.is_some() || !options.columns.is_empty();
        let (separator, line) = sniff::choose(&trials, is_placed)?;
        let line = if is_placed { first_line } else { line };
        let mut above = rows_from(buffer.preview(), separator, first_line);
        let has_title = matches!(above.next(), Ok(Step::Row(_))) && above.row.line < line;
        let rows = rows_from(buffer, separator, line);
        let mut table = Self { rows, header: Vec::new(), header_line: None, has_title };
        if options.columns.is_empty() || options.header_line.is_some() {
            table.read_header()?;
        }
        table.name_columns(options).map(|()| table)
    }

    fn read_header(&mut self) -> Result<(), Error> {
        let rows = &mut self.rows;
        if let Step::Row(Err(error)) = rows.next()? {
            return Err(Error::Content(error.locate(rows.row.line, &[]).to_string()));
        }
        decode::refuse_nul(rows.raw(), rows.row.line)?;
        (self.header, self.header_line) = (rows.raw().to_vec(), Some(rows.row.line));
        rows.names = rows.row.cells().map(|it| it.text.trim().to_owned()).collect();
        while rows.names.pop_if(|it| it.is_empty()).is_some() {}
        Ok(())
    }

    fn name_columns(&mut self, options: &Options) -> Result<(), Error> {
        if !options.columns.is_empty() {
            self.rows.names.clone_from(&options.columns);
        }
        let quotes_text = self.is_export() && self.header.starts_with(HEADER_COLUMNS[0].as_bytes());
        let names = &mut self.rows.names;
        let mut seen = foldhash::HashSet::default();
        for (index, name) in names.iter_mut().enumerate() {
            if name.is_empty() {
                *name = format!("column{}", index + 1);
            }
            if !seen.insert(name.clone()) {
                return Err(Error::Content(format!(
                    "two columns are named {}; rename them all with --columns and --header-line",
                    quote(name)
                )));
            }
        }
        if let Syntax::Delimited(syntax) = &mut self.rows.syntax {
            (syntax.dialect.width, syntax.dialect.quotes_text) = (Some(names.len()), quotes_text);
        }
        Ok(())
    }

    /// Whether it begins with the columns that an export has for each message's header.
    pub fn is_export(&self) -> bool {
        self.separator().is_some()
            && self.rows.names.iter().take(HEADER_COLUMNS.len()).eq(HEADER_COLUMNS)
    }

    /// The index of an export's `_other` column, for the fields that have no column of their own.
    pub(crate) fn other_column(&self) -> Option<usize> {
        let names = &self.rows.names;
        (self.is_export() && names.last().is_some_and(|it| it == OTHER)).then(|| names.len() - 1)
    }

    /// Returns `None` for JSON.
    pub(crate) fn separator(&self) -> Option<u8> {
        match &self.rows.syntax {
            Syntax::Delimited(syntax) => Some(syntax.dialect.separator),
            Syntax::Json(_) => None,
        }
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

/// The separator that a first line such as `sep=;` gives a spreadsheet.
fn separator_line(head: &[u8]) -> Option<u8> {
    let line = head.split(|it| matches!(it, b'\r' | b'\n')).next()?;
    let line = line.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(line);
    let (name, rest) = line.split_at_checked(4)?;
    let is_hint = name.eq_ignore_ascii_case(b"sep=") && rest.iter().all(|it| *it == rest[0]);
    rest.first().copied().filter(|it| is_hint && it.is_ascii())
}

/// Measures the first rows, skipping any with malformed quotes.
fn shapes(mut rows: RowReader) -> Vec<Shape> {
    // A header in the wrong encoding must still be found, so that its error is reported.
    rows.encoding = UTF_8;
    let mut shapes = Vec::new();
    for _ in 0..LAYOUT_ROWS {
        match rows.next() {
            Ok(Step::Row(Ok(()))) => shapes.push(Shape::of(&rows.row)),
            Ok(Step::Row(Err(_))) => {}
            _ => break,
        }
    }
    shapes
}
