//! `tpo bus bench`: measures one daemon through the public client API.
//!
//! A daemon drops what a subscriber is too slow for, and waits only for a brisk one. So the run keeps
//! itself within a window of its slowest subscriber, and its rate is one that loses nothing.

use std::process::ExitCode;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use anyhow::{bail, ensure};
use tokio::sync::watch;
use tp_client::Header;
use tp_client::bus::{Bus, Event, LossCause, Message, Subscriber};
use tp_proto::bus::MAX_MESSAGE_BYTES;

use super::DaemonArgs;
use crate::bench::args::LoadArgs;
use crate::bench::load::{Checker, PATIENCE, Receiver, Run, Sender, patiently};
use crate::bench::plan::{self, TOPIC_PREFIX};
use crate::bench::report::{Fate, Report};
use crate::failure::{Usage, classify};

/// How much of the daemon's memory for subscribers' queues the run may fill.
const WINDOW_BYTES: u64 = 16 << 20;

/// What a message can take there beyond its payload, if it travels alone.
const OVERHEAD_BYTES: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    load: LoadArgs,

    #[command(flatten)]
    daemon: DaemonArgs,
}

pub async fn run(Args { load, daemon }: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        load.size <= MAX_MESSAGE_BYTES,
        Usage(format!("the bus's limit is {MAX_MESSAGE_BYTES} bytes; lower --size"))
    );
    let (builder, origins) = (daemon.builder(Some(PATIENCE))?, plan::origins(load.publishers));
    let progress = watch::Sender::new(vec![0; load.subscribers.into()]);
    let mut publishers = Vec::new();
    for origin in &origins {
        let builder = builder.clone().origin(origin).buffer_bytes(load.buffer_bytes());
        publishers.push(BusSender {
            bus: builder.connect().await.map_err(classify)?,
            progress: progress.clone(),
            window: (WINDOW_BYTES / (load.size as u64 + OVERHEAD_BYTES)).max(1),
            limit: AtomicU64::new(0),
            sent: AtomicU64::new(0),
            confirmed: AtomicU64::new(0),
        });
    }
    let mut subscribers = Vec::new();
    for index in 0..load.subscribers.into() {
        let subscriber = builder.clone().subscribe([format!("{TOPIC_PREFIX}>")]).await?;
        subscribers.push(BusReceiver { subscriber, index, progress: progress.clone() });
    }
    let run = Run::start(&load, origins);
    let latencies = run.drive(publishers, subscribers).await?;
    Report::new(&load, Fate::Taken, run.clock.elapsed(), &latencies).print(load.json)?;
    Ok(ExitCode::SUCCESS)
}

/// How many of the run's messages each subscriber has had.
type Progress = watch::Sender<Vec<u64>>;

struct BusSender {
    bus: Bus,
    progress: Progress,
    window: u64,
    /// The first number that was beyond the window, when last looked at.
    limit: AtomicU64,
    /// Its last id, and the last that the daemon is known to have.
    sent: AtomicU64,
    confirmed: AtomicU64,
}

impl BusSender {
    async fn wait_for_room(&self, number: u64) -> anyhow::Result<()> {
        let limit = |counts: &Vec<u64>| counts.iter().min().map_or(u64::MAX, |it| it + self.window);
        let mut progress = self.progress.subscribe();
        self.limit.store(limit(&*progress.wait_for(|it| number < limit(it)).await?), Relaxed);
        Ok(())
    }
}

impl Sender for BusSender {
    async fn send(
        &self,
        number: u64,
        subject: &str,
        payload: &[u8],
        header: Header<'_>,
    ) -> anyhow::Result<()> {
        if number >= self.limit.load(Relaxed) {
            self.wait_for_room(number).await?;
        }
        self.bus.publish_with(subject, payload, header).await?;
        self.sent.store(self.sent.load(Relaxed) + 1, Release);
        Ok(())
    }

    async fn confirm(&self, id: u64) -> anyhow::Result<()> {
        if self.confirmed.load(Relaxed) < id {
            let sent = self.sent.load(Acquire);
            self.bus.flush().await?;
            self.confirmed.store(sent, Relaxed);
        }
        Ok(())
    }

    async fn finish(&self) -> anyhow::Result<()> {
        Ok(self.bus.flush().await?)
    }
}

struct BusReceiver {
    subscriber: Subscriber,
    index: usize,
    progress: Progress,
}

impl Receiver for BusReceiver {
    async fn receive(&mut self, checker: &mut Checker) -> anyhow::Result<()> {
        while !checker.is_done() {
            let event = match self.subscriber.try_next()? {
                Some(event) => event,
                None => patiently("no message arrived", self.subscriber.next()).await??,
            };
            match event {
                Event::Message(message) => check(checker, &message)?,
                // The run's own messages do not come by way of the network.
                Event::Loss(loss) if loss.cause != LossCause::Network => {
                    bail!("a subscriber missed messages: {loss}")
                }
                _ => {}
            }
            while let Some(message) = self.subscriber.next_in_batch() {
                check(checker, message)?;
            }
            self.progress.send_modify(|counts| counts[self.index] = checker.received());
        }
        Ok(())
    }
}

#[inline]
fn check(checker: &mut Checker, it: &Message) -> anyhow::Result<()> {
    checker.check(it.origin(), it.id(), it.time(), it.subject(), it.payload())
}
