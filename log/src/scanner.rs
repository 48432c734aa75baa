//! Reads the records of one segment file in order, and checks each one's checksum, offset and link
//! to the record before it.
//!
//! A seek hops from envelope to envelope, so its cost is bounded by the size of a segment, whatever
//! the size of the log, and it depends on no second file.

use std::io::IoSlice;
use std::path::PathBuf;

use bytes::{Buf, Bytes};
use tp_proto::position::Position;
use tp_proto::record::{Anchor, ENVELOPE_BYTES, Envelope, Record, envelope_checksum};

use crate::bad_sectors;
use crate::error::{Context, Damage, Result};
use crate::segment::{HEADER_BYTES, Header, SegmentName};
use crate::storage::{Access, File, Storage};

/// After a small record the next ones are probably small too, and are read many at a time.
const SMALL_RECORD_BYTES: usize = 8 << 10;
const READ_AHEAD_BYTES: usize = 64 << 10;

/// How much is read at a time when copying or searching.
const CHUNK_BYTES: usize = 1 << 20;

/// The boundary between two records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Boundary {
    pub offset: u32,
    /// The record before it.
    pub last: Anchor,
    /// The position that the record after it must have.
    pub next: Position,
}

impl Boundary {
    fn after(envelope: &Envelope, last: Anchor) -> Self {
        Self { offset: last.offset + envelope.record_bytes() as u32, last, next: envelope.next() }
    }
}

pub(crate) struct Scanner<F> {
    pub file: F,
    pub path: PathBuf,
    pub header: Header,
    pub place_key: u32,
    boundary: Boundary,
    /// The file's bytes from `boundary` on, as far as they have been read.
    buffer: Bytes,
    read_ahead: usize,
    /// Whether bad sectors read as zeros.
    is_salvaging: bool,
}

impl<F: File> Scanner<F> {
    /// Opens a segment at its snapshot, and checks its header.
    pub fn open(storage: &impl Storage<File = F>, name: SegmentName, mode: Access) -> Result<Self> {
        let (file, path, mut bytes) = (name.open(storage, mode)?, name.path(storage), Vec::new());
        file.read_at(0, HEADER_BYTES, &mut bytes).context("read", &path)?;
        let problem = match Header::decode(&bytes, &path)? {
            Some(header) if header.name() == name => {
                return Ok(Self { is_salvaging: false, ..Self::for_salvage(file, path, header) });
            }
            Some(_) => "its header is that of another segment",
            None => "its header is missing or fails its checksum",
        };
        Err(name.damage(storage, problem).into())
    }

    /// Starts at the snapshot of a segment that should have this header. Bad sectors read as zeros.
    pub fn for_salvage(file: F, path: PathBuf, header: Header) -> Self {
        let (last, place_key) = (header.anchor(), header.place_key());
        let boundary = Boundary { offset: HEADER_BYTES as u32, last, next: header.start.next };
        let buffer = Bytes::new();
        Self { file, path, header, place_key, boundary, buffer, read_ahead: 0, is_salvaging: true }
    }

    /// Derives the place key from the records, when no header can give it. It uses the first
    /// envelope that is followed by its own successor, or that ends the file.
    pub fn find_place_key(&self) -> Result<Option<u32>> {
        let size = self.size()?.min(u32::MAX.into());
        for start in (HEADER_BYTES as u64..size).step_by(CHUNK_BYTES) {
            let bytes = self.read(start, (size - start).min(CHUNK_BYTES as u64 + 63) as usize)?;
            for (window, offset) in bytes.windows(ENVELOPE_BYTES).zip(start..) {
                // The kind is a small number, which rules out most offsets without a checksum.
                if window[9] == 0
                    && (1..16).contains(&window[8])
                    && let Ok(envelope) = Envelope::decode(window)
                {
                    let end = offset + envelope.record_bytes() as u64;
                    let next = Envelope::decode(&self.read(end, ENVELOPE_BYTES)?);
                    if end == size || next.is_ok_and(|it| it.previous == envelope_checksum(window))
                    {
                        return Ok(Some(envelope.place ^ offset as u32));
                    }
                }
            }
        }
        Ok(None)
    }

