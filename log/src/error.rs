//! Defines the errors from opening, writing and reading a log, and the description of damaged data.

use std::io;
use std::path::{Path, PathBuf};

use tp_proto::position::{Cursor, Position};
use tp_proto::wire::{Code, Refusal};

use crate::lost_segment::LostSegment;

pub(crate) type Result<T, E = LogError> = std::result::Result<T, E>;

/// Why the log cannot be opened, written or read.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// The same call may work later.
    #[error("cannot {action} {}: {cause}{}", path.display(), advice(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    /// An fsync failed, so the writer must stop. Recovery rewrites the records that it covered.
    #[error("cannot sync {}: {cause}; check the disk", path.display())]
    Sync { path: PathBuf, cause: io::Error },
    #[error(
        "{} is in use by another writer; stop that node or tp-worker, or use another logRoot",
        .0.display()
    )]
    Locked(PathBuf),
    #[error(
        "{} is on {name}, where a lock does not keep another host from writing too; move it to a \
         local disk",
        path.display()
    )]
    NetworkFileSystem { path: PathBuf, name: &'static str },
    /// The writer must stop, and should [record](LostSegment::record) how far it had synced.
    #[error(transparent)]
    Lost(#[from] LostSegment),
    #[error(
        "{} has format version {found}, and this tpo reads up to {supported}; upgrade tpo",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("{} holds no log; give a stream's own directory, such as tpo-data/trades", .0.display())]
    NoLog(PathBuf),
    #[error("{} and {other} cannot belong to one log; move the stray one away, and run `tpo log repair`", one.display())]
    ConflictingSegments { one: PathBuf, other: String },
    #[error(
        "{} no longer holds the record at which JetStream's copy ends; delete that stream in \
         JetStream, to have this log uploaded afresh",
        .0.display()
    )]
    DivergedFromJetStream(PathBuf),
    /// A stream was to be kept where a certified sender or listener keeps its ledger.
    #[error("{} is the ledger of {}; move that, or rename the stream", .0.display(), .1)]
    Ledger(PathBuf, String),
    /// The settings would change a table that has rows.
    #[error("{0}")]
    Tables(String),
    /// What a reader asked for is older than anything on disk.
    #[error("the log now begins at position {}", oldest.next)]
    Removed { oldest: Cursor },
    /// A reader has found some other log than the one that it was sent to.
    #[error("{} does not hold the log that the worker is writing", .0.display())]
    OtherLog(PathBuf),
}

impl LogError {
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// What a client is told when the log cannot be read.
impl From<LogError> for Refusal {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Io { .. } => Code::TRY_AGAIN.because(error),
            _ => Code::DAMAGED.because(error),
        }
    }
}

fn advice(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        StorageFull | QuotaExceeded => "; free some space on that disk",
        PermissionDenied | ReadOnlyFilesystem | NotADirectory => {
            "; this user needs access to the stream's directory, which logRoot sets"
        }
        _ => "",
    }
}

/// Synced data that is corrupt or missing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{}. Restore a backup, or keep all that is whole with `tpo log repair {}`",
    self.what(), self.path.parent().unwrap_or(&self.path).display()
)]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    /// The first position that may be lost.
    pub from: Position,
    /// The position after the last that may be lost, if that is known.
    pub until: Option<Position>,
    pub problem: String,
}

impl Damage {
    /// Describes the location and the affected positions, without the advice.
    pub fn what(&self) -> String {
        let Self { path, offset, from, until, problem } = self;
        let cost = match until {
            Some(until) if *until == from.plus(1) => format!("Position {from} is affected"),
            Some(until) if until > from => {
                format!("Positions {from} to {} are affected", until.before())
            }
            Some(_) => format!("It lies just before position {from}"),
            None => format!("Positions from {from} on may be affected"),
        };
        format!("{} is damaged at offset {offset}: {problem}. {cost}", path.display())
    }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
    fn sync_context(self, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| LogError::Io { action, path: path.to_owned(), cause })
    }

    fn sync_context(self, path: &Path) -> Result<T> {
        self.map_err(|cause| LogError::Sync { path: path.to_owned(), cause })
    }
}
