//! Serves one program's connection: signs it in, reads its batches and requests, and writes out
//! its subscriber queue.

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
use tp_proto::bus::wire::{BusReply, BusRequest, QUEUES_VERSION};
use tp_proto::bus::{HELLO_NAME, Inbox, Scope};
use tp_proto::frame::FrameKind;
use tp_proto::position::random_id;
use tp_proto::subject::Filter;
use tp_proto::wire::{Code, HEARTBEAT, MAX_REQUEST_BYTES, Refusal, Reply, Request};
use tp_runtime::server::{
    CloseReason, ConnectionSlot, MemoryBudget, read_frame, read_hello, serve_connection,
    unexpected_request,
};

use crate::authorization::{Permissions, deny};
use crate::clients::{Client, FullQueues, NextFrame, Queue};
use crate::context::{DaemonContext, SMALL_FRAME_BYTES};
use crate::exchange::{Exchange, Rejection};

/// How much is read from a program before yielding to other tasks.
const YIELD_BYTES: usize = 64 << 10;

const LAST_WORDS_BYTES: usize = 1024;

/// How long a stopping daemon goes on sending what is queued.
pub(crate) const DRAIN_TIME: Duration = Duration::from_millis(250);

pub(crate) async fn serve(
    context: Rc<DaemonContext>,
    socket: TcpStream,
    address: SocketAddr,
    mut slot: ConnectionSlot,
) {
    let run = async |it: &mut Connection| run_session(&context, it, address, &mut slot).await;
    serve_connection(socket, address, &context.authenticator, run).await;
}

async fn run_session(
    context: &DaemonContext,
    connection: &mut Connection,
    address: SocketAddr,
    slot: &mut ConnectionSlot,
) -> Result<(), CloseReason> {
    let (wanted, name, token) = read_hello(connection, Some(&context.local)).await?;
    let Connection { reader, writer, version, is_local, .. } = connection;
    let user = context.authenticator.sign_in(token.as_ref());
    let user = user.map_err(|error| Code::DENIED.because(error))?;
    if wanted != HELLO_NAME {
        return Err(Code::TRY_AGAIN.because("this port serves the bus, and no stream").into());
    }
    if !user.uses_bus() {
        return Err(deny(&user, "use the bus").into());
    }
    slot.check(Code::BUSY)?;
    slot.admit()?;
    let session = Session::join(context, user.clone(), name, address)?;
    session.client(|it| it.stats.shared_memory = *is_local);
    writer.queue(&Reply::Bus(BusReply::Welcome));

    let has_changed = |now: Result<Arc<User>, _>| {
        now.ok().is_none_or(|now| {
            (&now.name, &now.bus, now.bus_subjects())
                != (&user.name, &user.bus, user.bus_subjects())
        })
    };
    let (mut is_stopping, (replies, mut to_send)) =
        (context.is_stopping.subscribe(), mpsc::channel(16));
    let mut sending = Box::pin(session.send(writer, &mut to_send));
    let reason = tokio::select! {
        biased;
        () = context.authenticator.changes(token.as_ref(), has_changed) => {
            Code::TRY_AGAIN.because("this user's permissions have changed").into()
        }
        () = async { drop(is_stopping.wait_for(|&it| it).await) } => {
            let _ = timeout(DRAIN_TIME, &mut sending).await;
            Code::TRY_AGAIN.because("the bus daemon is stopping").into()
        }
        Err(reason) = session.receive(reader, *version, replies) => reason,
        Err(error) = &mut sending => CloseReason::Lost(error),
    };
    drop(sending);
    if let (CloseReason::Lost(_), Some(Some(batch))) = (&reason, session.last_will.get()) {
        let _ = context.publish(batch.clone(), &session.may_publish.borrow());
    }
    writer.abandon_records();
    Err(reason)
}

/// A program's entry among the clients, which is removed on drop.
struct Session<'a> {
    context: &'a DaemonContext,
    /// Its client id.
    id: u32,
    user: Arc<User>,
    may_publish: RefCell<Permissions>,
    /// Set when it joins as a participant, to the batch to publish if its connection dies.
    last_will: OnceCell<Option<BusBatch>>,
    inbox: Inbox,
    wake: Rc<Notify>,
}

