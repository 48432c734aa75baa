//! A certified sender's or listener's ledger. This opens and recovers it, and then decides which
//! jobs to give its [`Disk`], and when.

use std::path::PathBuf;
use std::time::Duration;

use tp_log::ledger::{self, Contents, Owner};
use tp_log::settings::{SEGMENT_SIZE_RANGE, StreamSettings};
use tp_log::{LogError, MARGIN_BYTES, Now, Reader, Sequencer, Storage, Ticket};
use tp_proto::position::{Cursor, Epoch, Position, StreamId};
use tp_proto::record::{Kind, Record};

use super::deadlines::Deadlines;
use super::disk::{Disk, Job, Outcome, Read};
use crate::{Error, ErrorKind};

const SEGMENT_BYTES: u64 = 32 << 20;

/// Only whole segments leave, so one is no more than this part of the limit.
const SEGMENTS_PER_LIMIT: u64 = 8;

/// How often the log is ticked while it is in use, and how often a nearly full disk is checked.
const TICK_TIME: Duration = Duration::from_millis(100);

/// An open ledger.
pub struct Ledger {
    pub(super) log: Sequencer,
    pub(super) limit_bytes: u64,
    /// The time limits of what it held when it was opened.
    pub(super) deadlines: Deadlines,
    path: PathBuf,
    pub(super) is_busy: bool,
    /// Whether it was closing, and had nothing left to do.
    pub(super) is_closed: bool,
    ticked: Duration,
    free_bytes: u64,
    /// Set while the disk's free space is to be checked again.
    is_short: bool,
    blocked: Option<Error>,
    /// Why it will never sync anything again.
    pub(super) failure: Option<Error>,
}

impl Ledger {
    /// Recovers or makes the ledger in `storage`, whose lock the caller holds. Both `ids` must be
    /// random. This does I/O.
    pub fn open<S: Storage + Clone>(
        storage: S,
        owner: Owner,
        limit_bytes: u64,
        ids: [u64; 2],
        now: Now,
    ) -> Result<(Self, Disk<S>), Error> {
        let path = storage.path().to_owned();
        let what = match ledger::examine(&storage).map_err(ledger_error)? {
            Contents::Ledger(it) if it.owner != owner => {
                Some(format!("is the ledger of {}", it.owner))
            }
            Contents::Stream => Some("holds a stream".to_owned()),
            Contents::Other => Some("holds other files".to_owned()),
            Contents::Ledger(_) | Contents::Blank => None,
        };
        if let Some(what) = what {
            return Err(ErrorKind::Invalid.because(format_args!(
                "{} {what}; give {owner} a directory of its own",
                path.display()
            )));
        }
        let share = limit_bytes / SEGMENTS_PER_LIMIT;
        let segment_size = share.clamp(*SEGMENT_SIZE_RANGE.start(), SEGMENT_BYTES);
        let settings = StreamSettings { segment_size, ..StreamSettings::default() };
        let ids = (StreamId(ids[0]), Epoch(ids[1]));
        let opened = tp_log::open(storage.clone(), settings, ids, now, &mut |_, _| ());
        let tp_log::Opened { sequencer: mut log, mut writer, .. } = opened.map_err(ledger_error)?;
        if log.owner().is_none() {
            log.claim(owner, now);
            tp_log::commit_now(&mut log, &mut writer).map_err(ledger_error)?;
        }
        let deadlines = read_deadlines(storage, &log, now).map_err(ledger_error)?;
        let disk = Disk::new(writer, log.stream());
        let (ticked, free_bytes) = (now.uptime, disk.free_bytes());
        let ledger = Self {
            log,
            limit_bytes,
            deadlines,
            path,
            is_busy: false,
            is_closed: false,
            ticked,
            free_bytes,
            is_short: false,
            blocked: None,
            failure: None,
        };
        Ok((ledger, disk))
    }

    pub(super) fn id(&self) -> u64 {
        self.log.stream().0
    }

    /// The number after the last message that is synced.
    pub(super) fn end(&self) -> u64 {
        self.log.durable().head.next.get()
    }

    pub(super) fn has_synced(&self, ticket: Ticket) -> bool {
        self.log.durable().ticket >= ticket
    }

    /// Why it cannot sync anything, now or for ever.
    #[inline]
    pub(super) fn error(&self) -> Option<&Error> {
        self.failure.as_ref().or(self.blocked.as_ref())
    }

