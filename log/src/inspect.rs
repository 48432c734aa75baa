//! Reads a whole log and checks every record, for `tpo log verify`, `dump` and `repair`. It changes
//! nothing and takes no lock, so it is safe beside a running worker.

use std::ops::ControlFlow;
use std::path::Path;

use tp_proto::position::{Cursor, Position, PublisherId, StreamId};
use tp_proto::record::{Kind, Record, Roll};
use tp_proto::table::Catalog;
use tp_proto::wire;

use crate::error::{Damage, Result};
use crate::inventory::{Identity, Inventory, SegmentFile};
use crate::salvage::Salvaged;
use crate::segment::{self, HEADER_BYTES, SegmentName};
use crate::state::{Change, State};
use crate::storage::{Access, Storage};
use crate::{checkpoint, ledger};

/// One thing that an inspection finds. Findings come in log order.
pub enum Finding<'a> {
    /// What follows is in this file.
    Segment {
        path: &'a Path,
        stream: StreamId,
        start: Cursor,
    },
    Record {
        offset: u32,
        record: &'a Record,
    },
    Damage(Damage),
    /// An unsynced tail, which the next start truncates. It does not count as damage.
    Torn {
        path: &'a Path,
        offset: u64,
        bytes: u64,
    },
}

/// Calls `visit` for each finding. `progress` gets the bytes read and the total bytes.
pub fn inspect(
    storage: &impl Storage,
    visit: &mut dyn FnMut(Finding<'_>) -> ControlFlow<()>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    if let Some(damage) = segment::unfinished_repair(storage)? {
        let _ = visit(Finding::Damage(damage));
    }
    inspect_inventory(storage, &Inventory::scan(storage)?, &mut |_, it| visit(it), progress)
}

/// Also tells `visit` the number of the segment that each finding belongs to.
pub(crate) fn inspect_inventory(
    storage: &impl Storage,
    inventory: &Inventory,
    visit: &mut dyn FnMut(u64, Finding<'_>) -> ControlFlow<()>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<()> {
    let total = inventory.segments.iter().map(|segment| segment.bytes).sum();
    let mut inspection = Inspection { storage, inventory, visit, is_stopped: false };
    let (mut done, mut reached) = (0, (Position::FIRST, false));
    for segment in &inventory.segments {
        reached = match inspection.segment(segment, &mut |at| progress(done + at, total)) {
            // Retention has removed it since the directory was listed.
            Err(error) if error.is_not_found() => continue,
            other => other?,
        };
        if inspection.is_stopped {
            return Ok(());
        }
        inspection.join(segment.name, reached.0);
        done += segment.bytes;
    }
    progress(total, total);
    inspection.ending(reached)
}

struct Inspection<'a, S> {
    storage: &'a S,
    inventory: &'a Inventory,
    visit: &'a mut dyn FnMut(u64, Finding<'_>) -> ControlFlow<()>,
    is_stopped: bool,
}

