//! `tpo bus request` sends a request on the bus, and prints its first reply or all of them.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::ensure;
use tp_client::bus::Event;

use super::printer::Printer;
use super::{DaemonArgs, check_subject};
use crate::args::parse_duration;
use crate::failure::classify;
use crate::format::{Format, Formatter};
use crate::publish::input::payload;
use crate::stop::{FLUSH_TIMEOUT, check_complete, watch_for_stop};

#[derive(clap::Args)]
pub struct Args {
    /// The subject to send the request to, such as PRICE.IBM
    subject: String,

    /// The request
    #[arg(allow_negative_numbers = true)]
    message: OsString,

    /// How long to wait for a reply, and for an absent daemon
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    timeout: Duration,

    /// Print every reply that comes until the timeout, not only the first
    #[arg(long)]
    all: bool,

    /// How to print each reply
    #[arg(long, value_enum, default_value = "raw")]
    format: Format,

    #[command(flatten)]
    daemon: DaemonArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    check_subject(&args.subject)?;
    let mut stop = watch_for_stop(FLUSH_TIMEOUT)?;
    let mut printer = Printer::new(Formatter::from(args.format).for_bus()?);
    let printed = tokio::select! {
        printed = send_request(&args, &mut printer) => printed,
        _ = stop.changed() => Ok(()),
    };
    printer.finish(printed)?;
    check_complete(&stop, true)
}

async fn send_request(args: &Args, printer: &mut Printer) -> anyhow::Result<()> {
    let Args { subject, timeout, .. } = args;
    let bus = args.daemon.builder(Some(*timeout))?.connect().await.map_err(classify)?;
    let request = payload(args.message.as_encoded_bytes());
    if !args.all {
        let reply = bus.request(subject, request, *timeout).await?;
        return Ok(printer.print(&Event::Message(reply))?);
    }
    let mut replies = bus.request_many(subject, request, *timeout).await?;
    while let Some(event) = replies.next().await? {
        printer.print(&event)?;
        printer.flush()?;
    }
    ensure!(!replies.has_no_responders(), tp_client::Error::no_responders(subject));
    ensure!(
        printer.messages > 0,
        "no reply to {subject} within {timeout:?}; check that something answers that subject"
    );
    Ok(())
}
