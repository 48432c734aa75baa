//! Sending one stream's durable records on the bus, at the pace of its receivers.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::task::{JoinSet, yield_now};
use tokio::time::{sleep, timeout};
use tp_client::records::Step;
use tp_client::{Client, Error, Event, Start, Subscriber};
use tp_proto::bus::republished::{Enclosed, enclose, trailer_subject};
use tp_proto::bus::stats::RepublishStats;
use tp_proto::wire::HEARTBEAT;

use super::hold_up::{HoldUp, RETRY_TIME};
use crate::advisory::Advisory;
use crate::hub::Hub;
use crate::rights::Granted;

/// How much it sends before other tasks get a turn.
const TURN_BYTES: usize = 64 << 10;

/// Dropping it ends the republishing.
pub(super) struct Republish {
    shared: Rc<Shared>,
    _task: JoinSet<()>,
}

struct Shared {
    hub: Rc<Hub>,
    stream: String,
    stats: RefCell<RepublishStats>,
    hold_up: RefCell<HoldUp>,
}

impl Republish {
    /// Begins at the stream's end.
    pub fn start(hub: &Rc<Hub>, client: &Client, stream: &str) -> Self {
        let (stats, hold_up) = Default::default();
        let shared = Shared { hub: hub.clone(), stream: stream.to_owned(), stats, hold_up };
        let (shared, mut task) = (Rc::new(shared), JoinSet::new());
        task.spawn_local(shared.clone().run(client.clone()));
        Self { shared, _task: task }
    }

    pub fn stats(&self) -> RepublishStats {
        let error = self.shared.hold_up.borrow().reason(self.shared.hub.now());
        RepublishStats { error, ..self.shared.stats.borrow().clone() }
    }
}

impl Shared {
    async fn run(self: Rc<Self>, client: Client) {
        let mut start = Start::Latest;
        loop {
            self.set_waiting(true);
            let connecting = client.subscriber(&self.stream).start(start).direct(false).connect();
            let outcome = match connecting.await {
                Ok(mut subscriber) => {
                    let outcome = self.send_all(&mut subscriber).await;
                    start = outcome
                        .as_ref()
                        .map_or(Start::Bookmark(subscriber.bookmark()), |()| Start::Latest);
                    outcome
                }
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                self.hold_up.borrow_mut().explain(error, self.hub.now());
                sleep(RETRY_TIME).await;
            }
        }
    }

    fn set_waiting(&self, is_waiting: bool) {
        self.hold_up.borrow_mut().set_waiting(is_waiting, self.hub.now());
    }

    /// Ends without an error if the log has been replaced. Its past is then no news to send.
    async fn send_all(&self, subscriber: &mut Subscriber) -> Result<(), Error> {
        let (subject, mut spent) = (trailer_subject(&self.stream), 0);
        let granted = Granted::new(&[">".to_owned(), subject.clone()]);
        loop {
            let Ok(step) = timeout(HEARTBEAT, subscriber.next_step()).await else {
                self.set_waiting(!subscriber.is_connected());
                continue;
            };
            let step = step?;
            self.set_waiting(false);
            let Enclosed { bus_batches, messages, skipped } = match step {
                Step::Record(before, record) => enclose(&subject, before, &record),
                Step::Event(Event::Gap(gap)) => {
                    tracing::warn!(stream = self.stream, "not republished: {gap}");
                    Enclosed { skipped: gap.last.since(gap.first) + 1, ..Enclosed::default() }
                }
                Step::Event(Event::Reset(reset)) => {
                    let reason = reset.reason;
                    tracing::warn!(stream = self.stream, "republishing from the end: {reason}");
                    return Ok(());
                }
                Step::Event(_) => continue,
            };
            for bus_batch in bus_batches {
                spent += bus_batch.bytes().len();
                self.hub.until_room(&bus_batch).await;
                match self.hub.publish(bus_batch, &granted) {
                    Ok(mut filled) => self.hub.until_drained(&mut filled).await,
                    Err(rejection) => {
                        tracing::error!(stream = self.stream, "cannot republish: {rejection:?}");
                    }
                }
            }
            self.stats.borrow_mut().messages += messages;
            self.stats.borrow_mut().skipped_messages += skipped;
            if spent >= TURN_BYTES {
                spent = 0;
                yield_now().await;
            }
        }
    }
}

/// It begins at the stream's end, and the last node may not have got that far.
pub(super) fn tell_of_takeover(hub: &Hub, stream: &str) {
    tracing::warn!(
        stream,
        "republishing may have missed messages: this node has only now taken over"
    );
    let fields = tp_client::Fields::new()
        .with("stream", stream)
        .with("cause", "takeover")
        .with("lost", None::<u64>);
    let advisory = Advisory::new(format!("ERROR.SYSTEM.DATALOSS.REPUBLISH.{stream}"), fields);
    hub.state().advise(&advisory, hub.now());
}
