//! What a writer knows when another program takes its open segment away.
//!
//! A write to a file that has been deleted or moved still succeeds, and so does its sync. So the
//! writer looks at the file and its path before each write and after each sync.
//!
//! A segment that has been cut short or replaced by an earlier copy could pass for a whole log at
//! the next start. So the writer leaves the file `synced`, which says how far the segment went.
//! Recovery and repair take its word as they take a checkpoint's.

use std::path::PathBuf;
use std::{fmt, io};

use minicbor::{Decode, Encode};
use tp_proto::position::{Position, StreamId};

use crate::checkpoint;
use crate::error::{Context, LogError};
use crate::segment::Header;
use crate::storage::Storage;

pub(crate) const FILE: &str = "synced";

/// The open segment is no longer the file that was written.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} {cause} while it was being written, so nothing more is acknowledged; it had been synced up \
     to position {}",
    path.display(), synced.next.before()
)]
pub struct LostSegment {
    pub(crate) path: PathBuf,
    pub(crate) cause: Cause,
    pub(crate) synced: Synced,
}

#[derive(Debug)]
pub(crate) enum Cause {
    Unreachable(io::Error),
    Replaced,
    Truncated,
    Overwritten,
}

/// How far one segment is known to have been synced.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct Synced {
    #[n(0)]
    pub stream: StreamId,
    #[n(1)]
    pub segment: u64,
    #[n(2)]
    pub offset: u32,
    #[n(3)]
    pub next: Position,
}

impl LostSegment {
    /// Leaves the file `synced` in the writer's directory, if the segment's name is still in use.
    /// Recovery sees a missing segment by itself.
    pub fn record(&self, storage: &impl Storage) {
        let write = || -> Result<(), LogError> {
            checkpoint::write(storage, FILE, &checkpoint::seal(&self.synced))?;
            storage.sync().sync_context(storage.path())
        };
        if !matches!(self.cause, Cause::Unreachable(_)) {
            // The directory may have gone too.
            let _ = write();
        }
    }
}

impl Synced {
    pub fn read(storage: &impl Storage) -> Option<Self> {
        checkpoint::read_sealed(storage, FILE)
    }

    /// How much of the segment with this header it shows to have been synced, and the position that
    /// that reaches.
    pub fn vouches_for(&self, header: &Header) -> (u64, Option<Position>) {
        match (self.stream, self.segment) == (header.stream, header.number) {
            true => (self.offset.into(), Some(self.next)),
            false => (0, None),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) if error.kind() == io::ErrorKind::NotFound => {
                f.write_str("was deleted, moved or unmounted")
            }
            Self::Unreachable(error) => write!(f, "went out of reach ({error})"),
            Self::Replaced => f.write_str("was replaced by another file"),
            Self::Truncated => f.write_str("was truncated"),
            Self::Overwritten => f.write_str("was truncated or overwritten"),
        }
    }
}
