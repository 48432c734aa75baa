//! `tpo bus sub` subscribes to subjects on the bus and prints their messages.

use std::time::Duration;

use tp_client::bus::{BusBuilder, Event, LossCause, Subscriber};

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

    /// Join this queue group, of whose members on any host only one gets each message
    #[arg(long, value_name = "NAME", conflicts_with = "certified")]
    queue: Option<String>,

    /// Listen to a new inbox instead, and name its subject on standard error
    #[arg(long, conflicts_with_all = ["filters", "queue", "certified"])]
    inbox: bool,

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
    let subscribing = async {
        match args.inbox {
            true => builder.inbox().await.map_err(classify).inspect(note_inbox),
            false => subscribe(builder, args.queue.as_deref(), &args.filters).await,
        }
    };
    let subscriber = tokio::select! {
        subscriber = subscribing => subscriber?,
        _ = stop.changed() => return check_complete(&stop, args.count.is_some()),
    };
    let mut printer = Printer::new(format);
    let printed = follow(subscriber, args.count.unwrap_or(u64::MAX), &mut printer, &mut stop).await;
    printer.finish(printed)?;
    check_complete(&stop, args.count.is_some())
}

pub async fn subscribe(
    builder: BusBuilder,
    queue: Option<&str>,
    filters: &[String],
) -> anyhow::Result<Subscriber> {
    let subscribed = match queue {
        Some(queue) => builder.subscribe_queue(queue, filters).await,
        None => builder.subscribe(filters).await,
    };
    subscribed.map_err(classify).inspect(|_| note_subscribed(filters))
}

fn note_inbox(subscriber: &Subscriber) {
    subscriber.inbox_subject().inspect(|&it| note_subscribed(&[it.to_owned()]));
}

async fn follow(
    mut subscriber: Subscriber,
    count: u64,
    printer: &mut Printer,
    stop: &mut StopFlag,
) -> anyhow::Result<()> {
    while printer.messages < count && matches!(stop.has_changed(), Ok(false)) {
        let event = tokio::select! {
            biased;
            event = subscriber.next() => event?,
            _ = stop.changed() => break,
        };
        printer.print(&event)?;
        if matches!(event, Event::Loss(loss) if loss.cause == LossCause::Reconnected) {
            note_inbox(&subscriber);
        }
        while printer.messages < count
            && let Some(message) = subscriber.next_in_batch()
        {
            printer.print_message(message)?;
        }
        // Flush first, because asking for more tells the daemon that these have been processed.
        printer.flush()?;
    }
    subscriber.close().await;
    Ok(())
}
