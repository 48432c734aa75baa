//! Reads and prints a stream's `archive` key.

use std::path::{Path, PathBuf};

use tp_log::settings::StreamSettings;
use tp_proto::days::check_archivable;

use super::section::{Error, Section};
use super::streams::StreamConfig;
use super::values;
use super::yaml::quote;

/// Gives the archive's folder, as an absolute path.
pub fn read(
    stream: &Section,
    folder: &Path,
    settings: &StreamSettings,
    earlier: &[StreamConfig],
) -> Result<Option<PathBuf>, Error> {
    let Some(entry) = stream.entry("archive") else { return Ok(None) };
    let incomplete = || entry.error("needs \"path\", as in `archive: {path: ./hdb}`");
    let section =
        Section::mapping(entry.node, format!("in \"archive\" {}", entry.place), incomplete())?;
    section.allow(&["path"])?;
    let unused = |text: &str| {
        let path = std::path::absolute(values::path(text, folder)?).map_err(|it| it.to_string())?;
        match earlier.iter().find(|it| it.settings.archive.as_ref() == Some(&path)) {
            Some(other) => {
                Err(format!("stream {:?} has this folder; give each its own", other.name))
            }
            None if path.to_str().is_none() => Err("the whole path must be UTF-8".to_owned()),
            None => Ok(path),
        }
    };
    let path = section.get("path", unused)?.ok_or_else(incomplete)?;
    let checked = settings.tables.iter().try_for_each(check_archivable);
    checked.map_err(|why| entry.error(format!("cannot be kept: {why}")))?;
    Ok(Some(path))
}

pub fn show(path: &Path) -> String {
    format!("    archive:\n      path: {}\n", quote(path.display()))
}
