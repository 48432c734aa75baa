//! `tpo bus sub --certified` prints certified messages, and confirms each one to its sender only
//! after writing it to standard output.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use nix::poll::PollTimeout;
use tp_client::bus::certified::{Listener, ListenerBuilder};
use tp_client::bus::{Event, LossCause, Message};

use crate::bus::printer::{Printer, note_subscribed};
use crate::failure::{classify, note};
use crate::format::Formatter;
use crate::stop::{StopFlag, check_complete, is_output_closed, watch_for_stop};

/// Each confirmation waits for an fsync, so a backlog is printed for this long between them.
const BATCH_TIME: Duration = Duration::from_millis(50);

/// How long the last output and its confirmation may take after a signal.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn listen(
    builder: ListenerBuilder,
    filters: &[String],
    count: Option<u64>,
    format: Formatter,
) -> anyhow::Result<()> {
    let mut stop = watch_for_stop(CLOSE_TIMEOUT)?;
    let listener = tokio::select! {
        listener = builder.subscribe(filters) => listener.map_err(classify)?,
        _ = stop.changed() => return check_complete(&stop, count.is_some()),
    };
    note_subscribed(filters);
    let mut listening = ListenLoop { listener, printer: Printer::new(format), latest: Vec::new() };
    let printed = listening.follow(count.unwrap_or(u64::MAX), &mut stop).await;
    let closed = listening.listener.close().await;
    listening.printer.finish(closed.map_err(Into::into).and(printed))?;
    check_complete(&stop, count.is_some())
}

struct ListenLoop {
    listener: Listener,
    printer: Printer,
    /// The last unconfirmed message of each ledger. Confirming it confirms all before it.
    latest: Vec<Message>,
}

impl ListenLoop {
    async fn follow(&mut self, count: u64, stop: &mut StopFlag) -> anyhow::Result<()> {
        while self.printer.messages < count && matches!(stop.has_changed(), Ok(false)) {
            let first = tokio::select! {
                event = self.listener.next() => event?,
                _ = stop.changed() => break,
            };
            let due = Instant::now() + BATCH_TIME;
            self.print(first)?;
            while self.printer.messages < count
                && Instant::now() < due
                && let Some(event) = self.listener.try_next()?
            {
                self.print(event)?;
            }
            self.printer.flush()?;
            // If standard output has closed, any of the batch may be unread, so confirm none of it.
            if is_output_closed(PollTimeout::ZERO) {
                break;
            }
            try_join_all(self.latest.iter().map(|it| self.listener.confirm(it))).await?;
            self.latest.clear();
        }
        Ok(())
    }

    fn print(&mut self, event: Event) -> anyhow::Result<()> {
        if let Event::Loss(loss) = &event
            && loss.cause != LossCause::Unregistered
        {
            self.printer.flush()?;
            note(format_args!("uncertified only: {loss}"));
            return Ok(());
        }
        self.printer.print(&event)?;
        if let Event::Message(message) = event
            && let Some(ledger) = message.ledger_id()
        {
            self.latest
                .retain(|it| (it.ledger_id(), it.origin()) != (Some(ledger), message.origin()));
            self.latest.push(message);
        }
        Ok(())
    }
}
