//! `tpo bus sub` subscribes to subjects on the bus and prints their messages.

use std::time::Duration;

use tp_client::bus::{BusBuilder, Subscriber};

use super::DaemonArgs;
use super::certified::{self, ParticipantArgs};
use super::printer::{Printer, note_subscribed};
use crate::args::parse_duration;
use crate::failure::classify;
use crate::format::FormatArgs;
use crate::stop::{FLUSH_TIMEOUT, StopFlag, check_complete, watch_for_stop};

#[derive(clap::Args)]
pub struct Args {
    /// Subjects, in which * stands for one element and a final > for one or more. Quote them
    #[arg(value_name = "FILTER", default_value = ">")]
    filters: Vec<String>,

    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// How long to wait for an absent daemon [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    format: FormatArgs,

    #[command(flatten)]
    participant: ParticipantArgs,

    #[command(flatten)]
    daemon: DaemonArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (builder, format) =
        (args.daemon.builder(args.timeout)?, args.format.formatter()?.for_bus()?);
    if let Some(name) = &args.participant.certified {
        let builder = args.participant.listener(builder, name);
        return certified::listen(builder, &args.filters, args.count, format).await;
    }
    let mut stop = watch_for_stop(FLUSH_TIMEOUT)?;
    let subscriber = tokio::select! {
        subscriber = subscribe(builder, &args.filters) => subscriber?,
        _ = stop.changed() => return check_complete(&stop, args.count.is_some()),
    };
    let mut printer = Printer::new(format);
    let printed = follow(subscriber, args.count.unwrap_or(u64::MAX), &mut printer, &mut stop).await;
    printer.finish(printed)?;
    check_complete(&stop, args.count.is_some())
}

pub async fn subscribe(builder: BusBuilder, filters: &[String]) -> anyhow::Result<Subscriber> {
    builder.subscribe(filters).await.map_err(classify).inspect(|_| note_subscribed(filters))
}

async fn follow(
    mut subscriber: Subscriber,
    count: u64,
    printer: &mut Printer,
    stop: &mut StopFlag,
) -> anyhow::Result<()> {
    while printer.messages < count && matches!(stop.has_changed(), Ok(false)) {
        tokio::select! {
            biased;
            event = subscriber.next() => printer.print(&event?)?,
            _ = stop.changed() => break,
        }
        while printer.messages < count
            && let Some(message) = subscriber.next_in_batch()
        {
            printer.print_message(message)?;
        }
        // Flush first, because asking for more tells the daemon that these have been processed.
        printer.flush()?;
    }
    Ok(())
}
