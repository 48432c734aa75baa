//! Limits on the memory that connections hold.
//!
//! A connection claims memory before it takes it. If unfinished claims held all of a budget, none
//! could finish. So one claim at a time may overdraw, and the most that is ever held is the budget
//! and one record.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone)]
pub struct MemoryBudget {
    size: usize,
    bytes: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

/// Part of the budget, given back on drop.
#[derive(Default)]
pub struct Reservation {
    bytes: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl MemoryBudget {
    pub fn new(size: usize) -> Self {
        Self { size, bytes: Arc::new(Semaphore::new(size)), overdraft: Arc::new(Semaphore::new(1)) }
    }

    /// Waits until `claim` may take `bytes` more. Those who wait are served in turn.
    pub async fn extend(&self, claim: &mut Reservation, bytes: usize) {
        if bytes == 0 || claim.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(more) = self.bytes.clone().acquire_many_owned(bytes as u32), if bytes <= self.size => {
                match &mut claim.bytes {
                    Some(held) => held.merge(more),
                    None => claim.bytes = Some(more),
                }
            }
            overdraft = self.overdraft.clone().acquire_owned() => claim.overdraft = overdraft.ok(),
        }
    }

    /// Waits for a new claim.
    pub async fn claim(&self, bytes: usize) -> Reservation {
        let mut claim = Reservation::default();
        self.extend(&mut claim, bytes).await;
        claim
    }

    /// Gives a new claim only if there is room now.
    pub fn try_claim(&self, bytes: usize) -> Option<Reservation> {
        let bytes = self.bytes.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()?;
        Some(Reservation { bytes: Some(bytes), overdraft: None })
    }
}

impl Reservation {
    /// Gives back what is beyond `bytes`.
    pub fn shrink(&mut self, bytes: usize) {
        if let Some(held) = &mut self.bytes {
            held.split(held.num_permits().saturating_sub(bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    const INTAKE_BYTES: usize = 1 << 20;

    fn extends(budget: &MemoryBudget, claim: &mut Reservation, bytes: usize) -> bool {
        pin!(budget.extend(claim, bytes)).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn when_half_received_batches_hold_everything_one_of_them_can_finish() {
        let budget = MemoryBudget::new(INTAKE_BYTES);
        let (mut first, mut second) = (Reservation::default(), Reservation::default());
        assert!(extends(&budget, &mut first, INTAKE_BYTES / 2));
        assert!(extends(&budget, &mut second, INTAKE_BYTES / 2));
        assert!(extends(&budget, &mut first, 2 * INTAKE_BYTES));
        assert!(!extends(&budget, &mut second, 1));
        drop(first);
        assert!(extends(&budget, &mut second, 1));
    }
}
