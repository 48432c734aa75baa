//! Opens a log and recovers its state, whether the last writer stopped cleanly or crashed.
//!
//! Recovery checks every segment's header, and replays the newest segment from its last snapshot
//! until it meets an invalid record. What it does next depends on whether a checkpoint or any later
//! envelope records that offset as synced:
//!
//! | The records stop | And then | Recovery |
//! |---|---|---|
//! | at an end record | the next segment's temporary file is there | finishes making it, and reads that |
//! | at an end record | there is no next segment | refuses: it has gone missing |
//! | before the synced offset | anything | refuses: synced data is damaged |
//! | at or after it | nothing, or zeros | goes on from there |
//! | at or after it | other bytes | saves them to a file, cuts them off, and reports a torn tail |
//!
//! Records past the synced offset are written again and synced before anything is served. A sync
//! may have failed on them, which leaves them readable from the cache but not on the disk.

pub(crate) mod replay;
mod torn_tail;

use std::collections::VecDeque;

use tp_proto::position::{Cursor, Epoch, StreamId};
use tp_proto::table::Table;

use self::replay::{Replayed, replay};
pub use self::torn_tail::TornTail;
use crate::error::{Context, Damage, LogError, Result};
use crate::files::{TEMP_SUFFIX, list_files, sync_directory};
use crate::scanner::Scanner;
use crate::segment::{self, Header, SegmentName};
use crate::segment_list::{ClosedSegment, SegmentList, Tail};
use crate::sequencer::Sequencer;
use crate::settings::StreamSettings;
use crate::state::State;
use crate::storage::{Access, Storage};
use crate::tables::TablePlan;
use crate::writer::Writer;
use crate::{Now, checkpoint, lost_segment};

/// A recovered log. All of it is synced, and so is the record of its new epoch.
pub struct Opened<S: Storage> {
    pub sequencer: Sequencer,
    pub writer: Writer<S>,
    /// The torn tail that was truncated, if any.
    pub torn: Option<TornTail>,
}

