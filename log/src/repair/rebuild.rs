//! Rewrites one damaged or missing segment for a repair. It copies the intact records, and writes a
//! hole record for each run of lost positions.

use std::io::IoSlice;
use std::ops::Range;
use std::path::PathBuf;

use tp_proto::position::{Cursor, Position, StreamId};
use tp_proto::record::{Envelope, Kind, Record, Roll};

use crate::checkpoint::Checkpoint;
use crate::dedup::DedupOutcome;
use crate::error::{Context, Result};
use crate::salvage::{Salvage, Salvaged};
use crate::segment::{HEADER_BYTES, Header, SegmentName};
use crate::segment_list::Tail;
use crate::state::{self, State};
use crate::storage::{Access, File, Storage};

const BUFFER_BYTES: usize = 1 << 20;

/// What is known about a segment from outside it.
pub(super) struct Plan<'a> {
    pub stream: StreamId,
    pub name: SegmentName,
    /// The version in its header, or 0 if that is lost.
    pub version: u32,
    /// The number and the start of the next segment that is there.
    pub successor: Option<(u64, Cursor)>,
    pub is_last: bool,
    /// The newest roll that a later snapshot knows of.
    pub later_roll: Option<Cursor>,
    /// A checkpoint from this segment or a later one. Its state includes records that are now lost.
    pub checkpoint: Option<&'a Checkpoint>,
}

/// Writes and syncs the file `temp_file`. Returns the state at its end, and its new holes.
pub(super) fn rebuild<S: Storage>(
    storage: &S,
    temp_file: &str,
    plan: &Plan<'_>,
    mut state: State,
    salvage: Option<Salvage<impl File>>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(State, Vec<Range<Position>>)> {
    if state.head.next != plan.name.first {
        state.head = Cursor::at(plan.name.first);
    }
    let (stream, number) = (plan.stream, plan.name.number);
    let version = plan.version.max(state.format_version());
    let header = Header { version, stream, number, start: state.head, logged: state.newest };
    let (tail, snapshot) = Tail::begin(header, &state);
    let path = storage.path().join(temp_file);
    let mut output = Output {
        file: storage.open(temp_file, Access::Create).context("create", &path)?,
        path,
        buffer: [&header.encode()[..], snapshot.bytes()].concat(),
        tail,
        state,
        dedup: DedupOutcome::default(),
        holes: Vec::new(),
        plan,
        checkpoint: plan.checkpoint,
    };
    let (mut has_end, is_missing) = (!plan.is_last, salvage.is_none());
    if let Some(salvage) = salvage {
        has_end |= output.copy(salvage, progress)?;
    }
    output.insert_checkpoint(None)?;
    match plan.successor {
        Some((next, start)) if next == number + 1 => output.fill_gap(start)?,
        // Of several missing segments, the first takes the hole.
        Some((_, start)) if is_missing => output.fill_gap(Cursor::at(start.next))?,
        _ => {}
    }
    output.add(Envelope::new(if has_end { Kind::End } else { Kind::SyncMark }, &[]), &[])?;
    output.flush()?;
    output.file.sync().sync_context(&output.path)?;
    Ok((output.state, output.holes))
}

struct Output<'a, F> {
    file: F,
    path: PathBuf,
    buffer: Vec<u8>,
    tail: Tail,
    state: State,
    dedup: DedupOutcome,
    holes: Vec<Range<Position>>,
    plan: &'a Plan<'a>,
    /// The checkpoint, until it has been inserted.
    checkpoint: Option<&'a Checkpoint>,
}

