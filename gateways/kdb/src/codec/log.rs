//! Reads a tickerplant's log, which is a header and then values with no lengths or checksums.

use super::{CodecError, Encoded, Value};

/// The last four bytes are a count, which is 0 in a log that has been appended to.
pub const HEADER: [u8; 8] = [0xff, 1, 0, 0, 0, 0, 0, 0];

/// The longest record that is read.
const MAX_RECORD_BYTES: usize = 256 << 20;

/// Why a log cannot be read on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("it is not a kdb+ log, which begins with the bytes ff 01 00 00")]
    Foreign,
    #[error("it is compressed by kdb+; expand it in q, with -19!(`:log;`:plain;17;0;0)")]
    Compressed,
    #[error("it is torn: the last {left} bytes, from byte {offset}, are not a whole record")]
    Torn { offset: u64, left: usize },
    #[error("it is torn or damaged at byte {offset}, where {cause}")]
    Damaged { offset: u64, cause: CodecError },
    #[error("it is torn or damaged at byte {offset}, where a record states more than 256 MiB")]
    TooLong { offset: u64 },
}

/// Holds the bytes of a log that have been given and not yet read.
#[derive(Default)]
pub struct LogReader {
    bytes: Vec<u8>,
    start: usize,
    /// Where in the log `start` is.
    offset: u64,
    has_ended: bool,
}

pub enum Step<'a> {
    Record(Value<'a>),
    /// It is to be given about so many more bytes.
    Wants(usize),
    End,
}

impl LogReader {
    /// Takes the next bytes of the log, or with none, its end.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.extend_from_slice(bytes);
        self.has_ended = bytes.is_empty();
    }

    pub fn step(&mut self) -> Result<Step<'_>, LogError> {
        if self.offset == 0 {
            match self.bytes.first_chunk::<8>() {
                Some([0xff, 1, 0, 0, ..]) => (self.start, self.offset) = (8, 8),
                Some(b"kxzipped") => return Err(LogError::Compressed),
                None if !self.has_ended => return Ok(Step::Wants(1 << 20)),
                _ => return Err(LogError::Foreign),
            }
        }
        let (mut rest, offset) = (&self.bytes[self.start..], self.offset);
        match (Encoded::take(&mut rest), rest.len()) {
            (Ok(record), _) => {
                self.start += record.bytes().len();
                self.offset += record.bytes().len() as u64;
                Ok(Step::Record(record.value()))
            }
            (Err(CodecError::Short), 0) if self.has_ended => Ok(Step::End),
            (Err(CodecError::Short), left) if self.has_ended => {
                Err(LogError::Torn { offset, left })
            }
            (Err(CodecError::Short), MAX_RECORD_BYTES..) => Err(LogError::TooLong { offset }),
            // Asking for as much again keeps the time for a long record in proportion.
            (Err(CodecError::Short), left) => Ok(Step::Wants(left.max(1 << 20))),
            (Err(cause), _) => Err(LogError::Damaged { offset, cause }),
        }
    }
}
