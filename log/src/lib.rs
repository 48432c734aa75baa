//! Stores a stream's messages in an append-only log of segment files, with checkpoints, crash
//! recovery and replay. This crate has no async code and no networking.
//!
//! The write path keeps decisions apart from I/O:
//!
//! - The [`Sequencer`] assigns each record its position and file offset, and holds the state that
//!   results from all records so far. It does no I/O and reads no clock.
//! - The [`Writer`] writes the sequencer's [`Commit`]s and fsyncs them. It returns the
//!   [`CommitPoint`] that is now durable, which is what an acknowledgement waits for.
//! - [`Maintenance`] is the background I/O: writing checkpoints and removing old segments.
//!
//! [`open`] recovers a directory and returns both. A [`Reader`] replays it, from any process.
//! An [`Index`] follows it, and knows its topics and their last values.
//! [`inspect`] checks all of it, and [`repair`] makes a damaged one usable.
//! A [`Mirror`] is a copy of another node's log, made from its [`LogChunk`]s.
//! A log can also be the [`ledger`] of a program on the bus.
//! Everything reaches the disk through [`Storage`], so tests can stand a simulated disk in for it.

mod bad_sectors;
mod checkpoint;
mod chunk;
pub mod clock;
mod commit;
mod days;
mod dedup;
mod directory;
mod error;
mod files;
mod find_publisher;
mod index;
mod inspect;
mod inventory;
pub mod ledger;
mod lock;
mod lost_segment;
mod maintenance;
mod memory;
mod mirror;
mod missing_log;
mod mutex;
mod open_segment;
mod reader;
mod recovery;
mod repair;
mod reserve;
mod salvage;
mod scanner;
mod segment;
mod segment_list;
mod sequencer;
pub mod settings;
pub mod silence;
mod state;
mod storage;
mod system_time;
mod tables;
mod writer;

pub use chunk::{ChunkReader, LogChunk};
pub use clock::Now;
pub use commit::{Commit, CommitPoint, Ticket};
pub use days::{find_day, read_days};
pub use directory::Directory;
pub use error::{Damage, LogError};
pub use find_publisher::find_publisher;
pub use index::{Extent, Index, LastValues, Page, RecentRecords, ReplayStep, Wanted};
pub use inspect::{Finding, declared_tables, describe, inspect};
pub use lock::Lock;
pub use lost_segment::LostSegment;
pub use maintenance::Maintenance;
pub use memory::Memory;
pub use mirror::{Mirror, ReplicatedBytes, RetentionPreview};
pub use missing_log::{StreamMarker, find_missing_segment, has_log, set_aside_orphan_checkpoint};
pub use reader::Reader;
pub use recovery::{Opened, TornTail, commit_now, open, open_uncommitted, refuse_tables};
pub use repair::{Repaired, repair};
pub use reserve::{MARGIN_BYTES, unreserved_bytes};
pub use sequencer::{Accepted, MAX_NAMES, Sequencer, no_such_group};
pub use state::ClientInfo;
pub use storage::{Access, File, Storage};
pub use system_time::now;
pub use writer::{Unsynced, Writer, Written};

/// The name of tracing events that record a deletion, and so are never rate-limited.
pub const AUDIT_EVENT: &str = "audit";
