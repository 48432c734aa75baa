//! A message from a row: its topic, id, time and fields.

use foldhash::HashMap;
use tp_proto::fields::{Value, Writer};
use tp_proto::subject::{MAX_SUBJECT_BYTES, Subject};
use tp_proto::template::{push_text, push_value};
use tp_proto::time::Timestamp;

use crate::convert::{Converter, Typed};
use crate::error::{Fault, show};
use crate::export::HEADING;
use crate::plain::{Found, Plain};
use crate::rows::{Cell, Form, Row};
use crate::schema::{Column, find, list, time_columns};
use crate::{Error, Message, Options, Schema, Table, Template, cell};

/// As many as a stream has watermarks.
const MAX_TOPICS: usize = tp_proto::admin::MAX_WATERMARKS;

const EXPORTED_TIME: usize = 1;
const EXPORTED_TOPIC: usize = 2;

pub(crate) struct Maker {
    pub converter: Converter,
    /// Each column of the topic, and the text before it.
    holes: Vec<(String, usize)>,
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

impl Maker {
    pub fn new(
        table: &Table,
        schema: Schema,
        options: &Options,
        limit_bytes: usize,
    ) -> Result<Self, Error> {
        let names: Vec<_> = schema.columns.iter().map(|it| it.name.clone()).collect();
        let is_export = table.is_export();
        let exported = Template {
            holes: vec![(String::new(), HEADING[EXPORTED_TOPIC].into())],
            tail: String::new(),
        };
        let Some(Template { holes, tail }) =
            options.topic.clone().or(is_export.then_some(exported))
        else {
            let advice = "give the topic, as in --topic 'TRADE.{sym}'";
            return Err(Error::Usage(format!("{advice}; {}", list(&names))));
        };
        // JSON with no sound row has no columns, and no message to make.
        let has_columns = !names.is_empty();
        let hole = |(before, name): (String, String)| Ok((before, find(&names, &name, "--topic")?));
        let holes =
            holes.into_iter().filter(|_| has_columns).map(hole).collect::<Result<_, Error>>()?;
        let time =
            options.time_field.as_ref().filter(|_| has_columns).map(|it| time_columns(&names, it));
        let id = options
            .id_field
            .as_ref()
            .filter(|_| has_columns)
            .map(|it| find(&names, it, "--id-field"));
        Ok(Self {
            converter: Converter { schema, rounded: None },
            holes,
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

    /// Gives the row's length, unless there is anything about it to decide.
    #[inline]
    pub fn make_plain(&mut self, plain: &mut Plain, input: &[u8]) -> Option<usize> {
        let Message { topic, time, payload, .. } = &mut self.message;
        let length = plain.read(input, payload).filter(|_| payload.len() <= self.limit_bytes)?;
        topic.clear();
        for (before, column) in &self.holes {
            topic.push_str(before);
            match &plain.found[*column] {
                Found::Text(text) => push_text(topic, str::from_utf8(&input[text.clone()]).ok()?),
                Found::Int(value) => _ = push_value(topic, &Value::Int(*value)),
                _ => return None,
            }
        }
        topic.push_str(&self.tail);
        (topic.len() <= MAX_SUBJECT_BYTES).then_some(())?;
        *time = match self.time.map(|(column, of_day)| (&plain.found[column], of_day)) {
            None => None,
            Some((Found::Time(time), None)) => Some(*time),
            Some(_) => return None,
        };
        self.message.id = match self.id.map(|column| (column, &plain.found[column])) {
            None => self.rows + 1,
            Some((column, Found::Int(id))) => self.admit(column, u64::try_from(*id).ok()?).ok()?,
            Some(_) => return None,
        };
        Some(length)
    }

    pub fn make(&mut self, row: &Row, names: &[String]) -> Result<(), Fault> {
        let columns = &mut self.converter.schema.columns;
        if columns.is_empty() && !names.is_empty() {
            return Err(Fault::new(
                "none of the first rows could be read, so the columns are unknown",
            ));
        }
        for name in names.iter().skip(columns.len()) {
            columns.push(Column { name: name.clone(), kind: None, is_declared: false });
        }
        (self.message.line, self.message.time) = (row.line, None);
        self.make_payload(row, names)?;
        self.make_topic(row)?;
        if let (Some(columns), None) = (self.time, self.message.time) {
            self.message.time = Some(self.read_time(row, columns)?);
        }
        self.message.id = self.id.map_or(Ok(self.rows), |column| self.read_id(row.cell(column)))?;
        Ok(())
    }

    /// Also takes the header's time, if it comes by on the way.
    fn make_payload(&mut self, row: &Row, names: &[String]) -> Result<(), Fault> {
        let Message { payload, time, .. } = &mut self.message;
        let others = self.other_column.map(|it| row.cell(it)).filter(|it| it.form != Form::Null);
        let others = match others.map(|it| (it.column, cell::nested(it.text, 0))) {
            None => Default::default(),
            Some((_, Ok(Value::Fields(fields)))) => fields,
            Some((column, _)) => return Err(Fault::at(column, "it is not a JSON object")),
        };
        let first = if self.is_export { HEADING.len() } else { 0 };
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
            // JSON has made text of any time, in the one spelling that an export has.
            let time = value.as_str().and_then(|text| {
                let (time, _) = self.converter.schema.clock.read(text, false).ok()?;
                (time.to_string() == text).then_some(Value::Timestamp(time))
            });
            out.value(time.as_ref().unwrap_or(value)).map_err(Fault::new)?;
        }
        if payload.len() > self.limit_bytes {
            return Err(Fault::new(format_args!(
                "its message of {} bytes is over the stream's limit of {}; raise maxMessageSize \
                 in ems.yaml",
                payload.len(),
                self.limit_bytes
            )));
        }
        Ok(())
    }

    fn make_topic(&mut self, row: &Row) -> Result<(), Fault> {
        let topic = &mut self.message.topic;
        topic.clear();
        for (before, column) in &self.holes {
            topic.push_str(before);
            let cell = filled(row.cell(*column), "the topic")?;
            // A value is spelled in one way, however the table spelled it.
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
        let column = self.holes.last().map(|(_, column)| *column);
        Subject::check(topic.as_bytes()).map_err(|error| Fault { column, ..Fault::new(error) })
    }

    fn read_time(
        &self,
        row: &Row,
        (column, of_day): (usize, Option<usize>),
    ) -> Result<Timestamp, Fault> {
        let cell = filled(row.cell(column), "--time-field")?;
        let Some(of_day) = of_day else { return self.converter.time(cell, true) };
        // kdb+ writes a time of day as a span of no days.
        let of_day = filled(row.cell(of_day), "--time-field")?.text;
        let text = format!("{} {}", cell.text, of_day.strip_prefix("0D").unwrap_or(of_day));
        self.converter.time(Cell { text: &text, ..cell }, true)
    }

    fn read_id(&mut self, cell: Cell<'_>) -> Result<u64, Fault> {
        let number = self.converter.number(filled(cell, "--id-field")?, true)?;
        let id = number.and_then(|it| u64::try_from(it.whole()?).ok()).ok_or_else(|| {
            let cause = "is no id; --id-field needs whole numbers from 0 to 2^64 - 1";
            Fault::at(cell.column, format_args!("{} {cause}", show(cell.text)))
        })?;
        self.admit(cell.column, id)
    }

    fn admit(&mut self, column: usize, id: u64) -> Result<u64, Fault> {
        let Some(highest) = &mut self.highest else { return Ok(id) };
        let topic = if self.per_topic { &*self.message.topic } else { "" };
        if let Some(last) = highest.get_mut(topic) {
            if id <= *last {
                let advice = if self.per_topic {
                    ""
                } else {
                    ", or pass --per-topic if they count per topic"
                };
                let cause = format!(
                    "id {id} does not rise above {last}; sort the rows by their ids{advice}"
                );
                return Err(Fault::at(column, cause));
            }
            *last = id;
        } else if highest.len() < MAX_TOPICS {
            highest.insert(topic.into(), id);
        } else {
            return Err(Fault::new(format_args!("--per-topic allows at most {MAX_TOPICS} topics")));
        }
        Ok(id)
    }
}

#[inline]
fn filled<'a>(cell: Cell<'a>, user: &str) -> Result<Cell<'a>, Fault> {
    if cell.form == Form::Null || cell.text.is_empty() {
        return Err(Fault::at(cell.column, format_args!("it is empty, and {user} needs a value")));
    }
    Ok(cell)
}
