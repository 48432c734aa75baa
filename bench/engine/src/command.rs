//! The runs of `tpo bench` and `tpo bus bench`, which use connections that the command has opened.
//!
//! They put each message's id and time in its header. With no subscribers, they measure latency to
//! the acknowledgement. The entry points are not generic, so the command's crate compiles none of
//! this.

use std::sync::Mutex;
use std::time::Instant;
use std::vec::IntoIter;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::sync::mpsc;
use tp_client::bus::{self, Bus};
use tp_client::{Encoding, Header, Payload, Publisher, Subscriber};

use crate::checker::Latencies;
use crate::client::Publish;
use crate::driver::{Driver, Receiver, Sender};
use crate::plan::Plan;
use crate::run::{Outcome, run};
use crate::threads::{Watchdog, both_ends};

const MAX_PENDING_SAMPLES: usize = 1 << 16;

/// A message's id, and the time from which its latency counts.
type Sample = (u64, Instant);

/// Blocks until the run ends. There must be a publisher for each of the plan's origins, in order.
pub fn measure_stream(plan: &Plan, from: &[Publisher], to: Vec<Subscriber>) -> Result<Outcome> {
    measure(plan, from, to)
}

/// As [`measure_stream`], on the bus.
pub fn measure_bus(plan: &Plan, from: &[Bus], to: Vec<bus::Subscriber>) -> Result<Outcome> {
    measure(plan, from, to)
}

fn measure(
    plan: &Plan,
    publishers: &[impl Publish],
    subscribers: Vec<impl Receiver + Send>,
) -> Result<Outcome> {
    let (mut senders, mut timed) = (Vec::new(), Vec::new());
    for (index, publisher) in publishers.iter().enumerate() {
        let samples = subscribers.is_empty().then(|| {
            let (samples, pending) = mpsc::channel(MAX_PENDING_SAMPLES);
            timed.push((publisher, pending));
            samples
        });
        senders.push(HeaderSender { publisher, plan, index, last_id: 0, samples });
    }
    let driver = Connected(Mutex::new(senders.into_iter()), Mutex::new(subscribers.into_iter()));
    let time_all = |ready: &dyn Fn()| {
        ready();
        let watchdog = Watchdog::new(plan, "nothing was acknowledged");
        let timing = timed.into_iter().map(|(it, pending)| time_acks(it, pending, &watchdog));
        watchdog.block_on(try_join_all(timing))
    };
    let (acks, mut outcome) = both_ends(plan, time_all, move || run(&driver, plan))?;
    acks.iter().try_for_each(|it| outcome.latencies.add(it))?;
    Ok(outcome)
}

async fn time_acks(
    publisher: &impl Publish,
    mut pending: mpsc::Receiver<Sample>,
    watchdog: &Watchdog<'_>,
) -> Result<Latencies> {
    let (mut latencies, mut samples, mut confirmed) = (Latencies::new(3)?, Vec::new(), 0);
    while let count @ 1.. = pending.recv_many(&mut samples, MAX_PENDING_SAMPLES).await {
        let (sent, _) = samples[count - 1];
        for (id, time) in samples.drain(..) {
            if confirmed < id {
                confirmed = publisher.confirm(id, sent).await?;
            }
            latencies.record(time.elapsed().as_nanos() as u64)?;
            watchdog.feed();
        }
    }
    Ok(latencies)
}

/// A driver that hands out connections which are already open.
struct Connected<S, R>(Mutex<IntoIter<S>>, Mutex<IntoIter<R>>);

impl<S: Sender + Send, R: Receiver + Send> Driver for Connected<S, R> {
    type Sender = S;
    type Receiver = R;

    async fn sender(&self) -> Result<S> {
        self.0.lock().ok().and_then(|mut it| it.next()).context("too few publishers")
    }

    async fn receiver(&self, _: Option<&str>) -> Result<R> {
        self.1.lock().ok().and_then(|mut it| it.next()).context("too few subscribers")
    }
}

struct HeaderSender<'a, P> {
    publisher: &'a P,
    plan: &'a Plan,
    index: usize,
    last_id: u64,
    samples: Option<mpsc::Sender<Sample>>,
}

impl<P: Publish> Sender for HeaderSender<'_, P> {
    async fn send(&mut self, topic: &str, encoding: Encoding, payload: &[u8]) -> Result<()> {
        self.last_id += 1;
        let (plan, id) = (self.plan, self.last_id);
        let time = plan.due(plan.number(self.index, id)).unwrap_or_else(Instant::now);
        let header = Header::new().id(id).time(plan.timestamp(time));
        self.publisher.publish_one(topic, Payload::encoded(encoding, payload), header).await?;
        if let Some(samples) = self.samples.as_ref().filter(|_| plan.is_sampled(id)) {
            samples.send((id, time)).await.context("the run was given up")?;
        }
        Ok(())
    }

    async fn wait_for_acks(&mut self) -> Result<()> {
        self.publisher.flush_all().await
    }
}
