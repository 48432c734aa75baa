//! Keeps a standby's log as a byte-for-byte copy of the leader's. It appends only records that
//! chain on to its own last one, so a log with a different history is never written to.

use bytes::Bytes;
use tp_proto::position::{Bookmark, Cursor, Epoch, Position, StreamId};
use tp_proto::record::{Anchor, Kind, Record};
use tp_proto::stats::Positions;

use crate::commit::{Commit, Step, Ticket};
use crate::error::{Context, LogError, Result};
use crate::files::sync_directory;
use crate::maintenance::remove_segments_before;
use crate::recovery::{self, Recovered};
use crate::scanner::Scanner;
use crate::segment::{self, HEADER_BYTES, Header};
use crate::segment_list::{SegmentList, Tail};
use crate::sequencer::Sequencer;
use crate::settings::StreamSettings;
use crate::state::State;
use crate::writer::{Unsynced, Writer};
use crate::{Access, Now, Storage, TornTail, checkpoint};

/// The bytes of one or more [chunks](crate::LogChunk), of which only the first may start a segment.
pub struct ReplicatedBytes {
    pub stream: StreamId,
    pub bytes: Bytes,
    pub starts_segment: bool,
    /// The original's last record, as of these bytes.
    pub last: Anchor,
    /// The oldest segment that the original keeps.
    pub keep_from: u64,
}

pub struct Mirror<S: Storage> {
    storage: S,
    /// Names the file that a torn tail is saved in.
    epoch: Epoch,
    /// Whether the stream has retention. Without it, the mirror never deletes a segment.
    may_expire: bool,
    /// Whether the original's retention has removed all that this log holds.
    has_expired: bool,
    log: Option<Log<S>>,
    is_poisoned: bool,
}

struct Log<S: Storage> {
    segments: SegmentList,
    next: Position,
    writer: Writer<S>,
    steps: Vec<Step>,
    unsynced: Option<Unsynced<S::File>>,
}

/// Predicts what retention would remove if this standby became the leader. It is a sequencer with
/// no writer, so it follows the same rules and changes no file.
pub struct RetentionPreview(Sequencer);

impl RetentionPreview {
    /// The oldest segment to keep. That is one beyond the log, if the worker would begin a new
    /// segment as it started, and remove all the others.
    pub fn keep_from(&mut self, now: Now) -> u64 {
        self.0.tick(now);
        self.0.poll_commit();
        self.0.oldest_segment()
    }
}

