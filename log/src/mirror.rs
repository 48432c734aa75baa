//! A log that is a copy of another node's, byte for byte. It only ever grows by records that follow
//! its own last one, so a log with another history is never written to.

use std::collections::VecDeque;

use crate::settings::StreamSettings;
use bytes::Bytes;
use tp_proto::position::{Bookmark, Cursor, Epoch, Position, StreamId};
use tp_proto::record::{Anchor, Kind, Record, envelope_checksum};
use tp_proto::stats::Positions;

use crate::commit::{Commit, CommitPoint, Step, Tail, Ticket};
use crate::error::Context;
use crate::recovery::{self, Recovered};
use crate::scanner::Scanner;
use crate::segment::{self, HEADER_BYTES, Header};
use crate::sequencer::{Closed, Sequencer};
use crate::state::State;
use crate::writer::{Unsynced, Writer};
use crate::{Access, LogError, Maintenance, Now, Storage, TornTail, checkpoint};

/// The bytes of one or more [pieces](crate::LogChunk), of which only the first may open a segment.
pub struct Copied {
    pub stream: StreamId,
    pub bytes: Bytes,
    pub opens: bool,
    /// The original's last record, as of these bytes.
    pub last: Anchor,
    /// The oldest segment that the original keeps.
    pub keep_from: u64,
}

pub struct Mirror<S: Storage> {
    storage: S,
    /// Names the file that a torn tail is saved in.
    epoch: Epoch,
    /// Whether the stream has retention, without which nothing here is given up.
    may_expire: bool,
    /// Whether the original's retention has removed all that this log holds.
    has_expired: bool,
    log: Option<Log<S>>,
    is_in_doubt: bool,
}

struct Log<S: Storage> {
    closed: VecDeque<Closed>,
    tail: Tail,
    next: Position,
    writer: Writer<S>,
    steps: Vec<Step>,
    unsynced: Option<Unsynced<S::File>>,
}

/// The start of a segment, and the end of the one before it unless the original began here.
struct Opening {
    end: Option<Record>,
    header: Header,
    snapshot: Record,
}

