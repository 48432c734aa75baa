//! `tpo sub`: prints a stream's messages, and reports its events on standard error.

mod format;
mod stop;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::sync::watch;
use tp_client::{Event, Position, Start, Subscriber};

use self::format::Format;
use self::stop::Stop;
use crate::failure::note;
use crate::stream::{StreamArgs, classify, parse_duration};

const OUTPUT_BYTES: usize = 256 << 10;

const BOUNDED_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: StreamArgs,

    /// Subjects, in which * stands for one element and a final > for one or more. Quote them
    #[arg(value_name = "FILTER", default_value = ">")]
    filters: Vec<String>,

    /// Where to start
    #[arg(
        long,
        value_name = "earliest|latest|POSITION",
        default_value = "latest",
        value_parser = parse_start
    )]
    from: Start,

    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Stop where the stream ends now, rather than follow it
    #[arg(long)]
    until_end: bool,

    /// Never read the log files: have the worker serve every replay
    #[arg(long)]
    no_direct: bool,

    /// How long to wait for an absent worker [default: 30s with --until-end, else for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    /// How to print each message
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

fn parse_start(text: &str) -> Result<Start, &'static str> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => (text.parse().ok().and_then(Position::new).map(Start::Position))
            .ok_or("write earliest, latest, or a position, which counts from 1"),
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut builder = (args.stream.client()?.subscriber(&args.stream.name))
        .filters(&args.filters)
        .start(args.from)
        .direct(!args.no_direct)
        .until_end(args.until_end);
    if let Some(timeout) = args.timeout.or(args.until_end.then_some(BOUNDED_TIMEOUT)) {
        builder = builder.timeout(timeout);
    }
    let is_bounded = args.until_end || args.count.is_some();
    let mut stop = stop::watch_for_stop().context("cannot watch for signals")?;
    let subscriber = tokio::select! {
        subscriber = builder.connect() => subscriber.map_err(classify)?,
        _ = stop.changed() => return ending(&stop, is_bounded),
    };
    let next = subscriber.bookmark().next();
    note(format_args!("subscribed to {} from position {next}", args.stream.name));
    if args.until_end && args.from == Start::Latest {
        note("the latest position is the end; add --from earliest to print what is stored");
    }
    let out = BufWriter::with_capacity(OUTPUT_BYTES, io::stdout().lock());
    let mut printer = Printer { subscriber, out, format: args.format, stop, is_whole: true };
    let printed = printer.print(args.count.unwrap_or(u64::MAX)).await;
    let printed = printed.and(printer.out.flush().map_err(Into::into));
    // A closed pipe must not hide a loss, as it would if it were passed up.
    if !printer.is_whole && printed.as_ref().err().is_none_or(|error| error.is::<io::Error>()) {
        bail!("messages may have been missed: see the gaps and resets above");
    }
    printed.and_then(|()| ending(&printer.stop, is_bounded))
}

/// A script must not take part of a range for all of it.
fn ending(stop: &watch::Receiver<Option<Stop>>, is_bounded: bool) -> anyhow::Result<ExitCode> {
    if is_bounded && *stop.borrow() == Some(Stop::Signal) {
        bail!("interrupted before the end, so the output is not complete");
    }
    Ok(ExitCode::SUCCESS)
}

struct Printer<W> {
    subscriber: Subscriber,
    out: W,
    format: Format,
    stop: watch::Receiver<Option<Stop>>,
    /// Whether there has been no gap and no reset.
    is_whole: bool,
}

impl<W: Write> Printer<W> {
    async fn print(&mut self, mut count: u64) -> anyhow::Result<()> {
        while count > 0 && matches!(self.stop.has_changed(), Ok(false)) {
            let event = match self.subscriber.try_next()? {
                None => self.wait().await?,
                event => event,
            };
            match event {
                Some(Event::Message(message)) => {
                    self.format.write(&mut self.out, &message)?;
                    count -= 1;
                }
                Some(event) => self.report(event)?,
                None => break,
            }
        }
        Ok(())
    }

    async fn wait(&mut self) -> anyhow::Result<Option<Event>> {
        self.out.flush()?;
        tokio::select! {
            event = self.subscriber.next() => Ok(event?),
            _ = self.stop.changed() => Ok(None),
        }
    }

    /// Whoever reads an event on standard error has been given all the messages before it.
    fn report(&mut self, event: Event) -> io::Result<()> {
        self.out.flush()?;
        self.is_whole &= !matches!(event, Event::Gap(_) | Event::Reset(_));
        match event {
            Event::CaughtUp => {
                note(format_args!(
                    "caught up; next is position {}",
                    self.subscriber.bookmark().next()
                ));
            }
            Event::Gap(gap) => note(format_args!("gap: {gap}")),
            Event::Reset(reset) => note(format_args!("reset: {reset}")),
            _ => {}
        }
        Ok(())
    }
}
