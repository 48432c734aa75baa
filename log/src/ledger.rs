//! A ledger: a log that belongs to one certified sender or listener of the bus.
//!
//! | | A sender's | A listener's |
//! |---|---|---|
//! | Batches | Its messages, whose positions are their certified numbers. An envelope has no publisher, and its `number` is when their time limit passes, in nanoseconds, or 0 | None |
//! | Names | Each registered listener, at the first number that it has not confirmed | Each sender's [key](sender_key), at the first number that is not confirmed |

use std::fmt;

use minicbor::{Decode, Encode};
use tp_proto::position::{Position, StreamId};
use tp_proto::record::{Envelope, Kind};
use tp_proto::time::Timestamp;

use crate::error::{Context, LogError};
use crate::recovery::replay::replay;
use crate::scanner::Scanner;
use crate::segment::{self, DRAFT_SUFFIX};
use crate::storage::{Access, Storage};
use crate::{checkpoint, lock};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Owner {
    #[n(0)]
    pub name: String,
    #[n(1)]
    pub is_sender: bool,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", if self.is_sender { "sender" } else { "listener" }, self.name)
    }
}

/// The name under which a listener keeps its place in one ledger of a sender's.
pub fn sender_key(sender: &str, ledger: u64) -> String {
    format!("{sender} {}", StreamId(ledger))
}

/// When the time limit of a ledger's batch passes.
pub fn deadline(envelope: &Envelope) -> Option<Timestamp> {
    let nanos = i64::try_from(envelope.number).unwrap_or(i64::MAX);
    (envelope.kind == Kind::Batch && nanos > 0).then(|| Timestamp::from_nanos(nanos))
}

/// What a directory holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Nothing, or a log that has never been used.
    Blank,
    /// Files that are no log.
    Other,
    Stream,
    Ledger(Summary),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub owner: Owner,
    pub id: StreamId,
    /// The first message that is kept, and the next to be written.
    pub oldest: Position,
    pub next: Position,
    pub bytes: u64,
    /// Each name, its place, and when that was stored.
    pub places: Vec<(String, Position, Timestamp)>,
}

/// Changes nothing and takes no lock, so it is safe beside the ledger's owner.
pub fn examine(storage: &impl Storage) -> Result<Contents, LogError> {
    // The owner may begin one segment and remove the last between the listing and the opening.
    let mut examined = examine_once(storage);
    for _ in 0..10 {
        if examined.as_ref().is_err_and(LogError::is_absence) {
            examined = examine_once(storage);
        }
    }
    examined
}

fn examine_once(storage: &impl Storage) -> Result<Contents, LogError> {
    let checkpoint = checkpoint::read(storage);
    let names = segment::list(storage)?;
    let (Some(oldest), Some(&newest)) = (names.first(), names.last()) else {
        let files = storage.list().context("list", storage.path())?;
        let is_harmless = |name: &str| matches!(name, "lost+found" | lock::FILE);
        let is_blank = files.iter().all(|it| it.ends_with(DRAFT_SUFFIX) || is_harmless(it));
        return Ok(if is_blank { Contents::Blank } else { Contents::Other });
    };
    let scanner = Scanner::open(storage, newest, Access::Read)?;
    let (id, mut bytes) = (scanner.header.stream, 0);
    let checkpoint = checkpoint.filter(|it| it.stream == id && it.anchor.segment == newest.number);
    let state = replay(scanner, checkpoint, None, &mut |_, _| ())?.state;
    let Some(owner) = state.owner else {
        let is_unused = state.head.next == Position::FIRST && state.names.is_empty();
        return Ok(if is_unused { Contents::Blank } else { Contents::Stream });
    };
    for &name in &names {
        bytes += Scanner::open(storage, name, Access::Read)?.size()?;
    }
    let places = state.names.into_iter().map(|(name, it)| (name, it.cursor.next, it.updated));
    let (oldest, next, places) = (oldest.first, state.head.next, places.collect());
    Ok(Contents::Ledger(Summary { owner, id, oldest, next, bytes, places }))
}
