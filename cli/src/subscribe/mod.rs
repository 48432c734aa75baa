//! `tpo sub` prints a stream's messages, and reports gaps and other events on standard error.

mod committer;
mod hints;
mod range;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use nix::fcntl::{FcntlArg, fcntl};
use tp_client::{Date, Event, Message, Start, Subscriber, SubscriberBuilder, Timestamp};

use tp_proto::days::Between;

use self::committer::BackgroundCommitter;
use self::range::{Until, parse_from, parse_header_time, parse_since, parse_until};
use crate::args::{StreamArgs, parse_date, parse_duration};
use crate::bus::bus_builder;
use crate::failure::{Usage, check_lossless, classify, note};
use crate::format::{FormatArgs, Formatter, buffered_stdout};
use crate::stop::{FLUSH_TIMEOUT, StopFlag, StopReason, check_complete, watch_for_stop};
use crate::topic_hints::escaped_filter;

const BOUNDED_TIMEOUT: Duration = Duration::from_secs(30);

/// How long the worker has to take the last commit, after a signal.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The longest that a named subscriber goes without flushing, so that there is progress to commit.
const FLUSH_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    stream: StreamArgs,

    /// Subjects, in which * stands for one element and a final > for one or more. Quote them
    #[arg(value_name = "FILTER", default_value = ">")]
    filters: Vec<String>,

    /// Where to start; roll is the last end of day [default: latest, or where --name left off]
    #[arg(long, group = "start", value_name = "earliest|latest|roll|POSITION", value_parser = parse_from)]
    from: Option<Start>,

    /// Start at what was logged at a time, such as 2026-01-05T09:30:00Z, or a while ago, such as 15m
    #[arg(
        long,
        group = "start",
        value_name = "TIME|DURATION",
        value_parser = |text: &str| parse_since(text, Timestamp::now())
    )]
    since: Option<Timestamp>,

    /// Start with the last N messages that match
    #[arg(long, group = "start", value_name = "N")]
    last: Option<u64>,

    /// Print the day that ended with this date, such as 2026-01-15, and stop
    #[arg(long, group = "start", value_name = "DATE", value_parser = parse_date)]
    day: Option<Date>,

    /// Print what is stored with a time of its own from the first up to, and not at, the second
    #[arg(
        long,
        num_args = 2,
        action = clap::ArgAction::Set,
        value_names = ["TIME", "TIME"],
        value_parser = parse_header_time,
        conflicts_with_all = ["last", "snapshot", "conflate"]
    )]
    between: Vec<Timestamp>,

    /// Start with the last message of each topic that matches. With --until-end, print only those
    #[arg(long, group = "start")]
    snapshot: bool,

    /// Whenever the output is behind, print only the newest message of each topic
    #[arg(long, conflicts_with = "via_bus")]
    conflate: bool,

    /// Go on from where this name left off, and commit what is printed. A new name starts at earliest
    #[arg(long = "name", id = "subscriber", value_name = "NAME")]
    name: Option<String>,

    /// Stop after this position, or after all that was logged up to this time
    #[arg(long, value_name = "TIME|POSITION", value_parser = parse_until)]
    until: Option<Until>,

    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,

    /// Stop where the stream ends now, rather than follow it
    #[arg(long)]
    until_end: bool,

    /// Never read the log files: have the worker serve every replay
    #[arg(long)]
    no_direct: bool,

    /// Take live messages from the bus, for a stream that republishes. The stream fills any gap
    #[arg(long)]
    via_bus: bool,

    /// The bus daemon for --via-bus [default: that of the first node in --discovery with one]
    #[arg(long, value_name = "HOST:PORT", requires = "via_bus")]
    daemon: Option<String>,

    /// How long to wait for an absent worker [default: 30s for what is stored, else for ever]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    format: FormatArgs,
}

impl Args {
    fn start(&self) -> Start {
        let given = self.from.or(self.since.map(Start::Time)).or(self.last.map(Start::Last));
        let given = given.or(self.snapshot.then_some(Start::Snapshot));
        let unnamed = if self.between.is_empty() { Start::Latest } else { Start::Earliest };
        let default = if self.name.is_some() { Start::Committed } else { unnamed };
        given.or(self.day.map(Start::Day)).unwrap_or(default)
    }

