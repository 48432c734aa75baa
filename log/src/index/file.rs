//! Reads and writes the index file of a closed segment.
//!
//! It is a CRC-32C of the rest and the format version, as in a checkpoint, then a [`Heading`], and
//! then one [`Row`] after another, all in CBOR. It is never synced, and a torn one fails its checksum.

use std::io::IoSlice;

use bytes::Bytes;
use minicbor::bytes::ByteVec;
use minicbor::{Decode, Decoder, Encode};
use tp_proto::position::{Position, StreamId};
use tp_proto::record::{Anchor, Record, checksum};
use tp_proto::subject::MAX_SUBJECT_BYTES;
use tp_proto::time::Timestamp;
use tp_proto::wire::{self, is_default};

use super::source::{Clear, Source};
use super::summary::Stretch;
use super::topics::{Last, TopicId, Topics};
use crate::files::list_files;
use crate::reserve::MARGIN_BYTES;
use crate::segment::SegmentName;
use crate::storage::{Access, File, Storage};

const SUFFIX: &str = ".index";
const FORMAT_VERSION: u32 = 1;
const PREFIX_BYTES: usize = 8;

/// Copies of last values take at most this part of their segment's size.
const CONTENT_SHARE: u32 = 100;

#[derive(Debug, Encode, Decode)]
pub(super) struct Heading {
    #[n(0)]
    pub stream: StreamId,
    /// The segment's end record. Records are chained by checksum, so it stands for all of them.
    #[n(1)]
    pub end: Anchor,
    /// The segment's rolls and holes, as the log has them.
    #[n(2)]
    pub markers: ByteVec,
    #[n(3)]
    pub clears: Vec<Clear>,
    #[n(4)]
    pub stretches: Vec<Stretch>,
    /// How many segments retention had removed. A crash can bring some of those back, and with them
    /// the last values that this segment's late messages do not displace.
    #[n(5)]
    #[cbor(skip_if = "is_default")]
    pub removed: u64,
}

impl Heading {
    pub fn marker_records(&self) -> Option<Vec<Record>> {
        let (mut bytes, mut records) = (Bytes::copy_from_slice(&self.markers), Vec::new());
        while !bytes.is_empty() {
            records.push(Record::split_from(&mut bytes).ok()?);
        }
        Some(records)
    }
}

/// A topic of the segment, with its last value as of the segment's end. That is in an earlier
/// segment if all its messages here are late.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row<'a> {
    pub name: &'a [u8],
    pub count: u32,
    pub last: Last,
    pub content: Option<&'a [u8]>,
}

/// A row as it is stored, in order of position.
#[derive(Encode, Decode)]
struct StoredRow<'a> {
    #[cbor(b(0), with = "minicbor::bytes")]
    name: &'a [u8],
    #[n(1)]
    count: u32,
    /// The position, offset, id, time and `logged` time, each less that of the row before.
    #[n(2)]
    steps: [i64; 5],
    #[n(3)]
    source: Source,
    #[cbor(b(4), with = "minicbor::bytes")]
    content: Option<&'a [u8]>,
}

pub(super) struct IndexFile {
    pub heading: Heading,
    bytes: Vec<u8>,
    rows_at: usize,
}

impl IndexFile {
    /// Returns a segment's index, if that is intact and its heading `is_of` the segment.
    pub fn read(
        storage: &impl Storage,
        segment: SegmentName,
        is_of: impl FnOnce(&Heading) -> bool,
    ) -> Option<Self> {
        let (file, mut bytes) = (storage.open(&name(segment), Access::Read).ok()?, Vec::new());
        file.read_at(0, u32::try_from(file.size().ok()?).ok()? as usize, &mut bytes).ok()?;
        let (sum, rest) = bytes.split_first_chunk()?;
        let (version, body) = rest.split_first_chunk()?;
        if *version != FORMAT_VERSION.to_le_bytes() || u32::from_le_bytes(*sum) != checksum(rest) {
            return None;
        }
        let mut decoder = Decoder::new(body);
        let heading = decoder.decode().ok().filter(is_of)?;
        let rows_at = PREFIX_BYTES + decoder.position();
        Some(Self { heading, bytes, rows_at })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// An item of `None` is a row that cannot be read, and is the last.
    pub fn rows(&self) -> impl Iterator<Item = Option<Row<'_>>> {
        let (mut decoder, mut numbers) = (Decoder::new(&self.bytes[self.rows_at..]), [0_i64; 5]);
        let mut is_done = false;
        std::iter::from_fn(move || {
            (!is_done && decoder.position() < decoder.input().len()).then(|| {
                let row = read_row(&mut decoder, &mut numbers);
                is_done = row.is_none();
                row
            })
        })
    }
}

