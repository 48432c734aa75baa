//! Writes one table's messages of a day as a Parquet file.

use std::fs::File;
use std::io;

use tp_proto::days::check_archivable;
use tp_proto::table::{Cell, Column, ColumnType, Table};

use super::{ArchivedMessage, InTable, PartFile};
use crate::arrow::{BatchCollector, HeaderPart};
use crate::columnar::{BatchWriter, Container};

/// The columns of the messages that are in no table.
pub(super) const ENCODING: &str = "encoding";
pub(super) const PAYLOAD: &str = "payload";

const BATCH_ROWS: usize = 32_768;
const BATCH_BYTES: usize = 8 << 20;

pub struct TableWriter {
    collector: BatchCollector,
    payload_bytes: usize,
    writer: BatchWriter<File>,
    file: PartFile,
}

impl TableWriter {
    /// With no table, it keeps each payload whole.
    pub fn new(out: File, table: Option<Table>) -> io::Result<Self> {
        let begin = || {
            let mut collector =
                BatchCollector::new(&HeaderPart::IN_FILES, None)?.with_unsigned_ids();
            let whole = [(ENCODING, ColumnType::UInt8), (PAYLOAD, ColumnType::Bytes)];
            let whole = whole.map(|(name, kind)| Column::new(name, kind, None));
            let declared = table.clone().map_or_else(|| Table::new("m", None, whole.into()), Ok)?;
            check_archivable(&declared)?;
            collector.declare(&declared)?;
            Ok::<_, String>((collector.finish()?.schema(), collector))
        };
        let (schema, collector) = begin().map_err(io::Error::other)?;
        let writer = BatchWriter::new(Container::Parquet, out, schema)?;
        Ok(Self { collector, payload_bytes: 0, writer, file: PartFile { table, rows: 0 } })
    }

    #[inline]
    pub fn push(&mut self, message: &ArchivedMessage<'_>) -> io::Result<()> {
        let stored = InTable(message, self.file.table.as_ref());
        let added = match stored.1 {
            Some(_) => self.collector.add(&stored),
            None => {
                let (encoding, payload) = (message.encoding.0.into(), Cell::Bytes(message.payload));
                self.collector.add_cells(&stored, [(ENCODING, encoding), (PAYLOAD, payload)])
            }
        };
        added.map_err(io::Error::other)?;
        self.file.rows += 1;
        self.payload_bytes += message.payload.len() + message.topic.len() + message.origin.len();
        let is_full = self.collector.rows() >= BATCH_ROWS
            || self.payload_bytes.max(self.collector.bytes()) >= BATCH_BYTES;
        if is_full { self.write_batch() } else { Ok(()) }
    }

    fn write_batch(&mut self) -> io::Result<()> {
        self.payload_bytes = 0;
        self.writer.write(&self.collector.finish().map_err(io::Error::other)?)
    }

    /// Ends the file and syncs it. Returns its entry for the manifest, and its size.
    pub fn finish(mut self) -> io::Result<(PartFile, u64)> {
        self.write_batch()?;
        self.writer.finish()?;
        let out = self.writer.out();
        out.sync_all()?;
        Ok((self.file, out.metadata()?.len()))
    }
}
