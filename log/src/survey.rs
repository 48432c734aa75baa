//! What a directory seems to hold, judged without trusting any one file.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tp_proto::position::{Cursor, StreamId};
use tp_proto::time::Timestamp;

use crate::checkpoint::{self, Checkpoint};
use crate::error::{Context, LogError};
use crate::forgiving::Forgiving;
use crate::loss::Synced;
use crate::salvage::Salvage;
use crate::scanner::Scanner;
use crate::segment::{self, HEADER_BYTES, Header, SegmentName};
use crate::storage::{Access, File, Storage};

pub(crate) struct Survey {
    /// The id that most of the files agree on.
    pub stream: StreamId,
    /// Oldest first.
    pub segments: Vec<Surveyed>,
    /// Only one of that stream's.
    pub checkpoint: Option<Checkpoint>,
    /// Whether any whole header or checkpoint gives the id.
    is_identified: bool,
    /// What a writer knew when its segment was taken from it.
    pub before_loss: Option<Synced>,
}

/// A file with a segment's name.
#[derive(Clone, Copy)]
pub(crate) struct Surveyed {
    pub name: SegmentName,
    /// If it is whole. It may be another segment's.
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

impl Survey {
    pub fn take(storage: &impl Storage) -> Result<Self, LogError> {
        // Read first, so that a running worker cannot put it ahead of the listing.
        let (checkpoint, before_loss) = (checkpoint::read(storage), Synced::read(storage));
        let (mut segments, mut voters, mut hints) = (Vec::new(), Vec::new(), Vec::new());
        for name in segment::list(storage)? {
            let (file, path) = match open(storage, name) {
                Err(error) if error.is_absence() => continue,
                other => (other?, name.path(storage)),
            };
            let start = segment::read_header(&file, &path)?;
            let (header, bytes) =
                (Header::decode(&start, &path)?, file.size().context("read", &path)?);
            let mut key = None;
            if let Some(header) = header {
                voters.push((header.stream, name.file()));
            } else {
                let hint = guess(Header::unchecked_stream(&start).unwrap_or_default(), name);
                key = Scanner::new(file, path, hint).find_place_key()?;
                hints.push((hint, key));
            }
            segments.push(Surveyed { name, header, key, bytes });
        }
        voters.extend(checkpoint.as_ref().map(|it| (it.stream, checkpoint::FILE.to_owned())));
        let elected = elect(storage, voters)?;
        let confirmed = hints.iter().find(|(hint, key)| Some(hint.place_key()) == *key);
        // With the id lost, any other will do, and gives subscribers a reset.
        let made_up = hints.first().map(|(hint, _)| StreamId(!hint.stream.0));
        let stream = (elected.or(confirmed.map(|(hint, _)| hint.stream)).or(made_up))
            .ok_or_else(|| LogError::NoLog(storage.path().to_owned()))?;
        let checkpoint = checkpoint.filter(|it| it.stream == stream);
        Ok(Self { stream, segments, checkpoint, is_identified: elected.is_some(), before_loss })
    }

    pub fn identity(&self, segment: &Surveyed) -> Identity {
        let has_key =
            |name: &SegmentName| Some(guess(self.stream, *name).place_key()) == segment.key;
        let name = match segment.header {
            Some(header) if header.stream != self.stream => return Identity::Foreign,
            Some(header) => Some(header.name()),
            None if segment.key.is_none() => None,
            None => self.segments.iter().map(|other| other.name).find(has_key),
        };
        name.filter(|&name| name != segment.name).map_or(Identity::Itself, Identity::Other)
    }

    /// The segment after the one with this number that is there.
    pub fn after(&self, number: u64) -> Option<&Surveyed> {
        self.segments.get(self.segments.partition_point(|it| it.name.number <= number))
    }

    /// Opens a segment that is itself.
    pub fn salvage<S: Storage>(
        &self,
        storage: &S,
        segment: &Surveyed,
    ) -> Result<Salvage<Forgiving<S::File>>, LogError> {
        let number = segment.name.number;
        let by_later_files = match (self.after(number), &self.checkpoint) {
            (Some(next), _) => {
                (u64::MAX, (next.name.number - 1 == number).then_some(next.name.first))
            }
            (None, Some(it)) if it.anchor.segment == number => it.vouches_for(),
            (None, Some(it)) if it.anchor.segment > number => (u64::MAX, None),
            _ => (0, None),
        };
        let header = segment.header.unwrap_or(guess(self.stream, segment.name));
        let by_loss = self.before_loss.map(|it| it.vouches_for(&header));
        let (synced, reaches) = by_later_files.max(by_loss.unwrap_or_default());
        let mut scanner =
            Scanner::new(open(storage, segment.name)?, segment.name.path(storage), header);
        if let Some(key) = segment.key.filter(|_| !self.is_identified) {
            scanner.set_place_key(key);
        }
        let mut salvage = Salvage::new(scanner, synced, reaches)?;
        if segment.header.is_none() {
            salvage.resume(HEADER_BYTES as u32)?;
        }
        Ok(salvage)
    }
}

fn open<S: Storage>(storage: &S, name: SegmentName) -> Result<Forgiving<S::File>, LogError> {
    storage.open(&name.file(), Access::Read).map(Forgiving).context("open", &name.path(storage))
}

/// What stands in for a header that is lost.
fn guess(stream: StreamId, SegmentName { number, first }: SegmentName) -> Header {
    Header { stream, number, start: Cursor::at(first), logged: Timestamp::default() }
}

/// Gives the id that most files have. Only the operator can break a tie.
fn elect(
    storage: &impl Storage,
    voters: Vec<(StreamId, String)>,
) -> Result<Option<StreamId>, LogError> {
    let mut votes = BTreeMap::new();
    for (stream, file) in voters {
        votes.entry(stream).or_insert((0, file)).0 += 1;
    }
    let mut ranked = Vec::from_iter(votes);
    ranked.sort_by_key(|(_, (count, _))| Reverse(*count));
    match &ranked[..] {
        [(_, (most, one)), (_, (next, other)), ..] if most == next => {
            Err(LogError::ConflictingSegments {
                one: storage.path().join(one),
                other: other.clone(),
            })
        }
        _ => Ok(ranked.first().map(|(stream, _)| *stream)),
    }
}
