//! `tpo bus bench`: measures one daemon through the public client API.
//!
//! A daemon drops messages for a subscriber that is too slow. So the publishers stay within a
//! window of the slowest subscriber, and the measured rate is one that loses nothing.

use anyhow::ensure;
use tokio::task::block_in_place;
use tp_bench::{BENCH_PREFIX, Load, Plan, measure_bus};
use tp_proto::bus::MAX_MESSAGE_BYTES;

use super::DaemonArgs;
use crate::bench::args::{LoadArgs, STALL_TIMEOUT};
use crate::bench::report::{AckKind, Report};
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

pub async fn run(Args { load, daemon }: Args) -> anyhow::Result<()> {
    ensure!(
        load.size <= MAX_MESSAGE_BYTES,
        Usage(format!("the bus's limit is {MAX_MESSAGE_BYTES} bytes; lower --size"))
    );
    let builder = daemon.builder(Some(STALL_TIMEOUT))?;
    // A publisher may overrun its lead by a sixteenth.
    let lead = WINDOW_BYTES / (load.size as u64 + OVERHEAD_BYTES) * 15 / 16;
    let plan = Plan::new(Load { lead: Some(lead), ..load.load() });
    let (mut publishers, mut subscribers) = (Vec::new(), Vec::new());
    for origin in &plan.load.origins {
        let builder = builder.clone().origin(origin).buffer_bytes(load.buffer_bytes());
        publishers.push(builder.connect().await.map_err(classify)?);
    }
    for _ in 0..load.subscribers {
        subscribers.push(builder.clone().subscribe([format!("{BENCH_PREFIX}>")]).await?);
    }
    let outcome = block_in_place(|| measure_bus(&plan, &publishers, subscribers))?;
    Report::new(&plan.load, AckKind::Accepted, &outcome).print(load.json)?;
    Ok(())
}
