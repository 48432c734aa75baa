//! Changes the archive's folder in an order that a crash cannot spoil.
//!
//! A part's files are written and synced in a staging folder. Its manifest is then renamed into place,
//! which commits it, and its files are renamed to where queries see them. So after a crash, a staging
//! folder is finished if its part was committed, and is otherwise removed.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use tp_table::archive::{Part, STATE_FOLDER};

const STAGING_SUFFIX: &str = ".staging";

/// An archive that no other archiver is changing.
pub struct Folder {
    root: PathBuf,
    /// The Unix group that may read what is written.
    group: Option<u32>,
    parts: Vec<Part>,
    _lock: File,
}

/// A part's staging folder, which is removed with this unless the part has been committed.
pub struct Staging {
    path: PathBuf,
    is_committed: bool,
}

impl Staging {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.is_committed {
            let _ = remove_uncommitted(&self.path);
        }
    }
}

/// Where a table's file is until it is published. No query for Parquet files matches it.
pub fn staged_path(staging: &Path, table: &str) -> PathBuf {
    staging.join(format!("{table}.tmp"))
}

impl Folder {
    /// Makes the folder if need be, locks it, and finishes whatever a crash has interrupted.
    pub fn open(root: &Path, stream: &str, group: Option<u32>) -> Result<Self> {
        let open = || {
            let state = root.join(STATE_FOLDER);
            make_folder(&state, group)?;
            let lock = File::options().create(true).append(true).open(state.join("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => anyhow!("another archiver is using it"),
                TryLockError::Error(error) => error.into(),
            })?;
            claim(&state.join("stream"), stream)?;
            let folder =
                Self { root: root.to_owned(), group, parts: Part::list(root)?, _lock: lock };
            for entry in fs::read_dir(state)? {
                let path = entry?.path();
                if path.as_os_str().as_encoded_bytes().ends_with(STAGING_SUFFIX.as_bytes()) {
                    folder.recover(&path)?;
                }
            }
            anyhow::Ok(folder)
        };
        open().map_err(|error| {
            let advice = match error.downcast_ref().map(io::Error::kind) {
                Some(ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied) => {
                    "; let the node's user write there, which under systemd also takes ReadWritePaths="
                }
                _ => "",
            };
            anyhow!("cannot use {}: {error:#}{advice}", root.display())
        })
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn has_files(&self, part: &Part) -> bool {
        part.files.iter().all(|file| part.file_path(&self.root, file).exists())
    }

    fn staging_path(&self, part: &Part) -> PathBuf {
        self.root.join(STATE_FOLDER).join(part.name() + STAGING_SUFFIX)
    }

    /// A staging folder has the draft of its manifest until that is committed. The manifest itself is
    /// no proof, since a part that is being made again has one already.
    fn recover(&self, staging: &Path) -> io::Result<()> {
        let part = self.parts.iter().find(|part| self.staging_path(part) == staging);
        match part.filter(|_| !draft_path(staging).exists()) {
            Some(part) => self.move_files(part, staging),
            None => remove_uncommitted(staging),
        }
    }

    pub fn stage(&self, part: &Part) -> io::Result<Staging> {
        let staging = Staging { path: self.staging_path(part), is_committed: false };
        DirBuilder::new().mode(0o700).create(&staging.path)?;
        File::create_new(draft_path(&staging.path))?;
        sync_folder(&staging.path).map(|()| staging)
    }

    /// Commits a part whose files are staged and synced, and makes them appear.
    pub fn publish(&mut self, part: Part, mut staging: Staging) -> io::Result<()> {
        let (draft, state) = (draft_path(&staging.path), self.root.join(STATE_FOLDER));
        let mut manifest = File::create(&draft)?;
        manifest.write_all(part.encode().as_bytes())?;
        set_access(&draft, self.group, 0o640)?;
        manifest.sync_all()?;
        sync_folder(&staging.path)?;
        sync_folder(&state)?;
        fs::rename(&draft, part.manifest_path(&self.root))?;
        staging.is_committed = true;
        sync_folder(&state)?;
        self.move_files(&part, &staging.path)?;
        self.parts.retain(|it| it.name() != part.name());
        self.parts.push(part);
        Ok(())
    }

    /// A file that is in the archive already is never replaced.
    fn move_files(&self, part: &Part, staging: &Path) -> io::Result<()> {
        for file in &part.files {
            let (from, to) =
                (staged_path(staging, file.folder()), part.file_path(&self.root, file));
            let day = to.parent().unwrap_or(&self.root);
            make_folder(day, self.group)?;
            if from.try_exists()? && !to.try_exists()? {
                set_access(&from, self.group, 0o640)?;
                fs::rename(&from, &to)?;
            }
            sync_folder(day)?;
        }
        fs::remove_dir_all(staging)
    }
}

/// Two streams' rows must never mix, however the folder is spelt and whichever nodes write to it.
fn claim(path: &Path, stream: &str) -> Result<()> {
    let mut file = File::options().read(true).create(true).append(true).open(path)?;
    let owner = io::read_to_string(&mut file)?;
    if owner.is_empty() {
        file.write_all(stream.as_bytes())?;
        return Ok(file.sync_all()?);
    }
    ensure!(
        owner == stream,
        "it is the archive of stream {owner:?}; give this stream another folder, or if it has been \
         renamed, delete {}",
        path.display()
    );
    Ok(())
}

fn draft_path(staging: &Path) -> PathBuf {
    staging.join("manifest")
}

/// The draft goes last, since files without it would pass for committed ones.
fn remove_uncommitted(staging: &Path) -> io::Result<()> {
    for entry in fs::read_dir(staging)? {
        let path = entry?.path();
        if path != draft_path(staging) {
            fs::remove_file(path)?;
        }
    }
    sync_folder(staging)?;
    fs::remove_dir_all(staging)
}

/// Durably makes a folder and any above it. One that is there already keeps its permissions.
fn make_folder(path: &Path, group: Option<u32>) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    make_folder(parent, group)?;
    DirBuilder::new().mode(0o700).create(path)?;
    set_access(path, group, 0o750)?;
    sync_folder(parent)
}

/// As with the log, only the owner has access, unless there is a group that may read.
fn set_access(path: &Path, group: Option<u32>, mode: u32) -> io::Result<()> {
    if group.is_some() {
        chown(path, None, group)?;
    }
    let mode = if group.is_some() { mode } else { mode & 0o700 };
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
