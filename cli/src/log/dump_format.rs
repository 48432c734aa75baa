//! Formats the lines of `tpo log dump` as text or JSON. A log file may hold any bytes, so every
//! line is escaped whole.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};
use tp_log::{Damage, describe};
use tp_proto::batch::{Encoding, Entry};
use tp_proto::position::{Position, StreamId};
use tp_proto::record::{Kind, Record};
use tp_proto::time::Timestamp;
use tp_table::print::Content;

use crate::render;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// Segments, their records and their messages, indented, with control characters escaped
    Text,
    /// One object a line, whose "type" says what it is
    Json,
}

pub enum Line<'a> {
    Segment { file: PathBuf, stream: StreamId, first: Position },
    Record { offset: u32, record: &'a Record },
    Message { position: Position, logged: Timestamp, entry: Entry<'a>, content: Content<'a> },
    Damage(&'a Damage),
    Torn { file: &'a Path, offset: u64, bytes: u64 },
}

impl Format {
    pub fn write(self, out: &mut impl Write, line: &Line<'_>) -> io::Result<()> {
        match self {
            Self::Text => render::write_escaped(out, &line.text())?,
            Self::Json => render::write_escaped_json(out, &line.json().to_string())?,
        }
        writeln!(out)
    }
}

impl Line<'_> {
    fn text(&self) -> String {
        match self {
            Self::Segment { file, stream, first } => {
                format!("segment {} of stream {stream}, from position {first}", file.display())
            }
            Self::Record { offset, record } => {
                format!("  @{offset} {} {}", record.envelope().logged, describe(record))
            }
            Self::Message { position, entry, content, .. } => {
                let payload = match decoded(content) {
                    Some(Json::String(text)) => text,
                    Some(fields) => fields.to_string(),
                    None => entry.payload.escape_ascii().to_string(),
                };
                let [topic, origin] = [entry.topic, entry.origin].map(String::from_utf8_lossy);
                format!("    {position} {} {topic} {origin}#{} {payload}", entry.time, entry.id)
            }
            Self::Damage(damage) => format!("damage: {}", damage.what()),
            Self::Torn { file, offset, bytes } => {
                format!("torn tail: {bytes} bytes at offset {offset} of {}", file.display())
            }
        }
    }

    fn json(&self) -> Json {
        match self {
            Self::Segment { file, stream, first } => json!({
                "type": "segment", "file": file.to_string_lossy(),
                "streamId": stream.to_string(), "position": first.get(),
            }),
            Self::Record { offset, record } => {
                let envelope = record.envelope();
                json!({
                    "type": "record", "offset": offset, "bytes": envelope.record_bytes(),
                    "kind": kind_name(envelope.kind),
                    "position": envelope.position.get(), "next": envelope.next().get(),
                    "logged": envelope.logged.to_string(), "description": describe(record),
                })
            }
            Self::Message { position, logged, entry, content } => {
                let [topic, origin] = [entry.topic, entry.origin].map(String::from_utf8_lossy);
                let mut object = json!({
                    "type": "message", "position": position.get(), "topic": topic,
                    "origin": origin, "id": entry.id,
                    "time": entry.time.to_string(), "logged": logged.to_string(),
                });
                if let Some(payload) = decoded(content) {
                    object["payload"] = payload;
                } else {
                    object["payloadBase64"] = BASE64_STANDARD.encode(entry.payload).into();
                    if entry.encoding != Encoding::RAW {
                        object["encoding"] = entry.encoding.0.into();
                    }
                }
                object
            }
            Self::Damage(damage) => json!({
                "type": "damage", "file": damage.path.to_string_lossy(), "offset": damage.offset,
                "position": damage.from.get(), "next": damage.until.map(Position::get),
                "problem": damage.problem,
            }),
            Self::Torn { file, offset, bytes } => json!({
                "type": "torn", "file": file.to_string_lossy(), "offset": offset, "bytes": bytes,
            }),
        }
    }
}

/// The payload as `tpo sub` gives it in JSON, if it is text or fields.
fn decoded(content: &Content<'_>) -> Option<Json> {
    content.text().map(Json::from).or_else(|| content.object().map(|object| json!(object)))
}

/// Scripts rely on these, so they do not follow the names in the code.
fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Batch => "batch",
        Kind::Snapshot => "snapshot",
        Kind::Change => "change",
        Kind::SyncMark => "mark",
        Kind::End => "end",
        Kind::Roll => "roll",
        Kind::Hole => "hole",
    }
}
