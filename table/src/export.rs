//! Writes messages as CSV that can be imported again as the same fields.
//!
//! The columns are the message header, then the chosen fields. If none were chosen, they are the
//! first message's fields and a last column for any others. Text is quoted wherever it could be
//! mistaken for null or another type. An import recognises the header columns, and then treats
//! quoted cells as text.

use std::cell::OnceCell;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use tp_proto::fields::{Fields, Json, Value};
use tp_proto::table::{Cell, Column, Row};
use tp_proto::time::Timestamp;

use crate::cell::{looks_typed, quote};
use crate::{any_json, escape};

pub(crate) const HEADER_COLUMNS: [&str; 3] = ["_position", "_time", "_topic"];
pub(crate) const OTHER: &str = "_other";

/// The parts of a message's header that are exported.
pub struct MessageHeader<'a> {
    /// A bus message has no position.
    pub position: Option<u64>,
    pub time: Timestamp,
    pub topic: &'a str,
}

#[derive(Default)]
pub struct Exporter {
    names: Vec<String>,
    /// Each column's index, once the header row is written.
    indexes: Option<HashMap<String, usize>>,
    is_chosen: bool,
    has_escapes: bool,
    /// The first field that had no column, and how many messages have had one.
    others: Option<(String, u64)>,
    /// Whether a list, nested fields or bytes have been written, whose type a cell cannot show.
    has_flattened: bool,
    /// The first text that was given an apostrophe, and whether the user has been told.
    escaped: OnceCell<String>,
    has_told_of_escapes: bool,
}

impl Exporter {
    /// With no `columns`, the first message gives them.
    pub fn new(columns: Vec<String>, has_escapes: bool) -> Self {
        Self { is_chosen: !columns.is_empty(), names: columns, has_escapes, ..Self::default() }
    }

    /// Writes one row, and returns any warnings for the user.
    pub fn write(
        &mut self,
        out: &mut impl Write,
        header: &MessageHeader<'_>,
        fields: &Fields,
    ) -> io::Result<Vec<String>> {
        self.write_fields(out, header, fields, false)
    }

    /// The same for a row, whose table gives the type of each cell back.
    pub fn write_row(
        &mut self,
        out: &mut impl Write,
        header: &MessageHeader<'_>,
        row: &Row<'_>,
    ) -> io::Result<Vec<String>> {
        let field = |(column, cell): (&Column, Cell<'_>)| match (column.name().to_owned(), cell) {
            (name, Cell::Any(_)) => (name, any_json::to_text(&cell.to_value()).into()),
            (name, _) => (name, cell.to_value()),
        };
        let fields = row.table().columns().iter().zip(row.cells()).map(field).collect();
        self.write_fields(out, header, &fields, true)
    }

    fn write_fields(
        &mut self,
        out: &mut impl Write,
        header: &MessageHeader<'_>,
        fields: &Fields,
        is_row: bool,
    ) -> io::Result<Vec<String>> {
        self.begin(out, fields)?;
        let (mut cells, mut others, mut notes) =
            (vec![None; self.names.len()], Vec::new(), Vec::new());
        for (name, value) in fields.iter() {
            match self.indexes.as_ref().and_then(|it| it.get(name)) {
                Some(&index) if cells[index].is_none() => cells[index] = Some(value),
                _ => others.push((name.to_owned(), value.clone())),
            }
        }
        header.position.map_or(Ok(()), |position| write!(out, "{position}"))?;
        write!(out, ",{},", header.time)?;
        self.write_text(out, header.topic)?;
        for (name, value) in self.names.iter().zip(cells) {
            out.write_all(b",")?;
            let value = value.unwrap_or(&Value::Null);
            self.write_value(out, value)?;
            if matches!(value, Value::List(_) | Value::Fields(_) | Value::Bytes(_))
                && !self.has_flattened
                && !is_row
            {
                self.has_flattened = true;
                notes.push(format!(
                    "lists and nested fields are written as JSON, which `tpo import --types \
                     NAME=json` reads back, and bytes as base64; the first is in {}",
                    quote(name)
                ));
            }
        }
        if let Some((name, _)) = others.first() {
            let (name, count) = self.others.get_or_insert_with(|| (quote(name), 0));
            *count += 1;
            if *count == 1 {
                let fate = describe_others(self.is_chosen);
                notes.push(format!("the field {name} has no column; such fields {fate}"));
            }
        }
        if !self.is_chosen {
            out.write_all(b",")?;
            if !others.is_empty() {
                self.write_value(out, &Value::Fields(others.into_iter().collect()))?;
            }
        }
        if let (Some(text), false) = (self.escaped.get(), self.has_told_of_escapes) {
            self.has_told_of_escapes = true;
            notes.push(format!(
                "an apostrophe is put before text that a spreadsheet could run, such as {text}; \
                 `tpo import` removes it, and --no-escape leaves it out"
            ));
        }
        out.write_all(b"\n").map(|()| notes)
    }

