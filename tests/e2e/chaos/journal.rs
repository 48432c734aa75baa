//! The files in which clients record their history, one entry to a line, so that it outlasts them.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::feed::Key;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// All that this publisher sent of the source, up to the id, was acknowledged.
    Acknowledged(Key),
    Message(u64, Key),
    /// What a q subscriber gets, which has no position.
    Row(Key),
    /// The positions of the topics' last values, or 0, when the next message was to be at the first.
    Snapshot(u64, [u64; 3]),
    Gap(u64, u64),
    /// A gap up to this position, which the log still held.
    FalseGap(u64),
    Reset,
    /// The subscriber starts again: from position 1 or, in q, wherever the stream is.
    Rewind,
    /// A subscriber's bookmark.
    Place(String),
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let (kind, rest) = line.split_once(' ').unwrap_or((line, ""));
        let mut words = rest.split_ascii_whitespace();
        let mut number = || words.next()?.parse().ok();
        Some(match kind {
            "ack" => Self::Acknowledged(Key { source: number()?, id: number()? }),
            "at" => Self::Message(number()?, Key { source: number()?, id: number()? }),
            "row" => Self::Row(Key { source: number()?, id: number()? }),
            "snapshot" => Self::Snapshot(number()?, [number()?, number()?, number()?]),
            "gap" => Self::Gap(number()?, number()?),
            "false-gap" => Self::FalseGap(number()?),
            "reset" => Self::Reset,
            "rewind" => Self::Rewind,
            "place" => Self::Place(rest.to_owned()),
            _ => return None,
        })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Acknowledged(Key { source, id }) => write!(f, "ack {source} {id}"),
            Self::Message(position, Key { source, id }) => write!(f, "at {position} {source} {id}"),
            Self::Row(Key { source, id }) => write!(f, "row {source} {id}"),
            Self::Snapshot(next, [a, b, c]) => write!(f, "snapshot {next} {a} {b} {c}"),
            Self::Gap(first, last) => write!(f, "gap {first} {last}"),
            Self::FalseGap(last) => write!(f, "false-gap {last}"),
            Self::Reset => write!(f, "reset"),
            Self::Rewind => write!(f, "rewind"),
            Self::Place(bookmark) => write!(f, "place {bookmark}"),
        }
    }
}

/// The most entries in one append.
pub const MOST: usize = 500;
/// Holds a whole append and a torn one.
const TAIL_BYTES: u64 = 64 << 10;

/// An empty line ends each append, so one that SIGKILL tore can be dropped whole.
pub struct Journal(File);

impl Journal {
    pub fn open(path: &Path) -> Self {
        let file = File::options().create(true).append(true).open(path).unwrap();
        file.set_len(tail(path).0).unwrap();
        Self(file)
    }

    pub fn append(&mut self, entries: &[Entry]) {
        let lines: String = entries.iter().map(|entry| format!("{entry}\n")).collect();
        self.0.write_all((lines + "\n").as_bytes()).unwrap();
    }
}

/// The last entry of the last whole append. The journal may be in use.
pub fn last(path: &Path) -> Option<Entry> {
    tail(path).1
}

fn tail(path: &Path) -> (u64, Option<Entry>) {
    let Ok(mut file) = File::open(path) else { return (0, None) };
    let start = file.metadata().unwrap().len().saturating_sub(TAIL_BYTES);
    let mut text = String::new();
    file.seek(SeekFrom::Start(start)).unwrap();
    file.read_to_string(&mut text).unwrap();
    let Some(end) = text.rfind("\n\n") else { return (0, None) };
    (start + end as u64 + 2, text[..end].lines().next_back().and_then(Entry::parse))
}

pub fn read(path: &Path) -> impl Iterator<Item = Entry> + use<> {
    let lines =
        BufReader::new(File::open(path).unwrap().take(tail(path).0)).lines().map(Result::unwrap);
    lines.filter(|line| !line.is_empty()).map(|line| Entry::parse(&line).expect(&line))
}
