//! Reading a whole directory and checking everything in it. This changes nothing and takes no
//! lock, so it is safe beside a running worker.

use std::ops::ControlFlow;
use std::path::Path;

use tp_proto::position::{Cursor, Position, PublisherId, StreamId};
use tp_proto::record::{Kind, Record, Roll};
use tp_proto::wire;

use crate::checkpoint;
use crate::error::{Damage, LogError};
use crate::ledger;
use crate::salvage::Salvaged;
use crate::segment::{self, HEADER_BYTES, SegmentName};
use crate::state::{Change, State};
use crate::storage::{Access, Storage};
use crate::survey::{Identity, Survey, Surveyed};

/// One thing that an inspection comes upon, in the order of the log.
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
    /// An unsynced tail, which the next start cuts. It is no damage.
    Torn {
        path: &'a Path,
        offset: u64,
        bytes: u64,
    },
}

/// Shows `visit` all that a directory holds. `progress` hears the bytes read and the bytes in all.
pub fn inspect(
    storage: &impl Storage,
    visit: &mut dyn FnMut(Finding<'_>) -> ControlFlow<()>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(), LogError> {
    if let Some(damage) = crate::repair::unfinished(storage)? {
        let _ = visit(Finding::Damage(damage));
    }
    inspect_survey(storage, &Survey::take(storage)?, &mut |_, finding| visit(finding), progress)
}

/// Also tells `visit` the number of the segment that each finding belongs to.
pub(crate) fn inspect_survey(
    storage: &impl Storage,
    survey: &Survey,
    visit: &mut dyn FnMut(u64, Finding<'_>) -> ControlFlow<()>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<(), LogError> {
    let total = survey.segments.iter().map(|segment| segment.bytes).sum();
    let mut inspection = Inspection { storage, survey, visit, is_stopped: false };
    let (mut done, mut reached) = (0, (Position::FIRST, false));
    for segment in &survey.segments {
        reached = match inspection.segment(segment, &mut |at| progress(done + at, total)) {
            // Retention has removed it since the survey.
            Err(error) if error.is_absence() => continue,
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
    survey: &'a Survey,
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

    /// Gives the position that it reaches, and whether it has an end record.
    fn segment(
        &mut self,
        segment: &Surveyed,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(Position, bool), LogError> {
        let (name, path) = (segment.name, &segment.name.path(self.storage));
        let successor = self.survey.after(name.number).map(|next| next.name.first);
        if self.survey.identity(segment) != Identity::Itself {
            self.show_damage(name, successor, "it is another segment, or another stream's");
            return Ok((successor.unwrap_or(name.first), false));
        }
        let mut salvage = self.survey.salvage(self.storage, segment)?;
        let start = salvage.scanner.header.start;
        self.show(name.number, Finding::Segment { path, stream: self.survey.stream, start });
        let mut reached = (salvage.scanner.place().next, false);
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
                        let until = Some(reached.0);
                        self.show(
                            name.number,
                            Finding::Damage(Damage { offset, from, until, ..damage }),
                        );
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

    /// Checks that the next segment follows on from one that reaches `first`.
    fn join(&mut self, name: SegmentName, first: Position) {
        let Some(next) = self.survey.after(name.number).map(|next| next.name) else { return };
        if next.number - name.number > 1 {
            let missing = SegmentName { number: name.number + 1, first };
            self.show_damage(missing, Some(next.first), "the segment is missing");
        } else if next.first != first {
            let problem =
                format!("it reaches position {first}, where {} does not begin", next.file());
            self.show_damage(name, Some(next.first), &problem);
        }
    }

    /// Checks that nothing says that the log went on beyond its last segment.
    fn ending(&mut self, (first, has_end): (Position, bool)) -> Result<(), LogError> {
        let last = self.survey.segments.last().map_or(0, |segment| segment.name.number);
        let next = SegmentName { number: last.saturating_add(1), first };
        let ahead = self.survey.checkpoint.as_ref().filter(|it| it.anchor.segment > last);
        let until = ahead.map(|checkpoint| checkpoint.state.head.next);
        if has_end {
            // A running worker may be making it, and the draft comes before the name.
            let is_drafted = self.storage.open(&next.draft(), Access::Read).is_ok();
            if !is_drafted && !segment::list(self.storage)?.iter().any(|it| it.number > last) {
                self.show_damage(next, until, "the segment is missing");
            }
        } else if ahead.is_some() {
            let path = self.storage.path().join(checkpoint::FILE);
            let problem = "it is ahead of the log, so segments are missing".into();
            self.show(
                last,
                Finding::Damage(Damage { path, offset: 0, from: first, until, problem }),
            );
        }
        Ok(())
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
            format!("snapshot: {publishers} publishers, {groups} groups, {names} names")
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
