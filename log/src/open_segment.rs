//! Appends to and fsyncs the newest segment file. An fsync counts only if this is still the file at
//! the segment's path, and it still holds what was synced before.

use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tp_proto::position::Position;

use crate::checkpoint;
use crate::commit::CommitPoint;
use crate::error::{Context, LogError, Result};
use crate::files::sync_directory;
use crate::lost_segment::{self, LossCause, LostSegment, SyncPoint};
use crate::mutex::lock;
use crate::segment::Header;
use crate::storage::{File, Storage};

/// Shared by the thread that writes and the one that syncs.
pub(crate) struct OpenSegment<F> {
    file: F,
    path: PathBuf,
    /// The kernel reports a failed write-back to only one caller, and then forgets it. So this
    /// mutex serializes fsyncs, and after one has failed, all later ones fail too.
    has_failed: Mutex<bool>,
    synced: Mutex<SyncPoint>,
    last_bytes: Mutex<LastBytes>,
}

/// The last bytes written, not counting zeros. A write just after a truncation gives the file its
/// size back, but leaves zeros in their place.
#[derive(Clone, Copy)]
struct LastBytes {
    offset: u64,
    bytes: [u8; 8],
}

impl LastBytes {
    /// Finds them in a record that ends at the offset `end`.
    fn of(record: &[u8], end: u64) -> Self {
        let mut bytes = [0; 8];
        let stop = record.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let start = stop.saturating_sub(bytes.len());
        let found = &record[start..record.len().min(start + bytes.len())];
        bytes[..found.len()].copy_from_slice(found);
        Self { offset: end - (record.len() - start) as u64, bytes }
    }
}

impl<F: File> OpenSegment<F> {
    /// `file` is synced up to `offset` and the position `next`, and ends with `last_record`.
    pub fn new(
        storage: &impl Storage,
        file: F,
        header: Header,
        (last_record, offset): (&[u8], u32),
        next: Position,
    ) -> Arc<Self> {
        let synced = SyncPoint { stream: header.stream, segment: header.number, offset, next };
        let (path, synced) = (header.name().path(storage), Mutex::new(synced));
        let last_bytes = Mutex::new(LastBytes::of(last_record, offset.into()));
        Arc::new(Self { file, path, has_failed: Mutex::new(false), synced, last_bytes })
    }

    /// Writes records at `offset`, which is the end of the file. Returns the new end.
    pub fn append(&self, offset: u64, records: &mut [IoSlice<'_>]) -> Result<u64> {
        let Some(last) = records.last() else { return Ok(offset) };
        let end = offset + records.iter().map(|it| it.len() as u64).sum::<u64>();
        let last_bytes = LastBytes::of(last, end);
        self.file.write_at(offset, records).context("write", &self.path)?;
        self.check_last_bytes()?;
        *lock(&self.last_bytes) = last_bytes;
        Ok(end)
    }

    fn check_last_bytes(&self) -> Result<()> {
        let (LastBytes { offset, bytes }, mut found) = (*lock(&self.last_bytes), Vec::new());
        self.file.read_at(offset, bytes.len(), &mut found).sync_context(&self.path)?;
        if found == bytes { Ok(()) } else { Err(self.lost(LossCause::Overwritten)) }
    }

    /// Checks that the path still leads to this file, and that it has at least `size` bytes.
    pub fn check(&self, size: u64) -> Result<()> {
        match self.file.size_at(&self.path) {
            Ok(Some(found)) if found >= size => Ok(()),
            Ok(Some(_)) => Err(self.lost(LossCause::Truncated)),
            Ok(None) => Err(self.lost(LossCause::Replaced)),
            Err(error) => Err(self.lost(LossCause::Unreachable(error))),
        }
    }

    /// Fsyncs everything written so far, which includes `point`.
    pub fn sync(&self, point: Option<CommitPoint>) -> Result<()> {
        let mut has_failed = lock(&self.has_failed);
        let result = match *has_failed {
            true => Err(io::Error::other("an earlier sync failed")),
            false => self.file.sync(),
        };
        *has_failed = result.is_err();
        result.sync_context(&self.path)?;

        let synced = *lock(&self.synced);
        // A point in the segment before was synced when this one was made.
        let point = point.filter(|it| it.anchor.segment == synced.segment);
        let point = point.filter(|it| it.offset > synced.offset);
        self.check(point.map_or(synced.offset, |it| it.offset).into())?;
        self.check_last_bytes()?;
        if let Some(CommitPoint { offset, head, .. }) = point {
            *lock(&self.synced) = SyncPoint { offset, next: head.next, ..synced };
        }
        Ok(())
    }

    fn lost(&self, cause: LossCause) -> LogError {
        LostSegment { path: self.path.clone(), cause, synced: *lock(&self.synced) }.into()
    }
}

impl LostSegment {
    /// Writes the file `synced`, unless the segment is gone, which recovery detects by itself.
    /// Errors are ignored, since the directory may be gone too.
    pub fn record(&self, storage: &impl Storage) {
        if !matches!(self.cause, LossCause::Unreachable(_)) {
            let written =
                checkpoint::write(storage, lost_segment::FILE, &checkpoint::seal(&self.synced));
            let _ = written.and_then(|()| sync_directory(storage));
        }
    }
}
