//! `tpo bench`: measures a stream through the public client API, one `publish` call a message.

mod load;
mod plan;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::value_parser;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tp_client::{Client, ErrorKind, Event, Publisher, Start, Subscriber};

use self::load::{Latencies, PATIENCE, Run, no_latencies};
use self::plan::{Clock, Plan, TOPIC_PREFIX};
use self::report::Report;
use crate::failure::Usage;
use crate::stream::StreamArgs;

const DEFAULT_MESSAGES: u64 = 1_000_000;
const DEFAULT_PACED_SECONDS: u64 = 10;

/// How many messages are looked at, at each end of the stream, for other people's data.
const INSPECTED_MESSAGES: u64 = 10_000;

/// What all publishers together may buffer.
const BUFFER_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: StreamArgs,

    /// How many messages to send in all [default: 1000000, or at most 10 seconds' worth of --rate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40))]
    messages: Option<u64>,

    /// The size of each payload, such as 100 or 1KiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = parse_size)]
    size: usize,

    /// How many publishers share the messages
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..=256))]
    publishers: u16,

    /// How many subscribers each receive and check every message
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(..=256))]
    subscribers: u16,

    /// How many topics the messages are spread over
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    topics: u32,

    /// Send this many messages a second in all, and time each from when it was due
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,

    /// Publish in a dedup group, which is cleared afterwards
    #[arg(long)]
    dedup: bool,

    /// Print the figures as JSON
    #[arg(long)]
    json: bool,

    /// Write into the stream even if it holds other data
    #[arg(long)]
    force: bool,
}

impl Args {
    fn messages(&self) -> u64 {
        let paced = self.rate.map_or(u64::MAX, |rate| rate.saturating_mul(DEFAULT_PACED_SECONDS));
        self.messages.unwrap_or(paced.min(DEFAULT_MESSAGES))
    }
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = text.parse::<bytesize::ByteSize>().ok().and_then(|it| it.as_u64().try_into().ok());
    size.ok_or("write a number of bytes, such as 100 or 1KiB")
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, stream) = (args.stream.client()?, &args.stream.name);
    if !args.force {
        refuse_other_data(&client, stream).await?;
    }
    let group = args.dedup.then(|| format!("tpo-bench-{:016x}", fastrand::u64(..)));
    let measured = measure(&args, &client, group.as_deref()).await;
    let cleared = match &group {
        Some(group) => clear_group(&client, stream, group).await,
        None => Ok(()),
    };
    let (report, mut out) = (measured?, io::stdout().lock());
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string(&report)?)?,
        false => report.write_text(&mut out)?,
    }
    cleared.map(|()| ExitCode::SUCCESS)
}

async fn clear_group(client: &Client, stream: &str, group: &str) -> anyhow::Result<()> {
    match client.admin(stream).timeout(PATIENCE).reset_group(group, None).await {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            bail!("{error}; clear the run's watermarks with `tpo dedup reset {stream} {group}`")
        }
        _ => Ok(()),
    }
}

async fn measure(args: &Args, client: &Client, group: Option<&str>) -> anyhow::Result<Report> {
    let (stream, origins) = (&args.stream.name, plan::origins(args.publishers));
    let mut publishers = Vec::new();
    for origin in &origins {
        let buffer_bytes = BUFFER_BYTES / origins.len().max(4);
        let mut builder = client.publisher(stream).origin(origin).buffer_bytes(buffer_bytes);
        if let Some(group) = group {
            builder = builder.dedup(group);
        }
        publishers.push(Arc::new(builder.timeout(PATIENCE).connect().await?));
    }
    let limit = publishers.iter().map(|it| it.max_message_size()).min().unwrap_or(0);
    let advice = "lower --size, or raise maxMessageSize in ems.yaml";
    ensure!(
        args.size as u64 <= limit,
        Usage(format!("the stream's limit is {limit} bytes; {advice}"))
    );
    let mut subscribers = Vec::new();
    for _ in 0..args.subscribers {
        subscribers.push(client.subscriber(stream).timeout(PATIENCE).connect().await?);
    }

    let acknowledged = publishers.iter().all(|publisher| publisher.acknowledges());
    let run = Run { plan: Arc::new(Plan::new(args, origins)), clock: Clock::start() };
    let latencies = drive(&run, publishers, subscribers).await?;
    Ok(Report::new(args, acknowledged, run.clock.elapsed(), &latencies))
}

/// Looks only at the two ends, so that a large log costs no more than a small one. Other data that
/// came before a benchmark or after it is at one of them, unless a run was forced in between.
async fn refuse_other_data(client: &Client, stream: &str) -> anyhow::Result<()> {
    let builder = client.subscriber(stream).until_end(true).timeout(PATIENCE);
    let end = builder.clone().connect().await?.bookmark().next();
    for start in [Start::Earliest, Start::Position(end.minus(INSPECTED_MESSAGES))] {
        let mut subscriber = builder.clone().start(start).connect().await?;
        for _ in 0..=INSPECTED_MESSAGES {
            match subscriber.next().await? {
                Some(Event::Message(message)) if !message.topic().starts_with(TOPIC_PREFIX) => {
                    bail!(
                        "stream {stream:?} holds other data ({} at position {}), and a benchmark's \
                         messages would stay among it; use a stream of its own, or add --force",
                        message.topic(),
                        message.position()
                    )
                }
                Some(_) => {}
                None => break,
            }
        }
    }
    Ok(())
}

/// Runs until every message is acknowledged and has reached every subscriber.
async fn drive(
    run: &Run,
    publishers: Vec<Arc<Publisher>>,
    subscribers: Vec<Subscriber>,
) -> anyhow::Result<Latencies> {
    let (mut senders, mut timers) = (JoinSet::new(), JoinSet::new());
    let has_subscribers = !subscribers.is_empty();
    for subscriber in subscribers {
        timers.spawn(run.clone().receive(subscriber));
    }
    for (index, publisher) in publishers.into_iter().enumerate() {
        let samples = (!has_subscribers).then(|| {
            let (samples, timer) = run.clone().time_acknowledgements(publisher.clone());
            timers.spawn(timer);
            samples
        });
        let (send, runtime) = (run.clone().send(publisher, index, samples), Handle::current());
        match run.plan.rate {
            Some(_) => senders.spawn_blocking(move || runtime.block_on(send)),
            None => senders.spawn(send),
        };
    }
    let mut latencies = no_latencies()?;
    loop {
        tokio::select! {
            biased;
            Some(timed) = timers.join_next() => latencies.add(timed??)?,
            Some(sent) = senders.join_next() => sent??,
            else => return Ok(latencies),
        }
    }
}
