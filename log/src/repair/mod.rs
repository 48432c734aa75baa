//! Making a damaged log usable again. It cannot bring lost bytes back.
//!
//! Each damaged segment is copied aside, and replaced by one that has all of its whole records at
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
use crate::dedup::Sifted;
use crate::error::{Context, Damage, LogError};
use crate::inspect::{Finding, inspect_survey};
use crate::salvage::Salvaged;
use crate::segment::{self, SegmentName};
use crate::state::State;
use crate::storage::Storage;
use crate::survey::{Identity, Survey, Surveyed};
use crate::{checkpoint, loss};

const DAMAGED: &str = "damaged-";

/// Comes before the true name of a segment that had another, until that one turns out to be free.
const MISPLACED: &str = "misplaced-";

/// The most missing segments in a row that are made anew. A larger jump is a stray file's name.
const MAX_MISSING: u64 = 100_000;

/// What a repair did.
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

/// Repairs the log in `storage`, whose lock the caller holds. `progress` hears the bytes done and
/// the bytes in all, once for the inspection and once for each segment that is replaced.
pub fn repair(
    storage: &impl Storage,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Repaired, LogError> {
    let mut repaired = Repaired::default();
    // An earlier run's renames must not be undone from under this one's.
    storage.sync().sync_context(storage.path())?;
    match Survey::take(storage) {
        Ok(survey) => take_out_strays(storage, &survey, &mut repaired)?,
        // Every segment may be waiting to be put back.
        Err(LogError::NoLog(_)) => {}
        Err(error) => return Err(error),
    }
    put_back(storage, &mut repaired)?;
    let (survey, mut damaged) = (Survey::take(storage)?, BTreeSet::new());
    let mut note = |number, finding: Finding<'_>| {
        if let Finding::Damage(damage) = finding {
            damaged.insert(number);
            repaired.damage.push(damage);
        }
        ControlFlow::Continue(())
    };
    inspect_survey(storage, &survey, &mut note, progress)?;
    if !damaged.is_empty() {
        Repair { storage, survey: &survey, repaired: &mut repaired, progress }.run(&damaged)?;
    }
    Ok(repaired)
}

/// Frees the names that files have no right to.
fn take_out_strays(
    storage: &impl Storage,
    survey: &Survey,
    repaired: &mut Repaired,
) -> Result<(), LogError> {
    // A segment from far outside the log would bring a long run of missing ones with it.
    let is_near = |name: SegmentName| {
        let ends = survey.segments.first().zip(survey.segments.last());
        ends.is_some_and(|(first, last)| {
            (first.name.number.saturating_sub(1)..=last.name.number.saturating_add(1))
                .contains(&name.number)
        })
    };
    // A file with no header is known only while its true name is listed, so it goes first.
    let mut segments = survey.segments.clone();
    segments.sort_by_key(|segment| segment.header.is_some());
    for segment in &segments {
        let new_name = match survey.identity(segment) {
            Identity::Itself => continue,
            Identity::Other(name) if is_near(name) => unused(storage, MISPLACED, name)?,
            Identity::Other(_) | Identity::Foreign => unused(storage, DAMAGED, segment.name)?,
        };
        let problem = "it is another segment, or another stream's";
        repaired.damage.push(segment.name.damage(storage, problem));
        repaired.kept.extend(new_name.starts_with(DAMAGED).then(|| storage.path().join(&new_name)));
        rename(storage, &segment.name.file(), &new_name)?;
    }
    Ok(())
}

