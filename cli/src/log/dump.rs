//! `tpo log dump` prints a range of a log's records and messages, and continues past any damage.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::{ControlFlow, RangeInclusive};
use std::path::PathBuf;

use tp_log::{Damage, Directory, Finding};
use tp_proto::batch::BatchDecoder;
use tp_proto::position::{Position, StreamId};
use tp_proto::record::{Kind, Record};
use tp_proto::table::Catalog;
use tp_table::print::Content;

use super::dump_format::{Format, Line};
use super::{Target, damaged, explain};
use crate::failure::Usage;
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The first position to print
    #[arg(long, value_name = "POSITION")]
    from: Option<Position>,
    /// The last position to print
    #[arg(long, value_name = "POSITION")]
    until: Option<Position>,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let path = &args.target.directory;
    let from = args.from.unwrap_or(Position::FIRST).get();
    let until = args.until.map_or(u64::MAX, Position::get);
    if until < from {
        return Err(Usage::new(format!("--until {until} is before --from {from}")).into());
    }
    let (progress, is_shown) = (Progress::new("reading"), io::stdout().is_terminal());
    let mut dump = Dump {
        out: BufWriter::new(io::stdout().lock()),
        format: args.format,
        wanted: from..=until,
        progress: &progress,
        segment: PathBuf::new(),
        heading: None,
        tables: Catalog::default(),
        damaged_places: 0,
    };
    let mut written = Ok(());
    let read = tp_log::inspect(
        &Directory::new(path),
        &mut |finding| {
            dump.visit(finding).unwrap_or_else(|error| {
                written = Err(error);
                ControlFlow::Break(())
            })
        },
        &mut |done, all| {
            // Output to the same terminal would garble a progress bar.
            if !is_shown {
                progress.update(done, all);
            }
        },
    );
    written.and_then(|()| dump.out.flush())?;
    read.map_err(|error| explain(error, path))?;
    match dump.damaged_places {
        0 => Ok(()),
        places => Err(damaged(path, places)),
    }
}

struct Dump<'a, W> {
    out: W,
    format: Format,
    wanted: RangeInclusive<u64>,
    progress: &'a Progress,
    segment: PathBuf,
    /// The current segment's line, held back until one of its records is printed.
    heading: Option<(PathBuf, StreamId, Position)>,
    tables: Catalog,
    damaged_places: u64,
}

impl<W: Write> Dump<'_, W> {
    fn visit(&mut self, finding: Finding<'_>) -> io::Result<ControlFlow<()>> {
        match finding {
            Finding::Segment { path, stream, start } => {
                self.segment = path.to_owned();
                self.heading = Some((path.to_owned(), stream, start.next));
            }
            Finding::Record { offset, record } => {
                let envelope = record.envelope();
                if envelope.position.get() > *self.wanted.end() {
                    return Ok(ControlFlow::Break(()));
                }
                if let Some(tables) = tp_log::declared_tables(record) {
                    self.tables = tables;
                }
                if self.is_wanted(envelope.position, Some(envelope.next())) {
                    self.record(offset, record)?;
                }
            }
            Finding::Damage(damage) if self.is_wanted(damage.from, damage.until) => {
                self.damage(&damage)?;
            }
            Finding::Damage(_) => {}
            Finding::Torn { path, offset, bytes } => {
                self.format.write(&mut self.out, &Line::Torn { file: path, offset, bytes })?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// A record that covers no position is treated like the message that follows it.
    fn is_wanted(&self, first: Position, next: Option<Position>) -> bool {
        let last = next.map_or(u64::MAX, Position::before).max(first.get());
        first.get() <= *self.wanted.end() && last >= *self.wanted.start()
    }

    fn record(&mut self, offset: u32, record: &Record) -> io::Result<()> {
        if let Some((file, stream, first)) = self.heading.take() {
            self.format.write(&mut self.out, &Line::Segment { file, stream, first })?;
        }
        self.format.write(&mut self.out, &Line::Record { offset, record })?;
        let (envelope, mut decoder) = (record.envelope(), BatchDecoder::default());
        if envelope.kind != Kind::Batch {
            return Ok(());
        }
        loop {
            let slot = match decoder.next(record.body()) {
                Ok(Some(slot)) => slot,
                Ok(None) => return Ok(()),
                Err(error) => {
                    return self.damage(&Damage {
                        path: self.segment.clone(),
                        offset: offset.into(),
                        from: envelope.position,
                        until: Some(envelope.next()),
                        problem: error.to_string(),
                    });
                }
            };
            let position = envelope.position.plus(slot.offset.into());
            if self.wanted.contains(&position.get()) {
                let (logged, entry) = (envelope.logged, slot.entry(record.body()));
                let row = self.tables.row(position, &entry).map(Content::Row);
                let content = row.unwrap_or(Content::Payload(entry.encoding, entry.payload));
                let line = Line::Message { position, logged, entry, content };
                self.format.write(&mut self.out, &line)?;
            }
        }
    }

    fn damage(&mut self, damage: &Damage) -> io::Result<()> {
        self.damaged_places += 1;
        self.format.write(&mut self.out, &Line::Damage(damage))?;
        if !io::stdout().is_terminal() {
            self.progress.note(damage.what());
        }
        Ok(())
    }
}
