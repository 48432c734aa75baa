//! Prints received bus messages to standard output, and reports losses on standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use tp_client::bus::{Event, Message};

use crate::failure::{check_lossless, note};
use crate::format::{Formatter, buffered_stdout};

/// Reports that the subscription is in effect. Scripts wait for this line.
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

/// Prints events, and remembers whether any was a loss.
pub struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    format: Formatter,
    pub messages: u64,
    is_lossless: bool,
}

impl Printer {
    pub fn new(format: Formatter) -> Self {
        Self { out: buffered_stdout(), format, messages: 0, is_lossless: true }
    }

    pub fn print(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Message(message) => self.print_message(message)?,
            Event::Loss(loss) => self.report_loss(loss)?,
            Event::Expired(expired) => self.report_loss(expired)?,
            Event::NameInUse => self.report_loss(
                &"another running listener has this name, so each may confirm what the other then \
                  misses; rename one",
            )?,
            _ => {}
        }
        Ok(())
    }

    pub fn print_message(&mut self, message: &Message) -> io::Result<()> {
        self.format.write(&mut self.out, message).map(|()| self.messages += 1)
    }

    fn report_loss(&mut self, what: &impl Display) -> io::Result<()> {
        // Flush first, so that the loss is reported after all the messages before it.
        let flushed = self.flush();
        self.is_lossless = false;
        note_loss(what);
        flushed
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Flushes the output and returns the command's result, which is an error if there was a loss.
    pub fn finish(mut self, printed: anyhow::Result<()>) -> anyhow::Result<()> {
        let ended = self.format.finish(&mut self.out).and_then(|()| self.flush());
        check_lossless(printed.and(ended.map_err(Into::into)), self.is_lossless, "losses")
    }
}