impl<'a> Session<'a> {
    fn join(
        context: &'a DaemonContext,
        user: Arc<User>,
        name: String,
        address: SocketAddr,
    ) -> Result<Self, Refusal> {
        let secret = random_id().map_err(|error| Code::TRY_AGAIN.because(error))?;
        let (inbox, wake) =
            (Inbox { daemon: context.id, secret, request: 0 }, Rc::new(Notify::new()));
        let (address, signed) =
            (address.to_string(), Some(user.name.clone()).filter(|it| !it.is_empty()));
        let stats = ClientStats { name, address, user: signed, ..ClientStats::default() };
        let client =
            Client::new(stats, Permissions::new(&user.bus_subjects()), inbox, wake.clone());
        let id = context.exchange().clients.join(client);
        let may_publish = Permissions::new(&user.bus.publish).into();
        Ok(Self { context, id, may_publish, last_will: OnceCell::new(), user, inbox, wake })
    }

    fn client<T: Default>(&self, action: impl FnOnce(&mut Client) -> T) -> T {
        self.context.exchange().clients.client(self.id).map(action).unwrap_or_default()
    }

    fn queue<T: Default>(&self, action: impl FnOnce(&mut Queue) -> T) -> T {
        self.client(|client| action(&mut client.queue))
    }

    /// Ends only with an error.
    async fn receive(
        &self,
        reader: &mut FrameReader,
        version: u16,
        replies: mpsc::Sender<BusReply>,
    ) -> Result<(), CloseReason> {
        let (mut spent, own_budget, mut filled) = (0, MemoryBudget::new(0), FullQueues::default());
        loop {
            let header = reader.header().await?;
            let is_batch = header.kind == FrameKind::Batch;
            if is_batch {
                // Waiting before the read leaves the shared memory budget to other publishers.
                self.context.until_drained(&mut filled).await;
            }
            let limit = if is_batch { bus_batch::MAX_BYTES } else { MAX_REQUEST_BYTES };
            let frame_budget = match header.length {
                ..SMALL_FRAME_BYTES => &own_budget,
                length => self.context.frame_budget_for(length),
            };
            let (frame, reservation) = read_frame(reader, frame_budget, limit, 0).await?;
            spent += frame.body.len();
            if is_batch {
                let batch = BusBatch::from_program(frame.body, self.inbox)
                    .map_err(|error| Code::INVALID.because(error))?;
                self.context.until_room(&batch).await;
                let unanswerable;
                (filled, unanswerable) = self.publish(batch)?;
                drop(reservation);
                if let Some(request) = unanswerable.filter(|_| version >= QUEUES_VERSION) {
                    let _ = replies.send(BusReply::NoResponders(request)).await;
                }
            } else {
                let Request::Bus(request) = frame.message()? else {
                    return Err(unexpected_request().into());
                };
                drop((frame, reservation));
                let reply = self.handle_request(request);
                self.context.exchange().settle(self.context.now());
                if let Some(reply) = reply {
                    let _ = replies.send(reply).await;
                }
            }
            if spent >= YIELD_BYTES {
                spent = 0;
                yield_now().await;
            }
        }
    }

    /// Also returns the number of the program's request, if it is one that nobody can answer.
    fn publish(&self, batch: BusBatch) -> Result<(FullQueues, Option<u64>), Refusal> {
        let (count, is_participant) = (u64::from(batch.count()), self.last_will.get().is_some());
        let own = batch.reply().filter(|it| Inbox { request: 0, ..*it } == self.inbox);
        // Participants know each other by their inboxes.
        if is_participant && own != batch.reply() {
            return Err(unexpected_request());
        }
        let (published, filled) =
            self.context.fill(|it, now| it.publish(batch, &self.may_publish.borrow(), now));
        let may_be_answered = published.map_err(|rejection| match rejection {
            Rejection::Invalid(error) => Code::INVALID.because(error),
            Rejection::Denied(it) => deny(&self.user, format_args!("publish to {it:?} on the bus")),
        })?;
        self.client(|client| {
            client.stats.published += count;
            client.has_sent_request |= own.is_some();
        });
        let unanswerable = own.filter(|_| !may_be_answered && !is_participant);
        Ok((filled, unanswerable.map(|it| it.request)))
    }

    fn handle_request(&self, request: BusRequest) -> Option<BusReply> {
        let done = match request {
            BusRequest::Flush => {
                return Some(BusReply::Taken(self.client(|it| it.stats.published)));
            }
            BusRequest::Consumed(total) => {
                self.queue(|queue| queue.handle_consumed(total, self.context.now()));
                return None;
            }
            BusRequest::Join { participant, last_will } => {
                match self.admit(&participant, last_will.as_ref().map(|it| it.as_slice())) {
                    Ok(()) => return Some(BusReply::Joined(self.user.bus.publish.clone())),
                    refused => refused,
                }
            }
            BusRequest::OpenInbox => {
                self.client(|it| it.has_open_inbox = true);
                return Some(BusReply::Inbox(self.inbox.to_string()));
            }
            BusRequest::JoinQueue(name) => self.join_queue(name),
            BusRequest::Listen(texts) => parse(&texts).and_then(|filters| self.subscribe(filters)),
            BusRequest::Unlisten(texts) => {
                parse(&texts).map(|it| self.context.exchange().clients.unsubscribe(self.id, it))
            }
        };
        Some(BusReply::Done(done.err()))
    }

