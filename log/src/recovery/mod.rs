//! Opening a directory, however its last writer ended.
//!
//! Recovery checks every segment's header, and reads the newest segment from its last snapshot
//! until something is not a record that belongs there. What it does next depends on whether the
//! log had recorded that place as synced, in a checkpoint or in any later envelope:
//!
//! | The records stop | And then | Recovery |
//! |---|---|---|
//! | at an end record | the next segment's draft is there | finishes making it, and reads that |
//! | at an end record | there is no next segment | refuses: it has gone missing |
//! | before the recorded place | anything | refuses: synced data is damaged |
//! | at or after it | nothing, or zeros | goes on from there |
//! | at or after it | other bytes | saves them to a file, cuts them off, and reports a torn tail |
//!
//! Records past the recorded place are written again and synced before anything is served. A sync
//! may have failed on them, which leaves them readable from the cache but not on the disk.

pub(crate) mod replay;
mod tail;

use std::collections::VecDeque;

use crate::settings::StreamSettings;
use tp_proto::position::{Cursor, Epoch, StreamId};

use self::replay::{Replayed, replay};
pub use self::tail::TornTail;
use crate::Now;
use crate::checkpoint::{self, Checkpoint};
use crate::commit::Tail;
use crate::error::{Context, Damage, LogError};
use crate::loss::{self, Synced};
use crate::repair;
use crate::scanner::Scanner;
use crate::segment::{self, DRAFT_SUFFIX, Header, SegmentName};
use crate::sequencer::{Closed, Sequencer};
use crate::state::State;
use crate::storage::{Access, Storage};
use crate::writer::Writer;

/// A recovered log. All of it is synced, and so is the record of its new epoch.
pub struct Opened<S: Storage> {
    pub sequencer: Sequencer,
    pub writer: Writer<S>,
    /// What was cut off, if anything.
    pub torn: Option<TornTail>,
}

