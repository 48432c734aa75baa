//! Tells publishers how many messages each subscriber has received, so that they can wait for the
//! slowest one on a server that applies no backpressure.

use anyhow::{Context, Result};
use tokio::sync::watch;

/// How many messages a subscriber has had, or `None` until it has heard anything.
type Count = Option<u64>;

pub struct Reporter(watch::Sender<Count>);

pub struct Progress(Vec<watch::Receiver<Count>>);

pub fn channel(subscribers: u32) -> (Progress, Vec<Reporter>) {
    let channels = (0..subscribers).map(|_| watch::channel(None));
    let (reporters, counts) = channels.map(|(sender, count)| (Reporter(sender), count)).unzip();
    (Progress(counts), reporters)
}

impl Reporter {
    pub fn report(&self, messages: u64) {
        self.0.send_replace(Some(messages));
    }
}

impl Progress {
    pub fn has_reached(&self, messages: u64) -> bool {
        self.0.iter().all(|count| *count.borrow() >= Some(messages))
    }

    /// Waits until every subscriber has had this many.
    pub async fn reach(&self, messages: u64) -> Result<()> {
        for mut count in self.0.iter().cloned() {
            count.wait_for(|it| *it >= Some(messages)).await.context("a subscriber gave up")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_slowest_subscriber_sets_the_pace_and_one_that_fails_is_not_waited_for() {
        let (progress, reporters) = channel(2);
        reporters[0].report(9);
        assert!(!progress.has_reached(0));
        reporters[1].report(5);
        assert!(progress.has_reached(5) && !progress.has_reached(6));
        drop(reporters);
        assert!(progress.reach(5).await.is_ok() && progress.reach(6).await.is_err());
    }
}
