//! Iterates over a table's rows as messages. It tries the fast path for each row, and falls back to
//! the general parser.

use std::borrow::Cow;

use tp_proto::packed::{Packed, RowMeta};

use super::csv_cells::CsvCells;
use super::fast_path::FastPath;
use super::message_builder::{Message, MessageBuilder};
use super::row_builder::RowBuilder;
use super::rows::batches::BatchCells;
use super::rows::text::Syntax;
use super::rows::{Rows, Step, without_line_end};
use super::schema::Column;
use super::{BadRow, Error, Options, Schema, TableFile};

pub enum Next {
    /// The next message is in [`Messages::message`].
    Message,
    Bad(BadRow),
    /// The source has no data yet.
    Idle,
    End,
}

pub struct Messages {
    rows: Rows,
    header: Vec<u8>,
    builder: MessageBuilder,
    /// Only CSV needs a parser for its fast path.
    csv: Option<FastPath>,
    has_fast_batches: bool,
}

impl Messages {
    /// A payload over `limit_bytes` makes its row bad.
    pub fn new(
        table: TableFile,
        schema: Schema,
        options: &Options,
        limit_bytes: usize,
    ) -> Result<Self, Error> {
        let builder = MessageBuilder::new(&table, schema, options, limit_bytes)?;
        let (schema, is_export) = (&builder.converter.schema, table.is_export());
        let TableFile { mut rows, header, is_padded, .. } = table;
        let mut csv = None;
        if let Rows::Text(rows) = &mut rows
            && let Syntax::Delimited(syntax) = &mut rows.syntax
        {
            let dialect = &mut syntax.dialect;
            if !is_padded && !is_export {
                dialect.keeps_spaces = schema.columns.iter().map(Column::is_given_text).collect();
            }
            if dialect.allows_fast_path() && !is_export {
                csv = FastPath::new(schema, dialect.separator);
            }
        }
        let has_fast_batches = matches!(&rows, Rows::Batches(it) if it.allows_fast_path());
        Ok(Self { rows, header, builder, csv, has_fast_batches })
    }

    pub fn read(&mut self) -> Result<Next, Error> {
        let Some(line) = self.read_fast() else { return self.read_general() };
        self.builder.rows += 1;
        self.builder.message.line = line;
        Ok(Next::Message)
    }

    #[inline]
    fn read_fast(&mut self) -> Option<u64> {
        match &mut self.rows {
            Rows::Text(rows) => {
                let (csv, input) = (self.csv.as_mut()?, rows.plain_input()?);
                let length = csv.read(input)?;
                self.builder.build_fast(|column| csv.cell(column, input))?;
                Some(rows.pass_line(length))
            }
            Rows::Batches(rows) if self.has_fast_batches && rows.has_row() => {
                self.builder.build_fast(|column| rows.cell(column))?;
                Some(rows.pass_row())
            }
            Rows::Batches(_) => None,
        }
    }

    /// Adds the next rows, for as long as they are usual rows of a table that have their numbers as
    /// ids, and there is room. Returns how many.
    pub fn read_usual(&mut self, out: &mut Packed) -> u64 {
        let MessageBuilder { row_builder, time: None, id: None, limit_bytes, rows: count, .. } =
            &mut self.builder
        else {
            return 0;
        };
        let Some(RowBuilder { table, sources, .. }) = row_builder else { return 0 };
        let before = *count;
        let meta = |line, count| RowMeta { line, id: Some(count + 1), time: None };
        match (&mut self.rows, &mut self.csv) {
            (Rows::Text(rows), Some(csv))
                if sources.iter().flatten().copied().eq(0..csv.width()) =>
            {
                while !out.is_full()
                    && let Some(input) = rows.plain_input()
                {
                    let mut row = CsvCells::new(csv, sources, input);
                    let Some(()) =
                        out.push_row(table, &mut row, meta(rows.line, *count), *limit_bytes)
                    else {
                        break;
                    };
                    rows.pass_line(row.at);
                    *count += 1;
                }
            }
            (Rows::Batches(rows), _) if self.has_fast_batches => {
                while !out.is_full() && rows.has_row() {
                    let mut row = BatchCells::new(rows, sources);
                    let Some(()) =
                        out.push_row(table, &mut row, meta(rows.number, *count), *limit_bytes)
                    else {
                        break;
                    };
                    rows.pass_row();
                    *count += 1;
                }
            }
            _ => {}
        }
        *count - before
    }

    fn read_general(&mut self) -> Result<Next, Error> {
        let result = match self.rows.next()? {
            Step::Row(result) => result,
            Step::Idle => return Ok(Next::Idle),
            Step::End => return Ok(Next::End),
        };
        let (row, names) = (self.rows.row(), self.rows.names());
        self.builder.rows += 1;
        Ok(match result.and_then(|()| self.builder.build(row, names)) {
            Ok(()) => Next::Message,
            Err(error) => Next::Bad(error.locate(self.rows.unit(), row.line, names)),
        })
    }

    pub fn has_times(&self) -> bool {
        let has_own =
            |it: &RowBuilder| it.time_column.is_some_and(|column| it.sources[column].is_some());
        self.builder.time.is_some() || self.builder.row_builder.as_ref().is_some_and(has_own)
    }

    #[inline]
    pub fn message(&self) -> &Message {
        &self.builder.message
    }

    /// What a message's `line` counts: lines, or rows.
    pub fn unit(&self) -> &'static str {
        self.rows.unit()
    }

    /// How many rows there are, if the file says.
    pub fn total(&self) -> Option<u64> {
        if let Rows::Batches(rows) = &self.rows { rows.total } else { None }
    }

    /// Whether the last row is of CSV and has no line end, so that it could have been cut short.
    #[inline]
    pub fn is_row_open(&self) -> bool {
        let Rows::Text(rows) = &self.rows else { return false };
        !matches!(rows.raw().last(), Some(b'\n' | b'\r')) && rows.separator().is_some()
    }

    /// The last row as it was written, with no line end. A row of Parquet or Arrow is given as JSON.
    pub fn raw_row(&self) -> Cow<'_, [u8]> {
        self.rows.raw()
    }

    /// The header as it was written. It is empty if there is none.
    pub fn raw_header(&self) -> &[u8] {
        without_line_end(&self.header)
    }

    /// Warnings about the rows so far: lines left out, numbers rounded, and a table's absent columns.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Rows::Text(rows) = &self.rows {
            notes.extend(rows.left_out.notes());
        }
        if let Some(rows) = &self.builder.row_builder {
            let (absent, table) = (Vec::from_iter(rows.absent()).join(", "), rows.table.name());
            if !absent.is_empty() {
                notes.push(format!(
                    "these columns of table {table:?} are absent, and so null: {absent}"
                ));
            }
        }
        if let Some((count, line)) = self.builder.converter.rounded {
            notes.push(format!(
                "a float cannot hold every digit of {count} of the numbers, which are rounded; the \
                 first is on {} {line}, and --types could make its column text",
                self.unit()
            ));
        }
        notes
    }
}
