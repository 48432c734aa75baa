//! Implements `tpo log repair`, which makes a damaged log usable. It cannot restore lost bytes.
//!
//! Each damaged segment is copied aside, and replaced by one that has all of its intact records at
//! their positions, and a hole record wherever positions are lost. Each missing one is made anew.
//! Every replacement is one rename of a synced file, so a repair that is cut off leaves a log that
//! is partly repaired, and running it again does the rest.

mod rebuild;

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;

use tp_proto::position::{Cursor, Position};
use tp_proto::record::Kind;

use self::rebuild::{Plan, rebuild};
use crate::dedup::DedupOutcome;
use crate::error::{Context, Damage, LogError, Result};
use crate::files::{list_files, sync_directory};
use crate::inspect::{Finding, inspect_inventory};
use crate::inventory::{Identity, Inventory, SegmentFile};
use crate::salvage::Salvaged;
use crate::segment::{self, FIRST_VERSION, MISPLACED, SegmentName};
use crate::state::State;
use crate::storage::Storage;
use crate::{checkpoint, index, lost_segment};

const DAMAGED: &str = "damaged-";

/// The most missing segments in a row that are made anew. A larger jump is a stray file's name.
const MAX_MISSING: u64 = 100_000;

#[derive(Debug, Default)]
pub struct Repaired {
    /// What was wrong. If nothing was, nothing has been touched.
    pub damage: Vec<Damage>,
    /// The positions that are lost.
    pub holes: Vec<Range<Position>>,
    /// The damaged files.
    pub kept: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

/// Repairs the log in `storage`, whose lock the caller holds. `progress` gets the bytes done and
/// the total bytes, once for the inspection and once for each segment that is replaced.
pub fn repair(storage: &impl Storage, progress: &mut dyn FnMut(u64, u64)) -> Result<Repaired> {
    let mut repaired = Repaired::default();
    // Sync an earlier run's renames first, so that a crash cannot undo them but keep this run's.
    sync_directory(storage)?;
    match Inventory::scan(storage) {
        Ok(inventory) => move_strays_aside(storage, &inventory, &mut repaired)?,
        // An interrupted repair may have moved every segment aside.
        Err(LogError::NoLog(_)) => {}
        Err(error) => return Err(error),
    }
    restore_misplaced(storage, &mut repaired)?;
    let (inventory, mut damaged) = (Inventory::scan(storage)?, BTreeSet::new());
    let mut collect = |number, finding: Finding<'_>| {
        if let Finding::Damage(damage) = finding {
            damaged.insert(number);
            repaired.damage.push(damage);
        }
        ControlFlow::Continue(())
    };
    inspect_inventory(storage, &inventory, &mut collect, progress)?;
    if !damaged.is_empty() {
        let (inventory, repaired) = (&inventory, &mut repaired);
        Repair { storage, inventory, repaired, progress, has_replaced: false }.run(&damaged)?;
    }
    Ok(repaired)
}

/// An index file depends on the segments before its own, so those from the `first` on are out of date.
fn remove_index_files(storage: &impl Storage, inventory: &Inventory, first: u64) -> Result<()> {
    let files = BTreeSet::from_iter(list_files(storage)?);
    let later = inventory.segments.iter().filter(|it| it.name.number >= first);
    for file in later.map(|it| index::file_name(it.name)).filter(|it| files.contains(it)) {
        storage.remove(&file).context("remove", &storage.path().join(&file))?;
    }
    sync_directory(storage)
}

/// Renames the files whose contents belong to another segment or another stream.
fn move_strays_aside(
    storage: &impl Storage,
    inventory: &Inventory,
    repaired: &mut Repaired,
) -> Result<()> {
    // A segment from far outside the log would bring a long run of missing ones with it.
    let [first, last] = [inventory.segments.first(), inventory.segments.last()]
        .map(|segment| segment.map_or(0, |it| it.name.number));
    let near = first.saturating_sub(1)..=last.saturating_add(1);
    // A file with no header can be identified only while its true name is listed, so it goes first.
    let mut segments = inventory.segments.clone();
    segments.sort_by_key(|segment| segment.header.is_some());
    for segment in &segments {
        let new_name = match inventory.identity(segment) {
            Identity::Itself => continue,
            Identity::Other(name) if near.contains(&name.number) => {
                unused(storage, MISPLACED, name)?
            }
            Identity::Other(_) | Identity::Foreign => unused(storage, DAMAGED, segment.name)?,
        };
        let problem = "it is another segment, or another stream's";
        repaired.damage.push(segment.name.damage(storage, problem));
        repaired.kept.extend(new_name.starts_with(DAMAGED).then(|| storage.path().join(&new_name)));
        rename(storage, &segment.name.file(), &new_name)?;
    }
    Ok(())
}

