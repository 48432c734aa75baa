//! One program's connection: parcels and requests come in on one half, and its queue goes out on
//! the other.

use std::cell::{OnceCell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Notify, mpsc};
use tokio::task::{unconstrained, yield_now};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tp_net::access::User;
use tp_net::{Connection, FrameReader, FrameWriter, NetError};
use tp_proto::bus::bus_batch::{self, Addressing, BusBatch};
use tp_proto::bus::participant::{self, Participant, Role};
use tp_proto::bus::stats::ClientStats;
use tp_proto::bus::wire::{BusReply, BusRequest};
use tp_proto::bus::{HELLO_NAME, Inbox, Scope};
use tp_proto::frame::FrameKind;
use tp_proto::position::random_id;
use tp_proto::subject::Filter;
use tp_proto::wire::{Code, HEARTBEAT, MAX_REQUEST_BYTES, Refusal, Reply, Request};
use tp_runtime::server::{
    CloseReason, ConnectionSlot, MemoryBudget, read_frame, read_hello, serve_connection,
    unexpected_request,
};

use crate::clients::{Client, FullQueues};
use crate::exchange::Rejection;
use crate::hub::Hub;
use crate::queue::{Next, Queue};
use crate::rights::{Granted, deny};

/// How much a program hands in before other tasks get a turn.
const TURN_BYTES: usize = 64 << 10;

/// A smaller frame than the first waits for no other program's, and one as large as the second
/// waits only for its like.
const SMALL_FRAME_BYTES: usize = 4 << 10;
const LARGE_FRAME_BYTES: usize = 1 << 20;

const LAST_WORDS_BYTES: usize = 1024;

/// How long a stopping daemon goes on sending what is queued.
pub(crate) const DRAIN_TIME: Duration = Duration::from_millis(250);

/// Serves one program.
pub(crate) async fn serve(
    hub: Rc<Hub>,
    socket: TcpStream,
    address: SocketAddr,
    mut pass: ConnectionSlot,
) {
    serve_connection(socket, address, &hub.authenticator, async |it| {
        converse(&hub, it, address, &mut pass).await
    })
    .await;
}

async fn converse(
    hub: &Hub,
    connection: &mut Connection,
    address: SocketAddr,
    pass: &mut ConnectionSlot,
) -> Result<(), CloseReason> {
    let Connection { reader, writer, .. } = connection;
    let (wanted, name, token) = read_hello(reader).await?;
    let user =
        hub.authenticator.sign_in(token.as_ref()).map_err(|error| Code::DENIED.because(error))?;
    if wanted != HELLO_NAME {
        return Err(Code::TRY_AGAIN.because("this port serves the bus, and no stream").into());
    }
    if !user.uses_bus() {
        return Err(deny(&user, "use the bus").into());
    }
    pass.check(Code::BUSY)?;
    pass.admit()?;
    let session = Session::join(hub, user.clone(), name, address)?;
    writer.queue(&Reply::Bus(BusReply::Welcome));

    let has_changed = |now: Result<Arc<User>, _>| {
        now.ok().is_none_or(|now| {
            (&now.name, &now.bus, now.bus_subjects())
                != (&user.name, &user.bus, user.bus_subjects())
        })
    };
    let (mut is_stopping, (answers, mut to_send)) =
        (hub.is_stopping.subscribe(), mpsc::channel(16));
    let mut sending = Box::pin(session.send(writer, &mut to_send));
    let ending = tokio::select! {
        biased;
        () = hub.authenticator.changes(token.as_ref(), has_changed) => {
            Code::TRY_AGAIN.because("this user's permissions have changed").into()
        }
        () = async { drop(is_stopping.wait_for(|&it| it).await) } => {
            let _ = timeout(DRAIN_TIME, &mut sending).await;
            Code::TRY_AGAIN.because("the bus daemon is stopping").into()
        }
        Err(ending) = session.receive(reader, answers) => ending,
        Err(error) = &mut sending => CloseReason::Lost(error),
    };
    drop(sending);
    if matches!(ending, CloseReason::Lost(_)) {
        session.say_last_words();
    }
    writer.abandon_records();
    Err(ending)
}

/// A seat among the clients, which is given up on drop.
struct Session<'a> {
    hub: &'a Hub,
    seat: u32,
    user: Arc<User>,
    may_publish: RefCell<Granted>,
    /// Set once it is a party, to what is said for it if it dies.
    last_words: OnceCell<Option<BusBatch>>,
    inbox: Inbox,
    wake: Rc<Notify>,
}

