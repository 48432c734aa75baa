//! Writes the rows that `tpo sub --format kdb` gets as a kdb+ log.

use std::io::{self, Write};

use tp_client::Row;
use tp_kdb::codec::log::HEADER;
use tp_kdb::rows::{Destination, UpdateWriter};

use crate::failure::note;

pub struct KdbExport {
    writer: UpdateWriter,
    bytes: Vec<u8>,
    left_out: u64,
}

impl KdbExport {
    pub fn new() -> Self {
        Self { writer: UpdateWriter::new(Destination::Log, []), bytes: HEADER.into(), left_out: 0 }
    }

    pub fn write(&mut self, out: &mut impl Write, row: Option<Row<'_>>) -> io::Result<()> {
        match row {
            Some(row) => {
                let known =
                    self.writer.find(|it| it.extends(row.table()) && row.table().extends(it));
                let index = known.unwrap_or_else(|| self.writer.add_table(row.table().clone()));
                self.writer.push(index, &row, &mut self.bytes);
            }
            None => self.left_out += 1,
        }
        out.write_all(self.bytes.drain(..).as_slice())
    }

    /// Ends the present record.
    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.writer.flush(&mut self.bytes);
        out.write_all(self.bytes.drain(..).as_slice())
    }

    pub fn finish(&self) {
        if let count @ 1.. = self.left_out {
            note(format_args!("kdb: {count} of the messages are in no table, and were left out"));
        }
    }
}
