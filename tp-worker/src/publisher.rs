//! Serves a publisher's connection. It passes each batch to the sequencer, and acknowledges it once
//! it is fsynced. When memory or disk space runs short, it stops reading, as backpressure.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::task::unconstrained;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tp_log::{Accepted, Ticket};
use tp_net::{Connection, Frame, FrameReader, FrameWriter, NetError};
use tp_proto::batch;
use tp_proto::frame::FrameKind;
use tp_proto::position::PublisherId;
use tp_proto::record::Envelope;
use tp_proto::subject::Filters;
use tp_proto::wire::{Code, GroupSpec, HEARTBEAT, MAX_HELLO_BYTES, Reply, Request, Tally};
use tp_runtime::server::{self, CloseReason, MemoryBudget, Reservation, unexpected_request};

use crate::admin::send_watermarks;
use crate::budget::RECORD_OVERHEAD_BYTES;
use crate::heartbeats::with_stall_reasons;
use crate::peer::Peer;
use crate::stream::{Phase, SharedStream, Stream, stopping};
use crate::{authorization, fairness};

/// How often a publisher that waits on a full disk checks for space.
const SPACE_POLL_TIME: Duration = Duration::from_millis(100);

/// The rest of a request to open a publisher.
pub(crate) struct Opening {
    pub resume: bool,
    pub group: Option<GroupSpec>,
    pub watermarks: bool,
}

struct PublisherSession<'a> {
    stream: &'a SharedStream,
    id: PublisherId,
    peer: &'a Peer,
    /// The topics that it may use.
    allowed: Filters,
    acknowledges: bool,
    acks: RefCell<PendingAcks>,
}

/// Acknowledgements that have not been sent. They are cumulative, so only the newest of those that
/// are due is kept. The intake budget bounds those that wait for an fsync.
#[derive(Default)]
struct PendingAcks {
    waiting: VecDeque<Accepted>,
    due: Option<Tally>,
}

impl PendingAcks {
    fn release_synced(&mut self, durable: Ticket) {
        while let Some(accepted) = self.waiting.pop_front_if(|it| it.ticket <= durable) {
            self.due = Some(accepted.tally);
        }
    }
}

pub(crate) async fn serve(
    stream: &SharedStream,
    connection: &mut Connection,
    peer: Peer,
    id: PublisherId,
    opening: Opening,
) -> Result<(), CloseReason> {
    let peer = Rc::new(peer);
    let user = peer.grant.user.as_deref();
    let allowed = authorization::publisher(&peer.grant, opening.group.as_ref())?;
    // Both checks come before registering, since that fences any other connection with this id.
    stream.borrow().sequencer.check_owner(user, id)?;
    authorization::group(&peer.grant, stream.borrow().sequencer.group_of(id))?;
    let acknowledges = stream.borrow().sequencer.settings().tp_pub_ack;
    let acks = RefCell::default();
    let session = PublisherSession { stream, id, peer: &peer, allowed, acknowledges, acks };
    stream.borrow_mut().connections.add_publisher(id, peer.clone())?;
    let result = tokio::select! {
        biased;
        refusal = peer.fenced() => Err(refusal.into()),
        result = session.run(connection, opening) => result,
    };
    let mut stream = stream.borrow_mut();
    if stream.connections.remove_publisher(id, &peer) {
        stream.sequencer.detach_publisher(id);
    }
    result
}

