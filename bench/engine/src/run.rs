//! One benchmark run, which has the same shape for every server: all publishers share one thread,
//! and the subscribers are spread over others.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use tp_client::Encoding;

use crate::checker::{Checker, Latencies};
use crate::driver::{Driver, Receiver, Sender};
use crate::plan::{Load, Plan, Scratch};
use crate::progress::{self, Progress, Reporter};
use crate::threads::{Aborted, Watchdog, block_on, both_ends};

/// A sleep overshoots by up to this much, which would count as latency, so the rest is spun.
const OVERSHOOT: Duration = Duration::from_micros(170);

/// At higher rates than this, spinning would take most of a core, so a publisher only sleeps.
const MAX_SPINNING_RATE: u64 = 3000;

const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// A publisher checks its lead at least once in this many messages.
const MAX_LEAD_STEP: u64 = 1024;

pub struct Outcome {
    /// The time until every message was acknowledged, and received by every subscriber.
    pub seconds: f64,
    pub payload_bytes: u64,
    pub latencies: Latencies,
}

impl Outcome {
    fn new(plan: &Plan, ended: Instant, payload_bytes: u64, latencies: Latencies) -> Self {
        Self { seconds: (ended - plan.started().0).as_secs_f64(), payload_bytes, latencies }
    }
}

/// Publishes the plan's messages to its live subscribers, if it has any.
pub fn run(driver: &impl Driver, plan: &Plan) -> Result<Outcome> {
    block_on(plan, driver.prepare())?;
    let (progress, reporters) = progress::channel(plan.load.subscribers);
    let ((received, latencies), (acknowledged, bytes)) = both_ends(
        plan,
        move |ready| receive_on_threads(driver, plan, reporters, ready),
        || send_all(driver, plan, &progress),
    )?;
    Ok(Outcome::new(plan, received.max(acknowledged), bytes, latencies))
}

/// Reads back, with one subscriber, what an earlier run of the same plan stored.
pub fn replay(driver: &impl Driver, plan: &Plan) -> Result<Outcome> {
    plan.started();
    let (ended, latencies) = receive_all(driver, plan, 0, &progress::channel(1).1, &|| ())?;
    Ok(Outcome::new(plan, ended, 0, latencies))
}

/// Returns when the last message was acknowledged, and the bytes in all payloads.
fn send_all(driver: &impl Driver, plan: &Plan, progress: &Progress) -> Result<(Instant, u64)> {
    let watchdog = Watchdog::new(plan, "nothing was acknowledged");
    watchdog.block_on(async {
        let mut senders = Vec::new();
        for _ in 0..plan.load.publishers {
            senders.push(driver.sender().await?);
        }
        if plan.load.sends_probes {
            probe(&mut senders[0], plan, progress).await?;
        }
        plan.started();
        let shares = senders.iter_mut().zip(0..);
        let sending = shares.map(|(it, first)| send(it, first, plan, progress, &watchdog));
        let bytes = try_join_all(sending).await?;
        Ok((Instant::now(), bytes.iter().sum()))
    })
}

async fn probe(sender: &mut impl Sender, plan: &Plan, progress: &Progress) -> Result<()> {
    loop {
        sender.send(plan.topic(0), Encoding::RAW, &[]).await?;
        sender.send_buffered().await?;
        if let Ok(heard) = tokio::time::timeout(PROBE_INTERVAL, progress.reach(0)).await {
            return heard;
        }
    }
}

/// Sends one publisher's share of the messages, and returns the bytes in their payloads.
async fn send(
    sender: &mut impl Sender,
    first: u64,
    plan: &Plan,
    progress: &Progress,
    watchdog: &Watchdog<'_>,
) -> Result<u64> {
    let Load { messages, publishers, rate, lead, waits_for_acks, .. } = plan.load;
    let spin = if rate > Some(MAX_SPINNING_RATE) { Duration::ZERO } else { OVERSHOOT };
    let lead = lead.unwrap_or(messages);
    let step = (lead / 16).clamp(1, MAX_LEAD_STEP);
    let (mut scratch, mut bytes, mut next_check) =
        (Scratch::default(), 0, (lead / step + 1) * step);
    for number in (first..messages).step_by(publishers as usize) {
        if let Some(due) = plan.due(number) {
            wait_until(due, spin).await?;
        }
        if number >= next_check {
            next_check = number + step;
            if !progress.has_reached(number - lead) {
                sender.send_buffered().await?;
                progress.reach(number - lead).await?;
            }
        }
        let (encoding, payload) = plan.payload(number, &mut scratch)?;
        bytes += payload.len() as u64;
        sender.send(plan.topic(number), encoding, payload).await?;
        watchdog.feed();
        if waits_for_acks {
            sender.wait_for_acks().await?;
        } else if rate.is_some() {
            sender.send_buffered().await?;
        }
    }
    sender.wait_for_acks().await.map(|()| bytes)
}

