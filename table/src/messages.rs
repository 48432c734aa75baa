//! Iterates over a table's rows as messages. It tries the fast path for each row, and falls back to
//! the general parser.

use tp_proto::packed::{Label, Packed};
use tp_proto::table::{Column, ColumnType};

use crate::csv_cells::CsvCells;
use crate::fast_path::FastPath;
use crate::message_builder::{Message, MessageBuilder};
use crate::row_builder::RowBuilder;
use crate::rows::{RowReader, Step, Syntax};
use crate::{BadRow, Error, Options, Schema, TableFile};

pub enum Next {
    /// The next message is in [`Messages::message`].
    Message,
    Bad(BadRow),
    /// The source has no data yet.
    Idle,
    End,
}

pub struct Messages {
    rows: RowReader,
    header: Vec<u8>,
    builder: MessageBuilder,
    fast_path: Option<FastPath>,
}

impl Messages {
    /// A payload over `limit_bytes` makes its row bad.
    pub fn new(
        table: TableFile,
        schema: Schema,
        options: &Options,
        limit_bytes: usize,
    ) -> Result<Self, Error> {
        let fast_path = match &table.rows.syntax {
            Syntax::Delimited(it) if it.dialect.allows_fast_path() && !table.is_export() => {
                FastPath::new(&schema, it.dialect.separator)
            }
            _ => None,
        };
        let builder = MessageBuilder::new(&table, schema, options, limit_bytes)?;
        Ok(Self { rows: table.rows, header: table.header, builder, fast_path })
    }

    pub fn read(&mut self) -> Result<Next, Error> {
        let (builder, input) = (&mut self.builder, self.rows.unread());
        let Some(length) = self.fast_path.as_mut().and_then(|it| builder.build_fast(it, input))
        else {
            return self.read_general();
        };
        builder.rows += 1;
        builder.message.line = self.rows.pass_line(length);
        Ok(Next::Message)
    }

    /// Adds the next rows, for as long as they are usual rows of a table that have their numbers as
    /// ids, and there is room. Returns how many.
    pub fn read_usual(&mut self, out: &mut Packed) -> u64 {
        let Self { rows, builder, fast_path: Some(fast_path), .. } = self else { return 0 };
        let Some(RowBuilder { table, sources, .. }) = &builder.row_builder else { return 0 };
        let is_in_order = sources.iter().flatten().copied().eq(0..fast_path.width());
        if !is_in_order || builder.time.is_some() || builder.id.is_some() {
            return 0;
        }
        let before = builder.rows;
        while !out.is_full() {
            let label = Label { line: rows.line, id: Some(builder.rows + 1), time: None };
            let mut row = CsvCells::new(fast_path, sources, rows.unread());
            let Some(()) = out.push_row(table, &mut row, label, builder.limit_bytes) else { break };
            rows.pass_line(row.at);
            builder.rows += 1;
        }
        builder.rows - before
    }

    fn read_general(&mut self) -> Result<Next, Error> {
        let result = match self.rows.next()? {
            Step::Row(result) => result,
            Step::Idle => return Ok(Next::Idle),
            Step::End => return Ok(Next::End),
        };
        let RowReader { row, names, .. } = &self.rows;
        self.builder.rows += 1;
        Ok(match result.and_then(|()| self.builder.build(row, names)) {
            Ok(()) => Next::Message,
            Err(error) => Next::Bad(error.locate(row.line, names)),
        })
    }

    pub fn has_times(&self) -> bool {
        let is_time = |it: &Column| it.name() == "time" && *it.kind() == ColumnType::Timestamp;
        let table = self.builder.row_builder.as_ref();
        self.builder.time.is_some()
            || table.is_some_and(|it| it.table.columns().iter().any(is_time))
    }

    #[inline]
    pub fn message(&self) -> &Message {
        &self.builder.message
    }

    /// The last row as it was written, with no line end.
    pub fn raw_row(&self) -> &[u8] {
        without_line_end(self.rows.raw())
    }

    /// The header row as it was written. It is empty if there is none.
    pub fn raw_header(&self) -> &[u8] {
        without_line_end(&self.header)
    }

    /// A warning about the rows so far, if any numbers were rounded or a table's columns are absent.
    pub fn notes(&self) -> Option<String> {
        if let Some(rows) = &self.builder.row_builder {
            let (absent, table) = (Vec::from_iter(rows.absent()).join(", "), rows.table.name());
            let note =
                || format!("these columns of table {table:?} are absent, and so null: {absent}");
            return (!absent.is_empty()).then(note);
        }
        self.builder.converter.rounded.map(|(count, line)| {
            format!(
                "a float cannot hold every digit of {count} of the numbers, which are rounded; the \
                 first is on line {line}, and --types could make its column text"
            )
        })
    }
}

fn without_line_end(raw: &[u8]) -> &[u8] {
    let raw = raw.strip_suffix(b"\n").unwrap_or(raw);
    raw.strip_suffix(b"\r").unwrap_or(raw)
}
