//! Sets the size of each [memory budget](tp_runtime::server::MemoryBudget). Together these bound
//! the memory that connections can hold outside the ring.

/// For batches that are half received, not yet synced, or not yet matched against subscribers.
pub(crate) const RECEIVE_BYTES: usize = 12 << 20;

/// For records that are not batches. They have a separate budget, so that publishers waiting on a
/// full disk cannot block the commit or the removal of a name that would let retention free it.
pub(crate) const CHANGE_BYTES: usize = 1 << 20;

/// For large opening requests that are half received.
pub(crate) const OPENING_BYTES: usize = 2 << 20;

/// For filtered copies of the ring's batches that a subscriber is slow to take.
pub(crate) const COPY_BYTES: usize = 4 << 20;

/// For the records that served replays are reading. It is released before waiting for a subscriber.
pub(crate) const REPLAY_BYTES: usize = 3 << 19;

/// For the records that replays have read and a subscriber has yet to take. Nothing waits for this
/// budget: a replay that finds it full drops its records, and reads them again later.
pub(crate) const REPLAY_HELD_BYTES: usize = 15 << 18;

/// What a record takes beyond its own bytes, in the queues that it waits in.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = 1024;

/// For the records that the index has yet to take, if the ring is no smaller. The ring shares them.
pub(crate) const UNINDEXED_BYTES: usize = 32 << 20;

/// For the lists of last values that subscribers are being sent, beside any one larger list.
pub(crate) const LIST_BYTES: usize = 32 << 20;