    /// Writes the header row if there was no message, and returns any final warning.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<Option<String>> {
        self.begin(out, &Fields::new())?;
        Ok(self.others.as_ref().map(|(name, count)| {
            let messages = if *count == 1 { "message" } else { "messages" };
            let fate = describe_others(self.is_chosen);
            format!("{count} {messages} had other fields, such as {name}, which {fate}")
        }))
    }

    fn begin(&mut self, out: &mut impl Write, first: &Fields) -> io::Result<()> {
        if self.indexes.is_some() {
            return Ok(());
        }
        let mut wanted = std::mem::take(&mut self.names);
        if !self.is_chosen {
            // A name that would not read back as itself is left to the last column.
            let is_simple = |it: &&str| {
                !it.is_empty() && it.trim() == *it && *it != OTHER && !HEADER_COLUMNS.contains(it)
            };
            wanted.extend(first.iter().map(|(name, _)| name).filter(is_simple).map(String::from));
        }
        let mut indexes = HashMap::default();
        wanted.retain(|name| {
            !indexes.contains_key(name) && indexes.insert(name.clone(), indexes.len()).is_none()
        });
        (self.names, self.indexes) = (wanted, Some(indexes));
        out.write_all(HEADER_COLUMNS.join(",").as_bytes())?;
        for name in self.names.iter().map(String::as_str).chain((!self.is_chosen).then_some(OTHER))
        {
            out.write_all(b",")?;
            self.write_text(out, name)?;
        }
        out.write_all(b"\n")
    }

    fn write_value(&self, out: &mut impl Write, value: &Value) -> io::Result<()> {
        match value {
            Value::Null => Ok(()),
            Value::Bool(value) => write!(out, "{value}"),
            Value::Int(value) => write!(out, "{value}"),
            Value::UInt(value) => write!(out, "{value}"),
            // This form always has a point or an exponent, so it stays a float.
            Value::Float(value) => write!(out, "{value:?}"),
            Value::Timestamp(value) => write!(out, "{value}"),
            Value::Decimal(value) => write!(out, "{value}"),
            Value::Date(value) => write!(out, "{value}"),
            Value::Timespan(value) => write!(out, "{value}"),
            Value::Uuid(value) => write!(out, "{value}"),
            Value::Text(text) => self.write_text(out, text),
            Value::Bytes(bytes) => self.write_text(out, &BASE64_STANDARD.encode(bytes)),
            _ => self.write_text(out, &serde_json::to_string(&Json(value))?),
        }
    }

    fn write_text(&self, out: &mut impl Write, text: &str) -> io::Result<()> {
        let mark = if self.has_escapes && escape::is_needed(text) { "'" } else { "" };
        if !mark.is_empty() {
            self.escaped.get_or_init(|| quote(text));
        }
        // A spreadsheet may split at any of the usual separators.
        let needs_quotes = text.is_empty()
            || text.trim().len() < text.len()
            || text.contains([',', ';', '\t', '|', '"', '\r', '\n'])
            || (mark.is_empty() && looks_typed(text));
        match needs_quotes {
            true => write!(out, "\"{mark}{}\"", text.replace('"', "\"\"")),
            false => write!(out, "{mark}{text}"),
        }
    }
}

fn describe_others(is_chosen: bool) -> &'static str {
    match is_chosen {
        true => "are left out, as --columns asks",
        false => "are in the column _other, as JSON; --columns chooses the columns",
    }
}
