//! The senders and receivers of a run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use hdrhistogram::Histogram;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tp_client::{Event, Header, Message, Publisher, Subscriber, Timestamp};

use super::plan::{Clock, Plan};

/// How long a run may stand still before it is given up.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Flat out, reading the clock for every message would slow what is being measured.
const UNPACED_SAMPLING: u64 = 64;

const MAX_PENDING_SAMPLES: usize = 1 << 16;

/// Nanoseconds, to three significant figures.
pub type Latencies = Histogram<u64>;

pub fn no_latencies() -> anyhow::Result<Latencies> {
    const HOUR: u64 = 3_600_000_000_000;
    Ok(Histogram::new_with_max(HOUR, 3)?)
}

/// What the senders and receivers of a run share.
#[derive(Clone)]
pub struct Run {
    pub plan: Arc<Plan>,
    pub clock: Clock,
}

impl Run {
    fn is_sampled(&self, id: u64) -> bool {
        self.plan.rate.is_some() || id % UNPACED_SAMPLING == 1
    }

    fn record(&self, latencies: &mut Latencies, due: Timestamp) {
        latencies.saturating_record(self.clock.now().since(due).as_nanos() as u64);
    }

    /// Publishes one publisher's share. A paced run blocks the thread between messages, since the
    /// runtime's timers tick only once a millisecond.
    pub async fn send(
        self,
        publisher: Arc<Publisher>,
        index: usize,
        samples: Option<mpsc::Sender<(u64, Timestamp)>>,
    ) -> anyhow::Result<()> {
        for id in 1..=self.plan.share(index) {
            let number = self.plan.number(index, id);
            let time = match self.plan.due(number) {
                Some(due) => {
                    self.clock.block_until(due);
                    self.clock.at(due)
                }
                None => self.clock.now(),
            };
            let (topic, payload) = (self.plan.topic(number), self.plan.payload(number));
            publisher.publish_with(topic, payload, Header::new().id(id).time(time)).await?;
            if let Some(samples) = samples.as_ref().filter(|_| self.is_sampled(id)) {
                samples.send((id, time)).await.context("the run was given up")?;
            }
        }
        let closed = timeout(PATIENCE, publisher.close()).await;
        closed.with_context(|| stalled("the last messages were not acknowledged"))??;
        Ok(())
    }

    /// Gives a channel for [`Self::send`], and the work of timing its samples' acknowledgements.
    pub fn time_acknowledgements(
        self,
        publisher: Arc<Publisher>,
    ) -> (mpsc::Sender<(u64, Timestamp)>, impl Future<Output = anyhow::Result<Latencies>>) {
        let (sender, mut samples) = mpsc::channel(MAX_PENDING_SAMPLES);
        (sender, async move {
            let mut latencies = no_latencies()?;
            while let Some((id, due)) = samples.recv().await {
                let flushed = timeout(PATIENCE, publisher.flush_to(id)).await;
                flushed.with_context(|| stalled("nothing was acknowledged"))??;
                self.record(&mut latencies, due);
            }
            Ok(latencies)
        })
    }

    /// Checks that each message of the run arrives once, unchanged, in its publisher's order.
    pub async fn receive(self, mut subscriber: Subscriber) -> anyhow::Result<Latencies> {
        let (origins, mut latencies) = (&self.plan.origins, no_latencies()?);
        let (mut last_ids, mut index, mut left) = (vec![0; origins.len()], 0, self.plan.messages);
        while left > 0 {
            let message = next_message(&mut subscriber).await?;
            let origin = message.origin();
            if origin != origins[index] {
                let Some(other) = origins.iter().position(|it| it == origin) else { continue };
                index = other;
            }
            last_ids[index] += 1;
            let id = last_ids[index];
            ensure!(
                self.plan.matches(&message, index, id),
                "what was received is not what was sent: {message:?} is not message {id} of {origin}"
            );
            if self.is_sampled(id) {
                self.record(&mut latencies, message.time());
            }
            left -= 1;
        }
        Ok(latencies)
    }
}

async fn next_message(subscriber: &mut Subscriber) -> anyhow::Result<Message> {
    loop {
        let event = match subscriber.try_next()? {
            None => (timeout(PATIENCE, subscriber.next()).await)
                .with_context(|| stalled("no message arrived"))??,
            event => event,
        };
        match event {
            Some(Event::Message(message)) => return Ok(message),
            Some(Event::Gap(gap)) => bail!("a subscriber missed messages: {gap}"),
            Some(Event::Reset(reset)) => bail!("the log changed during the run: {reset}"),
            Some(_) => {}
            None => bail!("a subscription ended early"),
        }
    }
}

fn stalled(what: &str) -> String {
    format!("{what} within {PATIENCE:?}; look at `tpo status`")
}
