//! `tpo bus pub` publishes its arguments, or the lines of standard input, to a subject on the bus.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::bail;
use tp_client::Error;
use tp_client::bus::Bus;

use super::certified::{self, SenderArgs};
use super::stall::StallDetector;
use super::{DaemonArgs, check_subject, size_limit};
use crate::args::parse_duration;
use crate::failure::{classify, note};
use crate::publish::input::{Abort, Sink, payload, publish_input};
use crate::render::counted;

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The subject to publish to, such as STOCK.NYSE.IBM
    subject: String,

    /// The messages. With none, each line of standard input is one
    #[arg(value_name = "MESSAGE", allow_negative_numbers = true)]
    messages: Vec<OsString>,

    /// Who made the messages [default: tpo and a random suffix]
    #[arg(long, value_name = "NAME", conflicts_with = "certified")]
    origin: Option<String>,

    /// Make each message a request, whose replies go to this inbox of `tpo bus sub --inbox`
    #[arg(long, value_name = "INBOX", conflicts_with = "certified")]
    reply_to: Option<String>,

    /// How long to wait for the daemon [default: 30s if it is absent, or for ever with --certified]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    sender: SenderArgs,

    #[command(flatten)]
    daemon: DaemonArgs,
}

struct BusSink<'a> {
    bus: Bus,
    subject: &'a str,
    reply_to: Option<&'a str>,
    published: u64,
    stalls: &'a StallDetector,
}

impl Sink for BusSink<'_> {
    type Error = Error;

    async fn publish(&mut self, message: &[u8]) -> Result<(), Abort<Error>> {
        let (Self { bus, subject, stalls, .. }, payload) = (&*self, payload(message));
        let sent = match self.reply_to {
            Some(inbox) => stalls.time(bus.publish_with_reply(subject, payload, inbox)).await,
            None => stalls.time(bus.publish(subject, payload)).await,
        };
        sent.map_err(Abort::Sink)?;
        self.published += 1;
        Ok(())
    }

    async fn flush(&self) -> Result<(), Error> {
        self.stalls.time(self.bus.flush()).await
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    check_subject(&args.subject)?;
    if let Some(name) = &args.sender.participant.certified {
        let builder = args.sender.builder(args.daemon.builder(args.timeout)?, name);
        let ledger = args.sender.participant.ledger.as_deref();
        return certified::publish(builder, ledger, &args.subject, &args.messages, args.timeout)
            .await;
    }
    let mut builder = args.daemon.builder(args.timeout.or(Some(TIMEOUT)))?;
    if let Some(origin) = &args.origin {
        builder = builder.origin(origin);
    }
    let bus = builder.connect().await.map_err(classify)?;
    let stalls = StallDetector::default();
    let reply_to = args.reply_to.as_deref();
    let sink = BusSink { bus, subject: &args.subject, reply_to, published: 0, stalls: &stalls };
    tokio::select! {
        biased;
        ended = publish_all(sink, &args.messages) => ended,
        error = stalls.run(args.timeout) => Err(error),
    }
}

async fn publish_all(mut sink: BusSink<'_>, messages: &[OsString]) -> anyhow::Result<()> {
    let fault = match publish_input(&mut sink, size_limit(), messages).await {
        Ok(()) => None,
        Err(Abort::Input(fault)) => Some(fault),
        Err(Abort::Sink(error)) => return Err(error.into()),
    };
    sink.flush().await?;
    match (fault, sink.published) {
        (Some(fault), count) => bail!("{fault:#}. It was not sent; sent before it: {count}"),
        (None, count) => note(format_args!("{} sent", counted(count, "message"))),
    }
    Ok(())
}