    /// Checks that the disk can take this much more, and still has room for confirmations.
    #[inline]
    pub(super) fn check_space(&mut self, bytes: usize) -> Result<(), Error> {
        if self.free_bytes < MARGIN_BYTES + bytes as u64 {
            self.is_short = true;
            return Err(ErrorKind::Full.because(format_args!(
                "the disk of the ledger {} is full; free some space, or start or remove the \
                 listeners that `tpo bus ledger` shows to be behind",
                self.path.display()
            )));
        }
        self.error().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Between jobs, this means that a write was refused, which may have been as the log opened.
    fn is_behind(&self) -> bool {
        !self.has_synced(self.log.ticket())
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        let is_watched = self.is_short || self.is_behind() || self.log.needs_sync_mark();
        (is_watched && !self.is_busy && self.failure.is_none()).then_some(self.ticked + TICK_TIME)
    }

    /// Call this only while the ledger is not busy. With `is_closing`, it closes once it has
    /// nothing to do.
    pub(super) fn poll_job(
        &mut self,
        read: Option<Read>,
        is_closing: bool,
        now: Now,
    ) -> Option<Job> {
        let mut job = self.next_job(read, now);
        if job.is_none() && is_closing {
            self.log.finish(now);
            job = self.next_job(None, now);
            self.is_closed = job.is_none();
        }
        job
    }

    fn next_job(&mut self, read: Option<Read>, now: Now) -> Option<Job> {
        if self.failure.is_some() {
            return None;
        }
        let is_due = now.uptime >= self.ticked + TICK_TIME;
        if is_due {
            self.log.tick(now);
            self.ticked = now.uptime;
        }
        let is_retry = is_due && (std::mem::take(&mut self.is_short) || self.is_behind());
        let (commit, maintenance) = (self.log.poll_commit(), self.log.poll_maintenance());
        self.is_busy = commit.is_some() || !maintenance.is_empty() || read.is_some() || is_retry;
        self.is_busy.then_some(Job { commit, maintenance, read })
    }

    /// Returns what was read, if anything was to be.
    pub(super) fn handle_outcome(&mut self, outcome: Outcome) -> Option<Vec<Record>> {
        (self.is_busy, self.free_bytes) = (false, outcome.free_bytes);
        self.blocked = outcome.blocked.map(|error| ErrorKind::Full.because(ledger_error(error)));
        match outcome.synced {
            Ok(point) => point.into_iter().for_each(|point| self.log.handle_synced(point)),
            Err(error) => self.failure = Some(ledger_error(error)),
        }
        match outcome.records? {
            Ok(records) => return Some(records),
            // The listener asks again.
            Err(error @ LogError::Io { .. }) => tracing::warn!("{error}"),
            Err(error) => self.failure = Some(ledger_error(error)),
        }
        None
    }
}

pub(super) fn position(number: u64) -> Position {
    Position::new(number).unwrap_or(Position::FIRST)
}

pub(super) fn cursor(number: u64) -> Cursor {
    Cursor::at(position(number))
}

/// What a repair has found to be lost counts as past its limit, so that both sides are told.
fn read_deadlines(storage: impl Storage, log: &Sequencer, now: Now) -> Result<Deadlines, LogError> {
    let mut deadlines = Deadlines::default();
    Reader::new(storage, log.stream()).find(log.oldest(), log.head(), |envelope| {
        let numbers = envelope.position.get()..envelope.next().get();
        match ledger::deadline(envelope) {
            Some(deadline) if deadline > now.wall => deadlines.push(numbers, deadline, now.wall),
            None if envelope.kind != Kind::Hole => {}
            _ => deadlines.pass(numbers),
        }
        false
    })?;
    Ok(deadlines)
}

/// Converts a log error, with advice that suits a ledger.
pub(super) fn ledger_error(error: LogError) -> Error {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    match &error {
        LogError::Locked(path) => ErrorKind::NameInUse.because(format_args!(
            "the ledger {} is in use by another program; stop that, or use another directory",
            path.display()
        )),
        LogError::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded) => {
            ErrorKind::Full.because(error)
        }
        LogError::Io { action, path, cause } => ErrorKind::System.because(format_args!(
            "cannot {action} {}: {cause}; a ledger needs a directory that this user can write",
            path.display()
        )),
        LogError::Damaged(damage) => ErrorKind::Damaged.because(format_args!(
            "{}. Keep all that is whole with `tpo log repair {}`, and do not restore a copy",
            damage.what(),
            damage.path.parent().unwrap_or(&damage.path).display()
        )),
        LogError::Sync { .. } | LogError::NetworkFileSystem { .. } => {
            ErrorKind::System.because(error)
        }
        LogError::Lost(_) => ErrorKind::Damaged.because(format_args!(
            "{error}. Put the ledger back as it was, or start with a new one"
        )),
        _ => ErrorKind::Damaged.because(error),
    }
}