impl PublisherSession<'_> {
    async fn run(&self, connection: &mut Connection, opening: Opening) -> Result<(), CloseReason> {
        let Connection { reader, writer, .. } = connection;
        let mut phase = self.stream.borrow().phase.subscribe();
        let reason = || self.stall_reason();
        let accept = async {
            let tally = with_stall_reasons(writer, reason, self.open(&opening)).await??;
            if let Some(group) = opening.group.as_ref().filter(|_| opening.watermarks) {
                send_watermarks(self.stream, writer, &group.name).await?;
            }
            writer.send(&Reply::Opened(tally)).await?;
            // In this order, `acknowledge` sees what `receive` adds without being woken for it.
            tokio::select! {
                biased;
                result = self.receive(reader) => result,
                error = unconstrained(self.acknowledge(writer)) => Err(CloseReason::Lost(error)),
            }
        };
        let result = tokio::select! {
            biased;
            _ = phase.wait_for(|&phase| phase != Phase::Running) => Err(stopping().into()),
            refusal = self.peer.revoked() => Err(refusal.into()),
            result = accept => result,
        };
        if !matches!(result, Err(CloseReason::Lost(_))) {
            // A refusal must follow every acknowledgement, so that it means "not written".
            with_stall_reasons(writer, reason, Stream::all_durable(self.stream)).await?;
            self.take_due().into_iter().for_each(|tally| writer.queue(&Reply::Ack(tally)));
        }
        result.map(|()| writer.queue(&Reply::Closed))
    }

    async fn open(&self, opening: &Opening) -> Result<Tally, CloseReason> {
        let budget = self.stream.borrow().changes.clone();
        let reservation = budget.reserve(RECORD_OVERHEAD_BYTES).await;
        let (user, group) = (self.peer.grant.user.as_deref(), opening.group.clone());
        let opened = self.stream.borrow_mut().change_for(reservation, |log, now| {
            log.open_publisher(user, self.id, opening.resume, group, now)
        })?;
        Stream::until_durable(self.stream, opened.ticket).await;
        Ok(opened.tally)
    }

    /// Takes batches until the publisher closes.
    async fn receive(&self, reader: &mut FrameReader) -> Result<(), CloseReason> {
        let budget = self.stream.borrow().receive_budget.clone();
        let max_message_size = self.stream.borrow().sequencer.settings().max_message_size;
        let mut spent = 0;
        loop {
            let (frame, reservation) = read_frame(reader, &budget, max_message_size).await?;
            if frame.kind != FrameKind::Batch {
                let Request::ClosePublisher = frame.message()? else {
                    return Err(unexpected_request().into());
                };
                let mut stream = self.stream.borrow_mut();
                stream.change_for(reservation, |log, now| log.close_publisher(self.id, now));
                return Ok(());
            }
            while !self.stream.borrow_mut().has_room(frame.body.len()) {
                sleep(SPACE_POLL_TIME).await;
            }
            spent += Envelope::decode(&frame.body).map_or(0, |it| fairness::weight(&it));
            self.publish(frame.body, reservation)?;
            if spent >= self.turn() {
                spent = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    /// Why the stream can store nothing just now.
    fn stall_reason(&self) -> Option<String> {
        self.stream.borrow().degraded()
    }

    fn turn(&self) -> usize {
        let stream = self.stream.borrow();
        stream.quotas.publisher(stream.connections.publishers())
    }

    fn publish(&self, record: Vec<u8>, reservation: Reservation) -> Result<(), CloseReason> {
        let mut stream = self.stream.borrow_mut();
        let accepted = stream.change_for(reservation, |log, now| {
            log.publish(Some(&self.allowed), self.id, record, now)
        })?;
        if self.acknowledges {
            let mut acks = self.acks.borrow_mut();
            acks.release_synced(stream.sequencer.durable().ticket);
            acks.waiting.push_back(accepted);
        }
        Ok(())
    }

    /// Sends each acknowledgement once its batch is synced, until the connection fails.
    async fn acknowledge(&self, writer: &mut FrameWriter) -> NetError {
        // One timer serves throughout, since one for each acknowledgement shows in profiles.
        let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let reply = tokio::select! {
                biased;
                tally = self.next_due() => Reply::Ack(tally),
                _ = heartbeats.tick() => Reply::Heartbeat(self.stall_reason()),
            };
            if let Err(error) = writer.send(&reply).await {
                return error;
            }
        }
    }

    async fn next_due(&self) -> Tally {
        loop {
            if let Some(tally) = self.take_due() {
                return tally;
            }
            let oldest = || self.acks.borrow().waiting.front().map(|accepted| accepted.ticket);
            // This needs no waker: `run` polls it right after `receive`, which alone adds any.
            let ticket = poll_fn(|_| oldest().map_or(Poll::Pending, Poll::Ready)).await;
            if self.acks.borrow().due.is_none() {
                Stream::until_durable(self.stream, ticket).await;
            }
        }
    }

    fn take_due(&self) -> Option<Tally> {
        let mut acks = self.acks.borrow_mut();
        acks.release_synced(self.stream.borrow().sequencer.durable().ticket);
        acks.due.take()
    }
}

/// Reads one frame, of a size that the stream allows.
async fn read_frame(
    reader: &mut FrameReader,
    budget: &MemoryBudget,
    max_message_size: u64,
) -> Result<(Frame, Reservation), CloseReason> {
    let header = reader.header().await?;
    let limit = match header.kind {
        FrameKind::Batch => batch::max_bytes(max_message_size),
        _ => MAX_HELLO_BYTES,
    };
    if header.length > limit {
        return Err(CloseReason::Refused(Code::LIMIT.because(format!(
            "a frame of {} bytes is too large for a stream whose maxMessageSize is \
             {max_message_size}; split the message, or raise that setting in ems.yaml",
            header.length
        ))));
    }
    Ok(server::read_frame(reader, budget, limit, RECORD_OVERHEAD_BYTES).await?)
}
