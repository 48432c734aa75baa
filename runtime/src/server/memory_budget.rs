//! Bounds the memory that a server's connections hold, by making them wait for a share of a budget.
//!
//! A connection reserves memory before it allocates. If half-received frames held all of a budget,
//! none could finish. So one reservation at a time may overdraw, and the most that is ever held is
//! the budget plus one record.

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

    /// Waits until `reservation` may take `bytes` more. Those who wait are served in turn.
    pub async fn extend(&self, reservation: &mut Reservation, bytes: usize) {
        if bytes == 0 || reservation.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(more) = self.bytes.clone().acquire_many_owned(bytes as u32), if bytes <= self.size => {
                match &mut reservation.bytes {
                    Some(held) => held.merge(more),
                    None => reservation.bytes = Some(more),
                }
            }
            overdraft = self.overdraft.clone().acquire_owned() => reservation.overdraft = overdraft.ok(),
        }
    }

    /// Waits for a new reservation.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let mut reservation = Reservation::default();
        self.extend(&mut reservation, bytes).await;
        reservation
    }

    /// Returns a new reservation only if there is room now.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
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

    const RECEIVE_BYTES: usize = 1 << 20;

    fn extends(budget: &MemoryBudget, held: &mut Reservation, bytes: usize) -> bool {
        pin!(budget.extend(held, bytes)).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn when_half_received_batches_hold_everything_one_of_them_can_finish() {
        let budget = MemoryBudget::new(RECEIVE_BYTES);
        let (mut first, mut second) = (Reservation::default(), Reservation::default());
        assert!(extends(&budget, &mut first, RECEIVE_BYTES / 2));
        assert!(extends(&budget, &mut second, RECEIVE_BYTES / 2));
        assert!(extends(&budget, &mut first, 2 * RECEIVE_BYTES));
        assert!(!extends(&budget, &mut second, 1));
        drop(first);
        assert!(extends(&budget, &mut second, 1));
    }
}
