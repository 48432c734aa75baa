//! Captures the bus messages that match some filters into one stream.
//!
//! A capture is an entry among the clients, as a program is, so publishers wait for it only while
//! it is brisk. While the stream's worker is down, messages wait only in its queue and its
//! publisher's buffer.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;
use tp_client::{Client, ErrorKind, Header, Payload, PublishError, Publisher, Totals};
use tp_net::access::User;
use tp_proto::batch::{BatchDecoder, Entry};
use tp_proto::bus::Inbox;
use tp_proto::bus::bus_batch::BusBatch;
use tp_proto::bus::stats::{CaptureStats, ClientStats};
use tp_proto::bus::wire::Loss;
use tp_proto::position::random_id;
use tp_proto::subject::Filter;

use super::losses::{Cause, Losses};
use super::stall::{RETRY_TIME, Stall};
use crate::authorization::Permissions;
use crate::clients::{self, CAPTURE_LIMIT, NextFrame, Queue};
use crate::context::DaemonContext;

/// How long a capture that has been ended goes on storing what it holds.
const DRAIN_TIME: Duration = Duration::from_secs(2);

/// Dropping it ends the capture.
pub(super) struct Capture {
    recorder: Rc<Recorder>,
    filters: Vec<Filter>,
    _is_wanted: oneshot::Sender<()>,
}

struct Recorder {
    context: Rc<DaemonContext>,
    stream: String,
    id: u32,
    wake: Rc<Notify>,
    state: RefCell<Progress>,
}

#[derive(Default)]
struct Progress {
    publisher: Option<Rc<Publisher>>,
    /// How many messages it has taken from its queue, and how many of those have had an outcome
    /// other than the present publisher's acknowledgement.
    taken: u64,
    settled: u64,
    /// What earlier publishers have stored.
    stored: u64,
    /// The acknowledgements at the last tick.
    seen: u64,
    /// How many of the misfits that the present publisher has dropped are counted as losses.
    dropped: u64,
    is_ending: bool,
    losses: Losses,
    stall: Stall,
}

impl Progress {
    fn totals(&self) -> Totals {
        self.publisher.as_ref().map(|it| it.totals()).unwrap_or_default()
    }

    /// Counts any misfits that the publisher has dropped. Returns how many messages it still holds.
    fn count_dropped(&mut self) -> u64 {
        let Totals { published, acknowledged, dropped, .. } = self.totals();
        self.losses.add(Cause::Misfit, Some(dropped - self.dropped));
        self.dropped = dropped;
        published - acknowledged - dropped
    }

    /// Gives up on the present publisher, and on all that it has not had acknowledged.
    fn abandon(&mut self) {
        let (held, Totals { published, acknowledged, .. }) = (self.count_dropped(), self.totals());
        (self.publisher, self.stored, self.dropped) = (None, self.stored + acknowledged, 0);
        self.settled += published;
        self.losses.add(Cause::Stream, Some(held));
    }
}

impl Capture {
    /// Spawns a capture that has no filters yet.
    pub fn start(
        context: Rc<DaemonContext>,
        stream: &str,
        node: Client,
        tasks: &mut JoinSet<()>,
    ) -> Result<Self> {
        let (name, address) = (format!("capture into {stream}"), "-".to_owned());
        let stats = ClientStats { name, address, ..ClientStats::default() };
        let inbox = Inbox { daemon: context.id, secret: random_id()?, request: 0 };
        let (granted, wake) =
            (Permissions::new(&User::anyone().bus.subscribe), Rc::<Notify>::default());
        let mut client = clients::Client::new(stats, granted, inbox, wake.clone());
        (client.is_capture, client.queue) = (true, Queue::with_time_limit(CAPTURE_LIMIT));
        let id = context.exchange().clients.join(client);
        let (stream, state) = (stream.to_owned(), RefCell::default());
        let recorder = Rc::new(Recorder { context, stream, id, wake, state });
        let (_is_wanted, is_wanted) = oneshot::channel();
        tasks.spawn_local(recorder.clone().run(node, is_wanted));
        Ok(Self { recorder, filters: Vec::new(), _is_wanted })
    }

    /// Misses nothing that both the old filters and the new ones match.
    pub fn set_filters(&mut self, texts: &[String]) -> Result<()> {
        let filters = texts.iter().map(|it| it.parse()).collect::<Result<Vec<Filter>, _>>()?;
        if filters != self.filters {
            let clients = &mut self.recorder.context.exchange().clients;
            clients.unsubscribe(self.recorder.id, std::mem::replace(&mut self.filters, filters));
            clients.subscribe(self.recorder.id, self.filters.clone())?;
        }
        Ok(())
    }

    pub fn lose(&self, cause: Cause, count: Option<u64>) {
        self.recorder.lose(cause, count);
    }

    pub fn tick(&self) {
        // Its task may be waiting for the stream, while its queue overflows.
        let Recorder { context, id, .. } = &*self.recorder;
        let next_loss = || context.exchange().clients.client(*id)?.queue.next_loss();
        while let Some(loss) = next_loss() {
            self.recorder.count(&loss);
        }
        let state = &mut *self.recorder.state.borrow_mut();
        let acknowledged = state.totals().acknowledged;
        let is_stuck = state.count_dropped() > 0 && acknowledged == state.seen;
        state.stall.set_waiting(is_stuck || state.publisher.is_none(), self.recorder.context.now());
        state.seen = acknowledged;
        self.recorder.report(state);
    }

