//! Reads one part's messages from the stream, sorts them, and writes a file for each of their tables.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use tp_client::{Event, Message, Start, Table};
use tp_proto::days::History;
use tp_proto::position::Cursor;
use tp_table::archive::{ArchivedMessage, MESSAGES, Part, Sorter, TableKey, TableWriter};

use crate::archiver::Archiver;
use crate::folder::staged_path;

const SORT_BYTES: usize = 96 << 20;

const ROWS_PER_REPORT: u64 = 1 << 16;

/// Sorts messages, and numbers their tables from 1. Those in no table have the key 0.
struct PartBuilder {
    sorter: Sorter,
    tables: Vec<Table>,
    part: Part,
    rows: u64,
}

impl PartBuilder {
    #[inline]
    fn take(&mut self, message: &Message) -> io::Result<()> {
        let (row, time) = (message.row(), message.time());
        let key = row.as_ref().map_or(0, |row| self.key_of(row.table()));
        let archived = ArchivedMessage {
            position: message.position().get(),
            time,
            topic: message.topic(),
            origin: message.origin(),
            id: message.id(),
            encoding: message.encoding(),
            payload: row.map_or_else(|| message.payload(), |row| row.bytes()),
        };
        (self.part.earliest, self.part.latest) =
            (self.part.earliest.min(time), self.part.latest.max(time));
        self.rows += 1;
        self.sorter.push(key, &archived)
    }

    #[inline]
    fn key_of(&mut self, table: &Table) -> TableKey {
        let known = self.tables.iter().position(|it| it.extends(table));
        // A worker that has restarted meanwhile may have added columns.
        let at =
            known.unwrap_or_else(|| match self.tables.iter().position(|it| table.extends(it)) {
                Some(at) => {
                    self.tables[at] = table.clone();
                    at
                }
                None => {
                    self.tables.push(table.clone());
                    self.tables.len() - 1
                }
            });
        at as TableKey + 1
    }
}

/// Writes the files of `part` into `staging`. Returns it with its files and times, and their size.
pub async fn write_part(
    archiver: &Archiver,
    part: Part,
    history: &History,
    staging: &Path,
) -> Result<(Part, u64)> {
    let spans = Vec::from_iter(part.spans.iter().map(|span| span.positions.clone()));
    archiver.report(|it| {
        it.working_on = Some(part.date.to_string());
        it.day_rows = spans.iter().map(|it| it.end.since(it.start)).sum();
        (it.day_rows_read, it.day_rows_written) = (0, 0);
    });
    let sorter = Sorter::new(staging.to_owned(), SORT_BYTES);
    let mut part_builder = PartBuilder { sorter, tables: Vec::new(), part, rows: 0 };
    for positions in spans {
        let start = Start::Bookmark(history.bookmark(Cursor::at(positions.start)));
        let builder = archiver.client.subscriber(&archiver.assignment.stream);
        let mut subscriber = builder.start(start).until(positions.end.minus(1)).connect().await?;
        let mut reported = 0;
        while let Some(event) = subscriber.next().await? {
            match event {
                Event::Message(message) => part_builder.take(&message)?,
                // A gap that retention has made also changes the day, which the caller then finds.
                Event::Gap(gap) => {
                    tracing::warn!("{gap}, so the archive will lack them too");
                    part_builder.part.holes.push(gap.first..gap.last.plus(1));
                }
                Event::Reset(reset) => bail!("{}", reset.reason),
                _ => {}
            }
            while let Some(message) = subscriber.next_in_batch() {
                part_builder.take(message)?;
            }
            if part_builder.rows >= reported + ROWS_PER_REPORT {
                reported = part_builder.rows;
                archiver.report(|it| it.day_rows_read = reported);
            }
        }
    }
    archiver.report(|it| it.day_rows_read = part_builder.rows);
    Ok(write_files(archiver, part_builder, staging)?)
}

fn write_files(
    archiver: &Archiver,
    part_builder: PartBuilder,
    staging: &Path,
) -> io::Result<(Part, u64)> {
    let PartBuilder { sorter, tables, mut part, .. } = part_builder;
    let (mut open, mut rows, mut bytes) = (None::<(TableKey, TableWriter)>, 0, 0);
    let mut close = |open: Option<(TableKey, TableWriter)>| {
        if let Some((_, writer)) = open {
            let (file, size) = writer.finish()?;
            part.files.push(file);
            bytes += size;
        }
        io::Result::Ok(())
    };
    sorter.finish(|key, message| {
        close(open.take_if(|it| it.0 != key))?;
        let (_, writer) = match &mut open {
            Some(open) => open,
            None => {
                let table = key.checked_sub(1).map(|at| tables[usize::from(at)].clone());
                let path = staged_path(staging, table.as_ref().map_or(MESSAGES, Table::name));
                open.insert((key, TableWriter::new(File::create_new(path)?, table)?))
            }
        };
        rows += 1;
        if rows % ROWS_PER_REPORT == 0 {
            archiver.report(|it| it.day_rows_written = rows);
        }
        writer.push(message)
    })?;
    close(open)?;
    Ok((part, bytes))
}
