//! A stream's files: segments, checkpoints, recovery and replay. No async, and no network.
//!
//! Writing is split between a part that decides and a part that does:
//!
//! - The [`Sequencer`] gives each record its position and its place in a file, and holds the state
//!   that follows from all records so far. It does no I/O and reads no clock.
//! - The [`Writer`] carries out the sequencer's [`Commit`]s and syncs them. It gives back the
//!   [`CommitPoint`] that is now durable, which is what an acknowledgement waits for.
//! - [`Maintenance`] are the rest of the doing: checkpoints, and removing old segments.
//!
//! [`open`] recovers a directory and returns both. A [`Reader`] replays it, from any process.
//! [`inspect`] checks all of it, and [`repair`] makes a damaged one usable.
//! A [`Mirror`] is a copy of another node's log, made from its [`LogChunk`]s.
//! A log can also be the [`ledger`] of a program on the bus.
//! Everything reaches the disk through [`Storage`], so tests can stand a simulated disk in for it.

mod checkpoint;
pub mod clock;
mod commit;
mod dedup;
mod directory;
mod error;
mod forgiving;
mod inspect;
mod known;
pub mod ledger;
mod lock;
mod loss;
mod maintenance;
mod memory;
mod mirror;
mod open_segment;
mod pieces;
mod reader;
mod recovery;
mod repair;
mod reserve;
mod salvage;
mod scanner;
mod segment;
mod sequencer;
pub mod settings;
mod state;
mod storage;
mod survey;
mod system_time;
mod writer;

pub use clock::Now;
pub use commit::{Commit, CommitPoint, Ticket};
pub use directory::Directory;
pub use error::{Damage, LogError};
pub use inspect::{Finding, describe, inspect};
pub use known::{StreamMarker, find_missing_segment, has_log, make_way_for_new_log};
pub use lock::Lock;
pub use loss::LostSegment;
pub use maintenance::Maintenance;
pub use memory::Memory;
pub use mirror::{Copied, Mirror, RetentionPreview};
pub use pieces::{ChunkReader, LogChunk};
pub use reader::Reader;
pub use recovery::{Opened, TornTail, commit_now, open, open_held};
pub use repair::{Repaired, repair};
pub use reserve::{MARGIN_BYTES, unreserved_bytes};
pub use sequencer::{Accepted, MAX_NAMES, Sequencer, no_such_group};
pub use storage::{Access, File, Storage};
pub use system_time::now;
pub use writer::{Unsynced, Writer, Written};

/// The name of a log event that is written however often it comes, since it records a deletion.
pub const AUDIT_EVENT: &str = "audit";
