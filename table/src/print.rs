//! Writes a message from a stream or the bus as a line of text, JSON or CSV. Text is escaped, so
//! that a publisher cannot control the reader's terminal.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use tp_proto::batch::Encoding;
use tp_proto::fields::{Fields, Json};
use tp_proto::time::Timestamp;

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
    pub encoding: Encoding,
    pub payload: &'a [u8],
}

impl MessageView<'_> {
    pub fn write_text(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let MessageHeader { position, time, topic } = self.header;
        position.map_or(Ok(()), |position| write!(out, "{position} "))?;
        write!(out, "{time} {topic} ")?;
        if let Some(text) = self.text() {
            write_escaped(out, text)?;
        } else if let Some(fields) = self.fields() {
            write_escaped(out, &serde_json::to_string(&Json(&fields))?)?;
        } else {
            write!(out, "{}", self.payload.escape_ascii())?;
        }
        out.write_all(b"\n")
    }

    pub fn write_json(&self, out: &mut Vec<u8>) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }

    /// Returns any warnings. A payload that is not typed fields becomes one field, named as in JSON.
    pub fn write_csv(&self, out: &mut Vec<u8>, csv: &mut Exporter) -> io::Result<Vec<String>> {
        let fields = self.fields().unwrap_or_else(|| match self.text() {
            Some(text) => Fields::new().with("payload", text),
            None => Fields::new().with("payloadBase64", self.payload),
        });
        csv.write(out, &self.header, &fields)
    }

    fn text(&self) -> Option<&str> {
        (self.encoding == Encoding::TEXT).then(|| str::from_utf8(self.payload).ok())?
    }

    fn fields(&self) -> Option<Fields> {
        (self.encoding == Encoding::FIELDS).then(|| Fields::decode(self.payload).ok())?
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
        if let Some(text) = self.text() {
            object.serialize_entry("payload", text)?;
        } else if let Some(fields) = self.fields() {
            object.serialize_entry("payload", &Json(&fields))?;
        } else {
            if self.encoding != Encoding::RAW {
                object.serialize_entry("encoding", &self.encoding.0)?;
            }
            object.serialize_entry("payloadBase64", &Json(self.payload))?;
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
