//! Replicating a stream's log through NATS JetStream, which does all the consensus.
//!
//! Every node's log is a copy of the same bytes. The running worker cuts them into [entries](entry)
//! and appends those to one JetStream stream. It writes a record to its own log only once that has
//! been committed, and [standbys](stand_by) copy the same records into theirs.
//!
//! Each entry names its predecessor, and only those on that [chain] count. A worker takes over by
//! adding a claim to the chain, which leaves nothing for the last one's entries to follow. That is
//! all that safety rests on. The [lease] only says when to try.
//!
//! A commit is only as safe as JetStream's settings, so an [`Inspector`] keeps checking those.

mod capacity;
pub mod chain;
mod durability;
pub mod entry;
mod error;
mod fork;
mod inspection;
mod jetstream;
mod lead;
mod lease;
mod monitor;
pub mod outbox;
mod search;
mod settings;
mod standby;

pub use error::ReplicationError;
pub use inspection::Inspector;
pub use lead::Leader;
pub use standby::{Candidate, stand_by};