    fn between(&self) -> Option<Between> {
        self.between.first_chunk().map(|&[from, until]| Between { from, until })
    }

    /// Whether it prints only what is stored already.
    fn is_stored(&self) -> bool {
        self.until_end || self.day.is_some() || self.between().is_some()
    }

    /// A hint is no part of the answer, so an error in looking for one is ignored.
    async fn give_hints(&self) -> anyhow::Result<()> {
        let (client, name) = (self.stream.client()?, &self.stream.name);
        let until = if let Some(Until::Time(time)) = self.until { Some(time) } else { None };
        let stream = client.subscriber(name).direct(!self.no_direct).timeout(BOUNDED_TIMEOUT);
        let _ = match self.between() {
            Some(times) => {
                hints::mention_removed(client.admin(name).timeout(BOUNDED_TIMEOUT), times).await
            }
            None => hints::suggest_between(stream, &self.filters, (self.since, until)).await,
        };
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout.or(self.is_stored().then_some(BOUNDED_TIMEOUT))
    }

    fn builder(&self) -> anyhow::Result<SubscriberBuilder> {
        let (client, timeout) = (self.stream.client()?, self.timeout());
        let mut builder = (client.subscriber(&self.stream.name))
            .filters(&self.filters)
            .start(self.start())
            .conflate(self.conflate)
            .direct(!self.no_direct)
            .until_end(self.until_end);
        if let Some(name) = &self.name {
            builder = builder.name(name);
        }
        if let Some(timeout) = timeout {
            builder = builder.timeout(timeout);
        }
        if let Some(Between { from, until }) = self.between() {
            builder = builder.between(from, until);
        }
        if self.via_bus {
            builder = builder.via_bus(bus_builder(&client, self.daemon.as_deref(), timeout));
        }
        Ok(match self.until {
            Some(Until::Position(last)) => builder.until(last),
            Some(Until::Time(last)) => builder.until_time(last),
            None => builder,
        })
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (builder, mut format) = (args.builder()?, args.format.formatter()?);
    if args.name.is_some() && args.format.needs_ending() {
        bail!(Usage::new(
            "--name commits as it goes, and Parquet cannot be read until it ends; use --format arrow"
        ));
    }
    let is_bounded = args.is_stored() || args.until.is_some() || args.count.is_some();
    let grace = if args.name.is_some() { FLUSH_TIMEOUT + COMMIT_TIMEOUT } else { FLUSH_TIMEOUT };
    let mut stop = watch_for_stop(grace)?;
    let subscriber = tokio::select! {
        subscriber = builder.connect() => subscriber.map_err(classify)?,
        _ = stop.changed() => return check_complete(&stop, is_bounded),
    };
    let next = subscriber.bookmark().next();
    match args.snapshot {
        true => note(format_args!("subscribed to {} from its last values", args.stream.name)),
        false => note(format_args!("subscribed to {} from position {next}", args.stream.name)),
    }
    if args.conflate {
        // A pipe holds 64 KiB by default, which would be seconds of old values for a slow reader.
        // This fails, harmlessly, if the output is not a pipe.
        let _ = fcntl(io::stdout(), FcntlArg::F_SETPIPE_SZ(4096));
    }
    let tables = subscriber.tables();
    for filter in &args.filters {
        if let Some(meant) = escaped_filter(filter, &tables) {
            note(format_args!(
                "{filter} matches no table's rows; a value's dots are escaped, as in {meant}"
            ));
        }
    }
    if let Some(export) = &mut format.columnar {
        let mut reached =
            tables.iter().filter(|table| args.filters.iter().any(|it| table.overlaps(it)));
        reached.try_for_each(|table| export.declare(table))?;
    }
    tokio::select! {
        hinted = args.give_hints() => hinted?,
        _ = stop.changed() => return check_complete(&stop, is_bounded),
    }
    let is_past = args.until.is_some_and(|until| match until {
        Until::Position(last) => last < next,
        Until::Time(last) => last < Timestamp::now(),
    });
    if (args.until_end || is_past) && args.start() == Start::Latest {
        note("the latest position is the end; add --from earliest to print what is stored");
    }
    let (start, is_stored) = (subscriber.bookmark(), args.start() == Start::Committed);
    let committer = subscriber.committer().ok();
    let committer = committer.map(|it| BackgroundCommitter::start(it, start, is_stored));
    let (out, flushed) = (buffered_stdout(), Instant::now());
    let mut printer =
        Printer { subscriber, out, format, stop, committer, flushed, is_lossless: true };
    let mut printed = printer.print(args.count.unwrap_or(u64::MAX)).await;
    // After a failed write, the position is ahead of the output, and must not be committed.
    if !printed.as_ref().is_err_and(|error| error.is::<io::Error>()) {
        let ended = printer.format.finish(&mut printer.out).and_then(|()| printer.flush());
        printed = printed.and(ended.map_err(Into::into));
    }
    if let Some(committer) = printer.committer.take() {
        printed = printed.and(commit_last(committer, printer.stop.clone()).await);
    }
    check_lossless(printed, printer.is_lossless, "gaps and resets")?;
    check_complete(&printer.stop, is_bounded)
}

async fn commit_last(committer: BackgroundCommitter, mut stop: StopFlag) -> anyhow::Result<()> {
    const FAILURE: &str = "cannot commit, so the name's next run may repeat some messages";
    let out_of_time = async {
        let _ = stop.wait_for(|stop| *stop == Some(StopReason::Signal)).await;
        tokio::time::sleep(COMMIT_TIMEOUT).await;
    };
    tokio::select! {
        committed = committer.finish() => committed.context(FAILURE),
        () = out_of_time => bail!("{FAILURE}: the worker has not answered"),
    }
}

struct Printer {
    subscriber: Subscriber,
    out: BufWriter<StdoutLock<'static>>,
    format: Formatter,
    stop: StopFlag,
    /// Only a named subscriber has one.
    committer: Option<BackgroundCommitter>,
    flushed: Instant,
    /// Whether there has been no gap and no reset.
    is_lossless: bool,
}

impl Printer {
    async fn print(&mut self, mut count: u64) -> anyhow::Result<()> {
        while count > 0 && matches!(self.stop.has_changed(), Ok(false)) {
            let event = match self.subscriber.try_next()? {
                None => self.wait().await?,
                event => event,
            };
            match event {
                Some(Event::Message(message)) => {
                    self.write(&message)?;
                    count -= 1;
                    if self.committer.is_some() && self.flushed.elapsed() >= FLUSH_PERIOD {
                        self.flush()?;
                    }
                }
                Some(event) => self.report(event)?,
                None => break,
            }
        }
        Ok(())
    }

