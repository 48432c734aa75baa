//! Makes the end of a recovered segment safe to append to. It saves and truncates a partly written
//! (torn) tail, and rewrites and fsyncs the records that may not have reached the disk.

use std::fmt;
use std::io::IoSlice;
use std::path::PathBuf;

use tp_proto::position::{Epoch, Position};

use super::replay::Replayed;
use crate::error::{Context, Result};
use crate::scanner::Scanner;
use crate::storage::{File, Storage};

/// Bytes after the last whole record, left by a write that was cut off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    pub path: PathBuf,
    pub offset: u64,
    pub bytes: u64,
    /// The position that the log goes on from.
    pub next: Position,
    /// Where the bytes are kept, if there was room.
    pub saved: Option<PathBuf>,
}

impl fmt::Display for TornTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, offset, bytes, next, saved } = self;
        write!(f, "cut a torn tail of {bytes} bytes from {} at offset {offset}", path.display())?;
        write!(f, "; the log goes on from position {next}; ")?;
        match saved {
            Some(saved) => write!(f, "the bytes are kept in {}", saved.display()),
            None => write!(f, "there was no room to keep the bytes"),
        }
    }
}

/// Writes the unproven records again, cuts off whatever follows them, and syncs.
pub(super) fn cut_and_resync<S: Storage>(
    storage: &S,
    replayed: &Replayed<S::File>,
    epoch: Epoch,
) -> Result<Option<TornTail>> {
    let scanner @ Scanner { file, path, .. } = &replayed.scanner;
    let (offset, size) = (u64::from(scanner.boundary().offset), scanner.size()?);
    let torn = replayed.is_torn.then(|| {
        let name = format!("torn-{:010}-{offset}-{epoch}", scanner.header.number);
        let saved =
            scanner.copy_to(storage, offset, &name).ok().map(|()| storage.path().join(name));
        let next = scanner.boundary().next;
        TornTail { path: path.clone(), offset, bytes: size - offset, next, saved }
    });
    if size > offset {
        file.truncate(offset).context("cut", path)?;
    }
    if let Some(&(start, _)) = replayed.unproven.front() {
        let records = replayed.unproven.iter();
        let mut parts: Vec<_> = records.map(|(_, record)| IoSlice::new(record.bytes())).collect();
        file.write_at(start.into(), &mut parts).context("write", path)?;
    }
    file.sync().sync_context(path)?;
    Ok(torn)
}
