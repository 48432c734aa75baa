//! Puts the load generator's messages through Aeron, checks each, and prints the results as JSON.
//!
//! As for ZeroMQ, a message is its topic, a space and its payload. Each host has an embedded media
//! driver, and both ends poll without sleeping, as Aeron's programs do.

#[path = "../../load/src/namespaces.rs"]
mod namespaces;
#[path = "../../load/src/report.rs"]
mod report;

use std::ffi::CString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::thread::yield_now;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rusteron_client::{Aeron, AeronExclusivePublication, AeronSubscription, Handlers};
use rusteron_media_driver::testing::EmbeddedDriver;
use tp_bench::{Checker, Driver, Load, Plan, Receiver, Sender};
use tp_client::Encoding;

const STREAM: i32 = 1;
const PATIENCE: Duration = Duration::from_secs(20);

/// The publisher hears of progress after at most this many messages.
const BATCH_MESSAGES: usize = 1024;

#[derive(Parser)]
struct Args {
    #[arg(long)]
    messages: u64,
    /// How far the publisher may get ahead of the subscriber
    #[arg(long)]
    lead: Option<u64>,
    /// The subscriber's network namespace. Without one, messages go through shared memory
    #[arg(long)]
    far: Option<PathBuf>,
    /// More parameters for the multicast channel, each after a `|`
    #[arg(long, default_value = "")]
    parameters: String,
}

struct Peer {
    args: Args,
    /// The directory of the subscriber's media driver, which a publisher on the same host shares.
    directory: OnceLock<String>,
}

/// One end. Its parts close in this order.
struct End<T> {
    stream: T,
    frame: Vec<u8>,
    _client: Aeron,
    _driver: Option<EmbeddedDriver>,
}

impl Peer {
    fn open<T>(&self, add: impl FnOnce(&Aeron, &CString) -> Result<T>) -> Result<End<T>> {
        let shared = self.directory.get().filter(|_| self.args.far.is_none());
        let driver = shared.is_none().then(EmbeddedDriver::launch).transpose()?;
        let directory = match &driver {
            Some(driver) => driver.dir().to_owned(),
            None => shared.cloned().unwrap_or_default(),
        };
        let client = Aeron::connect_dir(&directory)?;
        self.directory.get_or_init(|| directory);
        let stream = add(&client, &CString::new(self.channel()?)?)?;
        Ok(End { stream, frame: Vec::new(), _client: client, _driver: driver })
    }

    fn channel(&self) -> Result<String> {
        if self.args.far.is_none() {
            return Ok("aeron:ipc".into());
        }
        let (group, interface) = (namespaces::GROUP, namespaces::address()?);
        let (buffer, more) = (namespaces::BUFFER_BYTES, &self.args.parameters);
        Ok(format!(
            "aeron:udp?endpoint={group}|interface={interface}|mtu=1472|fc=min\
             |so-sndbuf={buffer}|so-rcvbuf={buffer}{more}"
        ))
    }
}

impl Driver for Peer {
    type Sender = End<AeronExclusivePublication>;
    type Receiver = End<AeronSubscription>;

    async fn sender(&self) -> Result<Self::Sender> {
        self.open(|client, channel| {
            Ok(client.async_add_exclusive_publication(channel, STREAM)?.poll_blocking(PATIENCE)?)
        })
    }

    async fn receiver(&self, _: Option<&str>) -> Result<Self::Receiver> {
        self.open(|client, channel| {
            let adding =
                client.async_add_subscription(channel, STREAM, Handlers::NONE, Handlers::NONE);
            Ok(adding?.poll_blocking(PATIENCE)?)
        })
    }
}

/// Calls `attempt` until it succeeds, and lets the media driver have the core in between.
#[inline]
fn persist(mut attempt: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut began = None;
    while !attempt()? {
        ensure!(began.get_or_insert_with(Instant::now).elapsed() < PATIENCE, "Aeron has stalled");
        yield_now();
    }
    Ok(())
}

impl Sender for End<AeronExclusivePublication> {
    #[inline]
    async fn send(&mut self, topic: &str, _: Encoding, payload: &[u8]) -> Result<()> {
        self.frame.clear();
        for part in [topic.as_bytes(), b" ", payload] {
            self.frame.extend_from_slice(part);
        }
        persist(|| match self.stream.offer(&self.frame) {
            Err(error) if error.is_retryable() => Ok(false),
            offered => Ok(offered.map(|_| true)?),
        })
    }

    /// The media driver sends all that has been offered.
    async fn send_buffered(&mut self) -> Result<()> {
        Ok(())
    }

    /// Closing a publication would stop its repairs, so this waits for the subscriber to finish.
    async fn wait_for_acks(&mut self) -> Result<()> {
        persist(|| {
            std::thread::sleep(Duration::from_millis(1));
            Ok(HAS_FINISHED.get().is_some())
        })
    }
}

/// Set once the subscriber has every message.
static HAS_FINISHED: OnceLock<()> = OnceLock::new();

impl Receiver for End<AeronSubscription> {
    async fn receive(&mut self, checker: &mut Checker<'_>) -> Result<()> {
        persist(|| {
            let mut checked = Ok(());
            let check = |frame: &[u8], _| {
                if checked.is_ok() {
                    checked = memchr::memchr(b' ', frame)
                        .context("a message has no topic")
                        .and_then(|space| checker.check(&frame[..space], &frame[space + 1..]));
                }
            };
            let count = self.stream.poll_fn(check, BATCH_MESSAGES)?;
            checked.map(|()| count > 0)
        })
    }

    async fn finish(&mut self) -> Result<()> {
        HAS_FINISHED.get_or_init(|| ());
        Ok(())
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let far = args.far.clone();
    let plan = Plan::new(Load {
        messages: args.messages,
        size: 100,
        topics: 1000,
        publishers: 1,
        subscribers: 1,
        lead: args.lead,
        sends_probes: true,
        stall_timeout: 3 * PATIENCE,
        stall_advice: "look at what the media driver has printed",
        receiver_setup: Some(Box::new(move || far.as_deref().map_or(Ok(()), namespaces::enter))),
        ..Load::default()
    });
    let outcome = tp_bench::run(&Peer { args, directory: OnceLock::new() }, &plan)?;
    println!("{}", report::to_json(&plan, &outcome));
    Ok(())
}
