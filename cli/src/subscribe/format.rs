//! How `tpo sub` prints a message.

use std::io::{self, Write};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Serialize, SerializeMap, Serializer};
use tp_client::{Encoding, Fields, Message, Value};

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

/// Whether a character could move the cursor, command the terminal or reorder the line.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn write_escaped(out: &mut impl Write, text: &str) -> io::Result<()> {
    let mut written = 0;
    for (at, found) in text.match_indices(is_unsafe) {
        write!(out, "{}{}", &text[written..at], found.escape_default())?;
        written = at + found.len();
    }
    out.write_all(&text.as_bytes()[written..])
}

/// The JSON form of something.
struct Json<'a, T: ?Sized>(&'a T);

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

impl Serialize for Json<'_, [u8]> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &BASE64_STANDARD))
    }
}

impl Serialize for Json<'_, Fields> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, Json(value))))
    }
}

impl Serialize for Json<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(value) => serializer.serialize_bool(*value),
            Value::Int(value) => serializer.serialize_i64(*value),
            Value::UInt(value) => serializer.serialize_u64(*value),
            Value::Float(value) if value.is_finite() => serializer.serialize_f64(*value),
            // JSON has no such numbers, and null would hide which it was.
            Value::Float(value) => serializer.collect_str(value),
            Value::Text(value) => serializer.serialize_str(value),
            Value::Bytes(value) => Json(value.as_slice()).serialize(serializer),
            Value::Timestamp(value) => serializer.collect_str(value),
            Value::List(values) => serializer.collect_seq(values.iter().map(Json)),
            Value::Fields(fields) => Json(fields).serialize(serializer),
            _ => serializer.serialize_none(),
        }
    }
}