    /// What is in the buffer has not been printed, so it counts as lag until the buffer is written.
    fn write(&mut self, message: &Message) -> anyhow::Result<()> {
        let buffered = self.out.buffer().len();
        if buffered == 0 {
            self.subscriber.set_buffered(Some(message.position()));
        }
        self.format.write(&mut self.out, message)?;
        if self.out.buffer().len() <= buffered {
            self.subscriber.set_buffered(Some(message.position()));
        }
        Ok(())
    }

    /// All events so far must have been written or reported.
    fn flush(&mut self) -> io::Result<()> {
        self.format.flush(&mut self.out)?;
        self.out.flush()?;
        self.subscriber.set_buffered(None);
        if let Some(committer) = &self.committer {
            committer.flushed(self.subscriber.bookmark());
            self.flushed = Instant::now();
        }
        Ok(())
    }

    async fn wait(&mut self) -> anyhow::Result<Option<Event>> {
        loop {
            self.flush()?;
            tokio::select! {
                event = self.subscriber.next() => return Ok(event?),
                _ = self.stop.changed() => return Ok(None),
                // The bookmark also advances over messages that do not match the filters.
                () = tokio::time::sleep(FLUSH_PERIOD), if self.committer.is_some() => {}
            }
        }
    }

    /// Flushes first, so that the event is reported after all the messages before it.
    fn report(&mut self, event: Event) -> io::Result<()> {
        self.out.flush()?;
        self.is_lossless &= !matches!(event, Event::Gap(_) | Event::Reset(_));
        match event {
            Event::CaughtUp => {
                let next = self.subscriber.bookmark().next();
                note(format_args!("caught up; next is position {next}"));
            }
            Event::Gap(gap) => note(format_args!("gap: {gap}")),
            Event::Reset(reset) => note(format_args!("reset: {reset}")),
            Event::Roll(roll) => note(format_args!("roll: {roll}")),
            _ => {}
        }
        Ok(())
    }
}
