//! `tpo log verify` checks every record of a log, and summarizes its contents and any damage.

use std::io::{self, Write};
use std::ops::{ControlFlow, Range};
use std::path::Path;

use tp_log::{Directory, Finding};
use tp_proto::position::{Position, StreamId};
use tp_proto::record::Kind;

use super::{damaged, explain, span};
use crate::progress::Progress;

#[derive(Default)]
struct Summary {
    stream: Option<StreamId>,
    segments: u64,
    positions: Option<Range<Position>>,
    messages: u64,
    holes: Vec<Range<Position>>,
    torn: Option<String>,
    damaged_places: u64,
}

pub fn run(path: &Path) -> anyhow::Result<()> {
    let (mut summary, progress) = (Summary::default(), Progress::new("verifying"));
    let mut visit = |finding: Finding<'_>| {
        if let Finding::Damage(damage) = &finding {
            progress.note(damage.what());
        }
        summary.add(finding);
        ControlFlow::Continue(())
    };
    tp_log::inspect(&Directory::new(path), &mut visit, &mut |done, all| progress.update(done, all))
        .map_err(|error| explain(error, path))?;
    drop(progress);

    let written = summary.write(&mut io::stdout().lock());
    // Report damage before a write error, since a closed pipe would exit with success.
    if summary.damaged_places > 0 {
        return Err(damaged(path, summary.damaged_places));
    }
    Ok(written?)
}

impl Summary {
    fn add(&mut self, finding: Finding<'_>) {
        match finding {
            Finding::Segment { stream, start, .. } => {
                self.stream.get_or_insert(stream);
                self.segments += 1;
                self.cover(start.next..start.next);
            }
            Finding::Record { record, .. } => {
                let envelope = record.envelope();
                let covered = envelope.position..envelope.next();
                self.cover(covered.clone());
                match (envelope.kind, self.holes.last_mut()) {
                    (Kind::Batch, _) => self.messages += u64::from(envelope.count),
                    (Kind::Hole, Some(last)) if last.end == covered.start => last.end = covered.end,
                    (Kind::Hole, _) if !covered.is_empty() => self.holes.push(covered),
                    _ => {}
                }
            }
            Finding::Damage(_) => self.damaged_places += 1,
            Finding::Torn { path, offset, bytes } => {
                self.torn = Some(format!("{bytes} bytes at offset {offset} of {}", path.display()));
            }
        }
    }

    fn cover(&mut self, more: Range<Position>) {
        let known = self.positions.get_or_insert(more.clone());
        *known = known.start.min(more.start)..known.end.max(more.end);
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if let Some(stream) = self.stream {
            writeln!(out, "stream id  {stream}")?;
        }
        writeln!(out, "segments   {}", self.segments)?;
        match &self.positions {
            Some(none) if none.is_empty() => {
                writeln!(out, "positions  none; next is {}", none.end)?;
            }
            Some(all) => writeln!(out, "positions  {} to {}", all.start, all.end.before())?,
            None => {}
        }
        writeln!(out, "messages   {}", self.messages)?;
        if self.holes.is_empty() {
            writeln!(out, "holes      none")?;
        }
        for hole in &self.holes {
            writeln!(out, "hole       {}", span(hole))?;
        }
        if let Some(torn) = &self.torn {
            writeln!(out, "torn tail  {torn}: an unfinished write, which the next start cuts")?;
        }
        match self.damaged_places {
            0 => writeln!(out, "damage     none"),
            places => writeln!(out, "damage     {}", crate::render::counted(places, "place")),
        }
    }
}
