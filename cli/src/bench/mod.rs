//! `tpo bench`: measures a stream through the public client API, with one `publish` call a message.
//! This opens the connections and guards other data, and the `tp-bench` crate generates the load.

pub mod args;
pub mod report;

use std::time::Instant;

use anyhow::{bail, ensure};
use futures_util::future::try_join_all;
use tokio::task::block_in_place;
use tp_bench::{BENCH_PREFIX, Plan, measure_stream};
use tp_client::{Client, ErrorKind, Event, Publisher, Start};

use self::args::{LoadArgs, STALL_TIMEOUT};
use self::report::{AckKind, Report};
use crate::args::StreamArgs;
use crate::failure::Usage;

/// How many messages are looked at, at each end of the stream, for other people's data.
const INSPECTED_MESSAGES: u64 = 10_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: StreamArgs,

    #[command(flatten)]
    load: LoadArgs,

    /// Publish in a dedup group, which is cleared afterwards
    #[arg(long)]
    dedup: bool,

    /// Write into the stream even if it holds other data
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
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
    measured?.print(args.load.json)?;
    cleared
}

async fn clear_group(client: &Client, stream: &str, group: &str) -> anyhow::Result<()> {
    match client.admin(stream).timeout(STALL_TIMEOUT).reset_group(group, None).await {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            bail!("{error}; clear the run's watermarks with `tpo dedup reset {stream} {group}`")
        }
        _ => Ok(()),
    }
}

async fn measure(args: &Args, client: &Client, group: Option<&str>) -> anyhow::Result<Report> {
    let (stream, load) = (&args.stream.name, args.load.load());
    let mut publishers = Vec::new();
    for origin in &load.origins {
        let buffer_bytes = args.load.buffer_bytes();
        let mut builder = client.publisher(stream).origin(origin).buffer_bytes(buffer_bytes);
        if let Some(group) = group {
            builder = builder.dedup(group);
        }
        publishers.push(builder.timeout(STALL_TIMEOUT).connect().await?);
    }
    let limit = publishers.iter().map(|it| it.max_message_size()).min().unwrap_or(0);
    let advice = "lower --size, or raise maxMessageSize in ems.yaml";
    ensure!(
        args.load.size as u64 <= limit,
        Usage(format!("the stream's limit is {limit} bytes; {advice}"))
    );
    let mut subscribers = Vec::new();
    for _ in 0..args.load.subscribers {
        subscribers.push(client.subscriber(stream).timeout(STALL_TIMEOUT).connect().await?);
    }

    let ack = if publishers.iter().all(Publisher::acknowledges) {
        AckKind::Synced
    } else {
        AckKind::Sent
    };
    let plan = Plan::new(load);
    let mut outcome = block_in_place(|| measure_stream(&plan, &publishers, subscribers))?;
    // On a stream that does not acknowledge, only closing shows that the worker has everything.
    let closing = Instant::now();
    try_join_all(publishers.iter().map(Publisher::close)).await?;
    outcome.seconds += closing.elapsed().as_secs_f64();
    Ok(Report::new(&plan.load, ack, &outcome))
}

/// Looks only at the two ends, so that a large log costs no more than a small one. Other data that
/// came before a benchmark or after it is at one of them, unless a run was forced in between.
async fn refuse_other_data(client: &Client, stream: &str) -> anyhow::Result<()> {
    let builder = client.subscriber(stream).until_end(true).timeout(STALL_TIMEOUT);
    let end = builder.clone().connect().await?.bookmark().next();
    for start in [Start::Earliest, Start::Position(end.minus(INSPECTED_MESSAGES))] {
        let mut subscriber = builder.clone().start(start).connect().await?;
        for _ in 0..=INSPECTED_MESSAGES {
            match subscriber.next().await? {
                Some(Event::Message(message)) if !message.topic().starts_with(BENCH_PREFIX) => {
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
