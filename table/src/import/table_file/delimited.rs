//! Opens a CSV file: finds its separator and its header, and names its columns.

use encoding_rs::{Encoding, UTF_8};

use super::{LAYOUT_ROWS, TableFile, is_export};
use crate::cell::looks_typed;
use crate::export::HEADER_COLUMNS;
use crate::import::layout::Head;
use crate::import::names::{self, for_shell};
use crate::import::rows::buffer::ReadBuffer;
use crate::import::rows::delimited::Delimited;
use crate::import::rows::non_data::{MAX_TRAILER_LINES, NonData};
use crate::import::rows::text::{Syntax, TextRows};
use crate::import::rows::{MAX_COLUMNS, Row, Rows, Step};
use crate::import::sniff::{self, SEPARATORS, Shape};
use crate::import::{Error, Options, decode};

pub(super) fn open(
    buffer: ReadBuffer,
    encoding: &'static Encoding,
    options: &Options,
) -> Result<TableFile, Error> {
    let hint = separator_line(buffer.unread());
    let first_line = options.header_line.unwrap_or(1 + u64::from(hint.is_some()));
    let rows_from = |buffer, separator, line| {
        let syntax = Syntax::Delimited(Box::new(Delimited::new(separator, options)));
        let mut rows = TextRows::new(buffer, syntax, encoding);
        rows.skip_to(line);
        rows
    };
    let begins_as_export = buffer.unread().starts_with(HEADER_COLUMNS.join(",").as_bytes());
    let given = options.separator.or(hint).or(begins_as_export.then_some(b','));
    let mut trials = Vec::new();
    for separator in given.map_or(SEPARATORS.to_vec(), |it| vec![it]) {
        trials.push((separator, shapes(rows_from(buffer.lossy_preview(), separator, first_line))?));
    }
    let is_placed =
        begins_as_export || options.header_line.is_some() || !options.columns.is_empty();
    let (separator, line) = sniff::choose(&trials, is_placed)?;
    let line = if is_placed { first_line } else { line };
    let above = read_head(rows_from(buffer.preview(), separator, 1), line, MAX_TRAILER_LINES);
    let (rows, (names, raw, notes)) = (rows_from(buffer, separator, line), Default::default());
    let mut header = Header { options, rows, above: above.rows, names, raw, line: None, notes };
    if above.lines.iter().any(|it| *it >= first_line) {
        header.notes.push(format!(
            "the header is on line {line}, and what is above it is left out; see --header-line"
        ));
    }
    if options.columns.is_empty() || options.header_line.is_some() {
        header.read()?;
    }
    header.finish(separator, is_placed)
}

struct Header<'a> {
    options: &'a Options,
    rows: TextRows,
    /// The lines before the data.
    above: Vec<Vec<String>>,
    /// The names as they were written, and the whole of their line.
    names: Vec<String>,
    raw: Vec<u8>,
    line: Option<u64>,
    notes: Vec<String>,
}

