//! Implements [`Storage`] in memory, for tests and for ledgers that need not survive a restart.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tp_proto::stats::DiskStats;

use crate::mutex::lock;
use crate::storage::{Access, File, Storage};

/// A directory that lasts as long as any of its clones, which share its files.
#[derive(Clone, Default)]
pub struct Memory(Arc<Mutex<BTreeMap<String, MemoryFile>>>);

#[derive(Clone, Default)]
pub struct MemoryFile(Arc<Mutex<Vec<u8>>>);

impl Memory {
    /// Takes each file's bytes, by name.
    pub fn holding(files: &BTreeMap<String, Vec<u8>>) -> Self {
        let file = |bytes: &Vec<u8>| MemoryFile(Arc::new(bytes.clone().into()));
        let files = files.iter().map(|(name, bytes)| (name.clone(), file(bytes)));
        Self(Arc::new(Mutex::new(files.collect())))
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        lock(&self.0).iter().map(|(name, file)| (name.clone(), lock(&file.0).clone())).collect()
    }
}

impl Storage for Memory {
    type File = MemoryFile;

    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(lock(&self.0).keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<MemoryFile> {
        if access == Access::Create {
            lock(&self.0).insert(name.into(), MemoryFile::default());
        }
        Ok(lock(&self.0).get(name).ok_or(ErrorKind::NotFound)?.clone())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let file = lock(&self.0).remove(from).ok_or(ErrorKind::NotFound)?;
        lock(&self.0).insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        lock(&self.0).remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn space(&self) -> io::Result<DiskStats> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.0).len() as u64)
    }

    /// No other program can reach it.
    fn size_at(&self, _: &Path) -> io::Result<Option<u64>> {
        self.size().map(Some)
    }

    fn read_at(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let bytes = lock(&self.0);
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        buffer.extend_from_slice(&rest[..length.min(rest.len())]);
        Ok(())
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let (mut bytes, mut at) = (lock(&self.0), offset as usize);
        for part in parts {
            let end = at + part.len();
            if bytes.len() < end {
                bytes.resize(end, 0);
            }
            bytes[at..end].copy_from_slice(part);
            at = end;
        }
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.truncate(size.max(self.size()?))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        lock(&self.0).resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
