//! Builds a message from a table's row: its topic, id, time and encoded fields.

use foldhash::HashMap;
use tp_proto::fields::{Value, Writer};
use tp_proto::subject::{MAX_SUBJECT_BYTES, Subject};
use tp_proto::template::{push_text, push_value};
use tp_proto::time::Timestamp;

use crate::convert::{Converter, Typed};
use crate::error::RowError;
use crate::export::HEADER_COLUMNS;
use crate::fast_path::{FastPath, ParsedCell};
use crate::rows::{Cell, CellForm, Row};
use crate::schema::{Column, find, list, time_columns};
use crate::{Error, Options, Schema, Table, Template, cell};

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
    /// Typed fields, encoded.
    pub payload: Vec<u8>,
}

pub(crate) struct MessageBuilder {
    pub converter: Converter,
    /// Each column in the topic template, with the literal text before it.
    placeholders: Vec<(String, usize)>,
    tail: String,
    pub time: Option<(usize, Option<usize>)>,
    id: Option<usize>,
    is_export: bool,
    other_column: Option<usize>,
    /// If ids must rise, the highest so far: for each topic, or under the empty one for all.
    highest: Option<HashMap<String, u64>>,
    per_topic: bool,
    limit_bytes: usize,
    pub rows: u64,
    pub message: Message,
}

impl MessageBuilder {
    pub fn new(
        table: &Table,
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
        let Some(Template { holes, tail }) =
            options.topic.clone().or(is_export.then_some(exported))
        else {
            let advice = "give the topic, as in --topic 'TRADE.{sym}'";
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
        Ok(Self {
            converter: Converter { schema, rounded: None },
            placeholders,
            tail,
            time: time.transpose()?.or(is_export.then_some((EXPORTED_TIME, None))),
            highest: (options.dedup && id.is_some()).then(HashMap::default),
            id: id.transpose()?,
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
        let Message { topic, time, payload, .. } = &mut self.message;
        let length =
            fast_path.read(input, payload).filter(|_| payload.len() <= self.limit_bytes)?;
        topic.clear();
        for (before, column) in &self.placeholders {
            topic.push_str(before);
            match &fast_path.found[*column] {
                ParsedCell::Text(text) => {
                    push_text(topic, str::from_utf8(&input[text.clone()]).ok()?)
                }
                ParsedCell::Int(value) => _ = push_value(topic, &Value::Int(*value)),
                _ => return None,
            }
        }
        topic.push_str(&self.tail);
        (topic.len() <= MAX_SUBJECT_BYTES).then_some(())?;
        *time = match self.time.map(|(column, of_day)| (&fast_path.found[column], of_day)) {
            None => None,
            Some((ParsedCell::Time(time), None)) => Some(*time),
            Some(_) => return None,
        };
        self.message.id = match self.id.map(|column| (column, &fast_path.found[column])) {
            None => self.rows + 1,
            Some((column, ParsedCell::Int(id))) => {
                self.check_id_rises(column, u64::try_from(*id).ok()?).ok()?
            }
            Some(_) => return None,
        };
        Some(length)
    }

    pub fn build(&mut self, row: &Row, names: &[String]) -> Result<(), RowError> {
        let columns = &mut self.converter.schema.columns;
        if columns.is_empty() && !names.is_empty() {
            return Err(RowError::new(
                "none of the first rows could be read, so the columns are unknown",
            ));
        }
        for name in names.iter().skip(columns.len()) {
            columns.push(Column { name: name.clone(), kind: None, is_declared: false });
        }
        (self.message.line, self.message.time) = (row.line, None);
        self.build_payload(row, names)?;
        self.build_topic(row)?;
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
            typed.write(&mut out)?;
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
        if payload.len() > self.limit_bytes {
            return Err(RowError::new(format_args!(
                "its message of {} bytes is over the stream's limit of {}; raise maxMessageSize \
                 in ems.yaml",
                payload.len(),
                self.limit_bytes
            )));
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
