//! How `tpo sub` prints a message.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use tp_client::{Encoding, Fields, Message};

use crate::render::{Json, is_unsafe};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// Position, time, topic and payload, with control characters escaped
    Text,
    /// One object a line, with the whole header
    Json,
    /// The payload's bytes and a newline
    Raw,
}

impl Format {
    pub fn write(self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        match self {
            Self::Text => write_text(out, message)?,
            Self::Json => serde_json::to_writer(&mut *out, &Json(message))?,
            Self::Raw => out.write_all(message.payload())?,
        }
        out.write_all(b"\n")
    }
}

fn fields_of(message: &Message) -> Option<Fields> {
    (message.encoding() == Encoding::FIELDS).then(|| message.fields().ok())?
}

fn write_text(out: &mut impl Write, message: &Message) -> io::Result<()> {
    write!(out, "{} {} {} ", message.position(), message.time(), message.topic())?;
    if let Some(text) = message.text() {
        write_escaped(out, text)
    } else if let Some(fields) = fields_of(message) {
        write_escaped(out, &serde_json::to_string(&Json(&fields))?)
    } else {
        write!(out, "{}", message.payload().escape_ascii())
    }
}

fn write_escaped(out: &mut impl Write, text: &str) -> io::Result<()> {
    let mut written = 0;
    for (at, found) in text.match_indices(is_unsafe) {
        write!(out, "{}{}", &text[written..at], found.escape_default())?;
        written = at + found.len();
    }
    out.write_all(&text.as_bytes()[written..])
}

impl Serialize for Json<'_, Message> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (message, mut object) = (self.0, serializer.serialize_map(None)?);
        object.serialize_entry("position", &message.position().get())?;
        object.serialize_entry("topic", message.topic())?;
        object.serialize_entry("origin", message.origin())?;
        object.serialize_entry("id", &message.id())?;
        object.serialize_entry("time", &format_args!("{}", message.time()))?;
        object.serialize_entry("logged", &format_args!("{}", message.logged()))?;
        if let Some(text) = message.text() {
            object.serialize_entry("payload", text)?;
        } else if let Some(fields) = fields_of(message) {
            object.serialize_entry("payload", &Json(&fields))?;
        } else {
            if message.encoding() != Encoding::RAW {
                object.serialize_entry("encoding", &message.encoding().0)?;
            }
            object.serialize_entry("payloadBase64", &Json(message.payload()))?;
        }
        object.end()
    }
}
