//! Writes the messages that `tpo sub --format parquet` or `arrow` gets, a record batch at a time.

use std::io::{self, Write};

use anyhow::anyhow;
use tp_client::{Message, Table};
use tp_table::arrow::{BatchCollector, HeaderPart};
use tp_table::columnar::{BatchWriter, Container};

/// The first batch settles the columns, so it takes as many messages as memory allows.
const BATCH_ROWS: usize = 65_536;
const BATCH_BYTES: usize = 128 << 20;

pub struct ColumnarExport {
    container: Container,
    collector: BatchCollector,
    /// It is made with the first batch.
    writer: Option<BatchWriter<Vec<u8>>>,
    /// After a failure the output gets no ending, so that it cannot pass for complete.
    has_failed: bool,
}

impl ColumnarExport {
    pub fn new(container: Container, columns: &[String]) -> Result<Self, String> {
        let chosen = Some(columns).filter(|it| !it.is_empty());
        let collector = BatchCollector::new(&HeaderPart::IN_FILES, chosen)?.with_unsigned_ids();
        Ok(Self { container, collector, writer: None, has_failed: false })
    }

    /// Gives it a table's columns, even if no row comes.
    pub fn declare(&mut self, table: &Table) -> anyhow::Result<()> {
        self.collector.declare(table).map(drop).map_err(|why| anyhow!(why))
    }

    pub fn write(&mut self, out: &mut impl Write, message: &Message) -> io::Result<()> {
        let added = self.collector.add(message);
        added.map_err(|why| self.fail(why.replace("`fields`", "--columns")))?;
        let is_full = self.collector.bytes() >= BATCH_BYTES
            || (self.writer.is_some() && self.collector.rows() >= BATCH_ROWS);
        if is_full { self.write_batch(out) } else { Ok(()) }
    }

    /// An Arrow stream is read as it comes, whereas Parquet can be read only once it has ended.
    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        let is_due = self.container == Container::ArrowStream && self.collector.rows() > 0;
        if is_due && !self.has_failed { self.write_batch(out) } else { Ok(()) }
    }

    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.has_failed {
            return Ok(());
        }
        self.write_batch(out)?;
        self.writer.iter_mut().try_for_each(|it| it.finish().and_then(|()| out.write_all(it.out())))
    }

    fn write_batch(&mut self, out: &mut impl Write) -> io::Result<()> {
        let batch = self.collector.finish().map_err(|why| self.fail(why))?;
        if let Some(name) = self.writer.as_ref().and_then(|it| it.misfit(&batch)) {
            return Err(self.fail(format!(
                "the field {name:?} is new or has changed its type since the output began; choose \
                 others with --columns, or declare a table for these topics"
            )));
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                self.writer.insert(BatchWriter::new(self.container, Vec::new(), batch.schema())?)
            }
        };
        writer.write(&batch)?;
        out.write_all(writer.out().drain(..).as_slice())
    }

    fn fail(&mut self, why: String) -> io::Error {
        self.has_failed = true;
        io::Error::other(why)
    }
}