    fn join_queue(&self, name: String) -> Result<(), Refusal> {
        let member =
            Participant::new(Role::Member, &name).map_err(|it| Code::INVALID.because(it))?;
        if !self.user.bus.allows(&member) {
            let what = format_args!("join the queue {name:?}, which is not in its bus.groups");
            return Err(deny(&self.user, what));
        }
        self.context.exchange().join_queue(&name, self.id)
    }

    fn admit(&self, participant: &Participant, last_will: Option<&[u8]>) -> Result<(), Refusal> {
        let (name, role) = (&participant.name, participant.role);
        participant::check_name(name).map_err(|error| Code::INVALID.because(error))?;
        if self.last_will.get().is_some()
            || self.client(|it| it.queue_role.is_some())
            || last_will.is_some_and(|it| it.len() > LAST_WORDS_BYTES)
        {
            return Err(unexpected_request());
        }
        if !self.user.bus.allows(participant) {
            let (what, key) = match role {
                Role::Sender | Role::Listener => ("certified name", "names"),
                Role::Member | Role::Monitor => ("group", "groups"),
            };
            let what = format_args!("use the {what} {name:?}, which is not in its bus.{key}");
            return Err(deny(&self.user, what));
        }
        // A certified listener would confirm, unseen, the messages outside its grant.
        if let Some(filter) = self.client(|it| it.too_wide()).filter(|_| role == Role::Listener) {
            let what =
                format!("subscribe to all that {filter} matches, as a certified listener must");
            return Err(deny(&self.user, what));
        }
        self.context.exchange().clients.admit(self.id, participant)?;
        if role != Role::Monitor {
            self.may_publish.borrow_mut().extend(&[participant.subject()]);
        }
        let enclose = |it| participant.enclose_bytes(Addressing::Plain, &[], 0, it);
        let _ = self.last_will.set(last_will.map(enclose));
        Ok(())
    }

    fn subscribe(&self, filters: Vec<Filter>) -> Result<(), Refusal> {
        let denied = self.client(|it| filters.iter().find(|one| !it.granted.overlaps_filter(one)));
        if let Some(filter) = denied {
            let what = format_args!("subscribe on the bus to anything that {filter} matches");
            return Err(deny(&self.user, what));
        }
        let Exchange { queues, clients, .. } = &mut *self.context.exchange();
        queues.check_filters(self.id, &filters, clients)?;
        clients.subscribe(self.id, filters)
    }

    /// Writes replies and queued batches, until replies have ended and the queue is empty.
    async fn send(
        &self,
        writer: &mut FrameWriter,
        replies: &mut mpsc::Receiver<BusReply>,
    ) -> Result<(), NetError> {
        let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // A program that floods the reading half must not use up tokio's budget for this half.
            unconstrained(writer.flush()).await?;
            if let Ok(reply) = replies.try_recv() {
                writer.queue(&Reply::Bus(reply));
                continue;
            }
            match self.queue(|queue| queue.next(self.context.now())) {
                Some(NextFrame::Loss(loss)) => writer.queue(&Reply::Bus(BusReply::Loss(loss))),
                Some(NextFrame::BusBatches(batches)) => {
                    writer.queue_records(batches);
                    self.deliver(writer).await?;
                }
                None => tokio::select! {
                    biased;
                    () = self.wake.notified() => {}
                    reply = replies.recv() => match reply {
                        Some(reply) => writer.queue(&Reply::Bus(reply)),
                        None => return Ok(()),
                    },
                    _ = heartbeats.tick() => writer.queue(&Reply::Heartbeat(None)),
                },
            }
        }
    }

    /// Sends the batches that were just queued, unless any of them is dropped first.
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
            self.queue(|queue| queue.handle_progress(written, self.context.now()));
        }
        let delivered = self.queue(|queue| queue.handle_written(self.context.now()));
        self.context.drained.notify_waiters();
        self.context.exchange().clients.totals.delivered += delivered;
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.context.exchange().leave(self.id, self.context.now());
    }
}

fn parse(texts: &[String]) -> Result<Vec<Filter>, Refusal> {
    texts.iter().map(|it| Scope::listen_to(it).map_err(|e| Code::INVALID.because(e))).collect()
}
