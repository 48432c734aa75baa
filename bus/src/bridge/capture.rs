//! Recording bus subjects in one stream.
//!
//! A capture has a seat among the clients as a program does, so publishers wait for it only while it
//! is brisk. Its queue and its publisher's buffer are all that it has to outlast an absent worker with.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::sync::{Notify, oneshot};
use tokio::task::yield_now;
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

use super::hold_up::{HoldUp, RETRY_TIME};
use super::losses::{Cause, Losses};
use crate::clients;
use crate::drain_rate::CAPTURE_LIMIT;
use crate::hub::Hub;
use crate::queue::{Next, Queue};
use crate::rights::Granted;

/// How long one that has ended goes on storing what it holds.
const PARTING_TIME: Duration = Duration::from_secs(2);

/// Dropping it ends the capture.
pub(super) struct Capture {
    shared: Rc<Shared>,
    filters: Vec<Filter>,
    _is_wanted: oneshot::Sender<()>,
}

pub(super) struct Task {
    shared: Rc<Shared>,
    is_wanted: oneshot::Receiver<()>,
}

struct Shared {
    hub: Rc<Hub>,
    stream: String,
    seat: u32,
    wake: Rc<Notify>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    publisher: Option<Rc<Publisher>>,
    /// How many messages it has taken from its queue, and how many of those have had an outcome
    /// other than the present publisher's acknowledgement.
    taken: u64,
    settled: u64,
    /// What earlier publishers have stored.
    stored: u64,
    /// The acknowledgements at the last tick.
    seen: u64,
    is_ending: bool,
    losses: Losses,
    hold_up: HoldUp,
}

impl State {
    fn totals(&self) -> Totals {
        self.publisher.as_ref().map(|it| it.totals()).unwrap_or_default()
    }

    /// Gives up on the present publisher, and on all that it has not had acknowledged.
    fn abandon(&mut self) {
        let Totals { published, acknowledged, .. } = self.totals();
        (self.publisher, self.stored) = (None, self.stored + acknowledged);
        self.settled += published;
        self.losses.add(Cause::Stream, Some(published - acknowledged));
    }
}

impl Capture {
    /// It has no filters yet.
    pub fn new(hub: Rc<Hub>, stream: &str) -> Result<(Self, Task)> {
        let (name, address) = (format!("capture into {stream}"), "-".to_owned());
        let stats = ClientStats { name, address, ..ClientStats::default() };
        let inbox = Inbox { daemon: hub.id, secret: random_id()?, request: 0 };
        let (granted, wake) =
            (Granted::new(&User::anyone().bus.subscribe), Rc::<Notify>::default());
        let mut client = clients::Client::new(stats, granted, inbox, wake.clone());
        (client.is_capture, client.queue) = (true, Queue::with_time_limit(CAPTURE_LIMIT));
        let seat = hub.state().clients.join(client);
        let (stream, state) = (stream.to_owned(), RefCell::default());
        let shared = Rc::new(Shared { hub, stream, seat, wake, state });
        let (_is_wanted, is_wanted) = oneshot::channel();
        let task = Task { shared: shared.clone(), is_wanted };
        Ok((Self { shared, filters: Vec::new(), _is_wanted }, task))
    }

    /// Misses nothing that both the old filters and the new ones match.
    pub fn set_filters(&mut self, texts: &[String]) -> Result<()> {
        let filters = texts.iter().map(|it| it.parse()).collect::<Result<Vec<Filter>, _>>()?;
        if filters != self.filters {
            let clients = &mut self.shared.hub.state().clients;
            clients.unlisten(self.shared.seat, std::mem::replace(&mut self.filters, filters));
            clients.listen(self.shared.seat, self.filters.clone())?;
        }
        Ok(())
    }

    pub fn lose(&self, cause: Cause, count: Option<u64>) {
        self.shared.lose(cause, count);
    }

    pub fn tick(&self) {
        // Its task may be waiting for the stream, while its queue overflows.
        let Shared { hub, seat, .. } = &*self.shared;
        while let Some(loss) = hub.state().clients.client(*seat).and_then(|it| it.queue.next_loss())
        {
            self.shared.count(&loss);
        }
        let state = &mut *self.shared.state.borrow_mut();
        let Totals { published, acknowledged, .. } = state.totals();
        let is_stuck = published > acknowledged && acknowledged == state.seen;
        state.hold_up.set_waiting(is_stuck || state.publisher.is_none(), self.shared.hub.now());
        state.seen = acknowledged;
        self.shared.tell(state);
    }

