//! `tpo pub` publishes its arguments, or the lines of standard input, to a stream.

pub mod input;
mod lines;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::anyhow;
use tp_client::{Header, Payload, PublishError, Publisher, PublisherBuilder, Totals};
use tp_proto::subject::Subject;

use self::input::{Abort, Sink, SizeLimit, publish_input};
use crate::args::{StreamArgs, parse_duration};
use crate::failure::{Usage, classify, note};
use crate::render::counted;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: StreamArgs,

    /// The subject to publish to, such as STOCK.NYSE.IBM
    topic: String,

    /// The messages. With none, each line of standard input is one
    #[arg(value_name = "MESSAGE", allow_negative_numbers = true)]
    messages: Vec<OsString>,

    /// Who made the messages [default: the dedup group, or else tpo and a random suffix]
    #[arg(long, value_name = "NAME")]
    origin: Option<String>,

    /// Number the messages in this dedup group, which stores each id once
    #[arg(long, value_name = "GROUP")]
    dedup: Option<String>,

    /// The id of the first message
    #[arg(long, value_name = "N", default_value_t = 1)]
    first_id: u64,

    /// The group's ids count within each topic
    #[arg(long, requires = "dedup")]
    per_topic: bool,

    /// Drop a message whose id is stored, without comparing it with the stored one
    #[arg(long, requires = "dedup")]
    trust_ids: bool,

    /// Each roll of the stream clears the group's ids
    #[arg(long, requires = "dedup")]
    reset_at_roll: bool,

    /// How long to wait for a worker that is absent or cannot write
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
}

/// Publishes to one topic, with consecutive ids.
struct StreamSink<'a> {
    publisher: &'a Publisher,
    topic: &'a str,
    /// This is `None` once the ids have overflowed.
    next_id: Option<u64>,
}

impl Sink for StreamSink<'_> {
    type Error = PublishError;

    async fn publish(&mut self, payload: Payload<'_>) -> Result<(), Abort<PublishError>> {
        let id = self.next_id.ok_or_else(|| {
            let largest = u64::MAX;
            Abort::Input(anyhow!("the next message's id would pass {largest}; lower --first-id"))
        })?;
        self.next_id = id.checked_add(1);
        let header = Header::new().id(id);
        self.publisher.publish_with(self.topic, payload, header).await.map_err(Abort::Sink)
    }

    async fn flush(&self) -> Result<(), PublishError> {
        self.publisher.flush().await.map(drop)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    Subject::check(args.topic.as_bytes()).map_err(Usage::new)?;
    let builder = args.stream.client()?.publisher(&args.stream.name);
    let builder = builder.timeout(args.timeout).per_topic(args.per_topic);
    let builder = builder.trust_ids(args.trust_ids).reset_at_roll(args.reset_at_roll);
    let publisher = connect(builder, args.origin.as_deref(), args.dedup.as_deref()).await?;
    let next_id = Some(args.first_id);
    let mut sink = StreamSink { publisher: &publisher, topic: &args.topic, next_id };
    let bytes = publisher.max_message_size() as usize;
    let advice = "split it, or raise maxMessageSize in ems.yaml";
    let description = format!("the stream's limit of {bytes} bytes; {advice}");
    let limit = SizeLimit { bytes, description };
    let (closed, fault) = match publish_input(&mut sink, limit, &args.messages).await {
        Ok(()) => (publisher.close().await, None),
        Err(Abort::Input(fault)) => (publisher.close().await, Some(fault)),
        Err(Abort::Sink(error)) => (Err(error), None),
    };
    let totals = closed.map_err(|error| match publisher.acknowledges() {
        true => anyhow!("{error}; the first {} were acknowledged", publisher.totals().acknowledged),
        false => error.into(),
    })?;
    if let Some(fault) = fault {
        let fate = if publisher.acknowledges() { "stored" } else { "sent" };
        let count = totals.published;
        return Err(anyhow!("{fault:#}. It was not written; {fate} before it: {count}"));
    }
    note(summary(&totals, publisher.acknowledges()));
    Ok(())
}

pub async fn connect(
    mut builder: PublisherBuilder,
    origin: Option<&str>,
    group: Option<&str>,
) -> anyhow::Result<Publisher> {
    if let Some(origin) = origin {
        builder = builder.origin(origin);
    }
    if let Some(group) = group {
        builder = builder.dedup(group);
    }
    builder.connect().await.map_err(|error| match error.kind() {
        tp_client::ErrorKind::Invalid => classify(error),
        _ => anyhow!("{error} (nothing was written)"),
    })
}

pub fn summary(totals: &Totals, acknowledges: bool) -> String {
    let Totals { published, stored, duplicates, late, unverifiable, .. } = totals;
    let messages = counted(*published, "message");
    if !acknowledges {
        return format!(
            "{messages} sent, with no acknowledgements: this stream has tpPubAck: false"
        );
    }
    let mut text = format!("{messages} acknowledged: {stored} new, {duplicates} duplicates");
    if *unverifiable > 0 {
        text += &format!(", {unverifiable} unverifiable (dropped, too old to check)");
    }
    if *late > 0 {
        text += &format!("; {late} late (new, and filling ids that had been skipped)");
    }
    text
}
