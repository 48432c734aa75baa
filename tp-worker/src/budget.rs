//! The [budgets](tp_runtime::server::MemoryBudget) for the memory that connections hold outside the ring.

/// For batches that are half received or not yet synced.
pub(crate) const INTAKE_BYTES: usize = 12 << 20;

/// For records that are not batches. They have their own, so that publishers who wait on a full
/// disk cannot hold up the commit or the removal that would let retention free it.
pub(crate) const CHANGE_BYTES: usize = 1 << 20;

/// For large opening requests that are half received.
pub(crate) const OPENING_BYTES: usize = 2 << 20;

/// For filtered copies of the ring's batches that a subscriber is slow to take.
pub(crate) const COPY_BYTES: usize = 4 << 20;

/// For what served replays are reading. None of it is held while a subscriber is waited for.
pub(crate) const REPLAY_BYTES: usize = 3 << 19;

/// For what they have read and a subscriber has yet to take. Nobody waits for this: a replay that
/// finds no room lets go of its records, and reads them again.
pub(crate) const REPLAY_HELD_BYTES: usize = 15 << 18;

/// What a record takes beyond its own bytes, in the queues that it waits in.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = 1024;
