//! Defines the traits through which the log reaches a disk, and the fault model that it assumes.
//!
//! The log assumes only this. Bytes are durable once their file has been synced, and a name once
//! the directory has been. A rename happens whole or not at all. A write that is cut off may leave
//! anything in the bytes that it was changing, but harms no others. After a failed sync, nothing
//! written since the last good one can be trusted, whatever a read shows. Another program may
//! delete, move, truncate or replace a file at any time, which a writer [notices](crate::LostSegment).

use std::io::{self, IoSlice};
use std::path::Path;

use tp_proto::stats::DiskStats;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// To read and write a file that exists.
    Write,
    /// To read and write a file that starts empty, whether or not it existed.
    Create,
}

/// One flat directory.
pub trait Storage {
    type File: File;

    /// Where it is, for error messages.
    fn path(&self) -> &Path;
    /// The names of its files, in any order.
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str, access: Access) -> io::Result<Self::File>;
    /// Replaces `to` if that exists.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// The space on its disk.
    fn space(&self) -> io::Result<DiskStats>;
    /// Makes every change of names durable.
    fn sync(&self) -> io::Result<()>;
}

pub trait File {
    fn size(&self) -> io::Result<u64>;
    /// Its size, if `path` still leads to this very file. It is `None` if that leads to another.
    fn size_at(&self, path: &Path) -> io::Result<Option<u64>>;
    /// Reads `length` bytes onto the end of `buffer`, or fewer if the file ends first.
    fn read_at(&self, offset: u64, length: usize, buffer: &mut Vec<u8>) -> io::Result<()>;
    /// Writes all of `parts`, end to end. After an error, some of them may have been written.
    fn write_at(&self, offset: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    /// Sets space aside on the disk for its first `size` bytes.
    fn allocate(&self, size: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes its bytes and its size durable.
    fn sync(&self) -> io::Result<()>;
}
