//! The segment that is being written. A sync counts only if this is still the file at its path, and
//! still holds what was synced before.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tp_proto::position::Position;
use tp_proto::record::{Anchor, envelope_checksum};

use crate::commit::Point;
use crate::error::{Context, LogError};
use crate::loss::{Cause, Loss, Synced};
use crate::segment::Header;
use crate::storage::{File, Storage};

/// Shared by the thread that writes and the one that syncs.
pub(crate) struct OpenSegment<F> {
    pub file: F,
    pub path: PathBuf,
    /// The kernel reports a failed write-back to only one caller, and then forgets it. So syncs
    /// take turns, and after one has failed all do.
    has_failed: Mutex<bool>,
    /// How far it is synced, and a record or header that lies within that.
    synced: Mutex<(Synced, Anchor)>,
}

impl<F: File> OpenSegment<F> {
    /// `file` is synced up to `offset` and the position `next`, and holds `anchor`.
    pub fn new(
        storage: &impl Storage,
        file: F,
        header: Header,
        (anchor, offset): (Anchor, u32),
        next: Position,
    ) -> Arc<Self> {
        let synced = Synced { stream: header.stream, segment: header.number, offset, next };
        let (path, synced) = (header.name().path(storage), Mutex::new((synced, anchor)));
        Arc::new(Self { file, path, has_failed: Mutex::new(false), synced })
    }

    /// Checks that the path still leads to this file, and that it has at least `size` bytes.
    pub fn check(&self, size: u64) -> Result<(), LogError> {
        match self.file.size_at(&self.path) {
            Ok(Some(found)) if found >= size => Ok(()),
            Ok(Some(_)) => Err(self.lost(Cause::Truncated)),
            Ok(None) => Err(self.lost(Cause::Replaced)),
            Err(error) => Err(self.lost(Cause::Unreachable(error))),
        }
    }

    /// Makes all that has been written durable, which reaches at least to `point`.
    pub fn sync(&self, point: Option<Point>) -> Result<(), LogError> {
        let mut has_failed = lock(&self.has_failed);
        let result = match *has_failed {
            true => Err(io::Error::other("an earlier sync failed")),
            false => self.file.sync(),
        };
        *has_failed = result.is_err();
        result.sync_context(&self.path)?;

        let (synced, anchor) = *lock(&self.synced);
        // A point in the segment before was synced when this one was made.
        let point = point.filter(|it| it.anchor.segment == synced.segment);
        let point = point.filter(|it| it.offset > synced.offset);
        self.check(point.map_or(synced.offset, |it| it.offset).into())?;
        // A write just after a truncation gives the file its size back, but leaves a hole.
        let mut checksum = Vec::new();
        let read = self.file.read_at(anchor.offset.into(), size_of::<u32>(), &mut checksum);
        read.sync_context(&self.path)?;
        if envelope_checksum(&checksum) != anchor.checksum {
            return Err(self.lost(Cause::Overwritten));
        }
        if let Some(Point { offset, head, anchor, .. }) = point {
            *lock(&self.synced) = (Synced { offset, next: head.next, ..synced }, anchor);
        }
        Ok(())
    }

    fn lost(&self, cause: Cause) -> LogError {
        Loss { path: self.path.clone(), cause, synced: lock(&self.synced).0 }.into()
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