    pub fn boundary(&self) -> Boundary {
        self.boundary
    }

    /// Moves to a known boundary of this segment, and discards the read-ahead buffer.
    pub fn go_to(&mut self, boundary: Boundary) {
        (self.boundary, self.buffer) = (boundary, Bytes::new());
    }

    /// Moves to an envelope that [`Self::search`] has found.
    pub fn go_before(&mut self, offset: u32, envelope: &Envelope) {
        let last = Anchor { checksum: envelope.previous, ..self.boundary.last };
        self.go_to(Boundary { offset, last, next: envelope.position });
    }

    /// Reads the next envelope and checks that it belongs here, without moving past it.
    pub fn peek(&mut self) -> Result<Envelope> {
        self.fill(ENVELOPE_BYTES)?;
        if self.buffer.is_empty() {
            return Err(self.damage("the file ends early").into());
        }
        let envelope = Envelope::decode(&self.buffer).map_err(|error| self.damage(error))?;
        let misplaced = || self.damage("a record is out of place").into();
        self.is_next(&envelope).then_some(envelope).ok_or_else(misplaced)
    }

    fn is_next(&self, envelope: &Envelope) -> bool {
        self.fits(envelope, self.boundary.offset)
            && envelope.previous == self.boundary.last.checksum
            && envelope.position == self.boundary.next
    }

    /// Moves past a record that is already in memory, if it is the next one. Returns whether it is.
    pub fn pass(&mut self, record: &Record) -> bool {
        let is_next = self.is_next(record.envelope());
        if is_next {
            let (offset, checksum) = (self.boundary.offset, envelope_checksum(record.bytes()));
            let last = Anchor { segment: self.header.number, offset, checksum };
            self.go_to(Boundary::after(record.envelope(), last));
        }
        is_next
    }

    /// Reads and checks the record at `offset`. An error names `position` as the first affected.
    pub fn record_at(&mut self, offset: u32, position: Position) -> Result<Record> {
        self.go_to(Boundary { offset, next: position, ..self.boundary });
        self.read_ahead = 0;
        self.fill(ENVELOPE_BYTES)?;
        let envelope = Envelope::decode(&self.buffer).map_err(|error| self.damage(error))?;
        if !self.fits(&envelope, offset) {
            return Err(self.damage("a record is out of place").into());
        }
        self.take(envelope)
    }

    /// Reads and checks the record that [`Self::peek`] has just given, and moves past it.
    pub fn take(&mut self, envelope: Envelope) -> Result<Record> {
        self.fill(envelope.record_bytes())?;
        let bytes = self.buffer.slice(..envelope.record_bytes().min(self.buffer.len()));
        let record = Record::checked(envelope, bytes)
            .map_err(|error| Damage { until: Some(envelope.next()), ..self.damage(error) })?;
        self.skip(&envelope);
        Ok(record)
    }

    pub fn next_record(&mut self) -> Result<Record> {
        self.peek().and_then(|envelope| self.take(envelope))
    }

    /// Moves past the record that [`Self::peek`] has just given, without reading its body.
    pub fn skip(&mut self, envelope: &Envelope) {
        let (offset, checksum) = (self.boundary.offset, envelope_checksum(&self.buffer));
        let last = Anchor { segment: self.header.number, offset, checksum };
        self.boundary = Boundary::after(envelope, last);
        let bytes = envelope.record_bytes();
        self.buffer.advance(bytes.min(self.buffer.len()));
        self.read_ahead = if bytes <= SMALL_RECORD_BYTES { READ_AHEAD_BYTES } else { 0 };
    }

    /// The boundary after the record that `anchor` names, if this segment has that record.
    pub fn find(&self, anchor: Anchor) -> Result<Option<Boundary>> {
        let bytes = self.read(anchor.offset.into(), ENVELOPE_BYTES)?;
        let envelope = Envelope::decode(&bytes).ok().filter(|envelope| {
            self.fits(envelope, anchor.offset) && envelope_checksum(&bytes) == anchor.checksum
        });
        Ok(envelope.map(|envelope| Boundary::after(&envelope, anchor)))
    }