/// Gives swapped segments their own names, and sets aside those that are copies.
fn put_back(storage: &impl Storage, repaired: &mut Repaired) -> Result<(), LogError> {
    for (file, name) in misplaced(storage)? {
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
    survey: &'a Survey,
    repaired: &'a mut Repaired,
    progress: &'a mut dyn FnMut(u64, u64),
}

impl<S: Storage> Repair<'_, S> {
    fn run(mut self, damaged: &BTreeSet<u64>) -> Result<(), LogError> {
        let (segments, checkpoint) = (&self.survey.segments, self.survey.checkpoint.as_ref());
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
            if old.is_none() || damaged.contains(&name.number) {
                let state = self.replace(name, old, carried.take(), name.number == last)?;
                name.first = state.head.next;
                carried = Some(state);
            } else {
                carried = None;
            }
            if name.number >= last {
                return Ok(());
            }
            name.number += 1;
        }
    }

    /// Gives the state at the end of the new segment.
    fn replace(
        &mut self,
        name: SegmentName,
        old: Option<&Surveyed>,
        carried: Option<State>,
        is_last: bool,
    ) -> Result<State, LogError> {
        let state = match old.map(|old| self.snapshot(old)).transpose()?.flatten().or(carried) {
            Some(state) => state,
            None => self.state_before(name, old)?,
        };
        let name = old.map_or(SegmentName { first: state.head.next, ..name }, |old| old.name);
        let next = self.survey.after(name.number);
        let later = next.map(|next| self.snapshot(next)).transpose()?.flatten();
        let checkpoint = (self.survey.checkpoint.as_ref())
            .filter(|it| is_last && it.anchor.segment >= name.number);
        let plan = Plan {
            stream: self.survey.stream,
            name,
            successor: next.map(|it| {
                (it.name.number, it.header.map_or(Cursor::at(it.name.first), |it| it.start))
            }),
            is_last,
            later_roll: later.as_ref().or(checkpoint.map(|it| &it.state)).map(|it| it.last_roll),
            checkpoint,
        };
        let salvage = old.map(|old| self.survey.salvage(self.storage, old)).transpose()?;
        let aside = salvage.is_some().then(|| unused(self.storage, DAMAGED, name)).transpose()?;
        if let Some((salvage, aside)) = salvage.as_ref().zip(aside.as_ref()) {
            salvage.scanner.copy_to(self.storage, 0, aside)?;
            self.storage.sync().sync_context(self.storage.path())?;
        }
        let draft = name.file() + ".repair";
        let rebuilt = rebuild(self.storage, &draft, &plan, state, salvage, self.progress);
        // The original is still in place, and on a tight disk these would spoil the next try.
        let clear_up = || aside.iter().chain([&draft]).for_each(|it| _ = self.storage.remove(it));
        let (state, holes) = rebuilt.inspect_err(|_| clear_up())?;
        self.repaired.kept.extend(aside.map(|aside| self.storage.path().join(aside)));
        rename(self.storage, &draft, &name.file())?;
        self.repaired.holes.extend(holes);
        if is_last {
            self.finish_last(state.owner.is_some())?;
        }
        Ok(state)
    }

    /// The checkpoint and the record of a loss pointed into the file that has been replaced, which
    /// now holds what they knew.
    fn finish_last(&mut self, is_ledger: bool) -> Result<(), LogError> {
        let stale = [
            self.survey.before_loss.is_some().then_some(loss::FILE),
            self.survey.checkpoint.is_some().then_some(checkpoint::FILE),
        ];
        for name in stale.into_iter().flatten() {
            self.storage.remove(name).context("remove", &self.storage.path().join(name))?;
            self.storage.sync().sync_context(self.storage.path())?;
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

    /// A segment's own snapshot, if that is whole.
    fn snapshot(&self, segment: &Surveyed) -> Result<Option<State>, LogError> {
        Ok(match self.survey.salvage(self.storage, segment)?.next()? {
            Some(Salvaged::Record { record, .. }) if record.envelope().kind == Kind::Snapshot => {
                State::from_snapshot(&record).ok().filter(|it| it.head.next == segment.name.first)
            }
            _ => None,
        })
    }

    /// Replays the segment before `name`, which is whole. With none, there is only the position.
    fn state_before(&self, name: SegmentName, old: Option<&Surveyed>) -> Result<State, LogError> {
        let start = old.and_then(|it| it.header).map_or(Cursor::at(name.first), |it| it.start);
        let (mut state, mut sifted) =
            (State { head: start, ..State::default() }, Sifted::default());
        if let Some(previous) = self.survey.segments.iter().rfind(|it| it.name.number < name.number)
        {
            let mut salvage = self.survey.salvage(self.storage, previous)?;
            while let Some(Salvaged::Record { record, .. }) = salvage.next()? {
                let _ = state.replay(&record, &mut sifted);
            }
        }
        Ok(state)
    }
}

/// The segments that a repair has taken out and not yet put back, with their true names.
pub(crate) fn misplaced(
    storage: &impl Storage,
) -> Result<BTreeSet<(String, SegmentName)>, LogError> {
    let own_name =
        |file: &str| SegmentName::parse(file.strip_prefix(MISPLACED)?.rsplit_once('.')?.0);
    let files = storage.list().context("list", storage.path())?.into_iter();
    Ok(files.filter_map(|file| own_name(&file).map(|name| (file, name))).collect())
}

/// The damage that an unfinished repair amounts to, since the log could pass for whole without it.
pub(crate) fn unfinished(storage: &impl Storage) -> Result<Option<Damage>, LogError> {
    let first = misplaced(storage)?.pop_first();
    Ok(first.map(|(_, name)| name.damage(storage, "a repair was cut off while moving it")))
}

fn can_follow(earlier: SegmentName, later: SegmentName) -> bool {
    (1..=MAX_MISSING).contains(&(later.number - earlier.number)) && earlier.first <= later.first
}

fn rename(storage: &impl Storage, from: &str, to: &str) -> Result<(), LogError> {
    storage.rename(from, to).context("rename", &storage.path().join(from))?;
    storage.sync().sync_context(storage.path())
}

/// A name for a copy of a segment, which overwrites no earlier copy.
fn unused(storage: &impl Storage, prefix: &str, name: SegmentName) -> Result<String, LogError> {
    let taken = storage.list().context("list", storage.path())?;
    let mut names = (1..).map(|copy: u64| format!("{prefix}{}.{copy}", name.file()));
    Ok(names.find(|name| !taken.contains(name)).unwrap_or_default())
}