impl<F: File> Output<'_, F> {
    /// Copies every intact record. Returns whether the old file had its end record.
    fn copy(
        &mut self,
        mut salvage: Salvage<impl File>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<bool> {
        let (size, limit) = (salvage.scanner.size()?, self.plan.successor.map(|it| it.1.next));
        let is_within = |position| limit.is_none_or(|limit| position <= limit);
        let mut reaches = self.state.head.next;
        while let Some(salvaged) = salvage.next()? {
            let (offset, record) = match salvaged {
                Salvaged::Record { offset, record } => (offset, record),
                Salvaged::Damage(damage) => {
                    reaches = damage.until.filter(|&it| is_within(it)).unwrap_or(reaches);
                    continue;
                }
                Salvaged::Torn { .. } => break,
            };
            let envelope = *record.envelope();
            if !is_within(envelope.next()) {
                break;
            }
            self.insert_checkpoint(Some((offset, envelope.position)))?;
            if envelope.position < self.state.head.next {
                continue;
            }
            self.fill_gap(Cursor::at(envelope.position))?;
            match envelope.kind {
                Kind::End => return Ok(true),
                Kind::SyncMark => {}
                Kind::Snapshot if offset as usize == HEADER_BYTES => {}
                _ => self.keep(envelope, record.body())?,
            }
            progress(offset.into(), size);
        }
        self.insert_checkpoint(None)?;
        self.fill_gap(Cursor::at(reaches)).map(|()| false)
    }

    /// Writes the checkpoint's state as a snapshot, if it belongs before the old file's record at
    /// this offset and position, or else at the end.
    fn insert_checkpoint(&mut self, before: Option<(u32, Position)>) -> Result<()> {
        let number = self.plan.name.number;
        let is_due = |it: &mut &Checkpoint| {
            before.is_none_or(|(at, _)| it.anchor.segment == number && it.anchor.offset < at)
        };
        if let Some(Checkpoint { state, .. }) = self.checkpoint.take_if(is_due)
            && self.state.head <= state.head
            && before.is_none_or(|(_, position)| state.head.next <= position)
        {
            self.fill_gap(state.head)?;
            let body = state::encode(state);
            self.add(Envelope::new(Kind::Snapshot, &body), &body)?;
        }
        Ok(())
    }

    /// Writes a hole and a roll, as needed, for what is lost between the end so far and `target`.
    fn fill_gap(&mut self, target: Cursor) -> Result<()> {
        let from = self.state.head.next;
        if from < target.next {
            let hole =
                Envelope { number: target.next.since(from), ..Envelope::new(Kind::Hole, &[]) };
            self.keep(self.stamp(hole), &[])?;
            self.holes.push(from..target.next);
        }
        self.add_roll(target)
    }

    /// Writes a substitute for the roll that ends at `end`, if that belongs here and has been lost.
    fn add_roll(&mut self, end: Cursor) -> Result<()> {
        if end.next != self.state.head.next || end <= self.state.head {
            return Ok(());
        }
        let body = state::encode(&Roll::default());
        self.add(Envelope { number: end.roll, ..Envelope::new(Kind::Roll, &body) }, &body)
    }

    fn keep(&mut self, envelope: Envelope, body: &[u8]) -> Result<()> {
        if let Some(roll) = self.plan.later_roll.filter(|_| envelope.next() > envelope.position) {
            self.add_roll(roll)?;
        }
        self.append(envelope, body)
    }

    fn add(&mut self, envelope: Envelope, body: &[u8]) -> Result<()> {
        self.append(self.stamp(envelope), body)
    }

    fn stamp(&self, envelope: Envelope) -> Envelope {
        Envelope { position: self.state.head.next, logged: self.state.logged, ..envelope }
    }

    fn append(&mut self, envelope: Envelope, body: &[u8]) -> Result<()> {
        // Nothing reads this file until all of it is synced.
        self.tail.synced = self.tail.offset;
        let mut tail = self.tail;
        let record = tail.append(envelope, |envelope| Record::new(envelope, body));
        if self.state.replay(&record, &mut self.dedup).is_ok() {
            self.tail = tail;
            self.buffer.extend_from_slice(record.bytes());
        }
        if self.buffer.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let offset = u64::from(self.tail.offset) - self.buffer.len() as u64;
        let written = self.file.write_at(offset, &mut [IoSlice::new(&self.buffer)]);
        written.context("write", &self.path)?;
        self.buffer.clear();
        Ok(())
    }
}
