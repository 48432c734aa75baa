//! Detects a log or a segment that has gone missing, so that a stream whose directory was deleted
//! or is not mounted does not silently start again empty.
//!
//! The marker file `.streams/NAME` in the log root holds the id of the stream's last log.

use std::io;
use std::path::Path;

use tp_proto::position::StreamId;

use crate::error::{Context, Damage, LogError, Result};
use crate::files::{sync_directory, write_temp};
use crate::storage::{Access, File, Storage};
use crate::{Directory, checkpoint, segment};

/// The file in the log root which records that a stream has had a log.
#[derive(Clone)]
pub struct StreamMarker {
    folder: Directory,
    stream: String,
}

impl StreamMarker {
    pub fn new(log_root: &Path, stream: &str) -> Self {
        // No stream's name begins with a dot.
        Self { folder: Directory::new(log_root.join(".streams")), stream: stream.into() }
    }

    /// The id of the stream's last log, as text. There is none if it has never had one here.
    pub fn id(&self) -> Result<Option<String>> {
        let mut bytes = Vec::new();
        let file = self.folder.open(&self.stream, Access::Read);
        match file.and_then(|file| file.read_at(0, 16, &mut bytes)) {
            Ok(()) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error).context("read", &self.folder.path().join(&self.stream)),
        }
    }

    /// Stores the id of the log that the stream has now, durably.
    pub fn remember(&self, id: StreamId) -> Result<()> {
        if self.id()? == Some(id.to_string()) {
            return Ok(());
        }
        self.folder.create()?;
        let temp_file = format!(".{}", self.stream);
        write_temp(&self.folder, &temp_file, &[format!("{id}\n").as_bytes()])?;
        self.folder.rename(&temp_file, &self.stream).context("write in", self.folder.path())?;
        sync_directory(&self.folder)
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Whether a directory is there and holds any segment, whole or not.
pub fn has_log(storage: &impl Storage) -> Result<bool> {
    match segment::list(storage) {
        Ok(segments) => Ok(!segments.is_empty() || !segment::misplaced(storage)?.is_empty()),
        Err(LogError::Io { cause, .. }) if is_absent(&cause) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Describes the first segment that is missing between two others, if any is.
pub fn find_missing_segment(storage: &impl Storage) -> Option<Damage> {
    let find = || {
        let names = segment::list(storage).ok()?;
        names.windows(2).find_map(|pair| pair[0].check_successor(storage, pair[1]).err())
    };
    // A listing may pass over a segment that is made while it is under way.
    find().and_then(|_| find())
}

/// Renames a checkpoint that has outlived all its segments, since recovery would refuse it.
pub fn set_aside_orphan_checkpoint(storage: &impl Storage) -> Result<()> {
    match checkpoint::read(storage) {
        Some(old) if !has_log(storage)? => {
            let aside = format!("{}-{}", checkpoint::FILE, old.stream);
            storage.rename(checkpoint::FILE, &aside).context("rename a file in", storage.path())?;
            sync_directory(storage)
        }
        _ => Ok(()),
    }
}
