//! Serving a link's connection, both ways.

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

use super::Site;
use super::book::Trouble;
use crate::advisory::Advisory;
use crate::clients::FullQueues;
use crate::exchange::Exchange;
use crate::hub::Hub;
use crate::protocol::Protocol;
use crate::routes::{Breach, Outgoing, Shared};

/// How much is sent or received before other tasks get a turn.
const TURN_BYTES: usize = 256 << 10;

/// Ends when the connection does, or loses its seat. Gives what went wrong.
pub(super) async fn carry(
    site: &Site,
    mut connection: Connection,
    peer: DaemonId,
    seat: u64,
) -> Option<Trouble> {
    let (hub, Connection { reader, writer, .. }) = (&site.hub, &mut connection);
    let (name, terms, shared) = {
        let book = site.book.borrow();
        book.seated(seat).map(|it| (it.name.clone(), book.terms(it), it.shared.clone()))?
    };
    let (session, now) = (random_id().unwrap_or_else(|_| fastrand::u64(..)), hub.now());
    hub.state().steer(now, |it| it.handle_connected(peer, session, terms, shared.clone(), now));
    site.book.borrow_mut().connections += 1;
    let link = Link { hub, peer, name: &name, shared: &shared, was_up: Cell::new(false) };
    let trouble = tokio::select! {
        biased;
        () = site.until(|book| book.seated(seat).is_none().then_some(())) => None,
        never = link.send(writer) => match never {},
        Err(trouble) = link.receive(reader) => Some(trouble),
    };
    let farewell = site.book.borrow().farewell(peer);
    let was_seated = site.revise(|book| book.unseat(seat, trouble.clone()));
    match (&trouble, farewell) {
        (Some(trouble), _) if was_seated => {
            let now = hub.now();
            hub.state().steer(now, |routes| routes.handle_disconnected(peer, now));
            link.report_down(&trouble.reason);
        }
        (None, None)
            if !site
                .book
                .borrow()
                .entries()
                .any(|it| it.daemon == Some(peer) && it.is_connected()) =>
        {
            let now = hub.now();
            hub.state().steer(now, |routes| routes.handle_disconnected(peer, now));
            link.report_down("this end has hung up, to connect again");
        }
        (None, Some(reason)) => {
            link.report_down("this end has closed it");
            writer.queue(&RouteMessage::Farewell { reason: reason.into(), is_lasting: false });
            let _ = timeout(HEARTBEAT, connection.close()).await;
        }
        _ => {}
    }
    site.book.borrow_mut().connections -= 1;
    trouble
}

struct Link<'a> {
    hub: &'a Hub,
    peer: DaemonId,
    name: &'a str,
    shared: &'a Shared,
    was_up: Cell<bool>,
}

impl Link<'_> {
    /// After a failure, the reader ends the connection, once it has had the other end's last words.
    async fn send(&self, writer: &mut FrameWriter) -> Infallible {
        let Self { hub, peer, shared, .. } = *self;
        loop {
            let now = hub.now();
            while writer.queued_bytes() < TURN_BYTES {
                match hub.state().steer(now, |routes| routes.poll_outgoing(peer, now)) {
                    Some(Outgoing::RouteMessage(word)) => writer.queue(&word),
                    Some(Outgoing::Pieces(parts)) => writer.queue_records(parts),
                    None => break,
                }
            }
            let bytes = writer.queued_bytes();
            if bytes == 0 {
                let due = hub.state().routes().link_deadline(peer).unwrap_or(now + HEARTBEAT);
                let _ = timeout_at(hub.started + due, shared.wake.notified()).await;
                continue;
            }
            if writer.flush().await.is_err() {
                return pending().await;
            }
            shared.counts.borrow_mut().sent_bytes += bytes as u64;
            if bytes >= TURN_BYTES {
                yield_now().await;
            }
        }
    }

    async fn receive(&self, reader: &mut FrameReader) -> Result<Infallible, Trouble> {
        let (&Self { hub, peer, shared, .. }, mut spent) = (self, 0);
        let mut filled = FullQueues::default();
        loop {
            let frame = reader.next_within(MAX_FRAME_BYTES, PEER_TIMEOUT).await?;
            spent += frame.body.len();
            shared.counts.borrow_mut().received_bytes += (HEADER_BYTES + frame.body.len()) as u64;
            if frame.kind == FrameKind::Records {
                // The other end's backlog takes up the slack, as it does for a slow line.
                hub.until_drained(&mut filled).await;
                let has_room = |it: &Exchange| it.protocol.as_ref().is_none_or(Protocol::has_room);
                hub.until_room_for(frame.body.len(), has_room).await;
                reader.reset_idle_timer();
                filled = hub.fill(|it, now| it.handle_pieces(peer, frame.into_records(), now))?;
            } else {
                let (word, now) = (frame.message()?, hub.now());
                let is_resume = matches!(word, RouteMessage::Resume { .. });
                hub.state().steer(now, |routes| routes.handle_word(peer, word, now))?;
                if is_resume {
                    self.was_up.set(true);
                    tracing::info!("the route to {} is up", self.name);
                    self.advise("INFO.SYSTEM.ROUTE.UP", Fields::new());
                }
            }
            if spent >= TURN_BYTES {
                spent = 0;
                yield_now().await;
            }
        }
    }

    fn report_down(&self, reason: &str) {
        tracing::warn!("the route to {} is down: {reason}", self.name);
        if self.was_up.get() {
            self.advise("WARN.SYSTEM.ROUTE.DOWN", Fields::new().with("reason", reason));
        }
    }

    fn advise(&self, subject: &str, fields: Fields) {
        let fields = fields.with("neighbour", self.name).with("daemon", self.peer.to_string());
        self.hub.state().advise(&Advisory::new(subject, fields), self.hub.now());
    }
}

impl From<Breach> for Trouble {
    fn from(breach: Breach) -> Self {
        match breach {
            Breach::Farewell { reason, is_lasting } => Self { reason, is_lasting },
            Breach::Protocol(reason) => Self::passing(reason),
        }
    }
}
