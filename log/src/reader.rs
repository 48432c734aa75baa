//! Reads a log's records in order from any position, to replay them to a subscriber. It runs in the
//! worker or in the subscriber's own process.
//!
//! A reader takes no lock. It is told how far the log is durable and never goes past that, so it
//! does not meet a half-written record, and anything wrong that it does meet is damage.

use tp_proto::position::{Cursor, StreamId};
use tp_proto::record::{Anchor, Envelope, Kind, Record};
use tp_proto::time::Timestamp;

use crate::error::{Damage, LogError, Result};
use crate::scanner::{Boundary, Scanner};
use crate::segment::{self, SegmentName};
use crate::storage::{Access, Storage};

pub struct Reader<S: Storage> {
    storage: S,
    stream: StreamId,
    scanner: Option<Scanner<S::File>>,
    /// Where the last read began and ended in that segment, so that neither going on nor reading
    /// the same again needs a seek.
    recent: Vec<(Cursor, Boundary)>,
}

impl<S: Storage> Reader<S> {
    /// Does no I/O yet.
    pub fn new(storage: S, stream: StreamId) -> Self {
        Self { storage, stream, scanner: None, recent: Vec::new() }
    }

    /// Checks that these files hold a record that the worker has written, which shows that they are
    /// its log and not a copy that has since diverged.
    pub fn check_anchor(&self, anchor: Anchor) -> Result<()> {
        let names = segment::list(&self.storage)?;
        match names.into_iter().find(|name| name.number == anchor.segment) {
            Some(name) if self.open(name)?.find(anchor)?.is_some() => Ok(()),
            _ => Err(LogError::OtherLog(self.storage.path().to_owned())),
        }
    }

    /// Returns the next records that a subscriber at `from` needs, checked: about `max_bytes` of
    /// them, and at least one. `until` must be beyond `from`, and durable.
    pub fn read(&mut self, from: Cursor, until: Cursor, max_bytes: usize) -> Result<Vec<Record>> {
        let (mut scanner, first) = self.seek(from)?;
        self.recent = vec![(from, scanner.boundary())];
        let start = scanner.boundary().offset;
        let mut records = vec![scanner.take(first)?];
        let mut reached = (first.end().unwrap_or(from), scanner.boundary());
        while reached.0 < until {
            // An error is met again by the next read, once these records have been delivered.
            let Ok(envelope) = scanner.peek() else { break };
            let bytes = (scanner.boundary().offset - start) as usize + envelope.record_bytes();
            match envelope.end() {
                _ if bytes > max_bytes || envelope.kind == Kind::End => break,
                None => scanner.skip(&envelope),
                Some(end) => {
                    let Ok(record) = scanner.take(envelope) else { break };
                    records.push(record);
                    reached = (end, scanner.boundary());
                }
            }
        }
        // What was read ahead may reach past `until`, where the file is still changing.
        scanner.go_to(reached.1);
        self.recent.push(reached);
        self.scanner = Some(scanner);
        Ok(records)
    }

    /// The name of the file that holds a record of the last [`Self::read`], and its offset there.
    pub fn locate(&self, envelope: &Envelope) -> Option<(String, u64)> {
        let scanner = self.scanner.as_ref()?;
        let offset = envelope.place ^ scanner.place_key;
        Some((scanner.path.file_name()?.to_str()?.to_owned(), offset.into()))
    }

    /// Returns the cursor before the first record after `from` that was logged at `time` or later,
    /// or else `until`. Only envelopes are read.
    pub fn find_time(&mut self, from: Cursor, until: Cursor, time: Timestamp) -> Result<Cursor> {
        self.find(from, until, |envelope| envelope.logged >= time)
    }

    /// The same, for the first record whose envelope meets any condition.
    pub fn find(
        &mut self,
        mut from: Cursor,
        until: Cursor,
        mut is_it: impl FnMut(&Envelope) -> bool,
    ) -> Result<Cursor> {
        let mut at = None;
        while from < until {
            let (mut scanner, envelope) = match at {
                Some(scanner) => self.next_needed(scanner, from)?,
                None => self.seek(from)?,
            };
            if is_it(&envelope) {
                break;
            }
            scanner.skip(&envelope);
            (from, at) = (envelope.end().unwrap_or(until), Some(scanner));
        }
        Ok(from)
    }

    /// Returns a scanner that has just peeked at the first record needed from `from`.
    fn seek(&mut self, from: Cursor) -> Result<(Scanner<S::File>, Envelope)> {
        let known = self.recent.iter().rfind(|(it, _)| it.next == from.next && *it <= from);
        let scanner = match (self.scanner.take(), known) {
            (Some(mut scanner), Some(&(_, boundary))) => {
                scanner.go_to(boundary);
                scanner
            }
            _ => self.open_at(from, None)?,
        };
        self.next_needed(scanner, from)
    }

    fn next_needed(
        &self,
        mut scanner: Scanner<S::File>,
        from: Cursor,
    ) -> Result<(Scanner<S::File>, Envelope)> {
        loop {
            let envelope = scanner.peek()?;
            match envelope.end() {
                Some(end) if end > from => return Ok((scanner, envelope)),
                _ if envelope.kind == Kind::End => {
                    let number = scanner.header.number.saturating_add(1);
                    let next = SegmentName { number, first: envelope.position };
                    scanner = self.open_at(from, Some(next))?;
                }
                _ => scanner.skip(&envelope),
            }
        }
    }

    /// Opens the segment `wanted`, or else the one that holds `from`.
    fn open_at(&self, from: Cursor, wanted: Option<SegmentName>) -> Result<Scanner<S::File>> {
        let candidates = match wanted {
            Some(name) => vec![name],
            None => segment::list(&self.storage)?,
        };
        // Rolls can start several segments at one position, and only their headers tell them apart.
        for &name in candidates.iter().rev().filter(|name| name.first <= from.next) {
            match self.open(name) {
                Ok(scanner) if scanner.header.start <= from => return Ok(scanner),
                Ok(_) => {}
                Err(error) if error.is_not_found() => break,
                Err(error) => return Err(error),
            }
        }
        match candidates.first() {
            Some(&name) => Err(self.explain_absence(from, name)?),
            None => Err(LogError::OtherLog(self.storage.path().to_owned())),
        }
    }

    /// Distinguishes removal by retention, which is normal, from a segment missing in the middle.
    fn explain_absence(&self, from: Cursor, wanted: SegmentName) -> Result<LogError> {
        // The oldest segment may be removed between the listing and the opening.
        for name in segment::list(&self.storage)? {
            match self.open(name) {
                Err(error) if error.is_not_found() => {}
                Ok(oldest) if oldest.header.start > from => {
                    return Ok(LogError::Removed { oldest: oldest.header.start });
                }
                Ok(_) => break,
                Err(error) => return Err(error),
            }
        }
        let damage = wanted.damage(&self.storage, "a segment is missing");
        Ok(Damage { from: from.next, ..damage }.into())
    }

    fn open(&self, name: SegmentName) -> Result<Scanner<S::File>> {
        let scanner = Scanner::open(&self.storage, name, Access::Read)?;
        if scanner.header.stream != self.stream {
            return Err(name.damage(&self.storage, "it belongs to another stream").into());
        }
        Ok(scanner)
    }
}