    pub fn stats(&self) -> CaptureStats {
        let state = self.shared.state.borrow();
        CaptureStats {
            messages: state.stored + state.totals().acknowledged,
            losses: state.losses.places,
            lost_messages: state.losses.messages,
            error: state.hold_up.reason(self.shared.hub.now()),
        }
    }
}

impl Task {
    pub async fn run(self, client: Client) {
        let Self { shared, is_wanted } = self;
        let out_of_time = async {
            let _ = is_wanted.await;
            shared.hub.state().clients.deafen(shared.seat);
            shared.state.borrow_mut().is_ending = true;
            shared.wake.notify_one();
            sleep(PARTING_TIME).await;
        };
        tokio::select! {
            () = shared.store_all(&client) => {}
            () = out_of_time => {}
        }
        while shared.take().is_some() {}
        shared.hub.state().clients.leave(shared.seat);
        let state = &mut *shared.state.borrow_mut();
        state.abandon();
        state.losses.add(Cause::Stream, Some(state.taken - state.settled));
        shared.tell(state);
    }
}

impl Shared {
    fn lose(&self, cause: Cause, count: Option<u64>) {
        self.state.borrow_mut().losses.add(cause, count);
    }

    fn count(&self, loss: &Loss) {
        self.lose(if loss.is_slow { Cause::Overflow } else { Cause::Network }, loss.count);
    }

    fn tell(&self, state: &mut State) {
        for advisory in state.losses.tell(&self.stream) {
            self.hub.state().advise(&advisory, self.hub.now());
        }
    }

    /// The next parcels in its queue. It counts any loss that lies before them.
    fn take(&self) -> Option<Vec<Bytes>> {
        let mut hub = self.hub.state();
        let queue = &mut hub.clients.client(self.seat)?.queue;
        loop {
            match queue.next(self.hub.now())? {
                Next::Loss(loss) => self.count(&loss),
                Next::BusBatches(bus_batches) => {
                    let (count, now) = (queue.confirm(), self.hub.now());
                    queue.handle_progress(bus_batches.iter().map(Bytes::len).sum(), now);
                    queue.handle_consumed(queue.delivered, now);
                    self.hub.drained.notify_waiters();
                    self.state.borrow_mut().taken += count;
                    hub.clients.totals.delivered += count;
                    return Some(bus_batches);
                }
            }
        }
    }

    /// Ends once the capture has, and all that it took is stored.
    async fn store_all(&self, client: &Client) {
        let (mut publisher, mut decoder) = (self.connect(client).await, BatchDecoder::default());
        loop {
            let Some(bus_batches) = self.take() else {
                if self.state.borrow().is_ending {
                    let _ = publisher.close().await;
                    return;
                }
                // With nothing more to publish, only this would tell of a failure.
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
            for bus_batch in
                bus_batches.into_iter().flat_map(|mut it| BusBatch::split_from(&mut it))
            {
                decoder.restart();
                while let Ok(Some(slot)) = decoder.next(bus_batch.batch()) {
                    while let Err(error) =
                        self.store(&publisher, slot.entry(bus_batch.batch())).await
                    {
                        publisher = self.recover(publisher, &error, client).await;
                    }
                }
            }
            yield_now().await;
        }
    }

    /// After an error, the message is still to be stored.
    async fn store(&self, publisher: &Publisher, entry: Entry<'_>) -> Result<(), PublishError> {
        // The parcel has been validated, so both are UTF-8.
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
            other => other,
        }
    }

    async fn recover(
        &self,
        publisher: Rc<Publisher>,
        error: &PublishError,
        client: &Client,
    ) -> Rc<Publisher> {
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
                    state.hold_up.set_waiting(false, self.hub.now());
                    return state.publisher.insert(publisher.into()).clone();
                }
                Err(error) => self.state.borrow_mut().hold_up.explain(error, self.hub.now()),
            }
            sleep(RETRY_TIME).await;
        }
    }
}
