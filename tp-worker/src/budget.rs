//! The one limit on memory for batches that are half received or not yet synced.
//!
//! A connection claims memory as its bytes arrive, and the claim lasts until they are synced. If
//! half-received batches took all of it, none could finish. So one batch at a time may overdraw,
//! and the most that is ever held is the budget and one batch.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BUDGET_BYTES: usize = 12 << 20;

/// What a record takes beyond its own bytes, in the queues that it waits in.
pub(crate) const RECORD_OVERHEAD_BYTES: usize = 1024;

#[derive(Clone)]
pub(crate) struct Budget {
    bytes: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

/// Part of the budget, given back on drop.
#[derive(Default)]
pub(crate) struct Claim {
    bytes: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new() -> Self {
        Self {
            bytes: Arc::new(Semaphore::new(BUDGET_BYTES)),
            overdraft: Arc::new(Semaphore::new(1)),
        }
    }

    /// Waits until `claim` may take `bytes` more. Those who wait are served in turn.
    pub async fn extend(&self, claim: &mut Claim, bytes: usize) {
        if bytes == 0 || claim.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(more) = self.bytes.clone().acquire_many_owned(bytes as u32), if bytes <= BUDGET_BYTES => {
                match &mut claim.bytes {
                    Some(held) => held.merge(more),
                    None => claim.bytes = Some(more),
                }
            }
            overdraft = self.overdraft.clone().acquire_owned() => claim.overdraft = overdraft.ok(),
        }
    }

    /// Waits for room for one small record.
    pub async fn claim_record(&self) -> Claim {
        let mut claim = Claim::default();
        self.extend(&mut claim, RECORD_OVERHEAD_BYTES).await;
        claim
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    fn extends(budget: &Budget, claim: &mut Claim, bytes: usize) -> bool {
        pin!(budget.extend(claim, bytes)).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn when_half_received_batches_hold_everything_one_of_them_can_finish() {
        let budget = Budget::new();
        let (mut first, mut second) = (Claim::default(), Claim::default());
        assert!(extends(&budget, &mut first, BUDGET_BYTES / 2));
        assert!(extends(&budget, &mut second, BUDGET_BYTES / 2));
        assert!(extends(&budget, &mut first, 2 * BUDGET_BYTES));
        assert!(!extends(&budget, &mut second, 1));
        drop(first);
        assert!(extends(&budget, &mut second, 1));
    }
}
