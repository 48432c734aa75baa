//! Defines a segment file's name and header, and lists and creates segments. A segment is a 64-byte
//! header, a snapshot record, and then the records that follow that snapshot.
//!
//! Its name is `<number>-<first position>.log`, so a listing finds any position. Numbers count from 1
//! with none left out. A segment that has a successor finishes with an end record. The header, in
//! little-endian numbers, is:
//!
//! | Offset | Bytes | Field |
//! |---|---|---|
//! | 0 | 4 | CRC-32C of the header's other 60 bytes |
//! | 4 | 8 | `tpo-log\n` |
//! | 12 | 4 | format version; every version keeps these three fields |
//! | 16 | 8 | stream id |
//! | 24 | 8 | segment number |
//! | 32 | 16 | the cursor at its start: position, then roll |
//! | 48 | 8 | the `logged` time of the newest message or roll before it |
//! | 56 | 8 | zero |

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use tp_proto::position::{Cursor, Position, StreamId};
use tp_proto::record::{Anchor, Record, checksum, envelope_checksum};
use tp_proto::time::Timestamp;

use crate::error::{Context, Damage, LogError, Result};
use crate::files::{TEMP_SUFFIX, list_files, sync_directory, write_temp};
use crate::storage::{Access, Storage};

/// A segment has the later version only once its log has had tables or an archive, which release 0.1 would lose.
pub(crate) const FIRST_VERSION: u32 = 1;
pub(crate) const TABLES_VERSION: u32 = 2;

pub(crate) const HEADER_BYTES: usize = 64;
const MAGIC: &[u8; 8] = b"tpo-log\n";

/// A repair adds this prefix to a misnamed segment, until the segment's own name is free.
pub(crate) const MISPLACED: &str = "misplaced-";

/// What a segment's file name says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub number: u64,
    pub first: Position,
}

impl SegmentName {
    pub fn parse(name: &str) -> Option<Self> {
        let (number, first) = name.strip_suffix(".log")?.split_once('-')?;
        let parsed =
            Self { number: number.parse().ok()?, first: Position::new(first.parse().ok()?)? };
        (parsed.file() == name).then_some(parsed)
    }

    pub fn file(self) -> String {
        format!("{:010}-{:020}.log", self.number, self.first.get())
    }

    pub fn temp_file(self) -> String {
        self.file() + TEMP_SUFFIX
    }

    pub fn path(self, storage: &impl Storage) -> PathBuf {
        storage.path().join(self.file())
    }

    pub fn open<S: Storage>(self, storage: &S, access: Access) -> Result<S::File> {
        storage.open(&self.file(), access).context("open", &self.path(storage))
    }

    /// Damage to the file as a whole.
    pub fn damage(self, storage: &impl Storage, problem: impl Into<String>) -> Damage {
        let (path, problem) = (self.path(storage), problem.into());
        Damage { path, offset: 0, from: self.first, until: None, problem }
    }

    /// Checks that no segment is missing between this one and `next`.
    pub fn check_successor(self, storage: &impl Storage, next: Self) -> Result<(), Damage> {
        if next.number - self.number == 1 && next.first >= self.first {
            return Ok(());
        }
        let problem = format!("{} does not follow it, so a segment is missing", next.file());
        Err(Damage { until: Some(next.first), ..self.damage(storage, problem) })
    }
}

/// The segments in a directory, oldest first.
pub(crate) fn list(storage: &impl Storage) -> Result<Vec<SegmentName>> {
    let files = list_files(storage)?;
    let mut names: Vec<_> = files.iter().filter_map(|name| SegmentName::parse(name)).collect();
    names.sort_unstable();
    Ok(names)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub version: u32,
    pub stream: StreamId,
    pub number: u64,
    pub start: Cursor,
    /// The time of the newest message or roll in earlier segments.
    pub logged: Timestamp,
}

impl Header {
    pub fn name(&self) -> SegmentName {
        SegmentName { number: self.number, first: self.start.next }
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[4..];
        out.put_slice(MAGIC);
        out.put_u32_le(self.version);
        out.put_u64_le(self.stream.0);
        out.put_u64_le(self.number);
        out.put_u64_le(self.start.next.get());
        out.put_u64_le(self.start.roll);
        out.put_i64_le(self.logged.as_nanos());
        let sum = checksum(&bytes[4..]);
        bytes[..4].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    /// Returns `None` if the header of the file at `path` is not intact.
    pub fn decode(bytes: &[u8], path: &Path) -> Result<Option<Self>> {
        let Some(mut input) = bytes.get(..HEADER_BYTES) else { return Ok(None) };
        if input.get_u32_le() != checksum(input) || input.get_u64().to_be_bytes() != *MAGIC {
            return Ok(None);
        }
        let version = input.get_u32_le();
        if version > TABLES_VERSION {
            let (path, supported) = (path.into(), TABLES_VERSION);
            return Err(LogError::NewerFormat { path, found: version, supported });
        }
        let (stream, number) = (StreamId(input.get_u64_le()), input.get_u64_le());
        let (next, roll) = (Position::new(input.get_u64_le()), input.get_u64_le());
        let logged = Timestamp::from_nanos(input.get_i64_le());
        Ok(next.map(|next| Self { version, stream, number, start: Cursor { next, roll }, logged }))
    }

    /// The stream's id in a header that may be damaged.
    pub fn unchecked_stream(bytes: &[u8]) -> Option<StreamId> {
        bytes.get(16..24).map(|mut id| StreamId(id.get_u64_le()))
    }

    /// Stands in for a previous record, for the segment's first record to link to.
    pub fn anchor(&self) -> Anchor {
        Anchor { segment: self.number, offset: 0, checksum: envelope_checksum(&self.encode()) }
    }

    /// An envelope's `place` is this key XOR its offset, which ties it to one spot in one log.
    pub fn place_key(&self) -> u32 {
        checksum(&[self.stream.0.to_le_bytes(), self.number.to_le_bytes()].concat())
    }
}

/// Durably creates a segment that holds only its header and snapshot.
pub(crate) fn create(storage: &impl Storage, header: Header, snapshot: &Record) -> Result<()> {
    write_temp(storage, &header.name().temp_file(), &[&header.encode(), snapshot.bytes()])?;
    install(storage, header.name())
}

/// Durably renames a segment from its temporary name to its real one.
pub(crate) fn install(storage: &impl Storage, name: SegmentName) -> Result<()> {
    storage.rename(&name.temp_file(), &name.file()).context("create", &name.path(storage))?;
    sync_directory(storage)
}

/// The segments that a repair has taken out and not yet put back, with their true names.
pub(crate) fn misplaced(storage: &impl Storage) -> Result<BTreeSet<(String, SegmentName)>> {
    let own_name =
        |file: &str| SegmentName::parse(file.strip_prefix(MISPLACED)?.rsplit_once('.')?.0);
    let files = list_files(storage)?.into_iter();
    Ok(files.filter_map(|file| own_name(&file).map(|name| (file, name))).collect())
}

/// Reports an interrupted repair as damage, since the log could look complete without the segment.
pub(crate) fn unfinished_repair(storage: &impl Storage) -> Result<Option<Damage>> {
    let first = misplaced(storage)?.pop_first();
    Ok(first.map(|(_, name)| name.damage(storage, "a repair was cut off while moving it")))
}
