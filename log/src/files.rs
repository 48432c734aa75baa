//! File operations that the rest of the log shares. Each adds the path and the action to its error.

use std::io::IoSlice;

use crate::error::{Context, Result};
use crate::storage::{Access, File, Storage};

/// A file's name has this suffix until the file is completely written and synced.
pub(crate) const TEMP_SUFFIX: &str = ".tmp";

pub(crate) fn list_files(storage: &impl Storage) -> Result<Vec<String>> {
    storage.list().context("list", storage.path())
}

pub(crate) fn sync_directory(storage: &impl Storage) -> Result<()> {
    storage.sync().sync_context(storage.path())
}

/// Writes and syncs a complete file under a temporary name.
pub(crate) fn write_temp<S: Storage>(storage: &S, name: &str, parts: &[&[u8]]) -> Result<S::File> {
    let path = storage.path().join(name);
    let file = storage.open(name, Access::Create).context("create", &path)?;
    let mut parts: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
    if let Err(error) = file.write_at(0, &mut parts) {
        // Half a file would hold space that the log needs more.
        let _ = storage.remove(name);
        return Err(error).context("write", &path);
    }
    file.sync().sync_context(&path)?;
    Ok(file)
}
