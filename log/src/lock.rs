//! Locks a log's directory, so that only one process writes to it.
//!
//! It is an `flock` on the directory itself, so no file can be deleted to break it. But the kernel
//! does not pass a directory's lock on to a file server, so on a network file system two hosts
//! would both get it. Those are refused. FUSE and 9P may be local or shared, and pass on the locks
//! of ordinary files if they are shared, so there a file is locked as well.

use std::fs::{File, TryLockError};

use nix::sys::statfs::fstatfs;
use rustix::fs::OFlags;

use crate::error::{Context, LogError, Result};
use crate::{Directory, Storage};

pub(crate) const FILE: &str = "lock";

/// File systems by the type that `statfs` gives.
const NETWORK_TYPES: [(u32, &str); 7] = [
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x0bd0_0bd0, "Lustre"),
];
const FUSE_TYPE: u32 = 0x6573_5546;
const PLAN_9_TYPE: u32 = 0x0102_1997;

/// The right to write a directory. The kernel releases it when the process ends for any reason.
#[derive(Debug)]
pub struct Lock {
    _files: Vec<File>,
}

impl Directory {
    /// Keeps any other writer out, for as long as the lock is held.
    pub fn lock(&mut self) -> Result<Lock> {
        let directory = Self::new(self.path()).reopen()?;
        let path = directory.path();
        let mut files = vec![directory.open_with(".", OFlags::RDONLY).context("open", path)?];
        let described = fstatfs(&files[0]).map_err(Into::into).context("examine", path)?;
        let kind = described.filesystem_type().0 as u32;
        if let Some(&(_, name)) = NETWORK_TYPES.iter().find(|(number, _)| *number == kind) {
            return Err(LogError::NetworkFileSystem { path: path.into(), name });
        }
        if matches!(kind, FUSE_TYPE | PLAN_9_TYPE) {
            let file = directory.open_with(FILE, OFlags::RDWR | OFlags::CREATE);
            files.push(file.context("create", &path.join(FILE))?);
        }
        match files.iter().try_for_each(File::try_lock) {
            Ok(()) => {
                *self = directory;
                Ok(Lock { _files: files })
            }
            Err(TryLockError::WouldBlock) => Err(LogError::Locked(path.into())),
            Err(TryLockError::Error(error)) => Err(error).context("lock", path),
        }
    }
}