/// Recovers the log in `storage`, whose lock the caller holds, or makes one with the id `fresh`.
/// A damaged log is left as it was found. `progress` hears the bytes read and the bytes to read.
pub fn open<S: Storage>(
    storage: S,
    settings: StreamSettings,
    ids: (StreamId, Epoch),
    now: Now,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Opened<S>, LogError> {
    let Opened { mut sequencer, mut writer, torn } =
        open_held(storage, settings, ids, now, progress)?;
    commit_now(&mut sequencer, &mut writer)?;
    // This records that the epoch is synced, and leaves an idle stream nothing to write later.
    sequencer.settle(now);
    match commit_now(&mut sequencer, &mut writer) {
        Ok(()) | Err(LogError::Io { .. }) => {}
        Err(error) => return Err(error),
    }
    Ok(Opened { sequencer, writer, torn })
}

/// As [`open`], but the record of the new epoch is still with the sequencer, and not yet written.
pub fn open_held<S: Storage>(
    storage: S,
    settings: StreamSettings,
    (fresh, epoch): (StreamId, Epoch),
    now: Now,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Opened<S>, LogError> {
    let absent = LogError::NoLog(storage.path().into());
    let Recovered { state, closed, tail, writer, torn } =
        recover(storage, Some((fresh, now)), epoch, progress)?.ok_or(absent)?;
    let sequencer = Sequencer::resume(settings, state, closed, tail, epoch, now);
    Ok(Opened { sequencer, writer, torn })
}

pub(crate) struct Recovered<S: Storage> {
    pub state: State,
    pub closed: VecDeque<Closed>,
    pub tail: Tail,
    pub writer: Writer<S>,
    pub torn: Option<TornTail>,
}

/// With no log, and no `fresh` id to make one with, this gives `None`.
pub(crate) fn recover<S: Storage>(
    storage: S,
    fresh: Option<(StreamId, Now)>,
    epoch: Epoch,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Option<Recovered<S>>, LogError> {
    if let Some(damage) = repair::unfinished(&storage)? {
        return Err(damage.into());
    }
    let (checkpoint, before_loss) = (checkpoint::read(&storage), Synced::read(&storage));
    let mut names = segment::list(&storage)?;
    if names.is_empty() {
        refuse_lone_checkpoint(&storage, checkpoint.as_ref())?;
        let Some((stream, now)) = fresh else { return Ok(None) };
        names.push(create(&storage, stream, now)?);
    }
    let (mut closed, mut scanner) = check_headers(&storage, &names)?;
    // Several segments that agree outweigh a stray checkpoint, but one alone may be the stray.
    if closed.is_empty() && checkpoint.as_ref().is_some_and(|it| it.stream != scanner.header.stream)
    {
        return Err(LogError::ConflictingSegments {
            one: scanner.path,
            other: checkpoint::FILE.to_owned(),
        });
    }
    let mut checkpoint = checkpoint.filter(|it| it.stream == scanner.header.stream);
    let (replayed, torn) = loop {
        let own = checkpoint.take_if(|it| it.anchor.segment == scanner.header.number);
        let replayed = replay(scanner, own, before_loss, progress)?;
        let (header, bytes) = (replayed.scanner.header, replayed.scanner.place().offset.into());
        let name = SegmentName {
            number: header.number.saturating_add(1),
            first: replayed.state.head.next,
        };
        let drafted = replayed.ended && storage.open(&name.draft(), Access::Read).is_ok();
        let ahead = checkpoint.as_ref().is_some_and(|it| it.anchor.segment >= name.number);
        if (replayed.ended || ahead) && !drafted {
            return Err(name.damage(&storage, "the segment is missing").into());
        }
        let torn = tail::settle(&storage, &replayed, epoch)?;
        if !replayed.ended {
            break (replayed, torn);
        }
        closed.push_back(Closed { header, bytes });
        segment::install(&storage, name)?;
        scanner = Scanner::open(&storage, name, Access::Write)?;
    };
    remove_drafts(&storage)?;

    let Replayed { scanner, state, records_start, .. } = replayed;
    let place = scanner.place();
    let tail = Tail::resume(scanner.header, records_start, place.offset, place.last);
    let writer = Writer::resume(storage, scanner.file, &tail, state.head.next)?;
    Ok(Some(Recovered { state, closed, tail, writer, torn }))
}

/// Does all of a sequencer's work on this thread: writes, syncs, and does the chores.
pub fn commit_now<S: Storage>(
    sequencer: &mut Sequencer,
    writer: &mut Writer<S>,
) -> Result<(), LogError> {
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

fn refuse_lone_checkpoint(
    storage: &impl Storage,
    checkpoint: Option<&Checkpoint>,
) -> Result<(), LogError> {
    if let Some(checkpoint) = checkpoint {
        return Err(LogError::Damaged(Damage {
            path: storage.path().join(checkpoint::FILE),
            offset: 0,
            from: Cursor::START.next,
            until: Some(checkpoint.state.head.next),
            problem: "its segments are all missing".into(),
        }));
    }
    Ok(())
}

/// Makes the first segment of a new stream.
pub(crate) fn create(
    storage: &impl Storage,
    stream: StreamId,
    now: Now,
) -> Result<SegmentName, LogError> {
    let state = State { logged: now.wall, ..State::default() };
    let header = Header { stream, number: 1, start: state.head, logged: state.newest };
    let (_, snapshot) = Tail::begin(header, &state);
    segment::write_draft(storage, &header.name().draft(), &[&header.encode(), snapshot.bytes()])?;
    segment::install(storage, header.name())?;
    Ok(header.name())
}

/// Checks that the segments are one unbroken run of one stream's, and opens the newest.
fn check_headers<S: Storage>(
    storage: &S,
    names: &[SegmentName],
) -> Result<(VecDeque<Closed>, Scanner<S::File>), LogError> {
    let (&newest, older) = names.split_last().ok_or(LogError::OtherLog(storage.path().into()))?;
    let scanner = Scanner::open(storage, newest, Access::Write)?;
    let mut closed = VecDeque::new();
    for (&name, &next) in older.iter().zip(&names[1..]) {
        let damaged = |problem: String| {
            LogError::from(Damage { until: Some(next.first), ..name.damage(storage, problem) })
        };
        let old = Scanner::open(storage, name, Access::Read)?;
        if old.header.stream != scanner.header.stream {
            return Err(damaged(format!("it and {} belong to different streams", newest.file())));
        }
        if next.number - name.number != 1 || next.first < name.first {
            let next = next.file();
            return Err(damaged(format!("{next} does not follow it, so a segment is missing")));
        }
        closed.push_back(Closed { header: old.header, bytes: old.size()? });
    }
    Ok((closed, scanner))
}

/// Clears away files that were never finished, and the record of a loss that has been made good.
/// The sync also covers any rename that the last writer made and did not live to sync.
fn remove_drafts(storage: &impl Storage) -> Result<(), LogError> {
    for name in storage.list().context("list", storage.path())? {
        let drafted = name.strip_suffix(DRAFT_SUFFIX);
        let is_ours =
            |it| matches!(it, checkpoint::FILE | loss::FILE) || SegmentName::parse(it).is_some();
        if drafted.is_some_and(is_ours) || name == loss::FILE {
            storage.remove(&name).context("remove", &storage.path().join(&name))?;
        }
    }
    storage.sync().sync_context(storage.path())
}
