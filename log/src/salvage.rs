//! Walking a segment that may be damaged, and finding every record in it that is whole.

use tp_proto::position::Position;
use tp_proto::record::{Kind, Record};

use crate::error::{Damage, LogError};
use crate::scanner::Scanner;
use crate::segment::HEADER_BYTES;
use crate::storage::File;

pub(crate) enum Salvaged {
    Record {
        offset: u32,
        record: Record,
    },
    Damage(Damage),
    /// The rest was never known to be synced. Even its whole records are left, since a publisher's
    /// later batch must not be kept without its earlier one.
    Torn {
        offset: u32,
        bytes: u64,
    },
}

pub(crate) struct Salvage<F> {
    pub scanner: Scanner<F>,
    /// A running worker may add to the file, and that is not looked at.
    size: u64,
    /// How much of the file is known to have been synced.
    synced: u64,
    /// Where the messages are known to reach, at the least.
    reaches: Option<Position>,
    is_done: bool,
}

impl<F: File> Salvage<F> {
    /// Starts at the scanner's place, with what is known from outside the file.
    pub fn new(
        scanner: Scanner<F>,
        synced: u64,
        reaches: Option<Position>,
    ) -> Result<Self, LogError> {
        // A segment gets its name only once its snapshot is synced.
        let synced = synced.max(HEADER_BYTES as u64 + 1);
        Ok(Self { size: scanner.size()?, scanner, synced, reaches, is_done: false })
    }

    /// Gives `None` after an end record, a torn tail, or damage with nothing whole beyond it.
    pub fn next(&mut self) -> Result<Option<Salvaged>, LogError> {
        let offset = self.scanner.place().offset;
        let is_proven = u64::from(offset) < self.synced;
        if self.is_done || (u64::from(offset) >= self.size && !is_proven) {
            return Ok(None);
        }
        let damage = match self.scanner.peek().and_then(|envelope| self.scanner.take(envelope)) {
            Ok(record) => {
                self.is_done = record.envelope().kind == Kind::End;
                self.synced = self.synced.max(record.envelope().synced.into());
                return Ok(Some(Salvaged::Record { offset, record }));
            }
            Err(LogError::Damaged(damage)) => damage,
            Err(error) => return Err(error),
        };
        if !is_proven && !self.is_vouched_for(offset)? {
            self.is_done = true;
            let is_blank = self.scanner.is_zeros(offset.into(), self.size)?;
            return Ok((!is_blank)
                .then(|| Salvaged::Torn { offset, bytes: self.size - u64::from(offset) }));
        }
        let until = self.resume(offset.saturating_add(1))?.or(self.reaches.max(damage.until));
        Ok(Some(Salvaged::Damage(Damage {
            until: until.filter(|&it| it >= damage.from),
            ..damage
        })))
    }

    /// Moves to the first envelope at or after `from` that can follow what has been read, and gives
    /// its position.
    pub fn resume(&mut self, mut from: u32) -> Result<Option<Position>, LogError> {
        while let Some((offset, envelope)) = self.scanner.search(from, self.size)? {
            if envelope.position >= self.scanner.place().next {
                self.scanner.go_before(offset, &envelope);
                return Ok(Some(envelope.position));
            }
            from = offset + 1;
        }
        self.is_done = true;
        Ok(None)
    }

    /// Whether any later envelope says that the byte at `offset` had been synced.
    fn is_vouched_for(&mut self, offset: u32) -> Result<bool, LogError> {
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
