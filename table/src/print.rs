//! Writes a message from a stream or the bus as a line of text, JSON or CSV. Text is escaped, so
//! that a publisher cannot control the reader's terminal.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use tp_proto::batch::Encoding;
use tp_proto::fields::{Fields, Json};
use tp_proto::table::{Cell, Row};
use tp_proto::time::Timestamp;

use crate::any_json::AnyJson;
use crate::{Exporter, MessageHeader};

/// All that is printed of one message.
pub struct MessageView<'a> {
    pub header: MessageHeader<'a>,
    pub origin: &'a str,
    pub id: u64,
    /// Only a stream's message has one.
    pub logged: Option<Timestamp>,
    /// Only a request on the bus has one.
    pub reply_subject: Option<String>,
    pub content: Content<'a>,
}

/// What a message holds.
pub enum Content<'a> {
    Row(Row<'a>),
    Payload(Encoding, &'a [u8]),
}

impl Content<'_> {
    /// The payload, if it is text.
    pub fn text(&self) -> Option<&str> {
        if let Self::Payload(Encoding::TEXT, bytes) = self {
            str::from_utf8(bytes).ok()
        } else {
            None
        }
    }

    /// The payload as a JSON object, if it is fields or a row.
    pub fn object(&self) -> Option<impl Serialize> {
        match self {
            Self::Row(row) => Some(Object::Row(row.clone())),
            _ => self.fields().map(Object::Fields),
        }
    }

    fn fields(&self) -> Option<Fields> {
        if let Self::Payload(Encoding::FIELDS, bytes) = self {
            Fields::decode(bytes).ok()
        } else {
            None
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Row(row) => row.bytes(),
            Self::Payload(_, bytes) => bytes,
        }
    }
}

enum Object<'a> {
    Row(Row<'a>),
    Fields(Fields),
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let row = match self {
            Self::Fields(fields) => return Json(fields).serialize(serializer),
            Self::Row(row) => row,
        };
        let mut object = serializer.serialize_map(None)?;
        for (column, cell) in row.table().columns().iter().zip(row.cells()) {
            match cell {
                Cell::Text(text) => object.serialize_entry(column.name(), text)?,
                Cell::Any(_) => {
                    object.serialize_entry(column.name(), &AnyJson(&cell.to_value()))?
                }
                _ => object.serialize_entry(column.name(), &Json(&cell.to_value()))?,
            }
        }
        object.end()
    }
}

impl MessageView<'_> {
    pub fn write_text(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let MessageHeader { position, time, topic } = self.header;
        position.map_or(Ok(()), |position| write!(out, "{position} "))?;
        write!(out, "{time} {topic} ")?;
        if let Some(text) = self.content.text() {
            write_escaped(out, text)?;
        } else if let Some(object) = self.content.object() {
            write_escaped(out, &serde_json::to_string(&object)?)?;
        } else {
            write!(out, "{}", self.content.bytes().escape_ascii())?;
        }
        out.write_all(b"\n")
    }

    pub fn write_json(&self, out: &mut Vec<u8>) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }

    /// Returns any warnings. A payload that is not typed fields becomes one field, named as in JSON.
    pub fn write_csv(&self, out: &mut Vec<u8>, csv: &mut Exporter) -> io::Result<Vec<String>> {
        if let Content::Row(row) = &self.content {
            return csv.write_row(out, &self.header, row);
        }
        let fields = self.content.fields().unwrap_or_else(|| match self.content.text() {
            Some(text) => Fields::new().with("payload", text),
            None => Fields::new().with("payloadBase64", self.content.bytes()),
        });
        csv.write(out, &self.header, &fields)
    }
}

impl Serialize for MessageView<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let MessageHeader { position, time, topic } = self.header;
        let mut object = serializer.serialize_map(None)?;
        position.map_or(Ok(()), |position| object.serialize_entry("position", &position))?;
        object.serialize_entry(if position.is_some() { "topic" } else { "subject" }, topic)?;
        object.serialize_entry("origin", self.origin)?;
        object.serialize_entry("id", &self.id)?;
        object.serialize_entry("time", &format_args!("{time}"))?;
        if let Some(logged) = self.logged {
            object.serialize_entry("logged", &format_args!("{logged}"))?;
        }
        if let Some(reply) = &self.reply_subject {
            object.serialize_entry("replySubject", reply)?;
        }
        if let Some(text) = self.content.text() {
            object.serialize_entry("payload", text)?;
        } else if let Some(fields) = self.content.object() {
            object.serialize_entry("payload", &fields)?;
        } else if let Content::Payload(encoding, bytes) = self.content {
            if encoding != Encoding::RAW {
                object.serialize_entry("encoding", &encoding.0)?;
            }
            object.serialize_entry("payloadBase64", &Json(bytes))?;
        }
        object.end()
    }
}

/// Whether a character could move the cursor, command the terminal or reorder the line.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn write_escaped(out: &mut impl Write, text: &str) -> io::Result<()> {
    write_safely(out, text, |out, c| write!(out, "{}", c.escape_default()))
}

/// As [`write_escaped`], for text that is JSON and must stay so.
pub fn write_escaped_json(out: &mut impl Write, text: &str) -> io::Result<()> {
    write_safely(out, text, |out, c| write!(out, "\\u{:04x}", u32::from(c)))
}

fn write_safely<W: Write>(
    out: &mut W,
    text: &str,
    escape: impl Fn(&mut W, char) -> io::Result<()>,
) -> io::Result<()> {
    let mut written = 0;
    for (at, found) in text.char_indices().filter(|&(_, c)| is_unsafe(c)) {
        out.write_all(&text.as_bytes()[written..at])?;
        escape(out, found)?;
        written = at + found.len_utf8();
    }
    out.write_all(&text.as_bytes()[written..])
}
