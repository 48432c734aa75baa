//! Sends and receives the frames of an established link, and reports when it goes up or down.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::pending;

use tokio::task::yield_now;
use tokio::time::{timeout, timeout_at};
use tp_net::{Connection, FrameReader, FrameWriter};
use tp_proto::bus::DaemonId;
use tp_proto::bus::route::{MAX_FRAME_BYTES, RouteMessage};
use tp_proto::fields::Fields;
use tp_proto::frame::{FrameKind, HEADER_BYTES};
use tp_proto::position::random_id;
use tp_proto::wire::{HEARTBEAT, PEER_TIMEOUT};

use super::LinkContext;
use crate::advisory::Advisory;
use crate::clients::FullQueues;
use crate::context::DaemonContext;
use crate::exchange::Exchange;
use crate::routes::{LinkError, LinkHandle, Outgoing};

/// How much is sent or received before yielding to other tasks.
const YIELD_BYTES: usize = 256 << 10;

/// Runs until the connection fails or is no longer the link's. Returns the error, if there was one.
pub(super) async fn serve_link(
    links: &LinkContext,
    mut connection: Connection,
    peer: DaemonId,
    id: u64,
) -> Option<LinkError> {
    let (context, Connection { reader, writer, .. }) = (&links.context, &mut connection);
    let (name, policy, handle) = {
        let table = links.table.borrow();
        let entry = table.by_connection(id)?;
        (entry.name.clone(), table.policy(entry), entry.handle.clone())
    };
    let session = random_id().unwrap_or_else(|_| fastrand::u64(..));
    context.with_routes(|it, now| it.handle_connected(peer, session, policy, handle.clone(), now));
    links.table.borrow_mut().connections += 1;
    let link =
        LinkConnection { context, peer, name: &name, handle: &handle, was_up: Cell::new(false) };
    let error = tokio::select! {
        biased;
        () = links.until(|table| table.by_connection(id).is_none().then_some(())) => None,
        never = link.send(writer) => match never {},
        Err(error) = link.receive(reader) => Some(error),
    };
    let close_reason = links.table.borrow().close_reason(peer);
    let was_in_use = links.update(|table| table.release(id, error.clone()));
    let is_replaced =
        || links.table.borrow().entries().any(|it| it.daemon == Some(peer) && it.is_connected());
    match (&error, close_reason) {
        (Some(error), _) if was_in_use => link.disconnect(&error.reason),
        (None, None) if !is_replaced() => link.disconnect("this end has hung up, to connect again"),
        (None, Some(reason)) => {
            link.report_down("this end has closed it");
            writer.queue(&RouteMessage::Farewell { reason: reason.into(), is_lasting: false });
            let _ = timeout(HEARTBEAT, connection.close()).await;
        }
        _ => {}
    }
    links.table.borrow_mut().connections -= 1;
    error
}

struct LinkConnection<'a> {
    context: &'a DaemonContext,
    peer: DaemonId,
    name: &'a str,
    handle: &'a LinkHandle,
    was_up: Cell<bool>,
}

impl LinkConnection<'_> {
    /// After a write fails, this waits for the reader to end the connection, so that the other
    /// end's farewell is still read.
    async fn send(&self, writer: &mut FrameWriter) -> Infallible {
        let Self { context, peer, handle, .. } = *self;
        loop {
            while writer.queued_bytes() < YIELD_BYTES {
                match context.with_routes(|routes, now| routes.poll_outgoing(peer, now)) {
                    Some(Outgoing::RouteMessage(message)) => writer.queue(&message),
                    Some(Outgoing::Fragments(parts)) => writer.queue_records(parts),
                    None => break,
                }
            }
            let bytes = writer.queued_bytes();
            if bytes == 0 {
                let due = context.exchange().routes().link_deadline(peer);
                let due = due.unwrap_or(context.now() + HEARTBEAT);
                let _ = timeout_at(context.started + due, handle.wake.notified()).await;
                continue;
            }
            if writer.flush().await.is_err() {
                return pending().await;
            }
            handle.counts.borrow_mut().sent_bytes += bytes as u64;
            if bytes >= YIELD_BYTES {
                yield_now().await;
            }
        }
    }

    async fn receive(&self, reader: &mut FrameReader) -> Result<Infallible, LinkError> {
        let (&Self { context, peer, handle, .. }, mut spent) = (self, 0);
        let mut filled = FullQueues::default();
        loop {
            let frame = reader.next_within(MAX_FRAME_BYTES, PEER_TIMEOUT).await?;
            spent += frame.body.len();
            handle.counts.borrow_mut().received_bytes += (HEADER_BYTES + frame.body.len()) as u64;
            if frame.kind == FrameKind::Records {
                // While this waits, the other end's backlog grows, as it does on a slow connection.
                context.until_drained(&mut filled).await;
                context.until_room_for(frame.body.len(), Exchange::has_network_room).await;
                reader.reset_idle_timer();
                let handled;
                (handled, filled) =
                    context.fill(|it, now| it.handle_fragments(peer, frame.into_records(), now));
                handled?;
            } else {
                let message = frame.message()?;
                let is_resume = matches!(message, RouteMessage::Resume { .. });
                context.with_routes(|routes, now| routes.handle_message(peer, message, now))?;
                if is_resume {
                    self.was_up.set(true);
                    tracing::info!("the route to {} is up", self.name);
                    self.advise("INFO.SYSTEM.ROUTE.UP", Fields::new());
                }
            }
            if spent >= YIELD_BYTES {
                spent = 0;
                yield_now().await;
            }
        }
    }

    fn disconnect(&self, reason: &str) {
        self.context.with_routes(|routes, now| routes.handle_disconnected(self.peer, now));
        self.report_down(reason);
    }

    fn report_down(&self, reason: &str) {
        tracing::warn!("the route to {} is down: {reason}", self.name);
        if self.was_up.get() {
            self.advise("WARN.SYSTEM.ROUTE.DOWN", Fields::new().with("reason", reason));
        }
    }

    fn advise(&self, subject: &str, fields: Fields) {
        let fields = fields.with("neighbour", self.name).with("daemon", self.peer.to_string());
        self.context.exchange().advise(&Advisory::new(subject, fields), self.context.now());
    }
}
