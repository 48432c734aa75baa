//! Lists a possibly damaged log's segment files for verification and repair. It works out which
//! stream and segment each file really belongs to, without trusting any one name or header.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tp_proto::position::{Cursor, StreamId};
use tp_proto::time::Timestamp;

use crate::bad_sectors;
use crate::checkpoint::{self, Checkpoint};
use crate::error::{Context, LogError, Result};
use crate::lost_segment::{self, SyncPoint};
use crate::salvage::Salvage;
use crate::scanner::Scanner;
use crate::segment::{self, FIRST_VERSION, HEADER_BYTES, Header, SegmentName};
use crate::storage::{Access, File, Storage};

pub(crate) struct Inventory {
    /// The id that most of the files agree on.
    pub stream: StreamId,
    /// Oldest first.
    pub segments: Vec<SegmentFile>,
    /// The checkpoint, if it belongs to `stream`.
    pub checkpoint: Option<Checkpoint>,
    /// Whether any intact header or checkpoint gives the stream's id.
    is_identified: bool,
    /// Left by a writer whose open segment was truncated or replaced.
    pub sync_point: Option<SyncPoint>,
}

/// A file with a segment's name.
#[derive(Clone, Copy)]
pub(crate) struct SegmentFile {
    pub name: SegmentName,
    /// The header, if it is intact. It may be another segment's.
    pub header: Option<Header>,
    /// With no header, the place key that its records have, if it has any.
    key: Option<u32>,
    pub bytes: u64,
}

/// What a file really is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Identity {
    Itself,
    /// Another segment of this stream.
    Other(SegmentName),
    Foreign,
}

impl Inventory {
    pub fn scan(storage: &impl Storage) -> Result<Self> {
        // Read first, so that a running worker cannot put it ahead of the listing.
        let (checkpoint, sync_point) =
            (checkpoint::read(storage), checkpoint::read_sealed(storage, lost_segment::FILE));
        let (mut segments, mut voters, mut hints) = (Vec::new(), Vec::new(), Vec::new());
        for name in segment::list(storage)? {
            let (file, path) = match name.open(storage, Access::Read) {
                Err(error) if error.is_not_found() => continue,
                other => (other?, name.path(storage)),
            };
            let mut start = Vec::new();
            bad_sectors::read_at(&file, 0, HEADER_BYTES, &mut start).context("read", &path)?;
            let (header, bytes) =
                (Header::decode(&start, &path)?, file.size().context("read", &path)?);
            let mut key = None;
            if let Some(header) = header {
                voters.push((header.stream, name.file()));
            } else {
                let hint =
                    assumed_header(Header::unchecked_stream(&start).unwrap_or_default(), name);
                key = Scanner::for_salvage(file, path, hint).find_place_key()?;
                hints.push((hint, key));
            }
            segments.push(SegmentFile { name, header, key, bytes });
        }
        voters.extend(checkpoint.as_ref().map(|it| (it.stream, checkpoint::FILE.to_owned())));
        let elected = majority_stream(storage, voters)?;
        let confirmed = hints.iter().find(|(hint, key)| Some(hint.place_key()) == *key);
        // If the id is lost, any different one will do. Subscribers then get a reset.
        let made_up = hints.first().map(|(hint, _)| StreamId(!hint.stream.0));
        let stream = (elected.or(confirmed.map(|(hint, _)| hint.stream)).or(made_up))
            .ok_or_else(|| LogError::NoLog(storage.path().to_owned()))?;
        let checkpoint = checkpoint.filter(|it| it.stream == stream);
        Ok(Self { stream, segments, checkpoint, is_identified: elected.is_some(), sync_point })
    }

    pub fn identity(&self, segment: &SegmentFile) -> Identity {
        let has_key = |name| Some(assumed_header(self.stream, name).place_key()) == segment.key;
        let name = match segment.header {
            Some(header) if header.stream != self.stream => return Identity::Foreign,
            Some(header) => Some(header.name()),
            None if segment.key.is_none() => None,
            None => self.segments.iter().map(|other| other.name).find(|&it| has_key(it)),
        };
        name.filter(|&name| name != segment.name).map_or(Identity::Itself, Identity::Other)
    }

    /// The first existing segment with a higher number.
    pub fn after(&self, number: u64) -> Option<&SegmentFile> {
        self.segments.get(self.segments.partition_point(|it| it.name.number <= number))
    }

    /// Opens a segment whose identity is [`Identity::Itself`], to read its intact records.
    pub fn salvage<S: Storage>(
        &self,
        storage: &S,
        segment: &SegmentFile,
    ) -> Result<Salvage<S::File>> {
        let number = segment.name.number;
        let by_later_files = match (self.after(number), &self.checkpoint) {
            (Some(next), _) => {
                (u64::MAX, (next.name.number - 1 == number).then_some(next.name.first))
            }
            (None, Some(it)) if it.anchor.segment == number => it.synced_extent(),
            (None, Some(it)) if it.anchor.segment > number => (u64::MAX, None),
            _ => (0, None),
        };
        let header = segment.header.unwrap_or(assumed_header(self.stream, segment.name));
        let by_writer = self.sync_point.map(|it| it.synced_extent(header.stream, header.number));
        let (synced, reaches) = by_later_files.max(by_writer.unwrap_or_default());
        let file = segment.name.open(storage, Access::Read)?;
        let mut scanner = Scanner::for_salvage(file, segment.name.path(storage), header);
        if let Some(key) = segment.key.filter(|_| !self.is_identified) {
            scanner.place_key = key;
        }
        let mut salvage = Salvage::new(scanner, synced, reaches)?;
        if segment.header.is_none() {
            salvage.resume(HEADER_BYTES as u32)?;
        }
        Ok(salvage)
    }
}

/// A substitute for a lost header.
fn assumed_header(stream: StreamId, SegmentName { number, first }: SegmentName) -> Header {
    let (start, logged) = (Cursor::at(first), Timestamp::default());
    Header { version: FIRST_VERSION, stream, number, start, logged }
}

/// Returns the id that most files have. Only the operator can break a tie.
fn majority_stream(
    storage: &impl Storage,
    voters: Vec<(StreamId, String)>,
) -> Result<Option<StreamId>> {
    let mut votes = BTreeMap::new();
    for (stream, file) in voters {
        votes.entry(stream).or_insert((0, file)).0 += 1;
    }
    let mut ranked = Vec::from_iter(votes);
    ranked.sort_by_key(|(_, (count, _))| Reverse(*count));
    match &ranked[..] {
        [(_, (most, one)), (_, (next, other)), ..] if most == next => {
            let (one, other) = (storage.path().join(one), other.clone());
            Err(LogError::ConflictingSegments { one, other })
        }
        _ => Ok(ranked.first().map(|(stream, _)| *stream)),
    }
}
