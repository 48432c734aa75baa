//! Defines the error for an open segment that another program has deleted, moved, truncated or
//! replaced, and the record of how far that segment had been synced.
//!
//! Writing and syncing a deleted or moved file still succeed. So the writer checks the file against
//! its path before each write and after each fsync.
//!
//! A segment that was truncated or replaced by an older copy could look complete at the next start.
//! So the writer saves a [`SyncPoint`] in the file `synced`, which recovery and repair trust as
//! they do a checkpoint.

use std::path::PathBuf;
use std::{fmt, io};

use minicbor::{Decode, Encode};
use tp_proto::position::{Position, StreamId};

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
    pub(crate) cause: LossCause,
    pub(crate) synced: SyncPoint,
}

#[derive(Debug)]
pub(crate) enum LossCause {
    Unreachable(io::Error),
    Replaced,
    Truncated,
    Overwritten,
}

/// How far one segment is known to have been synced.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct SyncPoint {
    #[n(0)]
    pub stream: StreamId,
    #[n(1)]
    pub segment: u64,
    #[n(2)]
    pub offset: u32,
    #[n(3)]
    pub next: Position,
}

impl SyncPoint {
    /// The offset up to which it proves this segment was synced, and the position at that point.
    pub fn synced_extent(&self, stream: StreamId, segment: u64) -> (u64, Option<Position>) {
        match (self.stream, self.segment) == (stream, segment) {
            true => (self.offset.into(), Some(self.next)),
            false => (0, None),
        }
    }
}

impl fmt::Display for LossCause {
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
