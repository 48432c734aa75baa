//! `tpo bus sub`: prints messages, and reports losses on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use tp_client::bus::{BusBuilder, Event, Message, Subscriber};

use super::DaemonArgs;
use super::certified::{self, ParticipantArgs};
use crate::args::parse_duration;
use crate::failure::{classify, note};
use crate::format::{FormatArgs, Formatter, buffered_stdout};
use crate::stop::{FLUSH_TIME, StopFlag, ending, watch_for_stop};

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

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (builder, format) = (args.daemon.builder(args.timeout)?, args.format.formatter()?);
    if let Some(name) = &args.participant.certified {
        let builder = args.participant.listener(builder, name);
        return certified::listen(builder, &args.filters, args.count, format).await;
    }
    let mut stop = watch_for_stop(FLUSH_TIME)?;
    let subscriber = tokio::select! {
        subscriber = subscribe(builder, &args.filters) => subscriber?,
        _ = stop.changed() => return ending(&stop, args.count.is_some()),
    };
    let mut printer = Printer::new(format);
    let printed = follow(subscriber, args.count.unwrap_or(u64::MAX), &mut printer, &mut stop).await;
    printer.finish(printed)?;
    ending(&stop, args.count.is_some())
}

pub async fn subscribe(builder: BusBuilder, filters: &[String]) -> anyhow::Result<Subscriber> {
    builder.subscribe(filters).await.map_err(classify).inspect(|_| note_subscribed(filters))
}

/// Says that the filters are in effect, which scripts wait for.
pub fn note_subscribed(filters: &[String]) {
    const NAMED: usize = 8;
    match filters.len() {
        ..=NAMED => note(format_args!("subscribed to {}", filters.join(" "))),
        count => note(format_args!("subscribed to {count} filters")),
    }
}

pub fn note_loss(loss: &impl Display) {
    note(format_args!("loss: {loss}"));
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
        // Asking for more tells the daemon that these have been dealt with.
        printer.flush()?;
    }
    Ok(())
}

/// Prints events, and remembers whether any was a loss.
pub struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    format: Formatter,
    pub messages: u64,
    is_whole: bool,
}

impl Printer {
    pub fn new(format: Formatter) -> Self {
        Self { out: buffered_stdout(), format, messages: 0, is_whole: true }
    }

    pub fn print(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Message(message) => self.print_message(message)?,
            Event::Loss(loss) => self.lose(loss)?,
            Event::Expired(expired) => self.lose(expired)?,
            Event::NameInUse => self.lose(
                &"another running listener has this name, so each may confirm what the other then \
                  misses; rename one",
            )?,
            _ => {}
        }
        Ok(())
    }

    fn print_message(&mut self, message: &Message) -> io::Result<()> {
        self.format.write(&mut self.out, message).map(|()| self.messages += 1)
    }

    fn lose(&mut self, what: &impl Display) -> io::Result<()> {
        // Whoever reads of a loss has been given all the messages before it.
        let flushed = self.flush();
        self.is_whole = false;
        note_loss(what);
        flushed
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Gives the command's outcome, from how the printing ended.
    pub fn finish(mut self, printed: anyhow::Result<()>) -> anyhow::Result<()> {
        let ended = self.format.finish(&mut self.out).and_then(|()| self.flush());
        let printed = printed.and(ended.map_err(Into::into));
        // A closed pipe must not hide a loss, as it would if it were passed up.
        if !self.is_whole && printed.as_ref().err().is_none_or(|error| error.is::<io::Error>()) {
            bail!("messages may have been missed: see the losses above");
        }
        printed
    }
}