impl<S: Storage> Inspection<'_, S> {
    fn show(&mut self, number: u64, finding: Finding<'_>) {
        self.is_stopped = self.is_stopped || (self.visit)(number, finding).is_break();
    }

    fn show_damage(&mut self, name: SegmentName, until: Option<Position>, problem: &str) {
        let damage = Damage { until, ..name.damage(self.storage, problem) };
        self.show(name.number, Finding::Damage(damage));
    }

    /// Inspects one segment. Returns the position after it, and whether it has an end record.
    fn segment(
        &mut self,
        segment: &SegmentFile,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(Position, bool)> {
        let (name, path) = (segment.name, &segment.name.path(self.storage));
        let successor = self.inventory.after(name.number).map(|next| next.name.first);
        if self.inventory.identity(segment) != Identity::Itself {
            self.show_damage(name, successor, "it is another segment, or another stream's");
            return Ok((successor.unwrap_or(name.first), false));
        }
        let mut salvage = self.inventory.salvage(self.storage, segment)?;
        let start = salvage.scanner.header.start;
        self.show(name.number, Finding::Segment { path, stream: self.inventory.stream, start });
        let mut reached = (salvage.scanner.boundary().next, false);
        if segment.header.is_none() {
            let has_records = salvage.scanner.peek().is_ok();
            let until = if has_records { Some(reached.0) } else { successor };
            self.show_damage(name, until, "its header is missing or fails its checksum");
            reached.0 = until.unwrap_or(reached.0);
        }
        while !self.is_stopped
            && let Some(salvaged) = salvage.next()?
        {
            match salvaged {
                Salvaged::Record { offset, record } => {
                    reached = (record.envelope().next(), record.envelope().kind == Kind::End);
                    self.show(name.number, Finding::Record { offset, record: &record });
                    let is_first = offset as usize == HEADER_BYTES;
                    if try_describe(&record).is_err()
                        || (is_first && record.envelope().kind != Kind::Snapshot)
                    {
                        let (offset, from) = (offset.into(), record.envelope().position);
                        let damage = name.damage(self.storage, "a record cannot be understood");
                        let damage = Damage { offset, from, until: Some(reached.0), ..damage };
                        self.show(name.number, Finding::Damage(damage));
                    }
                    progress(offset.into());
                }
                Salvaged::Damage(damage) => {
                    reached.0 = damage.until.unwrap_or(reached.0).max(reached.0);
                    self.show(name.number, Finding::Damage(damage));
                }
                Salvaged::Torn { offset, bytes } => {
                    self.show(name.number, Finding::Torn { path, offset: offset.into(), bytes });
                }
            }
        }
        Ok(reached)
    }

    /// Checks that the next segment continues from one that ends just before position `first`.
    fn join(&mut self, name: SegmentName, first: Position) {
        let Some(next) = self.inventory.after(name.number).map(|next| next.name) else { return };
        if next.number - name.number > 1 {
            let missing = SegmentName { number: name.number + 1, first };
            self.show_damage(missing, Some(next.first), "the segment is missing");
        } else if next.first != first {
            let problem =
                format!("it reaches position {first}, where {} does not begin", next.file());
            self.show_damage(name, Some(next.first), &problem);
        }
    }

    /// Checks that no end record or checkpoint shows that segments are missing after the last.
    fn ending(&mut self, (first, has_end): (Position, bool)) -> Result<()> {
        let last = self.inventory.segments.last().map_or(0, |segment| segment.name.number);
        let next = SegmentName { number: last.saturating_add(1), first };
        let ahead = self.inventory.checkpoint.as_ref().filter(|it| it.anchor.segment > last);
        let until = ahead.map(|checkpoint| checkpoint.state.head.next);
        if has_end {
            // A running worker may be creating it, under its temporary name.
            let has_temp_file = self.storage.open(&next.temp_file(), Access::Read).is_ok();
            if !has_temp_file && !segment::list(self.storage)?.iter().any(|it| it.number > last) {
                self.show_damage(next, until, "the segment is missing");
            }
        } else if ahead.is_some() {
            let path = self.storage.path().join(checkpoint::FILE);
            let problem = "it is ahead of the log, so segments are missing".into();
            let damage = Damage { path, offset: 0, from: first, until, problem };
            self.show(last, Finding::Damage(damage));
        }
        Ok(())
    }
}

/// The tables of the rows that follow a record, if it says.
pub fn declared_tables(record: &Record) -> Option<Catalog> {
    match record.envelope().kind {
        Kind::Snapshot => Some(State::from_snapshot(record).ok()?.tables.catalog),
        Kind::Change => match wire::decode(record.body()) {
            Ok(Change::Tables(catalog)) => Some(catalog),
            _ => None,
        },
        _ => None,
    }
}

/// Says in one line what a record holds.
pub fn describe(record: &Record) -> String {
    let unknown = |_| format!("{:?} that cannot be understood", record.envelope().kind);
    try_describe(record).unwrap_or_else(unknown)
}

fn try_describe(record: &Record) -> Result<String, minicbor::decode::Error> {
    let (envelope, body) = (record.envelope(), record.body());
    match envelope.kind {
        Kind::Batch if envelope.publisher == PublisherId::default() => {
            let limit = ledger::deadline(envelope).map(|time| format!(", until {time}"));
            Ok(format!("certified: {} stored{}", envelope.count, limit.unwrap_or_default()))
        }
        Kind::Batch => Ok(format!(
            "batch {} of publisher {}: {} stored, {} duplicates, {} unverifiable",
            envelope.number,
            envelope.publisher,
            envelope.count,
            envelope.duplicates,
            envelope.unverifiable
        )),
        Kind::Snapshot => State::from_snapshot(record).map(|state| {
            let (publishers, names) = (state.publishers.len(), state.names.len());
            let groups = state.groups.stats().count();
            let tables = Some(state.tables.catalog).filter(|it| !it.is_empty());
            let tables = tables.map(|it| format!(", {}", Change::Tables(it))).unwrap_or_default();
            format!("snapshot: {publishers} publishers, {groups} groups, {names} names{tables}")
        }),
        Kind::Change => wire::decode::<Change>(body).map(|change| change.to_string()),
        Kind::Roll => wire::decode::<Roll>(body).map(|roll| match roll.date {
            Some(date) => format!("roll {}, ending {}", envelope.number, date.escape_debug()),
            None => format!("roll {}", envelope.number),
        }),
        Kind::SyncMark => Ok(format!("mark: synced to offset {}", envelope.synced)),
        Kind::End => Ok("end of the segment".to_owned()),
        Kind::Hole => Ok(format!("hole: {} positions were lost", envelope.number)),
    }
}