    /// Tries every offset from `from` to `size`, and returns the first envelope that was written
    /// for its offset. This finds the next record after damage.
    pub fn search(&self, from: u32, size: u64) -> Result<Option<(u32, Envelope)>> {
        const PLACE_AT: usize = 56;
        let (mut start, mut length) = (from, 4 * ENVELOPE_BYTES);
        loop {
            let left = size.saturating_sub(start.into());
            let bytes = self.read(start.into(), left.min(length as u64) as usize)?;
            for (window, offset) in bytes.windows(ENVELOPE_BYTES).zip(start..u32::MAX) {
                if window[PLACE_AT..][..4] == (self.place_key ^ offset).to_le_bytes()
                    && let Ok(envelope) = Envelope::decode(window)
                    && self.fits(&envelope, offset)
                {
                    return Ok(Some((offset, envelope)));
                }
            }
            match start.checked_add((length - ENVELOPE_BYTES + 1) as u32) {
                Some(next) if bytes.len() == length => start = next,
                _ => return Ok(None),
            }
            length = (length * 4).min(CHUNK_BYTES);
        }
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_into(offset, length, &mut bytes).map(|()| bytes)
    }

    fn read_into(&self, offset: u64, length: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let read = if self.is_salvaging { bad_sectors::read_at } else { F::read_at };
        read(&self.file, offset, length, bytes).context("read", &self.path)
    }

    pub fn is_zeros(&self, from: u64, until: u64) -> Result<bool> {
        for offset in (from..until).step_by(CHUNK_BYTES) {
            let length = (until - offset).min(CHUNK_BYTES as u64) as usize;
            if self.read(offset, length)?.iter().fold(0, |any, byte| any | byte) != 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Copies the segment from the offset `from` on into a file of its own, and syncs that.
    pub fn copy_to(&self, storage: &impl Storage, from: u64, name: &str) -> Result<()> {
        let (path, size) = (storage.path().join(name), self.size()?);
        let copy = storage.open(name, Access::Create).context("create", &path)?;
        let copied = (from..size).step_by(CHUNK_BYTES).try_for_each(|offset| {
            let bytes = self.read(offset, (size - offset).min(CHUNK_BYTES as u64) as usize)?;
            copy.write_at(offset - from, &mut [IoSlice::new(&bytes)]).context("write", &path)
        });
        let synced = copied.and_then(|()| copy.sync().sync_context(&path));
        synced.inspect_err(|_| _ = storage.remove(name))
    }

    pub fn size(&self) -> Result<u64> {
        self.file.size().context("read", &self.path)
    }

    /// Describes damage at the current offset.
    pub fn damage(&self, problem: impl ToString) -> Damage {
        let Boundary { offset, next: from, .. } = self.boundary;
        let (path, problem) = (self.path.clone(), problem.to_string());
        Damage { path, offset: offset.into(), from, until: None, problem }
    }

    fn fits(&self, envelope: &Envelope, offset: u32) -> bool {
        envelope.place == self.place_key ^ offset
            && u64::from(offset) + envelope.record_bytes() as u64 <= u32::MAX.into()
    }

    /// Reads until the buffer has `wanted` bytes or the file ends. It reads the next envelope too.
    fn fill(&mut self, wanted: usize) -> Result<()> {
        let have = self.buffer.len();
        if have >= wanted {
            return Ok(());
        }
        let offset = u64::from(self.boundary.offset) + have as u64;
        let mut length = (wanted + ENVELOPE_BYTES).max(self.read_ahead) - have;
        if length > CHUNK_BYTES {
            // A corrupt length must not allocate more memory than the file has bytes.
            length = length.min(self.size()?.saturating_sub(offset) as usize);
        }
        let mut bytes = Vec::with_capacity(have + length);
        bytes.extend_from_slice(&self.buffer);
        self.read_into(offset, length, &mut bytes)?;
        self.buffer = bytes.into();
        Ok(())
    }
}
