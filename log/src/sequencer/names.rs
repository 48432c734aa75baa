//! Stores the cursors of named (durable) subscribers in the log, so that they can resume.

use tp_proto::admin::NameStats;
use tp_proto::bus::control_message::Stamp;
use tp_proto::position::{Bookmark, Cursor};
use tp_proto::subject::check_name;
use tp_proto::wire::{Code, Refusal};

use super::Sequencer;
use crate::Now;
use crate::state::Change;

/// The most names in a stream.
pub const MAX_NAMES: usize = 10_000;

impl Sequencer {
    /// Logs that a name has been used. A new one is stored at `start`, so that retention can spare
    /// what it has yet to read.
    pub fn renew_name(&mut self, name: &str, start: Cursor, now: Now) -> Result<(), Refusal> {
        self.store_name(name, self.committed_at(name).unwrap_or(start), None, now)
    }

    /// Records that a name is in use, until [`Self::detach_name`].
    pub fn attach_name(&mut self, name: &str) {
        self.attached_names.insert(name.to_owned());
    }

    pub fn detach_name(&mut self, name: &str) {
        self.attached_names.remove(name);
    }

    /// Stores a name's cursor. A bookmark from a diverged history counts only up to where the two
    /// diverge, so that the subscriber skips nothing in this log.
    pub fn commit_name(&mut self, name: &str, at: &Bookmark, now: Now) -> Result<(), Refusal> {
        self.store_name(name, self.check_bookmark(at).0, None, now)
    }

    pub fn remove_name(&mut self, name: String, now: Now) -> Result<(), Refusal> {
        if self.attached_names.contains(&name) {
            let reason = format!("the name {name:?} is in use; stop that subscriber first");
            return Err(Code::IN_USE.because(reason));
        }
        if self.committed_at(&name).is_none() {
            let reason =
                format!("there is no subscriber named {name:?}; `tpo cursor ls` lists them");
            return Err(Code::NOT_FOUND.because(reason));
        }
        self.change(&Change::ForgetNames(vec![name]), now);
        Ok(())
    }

    /// Where a name would start.
    pub fn committed_at(&self, name: &str) -> Option<Cursor> {
        self.state.names.get(name).map(|named| named.cursor)
    }

    /// Every name, with its lag behind `end`.
    pub fn names(&self, end: Cursor) -> impl Iterator<Item = NameStats> {
        self.state.names.iter().map(move |(name, named)| NameStats {
            name: name.clone(),
            next: named.cursor.next,
            lag: end.next.since(named.cursor.next),
            updated: named.updated,
            connected: self.attached_names.contains(name),
        })
    }

    pub(super) fn store_name(
        &mut self,
        name: &str,
        cursor: Cursor,
        stamp: Option<Stamp>,
        now: Now,
    ) -> Result<(), Refusal> {
        check_name("subscriber name", name.as_bytes()).map_err(|why| Code::INVALID.because(why))?;
        if self.committed_at(name).is_none() && self.state.names.len() >= MAX_NAMES {
            return Err(Code::LIMIT.because(format!(
                "the stream is at its limit of {MAX_NAMES} subscriber names; remove some with \
                 `tpo cursor rm`, or set dedupExpiry in ems.yaml"
            )));
        }
        self.change(&Change::Commit { name: name.to_owned(), cursor, stamp }, now);
        Ok(())
    }
}
