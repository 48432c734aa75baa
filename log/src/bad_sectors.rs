//! Reads a file that has bad sectors, for verification and repair. An unreadable page comes back as
//! zeros, which fail their checksums like other damage, so the rest can still be checked and kept.

use std::io;

use nix::errno::Errno;

use crate::storage::File;

/// The unit in which the page cache fails.
const PAGE_BYTES: u64 = 4096;

/// Whether the disk itself has failed.
pub(crate) fn is_eio(result: &io::Result<()>) -> bool {
    result.as_ref().is_err_and(|error| error.raw_os_error() == Some(Errno::EIO as i32))
}

/// Like [`File::read_at`], but a page that cannot be read comes back as zeros.
pub(crate) fn read_at(
    file: &impl File,
    mut offset: u64,
    length: usize,
    buffer: &mut Vec<u8>,
) -> io::Result<()> {
    let mut filled = buffer.len();
    let whole = file.read_at(offset, length, buffer);
    if !is_eio(&whole) {
        return whole;
    }
    buffer.truncate(filled);
    let end = file.size()?.min(offset + length as u64);
    while offset < end {
        let part = (end.min((offset / PAGE_BYTES + 1) * PAGE_BYTES) - offset) as usize;
        match file.read_at(offset, part, buffer) {
            result if is_eio(&result) => buffer.truncate(filled),
            result => result?,
        }
        (offset, filled) = (offset + part as u64, filled + part);
        buffer.resize(filled, 0);
    }
    Ok(())
}
