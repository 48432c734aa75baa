//! Republishes one stream's durable records on the bus, at the pace of the bus's receivers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};
use tp_client::records::Step;
use tp_client::{Client, Error, Event, Fields, Start, Subscriber};
use tp_proto::bus::republished::{Enclosed, enclose, trailer_subject};
use tp_proto::bus::stats::RepublishStats;
use tp_proto::table::rows_to_fields;
use tp_proto::wire::HEARTBEAT;

use super::stall::{RETRY_TIME, Stall};
use crate::advisory::Advisory;
use crate::authorization::Permissions;
use crate::context::DaemonContext;

/// How much it sends before yielding to other tasks.
const YIELD_BYTES: usize = 64 << 10;

/// Dropping it ends the republishing.
pub(super) struct Republish {
    republisher: Rc<Republisher>,
    _task: JoinSet<()>,
}

struct Republisher {
    context: Rc<DaemonContext>,
    stream: String,
    stats: RefCell<RepublishStats>,
    stall: RefCell<Stall>,
    /// How many messages have been skipped since the last advisory.
    unreported: Cell<u64>,
}

impl Republish {
    /// Begins at the stream's end.
    pub fn start(context: &Rc<DaemonContext>, client: &Client, stream: &str) -> Self {
        let (stats, stall, unreported) = Default::default();
        let republisher = Republisher {
            context: context.clone(),
            stream: stream.to_owned(),
            stats,
            stall,
            unreported,
        };
        let (republisher, mut task) = (Rc::new(republisher), JoinSet::new());
        task.spawn_local(republisher.clone().run(client.clone()));
        Self { republisher, _task: task }
    }

    /// Reports the messages that were skipped since the last call.
    pub fn tick(&self) {
        let Republisher { context, stream, unreported, .. } = &*self.republisher;
        let new = unreported.take();
        if new > 0 {
            report_loss(context, stream, "skipped", Some(new));
        }
    }

    pub fn stats(&self) -> RepublishStats {
        let error = self.republisher.stall.borrow().reason(self.republisher.context.now());
        RepublishStats { error, ..self.republisher.stats.borrow().clone() }
    }
}

impl Republisher {
    async fn run(self: Rc<Self>, client: Client) {
        let mut start = Start::Latest;
        loop {
            self.set_waiting(true);
            let connecting = client.subscriber(&self.stream).start(start).direct(false).connect();
            let outcome = match connecting.await {
                Ok(mut subscriber) => {
                    let outcome = self.send_all(&mut subscriber).await;
                    let resume = Start::Bookmark(subscriber.bookmark());
                    start = if outcome.is_ok() { Start::Latest } else { resume };
                    outcome
                }
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                self.stall.borrow_mut().explain(error, self.context.now());
                sleep(RETRY_TIME).await;
            }
        }
    }

    fn set_waiting(&self, is_waiting: bool) {
        self.stall.borrow_mut().set_waiting(is_waiting, self.context.now());
    }

    /// Returns `Ok` if the log has been replaced, since the new log's past must not be sent.
    async fn send_all(&self, subscriber: &mut Subscriber) -> Result<(), Error> {
        let (subject, mut spent) = (trailer_subject(&self.stream), 0);
        let granted = Permissions::new(&[">".to_owned(), subject.clone()]);
        loop {
            let Ok(step) = timeout(HEARTBEAT, subscriber.next_step()).await else {
                self.set_waiting(!subscriber.is_connected());
                continue;
            };
            let step = step?;
            self.set_waiting(false);
            match step {
                Step::Record(mut before, record) => {
                    for part in rows_to_fields(subscriber.catalog().clone(), record) {
                        spent += self.send(enclose(&subject, before, &part), &granted).await;
                        before.cursor = part.envelope().end().unwrap_or(before.cursor);
                        if spent >= YIELD_BYTES {
                            spent = 0;
                            yield_now().await;
                        }
                    }
                }
                Step::Event(Event::Gap(gap)) => {
                    tracing::warn!(stream = self.stream, "not republished: {gap}");
                    let skipped = gap.last.since(gap.first) + 1;
                    self.stats.borrow_mut().skipped_messages += skipped;
                    self.unreported.update(|it| it + skipped);
                }
                Step::Event(Event::Reset(reset)) => {
                    let reason = reset.reason;
                    tracing::warn!(stream = self.stream, "republishing from the end: {reason}");
                    report_loss(&self.context, &self.stream, "reset", None);
                    return Ok(());
                }
                Step::Event(_) => {}
            }
        }
    }

    /// Returns how many bytes it sent.
    async fn send(&self, enclosed: Enclosed, granted: &Permissions) -> usize {
        let (Enclosed { bus_batches, messages, skipped, advisories }, mut bytes) = (enclosed, 0);
        for batch in bus_batches {
            bytes += batch.bytes().len();
            self.context.until_room(&batch).await;
            match self.context.publish(batch, granted) {
                Ok(mut filled) => self.context.until_drained(&mut filled).await,
                Err(rejection) => {
                    tracing::error!(stream = self.stream, "cannot republish: {rejection:?}");
                }
            }
        }
        self.stats.borrow_mut().messages += messages;
        self.stats.borrow_mut().skipped_messages += skipped;
        // A stream that captures advisories would otherwise raise a new one for each that it stores.
        self.unreported.update(|it| it + skipped - advisories);
        bytes
    }
}

/// Reports a possible loss after a failover. Republishing begins at the stream's end, and the
/// previous node may not have got that far.
pub(super) fn report_takeover(context: &DaemonContext, stream: &str) {
    tracing::warn!(
        stream,
        "republishing may have missed messages: this node has only now taken over"
    );
    report_loss(context, stream, "takeover", None);
}

pub(super) fn report_loss(context: &DaemonContext, stream: &str, cause: &str, lost: Option<u64>) {
    let fields = Fields::new().with("stream", stream).with("cause", cause).with("lost", lost);
    let advisory = Advisory::new(format!("ERROR.SYSTEM.DATALOSS.REPUBLISH.{stream}"), fields);
    context.exchange().advise(&advisory, context.now());
}