/// Recovers the log in `storage`, whose lock the caller holds, or makes one with the id `fresh`.
/// A damaged log is left as it was found. `progress` gets the bytes read and the bytes to read.
pub fn open<S: Storage>(
    storage: S,
    settings: StreamSettings,
    ids: (StreamId, Epoch),
    now: Now,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Opened<S>> {
    let mut opened = open_uncommitted(storage, settings, ids, now, progress)?;
    commit_now(&mut opened.sequencer, &mut opened.writer)?;
    // This records that the epoch is synced, and leaves an idle stream nothing to write later.
    opened.sequencer.flush_idle_work(now);
    match commit_now(&mut opened.sequencer, &mut opened.writer) {
        Ok(()) | Err(LogError::Io { .. }) => Ok(opened),
        Err(error) => Err(error),
    }
}

/// As [`open`], but the record of the new epoch is still with the sequencer, and not yet written.
pub fn open_uncommitted<S: Storage>(
    storage: S,
    settings: StreamSettings,
    (fresh, epoch): (StreamId, Epoch),
    now: Now,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Opened<S>> {
    let absent = LogError::NoLog(storage.path().into());
    let Recovered { state, segments, writer, torn } =
        recover(storage, Some((fresh, now)), epoch, progress)?.ok_or(absent)?;
    let plan = state.tables.plan(&settings.tables, segments.oldest().start.next, state.head.next);
    let TablePlan { catalog, kept } = match plan {
        Ok(plan) => plan,
        // A standby must be able to take over, whatever its own file says.
        Err(reason) if settings.replicas > 0 => {
            TablePlan { catalog: state.tables.catalog.clone(), kept: Some(reason) }
        }
        Err(reason) => return Err(LogError::Tables(reason)),
    };
    let mut sequencer = Sequencer::resume(settings, state, segments, epoch, now);
    sequencer.declare_tables(catalog, kept, now);
    sequencer.follow_q_days(now);
    Ok(Opened { sequencer, writer, torn })
}

/// Says why the log in `storage` would not have just the `wanted` tables, if it were opened with
/// them. This changes nothing and takes no lock, so it is safe beside a running worker.
pub fn refuse_tables(storage: &impl Storage, wanted: &[Table]) -> Result<Option<String>> {
    let (checkpoint, names) = (checkpoint::read(storage), segment::list(storage)?);
    let Some((oldest, newest)) = names.first().zip(names.last()) else { return Ok(None) };
    let scanner = Scanner::open(storage, *newest, Access::Read)?;
    if scanner.header.version < segment::TABLES_VERSION {
        return Ok(None);
    }
    let own = (scanner.header.stream, scanner.header.number);
    let checkpoint = checkpoint.filter(|it| (it.stream, it.anchor.segment) == own);
    let state = replay(scanner, checkpoint, None, &mut |_, _| ())?.state;
    Ok(state.tables.plan(wanted, oldest.first, state.head.next).map_or_else(Some, |it| it.kept))
}

pub(crate) struct Recovered<S: Storage> {
    pub state: State,
    pub segments: SegmentList,
    pub writer: Writer<S>,
    pub torn: Option<TornTail>,
}

/// With no log, and no `fresh` id to make one with, this returns `None`.
pub(crate) fn recover<S: Storage>(
    storage: S,
    fresh: Option<(StreamId, Now)>,
    epoch: Epoch,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Option<Recovered<S>>> {
    if let Some(damage) = segment::unfinished_repair(&storage)? {
        return Err(damage.into());
    }
    let (checkpoint, sync_point) =
        (checkpoint::read(&storage), checkpoint::read_sealed(&storage, lost_segment::FILE));
    let mut names = segment::list(&storage)?;
    if names.is_empty() {
        if let Some(checkpoint) = checkpoint {
            let (path, until) =
                (storage.path().join(checkpoint::FILE), Some(checkpoint.state.head.next));
            let problem = "its segments are all missing".into();
            return Err(Damage { path, offset: 0, from: Cursor::START.next, until, problem }.into());
        }
        let Some((stream, now)) = fresh else { return Ok(None) };
        names.push(create(&storage, stream, now)?);
    }
    let (mut closed, mut scanner) = check_headers(&storage, &names)?;
    // Several segments outvote another stream's checkpoint, but a single one does not.
    if closed.is_empty() && checkpoint.as_ref().is_some_and(|it| it.stream != scanner.header.stream)
    {
        let (one, other) = (scanner.path, checkpoint::FILE.to_owned());
        return Err(LogError::ConflictingSegments { one, other });
    }
    let mut checkpoint = checkpoint.filter(|it| it.stream == scanner.header.stream);
    let (replayed, torn) = loop {
        let own = checkpoint.take_if(|it| it.anchor.segment == scanner.header.number);
        let replayed = replay(scanner, own, sync_point, progress)?;
        let (header, bytes) = (replayed.scanner.header, replayed.scanner.boundary().offset.into());
        let first = replayed.state.head.next;
        let name = SegmentName { number: header.number.saturating_add(1), first };
        let has_temp_file = replayed.ended && storage.open(&name.temp_file(), Access::Read).is_ok();
        let ahead = checkpoint.as_ref().is_some_and(|it| it.anchor.segment >= name.number);
        if (replayed.ended || ahead) && !has_temp_file {
            return Err(name.damage(&storage, "the segment is missing").into());
        }
        let torn = torn_tail::cut_and_resync(&storage, &replayed, epoch)?;
        if !replayed.ended {
            break (replayed, torn);
        }
        closed.push_back((header, bytes));
        segment::install(&storage, name)?;
        scanner = Scanner::open(&storage, name, Access::Write)?;
    };
    remove_temp_files(&storage)?;

    let Replayed { scanner, state, records_start, .. } = replayed;
    let boundary = scanner.boundary();
    let tail = Tail::resume(scanner.header, records_start, boundary.offset, boundary.last);
    let writer = Writer::resume(storage, scanner.file, &tail, state.head.next)?;
    Ok(Some(Recovered { state, segments: SegmentList { closed, tail }, writer, torn }))
}

/// Does all of a sequencer's pending I/O on this thread: the write, the fsync and maintenance.
pub fn commit_now<S: Storage>(sequencer: &mut Sequencer, writer: &mut Writer<S>) -> Result<()> {
    sequencer.poll_commit().into_iter().for_each(|commit| writer.push(commit));
    let written = writer.write()?;
    if let Some(unsynced) = written.unsynced {
        sequencer.handle_synced(unsynced.sync()?);
    }
    match sequencer.poll_maintenance().run(writer.storage()) {
        Ok(()) | Err(LogError::Io { .. }) => written.blocked.map_or(Ok(()), Err),
        Err(error) => Err(error),
    }
}

/// Makes the first segment of a new stream.
pub(crate) fn create(storage: &impl Storage, stream: StreamId, now: Now) -> Result<SegmentName> {
    let state = State { logged: now.wall, ..State::default() };
    let version = state.format_version();
    let header = Header { version, stream, number: 1, start: state.head, logged: state.newest };
    let (_, snapshot) = Tail::begin(header, &state);
    segment::create(storage, header, &snapshot).map(|()| header.name())
}

/// Checks that the segments are one unbroken run of one stream's, and opens the newest.
fn check_headers<S: Storage>(
    storage: &S,
    names: &[SegmentName],
) -> Result<(VecDeque<ClosedSegment>, Scanner<S::File>)> {
    let (&newest, older) = names.split_last().ok_or(LogError::OtherLog(storage.path().into()))?;
    let scanner = Scanner::open(storage, newest, Access::Write)?;
    let mut closed = VecDeque::new();
    for (&name, &next) in older.iter().zip(&names[1..]) {
        let old = Scanner::open(storage, name, Access::Read)?;
        if old.header.stream != scanner.header.stream {
            let problem = format!("it and {} belong to different streams", newest.file());
            return Err(Damage { until: Some(next.first), ..name.damage(storage, problem) }.into());
        }
        name.check_successor(storage, next)?;
        closed.push_back((old.header, old.size()?));
    }
    Ok((closed, scanner))
}

/// Removes unfinished temporary files, and the `synced` file, which recovery has now satisfied. The
/// fsync also covers any rename that the last writer made just before it crashed.
fn remove_temp_files(storage: &impl Storage) -> Result<()> {
    for name in list_files(storage)? {
        let stem = name.strip_suffix(TEMP_SUFFIX);
        let is_ours = |it| {
            matches!(it, checkpoint::FILE | lost_segment::FILE) || SegmentName::parse(it).is_some()
        };
        if stem.is_some_and(is_ours) || name == lost_segment::FILE {
            storage.remove(&name).context("remove", &storage.path().join(&name))?;
        }
    }
    sync_directory(storage)
}
