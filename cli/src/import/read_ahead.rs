//! Reads and converts the rows of `tpo import` on a background thread, and passes the messages to
//! the publishing task in chunks.

use std::ops::Range;

use anyhow::Context;
use tokio::sync::mpsc;
use tp_client::Timestamp;

use super::origin::Fingerprint;
use super::rows::{Rows, Step};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 4;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: u64,
    pub id: u64,
    pub time: Option<Timestamp>,
    pub topic: &'a str,
    pub payload: &'a [u8],
}

struct Entry {
    line: u64,
    id: u64,
    time: Option<Timestamp>,
    topic: Range<usize>,
    payload: Range<usize>,
}

#[derive(Default)]
pub struct Chunk {
    entries: Vec<Entry>,
    topics: String,
    payloads: Vec<u8>,
    /// Only the first chunk has a fingerprint.
    pub fingerprint: Option<Fingerprint>,
    /// How many messages there have been, to the end of this chunk.
    pub count: u64,
    /// Warnings about the rows so far.
    pub notes: Vec<String>,
    /// The last chunk says how the table ended.
    pub end: Option<anyhow::Result<()>>,
}

impl Chunk {
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.entries.iter().map(|Entry { line, id, time, topic, payload }| Row {
            line: *line,
            id: *id,
            time: *time,
            topic: &self.topics[topic.clone()],
            payload: &self.payloads[payload.clone()],
        })
    }

    fn read(rows: &mut Rows) -> Self {
        let (entries, payloads) =
            (Vec::with_capacity(4096), Vec::with_capacity(CHUNK_BYTES + 4096));
        let mut chunk = Self { entries, payloads, ..Self::default() };
        while chunk.end.is_none() && chunk.payloads.len() + chunk.topics.len() < CHUNK_BYTES {
            match rows.next() {
                Ok(Step::Message) => chunk.add(rows),
                Ok(Step::Idle) if chunk.entries.is_empty() => {}
                Ok(Step::Idle) => break,
                ended => chunk.end = Some(ended.map(drop)),
            }
        }
        Self { count: rows.good, notes: rows.notes(), ..chunk }
    }

    fn add(&mut self, rows: &Rows) {
        let message @ tp_table::Message { line, topic, id, time, payload } =
            rows.messages.message();
        if rows.good == 1 {
            self.fingerprint = Some(Fingerprint::new(message, rows.messages.raw_row()));
        }
        self.entries.push(Entry {
            line: *line,
            id: *id,
            time: *time,
            topic: self.topics.len()..self.topics.len() + topic.len(),
            payload: self.payloads.len()..self.payloads.len() + payload.len(),
        });
        self.topics.push_str(topic);
        self.payloads.extend_from_slice(payload);
    }
}

pub fn spawn(mut rows: Rows) -> anyhow::Result<mpsc::Receiver<Chunk>> {
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let read = move || {
        loop {
            let chunk = Chunk::read(&mut rows);
            let is_last = chunk.end.is_some();
            if sender.blocking_send(chunk).is_err() || is_last {
                return;
            }
        }
    };
    std::thread::Builder::new().spawn(read).context("cannot start reading the table")?;
    Ok(chunks)
}
