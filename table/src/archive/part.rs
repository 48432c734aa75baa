//! Defines a part's manifest, and where its files go.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tp_proto::calendar::Date;
use tp_proto::days::{EpochSpan, History};
use tp_proto::position::{Epoch, Position, StreamId};
use tp_proto::table::{Column, Table};
use tp_proto::time::Timestamp;

/// The folder of the messages that are in no table. No table's name begins as it does.
pub const MESSAGES: &str = "_messages";

/// The folder of the manifests and of work in progress. Query tools pass over a name with a dot.
pub const STATE_FOLDER: &str = ".tpo";

const VERSION: u32 = 1;

/// One table's file of a part.
#[derive(Clone, Debug, PartialEq)]
pub struct PartFile {
    /// `None` for the messages that are in no table.
    pub table: Option<Table>,
    pub rows: u64,
}

impl PartFile {
    pub fn folder(&self) -> &str {
        self.table.as_ref().map_or(MESSAGES, Table::name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub date: Date,
    pub stream: StreamId,
    /// Which messages it has, in order. There is at least one span.
    pub spans: Vec<EpochSpan>,
    /// The positions among those that a repair of the log has lost.
    pub holes: Vec<Range<Position>>,
    /// The range of their header times.
    pub earliest: Timestamp,
    pub latest: Timestamp,
    pub files: Vec<PartFile>,
}

/// All that a manifest of any version is sure to have.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// A part as JSON. Ids are in hex and times are text, since many readers of JSON would round them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    version: u32,
    date: String,
    stream_id: String,
    spans: Vec<ManifestSpan>,
    holes: Vec<ManifestHole>,
    earliest: Timestamp,
    latest: Timestamp,
    files: Vec<ManifestFile>,
}

#[derive(Serialize, Deserialize)]
struct ManifestSpan {
    epoch: String,
    first: u64,
    last: u64,
}

#[derive(Serialize, Deserialize)]
struct ManifestHole {
    first: u64,
    last: u64,
}

#[derive(Serialize, Deserialize)]
struct ManifestFile {
    table: String,
    rows: u64,
    topic: Option<String>,
    columns: Vec<ManifestColumn>,
}

#[derive(Serialize, Deserialize)]
struct ManifestColumn {
    name: String,
    #[serde(rename = "type")]
    kind: String,
}

impl Part {
    /// No message is in two parts, so its first one names it.
    pub fn name(&self) -> String {
        let first = |it: &EpochSpan| format!("{:020}-{}", it.positions.start.get(), it.epoch);
        self.spans.first().map(first).unwrap_or_default()
    }

    pub fn manifest_path(&self, root: &Path) -> PathBuf {
        root.join(STATE_FOLDER).join(format!("{}.json", self.name()))
    }

    pub fn file_path(&self, root: &Path, file: &PartFile) -> PathBuf {
        root.join(format!("{}/date={}/{}.parquet", file.folder(), self.date, self.name()))
    }

    /// The positions at which it has the messages of this history.
    pub fn shared(&self, history: &History) -> impl Iterator<Item = Range<Position>> {
        self.spans.iter().flat_map(|span| history.shared(self.stream, span))
    }

    pub fn encode(&self) -> String {
        let span = |it: &EpochSpan| ManifestSpan {
            epoch: it.epoch.to_string(),
            first: it.positions.start.get(),
            last: it.positions.end.before(),
        };
        let hole =
            |it: &Range<Position>| ManifestHole { first: it.start.get(), last: it.end.before() };
        let column = |it: &Column| ManifestColumn {
            name: it.name().to_owned(),
            kind: it.kind().to_string(),
        };
        let file = |it: &PartFile| ManifestFile {
            table: it.folder().to_owned(),
            rows: it.rows,
            topic: it.table.as_ref().map(|table| table.topic().to_owned()),
            columns: it.table.iter().flat_map(Table::columns).map(column).collect(),
        };
        let manifest = Manifest {
            version: VERSION,
            date: self.date.to_string(),
            stream_id: self.stream.to_string(),
            spans: self.spans.iter().map(span).collect(),
            holes: self.holes.iter().map(hole).collect(),
            earliest: self.earliest,
            latest: self.latest,
            files: self.files.iter().map(file).collect(),
        };
        serde_json::to_string(&manifest).unwrap_or_default() + "\n"
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let Versioned { version } =
            serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if version > VERSION {
            return Err(format!("it has version {version}, so upgrade tpo"));
        }
        let it: Manifest = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        let id = |hex: &str| u64::from_str_radix(hex, 16).ok();
        let range = |first, last| Some(Position::new(first)?..Position::new(last)?.plus(1));
        let span = |it: &ManifestSpan| {
            Some(EpochSpan { epoch: Epoch(id(&it.epoch)?), positions: range(it.first, it.last)? })
        };
        let file = |it: &ManifestFile| {
            let column =
                |it: &ManifestColumn| Some(Column::new(&it.name, it.kind.parse().ok()?, None));
            let columns = it.columns.iter().map(column).collect::<Option<_>>()?;
            let table =
                (it.table != MESSAGES).then(|| Table::new(&it.table, it.topic.as_deref(), columns));
            Some(PartFile { table: table.transpose().ok()?, rows: it.rows })
        };
        let part = || {
            Some(Self {
                date: it.date.parse().ok()?,
                stream: StreamId(id(&it.stream_id)?),
                spans: it.spans.iter().map(span).collect::<Option<_>>()?,
                holes: it.holes.iter().map(|it| range(it.first, it.last)).collect::<Option<_>>()?,
                earliest: it.earliest,
                latest: it.latest,
                files: it.files.iter().map(file).collect::<Option<_>>()?,
            })
        };
        part().filter(|it| !it.spans.is_empty()).ok_or_else(|| "a value is out of range".to_owned())
    }

    /// Reads the manifests of the archive at `root`, in order of date and then of position.
    pub fn list(root: &Path) -> io::Result<Vec<Self>> {
        let mut parts = Vec::new();
        for entry in fs::read_dir(root.join(STATE_FOLDER))? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == "json") {
                parts.push(Self::decode(&fs::read(&path)?).map_err(|why| {
                    io::Error::other(format!("{} is no manifest: {why}", path.display()))
                })?);
            }
        }
        parts.sort_by_cached_key(|part| (part.date, part.name()));
        Ok(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_asks_for_an_upgrade_whatever_its_shape() {
        let refusal = Part::decode(br#"{"version":2,"spans":"otherwise"}"#).unwrap_err();
        assert_eq!(refusal, "it has version 2, so upgrade tpo");
    }
}
