//! `tpo pub` publishes its arguments, or the lines of standard input, to a stream.

pub mod input;
mod lines;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tp_client::{ErrorKind, Header, PublishError, Publisher, PublisherBuilder, Totals};
use tp_proto::subject::Subject;
use tp_table::json_fields;

use self::input::{Abort, Sink, SizeLimit, payload, publish_input};
use crate::args::{StreamArgs, parse_duration};
use crate::failure::{Usage, classify, note};
use crate::render::counted;
use crate::topic_hints::escaped_filter;

/// How many refused messages are reported.
const MAX_REPORTED: u64 = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: StreamArgs,

    /// The subject to publish to, such as STOCK.NYSE.IBM
    topic: String,

    /// The messages. With none, each line of standard input is one
    #[arg(value_name = "MESSAGE", allow_negative_numbers = true)]
    messages: Vec<OsString>,

    /// Each message is a JSON object of fields, as a row of a table must be
    #[arg(long)]
    json: bool,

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
    is_json: bool,
    /// How many messages there have been, and how many of them were refused.
    count: u64,
    refused: u64,
}

impl StreamSink<'_> {
    async fn publish_json(&mut self, text: &[u8], header: Header<'_>) -> Result<(), PublishError> {
        let text = str::from_utf8(text).map_err(|_| "it is not UTF-8".to_owned());
        // A reload may have added columns.
        let tables = self.publisher.catalog();
        let reason = match text.and_then(|it| json_fields(it, tables.owner(self.topic.as_bytes())))
        {
            Err(reason) => reason,
            Ok(fields) => match self.publisher.publish_with(self.topic, &fields, header).await {
                Err(error) if error.kind() == ErrorKind::Invalid => error.cause().to_string(),
                other => return other,
            },
        };
        self.refused += 1;
        if self.refused <= MAX_REPORTED {
            note(format_args!("refused: message {}: {reason}", self.count));
        }
        Ok(())
    }
}

impl Sink for StreamSink<'_> {
    type Error = PublishError;

    async fn publish(&mut self, message: &[u8]) -> Result<(), Abort<PublishError>> {
        self.count += 1;
        if self.is_json && message.trim_ascii().is_empty() {
            return Ok(());
        }
        let id = self.next_id.ok_or_else(|| {
            let largest = u64::MAX;
            Abort::Input(anyhow!("the next message's id would pass {largest}; lower --first-id"))
        })?;
        self.next_id = id.checked_add(1);
        let header = Header::new().id(id);
        if self.is_json {
            return self.publish_json(message, header).await.map_err(Abort::Sink);
        }
        match self.publisher.publish_with(self.topic, payload(message), header).await {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                Err(Abort::Input(error.cause().clone().into()))
            }
            other => other.map_err(Abort::Sink),
        }
    }

    async fn flush(&self) -> Result<(), PublishError> {
        self.publisher.flush().await.map(drop)
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    Subject::check(args.topic.as_bytes()).map_err(Usage::new)?;
    // Not the topic, since those who see labels may have no grant to see that.
    let host = || nix::unistd::gethostname().unwrap_or_default().display().to_string();
    let source = args.origin.clone().unwrap_or_else(host);
    let builder = args.stream.feed_client("pub", &source)?.publisher(&args.stream.name);
    let builder = builder.timeout(args.timeout).per_topic(args.per_topic);
    let builder = builder.trust_ids(args.trust_ids).reset_at_roll(args.reset_at_roll);
    let publisher = connect(builder, args.origin.as_deref(), args.dedup.as_deref()).await?;
    let next_id = Some(args.first_id);
    let (topic, is_json) = (&args.topic, args.json);
    if let Some(meant) = escaped_filter(topic, &publisher.tables()) {
        note(format_args!(
            "{topic} is no table's topic; a value's dots are escaped, as in {meant}"
        ));
    }
    let mut sink =
        StreamSink { publisher: &publisher, topic, next_id, is_json, count: 0, refused: 0 };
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
    let summary = summary(&totals, publisher.acknowledges());
    ensure!(sink.refused == 0, "{} refused; {summary}", counted(sink.refused, "message"));
    note(summary);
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
        ErrorKind::Invalid => classify(error),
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
