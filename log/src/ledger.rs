//! Defines how a log serves as the ledger of a certified sender or listener on the bus, and reads a
//! summary of a ledger from its directory.
//!
//! | | A sender's | A listener's |
//! |---|---|---|
//! | Batches | Its messages, whose positions are their certified numbers. An envelope has no publisher, and its `number` is when their time limit passes, in nanoseconds, or 0 | None |
//! | Names | Each registered listener, at the first number that it has not confirmed | Each sender's [key](sender_key), at the first number that is not confirmed |

use tp_proto::position::{Position, StreamId};
use tp_proto::record::{Envelope, Kind};
use tp_proto::time::Timestamp;

use crate::error::{LogError, Result};
use crate::files::{TEMP_SUFFIX, list_files};
use crate::recovery::replay::replay;
use crate::scanner::Scanner;
use crate::segment;
pub use crate::state::Owner;
use crate::storage::{Access, Storage};
use crate::{checkpoint, lock};

/// The name under which a listener stores its position in one sender's ledger.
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
    /// Each name, its position, and when that was stored.
    pub places: Vec<(String, Position, Timestamp)>,
}

/// Changes nothing and takes no lock, so it is safe beside the ledger's owner.
pub fn examine(storage: &impl Storage) -> Result<Contents> {
    // The owner may begin one segment and remove the last between the listing and the opening.
    let mut examined = examine_once(storage);
    for _ in 0..10 {
        if examined.as_ref().is_err_and(LogError::is_not_found) {
            examined = examine_once(storage);
        }
    }
    examined
}

fn examine_once(storage: &impl Storage) -> Result<Contents> {
    let checkpoint = checkpoint::read(storage);
    let names = segment::list(storage)?;
    let (Some(oldest), Some(&newest)) = (names.first(), names.last()) else {
        let files = list_files(storage)?;
        let is_harmless = |name: &str| matches!(name, "lost+found" | lock::FILE);
        let is_blank = files.iter().all(|it| it.ends_with(TEMP_SUFFIX) || is_harmless(it));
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
