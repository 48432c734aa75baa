//! `tpo pub`: publishes arguments, or lines of standard input.

mod lines;

use std::ffi::OsString;
use std::io::{self, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::mpsc;
use tp_client::{Header, Payload, PublishError, Publisher, Totals};
use tp_proto::subject::Subject;

use self::lines::{Lines, TooLong, looks_like_utf16};
use crate::failure::{Usage, note};
use crate::stream::{StreamArgs, classify, parse_duration};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 2;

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

    /// How long to wait for an absent worker
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
}

/// Why publishing ended before the input did.
enum Stop {
    /// The input is at fault, and what came before it is still to be stored.
    Input(anyhow::Error),
    Publisher(PublishError),
}

impl From<PublishError> for Stop {
    fn from(error: PublishError) -> Self {
        Self::Publisher(error)
    }
}

/// Publishes to one topic, with consecutive ids.
struct Outlet<'a> {
    publisher: &'a Publisher,
    topic: &'a str,
    /// There is none after the largest.
    next_id: Option<u64>,
}

impl Outlet<'_> {
    async fn publish(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        let id = self.next_id.ok_or_else(|| {
            let largest = u64::MAX;
            Stop::Input(anyhow!("the next message's id would pass {largest}; lower --first-id"))
        })?;
        self.next_id = id.checked_add(1);
        Ok(self.publisher.publish_with(self.topic, payload(bytes), Header::new().id(id)).await?)
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    Subject::check(args.topic.as_bytes()).map_err(Usage::new)?;
    let mut builder = args.stream.client()?.publisher(&args.stream.name).timeout(args.timeout);
    if let Some(origin) = &args.origin {
        builder = builder.origin(origin);
    }
    if let Some(group) = &args.dedup {
        builder = builder.dedup(group).per_topic(args.per_topic);
    }
    let publisher = builder.connect().await.map_err(classify)?;
    let outlet = Outlet { publisher: &publisher, topic: &args.topic, next_id: Some(args.first_id) };
    let sent = match args.messages.is_empty() {
        true => publish_lines(outlet).await,
        false => publish_arguments(outlet, &args.messages).await,
    };
    let (closed, fault) = match sent {
        Ok(()) => (publisher.close().await, None),
        Err(Stop::Input(fault)) => (publisher.close().await, Some(fault)),
        Err(Stop::Publisher(error)) => (Err(error), None),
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
    Ok(ExitCode::SUCCESS)
}

fn summary(totals: &Totals, acknowledges: bool) -> String {
    let Totals { published, stored, duplicates, late, unverifiable, .. } = totals;
    let messages = if *published == 1 { "message" } else { "messages" };
    match acknowledges {
        true => {
            let mut text = format!(
                "{published} {messages} acknowledged: {stored} new, {duplicates} duplicates"
            );
            if *unverifiable > 0 {
                text += &format!(", {unverifiable} unverifiable (dropped, too old to check)");
            }
            if *late > 0 {
                text += &format!("; {late} late (new, and filling ids that had been skipped)");
            }
            text
        }
        false => format!(
            "{published} {messages} sent, with no acknowledgements: this stream has tpPubAck: false"
        ),
    }
}

fn payload(bytes: &[u8]) -> Payload<'_> {
    str::from_utf8(bytes).map_or(bytes.into(), Payload::from)
}

fn too_long(publisher: &Publisher, what: &str) -> Stop {
    Stop::Input(anyhow!(
        "{what} {} is over the stream's limit of {} bytes; split it, or raise maxMessageSize in \
         ems.yaml",
        publisher.totals().published + 1,
        publisher.max_message_size()
    ))
}

async fn publish_arguments(mut outlet: Outlet<'_>, messages: &[OsString]) -> Result<(), Stop> {
    let publisher = outlet.publisher;
    for message in messages.iter().map(|message| message.as_encoded_bytes()) {
        if message.len() as u64 > publisher.max_message_size() {
            return Err(too_long(publisher, "message"));
        }
        outlet.publish(message).await?;
    }
    Ok(())
}

async fn publish_lines(mut outlet: Outlet<'_>) -> Result<(), Stop> {
    let publisher = outlet.publisher;
    let mut chunks = read_stdin().map_err(Stop::Input)?;
    let mut lines = Lines::new(publisher.max_message_size() as usize);
    let mut is_first = true;
    loop {
        // Input can be slow for ever, so a failure cannot wait for the next line to be noticed.
        let chunk = tokio::select! {
            biased;
            chunk = chunks.recv() => chunk,
            Err(error) = publisher.flush() => return Err(error.into()),
        };
        let chunk = chunk.transpose().context("cannot read the next line").map_err(Stop::Input)?;
        if std::mem::take(&mut is_first) && chunk.as_deref().is_some_and(looks_like_utf16) {
            note(
                "tpo: warning: the input looks like UTF-16, and is being stored as raw bytes; to \
                 store text, pipe it through `iconv -f UTF-16 -t UTF-8`",
            );
        }
        match &chunk {
            Some(chunk) => lines.feed(chunk),
            None => lines.end(),
        }
        while let Some(line) = lines.next().map_err(|TooLong| too_long(publisher, "line"))? {
            outlet.publish(line).await?;
        }
        if chunk.is_none() {
            return Ok(());
        }
    }
}

/// Passes on each read as it comes, from a thread of its own.
fn read_stdin() -> anyhow::Result<mpsc::Receiver<io::Result<Vec<u8>>>> {
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let read = move || {
        let (mut stdin, mut buffer) = (io::stdin().lock(), vec![0; CHUNK_BYTES]);
        loop {
            let chunk = match stdin.read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|length| buffer[..length].to_vec()),
            };
            let is_last = chunk.is_err();
            if sender.blocking_send(chunk).is_err() || is_last {
                return;
            }
        }
    };
    std::thread::Builder::new().spawn(read).context("cannot start reading the input")?;
    Ok(chunks)
}
