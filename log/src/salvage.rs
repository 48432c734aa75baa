//! Reads the intact records of a segment that may be damaged. It skips over corruption, and tells
//! damage to synced data from a torn tail that was never synced.

use tp_proto::position::Position;
use tp_proto::record::{Kind, Record};

use crate::error::{Damage, LogError, Result};
use crate::scanner::Scanner;
use crate::segment::HEADER_BYTES;
use crate::storage::File;

pub(crate) enum Salvaged {
    Record {
        offset: u32,
        record: Record,
    },
    Damage(Damage),
    /// Nothing shows that the rest was synced. Even its intact records are skipped, since a
    /// publisher's later batch must not be kept without its earlier one.
    Torn {
        offset: u32,
        bytes: u64,
    },
}

pub(crate) struct Salvage<F> {
    pub scanner: Scanner<F>,
    /// The file's size when it was opened. Whatever a running worker adds later is ignored.
    size: u64,
    /// How much of the file is known to have been synced.
    synced: u64,
    /// A position that the segment is known to have reached.
    reaches: Option<Position>,
    is_done: bool,
}

impl<F: File> Salvage<F> {
    /// Starts at the scanner's offset. `synced` and `reaches` are known from other files.
    pub fn new(scanner: Scanner<F>, synced: u64, reaches: Option<Position>) -> Result<Self> {
        // A segment gets its name only once its snapshot is synced.
        let synced = synced.max(HEADER_BYTES as u64 + 1);
        Ok(Self { size: scanner.size()?, scanner, synced, reaches, is_done: false })
    }

    /// Returns `None` after an end record, a torn tail, or damage with nothing intact beyond it.
    pub fn next(&mut self) -> Result<Option<Salvaged>> {
        let offset = self.scanner.boundary().offset;
        let is_proven = u64::from(offset) < self.synced;
        if self.is_done || (u64::from(offset) >= self.size && !is_proven) {
            return Ok(None);
        }
        let damage = match self.scanner.next_record() {
            Ok(record) => {
                self.is_done = record.envelope().kind == Kind::End;
                self.synced = self.synced.max(record.envelope().synced.into());
                return Ok(Some(Salvaged::Record { offset, record }));
            }
            Err(LogError::Damaged(damage)) => damage,
            Err(error) => return Err(error),
        };
        if !is_proven && !self.is_proven_synced(offset)? {
            self.is_done = true;
            let is_blank = self.scanner.is_zeros(offset.into(), self.size)?;
            return Ok((!is_blank)
                .then(|| Salvaged::Torn { offset, bytes: self.size - u64::from(offset) }));
        }
        let until = self.resume(offset.saturating_add(1))?.or(self.reaches.max(damage.until));
        let until = until.filter(|&it| it >= damage.from);
        Ok(Some(Salvaged::Damage(Damage { until, ..damage })))
    }

    /// Moves to the first envelope at or after `from` that can follow what has been read, and
    /// returns its position.
    pub fn resume(&mut self, mut from: u32) -> Result<Option<Position>> {
        while let Some((offset, envelope)) = self.scanner.search(from, self.size)? {
            if envelope.position >= self.scanner.boundary().next {
                self.scanner.go_before(offset, &envelope);
                return Ok(Some(envelope.position));
            }
            from = offset + 1;
        }
        self.is_done = true;
        Ok(None)
    }

    /// Whether any later envelope says that the byte at `offset` had been synced.
    fn is_proven_synced(&mut self, offset: u32) -> Result<bool> {
        let mut from = offset.saturating_add(1);
        while let Some((found, envelope)) = self.scanner.search(from, self.size)? {
            self.synced = self.synced.max(envelope.synced.into());
            if self.synced > offset.into() {
                return Ok(true);
            }
            from = found + envelope.record_bytes() as u32;
        }
        Ok(false)
    }
}
