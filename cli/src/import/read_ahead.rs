//! Reads and converts the rows of `tpo import` on a background thread, and passes the messages to
//! the publishing task in chunks.

use anyhow::Context;
use tokio::sync::mpsc;
use tp_client::{Table, Timestamp};
use tp_proto::packed::{Packed, PackedMessage, RowMeta};
use tp_proto::utf8;

use super::origin::Fingerprint;
use super::rows::{Rows, Step};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub line: u64,
    pub id: u64,
    pub time: Option<Timestamp>,
    pub topic: &'a str,
    pub payload: &'a [u8],
}

#[derive(Default)]
pub struct Chunk {
    pub messages: Packed,
    /// If the messages are rows, the table of each run of them, after the index at which that ends.
    pub tables: Vec<(usize, Table)>,
    /// Only the first chunk has a fingerprint.
    pub fingerprint: Option<Fingerprint>,
    /// The index of a row whose line has no end.
    pub open_row: Option<usize>,
    /// How many messages there have been, to the end of this chunk.
    pub count: u64,
    /// Warnings about the rows so far.
    pub notes: Vec<String>,
    /// The last chunk says how the table ended.
    pub end: Option<anyhow::Result<()>>,
}

impl Chunk {
    pub fn row(&self, index: usize) -> Option<Row<'_>> {
        let PackedMessage { topic, payload, meta } = self.messages.get(index)?;
        let (RowMeta { line, id, time }, topic) = (meta, utf8::text(topic)?);
        Some(Row { line, id: id?, time, topic, payload })
    }

    /// The table of the message at `index`, and where its run ends.
    pub fn run_at(&self, index: usize) -> (Option<&Table>, usize) {
        let run = self.tables.get(self.tables.partition_point(|it| it.0 <= index));
        run.map_or((None, self.messages.len()), |it| (Some(&it.1), it.0))
    }

    pub fn read(rows: &mut Rows, table: Option<&Table>, messages: Packed) -> Self {
        let mut chunk = Self { messages, ..Self::default() };
        while chunk.end.is_none() && !chunk.messages.is_full() {
            match rows.next() {
                Ok(Step::Message) => chunk.add(rows),
                Ok(Step::Idle) if chunk.messages.is_empty() => {}
                Ok(Step::Idle) => break,
                ended => chunk.end = Some(ended.map(drop)),
            }
        }
        chunk.tables.extend(table.map(|it| (chunk.messages.len(), it.clone())));
        Self { count: rows.good, notes: rows.notes(), ..chunk }
    }

    /// Adds the row that was just read, and any usual ones after it.
    fn add(&mut self, rows: &mut Rows) {
        let tp_table::import::Message { line, topic, id, time, payload } = rows.messages.message();
        self.messages.push(topic, payload, RowMeta { line: *line, id: Some(*id), time: *time });
        if rows.messages.is_row_open() {
            self.open_row = Some(self.messages.len() - 1);
        }
        if rows.good == 1 {
            let first = self.messages.get(0);
            self.fingerprint = first.map(|it| Fingerprint::new(it, &rows.messages.raw_row()));
        }
        rows.good += rows.messages.read_usual(&mut self.messages);
    }
}

pub struct Chunks {
    pub receiver: mpsc::Receiver<Chunk>,
    spent: mpsc::Sender<Packed>,
}

impl Chunks {
    /// Lets a later chunk have this one's memory.
    pub fn reuse(&self, mut messages: Packed) {
        messages.clear();
        let _ = self.spent.try_send(messages);
    }
}

/// `read` is given empty memory, and fills it with the next chunk.
pub fn spawn(
    ahead: usize,
    mut read: impl FnMut(Packed) -> Chunk + Send + 'static,
) -> anyhow::Result<Chunks> {
    let (sender, receiver) = mpsc::channel(ahead);
    let (spent, mut spare) = mpsc::channel(ahead);
    let read = move || {
        loop {
            let chunk = read(spare.try_recv().unwrap_or_default());
            let is_last = chunk.end.is_some();
            if sender.blocking_send(chunk).is_err() || is_last {
                return;
            }
        }
    };
    std::thread::Builder::new().spawn(read).context("cannot start reading the table")?;
    Ok(Chunks { receiver, spent })
}