impl<'a> Session<'a> {
    fn join(
        hub: &'a Hub,
        user: Arc<User>,
        name: String,
        address: SocketAddr,
    ) -> Result<Self, Refusal> {
        let secret = random_id().map_err(|error| Code::TRY_AGAIN.because(error))?;
        let (inbox, wake) = (Inbox { daemon: hub.id, secret, request: 0 }, Rc::new(Notify::new()));
        let (address, signed) =
            (address.to_string(), Some(user.name.clone()).filter(|it| !it.is_empty()));
        let stats = ClientStats { name, address, user: signed, ..ClientStats::default() };
        let client = Client::new(stats, Granted::new(&user.bus_subjects()), inbox, wake.clone());
        let seat = hub.state().clients.join(client);
        let may_publish = Granted::new(&user.bus.publish).into();
        Ok(Self { hub, seat, may_publish, last_words: OnceCell::new(), user, inbox, wake })
    }

    fn client<T: Default>(&self, action: impl FnOnce(&mut Client) -> T) -> T {
        self.hub.state().clients.client(self.seat).map(action).unwrap_or_default()
    }

    fn queue<T: Default>(&self, action: impl FnOnce(&mut Queue) -> T) -> T {
        self.client(|client| action(&mut client.queue))
    }

    /// Ends only with an error.
    async fn receive(
        &self,
        reader: &mut FrameReader,
        answers: mpsc::Sender<BusReply>,
    ) -> Result<(), CloseReason> {
        let (mut spent, own_intake, mut filled) = (0, MemoryBudget::new(0), FullQueues::default());
        loop {
            let header = reader.header().await?;
            let is_bus_batch = header.kind == FrameKind::Batch;
            if is_bus_batch {
                // Waiting before the read leaves the shared intake to other publishers.
                self.hub.until_drained(&mut filled).await;
            }
            let limit = if is_bus_batch { bus_batch::MAX_BYTES } else { MAX_REQUEST_BYTES };
            let intake = match header.length {
                ..SMALL_FRAME_BYTES => &own_intake,
                SMALL_FRAME_BYTES..LARGE_FRAME_BYTES => &self.hub.intake,
                _ => &self.hub.large_intake,
            };
            let (frame, claim) = read_frame(reader, intake, limit, 0).await?;
            spent += frame.body.len();
            if is_bus_batch {
                let bus_batch = BusBatch::from_program(frame.body, self.inbox)
                    .map_err(|error| Code::INVALID.because(error))?;
                self.hub.until_room(&bus_batch).await;
                filled = self.publish(bus_batch)?;
                drop(claim);
            } else {
                let Request::Bus(request) = frame.message()? else {
                    return Err(unexpected_request().into());
                };
                drop((frame, claim));
                if let Some(answer) = self.answer(request) {
                    let _ = answers.send(answer).await;
                }
            }
            if spent >= TURN_BYTES {
                spent = 0;
                yield_now().await;
            }
        }
    }

    fn publish(&self, bus_batch: BusBatch) -> Result<FullQueues, Refusal> {
        let (count, is_request) = (u64::from(bus_batch.count()), bus_batch.reply().is_some());
        let filled =
            self.hub.publish(bus_batch, &self.may_publish.borrow()).map_err(|rejection| {
                match rejection {
                    Rejection::Invalid(error) => Code::INVALID.because(error),
                    Rejection::Denied(subject) => {
                        deny(&self.user, format_args!("publish to {subject:?} on the bus"))
                    }
                }
            })?;
        self.client(|client| {
            client.stats.published += count;
            client.has_asked |= is_request;
        });
        Ok(filled)
    }

    fn answer(&self, request: BusRequest) -> Option<BusReply> {
        let done = match request {
            BusRequest::Flush => {
                return Some(BusReply::Taken(self.client(|it| it.stats.published)));
            }
            BusRequest::Consumed(total) => {
                self.queue(|queue| queue.handle_consumed(total, self.hub.now()));
                return None;
            }
            BusRequest::Join { participant, last_words } => {
                match self.admit(&participant, last_words.as_ref().map(|it| it.as_slice())) {
                    Ok(()) => return Some(BusReply::Joined(self.user.bus.publish.clone())),
                    refused => refused,
                }
            }
            BusRequest::Listen(texts) => parse(&texts).and_then(|filters| self.listen(filters)),
            BusRequest::Unlisten(texts) => {
                parse(&texts).map(|it| self.hub.state().clients.unlisten(self.seat, it))
            }
        };
        Some(BusReply::Done(done.err()))
    }

