//! Making the end of a recovered segment safe to build on.

use std::fmt;
use std::io::IoSlice;
use std::path::PathBuf;

use tp_proto::position::{Epoch, Position};

use super::replay::Replayed;
use crate::error::{Context, LogError};
use crate::scanner::Scanner;
use crate::storage::{Access, File, Storage};

const CHUNK_BYTES: usize = 1 << 20;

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
pub(super) fn settle<S: Storage>(
    storage: &S,
    scanner: &Scanner<S::File>,
    replayed: &Replayed,
    epoch: Epoch,
) -> Result<Option<TornTail>, LogError> {
    let Scanner { file, path, .. } = scanner;
    let (offset, size) = (u64::from(scanner.place().offset), scanner.size()?);
    let torn = (!is_zeros(scanner, offset, size)?).then(|| {
        let name = format!("torn-{:010}-{offset}-{epoch}", scanner.header.number);
        let saved = save(storage, scanner, offset, &name).map(|()| storage.path().join(&name));
        if saved.is_none() {
            let _ = storage.remove(&name);
        }
        let next = scanner.place().next;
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

fn is_zeros<F: File>(scanner: &Scanner<F>, from: u64, until: u64) -> Result<bool, LogError> {
    for offset in (from..until).step_by(CHUNK_BYTES) {
        let length = CHUNK_BYTES.min((until - offset) as usize);
        if scanner.read(offset, length)?.iter().fold(0, |any, byte| any | byte) != 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Copies the rest of the segment from `from` into a file of its own.
fn save<S: Storage>(storage: &S, scanner: &Scanner<S::File>, from: u64, name: &str) -> Option<()> {
    let copy = storage.open(name, Access::Create).ok()?;
    for offset in (from..scanner.size().ok()?).step_by(CHUNK_BYTES) {
        let bytes = scanner.read(offset, CHUNK_BYTES).ok()?;
        copy.write_at(offset - from, &mut [IoSlice::new(&bytes)]).ok()?;
    }
    copy.sync().ok()
}
