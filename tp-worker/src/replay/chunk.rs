//! Records where in a segment one frame of a replay came from, so that any part can be read again.
//!
//! A replay drops a frame's bytes when its subscriber is slow to take them, and keeps only this
//! description. It also never holds more than a slice of a large record. Long ranges that are sent
//! just as they are stored can be read from any offset. The rest is filtered again.

use std::io;
use std::ops::Range;

use bytes::{Buf, Bytes};
use tp_log::{Access, Directory, File, Reader, Storage};
use tp_proto::position::Cursor;
use tp_proto::record::Record;
use tp_proto::subject::Filters;

use crate::fan_out::selection::{RecordSelector, SHARED_BYTES, Selection};

/// How much of a large record is read again at a time. The heap can reuse a block of this size.
const SLICE_BYTES: usize = 384 << 10;

pub(crate) struct Chunk {
    /// The segment, and the part of it that the records were read from.
    file: String,
    source: Range<u64>,
    /// The size of the frame's records.
    pub bytes: usize,
    /// Long stretches of the frame, each with the offset in the file that has the same bytes.
    stored: Vec<(Range<usize>, u64)>,
}

impl Chunk {
    /// Describes the `selection` made from the `records` that `reader` has just returned.
    pub fn new(
        reader: &Reader<Directory>,
        records: &[Record],
        selection: &Selection,
    ) -> Option<Self> {
        let offset_of = |record: &Record| Some(reader.locate(record.envelope())?.1);
        let (file, start) = reader.locate(records.first()?.envelope())?;
        let end = offset_of(records.last()?)? + records.last()?.bytes().len() as u64;
        let (mut bytes, mut stored) = (0, Vec::new());
        for part in &selection.records {
            let holds_it = |it: &&Record| it.bytes().as_ptr_range().contains(&part.as_ptr());
            if part.len() >= SHARED_BYTES
                && let Some(record) = records.iter().find(holds_it)
            {
                let within = part.as_ptr().addr() - record.bytes().as_ptr().addr();
                stored.push((bytes..bytes + part.len(), offset_of(record)? + within as u64));
            }
            bytes += part.len();
        }
        Some(Self { file, source: start..end, bytes, stored })
    }

    /// How much was read to make it.
    pub fn source_bytes(&self) -> usize {
        (self.source.end - self.source.start) as usize
    }

    /// Returns some of the frame from its offset `at` on. The subscriber checks each record's
    /// checksum, which covers what is read here without one.
    pub fn read_again(&self, dir: &Directory, filters: &Filters, at: usize) -> io::Result<Bytes> {
        let file = dir.open(&self.file, Access::Read)?;
        let read = |offset, length| {
            let mut bytes = Vec::new();
            file.read_at(offset, length, &mut bytes)?;
            if bytes.len() == length { Ok(Bytes::from(bytes)) } else { Err(changed()) }
        };
        if let Some((stretch, offset)) = self.stored.iter().find(|(it, _)| it.contains(&at)) {
            return read(offset + (at - stretch.start) as u64, SLICE_BYTES.min(stretch.end - at));
        }
        let (mut source, mut records) = (read(self.source.start, self.source_bytes())?, Vec::new());
        while source.has_remaining() {
            let record = Record::split_from(&mut source).map_err(io::Error::other)?;
            records.extend(record.envelope().end().map(|_| record));
        }
        let selection =
            RecordSelector::default().select(Cursor::START, &records, filters, usize::MAX);
        if selection.bytes() == self.bytes { Ok(slice(selection, at)) } else { Err(changed()) }
    }
}

/// Copies the slice that begins at `at`, so that it keeps no more than itself in memory.
pub(crate) fn slice(selection: Selection, at: usize) -> Bytes {
    let mut slice = Vec::with_capacity(SLICE_BYTES.min(selection.bytes().saturating_sub(at)));
    for part in selection.records_from(at) {
        slice.extend_from_slice(&part[..part.len().min(SLICE_BYTES - slice.len())]);
    }
    slice.into()
}

fn changed() -> io::Error {
    io::Error::other("the segment has changed since it was read")
}