/// Sleeps on another thread, since the runtime's own timers tick only once a millisecond.
async fn wait_until(due: Instant, spin: Duration) -> Result<()> {
    let left = move || due.saturating_duration_since(Instant::now() + spin);
    if !left().is_zero() {
        tokio::task::spawn_blocking(move || thread::sleep(left())).await?;
    }
    while Instant::now() < due {
        thread::yield_now();
    }
    Ok(())
}

/// Runs a subscriber for each reporter. Returns when the last message arrived, and the latencies.
fn receive_on_threads(
    driver: &impl Driver,
    plan: &Plan,
    mut reporters: Vec<Reporter>,
    ready: &dyn Fn(),
) -> Result<(Instant, Latencies)> {
    let each = reporters.len().div_ceil(plan.load.subscriber_threads.max(1) as usize);
    thread::scope(|scope| {
        let mut threads = Vec::new();
        while !reporters.is_empty() {
            let first = reporters.len().saturating_sub(each);
            let (some, (connected, has_connected)) = (reporters.split_off(first), mpsc::channel());
            threads.push(scope.spawn(move || {
                receive_all(driver, plan, first as u64, &some, &|| _ = connected.send(()))
            }));
            if has_connected.recv().is_err() {
                break;
            }
        }
        if !plan.has_failed() {
            ready();
        }
        let mut results: Vec<_> = (threads.into_iter())
            .map(|it| it.join().unwrap_or_else(|_| Err(anyhow!("a subscriber panicked"))))
            .collect();
        // One thread's failure aborts the others, and it is the first that has the cause.
        results.sort_by_key(|it| it.as_ref().is_err_and(|error| error.is::<Aborted>()));
        let (mut ended, mut all) = (None, Latencies::new(3)?);
        for result in results {
            let (last, latencies) = result?;
            ended = ended.max(Some(last));
            all.add(latencies)?;
        }
        Ok((ended.unwrap_or_else(Instant::now), all))
    })
}

/// Runs one thread's subscribers, which are numbered from `first`.
fn receive_all(
    driver: &impl Driver,
    plan: &Plan,
    first: u64,
    reporters: &[Reporter],
    ready: &dyn Fn(),
) -> Result<(Instant, Latencies)> {
    let (watchdog, load) = (&Watchdog::new(plan, "no message arrived"), &plan.load);
    let is_followed = load.lead.is_some() || load.sends_probes;
    watchdog.block_on(async {
        let mut subscribers = Vec::new();
        for (reporter, index) in reporters.iter().zip(first..) {
            let (topic, stride, lanes) = match load.own_topics {
                true => (Some(plan.topic(index)), load.topics, index..index + 1),
                false => (None, load.publishers, 0..load.publishers.into()),
            };
            let checker = Checker::new(plan, stride.into(), lanes)?;
            subscribers.push((driver.receiver(topic).await?, checker, reporter));
        }
        ready();
        let receiving = subscribers.iter_mut().map(|(receiver, checker, reporter)| async move {
            while checker.left > 0 {
                receiver.receive(checker).await?;
                watchdog.feed();
                if is_followed {
                    reporter.report(checker.received());
                }
            }
            receiver.finish().await
        });
        try_join_all(receiving).await?;
        let (ended, mut all) = (Instant::now(), Latencies::new(3)?);
        subscribers.iter().try_for_each(|(_, checker, _)| all.add(&checker.latencies))?;
        Ok((ended, all))
    })
}