impl Header<'_> {
    fn read(&mut self) -> Result<(), Error> {
        let rows = &mut self.rows;
        if let Step::Row(Err(error)) = rows.next()? {
            return Err(Error::Content(error.locate("line", rows.row.line, &[]).to_string()));
        }
        decode::refuse_nul(rows.raw(), rows.row.line)?;
        (self.raw, self.line, self.names) =
            (rows.raw().to_vec(), Some(rows.row.line), cells(&rows.row));
        while self.names.pop_if(|it| it.is_empty()).is_some() {}
        self.above.push(self.names.clone());
        Ok(())
    }

    fn finish(mut self, separator: u8, is_placed: bool) -> Result<TableFile, Error> {
        let Options { columns, .. } = self.options;
        let mut head = read_head(self.rows.preview(), u64::MAX, LAYOUT_ROWS);
        let mut names = if columns.is_empty() { self.names.clone() } else { columns.clone() };
        if let Some((flat, count)) = head.pandas_levels(&names).filter(|_| !is_placed) {
            for _ in 0..count {
                self.rows.next()?;
                self.raw.extend(self.rows.raw());
            }
            self.notes.push(format!(
                "the header goes on to line {}, as pandas writes one of several levels; {}",
                head.lines[count - 1],
                names::list(&flat)
            ));
            head.lines.drain(..count);
            self.above.extend(head.rows.drain(..count));
            names = flat;
        }
        if let Some(name) = names::complete(&mut names) {
            let last = head.last_line_of_names(&self.names).or(self.line);
            let header = last.map(|it| format!("--header-line {it} and ")).unwrap_or_default();
            return Err(Error::Content(format!(
                "two columns are named {name}; rename them all with {header}--columns"
            )));
        }
        self.check(&head, &names, is_placed)?;
        // A flag may have skipped rows of data, whose like are not to be left out.
        let is_data =
            |row: &Vec<String>| row.len() == names.len() && row.iter().any(|it| looks_typed(it));
        self.above.retain(|it| !is_data(it) || (columns.is_empty() && *it == self.names));
        let lines = (&self.names[..], &self.above[..]);
        self.rows.non_data =
            (names.len() > 1).then(|| NonData::new(lines, &head.rows, (names.len(), separator)));
        self.rows.non_data.iter_mut().for_each(|it| it.allows_trailers = !self.options.no_trailer);
        if let Syntax::Delimited(syntax) = &mut self.rows.syntax {
            let dialect = &mut syntax.dialect;
            dialect.width = Some(names.len());
            dialect.quotes_text =
                is_export(&names) && self.raw.starts_with(HEADER_COLUMNS[0].as_bytes());
            if let Some(advice) = head.advice_if_wider(&names, self.line) {
                dialect.advice_if_wider = advice;
            }
        }
        self.rows.names = names;
        let is_padded = self
            .raw
            .trim_ascii_end()
            .windows(2)
            .any(|it| it == [separator, b' '] || it == [b' ', separator]);
        let Self { rows, raw: header, line: header_line, notes, .. } = self;
        Ok(TableFile { rows: Rows::Text(rows.into()), header, header_line, is_padded, notes })
    }

    /// Refuses a layout that would be misread.
    fn check(&self, head: &Head, names: &[String], is_placed: bool) -> Result<(), Error> {
        let options = self.options;
        if let ([name], Some(line), false) = (names, self.line, is_placed)
            && head.hides_columns(name)
        {
            return Err(Error::Content(format!(
                "no separator was found, yet its lines seem to hold several values. Name any \
                 separator with --separator, or convert fixed widths to CSV. If it is one column, \
                 pass --header-line {line}"
            )));
        }
        // With types, such a line is a bad row.
        let is_guessed = options.header_line.is_none() && !options.has_types() && !is_export(names);
        let Some(last) = head.last_line_of_names(&self.names).filter(|_| is_guessed) else {
            return Ok(());
        };
        let (columns, if_data) = match self.line {
            Some(line) => (
                format!(" --columns {}", for_shell(&names.join(","))),
                format!("pass --header-line {line}"),
            ),
            None => (String::new(), "give the columns' --types".into()),
        };
        Err(Error::Content(format!(
            "line {last}: it has words where later rows have values. If it belongs to the header, \
             pass --header-line {last}{columns}. If it is data, {if_data}"
        )))
    }
}

fn cells(row: &Row) -> Vec<String> {
    row.cells().map(|it| it.text.trim().to_owned()).collect()
}

/// Reads at most `count` rows from before the line `end`.
fn read_head(mut rows: TextRows, end: u64, count: usize) -> Head {
    let mut head = Head::default();
    while head.rows.len() < count
        && let Ok(Step::Row(result)) = rows.next()
        && rows.row.line < end
    {
        head.lines.push(rows.row.line);
        head.rows.push(if result.is_ok() { cells(&rows.row) } else { Vec::new() });
    }
    head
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
fn shapes(mut rows: TextRows) -> Result<Vec<Shape>, Error> {
    // A header in the wrong encoding must still be found, so that its error is reported.
    rows.encoding = UTF_8;
    let mut shapes = Vec::new();
    for _ in 0..LAYOUT_ROWS {
        match rows.next() {
            Ok(Step::Row(Ok(()))) => shapes.push(Shape::of(&rows.row)),
            Ok(Step::Row(Err(_)))
                if rows.row.spans.len() == MAX_COLUMNS && shapes.iter().all(Shape::is_title) =>
            {
                let line = rows.row.line;
                return Err(Error::Content(format!(
                    "line {line}: it has over {MAX_COLUMNS} columns; split the table"
                )));
            }
            Ok(Step::Row(Err(_))) => {}
            _ => break,
        }
    }
    Ok(shapes)
}