/// What retention would do to a mirror's log if its worker ran the stream. It is that worker's
/// sequencer, with no writer, so it follows the same rules and changes no file.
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
    ) -> Result<(Self, Option<TornTail>), LogError> {
        let mut mirror =
            Self { storage, epoch, may_expire, has_expired: false, log: None, is_in_doubt: false };
        let (state, torn) = mirror.recover(progress)?.unzip();
        match state.and_then(|it| it.owner) {
            Some(owner) => Err(LogError::Ledger(mirror.storage.path().into(), owner.to_string())),
            None => Ok((mirror, torn.flatten())),
        }
    }

    pub fn may_expire(&self) -> bool {
        self.may_expire
    }

    /// Only a log that has expired gives way to a later segment that does not follow it. Otherwise
    /// JetStream has lost what lay between, and this log may be the last that has it all.
    pub fn set_expired(&mut self, has_expired: bool) {
        self.has_expired = has_expired && self.may_expire;
    }

    /// Whether it has failed to read its own files again, and so must not be used any more.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    /// Checks that its newest segment is still in its place. An error is the mirror's end.
    pub fn check(&self) -> Result<(), LogError> {
        self.log.as_ref().map_or(Ok(()), |log| log.writer.check())
    }

    pub fn stream(&self) -> Option<StreamId> {
        self.log.as_ref().map(|it| it.tail.header.stream)
    }

    /// Its last record, or zeros.
    pub fn last(&self) -> Anchor {
        self.log.as_ref().map(|it| it.tail.last).unwrap_or_default()
    }

    pub fn positions(&self) -> Positions {
        let Some(log) = &self.log else {
            return Positions { min: 1, next: 1, ..Positions::default() };
        };
        let min = log.closed.front().map_or(log.tail.header, |it| it.header).start.next.get();
        Positions {
            min,
            current: log.next.before(),
            next: log.next.get(),
            durable: log.next.before(),
        }
    }

    pub fn log_bytes(&self) -> u64 {
        let size = |log: &Log<S>| {
            log.closed.iter().map(|it| it.bytes).sum::<u64>() + u64::from(log.tail.offset)
        };
        self.log.as_ref().map_or(0, size)
    }

    /// Writes all that it has taken. With no log, it makes an empty one, whose bytes depend on
    /// nothing but its id.
    pub fn begin(&mut self, stream: StreamId) -> Result<(), LogError> {
        if let Some(log) = &mut self.log {
            return log.write();
        }
        recovery::create(&self.storage, stream, Now::default())?;
        self.recover(&mut |_, _| ()).map(drop)
    }

    /// Whether this could be the log of `stream` that has the record `anchor`.
    pub fn agrees(&mut self, stream: StreamId, anchor: Anchor) -> Result<bool, LogError> {
        let Some(log) = &mut self.log else { return Ok(true) };
        if log.tail.header.stream != stream {
            return Ok(false);
        }
        log.write()?;
        let mut headers = log.closed.iter().map(|it| it.header).chain([log.tail.header]);
        let is_within =
            (anchor.segment, anchor.offset) <= (log.tail.last.segment, log.tail.last.offset);
        match headers.find(|it| it.number == anchor.segment) {
            Some(header) if is_within && anchor != log.tail.last => {
                Ok(Scanner::open(&self.storage, header.name(), Access::Read)?
                    .find(anchor)?
                    .is_some())
            }
            _ => Ok(true),
        }
    }

    /// Whether it has that record of `stream`, or had it before retention.
    pub fn holds(&mut self, stream: StreamId, anchor: Anchor) -> Result<bool, LogError> {
        Ok(anchor <= self.last() && self.agrees(stream, anchor)?)
    }

    /// Gives `None` if there is no log. It costs two recoveries.
    pub fn preview_retention(
        &mut self,
        settings: StreamSettings,
        now: Now,
    ) -> Result<Option<RetentionPreview>, LogError> {
        let Some(log) = &mut self.log else { return Ok(None) };
        log.write()?;
        let ids = (log.tail.header.stream, self.epoch);
        (self.log, self.is_in_doubt) = (None, true);
        let mut sequencer =
            recovery::open_held(self.storage.clone(), settings, ids, now, &mut |_, _| ())?
                .sequencer;
        self.recover(&mut |_, _| ())?;
        if let Some(start) = sequencer.poll_commit() {
            sequencer.handle_synced(start.point());
        }
        Ok(Some(RetentionPreview(sequencer)))
    }

    /// Adds the records that it lacks. Gives false if they are of another history. After an
    /// [`LogError::Io`], they can be given again.
    pub fn copy(&mut self, copied: Copied) -> Result<bool, LogError> {
        let Copied { stream, mut bytes, opens, last, keep_from } = copied;
        if !self.agrees(stream, last)? {
            return Ok(false);
        }
        if last > self.last() {
            let opening = opens.then(|| Opening::take(&mut bytes, self.storage.path()));
            if let Some(opening) = opening.transpose()?
                && !opening.map_or(Ok(false), |it| self.open_segment(it))?
            {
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
    ) -> Result<Option<(State, Option<TornTail>)>, LogError> {
        (self.log, self.is_in_doubt) = (None, true);
        let recovered = recovery::recover(self.storage.clone(), None, self.epoch, progress)?;
        self.is_in_doubt = false;
        Ok(recovered.map(|Recovered { state, closed, tail, writer, torn }| {
            self.log = Some(Log {
                closed,
                tail,
                next: state.head.next,
                writer,
                steps: Vec::new(),
                unsynced: None,
            });
            (state, torn)
        }))
    }

    fn open_segment(
        &mut self,
        Opening { end, header, snapshot }: Opening,
    ) -> Result<bool, LogError> {
        if let Some(log) = &mut self.log {
            let is_next = header.number == log.tail.header.number + 1;
            match end {
                _ if header.number <= log.tail.header.number => {
                    return Ok(header == log.tail.header);
                }
                Some(end) if is_next && log.tail.offset_of(&end) <= log.tail.offset => {
                    return log.rotate(end, header, snapshot);
                }
                _ if !std::mem::take(&mut self.has_expired) || !self.give_way_to(&snapshot)? => {
                    return Ok(false);
                }
                _ => {}
            }
        }
        let name = header.name();
        segment::write_draft(&self.storage, &name.draft(), &[&header.encode(), snapshot.bytes()])?;
        segment::install(&self.storage, name)?;
        self.recover(&mut |_, _| ()).map(|_| true)
    }

    /// The original's retention has removed all that this log holds, and more. It follows suit if
    /// the snapshot shows that the original once had it all.
    fn give_way_to(&mut self, snapshot: &Record) -> Result<bool, LogError> {
        let stream = self.stream().unwrap_or_default();
        let (Some((own, _)), Ok(later)) =
            (self.recover(&mut |_, _| ())?, State::from_snapshot(snapshot))
        else {
            return Ok(false);
        };
        let had_it = |&(epoch, _): &(Epoch, Cursor)| {
            later
                .end_of_epoch(&Bookmark { stream, epoch, cursor: own.head })
                .is_some_and(|end| end >= own.head)
        };
        if !own.epochs.back().is_none_or(had_it) {
            return Ok(false);
        }
        if self.storage.open(checkpoint::FILE, Access::Read).is_ok() {
            self.storage.remove(checkpoint::FILE).context("remove", self.storage.path())?;
            self.storage.sync().sync_context(self.storage.path())?;
        }
        let removed =
            Maintenance { keep_from: Some(u64::MAX), ..Maintenance::default() }.run(&self.storage);
        self.recover(&mut |_, _| ())?;
        removed.map(|()| true)
    }

    fn retain(&mut self, keep_from: u64) -> Result<(), LogError> {
        let Some(log) = &mut self.log else { return Ok(()) };
        let keep_from = keep_from.min(log.tail.header.number);
        if log.closed.front().is_some_and(|it| it.header.number < keep_from) {
            Maintenance { keep_from: Some(keep_from), ..Maintenance::default() }
                .run(&self.storage)?;
            log.closed.retain(|it| it.header.number >= keep_from);
        }
        Ok(())
    }
}

impl<S: Storage> Log<S> {
    fn append(&mut self, mut bytes: Bytes, last: Anchor) -> Result<bool, LogError> {
        while last.segment == self.tail.header.number
            && let Ok(record) = Record::split_from(&mut bytes)
        {
            if self.tail.offset_of(&record) >= self.tail.offset {
                if !self.take(&record)? {
                    break;
                }
                self.steps.push(Step::Append(record));
            }
        }
        self.write().map(|()| self.tail.last == last)
    }

    fn rotate(&mut self, end: Record, header: Header, snapshot: Record) -> Result<bool, LogError> {
        if !self.take(&end)? {
            return Ok(false);
        }
        self.closed.push_back(Closed { header: self.tail.header, bytes: self.tail.offset.into() });
        let last = Anchor {
            segment: header.number,
            offset: HEADER_BYTES as u32,
            checksum: envelope_checksum(snapshot.bytes()),
        };
        let offset = last.offset + snapshot.bytes().len() as u32;
        self.tail = Tail::resume(header, offset, offset, last);
        self.steps.push(Step::Rotate { end, header, snapshot });
        self.write().map(|()| true)
    }

    /// Moves past a record, if it is the next.
    fn take(&mut self, record: &Record) -> Result<bool, LogError> {
        let envelope = record.envelope();
        if self.tail.offset_of(record) != self.tail.offset
            || envelope.previous != self.tail.last.checksum
        {
            return Ok(false);
        }
        // Recovery believes what an envelope says is synced, so that must be true here too.
        if envelope.synced > self.tail.synced {
            self.write()?;
            self.unsynced.take().map(Unsynced::sync).transpose()?;
            self.tail.synced = self.tail.offset;
        }
        self.tail.pass(record);
        self.next = envelope.next();
        Ok(true)
    }

    /// What cannot be written stays with the writer, for the next call.
    fn write(&mut self) -> Result<(), LogError> {
        if !self.steps.is_empty() {
            let Tail { last: anchor, offset, .. } = self.tail;
            let point = CommitPoint {
                ticket: Ticket::default(),
                head: Cursor::at(self.next),
                anchor,
                offset,
            };
            self.writer.push(Commit {
                steps: std::mem::take(&mut self.steps),
                point,
                reserve_bytes: crate::reserve::size_for(0),
            });
        }
        let written = self.writer.write()?;
        self.unsynced = written.unsynced.or(self.unsynced.take());
        written.blocked.map_or(Ok(()), Err)
    }
}

impl Opening {
    /// Gives `None` if `bytes` do not begin with one.
    fn take(bytes: &mut Bytes, path: &std::path::Path) -> Result<Option<Self>, LogError> {
        let has_end = Header::decode(bytes, path)?.is_none();
        let end = has_end.then(|| Record::split_from(bytes).ok()).flatten();
        let Some(header) = Header::decode(bytes, path)? else { return Ok(None) };
        *bytes = bytes.slice(HEADER_BYTES..);
        let snapshot =
            Record::split_from(bytes).ok().filter(|it| it.envelope().kind == Kind::Snapshot);
        Ok(snapshot.map(|snapshot| Self { end, header, snapshot }))
    }
}
