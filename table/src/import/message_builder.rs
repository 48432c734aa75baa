//! Builds a message from a table's row: its topic, id, time, and encoded fields or row.

use tp_proto::calendar::NANOS_PER_DAY;
use tp_proto::fields::{Name, Value, Writer};
use tp_proto::subject::{MAX_SUBJECT_BYTES, Subject};
use tp_proto::table::{self, ColumnType, RowWriter};
use tp_proto::template::{push_cell, push_text, push_value};
use tp_proto::time::Timestamp;

use super::convert::{Converter, Typed};
use super::error::RowError;
use super::header::{RisingIds, TimeColumns, id_of, non_empty};
use super::names::{column_of, find, list, type_in};
use super::row_builder::RowBuilder;
use super::rows::{Cell, CellForm, Row};
use super::schema::Column;
use super::{Error, Options, Schema, TableFile, Template};
use crate::arrow::HeaderPart;
use crate::cell;

#[derive(Debug, Default)]
pub struct Message {
    pub line: u64,
    pub topic: String,
    /// From the id field, or else the row's number. Bad rows count, and empty ones do not.
    pub id: u64,
    pub time: Option<Timestamp>,
    /// Typed fields, or a row if the options name a table.
    pub payload: Vec<u8>,
}

impl Message {
    #[inline]
    fn take_row(&mut self, writer: &mut RowWriter) {
        std::mem::swap(&mut self.topic, &mut writer.topic);
        std::mem::swap(&mut self.payload, &mut writer.bytes);
        self.time = writer.time;
    }
}

pub(crate) struct MessageBuilder {
    pub converter: Converter,
    pub row_builder: Option<RowBuilder>,
    /// The columns that are fields, with their names, for the fast path.
    fields: Vec<(usize, Name)>,
    /// Each column in the topic template, with the literal text before it.
    placeholders: Vec<(String, usize)>,
    tail: String,
    pub time: Option<TimeColumns>,
    pub id: Option<usize>,
    /// An export's columns that are no fields. One holds the whole topic, and one the other fields.
    export_columns: Vec<usize>,
    topic_column: Option<usize>,
    other_column: Option<usize>,
    ids: Option<RisingIds>,
    pub limit_bytes: usize,
    pub rows: u64,
    pub message: Message,
}

impl MessageBuilder {
    pub fn new(
        table: &TableFile,
        schema: Schema,
        options: &Options,
        limit_bytes: usize,
    ) -> Result<Self, Error> {
        let names: Vec<_> = schema.columns.iter().map(|it| it.name.clone()).collect();
        let export_columns = table.export_columns();
        let exported = |part: HeaderPart| {
            export_columns.iter().copied().find(|it| names[*it] == part.column())
        };
        let template = |holes| Template { holes, tail: String::new() };
        let topic_column = exported(HeaderPart::Topic);
        let from_export = topic_column.map(|it| template(vec![(String::new(), names[it].clone())]));
        let from_table = options.table.as_ref().map(|_| template(Vec::new()));
        let Some(Template { holes, tail }) = options.topic.clone().or(from_export).or(from_table)
        else {
            let advice = "give the topic, as in --topic 'TRADE.{sym}', or a --table";
            return Err(Error::Usage(format!("{advice}; {}", list(&names))));
        };
        // JSON with no valid row has no columns, and no message to build.
        let has_columns = !names.is_empty();
        let resolve =
            |(before, name): (String, String)| Ok((before, find(&names, &name, "--topic")?));
        let placeholders =
            holes.into_iter().filter(|_| has_columns).map(resolve).collect::<Result<_, Error>>()?;
        let [time, id] =
            [&options.time_field, &options.id_field].map(|it| it.as_ref().filter(|_| has_columns));
        let time = time.map(|it| TimeColumns::find(&names, it)).transpose()?;
        let time = time
            .or(exported(HeaderPart::Time).or(time_of_day(&names, options)).map(TimeColumns::one));
        let id = id.map(|it| find(&names, it, "--id-field")).transpose()?;
        let header = export_columns
            .iter()
            .copied()
            .chain(time.into_iter().flat_map(TimeColumns::all))
            .chain(id);
        let mut row_builder = options
            .table
            .clone()
            .map(|it| RowBuilder::new(it, header.collect(), time, renaming(table)));
        // In JSON, a stray key spoils only the rows that have it.
        let fault = row_builder.as_mut().and_then(|it| it.add_columns(&names));
        if let Some(fault) = fault.filter(|_| !table.is_json()) {
            return Err(Error::Usage(fault));
        }
        let fields = schema.columns.iter().enumerate().filter(|it| it.1.is_field);
        Ok(Self {
            fields: fields.map(|(index, it)| (index, Name::new(&it.name))).collect(),
            converter: Converter { schema, rounded: None },
            row_builder,
            placeholders,
            tail,
            time,
            id,
            export_columns,
            topic_column,
            other_column: table.other_column(),
            ids: options.dedup.then(|| RisingIds::new(options.per_topic)),
            limit_bytes,
            rows: 0,
            message: Message::default(),
        })
    }