fn read_row<'a>(decoder: &mut Decoder<'a>, numbers: &mut [i64; 5]) -> Option<Row<'a>> {
    let StoredRow { name, count, steps, source, content } = decoder.decode().ok()?;
    *numbers = std::array::from_fn(|at| numbers[at].wrapping_add(steps[at]));
    let [position, offset, id, time, logged] = *numbers;
    let last = Last {
        position: Position::new(position.cast_unsigned())?,
        offset: offset.try_into().ok()?,
        id: id.cast_unsigned(),
        time: Timestamp::from_nanos(time),
        logged: Timestamp::from_nanos(logged),
        source,
    };
    let is_valid = (1..=MAX_SUBJECT_BYTES).contains(&name.len()) && count > 0;
    is_valid.then_some(Row { name, count, last, content })
}

/// Encodes the index of a segment that has the topics `ids`, in the order of their last values.
///
/// The earliest values are the ones that are copied, since those lie furthest apart in the log.
pub(super) fn encode(heading: &Heading, topics: &Topics, ids: &[TopicId]) -> Vec<u8> {
    let mut bytes = [[0; 4], FORMAT_VERSION.to_le_bytes()].concat();
    wire::encode_into(heading, &mut bytes);
    let (mut previous, mut room) = ([0_i64; 5], (heading.end.offset / CONTENT_SHARE) as usize);
    for topic in ids.iter().filter_map(|&id| topics.get(id)) {
        let Last { position, offset, id, time, logged, source } = topic.last;
        let (position, id) = (position.get().cast_signed(), id.cast_signed());
        let numbers = [position, offset.into(), id, time.as_nanos(), logged.as_nanos()];
        let steps = std::array::from_fn(|at| numbers[at].wrapping_sub(previous[at]));
        let content = topic.content.as_ref().map(|it| it.bytes()).filter(|it| it.len() <= room);
        (previous, room) = (numbers, room - content.map_or(0, <[u8]>::len));
        let (name, count) = (topics.name(topic), topic.count_in_segment);
        wire::encode_into(&StoredRow { name, count, steps, source, content }, &mut bytes);
    }
    let sum = checksum(&bytes[4..]);
    bytes[..4].copy_from_slice(&sum.to_le_bytes());
    bytes
}

/// Returns whether the file was written. An index only saves time, so it does not take the last of
/// the disk, and a failure is no error.
pub(super) fn write(storage: &impl Storage, segment: SegmentName, bytes: &[u8]) -> bool {
    let (name, needed) = (name(segment), bytes.len() as u64 + 2 * MARGIN_BYTES);
    let write = || storage.open(&name, Access::Create)?.write_at(0, &mut [IoSlice::new(bytes)]);
    let is_written = !storage.space().is_ok_and(|disk| disk.free_bytes < needed)
        && write().inspect_err(|error| tracing::debug!("cannot write {name}: {error}")).is_ok();
    if !is_written {
        remove(storage, segment);
    }
    is_written
}

pub(super) fn remove(storage: &impl Storage, segment: SegmentName) {
    let _ = storage.remove(&name(segment));
}

/// Removes the index files of all but these segments, which are in order.
pub(super) fn remove_others(storage: &impl Storage, segments: &[SegmentName]) {
    for file in list_files(storage).unwrap_or_default() {
        let stem = file.strip_suffix(SUFFIX);
        let segment = stem.and_then(|stem| SegmentName::parse(&format!("{stem}.log")));
        if let Some(orphan) = segment.filter(|it| segments.binary_search(it).is_err()) {
            remove(storage, orphan);
        }
    }
}

pub(crate) fn name(segment: SegmentName) -> String {
    segment.file().replace(".log", SUFFIX)
}
