//! Reading a file that has bad sectors. They read as zeros, which then fail their checksums like
//! any other damage, and the rest can still be checked and kept.

use std::io::{self, IoSlice};
use std::path::Path;

use nix::errno::Errno;

use crate::storage::File;

/// The unit in which the page cache fails.
const PAGE_BYTES: u64 = 4096;

pub(crate) struct Forgiving<F>(pub F);

fn is_bad_sector(result: &io::Result<()>) -> bool {
    result.as_ref().is_err_and(|error| error.raw_os_error() == Some(Errno::EIO as i32))
}

impl<F: File> File for Forgiving<F> {
    fn read_at(&self, mut offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()> {
        let mut filled = buffer.len();
        let whole = self.0.read_at(offset, length, buffer);
        if !is_bad_sector(&whole) {
            return whole;
        }
        buffer.truncate(filled);
        let end = self.size()?.min(offset + length as u64);
        while offset < end {
            let part = (end.min((offset / PAGE_BYTES + 1) * PAGE_BYTES) - offset) as usize;
            match self.0.read_at(offset, part, buffer) {
                result if is_bad_sector(&result) => buffer.truncate(filled),
                result => result?,
            }
            (offset, filled) = (offset + part as u64, filled + part);
            buffer.resize(filled, 0);
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn size_at(&self, path: &Path) -> io::Result<Option<u64>> {
        self.0.size_at(path)
    }

    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.0.write_at(offset, parts)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.allocate(size)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}