    fn admit(&self, participant: &Participant, last_words: Option<&[u8]>) -> Result<(), Refusal> {
        participant::check_name(&participant.name).map_err(|error| Code::INVALID.because(error))?;
        if self.last_words.get().is_some()
            || last_words.is_some_and(|it| it.len() > LAST_WORDS_BYTES)
        {
            return Err(unexpected_request());
        }
        if !self.user.bus.allows(participant) {
            let (what, key) = match participant.role {
                Role::Sender | Role::Listener => ("certified name", "names"),
                Role::Member | Role::Monitor => ("group", "groups"),
            };
            let what = format_args!(
                "use the {what} {:?}, which is not in its bus.{key}",
                participant.name
            );
            return Err(deny(&self.user, what));
        }
        // It would confirm the rest of what it is owed without ever seeing it.
        if let Some(filter) =
            self.client(|it| it.too_wide()).filter(|_| participant.role == Role::Listener)
        {
            let what = format_args!(
                "subscribe to all that {filter} matches, as a certified listener must"
            );
            return Err(deny(&self.user, what));
        }
        self.hub.state().clients.admit(self.seat, participant)?;
        if participant.role != Role::Monitor {
            self.may_publish.borrow_mut().extend(&[participant.subject()]);
        }
        let _ = self
            .last_words
            .set(last_words.map(|it| participant.enclose_bytes(Addressing::Plain, &[], 0, it)));
        Ok(())
    }

    fn say_last_words(&self) {
        if let Some(Some(bus_batch)) = self.last_words.get() {
            let _ = self.hub.publish(bus_batch.clone(), &self.may_publish.borrow());
        }
    }

    fn listen(&self, filters: Vec<Filter>) -> Result<(), Refusal> {
        if let Some(filter) =
            self.client(|client| filters.iter().find(|it| !client.granted().meets(it)))
        {
            return Err(deny(
                &self.user,
                format_args!("subscribe on the bus to anything that {filter} matches"),
            ));
        }
        self.hub.state().clients.listen(self.seat, filters)
    }

    /// Ends once there will be no more answers, and the queue is empty.
    async fn send(
        &self,
        writer: &mut FrameWriter,
        answers: &mut mpsc::Receiver<BusReply>,
    ) -> Result<(), NetError> {
        let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // A program that floods the other half must not use up this one's turn.
            unconstrained(writer.flush()).await?;
            if let Ok(answer) = answers.try_recv() {
                writer.queue(&Reply::Bus(answer));
                continue;
            }
            match self.queue(|queue| queue.next(self.hub.now())) {
                Some(Next::Loss(loss)) => writer.queue(&Reply::Bus(BusReply::Loss(loss))),
                Some(Next::BusBatches(bus_batches)) => {
                    writer.queue_records(bus_batches);
                    self.deliver(writer).await?;
                }
                None => tokio::select! {
                    biased;
                    () = self.wake.notified() => {}
                    answer = answers.recv() => match answer {
                        Some(answer) => writer.queue(&Reply::Bus(answer)),
                        None => return Ok(()),
                    },
                    _ = heartbeats.tick() => writer.queue(&Reply::Heartbeat(None)),
                },
            }
        }
    }

    /// Sends the parcels that were just queued, unless any of them is dropped first.
    async fn deliver(&self, writer: &mut FrameWriter) -> Result<(), NetError> {
        while writer.queued_bytes() > 0 {
            let before = writer.queued_bytes();
            let is_dropped = async {
                while self.queue(|queue| queue.is_in_flight()) {
                    self.wake.notified().await;
                }
            };
            tokio::select! {
                biased;
                () = is_dropped => {
                    writer.abandon_records();
                    return Ok(());
                }
                written = unconstrained(writer.advance()) => written?,
            }
            let written = before - writer.queued_bytes();
            self.queue(|queue| queue.handle_progress(written, self.hub.now()));
        }
        let delivered = self.queue(|queue| queue.handle_written(self.hub.now()));
        self.hub.drained.notify_waiters();
        self.hub.state().clients.totals.delivered += delivered;
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.hub.state().clients.leave(self.seat);
    }
}

fn parse(texts: &[String]) -> Result<Vec<Filter>, Refusal> {
    texts
        .iter()
        .map(|text| Scope::listen_to(text).map_err(|error| Code::INVALID.because(error)))
        .collect()
}
