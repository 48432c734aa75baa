//! Buffers decoded input until it is split into rows. It holds little more than the longest row.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use crate::import::Error;
use crate::import::decompress::Source;

pub(super) const READ_BYTES: usize = 256 << 10;

/// Input that has been read and not yet split.
pub(crate) struct ReadBuffer {
    source: Source,
    pub(super) bytes: Vec<u8>,
    pub(super) unread: Range<usize>,
    pub has_ended: bool,
    is_growing: bool,
}

impl ReadBuffer {
    pub fn new(source: Source, is_growing: bool) -> Self {
        Self { source, bytes: Vec::new(), unread: 0..0, has_ended: false, is_growing }
    }

    /// Whether the end of the input also ends a row.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.has_ended && !self.is_growing
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }

    /// Reads more input. Returns false if the source has no data yet.
    pub fn fill(&mut self) -> Result<bool, Error> {
        if self.unread.start > 0 {
            self.bytes.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let room = self.unread.end..self.unread.end + READ_BYTES;
        self.bytes.resize(self.bytes.len().max(room.end), 0);
        match self.source.read(&mut self.bytes[room]) {
            Ok(0) => self.has_ended = true,
            Ok(length) => self.unread.end += length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(Error::Read(error)),
        }
        Ok(true)
    }

    /// Copies the unread bytes into a buffer that never gets any more.
    pub fn preview(&self) -> Self {
        self.with_bytes(self.unread().to_vec())
    }

    /// Like [`Self::preview`], but with invalid UTF-8 replaced. It is only for measuring rows.
    pub fn lossy_preview(&self) -> Self {
        self.with_bytes(String::from_utf8_lossy(self.unread()).into_owned().into())
    }

    fn with_bytes(&self, bytes: Vec<u8>) -> Self {
        Self { source: Box::new(NoMoreInput), unread: 0..bytes.len(), bytes, ..*self }
    }
}

struct NoMoreInput;

impl Read for NoMoreInput {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}