    /// Builds the message from cells that need no parsing. `None` means that the row needs
    /// [`Self::build`].
    #[inline]
    pub fn build_fast<'a>(
        &mut self,
        cell: impl Fn(usize) -> Option<table::Cell<'a>>,
    ) -> Option<()> {
        let converter = &self.converter;
        let adopted = |column| converter.adopt(column, cell(column)?);
        let cell = |column| converter.fit(column, cell(column)?);
        let time = match self.time {
            Some(TimeColumns { of_day: Some(_), .. }) => return None,
            Some(TimeColumns { first, .. }) => Some(match cell(first)? {
                table::Cell::Timespan(span)
                    if span.as_nanos() >= 0 && span.as_nanos() < NANOS_PER_DAY =>
                {
                    converter.schema.time_parser.after_midnight(span.as_nanos(), None).ok()?
                }
                other => other.as_timestamp()?,
            }),
            None => None,
        };
        let message = &mut self.message;
        if let Some(rows) = &mut self.row_builder {
            rows.write_fast(&adopted, time)?;
            message.take_row(&mut rows.writer);
            message.time = message.time.or(time);
        } else {
            let Message { topic, payload, .. } = message;
            payload.clear();
            let mut out = Writer::new(payload, self.fields.len());
            for (column, name) in &self.fields {
                out.name(name);
                cell(*column)?.write(&mut out).ok()?;
            }
            topic.clear();
            for (before, column) in &self.placeholders {
                topic.push_str(before);
                if Some(*column) == self.topic_column {
                    topic.push_str(
                        cell(*column)?
                            .as_str()
                            .filter(|it| Subject::check(it.as_bytes()).is_ok())?,
                    );
                } else {
                    push_cell(topic, cell(*column)?).then_some(())?;
                }
            }
            topic.push_str(&self.tail);
            message.time = time;
        }
        (message.topic.len() <= MAX_SUBJECT_BYTES && message.payload.len() <= self.limit_bytes)
            .then_some(())?;
        message.id = self.id.map_or(Some(self.rows + 1), |column| cell(column)?.as_u64())?;
        if let Some((ids, column)) = self.ids.as_mut().zip(self.id) {
            ids.add(&message.topic, column, message.id).ok()?;
        }
        Some(())
    }

    pub fn build(&mut self, row: &Row, names: &[String]) -> Result<(), RowError> {
        let columns = &mut self.converter.schema.columns;
        if columns.is_empty() && !names.is_empty() {
            return Err(RowError::new(
                "none of the first rows could be read, so the columns are unknown",
            ));
        }
        for name in names.iter().skip(columns.len()) {
            let given = self.row_builder.as_ref().and_then(|it| type_in(&it.table, name));
            columns.push(Column::new(name, given));
        }
        (self.message.line, self.message.time) = (row.line, None);
        if let Some(rows) = &mut self.row_builder {
            if let Some(others) =
                self.other_column.map(|it| row.cell(it)).filter(|it| it.form != CellForm::Null)
            {
                return Err(
                    others.error("has fields that are in no column; export them with --columns")
                );
            }
            rows.write(&mut self.converter, row, names)?;
            self.message.take_row(&mut rows.writer);
            Subject::check(self.message.topic.as_bytes()).map_err(RowError::new)?;
        } else {
            if let Err(error) = self.build_payload(row, names) {
                return Err(self.check_given(row).err().unwrap_or(error));
            }
            self.build_topic(row)?;
        }
        if self.message.payload.len() > self.limit_bytes {
            return Err(RowError::new(format_args!(
                "its message of {} bytes is over the stream's limit of {}; raise maxMessageSize \
                 in ems.yaml",
                self.message.payload.len(),
                self.limit_bytes
            )));
        }
        if let (Some(columns), None) = (self.time, self.message.time) {
            self.message.time = Some(columns.read(row, &self.converter.schema.time_parser)?);
        }
        self.message.id = self.id.map_or(Ok(self.rows), |column| self.read_id(row.cell(column)))?;
        let add = |(ids, column): (&mut RisingIds, _)| {
            ids.add(&self.message.topic, column, self.message.id)
        };
        self.ids.as_mut().zip(self.id).map_or(Ok(()), add)
    }

    /// Checks what the flags ask of a row. One that fails had no say in the inferred types, so this
    /// is its real fault, and not that it does not fit them.
    #[cold]
    fn check_given(&mut self, row: &Row) -> Result<(), RowError> {
        let rounded = self.converter.rounded;
        for cell in row.cells() {
            if self.converter.schema.columns[cell.column].is_declared {
                self.converter.convert(cell, row.line)?;
                self.converter.rounded = rounded;
            }
        }
        self.build_topic(row)?;
        self.time.map(|it| it.read(row, &self.converter.schema.time_parser)).transpose()?;
        let Some(column) = self.id else { return Ok(()) };
        let id = self.read_id(row.cell(column))?;
        self.ids.as_ref().map_or(Ok(()), |it| it.check(&self.message.topic, column, id))
    }

    /// Also sets the message's time, if it converts the time column.
    fn build_payload(&mut self, row: &Row, names: &[String]) -> Result<(), RowError> {
        let Message { payload, time, .. } = &mut self.message;
        let others =
            self.other_column.map(|it| row.cell(it)).filter(|it| it.form != CellForm::Null);
        let others = match others.map(|it| (it.column, cell::nested(it.text, 0))) {
            None => Default::default(),
            Some((_, Ok(Value::Fields(fields)))) => fields,
            Some((column, _)) => return Err(RowError::at(column, "it is not a JSON object")),
        };
        let fields = row.fields().filter(|it| !self.export_columns.contains(&it.column));
        payload.clear();
        let mut out = Writer::new(payload, fields.clone().count() + others.len());
        for cell in fields {
            let typed = self.converter.convert(cell, row.line)?;
            if let Typed::Other(Value::Timestamp(value)) = typed
                && self.time == Some(TimeColumns::one(cell.column))
            {
                *time = Some(value);
            }
            out.text(&names[cell.column]);
            typed.cell().write(&mut out).map_err(RowError::new)?;
        }
        for (name, value) in others.iter() {
            out.text(name);
            // An export writes a time in JSON as text in one fixed format, so convert that back.
            let time = value.as_str().and_then(|text| {
                let (time, _) = self.converter.schema.time_parser.read(text, false).ok()?;
                (time.to_string() == text).then_some(Value::Timestamp(time))
            });
            out.value(time.as_ref().unwrap_or(value)).map_err(RowError::new)?;
        }
        Ok(())
    }

    fn build_topic(&mut self, row: &Row) -> Result<(), RowError> {
        let topic = &mut self.message.topic;
        topic.clear();
        for (before, column) in &self.placeholders {
            topic.push_str(before);
            let cell = non_empty(row.cell(*column), "the topic")?;
            if !self.converter.schema.columns[*column].is_declared {
                push_text(topic, cell.text);
                continue;
            }
            // A value of a given type has one form in a topic, however the table wrote it.
            let rounded = self.converter.rounded;
            let typed = self.converter.convert(cell, row.line)?;
            self.converter.rounded = rounded;
            match typed {
                Typed::Text(whole) if Some(*column) == self.topic_column => topic.push_str(whole),
                Typed::Text(text) => push_text(topic, text),
                Typed::Other(value) if push_value(topic, &value) => {}
                Typed::Other(_) => push_text(topic, cell.text),
            }
        }
        topic.push_str(&self.tail);
        let column = self.placeholders.last().map(|(_, column)| *column);
        Subject::check(topic.as_bytes())
            .map_err(|error| RowError { column, ..RowError::new(error) })
    }

    fn read_id(&self, cell: Cell<'_>) -> Result<u64, RowError> {
        let number = self.converter.number(non_empty(cell, "--id-field")?, true)?;
        id_of(number).ok_or_else(|| {
            cell.error("is no id; --id-field needs whole numbers from 0 to 2^64 - 1")
        })
    }
}

/// With `--date`, a table's `time` column of timespans gives the header's time, as a q feed's does.
fn time_of_day(names: &[String], options: &Options) -> Option<usize> {
    let table = options.table.as_ref().filter(|_| options.date.is_some())?;
    let column =
        table.index_of("time").filter(|it| *table.columns()[*it].kind() == ColumnType::Timespan)?;
    names.iter().position(|it| column_of(table, it) == Some(column))
}

fn renaming(table: &TableFile) -> String {
    match table.header_line {
        _ if table.is_json() => "choose the fields with --columns NAME=PATH,… or --row PATH".into(),
        Some(line) => format!("rename the file's with --header-line {line} and --columns"),
        None => "rename the file's with --columns".into(),
    }
}
