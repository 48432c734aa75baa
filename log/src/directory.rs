//! Implements [`Storage`] on a real file system directory, and sets its files' permissions.
//!
//! Once a directory is locked, its files are opened relative to its descriptor. So a writer never
//! touches another directory that has since been moved to the same path.

use std::fs;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::statvfs::{fstatvfs, statvfs};
use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, AtFlags, CWD, Dir, Mode, OFlags, fadvise, openat, renameat, unlinkat};
use tp_proto::stats::DiskStats;

use crate::bad_sectors::is_eio;
use crate::error::{Context, Result};
use crate::storage::{Access, File, Storage};

/// The most slices that the kernel takes in one write.
const IOV_MAX: usize = 1024;

const PRIVATE_FILE: u32 = 0o600;

/// A stream's directory.
#[derive(Clone, Debug)]
pub struct Directory {
    path: PathBuf,
    /// Held open by a writer, so that an fsync cannot fail for lack of a file descriptor.
    handle: Option<Arc<fs::File>>,
}

impl Directory {
    /// Names a directory, without touching it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), handle: None }
    }

    /// The same directory with a descriptor of its own, for another thread. The kernel reports a
    /// failed sync once to each descriptor.
    pub fn reopen(&self) -> Result<Self> {
        let handle = self.open_with(".", OFlags::RDONLY).context("open", &self.path)?;
        Ok(Self { path: self.path.clone(), handle: Some(Arc::new(handle)) })
    }

    /// Makes the directory if it is not there, durably.
    pub fn create(&self) -> Result<()> {
        fs::create_dir_all(&self.path).context("create", &self.path)?;
        // An earlier process may have made these and died before it synced them.
        let path = self.path.canonicalize().context("open", &self.path)?;
        if self.list().context("list", &path)?.is_empty() {
            for parent in path.ancestors().skip(1) {
                // One that we cannot read, or that is read-only, is not one that we have changed.
                let synced = fs::File::open(parent).and_then(|parent| parent.sync_all());
                if is_eio(&synced) {
                    return synced.context("sync", parent);
                }
            }
        }
        Ok(())
    }

    /// Makes the directory and its files private to their owner, or readable by one group too.
    pub fn restrict(&self, group: Option<u32>) -> Result<()> {
        let directory = fs::File::open(&self.path).context("open", &self.path)?;
        let (mode, action) = match group {
            Some(_) => (0o750, "give logGroup, as its owner, access to"),
            None => (0o700, "make private, as its owner,"),
        };
        // The directory's own mode is what keeps others out, so only its failure is an error.
        let directory = set_access(&directory, group, mode).and_then(|()| directory.metadata());
        let directory = directory.context(action, &self.path)?;
        for name in self.list().context("list", &self.path)? {
            let path = self.path.join(name);
            if fs::symlink_metadata(&path).is_ok_and(|it| it.is_file()) {
                let _ = fs::File::open(&path).and_then(|file| inherit_access(&file, &directory));
            }
        }
        Ok(())
    }

    pub(crate) fn open_with(&self, name: &str, flags: OFlags) -> io::Result<fs::File> {
        let ((base, path), mode) = (self.locate(name), Mode::from_raw_mode(PRIVATE_FILE));
        Ok(openat(base, path, flags | OFlags::CLOEXEC, mode)?.into())
    }

    /// The directory that a file's path starts from, and that path.
    fn locate(&self, name: &str) -> (BorrowedFd<'_>, PathBuf) {
        match &self.handle {
            Some(handle) => (handle.as_fd(), name.into()),
            None => (CWD, self.path.join(name)),
        }
    }
}

/// Lets a file be read by its directory's group, if that may read the directory.
fn inherit_access(file: &fs::File, directory: &fs::Metadata) -> io::Result<()> {
    let group = (directory.mode() & 0o040 != 0).then(|| directory.gid());
    set_access(file, group, PRIVATE_FILE | (directory.mode() & 0o040))
}

/// Changes only what differs, since a sandbox may forbid the calls.
fn set_access(file: &fs::File, group: Option<u32>, mode: u32) -> io::Result<()> {
    let present = file.metadata()?;
    if group.is_some_and(|group| group != present.gid()) {
        std::os::unix::fs::fchown(file, None, group)?;
    }
    if present.mode() & 0o777 != mode {
        file.set_permissions(fs::Permissions::from_mode(mode))?;
    }
    Ok(())
}

impl Storage for Directory {
    type File = fs::File;

    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Dir::new(self.open_with(".", OFlags::RDONLY)?)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .filter(|name| !matches!(name.as_deref(), Ok("." | "..")))
            .collect()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<fs::File> {
        let flags = match access {
            Access::Read => OFlags::RDONLY,
            Access::Write => OFlags::RDWR,
            Access::Create => OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC,
        };
        let file = self.open_with(name, flags)?;
        if access == Access::Create {
            // Where this fails the file stays private, and direct replay falls back to served.
            let _ = fs::metadata(&self.path).and_then(|it| inherit_access(&file, &it));
        } else if access == Access::Read {
            // This doubles the kernel's read-ahead, for a replay of what is not in the cache.
            let _ = fadvise(&file, 0, None, Advice::Sequential);
        }
        Ok(file)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let ((base, from), (_, to)) = (self.locate(from), self.locate(to));
        Ok(renameat(base, from, base, to)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let (base, path) = self.locate(name);
        Ok(unlinkat(base, path, AtFlags::empty())?)
    }

    fn space(&self) -> io::Result<DiskStats> {
        let disk = match &self.handle {
            Some(handle) => fstatvfs(handle),
            None => statvfs(&self.path),
        }?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
        Ok(DiskStats {
            free_bytes: bytes(disk.blocks_available()),
            size_bytes: bytes(disk.blocks()),
        })
    }

    fn sync(&self) -> io::Result<()> {
        match &self.handle {
            Some(handle) => handle.sync_all(),
            None => fs::File::open(&self.path)?.sync_all(),
        }
    }
}

impl File for fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn size_at(&self, path: &Path) -> io::Result<Option<u64>> {
        let (own, named) = (self.metadata()?, fs::metadata(path)?);
        Ok(((own.dev(), own.ino()) == (named.dev(), named.ino())).then_some(own.len()))
    }

    fn read_at(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (start, end) = (buffer.len(), buffer.len() + length);
        buffer.reserve_exact(length);
        while buffer.len() < end {
            let at = offset + (buffer.len() - start) as u64;
            match rustix::io::pread(self, spare_capacity(buffer), at) {
                Ok(0) => break,
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        buffer.truncate(end);
        Ok(())
    }

    fn write_at(&self, mut offset: u64, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let some = &parts[..parts.len().min(IOV_MAX)];
            match nix::sys::uio::pwritev(self, some, offset.cast_signed()) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    offset += written as u64;
                    IoSlice::advance_slices(&mut parts, written);
                }
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        Ok(nix::fcntl::posix_fallocate(self, 0, size.cast_signed())?)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
