//! Serves a publisher's connection. It passes each batch to the sequencer, and acknowledges it once
//! it is fsynced. When memory or disk space runs short, it stops reading, as backpressure.

pub(crate) mod disk_space;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::task::unconstrained;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tp_log::ClientInfo;
use tp_net::{Connection, Frame, FrameReader, FrameWriter, NetError};
use tp_proto::batch;
use tp_proto::frame::FrameKind;
use tp_proto::position::PublisherId;
use tp_proto::subject::Filters;
use tp_proto::wire::{Code, GroupSpec, HEARTBEAT, MAX_HELLO_BYTES, Refusal, Reply, Request, Tally};
use tp_runtime::server::{self, CloseReason, MemoryBudget, Reservation, unexpected_request};

use crate::admin::send_watermarks;
use crate::budget::RECORD_OVERHEAD_BYTES;
use crate::commit::acks::AckSlot;
use crate::connection::authorization;
use crate::connection::heartbeats::with_stall_reasons;
use crate::connection::peer::Peer;
use crate::stream::{Phase, SharedStream, Stream, stopping};

/// How often a publisher that waits on a full disk checks for space.
const SPACE_POLL_TIME: Duration = Duration::from_millis(100);

/// A publisher lets other tasks run once it has been read for this much.
const TURN_BYTES: usize = 64 << 10;

/// The rest of a request to open a publisher.
pub(crate) struct Opening {
    pub resume: bool,
    pub group: Option<GroupSpec>,
    pub watermarks: bool,
}

struct PublisherSession<'a> {
    stream: &'a SharedStream,
    id: PublisherId,
    peer: &'a Arc<Peer>,
    /// The topics that it may use.
    allowed: Filters,
    /// A stream with `tpPubAck: false` has none.
    acks: Option<Arc<AckSlot>>,
}

pub(crate) async fn serve(
    stream: &SharedStream,
    connection: &mut Connection,
    peer: Peer,
    id: PublisherId,
    opening: Opening,
) -> Result<(), CloseReason> {
    let peer = Arc::new(peer);
    let user = peer.grant.user.as_deref();
    let allowed = authorization::publisher(&peer.grant, opening.group.as_ref())?;
    // Both checks come before registering, since that fences any other connection with this id.
    stream.borrow().sequencer.check_owner(user, id)?;
    authorization::group(&peer.grant, stream.borrow().sequencer.group_of(id))?;
    let acks = stream.borrow().sequencer.settings().tp_pub_ack.then(Arc::default);
    {
        let Stream { publishers, sequencer, .. } = &mut *stream.borrow_mut();
        publishers.add(id, peer.clone(), sequencer)?;
    }
    let session = PublisherSession { stream, id, peer: &peer, allowed, acks };
    tokio::select! {
        biased;
        refusal = peer.fenced() => Err(refusal.into()),
        result = session.run(connection, opening) => result,
    }
}

/// Unregisters the publisher however its task ends, which may be by being dropped.
impl Drop for PublisherSession<'_> {
    fn drop(&mut self) {
        let Stream { publishers, sequencer, .. } = &mut *self.stream.borrow_mut();
        if publishers.remove(self.id, self.peer, sequencer) {
            sequencer.detach_publisher(self.id);
        }
    }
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
            tokio::select! {
                biased;
                error = unconstrained(self.acknowledge(writer)) => Err(CloseReason::Lost(error)),
                result = self.receive(reader) => result,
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
            self.acks
                .iter()
                .filter_map(|it| it.take())
                .for_each(|tally| writer.queue(&Reply::Ack(tally)));
        }
        result.map(|()| writer.queue(&Reply::Closed))
    }

    async fn open(&self, opening: &Opening) -> Result<Tally, CloseReason> {
        let budget = self.stream.borrow().changes.clone();
        let reservation = budget.reserve(RECORD_OVERHEAD_BYTES).await;
        let (user, group) = (self.peer.grant.user.as_deref(), opening.group.clone());
        let client =
            ClientInfo { label: self.peer.name.clone(), address: self.peer.address.to_string() };
        let opened = self.stream.borrow_mut().change_for(reservation, |log, now| {
            log.open_publisher(Some((user, client)), self.id, opening.resume, group, now)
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
                let stream = &mut *self.stream.borrow_mut();
                stream.publishers.handle_close(self.id, &stream.sequencer);
                stream.change_for(reservation, |log, now| log.close_publisher(self.id, now));
                return Ok(());
            }
            while !self.stream.borrow_mut().has_room(frame.body.len()) {
                sleep(SPACE_POLL_TIME).await;
            }
            spent += frame.body.len();
            self.publish(frame.body, reservation)?;
            if spent >= TURN_BYTES {
                spent = 0;
                tokio::task::yield_now().await;
            }
        }
    }

    /// Why the stream can store nothing just now.
    fn stall_reason(&self) -> Option<String> {
        self.stream.borrow().degraded()
    }

    fn publish(&self, record: Vec<u8>, reservation: Reservation) -> Result<(), Refusal> {
        self.stream.borrow_mut().change_and_ack(reservation, |log, now| {
            match log.publish(Some(&self.allowed), self.id, record, now) {
                Ok(accepted) => (Ok(()), self.acks.clone().zip(Some(accepted.tally))),
                Err(refusal) => (Err(refusal), None),
            }
        })
    }

    /// Sends each acknowledgement once its batch is synced, until the connection fails.
    async fn acknowledge(&self, writer: &mut FrameWriter) -> NetError {
        // One timer serves throughout, since one for each acknowledgement shows in profiles.
        let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let reply = tokio::select! {
                biased;
                Some(tally) = OptionFuture::from(self.acks.as_ref().map(|it| it.next())) => Reply::Ack(tally),
                _ = heartbeats.tick() => Reply::Heartbeat(self.stall_reason()),
            };
            if let Err(error) = writer.send(&reply).await {
                return error;
            }
        }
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
