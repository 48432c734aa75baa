//! Formats a message from a stream or the bus as text, JSON, raw bytes or CSV, for `--format`.

use std::io::{self, BufWriter, StdoutLock, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use tp_client::{Encoding, Fields, Message, bus};
use tp_table::{Exporter, MessageHeader};

use crate::failure::{Usage, note};
use crate::render::{Json, write_escaped};

const OUTPUT_BYTES: usize = 256 << 10;

pub fn buffered_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(OUTPUT_BYTES, io::stdout().lock())
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// Any position, then time, subject and payload, with control characters escaped
    Text,
    /// One object a line, with the whole header
    Json,
    /// The payload's bytes and a newline
    Raw,
    /// A table, with a column for each field
    Csv,
}

/// The options that say how messages are printed.
#[derive(clap::Args)]
pub struct FormatArgs {
    /// How to print each message
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// The fields that csv has columns for [default: those of the first message]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    columns: Vec<String>,

    /// In csv, leave text bare that a spreadsheet would run as a formula
    #[arg(long)]
    no_escape: bool,
}

impl FormatArgs {
    pub fn formatter(&self) -> Result<Formatter, Usage> {
        if !matches!(self.format, Format::Csv) && (self.no_escape || !self.columns.is_empty()) {
            return Err(Usage::new("--columns and --no-escape need --format csv"));
        }
        let csv = Exporter::new(self.columns.clone(), !self.no_escape);
        Ok(Formatter { format: self.format, csv })
    }
}

pub struct Formatter {
    format: Format,
    csv: Exporter,
}

impl From<Format> for Formatter {
    fn from(format: Format) -> Self {
        Self { format, csv: Exporter::new(Vec::new(), true) }
    }
}

impl Formatter {
    pub fn write(&mut self, out: &mut impl Write, message: &impl Printable) -> io::Result<()> {
        match self.format {
            Format::Text => write_text(out, message)?,
            Format::Json => serde_json::to_writer(&mut *out, &Object(message))?,
            Format::Raw => out.write_all(message.payload())?,
            Format::Csv => {
                let notes = self.csv.write(out, &message.header(), &as_fields(message))?;
                notes.into_iter().for_each(note_on_csv);
                return Ok(());
            }
        }
        out.write_all(b"\n")
    }

    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        if matches!(self.format, Format::Csv) {
            self.csv.finish(out)?.into_iter().for_each(note_on_csv);
        }
        Ok(())
    }
}

fn note_on_csv(text: String) {
    note(format_args!("csv: {text}"));
}

/// A payload that is not typed fields becomes one field, named as in the JSON format.
fn as_fields(message: &impl Printable) -> Fields {
    fields_of(message).unwrap_or_else(|| match text_of(message) {
        Some(text) => Fields::new().with("payload", text),
        None => Fields::new().with("payloadBase64", message.payload()),
    })
}

/// A message from a stream or from the bus, whose headers differ.
pub trait Printable {
    fn encoding(&self) -> Encoding;
    fn payload(&self) -> &[u8];
    fn header(&self) -> MessageHeader<'_>;
    fn serialize_header<M: SerializeMap>(&self, object: &mut M) -> Result<(), M::Error>;
}

impl Printable for Message {
    fn encoding(&self) -> Encoding {
        self.encoding()
    }

    fn payload(&self) -> &[u8] {
        self.payload()
    }

    fn header(&self) -> MessageHeader<'_> {
        let position = Some(self.position().get());
        MessageHeader { position, time: self.time(), topic: self.topic() }
    }

    fn serialize_header<M: SerializeMap>(&self, object: &mut M) -> Result<(), M::Error> {
        object.serialize_entry("position", &self.position().get())?;
        object.serialize_entry("topic", self.topic())?;
        object.serialize_entry("origin", self.origin())?;
        object.serialize_entry("id", &self.id())?;
        object.serialize_entry("time", &format_args!("{}", self.time()))?;
        object.serialize_entry("logged", &format_args!("{}", self.logged()))
    }
}

impl Printable for bus::Message {
    fn encoding(&self) -> Encoding {
        self.encoding()
    }

    fn payload(&self) -> &[u8] {
        self.payload()
    }

    fn header(&self) -> MessageHeader<'_> {
        MessageHeader { position: None, time: self.time(), topic: self.subject() }
    }

    fn serialize_header<M: SerializeMap>(&self, object: &mut M) -> Result<(), M::Error> {
        object.serialize_entry("subject", self.subject())?;
        object.serialize_entry("origin", self.origin())?;
        object.serialize_entry("id", &self.id())?;
        object.serialize_entry("time", &format_args!("{}", self.time()))?;
        self.reply_subject().map_or(Ok(()), |reply| object.serialize_entry("replySubject", &reply))
    }
}

fn text_of(message: &impl Printable) -> Option<&str> {
    (message.encoding() == Encoding::TEXT).then(|| str::from_utf8(message.payload()).ok())?
}

fn fields_of(message: &impl Printable) -> Option<Fields> {
    (message.encoding() == Encoding::FIELDS).then(|| Fields::decode(message.payload()).ok())?
}

fn write_text(out: &mut impl Write, message: &impl Printable) -> io::Result<()> {
    let MessageHeader { position, time, topic } = message.header();
    position.map_or(Ok(()), |position| write!(out, "{position} "))?;
    write!(out, "{time} {topic} ")?;
    if let Some(text) = text_of(message) {
        write_escaped(out, text)
    } else if let Some(fields) = fields_of(message) {
        write_escaped(out, &serde_json::to_string(&Json(&fields))?)
    } else {
        write!(out, "{}", message.payload().escape_ascii())
    }
}

struct Object<'a, M>(&'a M);

impl<M: Printable> Serialize for Object<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (message, mut object) = (self.0, serializer.serialize_map(None)?);
        message.serialize_header(&mut object)?;
        if let Some(text) = text_of(message) {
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
