//! `tpo bus pub --certified` stores its input in a ledger, sends it, and waits until every
//! registered listener has confirmed it.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail};
use tokio::time::{Instant, sleep};
use tp_client::bus::certified::{Debt, Sender, SenderBuilder};
use tp_client::{Error, ErrorKind};
use tp_proto::bus::is_reserved;

use super::reporter::{Reporter, list};
use crate::bus::size_limit;
use crate::failure::{Usage, classify, note};
use crate::publish::input::{Abort, Sink, payload, publish_input};
use crate::render::counted;
use crate::stop::watch_for_signal;

/// How long the last fsync and disconnecting from a stalled daemon may take after a signal.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// A disk may be full of confirmed messages, which the ledger takes a few fsyncs to delete.
const FULL_DISK_TIMEOUT: Duration = Duration::from_secs(3);
const FULL_DISK_PAUSE: Duration = Duration::from_millis(50);

struct LedgerSink<'a> {
    sender: &'a Sender,
    subject: &'a str,
    /// How long a message waits for space on the disk, and whether that wait has been reported.
    timeout: Duration,
    has_warned: bool,
}

impl Sink for LedgerSink<'_> {
    type Error = Error;

    async fn publish(&mut self, message: &[u8]) -> Result<(), Abort<Error>> {
        let (payload, mut full_since) = (payload(message), None);
        loop {
            match self.sender.publish(self.subject, payload).await {
                Err(error) if error.kind() == ErrorKind::Full => {
                    if full_since.get_or_insert_with(Instant::now).elapsed() >= self.timeout {
                        return Err(Abort::Sink(error));
                    }
                    if !std::mem::replace(&mut self.has_warned, true) {
                        note(format_args!("waiting up to {:?} for space: {error}", self.timeout));
                    }
                    sleep(FULL_DISK_PAUSE).await;
                }
                published => return published.map(drop).map_err(Abort::Sink),
            }
        }
    }

    async fn flush(&self) -> Result<(), Error> {
        self.sender.flush().await
    }
}

pub async fn publish(
    builder: SenderBuilder,
    ledger: Option<&Path>,
    subject: &str,
    messages: &[OsString],
    timeout: Option<Duration>,
) -> anyhow::Result<()> {
    if is_reserved(subject.as_bytes()) {
        bail!(Usage(format!("{subject} cannot be certified; use a subject with no leading _")));
    }
    let mut stop = watch_for_signal(CLOSE_TIMEOUT)?;
    let sender = tokio::select! {
        sender = builder.connect() => sender.map_err(classify)?,
        _ = stop.changed() => bail!("interrupted before any message was stored"),
    };
    let (synced_before, has_read_all) = (sender.last_synced(), Cell::new(false));
    let mut reporter = Reporter::new(&sender);
    let timeout = timeout.map_or(FULL_DISK_TIMEOUT, |it| it.min(FULL_DISK_TIMEOUT));
    let sink = LedgerSink { sender: &sender, subject, timeout, has_warned: false };
    let ended = tokio::select! {
        ended = deliver(sink, messages, &has_read_all) => ended,
        error = reporter.run(&has_read_all) => Err(error.into()),
        _ = stop.changed() => Err(anyhow!("interrupted")),
    };
    let closed = sender.close().await;
    let has_expired = reporter.finish();

    let stored = counted(sender.last_synced() - synced_before, "message");
    let debts = sender.debts();
    if debts.is_empty() {
        note(
            "tpo: warning: no listener was registered, so nothing is kept for any; start the \
             listeners first, or name them with --listener",
        );
    }
    let ended = match (ended, closed) {
        (Err(first), Err(last)) if first.downcast_ref() != Some(&last) => {
            Err(anyhow!("{first:#}. Then {last}"))
        }
        (ended, closed) => ended.and(closed.map_err(Into::into)),
    };
    if let Err(error) = ended {
        let kept = if ledger.is_some() { "stored" } else { "taken" };
        let unconfirmed = describe_unconfirmed(&debts, &sender, ledger);
        bail!("{error:#}. This run has {kept} {stored}{unconfirmed}");
    } else if has_expired {
        bail!("{stored} sent, but not all were confirmed in time: see the expiries above");
    }
    match debts.is_empty() {
        true => note(format_args!("{stored} sent")),
        false => {
            let names = list(debts.into_iter().map(|debt| debt.listener));
            note(format_args!("{stored} sent; everything is confirmed by {names}"));
        }
    }
    Ok(())
}

async fn deliver(
    mut sink: LedgerSink<'_>,
    messages: &[OsString],
    has_read_all: &Cell<bool>,
) -> anyhow::Result<()> {
    let input = match publish_input(&mut sink, size_limit(), messages).await {
        Ok(()) => Ok(()),
        Err(Abort::Input(fault)) => {
            // Report it now, because the earlier messages may take long to be confirmed.
            note(format_args!("tpo: {fault:#}"));
            Err(anyhow!("the input was not read to its end"))
        }
        Err(Abort::Sink(error)) => return Err(error.into()),
    };
    sink.flush().await?;
    has_read_all.set(true);
    sink.sender.settled().await?;
    input
}

/// Says what becomes of the unconfirmed messages, as the end of a failed run's error message.
fn describe_unconfirmed(debts: &[Debt], sender: &Sender, ledger: Option<&Path>) -> String {
    // A listener's backlog also counts messages that a full disk has kept out of the ledger.
    let end = sender.last_synced() + 1;
    let is_damaged = sender.try_next_notice().is_err_and(|it| it.kind() == ErrorKind::Damaged);
    let left = debts.iter().filter_map(|debt| {
        let count = debt.messages.min(end.saturating_sub(debt.next));
        (count > 0).then(|| format!("{} for {}", counted(count, "message"), debt.listener))
    });
    match (list(left), ledger) {
        (left, _) if left.is_empty() => ", and no listener is owed any".into(),
        (left, Some(ledger)) => format!(
            ". Left in {}: {left}{}",
            ledger.display(),
            if is_damaged { "" } else { ". A later run delivers them, even with empty input" }
        ),
        (left, None) => format!(". Unconfirmed, and lost for want of a --ledger: {left}"),
    }
}
