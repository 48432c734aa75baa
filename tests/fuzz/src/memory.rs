//! A directory in memory, which never fails.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::path::Path;
use std::rc::Rc;

use tp_log::{Access, File, Storage};
use tp_proto::status::DiskFigures;

/// Each file's bytes, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Its clones share its files.
#[derive(Clone, Default)]
pub struct Memory(Rc<RefCell<BTreeMap<String, MemoryFile>>>);

#[derive(Clone, Default)]
pub struct MemoryFile(Rc<RefCell<Vec<u8>>>);

impl Memory {
    pub fn holding(files: &Files) -> Self {
        let file = |bytes: &Vec<u8>| MemoryFile(Rc::new(bytes.clone().into()));
        let files = files.iter().map(|(name, bytes)| (name.clone(), file(bytes)));
        Self(Rc::new(RefCell::new(files.collect())))
    }

    pub fn files(&self) -> Files {
        self.0.borrow().iter().map(|(name, file)| (name.clone(), file.0.borrow().clone())).collect()
    }
}

impl Storage for Memory {
    type File = MemoryFile;

    fn path(&self) -> &Path {
        Path::new("memory")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<MemoryFile> {
        if access == Access::Create {
            self.0.borrow_mut().insert(name.into(), MemoryFile::default());
        }
        Ok(self.0.borrow().get(name).ok_or(ErrorKind::NotFound)?.clone())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let file = self.0.borrow_mut().remove(from).ok_or(ErrorKind::NotFound)?;
        self.0.borrow_mut().insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.borrow_mut().remove(name).ok_or(ErrorKind::NotFound)?;
        Ok(())
    }

    fn space(&self) -> io::Result<DiskFigures> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.borrow().len() as u64)
    }

    fn read_at(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let bytes = self.0.borrow();
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        buffer.extend_from_slice(&rest[..length.min(rest.len())]);
        Ok(())
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let (mut bytes, mut at) = (self.0.borrow_mut(), offset as usize);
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
        self.0.borrow_mut().resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
