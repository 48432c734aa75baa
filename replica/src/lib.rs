//! Replicates a stream's log through NATS JetStream, which does all the consensus.
//!
//! Every node's log is a copy of the same bytes. The running worker cuts them into [entries](entry)
//! and appends those to one JetStream stream. It writes a record to its own log only once that has
//! been committed, and [standbys](stand_by) copy the same records into theirs.
//!
//! Each entry links to its predecessor, and only entries on that [chain] count. A worker takes over
//! by appending a claim to the chain, after which the old leader's entries no longer link. Safety
//! depends only on that. The [lease] just says when to try.
//!
//! A commit is only as safe as JetStream's settings, so a [`HealthChecker`] keeps checking those.

mod capacity;
pub mod chain;
mod chain_search;
mod divergence;
mod durability;
pub mod entry;
mod error;
mod health_check;
mod jetstream;
mod leader;
mod lease;
pub mod outbox;
mod standby;
mod stream_config;
mod varz;

pub use error::ReplicationError;
pub use health_check::HealthChecker;
pub use leader::Leader;
pub use standby::{Candidate, stand_by};