impl<S: Storage + Clone> Mirror<S> {
    /// Recovers any log in `storage`, whose lock the caller holds, and adds nothing to it.
    pub fn open(
        storage: S,
        epoch: Epoch,
        may_expire: bool,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<(Self, Option<TornTail>)> {
        let mut mirror =
            Self { storage, epoch, may_expire, has_expired: false, log: None, is_poisoned: false };
        let (state, torn) = mirror.recover(progress)?.unzip();
        match state.and_then(|it| it.owner) {
            Some(owner) => Err(LogError::Ledger(mirror.storage.path().into(), owner.to_string())),
            None => Ok((mirror, torn.flatten())),
        }
    }

    pub fn may_expire(&self) -> bool {
        self.may_expire
    }

    /// Only an expired log is discarded for a later segment that does not follow it. Otherwise
    /// JetStream has lost the records between, and this log may be the last complete copy.
    pub fn set_expired(&mut self, has_expired: bool) {
        self.has_expired = has_expired && self.may_expire;
    }

    /// Whether recovering its own files has failed, after which it must not be used.
    pub fn is_poisoned(&self) -> bool {
        self.is_poisoned
    }

    /// Checks that the open segment is still the file at its path. An error is fatal.
    pub fn check(&self) -> Result<()> {
        self.log.as_ref().map_or(Ok(()), |log| log.writer.check())
    }

    pub fn stream(&self) -> Option<StreamId> {
        self.log.as_ref().map(|it| it.segments.tail.header.stream)
    }

    /// Its last record, or the default anchor if there is no log.
    pub fn last(&self) -> Anchor {
        self.log.as_ref().map(|it| it.segments.tail.last).unwrap_or_default()
    }

    pub fn positions(&self) -> Positions {
        let empty = Positions { min: 1, next: 1, ..Positions::default() };
        self.log.as_ref().map_or(empty, |log| log.segments.positions(log.next, log.next))
    }

    pub fn log_bytes(&self) -> u64 {
        self.log.as_ref().map_or(0, |log| log.segments.log_bytes())
    }

    /// Writes any queued records. With no log, it creates an empty one, whose bytes depend only on
    /// the stream's id.
    pub fn begin(&mut self, stream: StreamId) -> Result<()> {
        if let Some(log) = &mut self.log {
            return log.write();
        }
        recovery::create(&self.storage, stream, Now::default())?;
        self.recover(&mut |_, _| ()).map(drop)
    }

    /// Whether this could be the log of `stream` that has the record `anchor`.
    pub fn agrees(&mut self, stream: StreamId, anchor: Anchor) -> Result<bool> {
        let Some(log) = &mut self.log else { return Ok(true) };
        if log.segments.tail.header.stream != stream {
            return Ok(false);
        }
        log.write()?;
        let last = log.segments.tail.last;
        let is_within = (anchor.segment, anchor.offset) <= (last.segment, last.offset);
        match log.segments.headers().find(|it| it.number == anchor.segment) {
            Some(header) if is_within && anchor != last => {
                let scanner = Scanner::open(&self.storage, header.name(), Access::Read)?;
                Ok(scanner.find(anchor)?.is_some())
            }
            _ => Ok(true),
        }
    }

    /// Whether it has that record of `stream`, or had it before retention.
    pub fn holds(&mut self, stream: StreamId, anchor: Anchor) -> Result<bool> {
        Ok(anchor <= self.last() && self.agrees(stream, anchor)?)
    }

    /// Returns `None` if there is no log. It costs two recoveries.
    pub fn preview_retention(
        &mut self,
        settings: StreamSettings,
        now: Now,
    ) -> Result<Option<RetentionPreview>> {
        let Some(log) = &mut self.log else { return Ok(None) };
        log.write()?;
        let ids = (log.segments.tail.header.stream, self.epoch);
        (self.log, self.is_poisoned) = (None, true);
        let mut sequencer =
            recovery::open_uncommitted(self.storage.clone(), settings, ids, now, &mut |_, _| ())?
                .sequencer;
        self.recover(&mut |_, _| ())?;
        if let Some(start) = sequencer.poll_commit() {
            sequencer.handle_synced(start.point());
        }
        Ok(Some(RetentionPreview(sequencer)))
    }

    /// Adds the records that it lacks. Returns false if they are of another history. After a
    /// [`LogError::Io`], they can be given again.
    pub fn copy(&mut self, replicated: ReplicatedBytes) -> Result<bool> {
        let ReplicatedBytes { stream, mut bytes, starts_segment, last, keep_from } = replicated;
        if !self.agrees(stream, last)? {
            return Ok(false);
        }
        if last > self.last() {
            if starts_segment && !self.open_segment(&mut bytes)? {
                return Ok(false);
            }
            if !self.log.as_mut().map_or(Ok(false), |it| it.append(bytes, last))? {
                return Ok(false);
            }
        }
        self.retain(if self.may_expire { keep_from } else { 0 }).map(|()| true)
    }

    fn recover(
        &mut self,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Option<(State, Option<TornTail>)>> {
        (self.log, self.is_poisoned) = (None, true);
        let recovered = recovery::recover(self.storage.clone(), None, self.epoch, progress)?;
        self.is_poisoned = false;
        Ok(recovered.map(|Recovered { state, segments, writer, torn }| {
            let next = state.head.next;
            self.log = Some(Log { segments, next, writer, steps: Vec::new(), unsynced: None });
            (state, torn)
        }))
    }

    /// Begins the segment whose header and snapshot are at the front of `bytes`, after the end
    /// record of the one before it unless the original began here.
    fn open_segment(&mut self, bytes: &mut Bytes) -> Result<bool> {
        let has_end = Header::decode(bytes, self.storage.path())?.is_none();
        let end = has_end.then(|| Record::split_from(bytes).ok()).flatten();
        let Some(header) = Header::decode(bytes, self.storage.path())? else { return Ok(false) };
        *bytes = bytes.slice(HEADER_BYTES..);
        let first = Record::split_from(bytes).ok();
        let Some(snapshot) = first.filter(|it| it.envelope().kind == Kind::Snapshot) else {
            return Ok(false);
        };
        if let Some(log) = &mut self.log {
            let tail = log.segments.tail;
            let is_next = header.number == tail.header.number + 1;
            match end {
                _ if header.number <= tail.header.number => return Ok(header == tail.header),
                Some(end) if is_next && tail.offset_of(&end) <= tail.offset => {
                    return log.rotate(end, header, snapshot);
                }
                _ if !std::mem::take(&mut self.has_expired) || !self.discard_for(&snapshot)? => {
                    return Ok(false);
                }
                _ => {}
            }
        }
        segment::create(&self.storage, header, &snapshot)?;
        self.recover(&mut |_, _| ()).map(|_| true)
    }

    /// Deletes this log, which the original's retention has passed, but only if the snapshot shows
    /// that the original once held all of it. Returns whether it did.
    fn discard_for(&mut self, snapshot: &Record) -> Result<bool> {
        let stream = self.stream().unwrap_or_default();
        let (Some((own, _)), Ok(later)) =
            (self.recover(&mut |_, _| ())?, State::from_snapshot(snapshot))
        else {
            return Ok(false);
        };
        let had_it = |&(epoch, _): &(Epoch, Cursor)| {
            later.end_of_epoch(&Bookmark { stream, epoch, cursor: own.head }) >= Some(own.head)
        };
        if !own.epochs.back().is_none_or(had_it) {
            return Ok(false);
        }
        if self.storage.open(checkpoint::FILE, Access::Read).is_ok() {
            self.storage.remove(checkpoint::FILE).context("remove", self.storage.path())?;
            sync_directory(&self.storage)?;
        }
        let removed = remove_segments_before(&self.storage, u64::MAX);
        self.recover(&mut |_, _| ())?;
        removed.map(|()| true)
    }

    fn retain(&mut self, keep_from: u64) -> Result<()> {
        let Some(log) = &mut self.log else { return Ok(()) };
        let keep_from = keep_from.min(log.segments.tail.header.number);
        if log.segments.oldest().number < keep_from {
            remove_segments_before(&self.storage, keep_from)?;
            log.segments.drop_oldest_while(|_, next| next.number <= keep_from);
        }
        Ok(())
    }
}

impl<S: Storage> Log<S> {
    fn append(&mut self, mut bytes: Bytes, last: Anchor) -> Result<bool> {
        while last.segment == self.segments.tail.header.number
            && let Ok(record) = Record::split_from(&mut bytes)
        {
            if self.segments.tail.offset_of(&record) >= self.segments.tail.offset {
                if !self.take(&record)? {
                    break;
                }
                self.steps.push(Step::Append(record));
            }
        }
        self.write().map(|()| self.segments.tail.last == last)
    }

    fn rotate(&mut self, end: Record, header: Header, snapshot: Record) -> Result<bool> {
        if !self.take(&end)? {
            return Ok(false);
        }
        self.segments.rotate(Tail::after_snapshot(header, &snapshot));
        self.steps.push(Step::Rotate { end, header, snapshot });
        self.write().map(|()| true)
    }

    /// Advances the tail past a record, if that is the next one.
    fn take(&mut self, record: &Record) -> Result<bool> {
        let (envelope, tail) = (record.envelope(), &self.segments.tail);
        if tail.offset_of(record) != tail.offset || envelope.previous != tail.last.checksum {
            return Ok(false);
        }
        // Recovery trusts an envelope's `synced` offset, so this copy must be synced that far.
        if envelope.synced > self.segments.tail.synced {
            self.write()?;
            self.unsynced.take().map(Unsynced::sync).transpose()?;
            self.segments.tail.synced = self.segments.tail.offset;
        }
        self.segments.tail.advance(record);
        self.next = envelope.next();
        Ok(true)
    }

    /// What cannot be written stays with the writer, for the next call.
    fn write(&mut self) -> Result<()> {
        if !self.steps.is_empty() {
            let point = self.segments.tail.commit_point(Ticket::default(), Cursor::at(self.next));
            let steps = std::mem::take(&mut self.steps);
            self.writer.push(Commit { steps, point, reserve_bytes: crate::reserve::size_for(0) });
        }
        let written = self.writer.write()?;
        self.unsynced = written.unsynced.or(self.unsynced.take());
        written.blocked.map_or(Ok(()), Err)
    }
}