/// Gives swapped segments their own names back, and sets aside those that are copies.
fn restore_misplaced(storage: &impl Storage, repaired: &mut Repaired) -> Result<()> {
    for (file, name) in segment::misplaced(storage)? {
        if repaired.damage.is_empty() {
            repaired.damage.push(name.damage(storage, "an earlier repair had moved it"));
        }
        if segment::list(storage)?.iter().any(|other| other.number == name.number) {
            let aside = unused(storage, DAMAGED, name)?;
            rename(storage, &file, &aside)?;
            repaired.kept.push(storage.path().join(aside));
        } else {
            rename(storage, &file, &name.file())?;
        }
    }
    Ok(())
}

struct Repair<'a, S> {
    storage: &'a S,
    inventory: &'a Inventory,
    repaired: &'a mut Repaired,
    progress: &'a mut dyn FnMut(u64, u64),
    has_replaced: bool,
}

impl<S: Storage> Repair<'_, S> {
    fn run(mut self, damaged: &BTreeSet<u64>) -> Result<()> {
        let (segments, checkpoint) = (&self.inventory.segments, self.inventory.checkpoint.as_ref());
        if let Some(pair) = segments.windows(2).find(|pair| !can_follow(pair[0].name, pair[1].name))
        {
            let (one, other) = (pair[0].name.path(self.storage), pair[1].name.file());
            return Err(LogError::ConflictingSegments { one, other });
        }
        let (mut name, last) = match (segments.first(), segments.last(), checkpoint) {
            (Some(first), Some(last), _) => {
                (first.name, last.name.number.max(damaged.last().copied().unwrap_or(0)))
            }
            (.., Some(it)) => (
                SegmentName { number: it.anchor.segment, first: it.state.head.next },
                it.anchor.segment,
            ),
            _ => return Ok(()),
        };
        // The state at the end of the segment before, if that has just been rebuilt.
        let mut carried = None;
        loop {
            let found = segments.binary_search_by_key(&name.number, |segment| segment.name.number);
            let old = found.ok().map(|index| &segments[index]);
            let before = carried.take();
            if old.is_none() || damaged.contains(&name.number) {
                let state = self.replace(name, old, before, name.number == last)?;
                name.first = state.head.next;
                carried = Some(state);
            }
            if name.number >= last {
                return Ok(());
            }
            name.number += 1;
        }
    }

    /// Returns the state at the end of the new segment.
    fn replace(
        &mut self,
        name: SegmentName,
        old: Option<&SegmentFile>,
        carried: Option<State>,
        is_last: bool,
    ) -> Result<State> {
        let version = old.and_then(|it| it.header).map_or(0, |it| it.version);
        let state = match old.map(|old| self.snapshot(old)).transpose()?.flatten() {
            Some(state) => state,
            None => {
                let mut state = carried.map_or_else(|| self.state_before(name, old), Ok)?;
                self.restore_tables(&mut state, name, version)?;
                state
            }
        };
        let name = old.map_or(SegmentName { first: state.head.next, ..name }, |old| old.name);
        let next = self.inventory.after(name.number);
        let later = next.map(|next| self.snapshot(next)).transpose()?.flatten();
        let checkpoint = (self.inventory.checkpoint.as_ref())
            .filter(|it| is_last && it.anchor.segment >= name.number);
        let plan = Plan {
            stream: self.inventory.stream,
            name,
            version,
            successor: next.map(|it| {
                (it.name.number, it.header.map_or(Cursor::at(it.name.first), |it| it.start))
            }),
            is_last,
            later_roll: later.as_ref().or(checkpoint.map(|it| &it.state)).map(|it| it.last_roll),
            checkpoint,
        };
        let salvage = old.map(|old| self.inventory.salvage(self.storage, old)).transpose()?;
        let aside = salvage.is_some().then(|| unused(self.storage, DAMAGED, name)).transpose()?;
        if let Some((salvage, aside)) = salvage.as_ref().zip(aside.as_ref()) {
            salvage.scanner.copy_to(self.storage, 0, aside)?;
            sync_directory(self.storage)?;
        }
        let temp_file = name.file() + ".repair";
        let rebuilt = rebuild(self.storage, &temp_file, &plan, state, salvage, self.progress);
        // The original is still in place, and on a tight disk these would spoil the next try.
        let clear_up =
            || aside.iter().chain([&temp_file]).for_each(|it| _ = self.storage.remove(it));
        let (state, holes) = rebuilt.inspect_err(|_| clear_up())?;
        self.repaired.kept.extend(aside.map(|aside| self.storage.path().join(aside)));
        // Index files are kept until now, since a log that is still damaged needs them for snapshots.
        if !std::mem::replace(&mut self.has_replaced, true) {
            remove_index_files(self.storage, self.inventory, name.number)?;
        }
        rename(self.storage, &temp_file, &name.file())?;
        self.repaired.holes.extend(holes);
        if is_last {
            self.finish_last(state.owner.is_some())?;
        }
        Ok(state)
    }

    /// Removes the checkpoint and the `synced` file, whose offsets refer to the file that was
    /// replaced. The new file holds what they recorded.
    fn finish_last(&mut self, is_ledger: bool) -> Result<()> {
        let stale = [
            self.inventory.sync_point.is_some().then_some(lost_segment::FILE),
            self.inventory.checkpoint.is_some().then_some(checkpoint::FILE),
        ];
        for name in stale.into_iter().flatten() {
            self.storage.remove(name).context("remove", &self.storage.path().join(name))?;
            sync_directory(self.storage)?;
        }
        let outcome = match is_ledger {
            true => {
                "a sender's listeners would take new messages for repeats. Let them catch up, \
                     publish nothing more, and then start with a new ledger"
            }
            false => {
                "subscribers that had seen them get a reset. Check `tpo dedup ls` and \
                      `tpo cursor ls`, since their changes are records too"
            }
        };
        self.repaired.warnings.push(format!(
            "the newest segment was damaged. If its end was lost, so is any record of how far it \
             went, and those positions will be used again; {outcome}"
        ));
        Ok(())
    }

    /// A lost snapshot may have declared tables. A later state has all of them that have rows.
    fn restore_tables(&mut self, state: &mut State, name: SegmentName, version: u32) -> Result<()> {
        for later in self.inventory.segments.iter().filter(|it| it.name.number > name.number) {
            if let Some(later) = self.snapshot(later)? {
                state.tables = later.tables;
                return Ok(());
            }
        }
        match self.inventory.checkpoint.as_ref().filter(|it| it.anchor.segment >= name.number) {
            Some(checkpoint) => state.tables = checkpoint.state.tables.clone(),
            // Without its header, the segment may have had either version.
            None if version != FIRST_VERSION => self.repaired.warnings.push(format!(
                "the snapshot of {} was lost, and no later one was found. If `tpo log dump` now \
                 lacks a table, that table's rows are served as bytes",
                name.file()
            )),
            None => {}
        }
        Ok(())
    }

    /// A segment's own snapshot, if that is intact.
    fn snapshot(&self, segment: &SegmentFile) -> Result<Option<State>> {
        Ok(match self.inventory.salvage(self.storage, segment)?.next()? {
            Some(Salvaged::Record { record, .. }) if record.envelope().kind == Kind::Snapshot => {
                State::from_snapshot(&record).ok().filter(|it| it.head.next == segment.name.first)
            }
            _ => None,
        })
    }

    /// Replays the segment before `name`, which is intact. With none, there is only the position.
    fn state_before(&self, name: SegmentName, old: Option<&SegmentFile>) -> Result<State> {
        let start = old.and_then(|it| it.header).map_or(Cursor::at(name.first), |it| it.start);
        let mut state = State { head: start, ..State::default() };
        if let Some(prior) = self.inventory.segments.iter().rfind(|it| it.name.number < name.number)
        {
            let mut salvage = self.inventory.salvage(self.storage, prior)?;
            let mut dedup = DedupOutcome::default();
            while let Some(Salvaged::Record { record, .. }) = salvage.next()? {
                let _ = state.replay(&record, &mut dedup);
            }
        }
        Ok(state)
    }
}

fn can_follow(earlier: SegmentName, later: SegmentName) -> bool {
    (1..=MAX_MISSING).contains(&(later.number - earlier.number)) && earlier.first <= later.first
}

fn rename(storage: &impl Storage, from: &str, to: &str) -> Result<()> {
    storage.rename(from, to).context("rename", &storage.path().join(from))?;
    sync_directory(storage)
}

/// A name for a copy of a segment, which overwrites no earlier copy.
fn unused(storage: &impl Storage, prefix: &str, name: SegmentName) -> Result<String> {
    let taken = list_files(storage)?;
    let mut names = (1..).map(|copy: u64| format!("{prefix}{}.{copy}", name.file()));
    Ok(names.find(|name| !taken.contains(name)).unwrap_or_default())
}