    pub fn stats(&self) -> CaptureStats {
        let state = self.recorder.state.borrow();
        CaptureStats {
            messages: state.stored + state.totals().acknowledged,
            losses: state.losses.places,
            lost_messages: state.losses.messages,
            error: state.stall.reason(self.recorder.context.now()),
        }
    }
}

impl Recorder {
    async fn run(self: Rc<Self>, client: Client, is_wanted: oneshot::Receiver<()>) {
        let out_of_time = async {
            let _ = is_wanted.await;
            self.context.exchange().clients.unsubscribe_all(self.id);
            self.state.borrow_mut().is_ending = true;
            self.wake.notify_one();
            sleep(DRAIN_TIME).await;
        };
        tokio::select! {
            () = self.store_all(&client) => {}
            () = out_of_time => {}
        }
        while self.take().is_some() {}
        self.context.exchange().clients.leave(self.id);
        let state = &mut *self.state.borrow_mut();
        state.abandon();
        state.losses.add(Cause::Stream, Some(state.taken - state.settled));
        self.report(state);
    }

    fn lose(&self, cause: Cause, count: Option<u64>) {
        self.state.borrow_mut().losses.add(cause, count);
    }

    fn count(&self, loss: &Loss) {
        let cause = match loss {
            Loss { is_slow: true, .. } => Cause::Overflow,
            Loss { is_unconverted: true, .. } => Cause::Unconverted,
            _ => Cause::Network,
        };
        self.lose(cause, loss.count);
    }

    fn report(&self, state: &mut Progress) {
        for advisory in state.losses.report(&self.stream) {
            self.context.exchange().advise(&advisory, self.context.now());
        }
    }

    /// The next batches in its queue. It counts any loss that lies before them.
    fn take(&self) -> Option<Vec<Bytes>> {
        let mut exchange = self.context.exchange();
        let queue = &mut exchange.clients.client(self.id)?.queue;
        loop {
            match queue.next(self.context.now())? {
                NextFrame::Loss(loss) => self.count(&loss),
                NextFrame::BusBatches(batches) => {
                    let (count, now) = (queue.confirm(), self.context.now());
                    queue.handle_progress(batches.iter().map(Bytes::len).sum(), now);
                    queue.handle_consumed(queue.delivered, now);
                    self.context.drained.notify_waiters();
                    self.state.borrow_mut().taken += count;
                    exchange.clients.totals.delivered += count;
                    return Some(batches);
                }
            }
        }
    }

    /// Ends once the capture has, and all that it took is stored.
    async fn store_all(&self, client: &Client) {
        let (mut publisher, mut decoder) = (self.connect(client).await, BatchDecoder::default());
        loop {
            let Some(batches) = self.take() else {
                if self.state.borrow().is_ending {
                    let _ = publisher.close().await;
                    return;
                }
                // With nothing more to publish, only a flush would reveal a failure.
                let failed = async {
                    match publisher.flush().await {
                        Ok(_) => std::future::pending().await,
                        Err(error) => error,
                    }
                };
                tokio::select! {
                    biased;
                    () = self.wake.notified() => {}
                    error = failed => publisher = self.recover(publisher.clone(), &error, client).await,
                }
                continue;
            };
            for batch in batches.into_iter().flat_map(|mut it| BusBatch::split_from(&mut it)) {
                decoder.restart();
                while let Ok(Some(slot)) = decoder.next(batch.batch()) {
                    while let Err(error) = self.store(&publisher, slot.entry(batch.batch())).await {
                        publisher = self.recover(publisher, &error, client).await;
                    }
                }
            }
            yield_now().await;
        }
    }

    /// After an error, the message is still to be stored.
    async fn store(&self, publisher: &Publisher, entry: Entry<'_>) -> Result<(), PublishError> {
        // The batch has been validated, so both are UTF-8.
        let [topic, origin] =
            [entry.topic, entry.origin].map(|it| str::from_utf8(it).unwrap_or_default());
        let header = Header::new().origin(origin).id(entry.id).time(entry.time);
        let payload = Payload::encoded(entry.encoding, entry.payload);
        match publisher.publish_with(topic, payload, header).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                self.state.borrow_mut().settled += 1;
                self.lose(Cause::TooLarge, Some(1));
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::Invalid => {
                let state = &mut *self.state.borrow_mut();
                state.settled += 1;
                state.losses.add(Cause::Misfit, Some(1));
                state.losses.misfit.get_or_insert_with(|| error.cause().to_string());
                Ok(())
            }
            other => other,
        }
    }

    async fn recover(
        &self,
        publisher: Rc<Publisher>,
        error: &PublishError,
        client: &Client,
    ) -> Rc<Publisher> {
        if error.kind() == ErrorKind::Dropped {
            return publisher;
        }
        tracing::warn!(stream = self.stream, "capture was interrupted: {}", error.cause());
        if error.kind() == ErrorKind::LogReplaced {
            self.lose(Cause::Stream, None);
            return publisher;
        }
        self.state.borrow_mut().abandon();
        sleep(RETRY_TIME).await;
        self.connect(client).await
    }

    async fn connect(&self, client: &Client) -> Rc<Publisher> {
        loop {
            match client.publisher(&self.stream).connect().await {
                Ok(publisher) => {
                    let state = &mut *self.state.borrow_mut();
                    state.stall.set_waiting(false, self.context.now());
                    return state.publisher.insert(publisher.into()).clone();
                }
                Err(error) => self.state.borrow_mut().stall.explain(error, self.context.now()),
            }
            sleep(RETRY_TIME).await;
        }
    }
}
