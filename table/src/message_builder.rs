//! Builds a message from a table's row: its topic, id, time, and encoded fields or row.

use foldhash::HashMap;
use tp_proto::fields::{Name, Value, Writer};
use tp_proto::subject::{MAX_SUBJECT_BYTES, Subject};
use tp_proto::table::RowWriter;
use tp_proto::template::{push_cell, push_text, push_value};
use tp_proto::time::Timestamp;

use crate::convert::{Converter, Typed};
use crate::error::RowError;
use crate::export::HEADER_COLUMNS;
use crate::fast_path::FastPath;
use crate::row_builder::RowBuilder;
use crate::rows::{Cell, CellForm, Row};
use crate::schema::{Column, find, list, time_columns, type_in};
use crate::{Error, Options, Schema, TableFile, Template, cell};

/// This equals the most watermarks that a stream can have.
const MAX_TOPICS: usize = tp_proto::admin::MAX_WATERMARKS;

const EXPORTED_TIME: usize = 1;
const EXPORTED_TOPIC: usize = 2;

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
    /// The columns' names, for the fast path.
    names: Vec<Name>,
    /// Each column in the topic template, with the literal text before it.
    placeholders: Vec<(String, usize)>,
    tail: String,
    pub time: Option<(usize, Option<usize>)>,
    pub id: Option<usize>,
    is_export: bool,
    other_column: Option<usize>,
    /// If ids must rise, the highest so far: for each topic, or under the empty one for all.
    highest: Option<HashMap<String, u64>>,
    per_topic: bool,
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
        let is_export = table.is_export();
        let exported = Template {
            holes: vec![(String::new(), HEADER_COLUMNS[EXPORTED_TOPIC].into())],
            tail: String::new(),
        };
        let from_table =
            options.table.as_ref().map(|_| Template { holes: Vec::new(), tail: String::new() });
        let Some(Template { holes, tail }) =
            options.topic.clone().or(is_export.then_some(exported)).or(from_table)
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
        let time = time.map(|it| time_columns(&names, it));
        let id = id.map(|it| find(&names, it, "--id-field"));
        let (time, id) =
            (time.transpose()?.or(is_export.then_some((EXPORTED_TIME, None))), id.transpose()?);
        let exported = (0..HEADER_COLUMNS.len()).filter(|_| is_export).chain(table.other_column());
        let header = exported
            .chain(time.into_iter().flat_map(|it| [it.0].into_iter().chain(it.1)))
            .chain(id);
        let mut row_builder = options.table.clone().map(|it| RowBuilder::new(it, header.collect()));
        // In JSON, a stray key spoils only the rows that have it.
        let fault = row_builder.as_mut().and_then(|it| it.add_columns(&names));
        if let Some(fault) = fault.filter(|_| table.separator().is_some()) {
            return Err(Error::Usage(fault));
        }
        Ok(Self {
            converter: Converter { schema, rounded: None },
            row_builder,
            names: names.iter().map(|it| Name::new(it)).collect(),
            placeholders,
            tail,
            time,
            highest: (options.dedup && id.is_some()).then(HashMap::default),
            id,
            is_export,
            other_column: table.other_column(),
            per_topic: options.per_topic,
            limit_bytes,
            rows: 0,
            message: Message::default(),
        })
    }

    /// Builds the message by the fast path, and returns the row's length. `None` means that the row
    /// needs [`Self::build`].
    #[inline]
    pub fn build_fast(&mut self, fast_path: &mut FastPath, input: &[u8]) -> Option<usize> {
        let length = fast_path.read(input)?;
        if let Some(rows) = &mut self.row_builder {
            rows.write_fast(fast_path, input)?;
            self.message.take_row(&mut rows.writer);
        } else {
            self.build_fields_fast(fast_path, input)?;
        }
        let Message { topic, time, payload, .. } = &mut self.message;
        (topic.len() <= MAX_SUBJECT_BYTES && payload.len() <= self.limit_bytes).then_some(())?;
        if let (Some((column, of_day)), None) = (self.time, &time) {
            *time =
                Some(fast_path.cell(column, input)?.as_timestamp().filter(|_| of_day.is_none())?);
        }
        self.message.id = match self.id {
            None => self.rows + 1,
            Some(column) => {
                self.check_id_rises(column, fast_path.cell(column, input)?.as_u64()?).ok()?
            }
        };
        Some(length)
    }

    #[inline]
    fn build_fields_fast(&mut self, fast_path: &FastPath, input: &[u8]) -> Option<()> {
        let Message { topic, time, payload, .. } = &mut self.message;
        let columns = &self.converter.schema.columns;
        let cell = |index: usize| {
            let cell = fast_path.cell(index, input)?;
            columns[index].exact.as_ref().map_or(Some(cell), |kind| kind.convert(cell))
        };
        payload.clear();
        let mut out = Writer::new(payload, self.names.len());
        for (index, name) in self.names.iter().enumerate() {
            out.name(name);
            cell(index)?.write(&mut out).ok()?;
        }
        topic.clear();
        for (before, column) in &self.placeholders {
            topic.push_str(before);
            push_cell(topic, cell(*column)?).then_some(())?;
        }
        topic.push_str(&self.tail);
        *time = None;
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
            self.build_payload(row, names)?;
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
            self.message.time = Some(self.read_time(row, columns)?);
        }
        self.message.id = self.id.map_or(Ok(self.rows), |column| self.read_id(row.cell(column)))?;
        Ok(())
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
        let first = if self.is_export { HEADER_COLUMNS.len() } else { 0 };
        let count = row.spans.len() - first - usize::from(self.other_column.is_some());
        payload.clear();
        let mut out = Writer::new(payload, count + others.len());
        for cell in row.cells().skip(first).take(count) {
            let typed = self.converter.convert(cell, row.line)?;
            if let Typed::Other(Value::Timestamp(value)) = typed
                && self.time == Some((cell.column, None))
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
            // A value has one form in a topic, however the table wrote it.
            let rounded = self.converter.rounded;
            let typed = self.converter.convert(cell, row.line)?;
            self.converter.rounded = rounded;
            match typed {
                Typed::Text(whole) if self.is_export && *column == EXPORTED_TOPIC => {
                    topic.push_str(whole)
                }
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

    fn read_time(
        &self,
        row: &Row,
        (column, of_day): (usize, Option<usize>),
    ) -> Result<Timestamp, RowError> {
        let cell = non_empty(row.cell(column), "--time-field")?;
        let Some(of_day) = of_day else { return self.converter.time(cell, true) };
        // kdb+ writes a time of day as a span of no days.
        let of_day = non_empty(row.cell(of_day), "--time-field")?.text;
        let text = format!("{} {}", cell.text, of_day.strip_prefix("0D").unwrap_or(of_day));
        self.converter.time(Cell { text: &text, ..cell }, true)
    }

    fn read_id(&mut self, cell: Cell<'_>) -> Result<u64, RowError> {
        let number = self.converter.number(non_empty(cell, "--id-field")?, true)?;
        let id = number.and_then(|it| u64::try_from(it.whole()?).ok()).ok_or_else(|| {
            cell.error("is no id; --id-field needs whole numbers from 0 to 2^64 - 1")
        })?;
        self.check_id_rises(cell.column, id)
    }

    #[inline]
    fn check_id_rises(&mut self, column: usize, id: u64) -> Result<u64, RowError> {
        let Some(highest) = &mut self.highest else { return Ok(id) };
        let topic = if self.per_topic { &*self.message.topic } else { "" };
        if let Some(last) = highest.get_mut(topic) {
            if id <= *last {
                let mut cause =
                    format!("id {id} does not rise above {last}; sort the rows by their ids");
                if !self.per_topic {
                    cause += ", or pass --per-topic if they count per topic";
                }
                return Err(RowError::at(column, cause));
            }
            *last = id;
        } else if highest.len() < MAX_TOPICS {
            highest.insert(topic.into(), id);
        } else {
            return Err(RowError::new(format!("--per-topic allows at most {MAX_TOPICS} topics")));
        }
        Ok(id)
    }
}

fn non_empty<'a>(cell: Cell<'a>, user: &str) -> Result<Cell<'a>, RowError> {
    if cell.form == CellForm::Null || cell.text.is_empty() {
        return Err(RowError::at(cell.column, format!("it is empty, and {user} needs a value")));
    }
    Ok(cell)
}
