//! What a directory seems to hold, judged without trusting any one file.

use std::collections::BTreeMap;

use tp_proto::position::{Cursor, Position, StreamId};
use tp_proto::time::Timestamp;

use crate::checkpoint::{self, Checkpoint};
use crate::error::{Context, LogError};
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
}

/// A file with a segment's name.
#[derive(Clone, Copy)]
pub(crate) struct Surveyed {
    pub name: SegmentName,
    /// If it is whole. It may be another segment's.
    pub header: Option<Header>,
    pub bytes: u64,
}

impl Survey {
    pub fn take(storage: &impl Storage) -> Result<Self, LogError> {
        // Read first, so that a running worker cannot put it ahead of the listing.
        let checkpoint = checkpoint::read(storage);
        let (mut segments, mut votes, mut hint) = (Vec::new(), BTreeMap::new(), None);
        for name in segment::list(storage)? {
            let path = name.path(storage);
            let file = match storage.open(&name.file(), Access::Read).context("open", &path) {
                Err(error) if error.is_absence() => continue,
                other => other?,
            };
            let bytes = segment::read_header(&file, &path)?;
            let header = Header::decode(&bytes, &path)?;
            hint = hint.or(Header::unchecked_stream(&bytes));
            if let Some(header) = header {
                *votes.entry(header.stream).or_insert(0) += 2;
            }
            segments.push(Surveyed { name, header, bytes: file.size().context("read", &path)? });
        }
        if let Some(checkpoint) = &checkpoint {
            *votes.entry(checkpoint.stream).or_insert(0) += 1;
        }
        if segments.is_empty() && checkpoint.is_none() {
            return Err(LogError::NoLog(storage.path().to_owned()));
        }
        let elected = votes.into_iter().max_by_key(|&(_, votes)| votes).map(|(stream, _)| stream);
        let stream = elected.or(hint).unwrap_or_default();
        Ok(Self { stream, segments, checkpoint: checkpoint.filter(|it| it.stream == stream) })
    }

    /// Whether a file is whole at its start, and yet not the segment that its name says.
    pub fn is_misplaced(&self, segment: &Surveyed) -> bool {
        segment.header.is_some_and(|it| it.stream != self.stream || it.name() != segment.name)
    }

    /// The segment after the one with this number that is there.
    pub fn after(&self, number: u64) -> Option<&Surveyed> {
        self.segments.get(self.segments.partition_point(|it| it.name.number <= number))
    }

    /// Opens a segment that is not misplaced.
    pub fn salvage<S: Storage>(
        &self,
        storage: &S,
        segment: &Surveyed,
    ) -> Result<Salvage<S::File>, LogError> {
        let SegmentName { number, first } = segment.name;
        let (synced, reaches) = match (self.after(number), &self.checkpoint) {
            (Some(next), _) => {
                (u64::MAX, (next.name.number - 1 == number).then_some(next.name.first))
            }
            (None, Some(it)) if it.anchor.segment == number => it.vouches_for(),
            _ => (0, None),
        };
        let path = segment.name.path(storage);
        let file = storage.open(&segment.name.file(), Access::Read).context("open", &path)?;
        let guess = self.header_at(number, first);
        let mut scanner = Scanner::new(file, path, segment.header.unwrap_or(guess));
        if segment.header.is_some() {
            return Salvage::new(scanner, synced, reaches);
        }
        if self.segments.iter().all(|it| it.header.is_none()) && self.checkpoint.is_none() {
            // The stream's id may be what is damaged.
            scanner.trust_first_envelope()?;
        }
        let mut salvage = Salvage::new(scanner, synced, reaches)?;
        salvage.resume(HEADER_BYTES as u32)?;
        Ok(salvage)
    }

    fn header_at(&self, number: u64, first: Position) -> Header {
        Header {
            stream: self.stream,
            number,
            start: Cursor::at(first),
            logged: Timestamp::default(),
        }
    }
}
